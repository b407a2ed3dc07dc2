package gc

import (
	"cmp"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// listPages returns the pages of pool: eden pages in sweep order, then tomb pages.
// If a concurrent sweep broke the linked list during the read, the previous frame's
// order is used for the remainder.
func (h *HeapReader) listPages(pool int, s *Sample) (pages []*heapPage) {
	offsets, size := h.collector.Layout, layout.SlotSize(pool)
	h.visitEpoch++
	appendChain := func(page *heapPage, tomb snapshot.PageFlags) {
		for page != nil && page.visitEpoch != h.visitEpoch && int(page.slotSize) == size && page.tombFlag == tomb {
			pages, page.visitEpoch = append(pages, page), h.visitEpoch
			page = h.byAddress[page.next]
		}
	}
	head := s.Raw.Pointer(offsets.Pool.Offset(pool) + offsets.Pool.SweepCursor - layout.ListHeadSize)
	appendChain(h.byAddress[head.Add(-offsets.Page.Node)], 0)
	if int64(len(pages)) == s.sumPoolCounts(pool, "pages") {
		return pages
	}
	for _, tomb := range []snapshot.PageFlags{0, snapshot.PageInTomb} {
		for _, page := range h.pagesByPool[pool] {
			appendChain(h.byAddress[page.address], tomb)
		}
		for _, page := range h.byBody {
			appendChain(page, tomb)
		}
	}
	return pages
}

// OrderPages sets h.pagesByPool, and checks that each pool's page and slot counts
// are between the counts in before and after. A sweep removes pages from a pool and
// allocation adds them, so the check is skipped during a sweep.
func (h *HeapReader) OrderPages(before, after *Sample) error {
	isStable := before.FieldValue("total_freed_objects") == after.FieldValue("total_freed_objects") && before.unlistedPageCount()+after.unlistedPageCount() == 0
	order := map[int][]*heapPage{}
	for pool := range h.collector.Layout.Pool.Count {
		order[pool] = h.listPages(pool, before)
		var slots int64
		for _, page := range order[pool] {
			slots += int64(page.slotCount)
		}
		for unit, n := range map[string]int64{"pages": int64(len(order[pool])), "slots": slots} {
			if a, b := before.sumPoolCounts(pool, unit), after.sumPoolCounts(pool, unit); isStable && (n < min(a, b) || n > max(a, b)) {
				return NewTornError("pool %d lists %d %s of %d", pool, n, unit, a)
			}
		}
	}
	h.pagesByPool = order
	return nil
}

// BuildPools builds the pools from the decoded pages, and returns the fraction of
// pages swept.
func (h *HeapReader) BuildPools(s *Sample, greys map[proc.Address][]proc.Address) (pools []snapshot.Pool, sweptFraction float64) {
	var done, total int
	for i := range len(h.pagesByPool) {
		pages := h.pagesByPool[i]
		pool := snapshot.Pool{SlotSize: layout.SlotSize(i), Pages: make([]*snapshot.Page, len(pages))}
		sweep, compact := s.Cursors(i)
		sweptCount := len(pages)
		for j, page := range pages {
			pool.Pages[j] = cmp.Or(page.body.page, page.bitmaps)
			if len(greys) > 0 {
				pool.Pages[j] = withGreyObjects(pool.Pages[j], greys[h.bodyAddress(page)])
			}
			if page.address == sweep {
				pool.SweepCursor, sweptCount = page.start, j
			}
			if page.address == compact {
				pool.CompactCursor = page.start
			}
		}
		pools, done, total = append(pools, pool), done+sweptCount, total+len(pages)
	}
	return pools, float64(done) / float64(max(total, 1))
}
