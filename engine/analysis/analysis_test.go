package analysis

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"gcview/engine/snapshot"
)

func newValues(name string, n int64) snapshot.Values { return snapshot.Values{{Name: name, Count: n}} }

// newSteadyRun returns a 100-second run with no findings: one 10 ms collection per
// second, of which every tenth is major.
func newSteadyRun(edit func(r *snapshot.Record)) *Run {
	last := &snapshot.Snapshot{Time: 100, Cycle: 100, PageSize: snapshot.LargePageSize, Stat: newValues("total_allocated_objects", 5_001_000)}
	for gc := range int64(100) {
		r := snapshot.Record{
			GC: gc + 1, CycleCount: 1, Reason: snapshot.ByNewobj,
			InvokeTime: snapshot.Known(float64(gc + 1)), GCTime: snapshot.Known(0.01),
			MarkedSlots: snapshot.Known(50_000 + countSinceMajor(gc+1)*1000), OldObjects: snapshot.Known(40_000 + countSinceMajor(gc+1)*100),
		}
		if r.GC%10 == 0 {
			r.Reason |= snapshot.MajorByOldgen
		}
		if edit != nil {
			edit(&r)
		}
		if r.Reason.IsMajor() {
			r.MajorCount = max(1, r.MajorCount)
		}
		last.Records = append(last.Records, r)
	}
	var run Run
	run.Add(&snapshot.Snapshot{Stat: append(newValues("total_allocated_objects", 1000), newValues("old_objects", 40_000)...)})
	run.Add(last)
	return &run
}

// countSinceMajor returns the number of collections from the last major collection
// to gc.
func countSinceMajor(gc int64) int64 { return gc % 10 }

func TestSummary(t *testing.T) {
	known := snapshot.Known[float64]
	got := newSteadyRun(func(r *snapshot.Record) { r.MarkedSlots.Value += 30 * r.GC }).Summarize()
	expected := Summary{
		DurationSeconds: 100, GCTime: known(1), GCTimeFraction: known(0.01),
		CycleTimes: Percentiles{CycleCount: 100, P50: 0.01, P90: 0.01, P99: 0.01, Max: 0.01, MaxGC: 1},
		MinorCount: 90, MajorCount: 10, GCBy: newValues("newobj", 100), MajorBy: newValues("oldgen", 10),
		AllocationCount: known(5e6), AllocationRate: known(5e4), PromotionCount: known(9000), PromotionRate: known(90),
		Slope:     Slope{MajorCount: 10, FirstLiveSlots: 50_300, LastLiveSlots: 53_000, PerSecond: known(30), PerMajor: known(300)},
		LateSlope: Slope{MajorCount: 5, FirstLiveSlots: 51_800, LastLiveSlots: 53_000, PerSecond: known(30), PerMajor: known(300)},
	}
	if d := cmp.Diff(expected, got, cmpopts.EquateApprox(1e-9, 0)); d != "" {
		t.Error(d)
	}
}

func TestMissingMetricsAreUnknown(t *testing.T) {
	untimed := newSteadyRun(func(r *snapshot.Record) { *r = snapshot.Record{GC: r.GC, CycleCount: 1} }).Summarize()
	if untimed.GCTime.Known || untimed.GCTimeFraction.Known || untimed.CycleTimes.CycleCount > 0 || untimed.PromotionCount.Known || untimed.Slope.PerMajor.Known {
		t.Errorf("summary of records without metrics = %+v", untimed)
	}
	var singleSnapshot Run
	singleSnapshot.Add(newSteadyRun(nil).Last)
	if s := singleSnapshot.Summarize(); s.GCTimeFraction.Known || s.AllocationCount.Known || s.AllocationRate.Known || s.MinorCount != 90 {
		t.Errorf("summary of a single snapshot = %+v", s)
	}
}

func TestGCTimeFallsBackToGCStat(t *testing.T) {
	run := newSteadyRun(nil)
	run.Records = run.Records[50:]
	run.First.Stat, run.Last.Stat = newValues("time", 500), newValues("time", 2500)
	run.Last.Profile = newValues("total_time", 2_500_000)
	if got := run.Summarize().GCTime; got != snapshot.Known(2.0) {
		t.Errorf("GC time is %v", got)
	}
}

