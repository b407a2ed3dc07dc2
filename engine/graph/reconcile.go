package graph

import (
	"slices"

	"gcview/engine/snapshot"
)

// ObjectSpace.dump_all and the memory reader report different references: dump_all
// omits the finalizer table from Ruby 3.4 on, and does not indicate whether an
// internal object's class pointer is weak. An object that is reachable in only one
// graph for that reason is neither new nor freed.

// An idPair holds the IDs of one object in two graphs.
type idPair struct{ before, after ID }

// reconcileRoots returns versions of before and after in which the objects retained
// by omitted references are reachable in both graphs, and the ID pairs of those
// objects.
func reconcileRoots(before, after *Graph) (newBefore, newAfter *Graph, pairs []idPair) {
	if before.IsDumpAll == after.IsDumpAll {
		return before, after, nil
	}
	beforePaths, afterPaths := before.ComputeShortestPaths(), after.ComputeShortestPaths()
	newBefore = beforePaths.addOmittedRoots(afterPaths, func(own, other ID) { pairs = append(pairs, idPair{own, other}) })
	newAfter = afterPaths.addOmittedRoots(beforePaths, func(own, other ID) { pairs = append(pairs, idPair{other, own}) })
	return newBefore, newAfter, pairs
}

// addOmittedRoots returns a copy of p.g whose Roots include the unreachable objects
// that a finalizer or a class pointer retains in other. The references of [Root]
// are unchanged, which is sufficient for [Compare].
func (p *Paths) addOmittedRoots(other *Paths, addPair func(own, other ID)) *Graph {
	g, garbage := p.g, map[snapshot.Address]ID{}
	for id, o := range g.All() {
		if p.parent[id] == noID && (o.isModule() || o.Type == snapshot.TIclass || g.Class(id) == HiddenArrayClass) {
			garbage[g.Address(id)] = id
		}
	}
	groups := []RootGroup{{Name: FinalizerRoots}, {Name: vmRoots}}
	addRoot := func(group *RootGroup, id ID) {
		if own, ok := garbage[other.g.Address(id)]; ok && g.Class(own) == other.g.Class(id) {
			group.Objects = append(group.Objects, own)
			addPair(own, id)
		}
	}
	for _, group := range other.g.Roots {
		if group.Name == FinalizerRoots {
			for _, id := range group.Objects {
				addRoot(&groups[0], id)
			}
		}
	}
	for id, o := range other.g.All() {
		if parent := other.parent[id]; parent != noID && o.Type != snapshot.TArray && other.g.Objects[parent].Type == snapshot.TImemo {
			addRoot(&groups[1], id)
		}
	}
	extended := *g
	extended.Roots = slices.Concat(g.Roots, groups)
	return &extended
}
