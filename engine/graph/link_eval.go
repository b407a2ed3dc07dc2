package graph

import (
	"math"
	"slices"
)

// A linkEvalForest finds the minimum label on the path from a vertex to the root of its
// tree, while trees are linked. It has the path compression and the balanced linking of
// Lengauer and Tarjan ("A Fast Algorithm for Finding Dominators in a Flowgraph", 1979), so
// an operation takes almost constant time. With compression alone it takes logarithmic time.
//
// A tree is stored as a chain of subtrees, whose tops have no ancestor. Along a chain,
// labels do not decrease towards the root.
type linkEvalForest struct {
	// nodes has a link and a label for each vertex, which share a cache line. The link is
	// an ancestor or, with isChainLink, the next top of the chain. Vertex 0 ends a chain.
	nodes []uint32
	// sizes holds, for a top, the vertex count of its subtree and the rest of its chain.
	sizes []uint32
	path  []vertex
	// stepCount is the number of vertices that findMinLabel has visited.
	stepCount int
}

const isChainLink = 1 << 31

// newLinkEvalForest returns a forest of single vertices without labels, stored in buffer,
// which has two words for each.
func newLinkEvalForest(buffer []uint32) *linkEvalForest {
	f := &linkEvalForest{nodes: buffer, sizes: makeResident[uint32](len(buffer) / 2)}
	for v := range f.sizes {
		f.nodes[2*v], f.nodes[2*v+1], f.sizes[v] = isChainLink, math.MaxUint32, 1
	}
	f.nodes[1], f.sizes[0] = 0, 0
	return f
}

// findMinLabel returns the minimum label from v up to, but excluding, the root of its tree.
func (f *linkEvalForest) findMinLabel(v vertex) uint32 {
	nodes, path, top := f.nodes, f.path[:0], v
	for ; nodes[2*top]&isChainLink == 0; top = nodes[2*top] {
		path = append(path, top)
	}
	f.path, f.stepCount = path, f.stepCount+len(path)+1
	label := uint32(math.MaxUint32)
	for _, u := range slices.Backward(path) {
		label = min(label, nodes[2*u+1])
		nodes[2*u], nodes[2*u+1] = top, label
	}
	return min(label, nodes[2*top+1])
}

// linkTree gives the root w a label, and makes it a child of the root parent, which must
// not be vertex 0.
func (f *linkEvalForest) linkTree(parent, w vertex, label uint32) {
	nodes, sizes := f.nodes, f.sizes
	getNextTop := func(v vertex) vertex { return nodes[2*v] &^ isChainLink }
	size, top := sizes[w], w
	// Merge the subtrees whose labels exceed label, the smaller into the larger.
	for next := getNextTop(top); label < nodes[2*next+1]; next = getNextTop(top) {
		if sizes[top]+sizes[getNextTop(next)] >= 2*sizes[next] {
			nodes[2*top], nodes[2*next] = nodes[2*next], top
		} else {
			sizes[next], nodes[2*top], top = sizes[top], next, next
		}
	}
	nodes[2*top+1] = label

	// parent keeps the chain of the larger tree, and adopts the subtrees of the other.
	if sizes[parent] += size; sizes[parent] < 2*size {
		top, nodes[2*parent] = getNextTop(parent), top|isChainLink
	}
	for top != 0 {
		next := getNextTop(top)
		nodes[2*top], top = parent, next
	}
}

// prefetchPaths loads the nodes of vertices, and of their ancestors. See prefetch.go.
//
//go:noinline
func (f *linkEvalForest) prefetchPaths(vertices []vertex) (sum uint32) {
	for _, v := range vertices {
		sum += f.nodes[2*v]
	}
	for _, v := range vertices {
		sum += f.nodes[2*(f.nodes[2*v]&^isChainLink)]
	}
	return sum
}
