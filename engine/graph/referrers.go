package graph

import "sync"

// A reverseIndex lists the referrers of every object. It takes 4 bytes for each
// object and edge, so it is built on first use.
type reverseIndex struct {
	once sync.Once
	// referrers[offsets[id]:offsets[id+1]] are the referrers of id.
	offsets   []uint32
	referrers []ID
}

// FindReferrers returns the objects that reference id, in ascending order and
// without [Root]. The caller must not modify the result.
func (g *Graph) FindReferrers(id ID) []ID {
	index := g.referrerIndex
	index.once.Do(func() { index.build(g) })
	end := index.offsets[id+1]
	return index.referrers[index.offsets[id]:end:end]
}

func (x *reverseIndex) build(g *Graph) {
	// Until the last pass, the entry for id is at id+1.
	x.offsets = make([]uint32, len(g.Objects)+2)
	lastReferrers := make([]ID, len(g.Objects))
	forEachEdge := func(visit func(from, to ID)) {
		clear(lastReferrers)
		for from := range g.All() {
			for _, to := range g.References(from) {
				if lastReferrers[to] != from {
					lastReferrers[to] = from
					visit(from, to)
				}
			}
		}
	}
	forEachEdge(func(_, to ID) { x.offsets[to+2]++ })
	for i := 1; i < len(x.offsets); i++ {
		x.offsets[i] += x.offsets[i-1]
	}
	x.referrers = make([]ID, x.offsets[len(x.offsets)-1])
	forEachEdge(func(from, to ID) {
		x.referrers[x.offsets[to+1]] = from
		x.offsets[to+1]++
	})
}
