package cli_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
	"gcview/engine/target"
	"gcview/tui/ptytest"
)

const perfEventDescriptor = "anon_inode:[perf_event]"

// readLastFrame returns the last frame of the trace at path, which must have pauses.
func readLastFrame(t *testing.T, path string) (last *snapshot.Snapshot) {
	t.Helper()
	input, err := target.Resolve(path)
	if err != nil {
		t.Fatal(err)
	}
	s, err := input.Open(t.Context(), target.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close() //nolint:errcheck // The file is only read.
	s.ScanRecords(t.Context(), func(frame *snapshot.Snapshot) { last = frame })
	if last.Pauses == nil {
		t.Fatalf("%s has no pause measurement", path)
	}
	return last
}

// listForcedStarts returns the pauses of log that start a GC.start.
func listForcedStarts(log *snapshot.PauseLog) []*snapshot.Pause {
	return slices.DeleteFunc(slices.Collect(log.Since(0)), func(p *snapshot.Pause) bool {
		return p.Work&snapshot.PauseStart == 0 || p.Reason&snapshot.ByMethod == 0
	})
}

// A pauseRecording is a running gcview record --pauses.
type pauseRecording struct {
	*tracertest.Target
	t    *testing.T
	cmd  *exec.Cmd
	path string
}

// startPauseRecording records pid, with gcview run by wrapper, which must exec it. It returns
// once the measurement has started.
func startPauseRecording(t *testing.T, pid string, wrapper ...string) *pauseRecording {
	t.Helper()
	r := &pauseRecording{t: t, path: filepath.Join(t.TempDir(), "pauses.trace")}
	args := slices.Concat(wrapper, []string{ptytest.BuildBinary(t), "record", "--pauses", "-o", r.path, pid})
	r.cmd = exec.Command(args[0], args[1:]...)
	r.Target = tracertest.Start(t, r.cmd)
	expectMatch(t, r.ReadLine(), "recording .* until it exits")
	waitUntilTrue(t, "the trace has a frame", func() bool {
		info, err := os.Stat(r.path)
		return err == nil && info.Size() > 0
	})
	return r
}

// stopRecording ends the recording, and returns its last frame.
func (r *pauseRecording) stopRecording() *snapshot.Snapshot {
	r.t.Helper()
	if err := r.Signal(os.Interrupt); err != nil {
		r.t.Fatal(err)
	}
	if err := r.cmd.Wait(); err != nil {
		r.t.Fatal(err, r.ReadLine())
	}
	return readLastFrame(r.t, r.path)
}

func TestPausesFlagIsRejectedWithoutProcess(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "simulator.trace")
	runGCView(t, 0, "record", "--cycles", "1", "-o", path)
	expectFailure(t, 2, "--pauses does not apply to this "+string(snapshot.KindSimulator), "report", "--pauses")
	expectFailure(t, 2, "--pauses does not apply to this trace", "attach", "--pauses", path)
	expectFailure(t, 2, "--pauses on a pid requires a time to measure", "report", "--pauses", strconv.Itoa(os.Getpid()))
	expectFailure(t, 2, "--pauses does not apply to --class", "report", "--pauses", "--class", "String", strconv.Itoa(os.Getpid()))
}

func TestRecordMeasuresPausesOfCommandUntilItsExit(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	// The script waits for the header of the trace, which follows the start of the measurement.
	const script = `sleep 0.01 until File.size?(ARGV[0]); Thread.new { 3.times { GC.start } }.join; GC.start`
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		path := filepath.Join(t.TempDir(), "command.trace")
		_, stderr := runGCView(t, 0, "record", "--pauses", "-o", path, "--", ruby.Path, "--disable-gems", "-e", script, path)
		frame := readLastFrame(t, path)
		starts := listForcedStarts(frame.Pauses)
		if len(starts) != 4 || starts[3].GC != frame.Cycle || frame.Pauses.LostRecordCount != 0 || strings.Contains(stderr, "not final") {
			t.Errorf("%d forced collections, expected 4; measurement %+v\n%s", len(starts), frame.Pauses.PauseMeasurement, stderr)
		}
	})
}

func TestTargetSurvivesStopAndKillOfPauseRecorder(t *testing.T) {
	t.Parallel()
	// The writes to the flags exceed the capacity of the ring buffers.
	const workload = "Thread.new { 15_000.times { GC.disable; GC.enable }; GC.start }.join; 6 * 7"
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		tracertest.ForEachMethod(t, func(t *testing.T, _ bool) {
			p := startIdleProcess(t, ruby)
			r := startPauseRecording(t, p.pid)
			for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
				if err := r.Signal(signal); err != nil {
					t.Fatal(err)
				}
				if result := p.evaluateCode(workload); result != "42" || !tracertest.IsDetached(p.cmd.Process.Pid) {
					t.Fatalf("result %q after gcview got %v", result, signal)
				}
			}
		})
	})
}

