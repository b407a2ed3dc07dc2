package pause

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// clockTolerance covers the rounding of a pause's times and the calibration of the clocks.
const clockTolerance = 4 * time.Microsecond

// largeRings hold every record of a test, so that the result is independent of the load.
var largeRings = Limits{RingBytes: 16 << 20}

// requireSamePause fails unless measured, with the trap that its duration excludes, encloses
// expected, and describes it correctly.
func requireSamePause(t *testing.T, measured *snapshot.Pause, expected expectedPause) {
	t.Helper()
	hasWork := func(work snapshot.PauseWork) bool { return measured.Work&work != 0 }
	if measured.Start > expected.Start+clockTolerance || measured.End()+getUnitCosts().trap < expected.End-clockTolerance ||
		int64(measured.Thread) != expected.TID || measured.GC != expected.GC ||
		hasWork(snapshot.PauseStart) != (expected.Starts != 0) || hasWork(snapshot.PauseFinish) != (expected.Finishes != 0) ||
		(measured.Reason&snapshot.ByMethod != 0) != (expected.IsForced != 0) || measured.Reason.IsMajor() != (expected.IsMajor != 0) {
		t.Fatalf("measured %+v, expected %+v", *measured, expected)
	}
}

// requireSamePauses fails unless measured are exactly the expected pauses. It returns the
// median errors of their durations and CPU times.
func requireSamePauses(t *testing.T, measured []*snapshot.Pause, expected []expectedPause) (durationError, cpuTimeError time.Duration) {
	t.Helper()
	var durationErrors, cpuTimeErrors []time.Duration
	for i := range min(len(measured), len(expected)) {
		requireSamePause(t, measured[i], expected[i])
		durationErrors = append(durationErrors, (measured[i].Duration - (expected[i].End - expected[i].Start)).Abs())
		cpuTimeErrors = append(cpuTimeErrors, (measured[i].CPUTime - expected[i].CPUTime).Abs())
	}
	if len(measured) != len(expected) || len(expected) == 0 {
		t.Fatalf("measured %d pauses, expected %d", len(measured), len(expected))
	}
	return computeMedian(durationErrors), computeMedian(cpuTimeErrors)
}

func TestWatcherMatchesGCEvents(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		// The description shows whether the Ruby supports a variable.
		for name, env := range map[string][]string{"interpreter": nil, "YJIT": {"RUBY_YJIT_ENABLE=1"}, "M:N": {"RUBY_MN_THREADS=1"}} {
			t.Run(name, func(t *testing.T) {
				marker := map[string]string{"YJIT": "+YJIT", "M:N": "+MN"}[name]
				if !strings.Contains(string(ruby.Output(t, env, "-W0", "-e", "print RUBY_DESCRIPTION")), marker) {
					t.Logf("this Ruby has no %s", name)
					return
				}
				f := startFixture(t, ruby, env...)
				meter := f.startMeter(largeRings)
				expected := f.runCode("run_mixed_workload")
				measured := f.listMeasuredPauses(meter)
				durationError, cpuTimeError := requireSamePauses(t, measured, expected)
				log := f.log.Load()
				t.Logf("%d pauses, median error %v, of the CPU time %v, overhead %v", len(measured), durationError, cpuTimeError, log.Overhead.Value)
				if durationError > 15*time.Microsecond || cpuTimeError > 25*time.Microsecond {
					t.Errorf("median error %v, and %v of the CPU time", durationError, cpuTimeError)
				}
				if log.LostRecordCount != 0 || len(log.Intervals) != 1 || log.Method() != snapshot.PauseMethodWatchpoint {
					t.Errorf("measurement %+v", log.PauseMeasurement)
				}
				for kind := range snapshot.PauseKindUnknown {
					if !slices.ContainsFunc(measured, func(p *snapshot.Pause) bool { return p.Work.Kind() == kind }) {
						t.Errorf("no pause of kind %v", kind)
					}
				}
			})
		}
	})
}

func TestLateWatcherGivesSamePauses(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		f := startFixture(t, ruby)
		meter := f.startMeter(largeRings)
		meter.mu.Lock()
		expected := f.runCode("3.times { GC.start; GC.start(full_mark: false); collect_incrementally }")
		meter.mu.Unlock()
		measured := f.listMeasuredPauses(meter)
		requireSamePauses(t, measured, expected)
		if i := slices.IndexFunc(measured, func(p *snapshot.Pause) bool { return p.Stack != nil }); i >= 0 {
			t.Errorf("pause %d has a stack that was read after it: %q", i, measured[i].Stack.Frames)
		}
	})
}

