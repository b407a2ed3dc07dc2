package graph

// Reachability numbers the reachable objects, and identifies the references that
// [Graph.ComputeDominators] ignores, so that another tool can compute the same tree.
type Reachability struct{ search dominatorSearch }

// ComputeReachability searches the graph from its roots.
func (g *Graph) ComputeReachability() *Reachability {
	s := g.searchDepthFirst()
	return &Reachability{dominatorSearch{g: g, vertexOf: s.vertexOf, objectIDs: s.objectIDs, firstStackOnly: s.firstStackOnly}}
}

// ListObjects returns the reachable objects, without [Root].
func (r *Reachability) ListObjects() []ID { return r.search.objectIDs[1:] }

// GetIndex returns the index of the reachable object id in [Reachability.ListObjects].
func (r *Reachability) GetIndex(id ID) int { return int(r.search.vertexOf[id]) - 1 }

// IsStackOnly reports whether id is reachable only from [MachineRoots] and unnamed
// stack words.
func (r *Reachability) IsStackOnly(id ID) bool {
	return r.search.vertexOf[id] >= r.search.firstStackOnly
}

// IsIgnored reports whether the reference at index in [Graph.References] of the
// reachable object id retains nothing. If its target is stack-only, the target
// counts as one of [MachineRoots].
func (r *Reachability) IsIgnored(id ID, index int) bool {
	s := &r.search
	edge := s.g.FirstEdge[id] + uint32(index)
	return s.isDeferredStackEdge(s.vertexOf[id], edge) || r.IsStackOnly(id) && !r.IsStackOnly(s.g.Edges[edge])
}