func TestPausesAreMeasuredAcrossNamespaces(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	unshare := []string{"unshare", "--time", "--monotonic", "100000", "--pid", "--kill-child"}
	if out, err := exec.Command(unshare[0], append(unshare[1:], "true")...).CombinedOutput(); err != nil {
		t.Skipf("needs PID and time namespaces: %v %s", err, out)
	}
	script := "$large = Array.new(300_000) { [nil] }; def collect; GC.start; end" + evalLoopScript
	p := startHeapProcess(t, exec.Command(unshare[0], append(unshare[1:], rubytest.RequireNewest(t).Path, "--disable-gems", "-e", script)...))
	p.readLine()
	pid := proc.ListChildren(p.cmd.Process.Pid)[0]

	// gcview's own clock has another offset. A time namespace is entered at exec.
	r := startPauseRecording(t, strconv.Itoa(pid), "unshare", "--time", "--monotonic", "5000")
	const collectionCount = 12
	p.evaluateCode(strconv.Itoa(collectionCount) + ".times { collect }")
	frame := r.stopRecording()
	starts := listForcedStarts(frame.Pauses)
	if len(starts) != collectionCount {
		t.Fatalf("%d forced collections, expected %d; measurement %+v", len(starts), collectionCount, frame.Pauses.PauseMeasurement)
	}
	for _, pause := range starts {
		if int(pause.Thread) != pid || pause.Start < frame.Pauses.Intervals[0].Start || pause.End() > snapshot.ConvertSeconds(frame.Time) {
			t.Errorf("pause %+v of pid %d in a recording of %v s", *pause, pid, frame.Time)
		}
	}
	if !slices.ContainsFunc(starts, func(p *snapshot.Pause) bool { return p.Stack != nil && strings.Contains(p.Stack.Frames[1], "collect") }) {
		t.Error("no pause has its stack")
	}
}

func TestTooFewDescriptorsFallBackToPolling(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	p := startIdleProcess(t, rubytest.RequireNewest(t))
	p.evaluateCode("400.times { Thread.new { sleep } }")
	_, stderr := runExpectingCode(t, 0, exec.Command("sh", "-c", `ulimit -n 1024; exec "$@"`, "sh",
		ptytest.BuildBinary(t), "report", "--pauses", "--duration", "50ms", "--format", "json", p.pid))
	expectMatch(t, stderr, `measured by polling.* threads on \d+ CPUs need \d+ file descriptors; raise ulimit -n`)
}

func TestUnprivilegedUserMeasuresPausesWithoutLockedMemory(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	level, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
	if paranoid, err := strconv.Atoi(strings.TrimSpace(string(level))); os.Getuid() != 0 || err != nil || paranoid > 2 {
		t.Skip("needs root, to become another user, and a perf_event_paranoid of at most 2")
	}
	attributes := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	ruby := exec.CommandContext(context.Background(), "/usr/bin/ruby", "--disable-gems", "-e", `puts; $stdout.flush; GC.start until IO.select([$stdin], nil, nil, 0.02)`)
	if _, err := os.Stat(ruby.Path); err != nil {
		t.Skipf("needs a Ruby that every user can run: %v", err)
	}
	ruby.Dir, ruby.SysProcAttr = "/", attributes
	p := startHeapProcess(t, ruby)
	p.readLine()
	// Only root can access the binary's directory, so it is executed through a file descriptor.
	binary, err := os.Open(ptytest.BuildBinary(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = binary.Close() })
	cmd := exec.Command("sh", "-c", `ulimit -l 0; exec /proc/self/fd/3 record --pauses --cycles 3 -o - "$0"`, p.pid)
	cmd.ExtraFiles, cmd.Dir, cmd.SysProcAttr = []*os.File{binary}, "/", attributes
	stdout, _ := runExpectingCode(t, 0, cmd)
	path := filepath.Join(t.TempDir(), "unprivileged.trace")
	if err := os.WriteFile(path, []byte(stdout), 0o600); err != nil {
		t.Fatal(err)
	}
	if log := readLastFrame(t, path).Pauses; log.Method() != snapshot.PauseMethodWatchpoint || len(listForcedStarts(log)) == 0 {
		t.Errorf("%d pauses, measurement %+v", log.Count(), log.PauseMeasurement)
	}
}

func TestPausesAreMeasuredWhileProfiling(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		const program = `puts "ready"; $stdout.flush; loop { Array.new(5000) { Object.new }; GC.start(full_mark: false); sleep 0.01 }`
		p := tracertest.Start(t, ruby.Command(t.Context(), "-e", program))
		p.ExpectLine("ready")
		r := startPauseRecording(t, strconv.Itoa(p.Pid))
		for _, event := range []string{"cpu", "gc", "alloc"} {
			cmd := exec.Command(ptytest.BuildBinary(t), "profile", "-e", event, "-d", "1", strconv.Itoa(p.Pid))
			cmd.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("profile -e %s: %v\n%s", event, err, out)
			}
		}
		log := r.stopRecording().Pauses
		var starts []*snapshot.Pause
		for pause := range log.Since(0) {
			if pause.Work&snapshot.PauseStart != 0 {
				starts = append(starts, pause)
			}
		}
		if len(starts) == 0 || len(log.Intervals) != 1 || starts[len(starts)-1].GC-starts[0].GC >= int64(len(starts))+log.LostRecordCount {
			t.Errorf("%d collections, measurement %+v", len(starts), log.PauseMeasurement)
		}
	})
}

func TestKeyTogglesPauseMeasurement(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	p := startIdleProcess(t, rubytest.RequireNewest(t))
	terminal := ptytest.Start(t, "attach", "--pauses", p.pid)
	terminal.Expect(`RUNNING`)
	for _, isOn := range []bool{true, false, true} {
		terminal.WaitUntil("the watchpoints follow the setting", func() bool { return hasDescriptor(terminal.Cmd.Process.Pid, perfEventDescriptor) == isOn })
		terminal.SendKeys("T")
		terminal.Expect(map[bool]string{true: "Pause measurement is off", false: "Pause measurement is on"}[isOn])
	}
	terminal.SendKeys("q")
	if code := terminal.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}
