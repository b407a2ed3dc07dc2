package graph

import "gcview/engine/snapshot"

// Dominators are computed with semi-NCA (Georgiadis, "Linear-Time Algorithms for
// Dominators and Related Problems", 2005):
//
//   1. Number the objects in depth-first order.
//   2. In reverse order, find each object's semidominator: the earliest object
// with a path to it that passes only through later ones.
//   3. In forward order, ascend the dominator tree from each object's parent to
// the first object no later than its semidominator.
//
// Step 2 uses a [linkEvalForest], and so takes almost linear time.
//
// There are two differences from the paper. An edge from an earlier object is
// processed in step 1, so only the other edges are stored in reverse. Step 3 uses
// skew-binary jump pointers (Myers, "An Applicative Random-Access Stack", 1983),
// because a long list that ends in shared objects would make it quadratic.

// A vertex is an object's number in depth-first order. The root is 0.
type vertex = uint32

type dominatorSearch struct {
	g *Graph
	// vertexOf is indexed by ID, and is 0 for unreachable objects. The other slices are
	// indexed by vertex.
	vertexOf               []vertex
	objectIDs              []ID
	parent, semidominators []vertex
	// isVisited is set where vertexOf is not 0. Unlike vertexOf, it fits in the cache.
	isVisited snapshot.Bitmap
	// laterPredecessors[predecessorOffsets[v]:predecessorOffsets[v+1]] are the later
	// vertices that reference v.
	predecessorOffsets []uint32
	laterPredecessors  []vertex
	// forest has two words for each object. Outside step 2 it stores vertexOf and nextEdges,
	// which has the index of the edge at which the search resumes in each vertex.
	forest, nextEdges []uint32
	// pendingEdges[:pendingCount] is a batch of edges. A short loop over a batch overlaps
	// its cache misses.
	pendingEdges [256]pendingEdge
	pendingCount uint32
	// firstStackOnly is the first vertex that is reachable only from [MachineRoots] and
	// stack words.
	firstStackOnly vertex
	// stackTargets holds the targets of the stack words of vertices before
	// firstStackOnly. The targets are treated as [MachineRoots].
	stackTargets []ID
}

// ComputeDominators returns the tree in which an object's parent is its immediate
// dominator. An object retains its subtree.
//
// A stale pointer on a stack would reduce the retained size of the actual retainer.
// An unnamed edge from a stack, or an edge from an object reachable only through
// such edges, is therefore ignored if its target is reachable from another root.
func (g *Graph) ComputeDominators() *DominatorTree {
	s := g.searchDepthFirst()
	s.buildReverseEdges()
	s.computeSemidominators()
	s.computeImmediateDominators()
	return newDominatorTree(g, s.objectIDs, s.parent, [2][]uint32{s.vertexOf, s.nextEdges})
}

// searchDepthFirst performs step 1. Each step reuses the buffers of the previous one.
func (g *Graph) searchDepthFirst() *dominatorSearch {
	n := len(g.Objects)
	s := &dominatorSearch{
		g: g, forest: makeResident[uint32](2 * n), objectIDs: makeResident[ID](n)[:1], isVisited: g.NewBitmap(),
		parent: makeResident[vertex](n)[:1], semidominators: makeResident[vertex](n)[:1], predecessorOffsets: makeResident[uint32](n + 1),
	}
	s.vertexOf, s.nextEdges = s.forest[:n], s.forest[n:]
	s.numberVertices()
	return s
}

// numberVertices numbers the vertices depth first.
func (s *dominatorSearch) numberVertices() {
	s.firstStackOnly = vertex(len(s.vertexOf))
	for _, group := range append(s.g.sortRoots(), RootGroup{Name: MachineRoots}) {
		if group.Name == MachineRoots {
			s.firstStackOnly = min(s.firstStackOnly, vertex(len(s.objectIDs)))
			group.Objects, s.stackTargets = append(s.stackTargets, group.Objects...), nil
		}
		for _, id := range group.Objects {
			if w := s.vertexOf[id]; w == 0 {
				s.numberFrom(id)
			} else if group.Name != MachineRoots || w >= s.firstStackOnly {
				s.semidominators[w] = 0
			}
		}
	}
}

