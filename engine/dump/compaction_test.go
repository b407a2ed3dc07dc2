package dump

import (
	"fmt"
	"testing"

	"gcview/engine"
	"gcview/engine/collector"
	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// compactSparseHeap allocates objectCount objects with the expression allocate,
// passes every 50th to the statement retain as o, and frees the rest. It returns
// the analysis of that heap, and checks the estimate against the number of pages
// that one GC.compact empties.
func compactSparseHeap(t *testing.T, ruby rubytest.Ruby, objectCount int, allocate, retain string) *heap.Analysis {
	t.Helper()
	r := runRuby(t, ruby, fmt.Sprintf(`
class Survivor; end
FINALIZER = proc {}
$keep, $identity = [], {}.compare_by_identity
all = Array.new(%d) { |i| %s }
all.each_with_index { |o, i| (%s) if i %% 50 == 0 }
all.clear
GC.start
gc_and_dump
GC.compact
gc_and_dump
`, objectCount, allocate, retain))
	before := r.analyzeDump(0)
	// If no object moves, writing the second dump may itself occupy a page.
	emptiedPages := int64(max(0, before.Pages.Count-r.analyzeDump(1).Pages.Count))
	bounds := *before.ReclaimableRange
	t.Logf("of %d pages Ruby emptied %d; range %v, estimate %v", before.Pages.Count, emptiedPages, bounds, before.ReclaimablePages)
	if emptiedPages < bounds.Min || emptiedPages > bounds.Max {
		t.Errorf("Ruby emptied %d pages, outside the range %v", emptiedPages, bounds)
	}
	if before.ReclaimablePages.Known && !isWithinTolerance(before.ReclaimablePages.Value, emptiedPages, heap.MaxEstimateError) {
		t.Errorf("the estimate is %d pages, but Ruby emptied %d", before.ReclaimablePages.Value, emptiedPages)
	}
	return before
}

func TestReclaimablePages(t *testing.T) {
	t.Parallel()
	rubytest.SkipIfShort(t, "parses several large heap dumps")
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		before := compactSparseHeap(t, ruby, 400_000, "Survivor.new", "$keep << o")
		if !before.ReclaimablePages.Known && ruby.Version != "2.7" {
			t.Errorf("the range %v is too wide for an estimate, although no survivor can be pinned", *before.ReclaimableRange)
		}
		if k := before.SparseRetainersByClass[0]; k.Name != "Survivor" || k.PageCount < before.ReclaimableRange.Max*3/4 {
			t.Errorf("the sparse pages are attributed to %+v", k)
		}
		checkSimulatedCompaction(t, before)
	})
}

// In most of these cases the survivors pin nearly every page on some Ruby versions,
// and nearly no page on other versions.
func TestReclaimableRangeContainsActualCount(t *testing.T) {
	t.Parallel()
	rubytest.SkipIfShort(t, "parses several large heap dumps")
	for name, spike := range map[string]struct{ allocate, retain string }{
		"identity hash keys": {"Survivor.new", "$identity[o] = 1"},
		"finalizers":         {"Survivor.new", "$keep << o; ObjectSpace.define_finalizer(o, FINALIZER)"},
		"queues":             {`Queue.new << +"a"`, "$keep << o"},
		"closures":           {"i % 50 == 0 ? ->(n) { -> { n } }.(i) : Object.new", "$keep << o"},
		"grown arrays":       {"i % 50 == 0 ? [i, i, i].push(*1..40) : Object.new", "$keep << o"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
				t.Parallel()
				before := compactSparseHeap(t, ruby, 60_000, spike.allocate, spike.retain)
				checkSimulatedCompaction(t, before)
			})
		})
	}
}

// checkSimulatedCompaction compares the estimate with the simulator compaction that
// the UI starts.
func checkSimulatedCompaction(t *testing.T, a *heap.Analysis) {
	countOccupied := func(s *snapshot.Snapshot) (pages, slots int64) {
		for _, pool := range s.Pools {
			for _, p := range pool.Pages {
				pages, slots = pages+int64(min(1, p.SlotCount-p.FreeCount)), slots+int64(p.SlotCount-p.FreeCount)
			}
		}
		return pages, slots
	}
	dominators := a.ComputeDominators()
	compacted := simulateCollection(t, a, engine.CollectCompact)
	before, liveSlotsBefore := countOccupied(simulateCollection(t, a, engine.CollectMajor))
	after, liveSlotsAfter := countOccupied(compacted)
	isAlive := func(i int) bool { return dominators.IsReachable(graph.ID(i + 1)) }
	estimate, err := collector.CountReclaimablePages(a.Image, isAlive, getPolicy(t, a))
	if err != nil {
		t.Fatal(err)
	}
	if before-after != int64(estimate) || liveSlotsAfter != liveSlotsBefore || liveSlotsAfter != compacted.Stat.Get("heap_live_slots").Value {
		t.Errorf("the simulator compacts %d objects on %d pages to %d on %d", liveSlotsBefore, before, liveSlotsAfter, after)
	}
}
