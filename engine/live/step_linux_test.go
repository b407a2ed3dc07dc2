package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// A stepFixture is a running testdata/busy.rb and its Source.
type stepFixture struct {
	*tracertest.Target
	t               *testing.T
	source          *Source
	usesWatchpoints bool
}

func startStepFixture(t *testing.T, ruby rubytest.Ruby, usesWatchpoints bool, threadCount int, options ...string) *stepFixture {
	t.Helper()
	args := slices.Concat(options, []string{"-W0", "testdata/busy.rb", fmt.Sprint(threadCount)})
	target := tracertest.Start(t, ruby.Command(t.Context(), args...))
	if ready := target.ReadLine(); slices.Contains(options, "--yjit") && ready != "ready, YJIT on" {
		t.Skipf("this build has no YJIT: %s", ready)
	}
	return &stepFixture{Target: target, t: t, source: (&rubyFixture{tb: t, pid: target.Pid}).attach(), usesWatchpoints: usesWatchpoints}
}

func (s *stepFixture) tryStep(granularity engine.Granularity) error {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	return s.source.Capabilities().Suspender.SuspendAt(ctx, granularity)
}

// mustStep takes a step, and checks that the process is suspended in the state of
// the frame.
func (s *stepFixture) mustStep(granularity engine.Granularity) *snapshot.Snapshot {
	s.t.Helper()
	if err := s.tryStep(granularity); err != nil {
		s.t.Fatal(err)
	}
	if st := &s.source.stepper; !st.IsSuspended() || !tracertest.IsSuspended(s.Pid) || st.usesWatchpoints != s.usesWatchpoints {
		s.t.Fatalf("IsSuspended() = %v, usesWatchpoints = %v", st.IsSuspended(), st.usesWatchpoints)
	}
	frame := s.source.Snapshot()
	time.Sleep(time.Millisecond)
	now := mustSucceed(s.source.ruby.ReadStat())(s.t)
	for _, key := range []string{"count", "heap_marked_slots", "total_allocated_objects", "total_freed_objects"} {
		if now.Get(key) != frame.Stat.Get(key) {
			s.t.Fatalf("%s went from %v to %v while suspended", key, frame.Stat.Get(key), now.Get(key))
		}
	}
	return frame
}

// stepUntil takes steps until a frame satisfies condition.
func (s *stepFixture) stepUntil(granularity engine.Granularity, description string, condition func(*snapshot.Snapshot) bool) *snapshot.Snapshot {
	s.t.Helper()
	for range 1000 {
		if frame := s.mustStep(granularity); condition(frame) {
			return frame
		}
	}
	s.t.Fatalf("did not reach %s in 1000 steps", description)
	return nil
}

func (s *stepFixture) resumeAndExit() {
	s.t.Helper()
	if err := s.source.Capabilities().Suspender.Resume(); err != nil || !tracertest.IsDetached(s.Pid) {
		s.t.Fatalf("the process is still traced after Resume: %v", err)
	}
	s.ExpectExit("right")
}

func newPhaseCondition(phase snapshot.Phase) func(*snapshot.Snapshot) bool {
	return func(frame *snapshot.Snapshot) bool { return frame.Phase == phase }
}

// getPhaseIndex returns a sequential index over the phases of all cycles.
func getPhaseIndex(frame *snapshot.Snapshot) int64 {
	order := []snapshot.Phase{snapshot.PhaseMark, snapshot.PhaseSweep, snapshot.PhaseMutator}
	return 3*frame.Cycle + int64(slices.Index(order, frame.Phase))
}

// checkPhases steps until two cycles have shown the mark, sweep and mutator phases
// consecutively. Only polling may skip a phase.
func (s *stepFixture) checkPhases() {
	last, consecutiveCount, completeCycleCount := getPhaseIndex(s.mustStep(engine.GranularityPhase)), 0, 0
	s.stepUntil(engine.GranularityPhase, "two whole cycles", func(frame *snapshot.Snapshot) bool {
		switch index := getPhaseIndex(frame); {
		case index == last+1:
			consecutiveCount++
		case index <= last || s.usesWatchpoints:
			s.t.Fatalf("reached %v of GC %d, %d phases after the last stop", frame.Phase, frame.Cycle, index-last)
		default:
			consecutiveCount = 0
		}
		if last = getPhaseIndex(frame); frame.Phase == snapshot.PhaseMutator && consecutiveCount >= 2 {
			completeCycleCount++
		}
		return completeCycleCount == 2
	})
}