// numberFrom numbers start, which is a GC root, and the unnumbered objects
// reachable from start.
func (s *dominatorSearch) numberFrom(start ID) {
	g, first := s.g, vertex(len(s.objectIDs))
	// The search is at v, whose remaining edges are Edges[next:end]. The ancestors of v
	// after prefetched are probably cached.
	var v, next, end, prefetched uint32
	for to := start; ; next++ {
		if getBit(s.isVisited, to) == 0 {
			s.isVisited.Set(int(to))
			s.nextEdges[v], s.parent, s.semidominators = next, append(s.parent, v), append(s.semidominators, v)
			v, next, end = vertex(len(s.objectIDs)), g.FirstEdge[to], g.FirstEdge[to+1]
			s.vertexOf[to], s.objectIDs, prefetched = v, append(s.objectIDs, to), max(v, cachedVertexCount)-cachedVertexCount
			s.prefetchSuccessors(next, end)
		} else if s.addPendingEdge(v, to, 1) {
			s.applyNonTreeEdges(first)
		}
		for next == end {
			if v = s.parent[v]; v == 0 {
				s.applyNonTreeEdges(first)
				return
			}
			if v <= prefetched {
				prefetched, _ = s.prefetchPath(v)
			}
			next, end = s.nextEdges[v], g.FirstEdge[s.objectIDs[v]+1]
		}
		if end-next > successorPrefetchCount && next%successorPrefetchCount == 0 {
			s.prefetchSuccessors(next, end)
		}
		if to = g.Edges[next]; s.isDeferredStackEdge(v, next) {
			s.stackTargets, to = append(s.stackTargets, to), s.objectIDs[v] // An edge to v itself has no effect.
		}
	}
}

const (
	successorPrefetchCount, pathPrefetchCount = 16, 16
	// cachedVertexCount is the number of recent vertices whose edges are assumed to be cached.
	cachedVertexCount = 1024
)

// prefetchSuccessors loads the first reference of the first unvisited targets in
// Edges[next:end]. See prefetch.go.
//
//go:noinline
func (s *dominatorSearch) prefetchSuccessors(next, end uint32) (sum ID) { //nolint:unparam // Without a result, the compiler removes the loads.
	edges, firstEdge := s.g.Edges, s.g.FirstEdge
	for _, to := range edges[next:min(end, next+successorPrefetchCount)] {
		to &= ID(getBit(s.isVisited, to) - 1) // A visited target is replaced with Root, which is cached.
		sum += edges[min(int(firstEdge[to]), len(edges)-1)]
	}
	return sum
}

// prefetchPath loads the edges at which the search resumes in v and its nearest
// ancestors, and returns the next ancestor.
//
//go:noinline
func (s *dominatorSearch) prefetchPath(v vertex) (ancestor vertex, sum uint32) {
	for i := 0; i < pathPrefetchCount && v != 0; i, v = i+1, s.parent[v] {
		sum += uint32(s.g.Edges[s.nextEdges[v]-1]) + s.g.FirstEdge[s.objectIDs[v]+1]
	}
	return v, sum
}

// isDeferredStackEdge reports whether Edges[edge], an edge of v, is a stack word
// whose target is treated as one of [MachineRoots] instead.
func (s *dominatorSearch) isDeferredStackEdge(v vertex, edge uint32) bool {
	return s.g.EdgeLabels != nil && s.g.EdgeLabels[edge].isStack() && v < s.firstStackOnly
}

// A pendingEdge is a reference from a vertex. to is an [ID] until
// [dominatorSearch.takePendingEdges] replaces it with its vertex.
type pendingEdge struct{ from, to vertex }

// addPendingEdge adds count copies, 0 or 1, of an edge to the batch, and reports whether
// the batch is full.
func (s *dominatorSearch) addPendingEdge(from vertex, to ID, count uint32) bool {
	s.pendingEdges[s.pendingCount] = pendingEdge{from, vertex(to)}
	s.pendingCount += count
	return s.pendingCount == uint32(len(s.pendingEdges))
}

// takePendingEdges empties the batch, and returns its edges except those that
// [Graph.ComputeDominators] ignores.
func (s *dominatorSearch) takePendingEdges() []pendingEdge {
	edges, count := s.pendingEdges[:s.pendingCount], 0
	for _, e := range edges {
		if w := s.vertexOf[e.to]; e.from < s.firstStackOnly || w >= s.firstStackOnly {
			edges[count] = pendingEdge{e.from, w}
			count++
		}
	}
	s.pendingCount = 0
	return edges[:count]
}

