package live

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// droppedCount is the number of Dropped objects in each cycle of testdata/planted.rb. A
// stale word on the machine stack can retain a few until the next cycle.
const droppedCount, maxRetainedCount = 3000, 3

func startPlantedFixture(t *testing.T, ruby rubytest.Ruby, usesWatchpoints bool, args ...string) *stepFixture {
	t.Helper()
	target := tracertest.Start(t, ruby.Command(t.Context(), append([]string{"testdata/planted.rb"}, args...)...))
	target.ExpectLine("ready")
	return &stepFixture{Target: target, t: t, source: (&rubyFixture{tb: t, pid: target.Pid}).attach(), usesWatchpoints: usesWatchpoints}
}

func isDroppedCount(count int64) bool {
	return droppedCount-maxRetainedCount <= count && count <= droppedCount+maxRetainedCount
}

// cycleCounts sums the details of the steps of one cycle.
type cycleCounts struct {
	markedCount, markedKept, freedDropped int64
	// lastFrame is the frame of the last step, and hasKeptOnTop is true if any frame had
	// only Kept objects on top of the mark stack.
	lastFrame    *snapshot.Snapshot
	hasKeptOnTop bool
}

// stepThroughCycle runs to the end of a cycle, and then steps through the next major one.
func (s *stepFixture) stepThroughCycle() (counts cycleCounts) {
	s.mustStep(engine.GranularityCycle)
	start := s.stepUntil(engine.GranularityPhase, "a major marking", func(frame *snapshot.Snapshot) bool {
		return frame.Phase == snapshot.PhaseMark && frame.Reason&snapshot.ByMethod != 0
	})
	counts.lastFrame = s.stepUntil(engine.GranularityStep, "the end of the cycle", func(frame *snapshot.Snapshot) bool {
		step := frame.Step
		if step.Freed.Classes.Get("Kept").Known || step.Marked.Classes.Get("Dropped").Value > maxRetainedCount && frame.Reason&snapshot.ImmediateMark != 0 {
			s.t.Errorf("a step has %+v", step)
		}
		if s.usesWatchpoints && (step.Freed.ReadCount != step.Freed.Total || step.Marked.ReadCount != step.Marked.Total) {
			s.t.Errorf("a step with watchpoints is sampled: %+v", step)
		}
		if frame.Cycle == start.Cycle {
			counts.markedCount += step.Marked.Total
			counts.markedKept += step.Marked.Classes.Get("Kept").Value
			counts.freedDropped += step.Freed.Classes.Get("Dropped").Value
		}
		counts.hasKeptOnTop = counts.hasKeptOnTop || slices.Equal(step.StackTop, snapshot.Values{{Name: "Kept", Count: snapshot.MaxStackTopEntries}})
		return frame.CompletedGCCount() >= start.Cycle
	})
	return counts
}

func TestStepsCountPlantedClasses(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	const keptCount = 5000
	for _, mode := range []string{"immediate", "lazy"} {
		t.Run(mode, func(t *testing.T) {
			rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
				s := startPlantedFixture(t, ruby, true, fmt.Sprint(keptCount), mode)
				counts := s.stepThroughCycle()
				markedSlots := counts.lastFrame.Stat.Get("heap_marked_slots").Value
				t.Logf("marked %d of %d objects, %d Kept; freed %d Dropped", counts.markedCount, markedSlots, counts.markedKept, counts.freedDropped)
				// A step lists only its most frequent classes, so it may omit a few Kept objects.
				if !counts.hasKeptOnTop || counts.markedKept > keptCount || counts.markedKept < keptCount*99/100 {
					t.Errorf("marked %d Kept objects, hasKeptOnTop = %v", counts.markedKept, counts.hasKeptOnTop)
				}
				if counts.markedCount != markedSlots {
					t.Errorf("the steps marked %d objects, but heap_marked_slots is %d", counts.markedCount, markedSlots)
				}
				// In lazy mode, an allocation may start a collection among the Dropped objects.
				if mode == "lazy" {
					if counts.freedDropped == 0 || counts.freedDropped > droppedCount+maxRetainedCount {
						t.Errorf("the steps freed %d Dropped objects", counts.freedDropped)
					}
					return
				}
				checkWholeCycle(t, s, counts.freedDropped, float64(keptCount)/float64(markedSlots))
			})
		})
	}
}

