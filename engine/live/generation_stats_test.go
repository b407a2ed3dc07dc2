package live

import (
	"testing"

	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func TestGenerationStatsCountRetainedObjects(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby, "RUBY_GC_HEAP_INIT_SLOTS=400000", "RUBY_GC_HEAP_0_INIT_SLOTS=400000", "RUBY_GC_HEAP_2_INIT_SLOTS=100000")
		source := w.attach()
		// runAndCollect runs code and then a full collection, and reads a frame of the idle
		// process after each.
		runAndCollect := func(code string) (*snapshot.GenerationStats, snapshot.PoolStats) {
			w.runCode(code)
			mustReadFrame(t, source)
			w.runCode("GC.start")
			records := mustReadFrame(t, source).Records
			stats := records[len(records)-1].GenerationStats
			if stats == nil {
				t.Fatal("GenerationStats is nil")
			}
			return stats, stats.Pools[min(2, source.ruby.Layout.Pool.Count-1)]
		}
		checkDelta := func(label string, got snapshot.Optional[int64], base, expected int64) {
			t.Helper()
			if !got.Known || got.Value-base < expected*9/10 || got.Value-base > expected*11/10 {
				t.Errorf("%s went from %d to %v, expected %d more", label, base, got, expected)
			}
		}
		for range 4 {
			runAndCollect("nil")
		}
		start, before := runAndCollect("nil")

		const n = 10_000
		stats, pool := runAndCollect("$kept = Array.new(10_000) { 'x' * 100 }; $large = 'y' * 5_000_000")
		checkDelta("allocations", stats.TotalAllocated, start.TotalAllocated.Value, 2*n) // Each 'x' literal is also an allocation.
		if malloced := stats.NonSweepMallocBytes.Value + stats.SweepMallocBytes.Value; malloced < 5e6 || malloced > 7e6 || stats.PeakRSS.Value < 5e6 {
			t.Errorf("%d bytes were malloced, and %v resident", malloced, stats.PeakRSS)
		}
		if source.ruby.Layout.Pool.Count > 1 {
			checkDelta("pool allocations", pool.AllocationCount, 0, n)
		}
		hasAgeBitmap := source.ruby.Layout.Page.Age != 0
		if hasAgeBitmap {
			checkDelta("young survivors", pool.YoungCount, before.YoungCount.Value, n)
		}
		if _, pool = runAndCollect("nil"); hasAgeBitmap {
			checkDelta("survivors of age 2", pool.Age2Count, 0, n)
		}
		_, pool = runAndCollect("nil")
		checkDelta("old objects", pool.OldCount, before.OldCount.Value, n)
		_, pool = runAndCollect("5000.times { |i| $kept[i] = nil }")
		checkDelta("survivors of one major GC", pool.SurvivedOneMajor, before.OldCount.Value, n/2)
		_, pool = runAndCollect("nil")
		checkDelta("survivors of two major GCs", pool.SurvivedTwoMajors, before.OldCount.Value, n/2)
	})
}
