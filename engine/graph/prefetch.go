package graph

import (
	"iter"
	"slices"
)

// A search visits objects in an order unrelated to their IDs, so most of its loads miss
// the cache, and its branches let only a few of them overlap. Go has no prefetch
// instruction, but a loop of independent loads has the same effect: its misses overlap, at
// a tenth of the cost each. Such a function returns a sum of what it loads and is not
// inlined, or the compiler would remove the loads.

// prefetchCount is the number of objects that are prefetched at once. Their data must fit
// in the first-level cache.
const prefetchCount = 64

// prefetchReferences loads the first references of each of ids.
//
//go:noinline
func (g *Graph) prefetchReferences(ids []ID) (sum uint32) {
	for _, id := range ids {
		sum += g.FirstEdge[id]
	}
	for _, id := range ids {
		if edge := int(g.FirstEdge[id]); edge < len(g.Edges) {
			if sum += uint32(g.Edges[edge]); edge < len(g.EdgeLabels) {
				sum += uint32(g.EdgeLabels[edge])
			}
		}
	}
	return sum
}

// prefetchObjects loads the [Object] and the first references of each of ids.
//
//go:noinline
func (g *Graph) prefetchObjects(ids []ID) (sum uint32) {
	for _, id := range ids {
		sum += g.Objects[id].Kind
	}
	return sum + g.prefetchReferences(ids)
}

// iteratePrefetched yields ids, with [Graph.prefetchObjects] ahead of them.
func (g *Graph) iteratePrefetched(ids []ID) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for chunk := range slices.Chunk(ids, prefetchCount) {
			g.prefetchObjects(chunk)
			for _, id := range chunk {
				if !yield(id) {
					return
				}
			}
		}
	}
}

// getBit returns bit id of bitmap as 0 or 1, for code that avoids a branch.
func getBit(bitmap []uint64, id ID) uint32 { return uint32(bitmap[id/64]>>(id%64)) & 1 }
