package graph

import (
	"slices"
	"sync"
	"sync/atomic"

	"gcview/engine/task"
)

const (
	// Objects are at least four words apart, so one index entry covers four compressed
	// addresses, and its two low bits identify the address.
	granuleBits = 2
	granuleMask = 1<<granuleBits - 1
	maxObjects  = 1 << (32 - granuleBits)
)

// An addressIndex maps compressed addresses to object IDs. It has one block for
// each region that contains an object.
type addressIndex []*[1 << (WordBits - granuleBits)]uint32

// add returns false if the entry for p is already occupied.
func (x *addressIndex) add(p CompressedAddress, id ID) bool {
	for int(p.RegionIndex()) >= len(*x) {
		*x = append(*x, nil)
	}
	block, offset := &(*x)[p.RegionIndex()], p.WordOffset()>>granuleBits
	if *block == nil { // Reading a new block before writing it would cause two page faults.
		*block = new([len(*block)]uint32)
	} else if (*block)[offset] != 0 {
		return false
	}
	(*block)[offset] = uint32(id)<<granuleBits | uint32(p)&granuleMask
	return true
}

func (x addressIndex) hasRegion(p CompressedAddress) bool {
	return int(p.RegionIndex()) < len(x) && x[p.RegionIndex()] != nil
}

// find returns Root if no object is at p.
func (x addressIndex) find(p CompressedAddress) ID {
	if !x.hasRegion(p) {
		return Root
	}
	entry := x[p.RegionIndex()][p.WordOffset()>>granuleBits]
	if entry&granuleMask != uint32(p)&granuleMask {
		return Root
	}
	return ID(entry >> granuleBits)
}

// resolveEdges converts every compressed address in the edges and roots to an ID,
// and drops the addresses without an object.
func (b *Builder) resolveEdges() {
	g := b.g
	if g.EdgeLabels != nil || slices.ContainsFunc(g.Roots, func(group RootGroup) bool { return group.Labels != nil }) {
		g.EdgeLabels = padLabels(reserveCapacity(g.EdgeLabels, len(g.Edges)+1-len(g.EdgeLabels)), len(g.Edges))
	}
	var work sync.WaitGroup
	var missingCount atomic.Int64
	for part := range slices.Chunk(g.Edges, len(g.Edges)/task.Parallelism+1) {
		work.Go(func() { missingCount.Add(b.index.resolveAddresses(part)) })
	}
	work.Wait()
	g.MissingReferenceCount = missingCount.Load()
	g.Edges, g.EdgeLabels = dropUnresolvedEdges(g.Edges, g.EdgeLabels, g.FirstEdge)
	for i := range g.Roots {
		group := &g.Roots[i]
		g.MissingReferenceCount += b.index.resolveAddresses(group.Objects)
		group.Objects, group.Labels = dropUnresolvedEdges(group.Objects, group.Labels, nil)
	}
	if len(g.Roots) == 0 {
		g.Partial = true
		g.Roots = []RootGroup{{Name: "(older objects)", Objects: g.FindSources()}}
	}
}

// resolveAddresses replaces each compressed address in edges with its ID, or with Root
// if it has no object. It returns the number of addresses in regions without objects.
func (x addressIndex) resolveAddresses(edges []ID) (missingCount int64) {
	for i, edge := range edges {
		address := CompressedAddress(edge)
		if edges[i] = x.find(address); !x.hasRegion(address) && address.RegionIndex() != 0 {
			missingCount++
		}
	}
	return missingCount
}

// dropUnresolvedEdges removes the edges to Root and their labels, and adjusts offsets,
// which are ascending offsets in edges. labels may be nil.
func dropUnresolvedEdges(edges []ID, labels []Label, offsets []uint32) ([]ID, []Label) {
	length := 0
	for start := 0; start <= len(edges); {
		end := start
		for end < len(edges) && edges[end] != Root {
			end++
		}
		for ; len(offsets) > 0 && int(offsets[0]) <= end; offsets = offsets[1:] {
			offsets[0] -= uint32(start - length)
		}
		if labels != nil {
			copy(labels[length:], labels[start:end])
		}
		length += copy(edges[length:], edges[start:end])
		start = end + 1
	}
	return edges[:length], labels[:min(length, len(labels))]
}

// linkRoots makes the objects of every root group references of [Root].
func linkRoots(g *Graph) {
	// The root has ID 0, so its edges come first.
	var roots []ID
	var labels []Label
	for _, group := range g.Roots {
		labels = appendLabels(labels, len(roots), group.Labels)
		roots = append(roots, group.Objects...)
	}
	g.Edges = slices.Insert(g.Edges, 0, roots...)
	if g.EdgeLabels != nil {
		g.EdgeLabels = slices.Insert(g.EdgeLabels, 0, padLabels(labels, len(roots))...)
	}
	for id := 1; id < len(g.FirstEdge); id++ {
		g.FirstEdge[id] += uint32(len(roots))
	}
}
