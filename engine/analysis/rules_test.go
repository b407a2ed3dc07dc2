package analysis

import (
	"slices"
	"strings"
	"testing"

	"gcview/engine/snapshot"
)

func getFindingMessage(run *Run, kind string) string {
	summary := run.Summarize()
	for _, finding := range run.ComputeFindings(&summary) {
		if finding.Kind == kind {
			return finding.Message
		}
	}
	return ""
}

// createRun returns the result of newSteadyRun(editRecord), modified by editRun.
func createRun(editRecord func(*snapshot.Record), editRun func(*Run)) *Run {
	run := newSteadyRun(editRecord)
	editRun(run)
	return run
}

func TestRemedyRequiresEvidence(t *testing.T) {
	slow := func(reason snapshot.Reason) *Run {
		return createRun(func(r *snapshot.Record) { r.Reason, r.GCTime.Value = reason, 0.09 }, func(r *Run) { r.Last.Time = 50 })
	}
	nofree := func(ruby string) *Run {
		return createRun(func(r *snapshot.Record) { r.Reason |= snapshot.MajorByNofree }, func(r *Run) { r.Last.Source.Ruby = ruby })
	}
	byMalloc := func(seconds float64) *Run {
		return newSteadyRun(func(r *snapshot.Record) { r.Reason, r.GCTime.Value = snapshot.ByMalloc, seconds })
	}
	fragmented := func(key string, bytes int64) *Run {
		return createRun(nil, func(r *Run) {
			r.Last.Memory = slices.Concat(newValues("rss", 200<<20), newValues("malloc_free_resident", 80<<20), newValues(key, bytes))
		})
	}
	sparse := func(pageCount int, settings map[string]string) *Run {
		return createRun(nil, func(r *Run) {
			page := &snapshot.Page{SlotSize: 40, BitCounts: [snapshot.NumPlanes]uint16{snapshot.PlaneMark: 80}}
			r.Last.Pools = []snapshot.Pool{{Pages: slices.Repeat([]*snapshot.Page{page}, pageCount)}}
			r.Last.Source = snapshot.Source{Ruby: "3.2", Settings: settings}
			r.Last.Stat = slices.Concat(newValues("heap_marked_slots", 50_000), newValues("heap_live_slots", 60_000),
				newValues("heap_available_slots", 1e6), newValues("heap_allocated_pages", 611))
		})
	}
	promoting := func(count func(gc int64) int64) *Run {
		return newSteadyRun(func(r *snapshot.Record) { r.OldObjects.Value += 10_000 * count(r.GC) })
	}
	for _, test := range []struct {
		kind, remedy        string
		applies, notApplies *Run
	}{
		{"gc_share", "gcview tune", slow(snapshot.ByNewobj), slow(snapshot.ByMethod)},
		{"frequent_majors", "RUBY_GC_HEAP_INIT_SLOTS", nofree("3.2"), nofree("3.3")},
		{"malloc_pressure", "RUBY_GC_MALLOC_LIMIT", byMalloc(0.05), byMalloc(0.001)},
		{"promotion", "die young", promoting(countSinceMajor), promoting(func(gc int64) int64 { return gc })},
		{"malloc_free", "malloc_trim", fragmented("malloc_trim", 60<<20), fragmented("malloc_trim", 1<<20)},
		{"malloc_free", "MALLOC_ARENA_MAX", fragmented("malloc_free_extra_arenas", 60<<20), fragmented("malloc_free_extra_arenas", 0)},
		{"sparse_heap", "GC.compact", sparse(600, nil), sparse(40, nil)},
		{"sparse_heap", "GC.compact", sparse(600, nil), sparse(600, map[string]string{"RUBY_GC_HEAP_INIT_SLOTS": "1000000"})},
	} {
		if message := getFindingMessage(test.applies, test.kind); !strings.Contains(message, test.remedy) {
			t.Errorf("%s lacks %s: %q", test.kind, test.remedy, message)
		}
		if message := getFindingMessage(test.notApplies, test.kind); message == "" || strings.Contains(message, test.remedy) {
			t.Errorf("%s is expected without %s: %q", test.kind, test.remedy, message)
		}
	}
}

