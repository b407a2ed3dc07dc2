package graph

import "gcview/engine/snapshot"

// Pins describes the objects that GC.compact cannot move, and the order in which it
// visits the pages. T identifies an object; the zero value of T denotes the GC
// roots.
type Pins[T snapshot.Address | ID] struct {
	// Referrers[i] pins Targets[i] when Referrers[i] is marked, so an unreachable
	// referrer pins nothing.
	Referrers, Targets []T
	// Immovable lists the objects that cannot move although their pin bit is clear:
	// objects with a finalizer, and dynamic Symbols that have an ID.
	Immovable []T
	// UnknownReferrers lists the referrers that may pin any of their references.
	UnknownReferrers []T
	// PageOrder[pool] contains the address of each page of a size pool, in sweep order.
	// It is empty if the sweep order is unknown.
	PageOrder [][]snapshot.Address
}

// SetPins sets [Graph.Pins]. It must be called after the last object is added, and
// pins.Referrers and pins.Targets must have the same length. Addresses without an
// object are dropped.
func (b *Builder) SetPins(pins *Pins[snapshot.Address]) {
	b.buildDeferredIndex()
	find := func(address snapshot.Address) (ID, bool) {
		if address == 0 {
			return Root, true
		}
		id := b.index.find(b.compressor.compressAddress(address))
		return id, id != Root
	}
	findAll := func(addresses []snapshot.Address) (ids []ID) {
		for _, address := range addresses {
			if id, ok := find(address); ok {
				ids = append(ids, id)
			}
		}
		return ids
	}
	resolved := &Pins[ID]{Immovable: findAll(pins.Immovable), UnknownReferrers: findAll(pins.UnknownReferrers), PageOrder: pins.PageOrder}
	for i, address := range pins.Referrers {
		referrer, ok := find(address)
		if target, _ := find(pins.Targets[i]); ok && target != Root {
			resolved.Referrers, resolved.Targets = append(resolved.Referrers, referrer), append(resolved.Targets, target)
		}
	}
	b.g.Pins = resolved
}