// countAsBackEdge returns 1 if e leads to an earlier vertex, and otherwise 0.
func (e pendingEdge) countAsBackEdge() uint32 { return uint32((uint64(e.to) - uint64(e.from)) >> 63) }

// applyNonTreeEdges lowers the semidominators by the pending edges from earlier
// vertices, and counts the others in predecessorOffsets. The edges are in the search tree
// of the GC root first.
func (s *dominatorSearch) applyNonTreeEdges(first vertex) {
	for _, e := range s.takePendingEdges() {
		semi := min(s.semidominators[e.to], e.from)
		if e.to < first { // The path from the root to e.from has only later vertices.
			semi = 0
		}
		s.semidominators[e.to] = semi
		s.predecessorOffsets[e.to] += e.countAsBackEdge()
	}
}

// buildReverseEdges populates laterPredecessors, given the length of each list in
// predecessorOffsets.
func (s *dominatorSearch) buildReverseEdges() {
	g, total, hasList := s.g, uint32(0), s.g.NewBitmap()
	for v, count := range s.predecessorOffsets {
		// No edge can lower a semidominator that is already the root. This skips the edges
		// to the core classes, which are the majority.
		if count > 0 && s.semidominators[v] != 0 {
			total += count
			hasList.Set(int(s.objectIDs[v]))
		}
		s.predecessorOffsets[v] = total
	}
	s.laterPredecessors = makeResident[vertex](int(total) + 1)
	for id, v := range s.vertexOf {
		for edge, end := g.FirstEdge[id], g.FirstEdge[id+1]; edge < end && v != 0; edge++ {
			if to := g.Edges[edge]; !s.isDeferredStackEdge(v, edge) && s.addPendingEdge(v, to, getBit(hasList, to)) {
				s.storeBackEdges()
			}
		}
	}
	s.storeBackEdges()
}

// storeBackEdges moves the pending edges from later vertices to laterPredecessors. To
// avoid a branch, the other edges are written to its last element.
func (s *dominatorSearch) storeBackEdges() {
	edges, unusedOffset := s.takePendingEdges(), uint32(len(s.laterPredecessors)-1)
	for i, e := range edges {
		count := e.countAsBackEdge()
		s.predecessorOffsets[e.to] -= count
		edges[i].to = s.predecessorOffsets[e.to]*count + unusedOffset*(1-count)
	}
	for _, e := range edges {
		s.laterPredecessors[e.to] = e.from
	}
}

// computeSemidominators computes the final values of s.semidominators, and returns its
// forest, in which each processed vertex has its semidominator as its label.
func (s *dominatorSearch) computeSemidominators() *linkEvalForest {
	forest, offsets := newLinkEvalForest(s.forest[:2*len(s.objectIDs)]), s.predecessorOffsets
	prefetchedOffset := offsets[len(s.objectIDs)]
	for w := vertex(len(s.objectIDs)) - 1; w > 0; w-- {
		semi := s.semidominators[w]
		for offset := offsets[w+1]; offset > offsets[w] && semi != 0; offset-- {
			if offset <= prefetchedOffset {
				prefetchedOffset = offset - min(offset, prefetchCount)
				forest.prefetchPaths(s.laterPredecessors[prefetchedOffset:offset])
			}
			semi = min(semi, forest.findMinLabel(s.laterPredecessors[offset-1]))
		}
		// Edges from the tree of one GC root into an earlier one are not stored, so the
		// trees need no common root.
		if s.semidominators[w] = semi; s.parent[w] != 0 {
			forest.linkTree(s.parent[w], w, semi)
		}
	}
	return forest
}

// computeImmediateDominators replaces each parent with the immediate dominator.
func (s *dominatorSearch) computeImmediateDominators() {
	parent, jump, depth := s.parent, s.vertexOf, s.nextEdges
	jump[0], depth[0] = 0, 0
	for w := 1; w < len(s.objectIDs); w++ {
		d := parent[w]
		for semi := s.semidominators[w]; d > semi; {
			if jump[d] > semi {
				d = jump[d]
			} else {
				d = parent[d]
			}
		}
		parent[w], depth[w], jump[w] = d, depth[d]+1, d
		if jumpTarget := jump[d]; depth[d]-depth[jumpTarget] == depth[jumpTarget]-depth[jump[jumpTarget]] {
			jump[w] = jump[jumpTarget]
		}
	}
}
