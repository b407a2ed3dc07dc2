package collector

import (
	"math"

	"gcview/engine/snapshot"
)

// startMarking greys the objects referenced by the roots and, in a minor cycle, by
// the remembered set [gc_marks_start].
func (h *Heap) startMarking() {
	h.pauses.work |= snapshot.PauseStart
	h.isMinor = !h.reason.IsMajor()
	h.isIncremental = !h.isMinor && h.reason&snapshot.ImmediateMark == 0
	h.scannedCount = 0
	h.stack.resetDepthSamples()
	if h.isMinor {
		h.expectedScanCount = h.lastMinorScanCount
		if h.lastMinorScanCount == 0 {
			h.expectedScanCount = h.Totals().LiveSlotCount - h.oldCount
		}
		h.markedCount = h.oldCount + h.rememberedShadyCount
	} else {
		h.expectedScanCount = max(h.markedCount, h.Totals().LiveSlotCount/2)
		h.startMajor()
	}
	h.enterPhase(snapshot.PhaseRoots)
	h.reportWork(snapshot.WorkStart, 0, 0)
	if h.isMinor {
		h.markRememberedSet()
	}
	h.markRoots()
	h.enterPhase(snapshot.PhaseMark)
}

func (h *Heap) startMajor() {
	slotsPerStep := h.policy.maxSlotsPerPage()
	if h.hasTrait(VariableWidth) {
		slotsPerStep = allocationsPerMarkStep
		for _, pl := range h.pools {
			pl.releasePooledPages()
		}
	}
	// Each live object is counted twice: when it is marked and when it is scanned.
	h.stepSize = 2 * h.markedCount / (h.pooledSlotCount/slotsPerStep + 1)
	h.majorCount++
	h.lastMajorGC, h.markedCount, h.oldCount, h.rememberedShadyCount = h.gcCount, 0, 0, 0
	for p := range h.edenPages() {
		for i := range p.activeWords() {
			w := &p.words[i]
			w[markPlane], w[uncollectiblePlane], w[rememberedPlane], w[pinnedPlane] = 0, 0, 0, 0
		}
		p.flags &^= snapshot.PageHasRemembered | snapshot.PageHasUncollectibleShady
		p.batches.tenuredCount = 0
		p.viewStale = true
	}
}

// releasePooledPages moves the pooled pages to the bottom of the free page stack.
func (pl *pool) releasePooledPages() {
	pl.freePages, pl.pooledPages = append(pl.pooledPages, pl.freePages...), nil
}

// mark makes a white object grey [gc_mark_ptr].
func (h *Heap) mark(r Ref) {
	p := h.page(r)
	w, bit := p.wordAt(r), r.bitMask()
	if w[markPlane]&bit != 0 {
		return
	}
	w[markPlane] |= bit
	w[greyPlane] |= bit
	p.viewStale = true
	h.markedCount++
	h.stack.push(r)
	// Marking increments the age of an object unless it is shady [gc_aging].
	switch {
	case w[shadyPlane]&bit != 0:
	case w.oldBits()&bit != 0:
		h.countOldObject(r)
	case w[ageHighPlane]&bit != 0:
		h.promote(r)
	default:
		w[ageHighPlane] |= w[ageLowPlane] & bit
		w[ageLowPlane] ^= bit
	}
}

// requeueGrey pushes the marked object r on the mark stack to be rescanned.
func (h *Heap) requeueGrey(r Ref) {
	if !h.hasBit(greyPlane, r) {
		h.setBit(greyPlane, r)
		h.stack.push(r)
	}
}

// pin marks r as immovable if this cycle compacts.
func (h *Heap) pin(r Ref) {
	if h.reason&snapshot.Compact != 0 {
		h.setBit(pinnedPlane, r)
	}
}

// scanChildren marks an object's children [gc_mark_children].
func (h *Heap) scanChildren(r Ref) {
	o := h.object(r)
	h.metrics.markTime += costScan + costEdge*int(o.refCount)
	if o.flags&pinnedInImage != 0 {
		h.pin(r)
	}
	if o.refCount == 0 {
		return
	}
	old := h.isOld(r)
	for _, child := range h.edges.references(o) {
		if child == 0 {
			continue
		}
		if old && !h.isOld(child) {
			h.checkRelation(r, child)
		}
		if h.shouldPinChildren(o) {
			h.pin(child)
		}
		h.mark(child)
	}
}

// drainMarkStack scans grey objects until none remain or more than budget have been
// scanned or marked. It reports whether none remain [gc_mark_stacked_objects].
func (h *Heap) drainMarkStack(budget int) bool {
	h.pauses.work |= snapshot.PauseMark
	start := h.scannedCount + h.markedCount
	for h.scannedCount+h.markedCount-start <= budget {
		r := h.stack.pop()
		if r == 0 {
			if h.markSurvivors() {
				continue
			}
			break
		}
		before := h.markedCount
		h.clearBit(greyPlane, r)
		h.scanChildren(r)
		h.scannedCount++
		h.reportWork(snapshot.WorkScan, r, h.markedCount-before)
	}
	if h.stack.depth() > 0 || len(h.survivorCursor.pages) > 0 {
		return false
	}
	h.stack.shrinkCache()
	return true
}

// continueMarking runs one incremental step if pl can provide free slots for the
// mutator, and otherwise finishes marking [gc_marks_continue].
func (h *Heap) continueMarking(pl *pool) {
	if !h.hasTrait(VariableWidth) {
		for slots := 0; len(pl.pooledPages) > 0 && slots < h.policy.maxSlotsPerPage(); {
			p := popPage(&pl.pooledPages)
			pl.freePages, slots = append(pl.freePages, p), slots+p.freeCount
		}
		if !pl.hasFreePage() {
			h.growPool(pl)
		}
	}
	if !pl.hasFreePage() {
		pl.forcedFinishCount++
		h.finishMarking()
	} else if h.drainMarkStack(h.stepSize) && (h.hasTrait(VariableWidth) || h.tryFinishMarking(pl)) {
		h.finishMarking()
	}
}

// tryFinishMarking reports whether marking may finish on a single-pool Ruby: the
// pooled pages are exhausted and rescanning the roots marks no new object.
func (h *Heap) tryFinishMarking(pl *pool) bool {
	if p := popPage(&pl.pooledPages); p != nil {
		pl.freePages = append(pl.freePages, p)
		return false
	}
	h.markRoots()
	for h.markSurvivors() {
		continue
	}
	return h.stack.depth() == 0
}

// finishMarking finishes marking and starts the sweep [gc_marks_rest, gc_marks_finish].
func (h *Heap) finishMarking() {
	h.drainMarkStack(math.MaxInt)
	h.pauses.work |= snapshot.PauseFinish
	h.enterPhase(snapshot.PhaseFinish)
	if h.isIncremental {
		h.markRoots()
		h.drainMarkStack(math.MaxInt)
		h.isIncremental = false
		for p := range h.edenPages() {
			for r := range p.selectSlots(func(w *bitmapWord) uint64 { return w[shadyPlane] & w[markPlane] }) {
				h.scanChildren(r)
			}
		}
		h.drainMarkStack(math.MaxInt)
	}
	if h.isMinor {
		h.lastMinorScanCount = h.scannedCount
		h.metrics.minorScanCount += h.scannedCount
	} else {
		h.metrics.majorScanCount += h.scannedCount
	}
	h.resizeAfterMarking()
	h.reportWork(snapshot.WorkFinish, 0, h.markedCount)
	h.startSweeping()
}