func TestMergedRecordsCountOtherCausesAsUnknown(t *testing.T) {
	var run Run
	run.Add(&snapshot.Snapshot{Records: []snapshot.Record{{GC: 5, CycleCount: 5, MajorCount: 3, Reason: snapshot.ByMalloc | snapshot.MajorByShady}}})
	s := run.Summarize()
	if s.MinorCount != 2 || s.MajorCount != 3 ||
		!slices.Equal(s.GCBy, append(newValues(UnknownCause, 4), newValues("malloc", 1)...)) ||
		!slices.Equal(s.MajorBy, append(newValues(UnknownCause, 2), newValues("shady", 1)...)) {
		t.Errorf("got %+v", s)
	}
}

func TestPercentilesAreNearestRanks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var records []snapshot.Record
		var cycleTimes []float64
		for gc := range rapid.Int64Range(1, 120).Draw(t, "records") {
			cycles, ms := rapid.IntRange(1, 4).Draw(t, "cycles"), float64(rapid.IntRange(0, 50).Draw(t, "time"))
			records = append(records, snapshot.Record{GC: gc, CycleCount: int64(cycles), GCTime: snapshot.Known(ms * float64(cycles))})
			cycleTimes = append(cycleTimes, slices.Repeat([]float64{ms}, cycles)...)
		}
		slices.Sort(cycleTimes)
		rank := func(percent int) float64 { return cycleTimes[int(math.Ceil(float64(percent*len(cycleTimes))/100))-1] }
		got := ComputePercentiles(records)
		if expected := (Percentiles{int64(len(cycleTimes)), rank(50), rank(90), rank(99), rank(100), got.MaxGC}); got != expected {
			t.Fatalf("got %+v, expected %+v", got, expected)
		}
		if MeanCycleTime(&records[got.MaxGC]).Value != got.Max {
			t.Fatalf("GC %d is not the longest", got.MaxGC)
		}
	})
}

func TestAddDeduplicatesRecords(t *testing.T) {
	newSnapshot := func(cycle int64, gcs ...int64) *snapshot.Snapshot {
		s := &snapshot.Snapshot{Cycle: cycle}
		for _, gc := range gcs {
			s.Records = append(s.Records, snapshot.Record{GC: gc, CycleCount: cycle})
		}
		return s
	}
	var run Run
	// The record window advances, is cleared, and updates a record; then an exec resets
	// the GC count.
	for _, s := range []*snapshot.Snapshot{newSnapshot(2, 1, 2), newSnapshot(3, 3), newSnapshot(3), newSnapshot(4, 4), newSnapshot(5, 4), newSnapshot(0), newSnapshot(1, 1)} {
		run.Add(s)
	}
	var got [][2]int64
	for _, r := range run.Records {
		got = append(got, [2]int64{r.GC, r.CycleCount})
	}
	if expected := [][2]int64{{1, 2}, {2, 2}, {3, 3}, {4, 5}, {1, 1}}; !slices.Equal(got, expected) || run.RestartCount != 1 || run.First.Cycle != 0 {
		t.Errorf("records %v after %d restarts, expected %v", got, run.RestartCount, expected)
	}
}

func TestAddDropsOldestRecordsAtLimit(t *testing.T) {
	run := Run{recordLimit: 10_000}
	for gc := int64(0); gc < 25_000; {
		s := &snapshot.Snapshot{Records: make([]snapshot.Record, snapshot.RecordWindow)}
		for i := range s.Records {
			gc++
			s.Cycle, s.Records[i].GC = gc, gc
		}
		run.Add(s)
	}
	if n := len(run.Records); n > run.recordLimit || run.Records[0].GC != int64(run.DroppedCount+1) || run.Records[n-1].GC != run.Last.Cycle {
		t.Errorf("%d records from GC %d, with %d dropped", n, run.Records[0].GC, run.DroppedCount)
	}
}

func listFindingKinds(run *Run) (kinds []string) {
	summary := run.Summarize()
	for _, finding := range run.ComputeFindings(&summary) {
		kinds = append(kinds, finding.Kind)
	}
	return kinds
}

