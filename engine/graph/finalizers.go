package graph

import (
	"slices"

	"gcview/engine/snapshot"
)

// inferFinalizerRoots adds the root group that dump_all omits from Ruby 3.4 on.
// The finalizer table holds one hidden Array of callables for each object, and
// nothing else references that Array. g.Edges must not hold the roots yet.
func inferFinalizerRoots(g *Graph) {
	// Up to Ruby 3.3 every dump contains RegisteredRoots, and also FinalizerRoots if
	// any finalizer is defined.
	if g.Partial || slices.ContainsFunc(g.Roots, func(group RootGroup) bool {
		return group.Name == FinalizerRoots || group.Name == RegisteredRoots
	}) {
		return
	}
	candidates := g.Select(func(id ID, o *Object) bool { return o.Type == snapshot.TArray && isFinalizerList(g, id) })
	if len(candidates) == 0 {
		return
	}
	referenced := g.NewBitmap()
	for _, id := range g.Edges {
		referenced.Set(int(id))
	}
	for _, group := range g.Roots {
		if group.Name != MachineRoots {
			for _, id := range group.Objects {
				referenced.Set(int(id))
			}
		}
	}
	if lists := slices.DeleteFunc(candidates, func(id ID) bool { return referenced.Has(int(id)) }); len(lists) > 0 {
		g.Roots = append(g.Roots, RootGroup{Name: FinalizerRoots, Objects: lists})
	}
}

// isFinalizerList reports whether the Array id has the structure of a value in the
// finalizer table.
func isFinalizerList(g *Graph, id ID) bool {
	o, callables := &g.Objects[id], g.References(id)
	if g.Class(id) != HiddenArrayClass || len(callables) == 0 || o.Flags&(Frozen|SharesBuffer) != 0 {
		return false
	}
	if g.Sites[o.Site].Method == "define_finalizer" {
		return true
	}
	// Any object can have a call method, but an Array from another allocation site, or
	// a young Array with several elements, may be garbage, such as an argument list.
	mayBeTemporary := o.Site != 0 || o.Flags&AgeMask == 0 && len(callables) > 1
	// Ruby 4.0 stores the object's ID before the callables.
	return int(o.Length) <= len(callables)+1 && !slices.ContainsFunc(callables, func(callable ID) bool {
		switch kind := g.Kinds[g.Objects[callable].Kind]; kind.Type {
		case snapshot.TData:
			return kind.Detail != "proc" && kind.Detail != "method" && mayBeTemporary
		case snapshot.TObject, snapshot.TStruct, snapshot.TClass, snapshot.TModule:
			return mayBeTemporary
		default:
			return true
		}
	})
}
