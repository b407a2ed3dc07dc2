package collector

import "gcview/engine/snapshot"

// cycleState is the state of the collection in progress or, between collections, of
// the last collection.
type cycleState struct {
	// gcCount is GC.count, and lastMajorGC is its value at the last major cycle.
	gcCount, lastMajorGC int
	majorCount           int
	phase                snapshot.Phase
	reason               snapshot.Reason
	// needMajor contains the reason flags that make the next cycle major.
	needMajor snapshot.Reason
	isMinor   bool
	inGC      bool

	// isIncremental is true while marking is interleaved with the mutator. A step scans
	// and marks stepSize objects, so that marking finishes before pooledSlotCount slots
	// are allocated.
	isIncremental             bool
	stepSize, pooledSlotCount int
	allocationsSinceStep      int
	// markedCount is heap_marked_slots; scannedCount counts mark stack pops.
	markedCount, scannedCount int
	survivorCursor            batchCursor

	// processedPageCount of totalPageCount pages have been swept or compacted.
	processedPageCount, totalPageCount int
	// These estimates are used by [Heap.EstimateWork].
	expectedScanCount, lastMinorScanCount, allocationsPerCycle int
}

// Collect implements GC.start with immediate marking and sweeping. reason may
// contain FullMark, optionally with Compact. Finalizers have run when it returns.
func (h *Heap) Collect(reason snapshot.Reason) {
	h.collect(reason | snapshot.ByMethod | snapshot.ImmediateMark | snapshot.ImmediateSweep)
	h.RunFinalizers()
}

// collect finishes the cycle in progress and starts another [garbage_collect].
func (h *Heap) collect(reason snapshot.Reason) {
	before := h.metrics.gcTime()
	h.finishCycle()
	atStart := append(h.buildStat(), h.buildDebugCounters()...)

	h.enterGC(gcEnterStart)
	reason |= h.needMajor
	if reason&snapshot.FullMark != 0 && !reason.IsMajor() {
		reason |= snapshot.MajorByForce
	}
	h.gcCount++
	h.reason, h.needMajor = reason, 0
	h.metrics.countStart(reason)
	h.openRecord(atStart, h.metrics.gcTime()-before)
	h.resetMallocCounters()

	h.startMarking()
	if !h.isIncremental {
		h.finishMarking()
	}
	h.exitGC()
}

// finishCycle runs the cycle in progress to completion [gc_rest].
func (h *Heap) finishCycle() {
	if h.phase == snapshot.PhaseMutator {
		return
	}
	h.enterGC(gcEnterRest)
	if h.isIncremental {
		h.finishMarking()
	}
	h.sweepRemaining()
	h.exitGC()
}

func (h *Heap) enterGC(event debugCounter) {
	h.metrics.counters[event]++
	h.inGC = true
	h.openPause()
}

// exitGC is idempotent, because the end of a cycle calls it before it reports
// WorkEnd.
func (h *Heap) exitGC() {
	if h.inGC {
		h.inGC = false
		h.closePause()
	}
}

// isLastMajorRecent reports whether fewer than OldAge cycles have run since
// lastMajorGC. No object allocated since that cycle is old yet, so another major
// cycle would free few objects.
func (h *Heap) isLastMajorRecent() bool { return h.gcCount-h.lastMajorGC < snapshot.OldAge }
