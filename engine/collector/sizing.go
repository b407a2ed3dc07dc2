package collector

import (
	"slices"

	"gcview/engine/snapshot"
)

// resizeAfterMarking computes how many pages the sweep may release, whether the
// heap has too few free slots, and whether the next cycle is major.
func (h *Heap) resizeAfterMarking() {
	total, minSlots := 0, 0
	for i, pl := range h.pools {
		total += pl.slotCount + pl.allocatablePages*h.policy.maxSlotsPerPage()>>pl.shift
		if i == 0 || h.hasTrait(perPoolInitSlots) {
			minSlots += pl.initSlots
		}
	}
	free := total - h.markedCount
	h.freeablePageCount = max(0, free-max(scaleSaturating(total, h.params.maxRatio), minSlots)) / h.policy.maxSlotsPerPage()

	resetLimits := !h.isMinor
	if h.allocatableSlots == 0 && free < max(scaleSaturating(total, h.params.minRatio), int(h.params.freeSlots)) {
		if h.isMinor && !h.isLastMajorRecent() {
			h.needMajor |= snapshot.MajorByNofree
		} else {
			resetLimits = true
			h.growAfterMarking(free, total)
		}
	}
	if resetLimits {
		h.oldLimit = scaleSaturating(h.oldCount, h.params.oldFactor)
		h.shadyLimit = max(scaleSaturating(h.rememberedShadyCount, h.params.oldFactor), scaleSaturating(h.oldCount, h.params.shadyRatio))
	}
	if h.rememberedShadyCount > h.shadyLimit {
		h.needMajor |= snapshot.MajorByShady
	}
	if h.oldCount > h.oldLimit {
		h.needMajor |= snapshot.MajorByOldgen
	}
}

func (h *Heap) growAfterMarking(free, total int) {
	switch pl := h.pools[0]; {
	case !h.hasTrait(VariableWidth):
		pl.allocatablePages = h.computeGrowth(len(h.sortedPages)+pl.allocatablePages, h.policy.maxSlotsPerPage(), free, total)
		h.growPool(pl)
	case h.hasTrait(recyclesPages):
		h.allocatableSlots += h.computeGrowth(total, 1, free, total)
	}
}

// computeGrowth returns the increment to size that makes the free slot ratio reach
// goalRatio [heap_extend_pages]. size and the result are in multiples of unit
// slots.
func (h *Heap) computeGrowth(size, unit, free, total int) int {
	factor := h.params.growthFactor
	if goal := h.params.goalRatio; goal != 0 && total != free {
		factor = min(factor, float64(total-free)/((1-goal)*float64(total)))
	}
	if factor < 1 || h.params.goalRatio != 0 && total == free {
		factor = 1.1
	}
	increment := scaleSaturating(size, factor) - size
	if maxSlots := int(h.params.growthMaxSlots); maxSlots > 0 {
		increment = min(increment, maxSlots/unit)
	}
	return max(1, increment)
}

// resizeAfterSweeping makes more pages allocatable, or requests a major cycle, if
// pl has too few free slots after its sweep [gc_sweep_finish_heap].
func (h *Heap) resizeAfterSweeping(pl *pool) {
	if !h.hasTrait(VariableWidth) {
		return
	}
	total, freeSlots := pl.slotCount+countSlots(pl.tomb), pl.freedSlotCount+pl.emptySlotCount
	// A pool with more already-free slots than freed slots is not being allocated from.
	isActive := pl.emptySlotCount == 0 || pl.freedSlotCount > pl.emptySlotCount
	if h.hasTrait(sharesAllocatable) && !isActive || h.hasTrait(recyclesPages) && total == 0 {
		return
	}
	minFreeSlots, minReusedSlots := scaleSaturating(max(total, pl.initSlots), h.params.minRatio), 0
	if !h.hasTrait(perPoolInitSlots) {
		minFreeSlots, minReusedSlots = scaleSaturating(total, h.params.minRatio), pl.initSlots
	}
	for freeSlots < max(minFreeSlots, minReusedSlots) {
		p := h.reusePage(pl)
		if p == nil {
			break
		}
		freeSlots += p.freeCount
	}
	if max(minFreeSlots, freeSlots) < minReusedSlots {
		pl.allocatablePages = max(pl.allocatablePages, h.computePageCount(pl, minReusedSlots-freeSlots))
	}
	if freeSlots >= minFreeSlots {
		return
	}

	shouldGrow := !h.isMinor || h.isLastMajorRecent()
	if h.hasTrait(perPoolInitSlots) && !h.hasTrait(sharesAllocatable) {
		shouldGrow = !h.isMinor || pl.allocatablePages == 0 && (h.isLastMajorRecent() || total < pl.initSlots)
	}
	switch {
	case shouldGrow:
		h.addAllocatable(pl, freeSlots, minFreeSlots)
	case isActive && pl.allocatablePages == 0 && (!h.hasTrait(usesAllocatableBeforeMajor) || h.allocatableSlots < minFreeSlots-freeSlots):
		h.needMajor |= snapshot.MajorByNofree
		pl.forcedMajorCount++
	}
}

func (h *Heap) addAllocatable(pl *pool, freeSlots, minFreeSlots int) {
	switch total := pl.slotCount + countSlots(pl.tomb); {
	case !h.hasTrait(sharesAllocatable) && total == 0:
		pl.allocatablePages = max(pl.allocatablePages, h.computePageCount(pl, pl.initSlots))
	case !h.hasTrait(sharesAllocatable):
		pl.allocatablePages = max(pl.allocatablePages, h.computeGrowth(pl.pageCount()+len(pl.tomb), h.policy.maxSlotsPerPage()>>pl.shift, freeSlots, total))
	case total == 0:
		h.allocatableSlots += pl.initSlots
	case !h.hasTrait(recyclesPages) || h.allocatableSlots < minFreeSlots:
		h.allocatableSlots += h.computeGrowth(total, 1, freeSlots, total)
	}
}

// releaseUnusedPages returns empty pages to the operating system
// [heap_pages_free_unused_pages].
func (h *Heap) releaseUnusedPages() {
	// The allocatable slots may be used by a pool with large slots, which needs more
	// pages.
	retainedCount := min(len(h.emptyPages), 4*ceilDiv(h.allocatableSlots, h.policy.maxSlotsPerPage()))
	if h.hasTrait(recyclesPages) {
		retainedCount = max(0, len(h.emptyPages)-h.freeablePageCount)
	}
	unused := slices.Clone(h.emptyPages[retainedCount:])
	h.emptyPages = h.emptyPages[:retainedCount]

	for _, pl := range h.pools {
		pl.tomb = slices.DeleteFunc(pl.tomb, func(p *page) bool {
			if p.zombieCount == 0 {
				unused = append(unused, p)
				pl.freedPageCount++
			}
			return p.zombieCount == 0
		})
		pl.allocatablePages = max(pl.allocatablePages, len(pl.tomb))
	}
	h.releasePages(unused)
}

// scaleSaturating returns n*factor truncated as in C, capped at 1<<50 to prevent
// overflow.
func scaleSaturating(n int, factor float64) int { return int(min(float64(n)*factor, 1<<50)) }
