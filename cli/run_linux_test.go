package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// tickerScript writes its pid to the file "pid", then runs GC and prints for a
// minute.
const tickerScript = `File.write("pid", $$); 6000.times { |i| GC.start; puts "tick #{i} #{"." * 500}"; sleep 0.01 }`

// A runFixture is `gcview run` on a pseudo-terminal, with tempDir as its TMPDIR.
type runFixture struct {
	*ptytest.Terminal
	tempDir string
}

func startRun(t *testing.T, script string) runFixture {
	t.Helper()
	tempDir := t.TempDir()
	cmd := exec.Command(ptytest.BuildBinary(t), "run", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e", script)
	return runFixture{ptytest.StartCommand(t, ptytest.Options{Env: []string{"TMPDIR=" + tempDir}}, cmd), tempDir}
}

// waitForChildPID returns the pid of the process that runs [tickerScript]. The
// process is killed at test cleanup.
func (r runFixture) waitForChildPID(t *testing.T) (pid int) {
	t.Helper()
	r.WaitUntil("the program has started", func() bool {
		text, _ := os.ReadFile(filepath.Join(r.Cmd.Dir, "pid"))
		pid, _ = strconv.Atoi(string(text))
		return pid != 0
	})
	process, _ := os.FindProcess(pid) // The handle is not affected by pid reuse.
	t.Cleanup(func() { _ = process.Kill() })
	r.Expect(`RUNNING`)
	return pid
}

func (r runFixture) readOutput() string {
	files, _ := filepath.Glob(filepath.Join(r.tempDir, "*"))
	text, _ := os.ReadFile(strings.Join(files, ""))
	return string(text)
}

func TestRunShowsOutputAndTerminatesChildOnRequest(t *testing.T) {
	t.Parallel()
	r := startRun(t, tickerScript)
	pid := r.waitForChildPID(t)
	r.SendKeys("m")
	r.Expect(`(?i)malloc_trim`)
	r.SendKeys(ptytest.Esc)
	r.ExpectAbsent(`(?i)malloc_trim`)
	r.SendKeys("]]]]")
	r.Expect(`tick \d+`)
	r.SendKeys("q")
	r.Expect(`leave it running`)
	r.SendKeys("e")
	if code := r.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	r.Expect(`tick \d+`)
	if status, _ := proc.ReadStatus(pid); status.HasMemory() {
		t.Error("the program still runs")
	}
	r.ExpectRestored()
}

func TestChildKeepsRunningAfterUIExits(t *testing.T) {
	t.Parallel()
	for name, disconnect := range map[string]func(runFixture){
		"left": func(r runFixture) {
			r.SendKeys("q")
			r.Expect(`leave it running`)
			r.SendKeys("l")
			r.Expect(`still running as pid \d+; its output goes to`)
		},
		"killed":  func(r runFixture) { _ = r.Cmd.Process.Kill() },
		"stopped": func(r runFixture) { _ = r.Cmd.Process.Signal(syscall.SIGSTOP) },
		"SIGHUP":  func(r runFixture) { r.HangUp() },
	} {
		t.Run(name, func(t *testing.T) {
			r := startRun(t, tickerScript)
			r.waitForChildPID(t)
			disconnect(r)
			size := len(r.readOutput())
			r.WaitUntil("the output exceeds the terminal buffer size", func() bool { return len(r.readOutput()) > size+32<<10 })
		})
	}
}

func TestRunKeepsLastFrameAfterChildFails(t *testing.T) {
	t.Parallel()
	r := startRun(t, `sleep 0.01 until File.exist?("go"); abort "out of coffee"`)
	r.Expect(`RUNNING`)
	if err := os.WriteFile(filepath.Join(r.Cmd.Dir, "go"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	r.Expect(`EXITED`)
	r.Expect(`heap_live_slots`)
	r.SendKeys("q")
	if code := r.Wait(); code != 1 {
		t.Errorf("exit code %d", code)
	}
	r.Expect(`out of coffee`)
}

func TestRecordPassesTerminalInputToChild(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t, "record", "-o", "app.trace", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e",
		`trap("INT") { exit 4 }; puts "name?"; puts "hello #{gets}"; sleep 60`)
	term.Expect(`name\?`)
	term.SendKeys("world" + ptytest.Enter)
	term.Expect(`hello world`)
	term.SendKeys(ptytest.CtrlC)
	if code := term.Wait(); code != 4 {
		t.Errorf("exit code %d", code)
	}
}

func TestPermissionErrorIncludesProcessOwner(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 {
		t.Skip("needs root, to become another user")
	}
	ruby := rubytest.RequireNewest(t).Command(t.Context(), "-e", "sleep")
	if err := ruby.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ruby.Wait() }) // Cancellation of t.Context kills the process.
	// Only root can access the binary's directory, so the binary is executed through a
	// file descriptor.
	binary, err := os.Open(ptytest.BuildBinary(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = binary.Close() })
	cmd := exec.Command("/proc/self/fd/3", "report", strconv.Itoa(ruby.Process.Pid))
	cmd.ExtraFiles, cmd.Dir = []*os.File{binary}, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); !strings.Contains(string(out), "belongs to another user (root); run gcview as that user") {
		t.Errorf("got %v: %s", err, out)
	}
}

func TestRunShowsTheOutputOfASuccessfulProgram(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ printed, expectedFile string }{
		"short output is printed":      {`"first\n"`, ""},
		"file is kept for many lines":  {`"line\n" * 30`, strings.Repeat("line\n", 30) + "result 42\n"},
		"file is kept for a long line": {`"\r" * 70_000`, strings.Repeat("\r", 70_000) + "result 42\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRun(t, `sleep 0.01 until File.exist?("go"); print `+c.printed+`; puts "result 42"`)
			r.Expect(`RUNNING`)
			if err := os.WriteFile(filepath.Join(r.Cmd.Dir, "go"), nil, 0o600); err != nil {
				t.Fatal(err)
			}
			r.Expect(`EXITED`)
			r.SendKeys("q")
			if code := r.Wait(); code != 0 || r.readOutput() != c.expectedFile {
				t.Errorf("exit code %d and a file of %d bytes, expected 0 and %d", code, len(r.readOutput()), len(c.expectedFile))
			}
			r.Expect(`result 42`)
			if c.expectedFile != "" {
				r.Expect(`all of its output is in`)
			}
		})
	}
}
