package collector

import (
	"cmp"
	"slices"

	"gcview/engine/snapshot"
)

// compact runs after major marking. It leaves an unmarked T_MOVED slot at the old
// address of each moved object, which the following sweep frees.
func (h *Heap) compact() {
	h.processedPageCount, h.totalPageCount = 0, 0
	for _, pl := range h.pools {
		h.totalPageCount += len(pl.sweptPages)
	}
	for p := range h.edenPages() {
		h.processedPageCount++
		h.reportWork(snapshot.WorkSweep, p.firstSlot, h.freeUnmarked(p))
	}

	h.pauses.work |= snapshot.PauseCompact
	h.enterPhase(snapshot.PhaseCompact)
	h.processedPageCount = 0
	h.moveObjects()
	h.updateReferences()
	h.metrics.compactionCount++
}

// shouldPinChildren reports whether o pins the objects that it references. An
// extension's mark function may be unable to update its pointers. A loaded image
// lists its pinned objects explicitly, so this heuristic does not apply to it.
func (h *Heap) shouldPinChildren(o *object) bool { return o.typ == snapshot.TData && h.image == nil }

// compactCursors are two converging indexes into a pool's pages: front scans for
// free slots and back for movable objects.
type compactCursors struct {
	pages       []*page
	front, back int
}

func (h *Heap) newCompactCursors(pl *pool) *compactCursors {
	pages := slices.Clone(pl.sweptPages)
	if h.hasTrait(FillsPinnedFirst) {
		pinCounts := make(map[*page]int, len(pages))
		for _, p := range pages {
			pinCounts[p] = p.countBits(pinnedPlane)
		}
		slices.SortStableFunc(pages, func(a, b *page) int { return cmp.Compare(pinCounts[b], pinCounts[a]) })
	}
	return &compactCursors{pages: pages, back: len(pages) - 1}
}

func (c *compactCursors) hasConverged() bool { return c.front >= c.back }

// moveObjects evacuates one page per pool in round-robin order [gc_sweep_compact].
// The cursors of a small pool converge early; objects whose bestPool is that pool
// are then not moved.
func (h *Heap) moveObjects() {
	pools := make([]*compactCursors, len(h.pools))
	for i, pl := range h.pools {
		pools[i] = h.newCompactCursors(pl)
	}
	for slices.ContainsFunc(pools, func(c *compactCursors) bool { return !c.hasConverged() }) {
		for i, c := range pools {
			if !c.hasConverged() {
				h.pools[i].compactCursor = c.pages[c.back]
				h.evacuatePage(c.pages[c.back], pools)
				h.pools[i].compactCursor = nil
				c.back--
				h.processedPageCount++
			}
		}
	}
}

// evacuatePage moves the movable objects off page p [gc_compact_page].
func (h *Heap) evacuatePage(p *page, pools []*compactCursors) {
	for r := range p.selectSlots(func(w *bitmapWord) uint64 { return w[markPlane] &^ w[pinnedPlane] }) {
		o := h.object(r)
		to := pools[cmp.Or(o.bestPool, p.shift+1)-1]
		for !to.hasConverged() && to.pages[to.front].freeCount == 0 {
			to.front++
			h.processedPageCount++
		}
		if !to.hasConverged() && o.flags&hasFinalizer == 0 {
			h.moveObject(r, to.pages[to.front])
		}
	}
}

// moveObject moves the object at from, with its bitmap bits, to a free slot on dst
// [gc_move].
func (h *Heap) moveObject(from Ref, dst *page) {
	src, to := h.page(from), dst.popFree()
	*dst.object(to), *src.object(from) = *src.object(from), object{typ: snapshot.TMoved, link: uint32(to)}
	if src.imageIndexes != nil {
		dst.imageIndexes[dst.objectIndex(to)] = src.imageIndexes[src.objectIndex(from)]
	}
	for plane := range snapshot.NumPlanes {
		if h.hasBit(plane, from) {
			h.clearBit(plane, from)
			h.setBit(plane, to)
		}
	}
	h.setBit(usedPlane, from)
	h.pools[src.shift].allocatedObjectCount--
	h.pools[dst.shift].allocatedObjectCount++
	dst.flags |= src.flags & (snapshot.PageHasRemembered | snapshot.PageHasUncollectibleShady)
	h.metrics.movedCount++
	h.metrics.sweepTime += costMove
	h.reportWork(snapshot.WorkMove, to, 1)
}

// resolveForwarding returns the forwarding target if r is a T_MOVED slot, and r
// otherwise [rb_gc_location].
func (h *Heap) resolveForwarding(r Ref) Ref {
	if r != 0 {
		if o := h.object(r); o.typ == snapshot.TMoved {
			return Ref(o.link)
		}
	}
	return r
}

// updateReferences rewrites every reference to a moved object with its new location
// [gc_update_references].
func (h *Heap) updateReferences() {
	updateRefs := func(refs []Ref) (changed int) {
		for i, r := range refs {
			if refs[i] = h.resolveForwarding(r); refs[i] != r {
				changed++
			}
		}
		h.metrics.sweepTime += costEdge * len(refs)
		return changed
	}
	for _, group := range h.roots {
		updateRefs(group.refs)
	}
	for p := range h.edenPages() {
		changed := 0
		for r := range p.selectSlots(func(w *bitmapWord) uint64 { return w[markPlane] }) {
			changed += updateRefs(h.edges.references(p.object(r)))
		}
		h.reportWork(snapshot.WorkUpdate, p.firstSlot, changed)
	}
}