func TestEachRuleTriggersIndependently(t *testing.T) {
	withStat := func(stat ...snapshot.Values) *Run {
		run := newSteadyRun(nil)
		run.Last.Stat, run.Last.Memory = slices.Concat(stat...), slices.Concat(stat...)
		return run
	}
	disabled := newSteadyRun(nil)
	disabled.Last.Switches = snapshot.SwitchDisabled
	runs := map[string]*Run{
		"gc_switched": disabled,
		"heap_grows":  newSteadyRun(func(r *snapshot.Record) { r.MarkedSlots.Value += 500 * r.GC }),
		"gc_share":    newSteadyRun(func(r *snapshot.Record) { r.GCTime.Value = 0.09; r.InvokeTime.Value /= 2 }),
		"explicit_gc": newSteadyRun(func(r *snapshot.Record) {
			r.Reason = snapshot.ByMethod | snapshot.MajorByForce
			r.MarkedSlots.Value = 9
		}),
		"frequent_majors": newSteadyRun(func(r *snapshot.Record) { r.Reason |= snapshot.MajorByOldmalloc; r.MarkedSlots.Value = 9 }),
		"malloc_pressure": newSteadyRun(func(r *snapshot.Record) { r.Reason ^= snapshot.ByNewobj | snapshot.ByMalloc }),
		"long_gc":         newSteadyRun(func(r *snapshot.Record) { r.GCTime.Value += float64(r.GC / 100) }),
		"promotion":       newSteadyRun(func(r *snapshot.Record) { r.OldObjects.Value += 10_000 * countSinceMajor(r.GC) }),
		"shady_objects":   withStat(newValues("remembered_wb_unprotected_objects", 30_000), newValues("old_objects", 100_000)),
		"sparse_heap":     withStat(newValues("heap_marked_slots", 50_000), newValues("heap_available_slots", 1e6), newValues("heap_allocated_pages", 611)),
		"malloc_used":     withStat(newValues("rss", 400<<20), newValues("malloc_used_resident", 300<<20)),
		"malloc_free":     withStat(newValues("rss", 200<<20), newValues("malloc_free_resident", 80<<20)),
	}
	maps.Copy(runs, createMemoryRuns())
	maps.Copy(runs, createPauseRuns())
	runs["large_stacks"] = withStat(newValues("rss", 200<<20), newValues("stacks", 120<<20))
	runs["lost_sharing"] = newWorkerRun("3.4", snapshot.CopyObjectFreed)
	runs["gc_share"].Last.Time = 50
	for _, rule := range rules {
		if got := listFindingKinds(runs[rule.kind]); !slices.Equal(got, []string{rule.kind}) {
			t.Errorf("a run with %s has findings %v", rule.kind, got)
		}
	}
}

func TestLongSweepIsNotAttributedToLiveObjects(t *testing.T) {
	for sweep, expected := range map[float64]string{0.1: "live objects", 0.9: "objects that died"} {
		run := newSteadyRun(func(r *snapshot.Record) {
			if r.GC == 50 {
				r.GCTime, r.SweepTime = snapshot.Known(1.0), snapshot.Known(sweep)
			}
		})
		summary := run.Summarize()
		if found := run.ComputeFindings(&summary); len(found) != 1 || !strings.Contains(found[0].Message, expected) {
			t.Errorf("with %g s of sweeping the findings are %v", sweep, found)
		}
	}
}

func TestStableHeapHasNoLeakFinding(t *testing.T) {
	for name, edit := range map[string]func(*snapshot.Record){
		"level":          nil,
		"grows at boot":  func(r *snapshot.Record) { r.MarkedSlots.Value += 5000 * min(r.GC, 40) },
		"fills late":     func(r *snapshot.Record) { r.MarkedSlots.Value += 5000 * min(r.GC, 75) },
		"comes and goes": func(r *snapshot.Record) { r.MarkedSlots.Value += 5000 * (r.GC % 30) },
		"only majors at boot": func(r *snapshot.Record) {
			if r.Reason, r.MarkedSlots.Value = snapshot.ByNewobj, 20_000*min(r.GC, 9)+100*r.GC; r.GC < 10 {
				r.Reason |= snapshot.MajorByNofree
			}
		},
	} {
		if got := listFindingKinds(newSteadyRun(edit)); len(got) > 0 {
			t.Errorf("a heap that is %q has findings %v", name, got)
		}
	}
}
