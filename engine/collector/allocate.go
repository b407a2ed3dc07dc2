package collector

import "gcview/engine/snapshot"

// allocationsPerMarkStep is the number of allocations between two incremental
// marking steps under VariableWidth.
const allocationsPerMarkStep = 500

// acquireFreePage is the allocator's slow path. It returns a page with a free slot.
func (h *Heap) acquireFreePage(pl *pool) *page {
	if h.switches&(snapshot.SwitchStress|snapshot.SwitchDisabled) == snapshot.SwitchStress {
		h.metrics.counters[objNewobjSlowpath]++
		h.collect(snapshot.ByNewobj | snapshot.FullMark | snapshot.ImmediateMark | snapshot.ImmediateSweep)
	}
	if h.isIncremental && h.hasTrait(VariableWidth) {
		if h.allocationsSinceStep >= allocationsPerMarkStep || pl.currentPage == nil || pl.currentPage.freeCount == 0 {
			h.continueCycle(pl)
			h.allocationsSinceStep = 0
		}
		h.allocationsSinceStep++
	}
	if pl.currentPage == nil || pl.currentPage.freeCount == 0 {
		if !pl.hasFreePage() {
			h.preparePool(pl)
		}
		pl.currentPage = popPage(&pl.freePages)
	}
	return pl.currentPage
}

// preparePool obtains a page with free slots for pl by the cheapest permitted
// method [heap_prepare].
func (h *Heap) preparePool(pl *pool) {
	if h.hasTrait(sharesAllocatable) && pl.slotCount < pl.initSlots && !pl.isSweeping() {
		h.addPage(pl)
		return
	}
	h.continueCycle(pl)
	// With per-pool allocatable pages, a requested major cycle takes precedence over
	// growth.
	if pl.hasFreePage() || (h.hasTrait(sharesAllocatable) || h.needMajor == 0) && h.growPool(pl) {
		return
	}
	if h.switches&snapshot.SwitchDisabled != 0 {
		for _, other := range h.pools {
			h.ensureFreePage(other) // [ready_to_gc]
		}
		return
	}
	// A minor cycle that frees no slots requests a major cycle.
	for range 2 {
		h.collect(snapshot.ByNewobj)
		if h.hasTrait(VariableWidth) || !pl.hasFreePage() {
			h.continueCycle(pl)
		}
		if pl.hasFreePage() || h.growPool(pl) {
			return
		}
		if h.needMajor == 0 {
			break
		}
	}
	h.ensureFreePage(pl)
}

// ensureFreePage adds a page to pl if it has no free page, even if no pages are
// allocatable.
func (h *Heap) ensureFreePage(pl *pool) {
	if !pl.hasFreePage() && !h.growPool(pl) {
		h.addPage(pl)
	}
}

// continueCycle runs one step of the cycle in progress for pl, which needs free
// slots [gc_continue].
func (h *Heap) continueCycle(pl *pool) {
	if h.isIncremental {
		h.enterGC(gcEnterMarkContinue)
		h.continueMarking(pl)
		h.exitGC()
	}
	if h.phase == snapshot.PhaseSweep && !pl.hasFreePage() {
		h.enterGC(gcEnterSweepContinue)
		h.continueSweeping(pl)
		h.exitGC()
	}
}
