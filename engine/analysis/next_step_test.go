package analysis

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/snapshot"
)

func TestFindingsOfRunningProcessHaveCompleteCommands(t *testing.T) {
	t.Parallel()
	addUnprotected := func(r *Run) {
		r.Last.Stat = slices.Concat(newValues("remembered_wb_unprotected_objects", 30_000), newValues("old_objects", 100_000))
	}
	forcedPause := snapshot.Pause{CPUTime: 50 * time.Millisecond, Work: wholeMarking, Reason: snapshot.ByMethod | snapshot.MajorByForce}
	for kind, run := range map[string]*Run{
		"explicit_gc":     newSteadyRun(func(r *snapshot.Record) { r.Reason = snapshot.ByMethod }),
		"gc_share":        createRun(func(r *snapshot.Record) { r.GCTime.Value = 0.09 }, func(r *Run) { r.Last.Time = 50 }),
		"frequent_majors": newSteadyRun(func(r *snapshot.Record) { r.Reason |= snapshot.MajorByNofree }),
		"long_gc":         newSteadyRun(func(r *snapshot.Record) { r.GCTime.Value += float64(r.GC / 100) }),
		"shady_objects":   createRun(nil, addUnprotected),
		"long_pause":      createPauseRun(forcedPause, nil),
	} {
		run.Last.Source.PID = 4242
		if message := getFindingMessage(run, kind); !strings.Contains(message, " 4242") || strings.Contains(message, "PID") {
			t.Errorf("%s: expected a command with the pid in %q", kind, message)
		}
	}
}

func TestNativeGrowthIsALeakOnlyAfterAGC(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		seconds, gcsPerSecond float64
		expected              string
	}{
		{60, 0, "garbage may own it"},
		{60, 0.1, "probably a native leak in a C extension or library. "},
		{8, 0, "or library, or else garbage: no GC has run for "},
	} {
		s := simulateProcess(c.seconds, func(x float64) float64 { return 100 + 2*c.seconds*x })
		for i, p := range s.UsageSeries {
			s.UsageSeries[i].Values = slices.Concat(p.Values, newValues(snapshot.KeyGCCount, int64(c.gcsPerSecond*p.Time)))
		}
		addBreakdowns(s, map[string]float64{snapshot.KeyRSS: 2, "malloc_used": 2, "malloc_used_resident": 2, "malloc_objects": 0})
		if message := getFindingMessage(&Run{First: s, Last: s}, "rss_grows"); !strings.Contains(message, c.expected) {
			t.Errorf("with %v GCs a second for %v s, expected %q in %q", c.gcsPerSecond, c.seconds, c.expected, message)
		}
	}
}

func TestLongMajorPauseNamesTheTriggerOfMajors(t *testing.T) {
	t.Parallel()
	for reason, expected := range map[snapshot.Reason]string{
		snapshot.ByMalloc | snapshot.MajorByNofree:    "RUBY_GC_MALLOC_LIMIT and RUBY_GC_OLDMALLOC_LIMIT",
		snapshot.ByMalloc | snapshot.MajorByOldmalloc: "RUBY_GC_MALLOC_LIMIT and RUBY_GC_OLDMALLOC_LIMIT",
		snapshot.ByNewobj | snapshot.MajorByOldmalloc: "A higher RUBY_GC_OLDMALLOC_LIMIT and",
		snapshot.ByNewobj | snapshot.MajorByNofree:    "INIT_SLOTS",
		snapshot.ByMalloc | snapshot.MajorByOldgen:    "OLDOBJECT_LIMIT_FACTOR",
	} {
		pause := snapshot.Pause{CPUTime: 50 * time.Millisecond, Work: snapshot.PauseMark | snapshot.PauseFinish}
		run := createPauseRun(pause, func(r *snapshot.Record) { r.Reason = reason })
		for _, kind := range []string{"long_pause", "frequent_majors"} {
			if message := getFindingMessage(run, kind); !strings.Contains(message, expected) {
				t.Errorf("%s with reason %#x: expected %q in %q", kind, reason, expected, message)
			}
		}
	}
}

func TestPauseBoundRequiresShortPauses(t *testing.T) {
	t.Parallel()
	for duration, expected := range map[time.Duration]string{3 * time.Millisecond: "took 3.00 ms.", longPauseTime: ""} {
		var recorder snapshot.PauseRecorder
		recorder.StartInterval(0, snapshot.PauseMethodWatchpoint)
		recorder.Append(snapshot.Pause{Start: time.Second, Duration: duration, CPUTime: duration})
		if bound := DescribePauseBound(&snapshot.Snapshot{Time: 10, Pauses: recorder.Log()}); !strings.HasSuffix(bound, expected) || (bound == "") != (expected == "") {
			t.Errorf("with a pause of %v, expected %q, got %q", duration, expected, bound)
		}
	}
}

func TestOnlyUndecidedGrowthHasATrendStep(t *testing.T) {
	t.Parallel()
	for mebibytes, isExpected := range map[float64]bool{0: false, 0.5: false, 3: true} {
		s := simulateProcess(60, func(x float64) float64 { return 100 + mebibytes*x })
		if step := ComputeMemoryGrowth(s).FormatTrendStep(s); strings.Contains(step, "`gcview diff 4242 --duration 30s`") != isExpected {
			t.Errorf("with a growth of %v MiB the step is %q", mebibytes, step)
		}
	}
}
