package collector

import (
	"math/bits"

	"gcview/engine/snapshot"
)

// maxPageRemovalsPerStep is the maximum number of pages that one sweep step removes
// from eden.
const maxPageRemovalsPerStep = 3

// startSweeping makes every page unavailable for allocation until it has been swept
// [gc_sweep].
func (h *Heap) startSweeping() {
	h.enterPhase(snapshot.PhaseSweep)
	if h.reason&snapshot.Compact != 0 {
		h.compact()
	}
	h.pooledSlotCount, h.allocationsSinceStep, h.processedPageCount, h.totalPageCount = 0, 0, 0, 0
	if !h.hasTrait(recyclesPages) {
		h.allocatableSlots = 0
	}
	for _, pl := range h.pools {
		for _, p := range pl.sweptPages {
			p.flags |= snapshot.PageBeforeSweep
			p.viewStale = true
		}
		h.totalPageCount += len(pl.sweptPages)
		pl.sweptPages, pl.unsweptPages = make([]*page, 0, len(pl.sweptPages)), pl.sweptPages
		pl.currentPage, pl.freePages, pl.pooledPages = nil, pl.freePages[:0], nil
		pl.freedSlotCount, pl.emptySlotCount = 0, 0
	}
	for _, pl := range h.pools {
		if !pl.isSweeping() {
			h.resizeAfterSweeping(pl)
		}
	}

	switch {
	case h.totalPageCount == 0:
		h.finishSweeping()
	case h.reason&snapshot.ImmediateSweep != 0:
		h.sweepRemaining()
	default:
		for _, pl := range h.pools {
			h.sweepStep(pl)
		}
	}
	if !h.hasTrait(VariableWidth) && h.image == nil {
		h.ensureFreePage(h.pools[0])
	}
}

func (h *Heap) sweepRemaining() {
	for _, pl := range h.pools {
		for pl.isSweeping() {
			h.sweepStep(pl)
		}
	}
}

// continueSweeping runs a sweep step in every pool, and finishes the sweep if
// requester then has neither a free page nor an allocatable one
// [gc_sweep_continue].
func (h *Heap) continueSweeping(requester *pool) {
	if h.hasTrait(growsWhileSweeping) && h.needMajor == 0 {
		h.growPool(requester)
	}
	for _, pl := range h.pools {
		h.sweepStep(pl)
		if pl != requester || pl.hasFreePage() || !h.hasTrait(VariableWidth) {
			continue
		}
		// If allocatableSlots is reset each cycle, the caller uses it to grow the pool.
		if callerGrows := h.allocatableSlots > 0 && !h.hasTrait(recyclesPages); !callerGrows && !h.growPool(pl) {
			h.sweepRemaining()
		}
	}
}

// sweepStep sweeps pages of pl until it has found more than sweepQuota free slots
// [gc_sweep_step].
func (h *Heap) sweepStep(pl *pool) {
	if !pl.isSweeping() {
		return
	}
	h.pauses.work |= snapshot.PauseSweep
	slotsToReserve, remainingRemovals, freeSlotCount := h.policy.poolQuota, maxPageRemovalsPerStep, 0
	if !h.hasTrait(VariableWidth) && h.needMajor == 0 {
		slotsToReserve = 0
	}
	for pl.isSweeping() && freeSlotCount <= h.policy.sweepQuota {
		p := pl.unsweptPages[0]
		pl.unsweptPages = pl.unsweptPages[1:]
		alreadyFree := p.freeCount
		freed := h.freeUnmarked(p)
		p.flags &^= snapshot.PageBeforeSweep
		h.profile.emptyObjects += alreadyFree
		h.processedPageCount++
		for i := range p.activeWords() {
			p.words[i][markPlane] = p.words[i][uncollectiblePlane] // old objects stay marked for the next minor cycle
		}

		isEmpty := p.freeCount == p.slotCount || p.freeCount+p.zombieCount == p.slotCount && !h.hasTrait(sharesAllocatable)
		switch {
		case isEmpty && h.hasTrait(recyclesPages):
			h.removeFromEden(pl, p)
		case isEmpty && h.freeablePageCount > 0 && remainingRemovals > 0:
			h.freeablePageCount--
			remainingRemovals--
			h.removeFromEden(pl, p)
		default:
			pl.sweptPages = append(pl.sweptPages, p)
			pl.freedSlotCount, pl.emptySlotCount = pl.freedSlotCount+p.freeCount-alreadyFree, pl.emptySlotCount+alreadyFree
			if p.freeCount > 0 && slotsToReserve > 0 {
				pl.pooledPages = append(pl.pooledPages, p)
				slotsToReserve, h.pooledSlotCount = slotsToReserve-p.freeCount, h.pooledSlotCount+p.freeCount
			} else if p.freeCount > 0 {
				pl.freePages = append(pl.freePages, p)
				freeSlotCount += p.freeCount
			}
		}
		h.reportWork(snapshot.WorkSweep, p.firstSlot, freed)
	}
	if !pl.isSweeping() {
		h.resizeAfterSweeping(pl)
		if h.processedPageCount == h.totalPageCount {
			h.finishSweeping()
		}
	}
}

// freeUnmarked frees the dead objects of p or converts them to zombies, and returns
// their count [gc_sweep_page].
func (h *Heap) freeUnmarked(p *page) int {
	freeBefore, zombies, forwardingCount := p.freeCount, 0, 0
	if h.lifetimeMode {
		h.freeBatches(p)
	}
	for i := range p.activeWords() {
		w := &p.words[i]
		dead := w[usedPlane] &^ w[markPlane]
		w[shadyPlane], w[ageLowPlane], w[ageHighPlane] = w[shadyPlane]&^dead, w[ageLowPlane]&^dead, w[ageHighPlane]&^dead
		w[usedPlane], w[pinnedPlane] = w[usedPlane]&^dead, w[pinnedPlane]&^dead
		for ; dead != 0; dead &= dead - 1 {
			r := p.baseRef + Ref(i*64+bits.TrailingZeros64(dead))
			o := p.object(r)
			switch {
			case o.typ == snapshot.TZombie:
				w[usedPlane] |= r.bitMask()
			case o.typ == snapshot.TMoved:
				p.pushFree(r)
				forwardingCount++
			case o.flags&hasFinalizer != 0:
				h.freeObject(o)
				h.makeZombie(r)
				zombies++
			default:
				h.freeObject(o)
				p.pushFree(r)
			}
		}
	}
	p.viewStale = true
	freed := p.freeCount - freeBefore - forwardingCount
	h.pools[p.shift].freedObjectCount += freed
	h.profile.removingObjects += freed + zombies
	h.metrics.sweepTime += costPage + costFree*(freed+zombies)
	return freed + zombies
}

// freeObject releases the references and malloc memory of the dead object o
// [obj_free].
func (h *Heap) freeObject(o *object) {
	h.metrics.countFreedObject(o)
	h.edges.release(o)
	if o.mallocBytes != 0 {
		h.xfree(int(o.mallocBytes))
		h.metrics.sweepTime += costXfree
	}
}

// finishSweeping ends the cycle [gc_sweep_finish].
func (h *Heap) finishSweeping() {
	h.releaseUnusedPages()
	if h.hasTrait(VariableWidth) && h.needMajor == 0 {
		for _, pl := range h.pools {
			pl.releasePooledPages()
		}
		h.pooledSlotCount = 0
	}
	h.closeRecord()
	h.exitGC()
	h.enterPhase(snapshot.PhaseMutator)
	h.reportWork(snapshot.WorkEnd, 0, h.profile.removingObjects)
}
