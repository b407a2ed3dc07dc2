package collector

import "gcview/engine/snapshot"

// makeZombie converts the dead object r to a zombie, which occupies its slot until
// its finalizer has run.
func (h *Heap) makeZombie(r Ref) {
	*h.object(r) = object{typ: snapshot.TZombie}
	h.setBit(usedPlane, r)
	h.page(r).zombieCount++
	h.pools[h.page(r).shift].zombieCount++
	h.zombies = append(h.zombies, r)
}

// RunFinalizers is the deferred job that frees zombies [finalize_deferred].
// Finalizers are Ruby code, so the mutator calls it between its steps.
func (h *Heap) RunFinalizers() {
	if len(h.zombies) == 0 {
		return
	}
	h.metrics.counters[gcEnterFinalizer]++
	for _, r := range h.zombies {
		p := h.page(r)
		pl := h.pools[p.shift]
		h.clearBit(usedPlane, r)
		p.pushFree(r)
		p.zombieCount--
		pl.zombieCount--
		pl.freedObjectCount++
		h.metrics.finalizedCount++
		h.reportWork(snapshot.WorkFinalize, r, 1)
	}
	h.zombies = h.zombies[:0]
}
