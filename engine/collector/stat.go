package collector

import (
	"slices"

	"gcview/engine/snapshot"
)

// Totals contains the cumulative statistics of a run. It is much cheaper to compute
// than a snapshot.
type Totals struct {
	// GCCount is GC.count, and MajorCount is the number of major cycles.
	GCCount, MajorCount      int
	PageCount, PeakPageCount int
	// Of the SlotCount slots in all pools, LiveSlotCount contain objects and
	// FinalSlotCount contain zombies.
	SlotCount, LiveSlotCount, FinalSlotCount int
	AllocationCount                          int
	// MinorScanCount and MajorScanCount count the objects scanned in minor and major
	// cycles.
	MinorScanCount, MajorScanCount int
	// PeakBytes is the peak size of the heap pages plus the peak malloc memory.
	PeakBytes int
	// ElapsedTime and GCTime are in simulated seconds.
	ElapsedTime, GCTime float64
}

// Totals returns the heap's cumulative statistics.
func (h *Heap) Totals() Totals {
	t := Totals{
		GCCount: h.gcCount, MajorCount: h.majorCount,
		PageCount: len(h.sortedPages), PeakPageCount: h.metrics.peakPageCount,
		MinorScanCount: h.metrics.minorScanCount, MajorScanCount: h.metrics.majorScanCount,
		PeakBytes: h.metrics.peakPageCount*h.policy.PageSize + max(h.metrics.peakMallocBytes, h.metrics.mallocBytes),
		GCTime:    convertToSeconds(h.metrics.gcTime()).Value,
	}
	for _, pl := range h.pools {
		t.SlotCount += pl.slotCount + countSlots(pl.tomb)
		t.LiveSlotCount += pl.liveSlotCount()
		t.FinalSlotCount += pl.zombieCount
		t.AllocationCount += pl.allocatedObjectCount
	}
	t.ElapsedTime = t.GCTime + convertToSeconds(h.computeMutatorTime()).Value
	return t
}

// computeMutatorTime returns the simulated nanoseconds spent outside the collector.
func (h *Heap) computeMutatorTime() int {
	allocationCount := 0
	for _, pl := range h.pools {
		allocationCount += pl.allocatedObjectCount
	}
	if h.image != nil {
		allocationCount -= h.image.ObjectCount
	}
	return costAllocate*allocationCount + costFinalizer*h.metrics.finalizedCount
}

func (pl *pool) liveSlotCount() int {
	return pl.allocatedObjectCount - pl.freedObjectCount - pl.zombieCount
}

// buildStat returns GC.stat.
func (h *Heap) buildStat() snapshot.Values {
	const millisecond = 1e6
	t := h.Totals()
	var eden, tomb, allocatablePages int
	for _, pl := range h.pools {
		eden, tomb, allocatablePages = eden+pl.pageCount(), tomb+len(pl.tomb), allocatablePages+pl.allocatablePages
	}
	return h.selectStats(snapshot.StatKeys(h.policy.RubyVersion), map[string]int{
		"count":                                   h.gcCount,
		"time":                                    h.metrics.gcTime() / millisecond,
		"marking_time":                            h.metrics.markTime / millisecond,
		"sweeping_time":                           h.metrics.sweepTime / millisecond,
		"heap_allocated_pages":                    t.PageCount,
		"heap_sorted_length":                      max(t.PeakPageCount, t.PageCount+allocatablePages),
		"heap_allocatable_pages":                  allocatablePages,
		"heap_empty_pages":                        len(h.emptyPages),
		"heap_allocatable_slots":                  h.allocatableSlots,
		"heap_available_slots":                    t.SlotCount,
		"heap_live_slots":                         t.LiveSlotCount,
		"heap_free_slots":                         t.SlotCount - t.LiveSlotCount - t.FinalSlotCount,
		"heap_final_slots":                        t.FinalSlotCount,
		"heap_marked_slots":                       h.markedCount,
		"heap_eden_pages":                         eden,
		"heap_tomb_pages":                         tomb,
		"total_allocated_pages":                   h.metrics.allocatedPageCount,
		"total_freed_pages":                       h.metrics.freedPageCount,
		"total_allocated_objects":                 t.AllocationCount,
		"total_freed_objects":                     t.AllocationCount - t.LiveSlotCount - t.FinalSlotCount,
		"malloc_increase_bytes":                   h.malloc.increase,
		"malloc_increase_bytes_limit":             h.malloc.limit,
		"minor_gc_count":                          h.gcCount - h.majorCount,
		"major_gc_count":                          h.majorCount,
		"compact_count":                           h.metrics.compactionCount,
		"read_barrier_faults":                     0, // the mutator does not run during compaction
		"total_moved_objects":                     h.metrics.movedCount,
		"remembered_wb_unprotected_objects":       h.rememberedShadyCount,
		"remembered_wb_unprotected_objects_limit": h.shadyLimit,
		"old_objects":                             h.oldCount,
		"old_objects_limit":                       h.oldLimit,
		"oldmalloc_increase_bytes":                h.oldmalloc.increase,
		"oldmalloc_increase_bytes_limit":          h.oldmalloc.limit,
	})
}

// buildPoolStat returns GC.stat_heap.
func (h *Heap) buildPoolStat(pl *pool) snapshot.Values {
	return h.selectStats(snapshot.PoolKeys(h.policy.RubyVersion), map[string]int{
		"slot_size":                              snapshot.BaseSlotSize << pl.shift,
		"heap_live_slots":                        pl.liveSlotCount(),
		"heap_free_slots":                        pl.slotCount - pl.liveSlotCount() - pl.zombieCount,
		"heap_final_slots":                       pl.zombieCount,
		"heap_allocatable_pages":                 pl.allocatablePages,
		"heap_eden_pages":                        pl.pageCount(),
		"heap_eden_slots":                        pl.slotCount,
		"heap_tomb_pages":                        len(pl.tomb),
		"heap_tomb_slots":                        countSlots(pl.tomb),
		"total_allocated_pages":                  pl.allocatedPageCount,
		"total_freed_pages":                      pl.freedPageCount,
		"force_major_gc_count":                   pl.forcedMajorCount,
		"force_incremental_marking_finish_count": pl.forcedFinishCount,
		"total_allocated_objects":                pl.allocatedObjectCount,
		"total_freed_objects":                    pl.freedObjectCount,
	})
}

// imageStatKeys lists the statistics that can be derived from a heap's contents.
// The others depend on execution history, which an [Image] does not record.
var imageStatKeys = []string{
	"slot_size", "heap_allocated_pages", "heap_available_slots", "heap_live_slots", "heap_free_slots",
	"heap_final_slots", "heap_eden_pages", "heap_eden_slots", "remembered_wb_unprotected_objects", "old_objects",
}

// selectStats returns the entries of stats for keys, omitting those that are
// unknown for a loaded image.
func (h *Heap) selectStats(keys []string, stats map[string]int) snapshot.Values {
	var vs valuesBuilder
	for _, key := range keys {
		if h.image == nil || slices.Contains(imageStatKeys, key) || key == "heap_marked_slots" && h.gcCount > 0 {
			vs.add(key, stats[key])
		}
	}
	return snapshot.Values(vs)
}