func TestWatcherCountsLostRecordsAndResumes(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	f := startFixture(t, rubytest.RequireNewest(t))
	meter := f.startMeter(Limits{RingBytes: 16 << 10})
	meter.mu.Lock()
	expected := f.runCode("200.times { GC.start(full_mark: false) }")
	meter.mu.Unlock()
	beforeLoss := f.listMeasuredPauses(meter)
	if len(beforeLoss) == 0 || len(beforeLoss) >= len(expected) {
		t.Fatalf("measured %d of %d pauses with a full ring buffer", len(beforeLoss), len(expected))
	}
	requireSamePauses(t, beforeLoss, expected[:len(beforeLoss)])

	meter.Flush()
	afterLoss := f.runCode("2.times { GC.start }")
	requireSamePauses(t, f.listMeasuredPauses(meter)[len(beforeLoss):], afterLoss)
	log := f.log.Load()
	if log.LostRecordCount == 0 || len(log.Intervals) != 2 || log.Intervals[0].End > expected[len(beforeLoss)].Start+clockTolerance {
		t.Errorf("measurement %+v, first missing pause %+v", log.PauseMeasurement, expected[len(beforeLoss)])
	}
}

func TestWatcherSeesExistingThreadsAndRactors(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		f := startFixture(t, ruby)
		f.runCode("$queue = Queue.new; $threads = Array.new(40) { Thread.new { $queue.pop; Thread.new { GC.start(full_mark: false) }.join; GC.start(full_mark: false) } }; Thread.pass until $queue.num_waiting == 40")
		meter := f.startMeter(largeRings)
		expected := f.runCode("$queue.close; $threads.each(&:join)")
		requireSamePauses(t, f.listMeasuredPauses(meter), expected)
		if f.target.Layout.VMCandidates[0].RactorNode == 0 {
			return
		}

		// A GC event hook crashes Ruby if a starting Ractor collects, so the reference is GC.count.
		f = startFixture(t, ruby, "GC_EVENTS_OMIT_HOOK=1")
		state, err := f.target.ReadGCState()
		requireNoError(t, err)
		meter = f.startMeter(largeRings)
		f.runCode("Array.new(3) { Ractor.new { 100_000.times { Object.new } } }.each { |r| r.respond_to?(:join) ? r.join : r.take }")
		gcCount, threads := state.GCCount, map[int32]bool{}
		for _, p := range f.listMeasuredPauses(meter) {
			if threads[p.Thread] = true; p.Work&snapshot.PauseStart != 0 {
				gcCount++
			}
			if p.GC != gcCount {
				t.Fatalf("pause %+v, expected GC %d", *p, gcCount)
			}
		}
		state, err = f.target.ReadGCState()
		requireNoError(t, err)
		if lostCount := f.log.Load().LostRecordCount; gcCount != state.GCCount || lostCount != 0 || len(threads) == 0 {
			t.Errorf("last GC %d, expected %d; %d lost records, threads %v", gcCount, state.GCCount, lostCount, threads)
		}
	})
}

// forEachMethod runs test with watchpoints and with polling, on a process whose major
// collections take several milliseconds.
func forEachMethod(t *testing.T, ruby rubytest.Ruby, test func(*testing.T, *fixture, *Meter)) {
	t.Helper()
	tracertest.ForEachMethod(t, func(t *testing.T, _ bool) {
		f := startFixture(t, ruby)
		f.runCode("GC.disable; $large = Array.new(300_000) { [nil] }; GC.start")
		test(t, f, f.startMeter(largeRings))
	})
}

func TestLongPauseHasItsOwnStack(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		forEachMethod(t, ruby, func(t *testing.T, f *fixture, meter *Meter) {
			callers := map[int64]string{}
			stackCount := 0
			for round := 0; stackCount < 4; round++ {
				if round == 100 {
					t.Fatalf("%d stacks in %d pauses", stackCount, len(callers))
				}
				expected := f.runCode("Caller.collect_first; Thread.new { Caller.collect_second }.join; GC.disable")
				expected = slices.DeleteFunc(expected, func(p expectedPause) bool { return p.Starts == 0 })
				callers[expected[0].GC], callers[expected[1].GC] = "Caller.collect_first testdata/fixture.rb:", "Caller.collect_second testdata/fixture.rb:"
				stackCount = 0
				for _, p := range f.listMeasuredPauses(meter) {
					if p.Stack == nil {
						continue
					}
					stackCount++
					if !strings.HasPrefix(p.Stack.Frames[1], callers[p.GC]) || p.Thread == 0 {
						t.Fatalf("GC %d on thread %d has stack %q, expected a call from %q", p.GC, p.Thread, p.Stack.Frames, callers[p.GC])
					}
				}
			}
		})
	})
}

// isMarking reports whether the suspended process is marking in a pause. during_gc alone is
// set before the GC_ENTER event, so the expected pause could exclude the suspension.
func (f *fixture) isMarking() bool {
	f.tb.Helper()
	state, err := f.target.ReadGCState()
	requireNoError(f.tb, err)
	return state.Flags&layout.FlagDuringGC != 0 && state.Flags.Mode() == layout.ModeMarking
}

