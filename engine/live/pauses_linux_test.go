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

// countForcedStarts returns the number of pauses of source that start a GC.start.
func countForcedStarts(source *Source) (count int) {
	source.publishCounters()
	for p := range source.Snapshot().Pauses.Since(0) {
		if p.Work&snapshot.PauseStart != 0 && p.Reason&snapshot.ByMethod != 0 {
			count++
		}
	}
	return count
}

func TestPauseMeasurementCanBeToggled(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	fixture := startFixture(t, rubytest.RequireNewest(t))
	source := fixture.attach()
	if fixture.runCode("GC.start"); source.Snapshot().Pauses != nil {
		t.Fatal("pauses are measured by default")
	}
	for _, isEnabled := range []bool{true, false, true} {
		source.Capabilities().PauseMeter.SetPauseMeasurement(isEnabled)
		if source.Snapshot().Pauses.IsActive() != isEnabled {
			t.Errorf("intervals %v after SetPauseMeasurement(%v)", source.Snapshot().Pauses.Intervals, isEnabled)
		}
		fixture.runCode("3.times { GC.start }")
	}
	if count := countForcedStarts(source); count != 6 {
		t.Errorf("%d forced collections, expected 6", count)
	}
}

func TestPauseMeasurementContinuesAfterExec(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	ruby := rubytest.RequireNewest(t)
	fixture := startFixture(t, ruby)
	source := fixture.attach()
	source.SetPauseMeasurement(true)
	fixture.runCode("GC.start")
	first := source.ruby
	fixture.sendCode(fmt.Sprintf(`exec(%q, "--disable-gems", "-e", "STDOUT.sync = true; puts 1; load 'testdata/fixture.rb'")`, ruby.Path))
	fixture.readResult[int]()
	for source.ruby == first {
		if err := source.Next(t.Context(), engine.GranularityCycle); err != nil {
			t.Fatal(err)
		}
	}
	fixture.runCode("2.times { GC.start }")
	if count := countForcedStarts(source); count != 2 {
		t.Errorf("%d forced collections after the exec, expected 2", count)
	}
}

func TestSteppingInterruptsPauseMeasurement(t *testing.T) {
	t.Parallel()
	tracertest.ForEachMethod(t, func(t *testing.T, usesWatchpoints bool) {
		s := startStepFixture(t, rubytest.RequireNewest(t), usesWatchpoints, 0)
		s.source.SetPauseMeasurement(true)
		suspendedAt := snapshot.ConvertSeconds(s.mustStep(engine.GranularityPhase).Time)
		for range 5 {
			s.mustStep(engine.GranularityPhase)
		}
		resumedAt := time.Since(s.source.startTime)
		if err := s.source.Capabilities().Suspender.Resume(); err != nil {
			t.Fatal(err)
		}
		waitUntil(t, "a pause is measured after stepping", func() bool {
			s.source.publishCounters()
			pauses := s.source.Snapshot().Pauses
			return pauses.Search(resumedAt) < pauses.Count()
		})
		pauses := s.source.Snapshot().Pauses
		overlapsStepping := func(p *snapshot.Pause) bool { return p.End() > suspendedAt && p.Start < resumedAt }
		if pauses.SumOverlap(suspendedAt, resumedAt) != 0 || slices.ContainsFunc(slices.Collect(pauses.Since(0)), overlapsStepping) {
			t.Errorf("intervals %v or their pauses overlap the steps from %v to %v", pauses.Intervals, suspendedAt, resumedAt)
		}
		if hasWarning := len(s.source.listPauseWarnings()) > 0; !usesWatchpoints && !hasWarning {
			t.Error("no warning about polling")
		}
	})
}