// checkWholeCycle steps over one cycle with an immediate sweep, and then resumes the process.
func checkWholeCycle(t *testing.T, s *stepFixture, freedDropped int64, keptFraction float64) {
	t.Helper()
	step := s.mustStep(engine.GranularityCycle).Step
	if !isDroppedCount(freedDropped) || !isDroppedCount(step.Freed.Classes.Get("Dropped").Value) {
		t.Errorf("the steps freed %d Dropped objects, and a whole cycle %+v", freedDropped, step.Freed)
	}
	fraction := float64(step.Marked.Classes.Get("Kept").Value) / maxMarkedSampleSize
	if step.Marked.ReadCount != maxMarkedSampleSize || fraction < keptFraction-0.03 || fraction > keptFraction+0.03 {
		t.Errorf("a whole cycle marked %+v, expected a fraction of %.2f Kept", step.Marked, keptFraction)
	}
	err := s.source.stepper.Resume()
	// The resumed Ruby may be preempted at the start of a cycle, where pages cannot be read.
	if s.source.publishCounters(); err != nil || s.source.frame.Step.Freed.Total != 0 {
		t.Errorf("after Resume the frame has %+v, %v", s.source.frame.Step, err)
	}
}

// Polling stops at arbitrary instructions, so its steps may miss objects. They must not
// report objects that were not marked or freed.
func TestPolledStepsDoNotOvercount(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		tracertest.DenyPerf(t)
		const keptCount = 200_000
		s := startPlantedFixture(t, ruby, false, fmt.Sprint(keptCount))
		for hasKeptOnTop, deadline := false, time.Now().Add(time.Minute); !hasKeptOnTop; {
			counts := s.stepThroughCycle()
			if counts.markedKept > keptCount || counts.freedDropped > 2*(droppedCount+maxRetainedCount) || time.Now().After(deadline) {
				t.Fatalf("marked %d Kept objects and freed %d Dropped ones", counts.markedKept, counts.freedDropped)
			}
			hasKeptOnTop = counts.hasKeptOnTop
		}
	})
}

// BenchmarkStepClasses compares the time of reading a step's classes with the time of the
// whole step, on a heap of 10 million objects.
func BenchmarkStepClasses(b *testing.B) {
	tracertest.RequireWatchpoints(b)
	target := tracertest.Start(b, rubytest.RequireNewest(b).Command(b.Context(), "testdata/planted.rb", "10000000"))
	target.ExpectLine("ready")
	s := (&rubyFixture{tb: b, pid: target.Pid}).attach()
	step := func(granularity engine.Granularity) {
		if err := s.stepper.SuspendAt(b.Context(), granularity); err != nil {
			b.Fatal(err)
		}
	}
	for _, phase := range []snapshot.Phase{snapshot.PhaseMark, snapshot.PhaseSweep} {
		b.Run(phase.String(), func(b *testing.B) {
			var classTime time.Duration
			for b.Loop() {
				b.StopTimer()
				for !s.stepper.IsSuspended() || s.frame.Phase != phase {
					step(engine.GranularityPhase)
				}
				// A second observer of the step repeats the work of the step's own.
				start := time.Now()
				observer := newStepObserver(s, s.framePosition.sample, engine.GranularityStep, true)
				classTime += time.Since(start)
				b.StartTimer()
				step(engine.GranularityStep)
				b.StopTimer()
				start = time.Now()
				observer.finishStep()
				classTime += time.Since(start)
				b.StartTimer()
			}
			b.ReportMetric(classTime.Seconds()*1e3/float64(b.N), "class-ms/step")
		})
	}
}
