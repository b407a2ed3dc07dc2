package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// A profileFixture is a busy Ruby process and a working directory for gcview
// profile.
type profileFixture struct {
	*tracertest.Target
	t   *testing.T
	dir string
}

func startProfileFixture(t *testing.T) *profileFixture {
	t.Helper()
	const program = `def works; Array.new(1000) { Object.new }; end; puts "ready"; $stdout.flush; loop { works; sleep 0.0001 }`
	p := &profileFixture{tracertest.Start(t, rubytest.RequireNewest(t).Command(t.Context(), "-e", program)), t, t.TempDir()}
	p.ExpectLine("ready")
	// Stop the sampler, because a profile saved after the test would make the removal
	// of dir fail.
	t.Cleanup(func() { _ = p.newCommand("stop").Run() })
	return p
}

func (p *profileFixture) newCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(ptytest.BuildBinary(p.t), append(append([]string{"profile"}, args...), strconv.Itoa(p.Pid))...)
	cmd.Dir, cmd.Env = p.dir, []string{"TMPDIR=" + p.dir, "GORACE=" + os.Getenv("GORACE")}
	return cmd
}

// expectOutput runs gcview profile with args, and checks that it exits with code
// and that its output matches pattern.
func (p *profileFixture) expectOutput(code int, pattern string, args ...string) []string {
	p.t.Helper()
	cmd := p.newCommand(args...)
	out, _ := cmd.CombinedOutput()
	match := regexp.MustCompile(pattern).FindStringSubmatch(string(out))
	if match == nil || cmd.ProcessState.ExitCode() != code {
		p.t.Fatalf("%q: expected exit code %d and %q, got %v:\n%s", args, code, pattern, cmd.ProcessState, out)
	}
	return match
}

func (p *profileFixture) readSampleCount() int {
	p.t.Helper()
	n, _ := strconv.Atoi(strings.ReplaceAll(p.expectOutput(0, `: ([\d,]+) samples? `, "status")[1], ",", ""))
	return n
}

func (p *profileFixture) waitForSamples(n int) {
	p.t.Helper()
	tracertest.WaitUntil(p.t, "there are more samples", func() bool { return p.readSampleCount() >= n })
}

// findSamplerPID returns the pid of the background sampler, or 0.
func (p *profileFixture) findSamplerPID() int {
	p.t.Helper()
	pids, _ := proc.ListPIDs()
	for _, pid := range pids {
		if args, _ := proc.ReadStrings(pid, "cmdline"); strings.Join(args, " ") == "gcview-sampler "+strconv.Itoa(p.Pid) {
			return pid
		}
	}
	return 0
}

func TestBackgroundProfileActions(t *testing.T) {
	t.Parallel()
	p := startProfileFixture(t)
	p.expectOutput(0, "is not being profiled", "status")
	p.expectOutput(1, "has no profile", "dump")
	p.expectOutput(0, `is being profiled: .*\(wall\)`, "start,event=wall,interval=1ms,threads,file=%p.folded")
	p.expectOutput(1, "is being profiled already", "start")
	p.waitForSamples(100)
	p.expectOutput(0, `(?m)^\[tid=\d+\];<main>;.*Object#works`, "dump", "-o", "collapsed")
	p.expectOutput(0, "is being profiled", "status")

	p.expectOutput(0, `Wrote .* to .*/\d+\.folded`, "stop")
	if text, _ := os.ReadFile(filepath.Join(p.dir, strconv.Itoa(p.Pid)+".folded")); !strings.Contains(string(text), "Object#works") {
		t.Errorf("the file given to start contains %q, expected Object#works", text)
	}
	p.expectOutput(0, "has a stopped profile", "status")
	tracertest.WaitUntil(t, "the sampler has exited", func() bool { return p.findSamplerPID() == 0 })
	p.expectOutput(1, "exists; use --force.*the profile is kept", "dump")

	stopped := p.readSampleCount()
	p.expectOutput(1, "cannot be resumed with another event", "resume", "-e", "lock")
	p.expectOutput(0, "is being profiled", "resume")
	if resumed := p.readSampleCount(); resumed < stopped {
		t.Errorf("the sample count decreased from %d to %d after resume", stopped, resumed)
	}
	p.waitForSamples(stopped + 1)
	p.expectOutput(0, "Total samples", "stop", "-o", "summary")
	p.expectOutput(0, `: 0 samples \(lock\)`, "start", "-e", "lock", "-d", "0.1")
	tracertest.WaitUntil(t, "the duration has passed", func() bool { return p.findSamplerPID() == 0 })
	p.expectOutput(0, "has a stopped profile", "status")
}

func TestProfilePersistsAfterTargetExits(t *testing.T) {
	t.Parallel()
	p := startProfileFixture(t)
	p.expectOutput(0, "is being profiled", "start", "-i", "1ms")
	p.waitForSamples(50)
	if err := p.Kill(); err != nil {
		t.Fatal(err)
	}
	tracertest.WaitUntil(t, "the sampler has exited", func() bool { return p.findSamplerPID() == 0 })
	p.expectOutput(0, "Object#works", "stop")
}

func TestProfileRejectsSharedDirectory(t *testing.T) {
	t.Parallel()
	p := startProfileFixture(t)
	if err := os.Symlink(t.TempDir(), filepath.Join(p.dir, "gcview-profiles-"+strconv.Itoa(os.Geteuid()))); err != nil {
		t.Fatal(err)
	}
	p.expectOutput(1, "is not a directory owned by this user with mode 0700", "start")
}

// The profiler detaches on SIGSTOP and reattaches on SIGCONT. On SIGINT it writes
// the partial profile, and after SIGKILL the target is detached and running.
func TestProfileSignals(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	for _, event := range []string{"cpu", "alloc", "gc"} {
		t.Run(event, func(t *testing.T) {
			t.Parallel()
			p := startProfileFixture(t)
			isTraced, isDetached := func() bool { return tracertest.ReadTracerPID(p.Pid) != 0 }, func() bool { return tracertest.IsDetached(p.Pid) }
			var out strings.Builder
			var cmd *exec.Cmd
			signal := func(sig syscall.Signal, condition func() bool) {
				t.Helper()
				if err := cmd.Process.Signal(sig); err != nil {
					t.Fatal(err)
				}
				tracertest.WaitUntil(t, "the profiler has handled "+sig.String(), condition)
			}
			start := func() {
				cmd = p.newCommand("-e", event)
				cmd.Stdout = &out
				if err := cmd.Start(); err != nil {
					t.Fatal(err)
				}
				tracertest.WaitUntil(t, "the process is stopped for a sample", func() bool { return tracertest.IsSuspended(p.Pid) })
			}

			start()
			signal(syscall.SIGSTOP, isDetached)
			signal(syscall.SIGCONT, isTraced)
			signal(syscall.SIGINT, isDetached)
			if err := cmd.Wait(); err != nil || !strings.Contains(out.String(), "Sampling has a gap") {
				t.Errorf("%v:\n%s", err, &out)
			}
			start()
			signal(syscall.SIGKILL, isDetached)
			_ = cmd.Wait() // The error is the expected SIGKILL.
		})
	}
}
