//go:build unix

package cli

import (
	"bufio"
	"encoding/json"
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

	"gcview/engine"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/sim"
	"gcview/engine/task"
	"gcview/engine/trace"
	"gcview/tui/ptytest"
)

// A traceReport contains the fields of the JSON report that these tests check.
type traceReport struct {
	Summary struct {
		LongestGC int `json:"longest_gc"`
	}
	Stat     map[string]int
	Records  []struct{ GC, Majors int }
	Problems []task.Warning
}

func runJSONReport(t *testing.T, path string) (r traceReport) {
	t.Helper()
	out, err := exec.Command(ptytest.BuildBinary(t), "report", path, "--format", "json").Output()
	requireNoError(t, err)
	requireNoError(t, json.Unmarshal(out, &r))
	return r
}

func recordSimulator(t *testing.T, cycleCount int) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "engine.trace")
	requireNoError(t, exec.Command(ptytest.BuildBinary(t), "record", "-o", path, "--cycles", strconv.Itoa(cycleCount)).Run())
	return path
}

// buildHeaderPattern returns a regular expression that matches the header at
// collection gc and the phase bar at phase.
func buildHeaderPattern(gc int, phase string) string {
	return fmt.Sprintf(`\A.*GC %d\b.*\n.*\[ %s`, gc, phase)
}

func TestTraceNavigation(t *testing.T) {
	t.Parallel()
	path := recordSimulator(t, 30)
	traceSummary := runJSONReport(t, path)
	major := 0
	for _, record := range traceSummary.Records {
		if major == 0 && record.GC > 12 && record.Majors > 0 {
			major = record.GC
		}
	}

	term := ptytest.Start(t, "attach", path)
	term.Expect("TRACE")
	for _, step := range []struct{ keys, expected string }{
		{" }", buildHeaderPattern(30, "MUTATOR")},
		{"B", buildHeaderPattern(29, "MUTATOR")},
		{"N", buildHeaderPattern(29, "SWEEP")},
		{"b", buildHeaderPattern(29, "FINISH")},
		{"s", buildHeaderPattern(29, "SWEEP")},
		{":12" + ptytest.Enter, buildHeaderPattern(12, "ROOTS")},
		{"n", buildHeaderPattern(12, "MARK")},
		{"c", buildHeaderPattern(12, "MUTATOR")},
		{"M", buildHeaderPattern(major, "ROOTS")},
		{"L", buildHeaderPattern(traceSummary.Summary.LongestGC, "ROOTS")},
		{":99" + ptytest.Enter, "GC 99 is after the last stored frame"},
		{"{b", "first frame"},
		{" ", buildHeaderPattern(1, "")},
		{"G", "(?i)cannot|only"},
	} {
		term.SendKeys(step.keys)
		term.Expect(step.expected)
	}
	term.SendKeys("q")
	if code := term.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestSimulatorRewindAndSave(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t)
	gc := pauseAfterCycle(term) + 3
	term.SendKeys("ccc")
	term.Expect(buildHeaderPattern(gc, "MUTATOR"))
	term.SendKeys("b")
	term.Expect(buildHeaderPattern(gc-1, "MUTATOR"))
	term.SendKeys("w")
	name := term.Expect(`gcview-[\d-]+\.trace`)[0]
	term.Expect(fmt.Sprintf(`GC 0 to %d`, gc))
	term.SendKeys("ccc")
	term.Expect(buildHeaderPattern(gc+2, "MUTATOR"))
	term.SendKeys("q")
	term.Wait()

	if r := runJSONReport(t, filepath.Join(term.Cmd.Dir, name)); r.Stat["count"] < gc+2 || len(r.Problems) > 0 {
		t.Errorf("the trace ends at GC %d, with %v", r.Stat["count"], r.Problems)
	}
}

// checkUIReadsAppendedFrames records the simulator to out, and checks that the UI
// shows the collections written after attach returns.
func checkUIReadsAppendedFrames(t *testing.T, out io.Writer, attach func() *ptytest.Terminal) {
	src, err := sim.New(sim.Config{})
	requireNoError(t, err)
	w := trace.NewWriter(out)
	requireNoError(t, w.Write(src.Snapshot()))
	term := attach()
	term.Expect("TRACE")
	for gc := 1; gc <= 3; gc++ {
		requireNoError(t, src.Next(t.Context(), engine.GranularityCycle))
		requireNoError(t, w.Write(src.Snapshot()))
		term.Expect(buildHeaderPattern(gc, "MUTATOR"))
	}
	term.SendKeys("b")
	term.Expect(buildHeaderPattern(2, "MUTATOR"))
	requireNoError(t, w.Close())
	requireNoError(t, src.Close())
	term.SendKeys("q")
	if code := term.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	term.ExpectRestored()
}

func TestAttachReadsFramesAppendedToFile(t *testing.T) {
	t.Parallel()
	file, err := os.Create(filepath.Join(t.TempDir(), "growing.trace"))
	requireNoError(t, err)
	checkUIReadsAppendedFrames(t, file, func() *ptytest.Terminal { return ptytest.Start(t, "attach", file.Name()) })
	requireNoError(t, file.Close())
}

func TestAttachReadsPipeAndTerminalInput(t *testing.T) {
	t.Parallel()
	in, out, err := os.Pipe()
	requireNoError(t, err)
	cmd := exec.Command(ptytest.BuildBinary(t), "attach", "-")
	cmd.Stdin = in
	checkUIReadsAppendedFrames(t, out, func() *ptytest.Terminal { return ptytest.StartCommand(t, ptytest.Options{}, cmd) })
	requireNoError(t, in.Close())
	requireNoError(t, out.Close())
}

