package live

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func TestExitIsRecorded(t *testing.T) {
	t.Parallel()
	ruby, known := rubytest.RequireNewest(t), snapshot.Known[int64]
	for code, expected := range map[string]snapshot.Exit{
		"exit 3":                 {Code: known(3)},
		"exit":                   {Code: known(0)},
		"Process.kill :KILL, $$": {Signal: known(9)},
	} {
		w := startFixture(t, ruby)
		source := w.attach()
		if frame := source.Snapshot(); frame.Exit != nil || frame.Source.PID != w.pid || frame.Source.MasterPID != 0 {
			t.Fatalf("a running process has the exit %v and the source %+v", frame.Exit, frame.Source)
		}
		w.sendCode(code)
		waitUntil(t, "it has exited", source.HasExited)
		source.publishFinalFrame()
		frame := source.Snapshot()
		if exit := frame.Exit; exit == nil || exit.Code != expected.Code || exit.Signal != expected.Signal || exit.OOMKilled.Value != 0 || exit.HasFinalTotals {
			t.Fatalf("after %q the exit is %+v", code, exit)
		}
		host, _ := os.Hostname()
		if exitTime, _ := frame.Source.ComputeClockTime(frame.Exit.Time); time.Since(exitTime).Abs() > time.Minute || frame.Source.Host != host {
			t.Errorf("the exit time is %v on host %q", exitTime, frame.Source.Host)
		}
	}
}

func TestExecIsNotAnExit(t *testing.T) {
	t.Parallel()
	w := startFixture(t, rubytest.RequireNewest(t))
	source := w.attach()
	w.sendCode(`exec "/bin/cat"`)
	waitUntil(t, "its address space is gone", source.HasExited)
	if source.publishFinalFrame(); source.Snapshot().Exit != nil {
		t.Errorf("the exit is %+v", source.Snapshot().Exit)
	}
}

func TestOOMKillRequiresTheCounterToRise(t *testing.T) {
	t.Parallel()
	known, unknown := snapshot.Known[int64], snapshot.Optional[int64]{}
	killed, terminated := new(proc.WaitStatus(9)), new(proc.WaitStatus(15))
	for i, c := range []struct {
		status                  *proc.WaitStatus
		before, after, expected snapshot.Optional[int64]
	}{
		{killed, known(1), known(2), known(1)},
		{nil, known(1), known(2), known(1)},
		{killed, known(1), known(1), known(0)},
		{terminated, known(1), known(2), known(0)},
		{terminated, unknown, unknown, known(0)},
		{killed, known(1), unknown, unknown},
	} {
		if got := detectOOMKill(c.status, c.before, c.after); got != c.expected {
			t.Errorf("case %d: got %v, expected %v", i, got, c.expected)
		}
	}
}

func TestPeakIncludesSpikeBeforeAttaching(t *testing.T) {
	t.Parallel()
	const spikeBytes = 40 << 20
	w := startFixture(t, rubytest.RequireNewest(t))
	w.runCode("('x' * (40 << 20)).clear")
	if usage := w.attach().Snapshot().Usage; usage.RSS.Value == 0 || usage.PeakRSS.Value-usage.RSS.Value < spikeBytes*9/10 {
		t.Errorf("the usage is %+v", usage)
	}
}

func TestGrowthWithoutCollectionsYieldsBreakdowns(t *testing.T) {
	t.Parallel()
	const growthBytes = 30 << 20
	w := startFixture(t, rubytest.RequireNewest(t))
	w.runCode("GC.start; GC.disable")
	source := w.attach()
	source.SetRSSSampling(true)
	first := source.Snapshot()
	w.runCode("$buffer = 'x' * (30 << 20)")
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for source.Snapshot().Memory.Get("malloc_objects").Value < growthBytes {
		if err := source.Next(ctx, engine.GranularityCycle); err != nil {
			t.Fatalf("%v, with the breakdown %v", err, source.Snapshot().Memory)
		}
	}
	if last := source.Snapshot(); last.Cycle != first.Cycle || len(last.MemorySeries) < 2 || last.Usage.RSS.Value < first.Usage.RSS.Value+growthBytes*9/10 {
		t.Errorf("at GC %d the usage is %+v, with %d breakdowns", last.Cycle, last.Usage, len(last.MemorySeries))
	}
}

func TestObjectBuffersMatchMemsizeOf(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		w.runCode("require 'set'")
		source := w.attach()
		readTotals := func() (scannedBytes, reportedBytes int64) {
			reportedBytes = w.evalCode[int64]("3.times { GC.start }; [String, Array, Hash, Struct, Set].sum { |type| ObjectSpace.memsize_of_all(type) }")
			return source.ruby.scanObjectBuffers(t.Context(), mustReadFrame(t, source)).bufferBytes, reportedBytes
		}
		for _, code := range []string{
			"'x' * 100_000", "('x' * 100_000).then { |string| [string, string.dup] }", "Array.new(10_000)", "(1..3000).to_h { |i| [i, i] }",
			"(1..3000).to_set", "($record ||= Struct.new(*(1..5000).map { |i| :\"m#{i}\" })).new",
		} {
			w.runCode("($retained ||= []) << (" + code + ")")
			scannedBefore, reportedBefore := readTotals()
			w.runCode("50.times { $retained << (" + code + ") }")
			scannedAfter, reportedAfter := readTotals()
			scanned, reported := scannedAfter-scannedBefore, reportedAfter-reportedBefore
			if strings.Contains(code, "dup") {
				reported = 50 * 100_000 // memsize_of_all omits the hidden root of a shared buffer.
			}
			if scanned < reported*97/100 || scanned > reported*103/100 {
				t.Errorf("50 times %s added %d bytes, expected %d", code, scanned, reported)
			}
		}
	})
}

func TestObjectBuffersIncludePagesAddedAfterFrame(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		source := w.attach()
		staleFrame := source.Snapshot()
		w.runCode("GC.disable; $retained = Array.new(2000) { 100.times { Object.new }; 'x' * 1000 }")
		waitUntilSleeping(t, w.pid)
		scan := source.ruby.scanObjectBuffers(t.Context(), staleFrame)
		expected := source.ruby.scanObjectBuffers(t.Context(), mustReadFrame(t, source))
		if scan == nil || scan.bufferBytes != expected.bufferBytes || scan.bufferBytes < 2000*1000 {
			t.Errorf("the scan with a stale frame is %+v, expected %+v", scan, expected)
		}
	})
}

// BenchmarkUsageSampler reports the CPU time for each second of observation, with a poll
// every rssInterval.
func BenchmarkUsageSampler(b *testing.B) {
	source := startFixture(b, rubytest.RequireNewest(b)).attach()
	sampler := mustSucceed(newUsageSampler(source.ruby, source.startTime))(b)
	current := mustSucceed(source.poller.poll())(b)
	timestamp := current.timestamp
	cpuTime := proc.MeasureCPUTime(func() {
		for b.Loop() {
			next := *current
			timestamp = timestamp.Add(rssInterval)
			next.timestamp = timestamp
			sampler.addSample(&next)
		}
	})
	b.ReportMetric(100*cpuTime.Seconds()/timestamp.Sub(current.timestamp).Seconds(), "%-of-a-core")
}
