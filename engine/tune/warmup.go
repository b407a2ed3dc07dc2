package tune

import (
	"math"
	"slices"

	"gcview/engine/snapshot"
)

// maxInitialPages limits the initial heap of a simulation, which costs about 3 KiB
// per page.
const maxInitialPages = 1 << 18

// poolSizes contains a page count for each pool.
type poolSizes [snapshot.MaxPools]float64

// An initialHeap is the heap's state at the start of a recording. A heap retains
// its earlier size regardless of the current live count, and its growth steps
// cannot be reconstructed, so a simulation starts with the recorded page counts.
type initialHeap struct {
	// pages is 0 for a pool that has not grown beyond its initial slots.
	pages poolSizes
	// peakLiveCounts is each pool's live object count when it last grew, derived from
	// the goal ratio.
	peakLiveCounts [snapshot.MaxPools]float64
}

// estimateInitialHeap divides the pages of the first record among the pools, in the
// proportions of whichever of first and last is nearer to it.
func (r *Recording) estimateInitialHeap(first, last *snapshot.Snapshot) (p initialHeap) {
	nearest, gc := last, r.records[0].GC
	if gc-first.Cycle < last.Cycle-gc {
		nearest = first
	}
	weights := make([]float64, min(r.policy.PoolCount(), len(nearest.Pools)))
	for pool := range weights {
		weights[pool] = float64(max(1, nearest.Pools[pool].Stat.Get("heap_eden_pages").Value))
	}
	pages := float64(min(r.modelledMetrics.PeakPages, maxInitialPages))
	if i := slices.IndexFunc(r.records, func(r snapshot.Record) bool { return r.HeapUsePages.Known }); i >= 0 {
		pages = min(pages, valueOrNaN(r.records[i].HeapUsePages))
	}
	values := r.policy.ResolveValues(r.Env)
	for pool, weight := range weights {
		size := pages * weight / sumFloats(weights)
		slots := size * float64(r.policy.PageSize/snapshot.BaseSlotSize>>pool)
		if slots > 1.1*values[r.policy.InitSlotsVariable(pool)] { // Slots are rounded up to whole pages, so a pool slightly exceeds its initial slots.
			p.pages[pool], p.peakLiveCounts[pool] = size, slots*(1-values[freeRatioPrefix+"GOAL_RATIO"])
		}
	}
	return p
}

// growthVariables determine how far a heap grows when it is full.
var growthVariables = []string{
	freeRatioPrefix + "MIN_RATIO", freeRatioPrefix + "GOAL_RATIO", freeRatioPrefix + "MAX_RATIO",
	envPrefix + "HEAP_GROWTH_FACTOR", envPrefix + "HEAP_GROWTH_MAX_SLOTS",
}

// findUnpredictableVariable returns the name of a variable whose value in changes would have
// altered the heap's growth before the first detailed collection, or "" if there is none.
func (r *Recording) findUnpredictableVariable(changes Env) string {
	// A complete recording may lack up to maxBootCycles collections, in which the heap can grow a lot.
	if r.isComplete && r.findFirstDetailedGC() <= startupCycleCount {
		return ""
	}
	before, after := r.policy.ResolveValues(r.Env), r.policy.ResolveValues(r.Env.With(changes))
	for _, name := range growthVariables {
		if before[name] != after[name] {
			return name
		}
	}
	return ""
}

// computeInitialPages returns the initial pool sizes under changed settings. With
// smaller growth steps, growth would have stopped as soon as the peak live count
// fitted.
func (r *Recording) computeInitialPages(changes Env) poolSizes {
	const factor, maxSlots = envPrefix + "HEAP_GROWTH_FACTOR", envPrefix + "HEAP_GROWTH_MAX_SLOTS"
	pages, before, after := r.initialHeap.pages, r.policy.ResolveValues(r.Env), r.policy.ResolveValues(r.Env.With(changes))
	scale := 1.0
	if after[factor] < min(before[factor], 1/(1-before[freeRatioPrefix+"GOAL_RATIO"])) || after[maxSlots] != before[maxSlots] && after[maxSlots] > 0 {
		scale = min(1, divideOr(1-before[freeRatioPrefix+"GOAL_RATIO"], 1-before[freeRatioPrefix+"MIN_RATIO"], 1))
	}
	for pool := range pages {
		pages[pool] = math.Round(pages[pool] * scale)
	}
	return pages
}

// addWarmup fills each pool to its peak during the first half of the synthetic
// warm-up collections. A major collection then frees the objects that are not in
// the recording.
func (t *timeline) addWarmup(p initialHeap) {
	const major = snapshot.ByMethod | snapshot.FullMark
	peakIndex := t.warmupCount / 2
	for pool, peak := range p.peakLiveCounts[:len(t.classes)] {
		for k := range peakIndex + 1 {
			old := &t.classes[pool].old[k]
			*old = max(*old, peak*min(1, float64(k)/float64(peakIndex-snapshot.OldAge)))
		}
	}
	t.isMajor[peakIndex], t.isMajor[peakIndex+1], t.reasons[peakIndex+1] = true, true, major
	if t.isMajor[t.warmupCount] { // The old object limits then have the same initial values as in the real run.
		t.reasons[t.warmupCount] = major
	}
}