func TestCorruptTraceReportsLostFrames(t *testing.T) {
	t.Parallel()
	path := recordSimulator(t, 40)
	content, err := os.ReadFile(path)
	requireNoError(t, err)
	content[len(content)/3] ^= 1
	requireNoError(t, os.WriteFile(path, content[:len(content)-100], 0o666))

	if r := runJSONReport(t, path); len(r.Problems) != 2 || len(r.Records) < 35 || len(r.Records) != r.Records[len(r.Records)-1].GC {
		t.Errorf("%d records, with %v", len(r.Records), r.Problems)
	}
	term := ptytest.Start(t, "attach", path)
	term.Expect("TRACE")
	term.SendKeys("!")
	term.Expect(`damaged at byte [\d,]+: frames \d+ to \d+ are lost`)
	term.Expect("cut short")
}

func TestBinaryOutputToTerminalIsRejected(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"record", "-o", "-"}, {"report", "--format", "png"}} {
		term := ptytest.Start(t, args...)
		if term.Expect("is binary"); term.Wait() != exitUsage {
			t.Errorf("%v: expected the usage exit code", args)
		}
	}
}

func TestRecordShowsProgressAndFinalizesTraceOnInterrupt(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t, "record", "-o", "long.trace", "--cycles", "100000000")
	seen, err := strconv.Atoi(term.Expect(`gcview: at GC ([1-9]\d*), \S+%`)[1])
	requireNoError(t, err)
	requireNoError(t, term.Cmd.Process.Signal(os.Interrupt))
	term.Expect(`\Agcview: saved`)
	if code, r := term.Wait(), runJSONReport(t, filepath.Join(term.Cmd.Dir, "long.trace")); code != 0 || r.Stat["count"] < seen || len(r.Problems) > 0 {
		t.Errorf("exit code %d; the trace ends at GC %d of %d, with %v", code, r.Stat["count"], seen, r.Problems)
	}
}

func TestABackgroundJobShowsNoProgress(t *testing.T) {
	t.Parallel()
	term := ptytest.StartCommand(t, ptytest.Options{}, exec.Command("sh", "-mc", `printf prompt; "$0" report -o out --duration 1s & wait; echo " done"`, ptytest.BuildBinary(t)))
	if term.Expect("done"); !strings.HasPrefix(term.ScreenText(), "prompt") {
		t.Errorf("the job overwrote the prompt:\n%s", term.ScreenText())
	}
}

func TestClosedPipeStopsRecording(t *testing.T) {
	t.Parallel()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), ptytest.BuildBinary(t), "record", "-o", "-", "--duration", "1h")
	cmd.Stderr = &stderr
	pipe, err := cmd.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, cmd.Start())
	_, err = io.CopyN(io.Discard, pipe, 1000)
	requireNoError(t, err)
	requireNoError(t, pipe.Close())
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != exitFailed || !strings.Contains(stderr.String(), "closed the pipe") {
		t.Errorf("%v: %s", err, &stderr)
	}
}

// TestTraceIsReadableAfterRecorderSignal records a Ruby process that collects and
// then becomes idle, so that only a time-based flush can write the last collection
// to the file.
func TestTraceIsReadableAfterRecorderSignal(t *testing.T) {
	t.Parallel()
	if proc.CheckPlatform() != nil {
		t.Skip("reads a process")
	}
	for signal, warningCount := range map[syscall.Signal]int{syscall.SIGKILL: 1, syscall.SIGINT: 0, syscall.SIGTERM: 0} {
		t.Run(signal.String(), func(t *testing.T) {
			ruby := rubytest.RequireNewest(t).Command(t.Context(), "-e", `$stdout.sync = true; puts; gets; 20.times { GC.start }; puts GC.count; gets`)
			stdin, err := ruby.StdinPipe()
			requireNoError(t, err)
			stdout, err := ruby.StdoutPipe()
			requireNoError(t, err)
			requireNoError(t, ruby.Start())
			lines := bufio.NewScanner(stdout)
			lines.Scan()

			path := filepath.Join(t.TempDir(), "ruby.trace")
			recorder := exec.CommandContext(t.Context(), ptytest.BuildBinary(t), "record", "-o", path, strconv.Itoa(ruby.Process.Pid))
			requireNoError(t, recorder.Start())
			waitForGCInTrace(t, path, 0)
			_, err = io.WriteString(stdin, "\n")
			requireNoError(t, err)
			lines.Scan()
			count, err := strconv.Atoi(lines.Text())
			requireNoError(t, err)
			waitForGCInTrace(t, path, count)

			requireNoError(t, recorder.Process.Signal(signal))
			if err := recorder.Wait(); (err != nil) != (signal == syscall.SIGKILL) {
				t.Errorf("the recorder ended with %v", err)
			}
			if r := runJSONReport(t, path); r.Stat["count"] != count || len(r.Problems) != warningCount {
				t.Errorf("the trace ends at GC %d of %d, with %v", r.Stat["count"], count, r.Problems)
			}
			requireNoError(t, stdin.Close())
			requireNoError(t, ruby.Wait())
		})
	}
}

// waitForGCInTrace waits until the trace at path contains the end of collection gc.
func waitForGCInTrace(t *testing.T, path string, gc int) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if r, err := trace.Open(path); err == nil {
			requireNoError(t, r.SeekFrame(t.Context(), r.Position().Last))
			if requireNoError(t, r.Close()); r.Snapshot().CompletedGCCount() >= int64(gc) {
				return
			}
		}
	}
	t.Fatalf("timed out waiting for GC %d in the trace", gc)
}
