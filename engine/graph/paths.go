package graph

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"gcview/engine/snapshot"
)

// noID is the parent of an unreachable object.
const noID = ^ID(0)

// Paths holds one path to each reachable object, found breadth first.
type Paths struct {
	g *Graph
	// parent holds each object's predecessor, or Root at the start of a path.
	parent []ID
	// isVisited is set where parent is not noID. Unlike parent, it fits in the cache.
	isVisited snapshot.Bitmap
	// order lists the reachable objects, each after its parent.
	order []ID
	// expandedCount is the number of objects in order whose references have been
	// visited.
	expandedCount int
	// prefetchedCount is the number of objects in order that have been prefetched.
	prefetchedCount int
	// namedCount is the number of named objects that directly follow Root in order.
	namedCount int
	// hasStack is [Kind.hasStack] by ID, during [Graph.ComputeOwnerPaths].
	hasStack snapshot.Bitmap
	// threads holds the threads and fibers that [Paths.visitOwnedReferences] has
	// visited.
	threads []ID
	// While defersStacks is true, stack words are not followed, and their owners are
	// added to stackOwners.
	defersStacks bool
	stackOwners  []ID
}

func (g *Graph) newPaths() *Paths {
	p := &Paths{g: g, parent: slices.Repeat([]ID{noID}, len(g.Objects)), order: make([]ID, 0, len(g.Objects))}
	p.isVisited = g.NewBitmap()
	p.visitObject(Root, Root)
	p.expandedCount = 1
	return p
}

func (p *Paths) visitObject(id, from ID) {
	if getBit(p.isVisited, id) == 0 {
		p.isVisited.Set(int(id))
		p.parent[id] = from
		p.order = append(p.order, id)
	}
}

// hasPendingObject reports whether an object in p.order is not expanded yet.
func (p *Paths) hasPendingObject() bool { return p.expandedCount < len(p.order) }

// takePendingObject returns the next object to expand, and counts it as expanded.
func (p *Paths) takePendingObject() ID {
	if p.expandedCount >= p.prefetchedCount {
		p.prefetchedCount = min(p.expandedCount+prefetchCount, len(p.order))
		p.g.prefetchReferences(p.order[p.expandedCount:p.prefetchedCount])
	}
	p.expandedCount++
	return p.order[p.expandedCount-1]
}

// runSearch runs the breadth-first search until every object in p.order is
// expanded.
func (p *Paths) runSearch() {
	for p.hasPendingObject() {
		p.visitReferences(p.takePendingObject())
	}
}

func (p *Paths) visitReferences(id ID) {
	references, labels := p.g.References(id), p.g.listLabels(id)
	if !p.defersStacks || !slices.ContainsFunc(labels, Label.isStack) {
		for _, to := range references {
			p.visitObject(to, id)
		}
		return
	}
	p.stackOwners = append(p.stackOwners, id)
	for i, to := range references {
		if !labels[i].isStack() {
			p.visitObject(to, id)
		}
	}
}

// searchStacks finishes the search, and then visits the objects that are reachable
// only from stack words.
func (p *Paths) searchStacks() {
	p.runSearch()
	p.defersStacks = false
	for _, id := range p.stackOwners {
		p.visitReferences(id)
	}
	p.visitReferences(Root)
	p.runSearch()
}

// ComputeShortestPaths finds the shortest path from a root to each object. A path
// starts at [MachineRoots], or includes a stack word, only if no other path exists,
// because stack pointers may be stale.
func (g *Graph) ComputeShortestPaths() *Paths {
	p := g.newPaths()
	p.defersStacks = true
	p.visitRoots(func(group string) bool { return group != MachineRoots })
	p.searchStacks()
	return p
}

// visitRoots starts a path at each object of the selected root groups.
func (p *Paths) visitRoots(isSelected func(group string) bool) {
	for _, group := range p.g.Roots {
		if isSelected(group.Name) {
			for _, id := range group.Objects {
				p.visitObject(id, Root)
			}
		}
	}
}

// ComputeOwnerPaths finds for each object a path through application-level
// references. The shortest path often includes an inline cache or a register. An
// owner path starts at a named object if possible, and includes VM-internal objects
// only if no other path exists.
func (g *Graph) ComputeOwnerPaths() *Paths {
	p := g.newPaths()
	p.defersStacks, p.hasStack = true, g.selectByKind(Kind.hasStack)
	for _, names := range []map[ID]string{g.Names, g.findDefinedModules()} {
		byName := func(a, b ID) int { return cmp.Or(strings.Compare(names[a], names[b]), cmp.Compare(a, b)) }
		for _, id := range slices.SortedFunc(maps.Keys(names), byName) {
			p.visitObject(id, Root)
		}
	}
	p.namedCount = len(p.order) - 1

	p.visitRoots(func(group string) bool { return group == globalRoots })
	p.searchProgramObjects()
	p.visitRoots(func(group string) bool { return group != MachineRoots })
	for p.hasPendingObject() {
		p.visitOwnedReferences(p.takePendingObject())
	}
	for _, id := range p.threads {
		p.visitReferences(id)
	}
	p.searchStacks()
	return p
}