func (s *stepFixture) checkCycles() {
	last := s.mustStep(engine.GranularityCycle)
	for range 3 {
		frame := s.mustStep(engine.GranularityCycle)
		record := frame.Records[len(frame.Records)-1]
		atEnd := frame.CompletedGCCount() == last.CompletedGCCount()+1 && frame.Phase == snapshot.PhaseMutator && record.CycleCount == 1
		// A cycle that polling sampled only during marking is merged into the next record.
		recorded := record.GC == frame.CompletedGCCount() || !s.usesWatchpoints && frame.Phase != snapshot.PhaseMutator && record.GC == frame.CompletedGCCount()-1
		if frame.CompletedGCCount() <= last.CompletedGCCount() || !recorded || s.usesWatchpoints && !atEnd {
			s.t.Fatalf("from the end of GC %d reached %v of GC %d, with record %+v", last.CompletedGCCount(), frame.Phase, frame.Cycle, record)
		}
		last = frame
	}
}

func (s *stepFixture) checkMarkSteps() {
	last, stepCount := s.stepUntil(engine.GranularityPhase, "marking", newPhaseCondition(snapshot.PhaseMark)), 0
	s.stepUntil(engine.GranularityStep, "three steps with grey objects", func(frame *snapshot.Snapshot) bool {
		before := last
		if last = frame; getPhaseIndex(frame) != getPhaseIndex(before) || frame.Phase != snapshot.PhaseMark {
			return false
		}
		marked := frame.Stat.Get("heap_marked_slots").Value - before.Stat.Get("heap_marked_slots").Value
		if marked == 0 || s.usesWatchpoints && marked > int64(s.source.stepper.objectsPerStep) {
			s.t.Fatalf("a step marked %d objects", marked)
		}
		var grey int64
		for _, pool := range frame.Pools {
			for _, page := range pool.Pages {
				grey += int64(page.BitCounts[snapshot.PlaneGrey])
			}
		}
		if frame.MarkStack.Depth.Value > 0 && grey > 0 {
			stepCount++
		}
		return stepCount == 3
	})
}

func (s *stepFixture) checkSweepSteps() {
	last, stepCount := s.stepUntil(engine.GranularityPhase, "sweeping", newPhaseCondition(snapshot.PhaseSweep)), 0
	if s.usesWatchpoints && last.Progress != snapshot.Known(0.0) {
		s.t.Fatalf("the sweep begins with a progress of %v", last.Progress)
	}
	s.stepUntil(engine.GranularityStep, "three steps of a sweep", func(frame *snapshot.Snapshot) bool {
		before := last
		if last = frame; getPhaseIndex(frame) != getPhaseIndex(before) || frame.Phase != snapshot.PhaseSweep {
			return false
		}
		if slices.EqualFunc(frame.Pools, before.Pools, func(a, b snapshot.Pool) bool { return a.SweepCursor == b.SweepCursor }) {
			s.t.Fatal("a step swept no page")
		}
		stepCount++
		return stepCount == 3
	})
}

// checkSteppedTimeIsUnknown finishes the cycle in progress, which has been stepped within a phase.
func (s *stepFixture) checkSteppedTimeIsUnknown() {
	steppedGC := s.source.Snapshot().Cycle
	frame := s.stepUntil(engine.GranularityCycle, "the record of the stepped cycle", func(frame *snapshot.Snapshot) bool {
		return frame.Records[len(frame.Records)-1].GC >= steppedGC
	})
	record := frame.Records[slices.IndexFunc(frame.Records, func(r snapshot.Record) bool { return r.GC >= steppedGC })]
	if record.GCTime.Known || record.MarkTime.Known || record.SweepTime.Known {
		s.t.Fatalf("GC %d was stepped, but its record has a time: %+v", steppedGC, record)
	}
}

func TestStepping(t *testing.T) {
	for _, tc := range []struct {
		name        string
		threadCount int
		options     []string
		versions    []string
	}{
		{name: "one thread"},
		{name: "threads", threadCount: 3},
		{name: "YJIT", threadCount: 3, options: []string{"--yjit"}, versions: []string{"3.1", "3.2", "3.3", "3.4", "4.0"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
				tracertest.ForEachMethod(t, func(t *testing.T, usesWatchpoints bool) {
					s := startStepFixture(t, ruby, usesWatchpoints, tc.threadCount, tc.options...)
					s.checkPhases()
					s.checkCycles()
					s.checkMarkSteps()
					s.checkSweepSteps()
					s.checkSteppedTimeIsUnknown()
					s.resumeAndExit()
				})
			}, tc.versions...)
		})
	}
}

func TestSteppingWithRactors(t *testing.T) {
	tracertest.ForEachMethod(t, func(t *testing.T, usesWatchpoints bool) {
		s := startStepFixture(t, rubytest.RequireNewest(t, "3.3", "3.4", "4.0"), usesWatchpoints, 0)
		s.SendLine(`Ractor.new { loop { Array.new(1000) { "x" * 9 } } }; puts "started"`)
		s.ExpectLine("started")
		s.checkPhases()
		s.checkMarkSteps()
		s.resumeAndExit()
	})
}

