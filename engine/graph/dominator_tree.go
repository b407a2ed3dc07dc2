package graph

import (
	"cmp"
	"iter"
	"slices"
)

// A DominatorTree holds the reachable objects under [Root]. It is stored in
// preorder, so a subtree is a contiguous range of positions and no child lists are
// needed.
type DominatorTree struct {
	g *Graph
	// positions is indexed by ID, and is 0 for objects that are not in the tree.
	positions []uint32
	// objectIDs and subtreeCounts are indexed by position.
	objectIDs     []uint32
	subtreeCounts []uint32
	// prefixBytes[p] is the total size of the objects at positions before p.
	prefixBytes []int64
}

// newDominatorTree builds a tree from objects, where parent[i] is the index of the
// parent of objects[i] and is less than i. It takes ownership of parent and of
// buffers, each with capacity for every object.
func newDominatorTree(g *Graph, objects []ID, parent []uint32, buffers [2][]uint32) *DominatorTree {
	n := len(objects)
	t := &DominatorTree{g: g, positions: buffers[0][:len(g.Objects)], subtreeCounts: buffers[1][:n], prefixBytes: makeResident[int64](n + 1)}
	descendantCounts := t.prefixBytes
	for i := n - 1; i > 0; i-- {
		descendantCounts[parent[i]] += descendantCounts[i] + 1
	}

	// After objects[i] is assigned a position, parent[i] is reused for the position of
	// its next child.
	clear(t.positions)
	t.subtreeCounts[0], parent[0] = uint32(n), 1
	for i := 1; i < n; i++ {
		p, count := parent[parent[i]], uint32(descendantCounts[i])+1
		parent[parent[i]], parent[i] = p+count, p+1
		t.positions[objects[i]], t.subtreeCounts[p] = p, count
	}

	// Unreachable objects write to the position of Root, which is restored.
	t.objectIDs = parent
	for id, p := range t.positions {
		t.objectIDs[p], t.prefixBytes[p+1] = uint32(id), g.Objects[id].Bytes
	}
	t.objectIDs[0], t.prefixBytes[0], t.prefixBytes[1] = uint32(Root), 0, 0
	var sum int64
	for p, bytes := range t.prefixBytes {
		sum += bytes
		t.prefixBytes[p] = sum
	}
	return t
}

// IsReachable reports whether id is in the tree, which excludes garbage.
func (t *DominatorTree) IsReachable(id ID) bool { return id == Root || t.positions[id] != 0 }

// RetainedSize returns the object count and bytes of the subtree of id, including
// id.
func (t *DominatorTree) RetainedSize(id ID) (count, bytes int64) {
	if !t.IsReachable(id) {
		return 0, 0
	}
	p := t.positions[id]
	return int64(t.subtreeCounts[p]), t.subtreeBytes(p)
}

func (t *DominatorTree) subtreeBytes(p uint32) int64 {
	return t.prefixBytes[p+t.subtreeCounts[p]] - t.prefixBytes[p]
}

// Contains reports whether id is in the subtree of ancestor.
func (t *DominatorTree) Contains(ancestor, id ID) bool {
	p := t.positions[ancestor]
	return t.IsReachable(ancestor) && t.IsReachable(id) && t.positions[id]-p < t.subtreeCounts[p]
}

// ListSubtree returns id and all objects that it retains. For an unreachable object
// it returns only id.
func (t *DominatorTree) ListSubtree(id ID) []ID {
	if !t.IsReachable(id) {
		return []ID{id}
	}
	p := t.positions[id]
	ids := make([]ID, t.subtreeCounts[p])
	for i := range ids {
		ids[i] = ID(t.objectIDs[int(p)+i])
	}
	return ids
}

// childPositions yields the positions of the children of position p.
func (t *DominatorTree) childPositions(p uint32) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for child, end := p+1, p+t.subtreeCounts[p]; child < end; child += t.subtreeCounts[child] {
			if !yield(child) {
				return
			}
		}
	}
}

// ListChildren returns the objects that id immediately dominates, largest first.
func (t *DominatorTree) ListChildren(id ID) []ID {
	if !t.IsReachable(id) {
		return nil
	}
	var children []ID
	for child := range t.childPositions(t.positions[id]) {
		children = append(children, ID(t.objectIDs[child]))
	}
	t.SortBySize(children)
	return children
}

// SortBySize sorts ids by descending retained size.
func (t *DominatorTree) SortBySize(ids []ID) {
	// Precomputing the sizes avoids cache misses in the comparisons.
	type sizedID struct {
		bytes int64
		id    ID
	}
	list := make([]sizedID, len(ids))
	for i, id := range ids {
		_, bytes := t.RetainedSize(id)
		list[i] = sizedID{bytes, id}
	}
	slices.SortFunc(list, func(a, b sizedID) int { return cmp.Or(cmp.Compare(b.bytes, a.bytes), cmp.Compare(a.id, b.id)) })
	for i, entry := range list {
		ids[i] = entry.id
	}
}

// ComputeRetainedBytes sets RetainedBytes in the Totals of breakdowns, which must
// still be indexed by group. An object dominated by another object of the same
// group is counted once, so the tail of a list is not counted repeatedly.
func (t *DominatorTree) ComputeRetainedBytes(breakdowns ...*Breakdown) {
	// subtreeEnds holds, for each group, the end position of the last subtree added to
	// it.
	subtreeEnds := make([][]uint32, len(breakdowns))
	for i, b := range breakdowns {
		subtreeEnds[i] = make([]uint32, len(b.Totals))
	}
	// The objects are accessed in random order. Loading a batch before processing it
	// overlaps the cache misses.
	var batch [256]Object
	start := uint32(1)
	for ids := range slices.Chunk(t.objectIDs[1:], len(batch)) {
		for i, id := range ids {
			batch[i] = t.g.Objects[id]
		}
		for j, b := range breakdowns {
			for i := range ids {
				if p, group := start+uint32(i), b.GroupOf(&batch[i]); p >= subtreeEnds[j][group] {
					b.Totals[group].RetainedBytes += t.subtreeBytes(p)
					subtreeEnds[j][group] = p + t.subtreeCounts[p]
				}
			}
		}
		start += uint32(len(ids))
	}
}
