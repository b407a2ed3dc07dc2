package collector

import "gcview/engine/snapshot"

// A mallocCounter tracks the bytes allocated minus the bytes freed since its last
// reset.
type mallocCounter struct{ increase, limit int }

// Realloc sets the size of the memory that r owns outside its slot. Only a change
// from 0, which is a malloc, can trigger a collection.
func (h *Heap) Realloc(r Ref, bytes uint32) {
	o := h.object(r)
	before := o.mallocBytes
	o.mallocBytes = bytes
	switch {
	case before == bytes:
	case before == 0:
		h.xmalloc(r, int(bytes))
	case bytes == 0:
		h.xfree(int(before))
	default:
		h.metrics.counters[heapXrealloc]++
		h.accountMalloc(int(bytes) - int(before))
	}
}

func (h *Heap) accountMalloc(bytes int) {
	h.metrics.peakMallocBytes = max(h.metrics.peakMallocBytes, h.metrics.mallocBytes)
	h.metrics.mallocBytes += bytes
	h.malloc.increase = max(0, h.malloc.increase+bytes)
	h.oldmalloc.increase = max(0, h.oldmalloc.increase+bytes)
}

func (h *Heap) xfree(bytes int) {
	h.metrics.counters[heapXfree]++
	h.accountMalloc(-bytes)
}

// xmalloc accounts for an allocation of bytes by owner [objspace_malloc_increase].
func (h *Heap) xmalloc(owner Ref, bytes int) {
	h.metrics.counters[heapXmalloc]++
	h.accountMalloc(bytes)
	if h.malloc.increase <= h.malloc.limit || h.switches&snapshot.SwitchDisabled != 0 {
		return
	}
	depth := h.StackDepth()
	h.PushRoot(owner)
	h.handleMallocLimit()
	h.TruncateStack(depth)
}

// handleMallocLimit starts a collection, unless finishing the current sweep brings
// malloc.increase within malloc.limit.
func (h *Heap) handleMallocLimit() {
	if h.phase == snapshot.PhaseSweep {
		h.finishCycle() // the sweep may free enough malloc memory
	}
	if h.malloc.increase > h.malloc.limit {
		h.collect(snapshot.ByMalloc)
	}
}

// resetMallocCounters adjusts the malloc and oldmalloc limits at the start of a
// cycle [gc_reset_malloc_info].
func (h *Heap) resetMallocCounters() {
	young, ps := &h.malloc, h.params.malloc
	if young.increase > young.limit {
		young.limit = min(scaleSaturating(young.increase, ps.growthFactor), int(ps.maxBytes))
	} else {
		young.limit = max(scaleSaturating(young.limit, 0.98), int(ps.minBytes))
	}
	young.increase = 0

	minor := !h.reason.IsMajor()
	if h.hasTrait(delaysOldmallocReset) {
		minor = h.isMinor
	}
	switch old, ps := &h.oldmalloc, h.params.oldmalloc; {
	case !minor:
		old.increase = 0
		if h.reason&snapshot.MajorByOldmalloc == 0 {
			old.limit = max(scaleSaturating(old.limit, 1/(1+(ps.growthFactor-1)/10)), int(ps.minBytes))
		}
	case old.increase > old.limit:
		h.needMajor |= snapshot.MajorByOldmalloc
		old.limit = min(scaleSaturating(old.limit, ps.growthFactor), int(ps.maxBytes))
	}
}

// MallocBytes returns the size of the memory that r owns outside its slot.
func (h *Heap) MallocBytes(r Ref) uint32 { return h.object(r).mallocBytes }