// checkPagesWritable checks that the compactor has protected none of the pages of
// frame.
func (s *stepFixture) checkPagesWritable(frame *snapshot.Snapshot) {
	s.t.Helper()
	protected := slices.DeleteFunc(mustSucceed(proc.ReadMaps(s.Pid))(s.t), proc.Mapping.IsWritable)
	for _, pool := range frame.Pools {
		for _, page := range pool.Pages {
			if slices.ContainsFunc(protected, func(m proc.Mapping) bool { return m.Contains(proc.Address(page.Start)) }) {
				s.t.Fatalf("suspended in %v with the page at %v protected", frame.Phase, page.Start)
			}
		}
	}
}

func TestSteppingThroughCompaction(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		tracertest.ForEachMethod(t, func(t *testing.T, usesWatchpoints bool) {
			s := startStepFixture(t, ruby, usesWatchpoints, 0)
			frame, compactingCycles := s.mustStep(engine.GranularityCycle), map[int64]bool{}
			// The program must not print during compaction, because the write can fail
			// independently of gcview.
			s.SendLine("3.times { GC.compact }")
			for frame.Stat.Get("compact_count").Value < 3 {
				granularity := engine.GranularityPhase
				if frame.Phase != snapshot.PhaseMark && s.source.poller.position().sample.Flags()&layout.FlagCompacting != 0 {
					granularity = engine.GranularityStep
				}
				frame = s.mustStep(granularity)
				if s.checkPagesWritable(frame); frame.Phase == snapshot.PhaseCompact {
					compactingCycles[frame.Cycle] = true
				}
			}
			if usesWatchpoints && ruby.Version >= "3.2" && len(compactingCycles) != 3 {
				t.Errorf("suspended in %d of 3 compactions", len(compactingCycles))
			}
			s.stepUntil(engine.GranularityPhase, "its end", newPhaseCondition(snapshot.PhaseMutator))
			s.resumeAndExit()
		})
	})
}

func TestSteppingPollsIfSIGURGIsTrapped(t *testing.T) {
	s := startStepFixture(t, rubytest.RequireNewest(t), false, 0)
	s.SendLine(`trap("URG") { puts "URG" }; puts "trapped"`)
	s.ExpectLine("trapped")
	s.checkPhases()
	s.resumeAndExit()
}

func TestSteppingIdleProcessIsCancellable(t *testing.T) {
	tracertest.ForEachMethod(t, func(t *testing.T, usesWatchpoints bool) {
		s := startStepFixture(t, rubytest.RequireNewest(t), usesWatchpoints, 0)
		s.SendLine("$idle = true")
		s.ExpectLine("idle")
		h := s.source.Capabilities().Suspender
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := h.SuspendAt(ctx, engine.GranularityCycle); !errors.Is(err, context.DeadlineExceeded) || h.IsSuspended() || !tracertest.IsDetached(s.Pid) {
			t.Errorf("err = %v, IsSuspended() = %v", err, h.IsSuspended())
		}
		s.resumeAndExit()
	})
}

func TestSteppingHandlesExecAndExit(t *testing.T) {
	tracertest.ForEachMethod(t, func(t *testing.T, usesWatchpoints bool) {
		ruby := rubytest.RequireNewest(t)
		s := startStepFixture(t, ruby, usesWatchpoints, 0)
		s.mustStep(engine.GranularityCycle)
		first := s.source.ruby
		// A trap handler runs on the main thread, to which Yama binds tracer.AllowPtrace.
		s.SendLine(fmt.Sprintf(`trap("USR1") { exec(%q, "--disable-gems", "testdata/busy.rb", "0") }; Process.kill("USR1", $$)`, ruby.Path))
		s.stepUntil(engine.GranularityCycle, "the next program", func(*snapshot.Snapshot) bool { return s.source.ruby != first })
		s.checkPhases()

		s.SendLine("exit!(0)")
		var err error
		for err == nil {
			err = s.tryStep(engine.GranularityCycle)
		}
		if !errors.Is(err, io.EOF) || s.source.stepper.IsSuspended() {
			t.Errorf("stepping past the exit gave %v", err)
		}
	})
}

func TestSteppingTracedProcessFails(t *testing.T) {
	s := startStepFixture(t, rubytest.RequireNewest(t), false, 0)
	if err := s.tryStep(engine.GranularityPhase); err != nil {
		t.Fatal(err)
	}
	other := (&rubyFixture{tb: t, pid: s.Pid}).attach()
	if err := other.Capabilities().Suspender.SuspendAt(t.Context(), engine.GranularityPhase); err == nil || !strings.Contains(err.Error(), "already traced") {
		t.Errorf("got %v", err)
	}
	s.resumeAndExit()
}
