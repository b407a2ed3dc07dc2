package cli_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/exitstop"
	"gcview/engine/proc/perf"
	"gcview/engine/proc/tracer"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// allocateAndPrintScript allocates 200,000 arrays, then prints
// total_allocated_objects and GC.count before exiting.
const allocateAndPrintScript = `
200_000.times { [] }
$stderr.syswrite("#{GC.stat(:total_allocated_objects)} #{GC.count}\n")
`

// waitForReaderScript prints the pid and blocks on standard input, which the test
// writes after gcview has attached.
const waitForReaderScript = `$stderr.syswrite("#{$$}\n"); $stdin.sysread(1);`

// A commandFixture is a gcview process whose Ruby child runs waitForReaderScript.
type commandFixture struct {
	cmd     *exec.Cmd
	rubyPID int
	stdin   io.WriteCloser
	stdout  strings.Builder
	stderr  *bufio.Reader
}

type exitReport struct {
	Stat     map[string]int64
	Findings []struct{ Kind string }
	Problems []struct{ Message string }
}

func startCommandFixture(t *testing.T, args ...string) *commandFixture {
	t.Helper()
	c := &commandFixture{cmd: exec.CommandContext(t.Context(), ptytest.BuildBinary(t), args...)}
	c.cmd.Env, c.cmd.Stdout = []string{"PATH=/usr/bin:/bin", "GORACE=" + os.Getenv("GORACE")}, &c.stdout
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	c.stdin, _ = c.cmd.StdinPipe()
	stderr, _ := c.cmd.StderrPipe()
	c.stderr = bufio.NewReader(stderr)
	if err := c.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.cmd.Wait() })
	if _, err := fmt.Fscanln(c.stderr, &c.rubyPID); err != nil {
		t.Fatal(err)
	}
	return c
}

func waitUntilTrue(tb testing.TB, description string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("timed out waiting until %s", description)
		}
	}
}

// waitForBreakpoints waits until gcview has enabled the breakpoints and closed its
// perf event descriptors. It returns the pid of the subprocess that owns the
// breakpoints.
func (c *commandFixture) waitForBreakpoints(t *testing.T) (subprocess int) {
	t.Helper()
	tracertest.RequireWatchpoints(t)
	waitUntilTrue(t, "the breakpoints are enabled", func() bool {
		for _, pid := range proc.ListChildren(c.cmd.Process.Pid) {
			// The command line is empty until the subprocess has completed its exec.
			if args, _ := proc.ReadStrings(pid, "cmdline"); len(args) > 1 && hasDescriptor(pid, "anon_inode:[perf_event]") {
				subprocess = pid
			}
		}
		return subprocess != 0 && !hasDescriptor(c.cmd.Process.Pid, "anon_inode:[perf_event]")
	})
	return subprocess
}

func hasDescriptor(pid int, target string) bool {
	links, _ := filepath.Glob(proc.Path(pid, "fd/*"))
	for _, link := range links {
		if actual, _ := os.Readlink(link); actual == target {
			return true
		}
	}
	return false
}

func (c *commandFixture) resumeRuby() { _, _ = io.WriteString(c.stdin, "\n") }

func (c *commandFixture) readReport(t *testing.T) (report exitReport) {
	t.Helper()
	_ = c.cmd.Wait() // The callers check the exit code.
	if err := json.Unmarshal([]byte(c.stdout.String()), &report); err != nil {
		t.Fatalf("%v in %q", err, c.stdout.String())
	}
	return report
}

func (c *commandFixture) checkFinalTotals(t *testing.T, readReport func(*testing.T) exitReport) {
	t.Helper()
	c.waitForBreakpoints(t)
	c.resumeRuby()
	var allocated, gcCount int64
	if _, err := fmt.Fscanln(c.stderr, &allocated, &gcCount); err != nil {
		t.Fatal(err)
	}
	report := readReport(t)
	if excess := report.Stat["total_allocated_objects"] - allocated; excess < 0 || excess > allocated/1000 {
		t.Errorf("total_allocated_objects differs from Ruby's %d by %d", allocated, excess)
	}
	if report.Stat["count"] != gcCount || len(report.Problems) > 0 {
		t.Errorf("count = %d with problems %v, expected %d and none", report.Stat["count"], report.Problems, gcCount)
	}
}

func TestReportContainsFinalTotals(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		for name, c := range map[string]struct {
			script       string
			expectedCode int
		}{
			"at_exit": {`trap("CONT") { exit! 9 }; at_exit {` + allocateAndPrintScript + `}; exit 3`, 3},
			"exit!":   {allocateAndPrintScript + `exit! 4`, 4},
			"SIGTERM": {allocateAndPrintScript + `Process.kill(:TERM, $$); sleep`, 128 + int(syscall.SIGTERM)},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				command := startCommandFixture(t, "report", "--format", "json", "--", ruby.Path, "--disable-gems", "-e", waitForReaderScript+c.script)
				command.checkFinalTotals(t, command.readReport)
				if code := command.cmd.ProcessState.ExitCode(); code != c.expectedCode {
					t.Errorf("exit code %d, expected %d", code, c.expectedCode)
				}
			})
		}
	})
}

