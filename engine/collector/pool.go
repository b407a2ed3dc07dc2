package collector

import (
	"iter"
	"slices"

	"gcview/engine/snapshot"
)

// A pool contains the pages of one slot size: CRuby's rb_heap_t.
type pool struct {
	shift     uint8
	initSlots int

	// Eden consists of sweptPages followed by unsweptPages. Outside a sweep,
	// unsweptPages is empty.
	sweptPages, unsweptPages []*page
	// slotCount is the number of slots in eden, and zombieCount is the number of
	// zombies.
	slotCount, zombieCount int
	// tomb lists the pages that contain only free slots and zombies.
	tomb []*page
	// allocatablePages is the number of pages that may be added without a collection,
	// in versions without sharesAllocatable.
	allocatablePages int

	// currentPage is the page being allocated from, and freePages is a stack of the
	// pages to allocate from next. pooledPages are reserved for allocation during
	// incremental marking.
	currentPage            *page
	freePages, pooledPages []*page
	// freedSlotCount and emptySlotCount count the slots that this sweep freed and those
	// that were already free.
	freedSlotCount, emptySlotCount int
	// compactCursor is the page that objects are being moved out of.
	compactCursor *page

	allocatedObjectCount, freedObjectCount int
	allocatedPageCount, freedPageCount     int
	forcedMajorCount, forcedFinishCount    int
}

func (pl *pool) hasFreePage() bool { return len(pl.freePages) > 0 }
func (pl *pool) isSweeping() bool  { return len(pl.unsweptPages) > 0 }
func (pl *pool) pageCount() int    { return len(pl.sweptPages) + len(pl.unsweptPages) }

func countSlots(pages []*page) (n int) {
	for _, p := range pages {
		n += p.slotCount
	}
	return n
}

// edenPages yields the eden pages of every pool. No sweep may be in progress.
func (h *Heap) edenPages() iter.Seq[*page] {
	return func(yield func(*page) bool) {
		for _, pl := range h.pools {
			for _, p := range pl.sweptPages {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// addPage adds a page to pl regardless of the allocatable count, reusing a page if
// possible.
func (h *Heap) addPage(pl *pool) *page {
	if p := h.reusePage(pl); p != nil {
		return p
	}
	return h.assignPage(pl, h.allocatePage())
}

// reusePage moves a page from the empty list or the tomb into eden and returns it,
// or returns nil if there is none.
func (h *Heap) reusePage(pl *pool) *page {
	if p := popPage(&h.emptyPages); p != nil {
		return h.assignPage(pl, p)
	}
	for i, p := range slices.Backward(pl.tomb) {
		if p.freeCount > 0 {
			pl.tomb = slices.Delete(pl.tomb, i, i+1)
			p.flags &^= snapshot.PageInTomb
			p.viewStale = true
			pl.addToEden(p)
			return p
		}
	}
	return nil
}

func (h *Heap) assignPage(pl *pool, p *page) *page {
	p.initLayout(pl.shift, h.policy.pageBytes)
	if h.lifetimeMode {
		p.freeCount = p.slotCount
	} else {
		p.allocateSlots()
		p.buildFreeList()
	}
	pl.allocatedPageCount++
	pl.addToEden(p)
	return p
}

// addToEden adds p to eden. A sweep in progress does not visit it.
func (pl *pool) addToEden(p *page) {
	pl.sweptPages = append(pl.sweptPages, p)
	pl.slotCount += p.slotCount
	if p.freeCount > 0 {
		pl.freePages = append(pl.freePages, p)
	}
}

// removeFromEden moves the just-swept page p to the tomb or the empty list.
func (h *Heap) removeFromEden(pl *pool, p *page) {
	pl.slotCount -= p.slotCount
	if h.hasTrait(sharesAllocatable) {
		h.emptyPages = append(h.emptyPages, p)
		return
	}
	p.flags |= snapshot.PageInTomb
	pl.tomb = append(pl.tomb, p)
}

// growPool adds an allocatable page to pl, like heap_increment, and reports whether
// one was available.
func (h *Heap) growPool(pl *pool) bool {
	switch {
	case h.hasTrait(recyclesPages) && len(h.emptyPages) > 0:
		h.addPage(pl)
	case h.allocatableSlots > 0:
		h.allocatableSlots = max(0, h.allocatableSlots-h.addPage(pl).slotCount)
	case pl.allocatablePages > 0:
		pl.allocatablePages--
		h.addPage(pl)
	default:
		return false
	}
	return true
}

// computePageCount returns the number of pages of pl needed for the given number of
// slots.
func (h *Heap) computePageCount(pl *pool, slots int) int {
	return ceilDiv(slots, h.policy.maxSlotsPerPage()>>pl.shift-1) // a page's slot count may be 1 below the maximum
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
