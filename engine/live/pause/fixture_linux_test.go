package pause

import (
	"bufio"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/cruby"
	"gcview/engine/cruby/vm"
	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// An expectedPause is a pause that testdata/gc_events.c recorded inside the process.
type expectedPause struct {
	Start, End, CPUTime                          time.Duration
	TID, GC, Starts, Finishes, IsMajor, IsForced int64
}

// A fixture is a running testdata/fixture.rb.
type fixture struct {
	tb     testing.TB
	target Target
	stdin  io.Writer
	stdout *bufio.Reader
	log    *Log
	// origin is the start time of log on CLOCK_MONOTONIC.
	origin time.Duration
}

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func startFixture(tb testing.TB, ruby rubytest.Ruby, env ...string) *fixture {
	tb.Helper()
	extension := rubytest.BuildLibrary(tb, "testdata/gc_events.c")
	cmd := ruby.Command(tb.Context(), "-W0", "testdata/fixture.rb", extension)
	cmd.Env, cmd.Stderr = append(cmd.Env, env...), os.Stderr
	tracer.AllowPtrace(cmd)
	stdin, err := cmd.StdinPipe()
	requireNoError(tb, err)
	stdout, err := cmd.StdoutPipe()
	requireNoError(tb, err)
	requireNoError(tb, cmd.Start())
	tb.Cleanup(func() { _ = cmd.Wait() }) // Cancelling the test's context kills the process.

	f := &fixture{tb: tb, stdin: stdin, stdout: bufio.NewReader(stdout)}
	f.runCode("GC.start")
	pid := cmd.Process.Pid
	process, err := proc.Open(pid)
	requireNoError(tb, err)
	tb.Cleanup(func() { requireNoError(tb, process.Close()) })
	loaded, err := cruby.Load(process)
	requireNoError(tb, err)
	f.target = Target{Ruby: loaded, PID: pid, OpenVM: func() (*vm.VM, error) { return vm.OpenWithOptions(loaded, vm.Options{MainThreadID: pid}) }}
	return f
}

// startMeter starts a meter with a new log.
func (f *fixture) startMeter(limits Limits) *Meter {
	f.tb.Helper()
	for f.log = nil; f.log == nil; {
		var now unix.Timespec
		before := time.Now()
		requireNoError(f.tb, unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
		if time.Since(before) < 2*time.Microsecond {
			f.log, f.origin = NewLog(before, limits), time.Duration(now.Nano())
		}
	}
	meter, err := StartMeter(f.target, f.log)
	requireNoError(f.tb, err)
	f.tb.Cleanup(meter.Stop)
	return meter
}

func (f *fixture) sendCode(code string) {
	f.tb.Helper()
	_, err := fmt.Fprintln(f.stdin, code)
	requireNoError(f.tb, err)
}

// readPauses waits for the code that was sent, and returns its pauses on the log's clock.
func (f *fixture) readPauses() []expectedPause {
	f.tb.Helper()
	line, err := f.stdout.ReadString('\n')
	requireNoError(f.tb, err)
	data, err := base64.StdEncoding.DecodeString(line)
	requireNoError(f.tb, err)
	pauses := make([]expectedPause, len(data)/binary.Size(expectedPause{}))
	_, err = binary.Decode(data, binary.LittleEndian, pauses)
	requireNoError(f.tb, err)
	for i := range pauses {
		pauses[i].Start, pauses[i].End = pauses[i].Start-f.origin, pauses[i].End-f.origin
	}
	return pauses
}

func (f *fixture) runCode(code string) []expectedPause {
	f.tb.Helper()
	f.sendCode(code)
	return f.readPauses()
}

// listMeasuredPauses flushes meter and returns its pauses.
func (f *fixture) listMeasuredPauses(meter *Meter) []*snapshot.Pause {
	meter.Flush()
	return slices.Collect(f.log.Load().Since(0))
}

func computeMedian(values []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