func TestExplicitMajorsAreNotReportedAsAutomatic(t *testing.T) {
	run := newSteadyRun(func(r *snapshot.Record) {
		if r.GC%10 != 0 {
			r.Reason, r.CycleCount, r.MajorCount = snapshot.ByMethod|snapshot.MajorByOldmalloc, 3, 3
		}
	})
	if message := getFindingMessage(run, "frequent_majors"); message != "" {
		t.Errorf("merged calls of GC.start give %q", message)
	}
}

func TestLongCycleIsNotReportedAsPause(t *testing.T) {
	message := getFindingMessage(newSteadyRun(func(r *snapshot.Record) { r.GCTime.Value += float64(r.GC / 100) }), "long_gc")
	if !strings.Contains(message, "not the length of a GC pause") || strings.Contains(message, "Most of it") {
		t.Errorf("without mark and sweep times the message is %q", message)
	}
}

func TestHeapGrownSinceLastGCIsNotSparse(t *testing.T) {
	run := createRun(nil, func(r *Run) {
		r.Last.Switches = snapshot.SwitchDisabled
		r.Last.Stat = slices.Concat(newValues("heap_marked_slots", 50_000), newValues("heap_live_slots", 990_000),
			newValues("heap_available_slots", 1e6), newValues("heap_allocated_pages", 611))
	})
	if message := getFindingMessage(run, "sparse_heap"); message != "" {
		t.Errorf("a full heap under GC.disable gives %q", message)
	}
}

func TestLateSlopeExcludesStartupGrowth(t *testing.T) {
	// The first ten GCs are major, and MarkedSlots increases by 20,000 in each.
	load := func(r *snapshot.Record) {
		if r.Reason, r.MarkedSlots.Value = snapshot.ByNewobj, 20_000*min(r.GC, 10); r.GC <= 10 {
			r.Reason |= snapshot.MajorByNofree
		}
	}
	if slope := newSteadyRun(load).Summarize().LateSlope; slope.PerSecond != snapshot.Known(0.0) || slope.CycleCount == 0 {
		t.Errorf("with minor GCs after the load the late slope is %+v", slope)
	}
	idle := createRun(load, func(r *Run) { r.Records, r.Last.Stat = r.Records[:10], newValues("heap_live_slots", 260_000) })
	if slope := idle.Summarize().LateSlope; slope.PerSecond.Known || getFindingMessage(idle, "heap_grows") != "" {
		t.Errorf("with no GC after the load the late slope is %+v", slope)
	}
	idle.Records = append(idle.Records, snapshot.Record{
		GC: 11, CycleCount: 1, MajorCount: 1, Reason: snapshot.MajorByForce, InvokeTime: snapshot.Known(99.0), MarkedSlots: snapshot.Known[int64](210_000),
	})
	if message := getFindingMessage(idle, "heap_grows"); message != "" {
		t.Errorf("one major GC long after the load gives %q", message)
	}
}

func TestLegacyTraceWithTimingDisabledHasNoGCTime(t *testing.T) {
	run := createRun(func(r *snapshot.Record) { r.GCTime.Known = r.GC < 4 }, func(r *Run) {
		r.First.Stat, r.Last.Stat, r.Last.Profile = newValues("time", 0), newValues("time", 30), newValues("total_time", 30_000)
	})
	if summary := run.Summarize(); summary.GCTime.Known || summary.CycleTimes.CycleCount > 0 {
		t.Errorf("the summary is %+v", summary)
	}
}

func TestOneStepOfLiveSlotsIsNotALeak(t *testing.T) {
	t.Parallel()
	for liveSlots, isExpected := range map[[3]int64]bool{{9800, 17_600, 17_900}: false, {9800, 14_000, 17_900}: true} {
		run := newSteadyRun(func(r *snapshot.Record) {
			// The marked slots rise between the three major GCs, through promoted garbage.
			r.Reason, r.MarkedSlots.Value = snapshot.ByNewobj, 18_000+200*r.GC
			if r.GC%30 == 0 {
				r.Reason, r.MarkedSlots.Value = snapshot.ByNewobj|snapshot.MajorByOldgen, liveSlots[r.GC/30-1]
			}
		})
		if message := getFindingMessage(run, "heap_grows"); (message != "") != isExpected {
			t.Errorf("with %v live slots the finding is %q", liveSlots, message)
		}
	}
}
