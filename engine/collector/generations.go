package collector

import "gcview/engine/snapshot"

// generationCounts counts the objects that a minor cycle assumes to be live.
// Invariant: every reference from such an object to any other object is found by
// scanning the remembered objects and the uncollectible shady objects.
type generationCounts struct {
	oldCount, oldLimit               int
	rememberedShadyCount, shadyLimit int
}

func (h *Heap) isOld(r Ref) bool { return h.page(r).wordAt(r).oldBits()&r.bitMask() != 0 }

func (h *Heap) setAge(r Ref, age uint8) {
	h.clearBit(ageLowPlane, r)
	h.clearBit(ageHighPlane, r)
	if age&1 != 0 {
		h.setBit(ageLowPlane, r)
	}
	if age&2 != 0 {
		h.setBit(ageHighPlane, r)
	}
}

func (h *Heap) promote(r Ref) {
	h.setBit(ageLowPlane, r)
	h.setBit(ageHighPlane, r)
	h.countOldObject(r)
	h.countType(promoted, r)
}

func (h *Heap) countOldObject(r Ref) {
	h.setBit(uncollectiblePlane, r)
	h.oldCount++
}

// remember adds an old object to the remembered set [rgengc_remember].
func (h *Heap) remember(r Ref) {
	if !h.hasBit(rememberedPlane, r) {
		h.setBit(rememberedPlane, r)
		h.page(r).flags |= snapshot.PageHasRemembered
		h.countType(rememberedNormal, r)
	}
}

// rememberShady makes a shady object a root of every minor cycle until the next
// major one [gc_remember_unprotected].
func (h *Heap) rememberShady(r Ref) {
	if !h.hasBit(uncollectiblePlane, r) {
		h.setBit(uncollectiblePlane, r)
		h.page(r).flags |= snapshot.PageHasUncollectibleShady
		h.rememberedShadyCount++
		h.countType(rememberedShady, r)
	}
}

// checkRelation maintains the generational invariant when marking finds an old
// parent that references a non-old child [rgengc_check_relation].
func (h *Heap) checkRelation(parent, child Ref) {
	switch {
	case !h.hasTrait(PromotesChildren):
		h.remember(parent)
	case h.hasBit(shadyPlane, child):
		h.rememberShady(child)
	case !h.hasBit(markPlane, child):
		h.setAge(child, snapshot.OldAge-1) // the caller marks child next, which promotes it
	case h.isIncremental:
		h.promote(child)
		h.requeueGrey(child)
	default:
		h.promote(child)
		h.remember(child)
	}
}

// markRememberedSet scans the old objects, dead or live, that may reference young
// objects, and clears the remembered set [rgengc_rememberset_mark].
func (h *Heap) markRememberedSet() {
	for p := range h.edenPages() {
		if p.flags&(snapshot.PageHasRemembered|snapshot.PageHasUncollectibleShady) == 0 {
			continue
		}
		p.flags &^= snapshot.PageHasRemembered
		n := 0
		for r := range p.selectSlots(func(w *bitmapWord) uint64 { return w[rememberedPlane] | w[uncollectiblePlane]&w[shadyPlane] }) {
			if h.hasBit(rememberedPlane, r) {
				h.clearBit(rememberedPlane, r)
				h.profile.rememberedNormalCount++
			}
			h.scanChildren(r)
			n++
		}
		h.reportWork(snapshot.WorkRemember, p.firstSlot, n)
	}
}

// writeBarrier runs after a store of b into a, if a is old or marking is
// incremental [rb_gc_writebarrier].
func (h *Heap) writeBarrier(a, b Ref) {
	oldToYoung := h.isOld(a) && !h.isOld(b)
	if !h.isIncremental {
		if oldToYoung {
			h.remember(a)
		}
		return
	}
	// Only a store into a black object can violate the tri-color invariant. Shady
	// objects are always rescanned.
	if !h.hasBit(markPlane, a) || h.hasBit(greyPlane, a) || h.hasBit(shadyPlane, a) {
		return
	}
	if oldToYoung {
		h.checkRelation(a, b)
	}
	h.mark(b)
}

// Unprotect makes r shady, as C code does when it obtains a raw pointer into an
// object. An old object is demoted to young [rb_gc_writebarrier_unprotect].
func (h *Heap) Unprotect(r Ref) {
	if h.hasBit(shadyPlane, r) {
		return
	}
	h.metrics.counters[objWBUnprotect]++
	if h.isOld(r) {
		if h.hasBit(uncollectiblePlane, r) {
			h.oldCount--
		}
		h.clearBit(uncollectiblePlane, r)
		h.clearBit(rememberedPlane, r)
		h.setBit(markPlane, r)
		h.rememberShady(r)
		h.countType(shadeOperations, r)
	}
	h.setAge(r, 0)
	h.setBit(shadyPlane, r)
}