// stopInPause runs collections until SIGSTOP arrives during one.
func (f *fixture) stopInPause() {
	f.tb.Helper()
	for range 1000 {
		requireNoError(f.tb, unix.Kill(f.target.PID, unix.SIGSTOP))
		for status := proc.Status(nil); !isSuspended(status); time.Sleep(time.Millisecond) {
			status, _ = proc.ReadStatus(f.target.PID)
		}
		if f.isMarking() {
			return
		}
		requireNoError(f.tb, unix.Kill(f.target.PID, unix.SIGCONT))
		time.Sleep(3 * time.Millisecond)
	}
	f.tb.Fatal("the process never stopped in a pause")
}

// suspendInPause suspends the process in a pause for a while, and returns that pause without
// the suspension.
func (f *fixture) suspendInPause() expectedPause {
	f.tb.Helper()
	const suspension = 400 * time.Millisecond
	f.sendCode("GC.start until IO.select([STDIN], nil, nil, 0); STDIN.gets")
	f.stopInPause()
	state, err := f.target.ReadGCState()
	requireNoError(f.tb, err)
	time.Sleep(suspension)
	requireNoError(f.tb, unix.Kill(f.target.PID, unix.SIGCONT))
	f.sendCode("")
	pauses := slices.DeleteFunc(f.readPauses(), func(p expectedPause) bool { return p.GC < state.GCCount || p.End-p.Start < suspension })
	pauses[0].End -= suspension * 9 / 10
	return pauses[0]
}

// findPause returns the longest pause of collection gc, or nil.
func findPause(pauses []*snapshot.Pause, gc int64) (longest *snapshot.Pause) {
	for _, p := range pauses {
		if p.GC == gc && (longest == nil || p.Duration > longest.Duration) {
			longest = p
		}
	}
	return longest
}

func TestSuspensionIsNotPartOfPause(t *testing.T) {
	t.Parallel()
	forEachMethod(t, rubytest.RequireNewest(t), func(t *testing.T, f *fixture, meter *Meter) {
		expected := f.suspendInPause()
		// Polling does not list a pause whose start or end it missed.
		p := findPause(f.listMeasuredPauses(meter), expected.GC)
		if p == nil && f.log.Load().Method() == snapshot.PauseMethodWatchpoint || p != nil && p.Duration > expected.End-expected.Start {
			t.Errorf("measured %+v, expected at most %v", p, expected.End-expected.Start)
		}
	})
}

func TestLateWatcherExcludesUnexplainedBlock(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	f := startFixture(t, rubytest.RequireNewest(t))
	meter := f.startMeter(largeRings)
	meter.mu.Lock()
	expected := f.suspendInPause()
	meter.mu.Unlock()
	p := findPause(f.listMeasuredPauses(meter), expected.GC)
	if lostCount := f.log.Load().LostRecordCount; p == nil || p.Duration > expected.End-expected.Start || lostCount == 0 {
		t.Errorf("measured %+v with %d lost records, expected at most %v", p, lostCount, expected.End-expected.Start)
	}
}

func TestLateWatcherExcludesStopByOwnTracer(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	f := startFixture(t, rubytest.RequireNewest(t))
	f.runCode("$large = Array.new(100_000) { [nil] }")
	meter := f.startMeter(largeRings)
	meter.mu.Lock()
	unlock := sync.OnceFunc(meter.mu.Unlock)
	defer unlock()
	f.sendCode("GC.start until IO.select([STDIN], nil, nil, 0); STDIN.gets")
	attachment, err := tracer.Start(f.target.PID)
	requireNoError(t, err)
	defer attachment.Close()
	tracertest.WaitUntil(t, "the process is suspended in a pause", func() bool {
		requireNoError(t, attachment.SuspendAll())
		if f.isMarking() {
			return true
		}
		requireNoError(t, attachment.Resume())
		return false
	})
	const suspension = maxUnexplainedBlockTime / 2
	suspendTime := f.log.readClock()
	time.Sleep(suspension)
	attachment.Close()
	f.sendCode("")
	expected := f.readPauses()
	unlock()

	// Time is excluded from the measured pause if the pause ends earlier than the actual one.
	measured := f.listMeasuredPauses(meter)
	i := slices.IndexFunc(expected, func(p expectedPause) bool { return p.End > suspendTime })
	if len(measured) != len(expected) || measured[i].End() > expected[i].End-suspension*9/10 || f.log.Load().LostRecordCount != 0 {
		t.Errorf("measured %+v, expected %+v without %v", *measured[min(i, len(measured)-1)], expected[i], suspension)
	}
}

func TestMeterEndsAtExitWithoutLostRecords(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		f := startFixture(t, ruby)
		meter := f.startMeter(largeRings)
		expected := f.runCode("GC.start")
		meter.Flush()
		f.sendCode("GC.disable; exit")
		meter.goroutines.Wait()
		requireSamePauses(t, f.listMeasuredPauses(meter), expected)
		if log := f.log.Load(); log.IsActive() || log.LostRecordCount != 0 || log.PollingCause != "" {
			t.Errorf("measurement %+v", log.PauseMeasurement)
		}
	})
}