// visitOwnedReferences is like visitReferences, but from a thread or fiber it
// visits only collections and thread-local variables, and from a thread also
// fibers. The other references are mostly stack values, whose targets may have
// another owner.
func (p *Paths) visitOwnedReferences(id ID) {
	g := p.g
	if !p.hasStack.Has(int(id)) {
		p.visitReferences(id)
		return
	}
	p.threads = append(p.threads, id)
	for i, to := range g.References(id) {
		isOwned := g.Objects[to].isCollection() || g.isFiber(to) && !g.isFiber(id)
		if label := g.GetLabel(id, i); label != NoLabel {
			isOwned = label.isName() && !isFrameLabel(g.Labels.Format(label))
		}
		if isOwned {
			p.visitObject(to, id)
		}
	}
}

// isFrameLabel reports whether text names a local variable or the receiver of a frame.
func isFrameLabel(text string) bool { return strings.HasPrefix(text, ".{local ") || text == ".{self}" }

// visitNonClassReferences is like visitOwnedReferences, but skips the last
// reference of id if its target is an unvisited class. It reports whether it
// skipped that reference.
func (p *Paths) visitNonClassReferences(id ID) bool {
	g, references := p.g, p.g.References(id)
	last := len(references) - 1
	if g.EdgeLabels == nil || last < 0 || p.isVisited.Has(int(references[last])) || g.GetLabel(id, last) != NoLabel ||
		g.Objects[references[last]].Type != snapshot.TClass || g.isSingletonClass[references[last]] || p.hasStack.Has(int(id)) {
		p.visitOwnedReferences(id)
		return false
	}
	for _, to := range references[:last] {
		p.visitObject(to, id)
	}
	return true
}

// searchProgramObjects searches without expanding VM-internal objects, and then
// visits the references of the internal objects found. Method definitions are
// visited before method caches, so that code is attributed to the module that
// defines it.
func (p *Paths) searchProgramObjects() {
	g := p.g
	isInternal := g.selectByKind(func(kind Kind) bool { return kind.Type == snapshot.TImemo && !variableContainerClasses[kind.Class] })
	hasMethodCache := g.selectByKind(func(kind Kind) bool {
		return kind.Type == snapshot.TClass || kind.Type == snapshot.TIclass || kind.Class == methodCacheClass
	})
	var internals, caches []ID
	for p.hasPendingObject() {
		switch id := p.takePendingObject(); {
		case isInternal.Has(int(id)):
			internals = append(internals, id)
		case hasMethodCache.Has(int(id)):
			caches = append(caches, id)
			for _, to := range g.References(id) {
				if p.isVisited.Has(int(to)) {
					continue
				}
				if owner, isMethod := g.getMethodOwner(to); !isMethod || g.hasMethodTableOf(id, owner) {
					p.visitObject(to, id)
				}
			}
		default:
			if p.visitNonClassReferences(id) {
				caches = append(caches, id)
			}
		}
	}
	for id := range g.iteratePrefetched(internals) {
		if _, isMethod := g.getMethodOwner(id); isMethod {
			p.visitReferences(id)
		}
	}
	for id := range g.iteratePrefetched(append(caches, internals...)) {
		p.visitReferences(id)
	}
}

// findDefinedModules returns the modules whose name still resolves to them. A
// module whose constant was removed, as by code reloading, is garbage or has
// another retainer. If g does not contain Object, as in a partial graph, it returns
// g.Modules.
func (g *Graph) findDefinedModules() map[ID]string {
	defined := map[ID]string{}
	var queue []ID
	for id, name := range g.Modules {
		if name == "Object" {
			defined[id], queue = name, append(queue, id)
		}
	}
	if len(queue) == 0 {
		return g.Modules
	}
	for ; len(queue) > 0; queue = queue[1:] {
		namespace := defined[queue[0]] + "::*"
		if namespace == "Object::*" {
			namespace = ""
		}
		for _, id := range g.References(queue[0]) {
			if !g.Objects[id].isModule() {
				continue
			}
			if name := g.Modules[id]; name != "" && defined[id] == "" && formatNamespace(name) == namespace {
				defined[id], queue = name, append(queue, id)
			}
		}
	}
	return defined
}

// globalRoots is the name of the root group of global variables.
const globalRoots = "global_tbl"

// variableContainerClasses lists the VM-internal objects that store application
// variables.
var variableContainerClasses = map[string]bool{"(env)": true, "(fields)": true}

// FindSources returns objects from which all others are reachable: the unreferenced
// objects, and one from each remaining cycle.
func (g *Graph) FindSources() []ID {
	referred := make([]bool, len(g.Objects))
	for _, to := range g.Edges {
		referred[to] = true
	}
	var sources []ID
	p := g.newPaths()
	for _, inCycle := range []bool{false, true} {
		for id := range g.All() {
			if referred[id] == inCycle && p.parent[id] == noID {
				sources = append(sources, id)
				p.visitObject(id, Root)
				p.runSearch()
			}
		}
	}
	return sources
}

// PathTo returns the path to id, including id, or nil if id is unreachable.
func (p *Paths) PathTo(id ID) []ID {
	if p.parent[id] == noID {
		return nil
	}
	var path []ID
	for ; id != Root; id = p.parent[id] {
		path = append(path, id)
	}
	slices.Reverse(path)
	return path
}

// FindRootGroupName returns the label of the first root group that contains id, or
// "".
func (g *Graph) FindRootGroupName(id ID) string {
	for _, group := range g.sortRoots() {
		if slices.Contains(group.Objects, id) {
			return formatRootGroup(group.Name)
		}
	}
	return ""
}