func TestTraceContainsFinalTotalsWithShellWrapper(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "app.trace")
	c := startCommandFixture(t, "record", "-o", path, "--", "sh", "-c", `"$@"; exit $?`, "sh",
		rubytest.RequireNewest(t).Path, "--disable-gems", "-e", waitForReaderScript+allocateAndPrintScript)
	c.checkFinalTotals(t, func(t *testing.T) (report exitReport) {
		t.Helper()
		if err := c.cmd.Wait(); err != nil {
			t.Fatal(err)
		}
		output, _ := exec.Command(ptytest.BuildBinary(t), "report", "--format", "json", path).Output()
		if err := json.Unmarshal(output, &report); err != nil {
			t.Fatal(err)
		}
		return report
	})
}

func TestFinalSamplePreservesGCDisableFlag(t *testing.T) {
	t.Parallel()
	c := startCommandFixture(t, "report", "--format", "json", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e",
		waitForReaderScript+"GC.disable; sleep 1")
	c.waitForBreakpoints(t)
	c.resumeRuby()
	if findings := c.readReport(t).Findings; len(findings) != 1 || findings[0].Kind != "gc_switched" {
		t.Errorf("findings = %v, expected gc_switched", findings)
	}
}

func TestRubyExitsWhenGcviewCannotReadIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		signal            syscall.Signal
		signalsSubprocess bool
	}{
		"gcview is stopped":        {syscall.SIGSTOP, false},
		"gcview is killed":         {syscall.SIGKILL, false},
		"the subprocess is killed": {syscall.SIGKILL, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			command := startCommandFixture(t, "report", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e", waitForReaderScript+allocateAndPrintScript)
			target := command.waitForBreakpoints(t)
			if !c.signalsSubprocess {
				target = command.cmd.Process.Pid
			}
			if err := syscall.Kill(target, c.signal); err != nil {
				t.Fatal(err)
			}
			command.resumeRuby()
			waitUntilTrue(t, "Ruby has exited", func() bool {
				status, _ := proc.ReadStatus(command.rubyPID)
				return !status.HasMemory()
			})
		})
	}
}

func TestTotalsAreNotFinalAfterSIGKILL(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "command.trace")
	c := startCommandFixture(t, "record", "-o", path, "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e", waitForReaderScript)
	attached := &commandFixture{cmd: exec.CommandContext(t.Context(), ptytest.BuildBinary(t), "record", "-o", filepath.Join(t.TempDir(), "app.trace"), strconv.Itoa(c.rubyPID))}
	stderr, _ := attached.cmd.StderrPipe()
	attached.stderr = bufio.NewReader(stderr)
	if err := attached.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = attached.cmd.Wait() })
	if line, _ := attached.stderr.ReadString('\n'); !strings.Contains(line, "recording") {
		t.Fatalf("record printed %q", line)
	}
	waitUntilTrue(t, "the trace has started", func() bool {
		return hasDescriptor(c.cmd.Process.Pid, path)
	})
	if err := syscall.Kill(c.rubyPID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	for _, command := range []*commandFixture{c, attached} {
		if warnings, _ := io.ReadAll(command.stderr); !strings.Contains(string(warnings), "the totals are not final") {
			t.Errorf("%v printed %q", command.cmd.Args[1:4], warnings)
		}
	}
}

func TestTraceOfReplacedRubyFailsLimitCheck(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "command.trace")
	c := startCommandFixture(t, "record", "-o", path, "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e", waitForReaderScript+`exec "cat"`)
	waitUntilTrue(t, "the trace has started", func() bool { return hasDescriptor(c.cmd.Process.Pid, path) })
	c.resumeRuby()
	// The poller closes statm when it detects the exec.
	waitUntilTrue(t, "the exec is detected", func() bool { return !hasDescriptor(c.cmd.Process.Pid, proc.Path(c.rubyPID, "statm")) })
	if err := errors.Join(c.stdin.Close(), c.cmd.Wait()); err != nil {
		t.Fatal(err)
	}
	if _, stderr := runGCView(t, 1, "diff", path, path, "--fail-above", "allocated_objects=1%"); !strings.Contains(stderr, "is incomplete: the totals are not final") {
		t.Errorf("diff printed %q, expected that the totals are not final", stderr)
	}
}

func TestBreakpointRemovalFreesAllDebugRegisters(t *testing.T) {
	t.Parallel()
	c := startCommandFixture(t, "report", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e", waitForReaderScript)
	c.waitForBreakpoints(t)
	defer c.resumeRuby()
	exitstop.RemoveBreakpoints(c.rubyPID)
	for i := range tracer.MaxWatchpoints {
		event, err := perf.Open(perf.NewWatchpointAttr(0x1000, 1), c.rubyPID)
		if err != nil {
			t.Fatalf("watchpoint %d: %v", i, err)
		}
		t.Cleanup(func() { _ = event.Close() })
	}
}
