package graph

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strings"
)

// A partition divides the tree of owner paths into disjoint retainers. The tree
// is weighted by size for one heap, and by change in size for a diff.
type partition struct {
	tree   *DominatorTree
	owners *Paths
	// minBytes is the minimum weight of a group.
	minBytes int64
	// groups is sorted by descending weight.
	groups []*retainerGroup
}

// A retainerGroup is one row in a list of retainers.
type retainerGroup struct {
	path, site string
	// subtreeRoots holds the root positions of the group's subtrees. The subtrees of
	// other groups are excluded from them.
	subtreeRoots []uint32
	// isRootGroup is true if subtreeRoots are the small members of a root group or
	// namespace.
	isRootGroup bool
	bytes       int64
}

// otherModulesLabel is the label of the group of modules and constants that are too
// small to list, even when grouped by namespace.
const otherModulesLabel = "other classes and modules"

// minSimilarCount is the minimum number of retainers with the same path and no
// allocation site that are merged. Fewer retainers are likely to be different
// variables of one object.
const minSimilarCount = 4

// newPartition finds the groups whose weight is at least minBytes. A smaller
// subtree is attributed to its owner or, at the top level, to its root group or
// namespace, so that many small subtrees can form one retainer.
func newPartition(t *DominatorTree, owners *Paths, minBytes int64, isSeparate func(p, child uint32) bool) *partition {
	s := &partition{tree: t, owners: owners, minBytes: minBytes}
	var subtrees []retainedSubtree
	otherModules := &retainerGroup{path: otherModulesLabel, isRootGroup: true}
	for _, start := range owners.groupPathStarts() {
		group := &retainerGroup{path: start.label, isRootGroup: true}
		var totalBytes int64
		for _, id := range start.objects {
			totalBytes += t.subtreeBytes(t.positions[id])
		}
		for _, id := range start.objects {
			p := t.positions[id]
			residual, isSubtreeRoot := t.subtreeBytes(p), false
			if residual >= minBytes && (!start.isTable || isDominant(residual, totalBytes)) {
				var found []retainedSubtree
				found, residual = t.findRetainedSubtrees(p, minBytes, isSeparate)
				subtrees, isSubtreeRoot = append(subtrees, found...), len(found) > 0 && found[len(found)-1].root == p
			}
			if !isSubtreeRoot && residual != 0 {
				group.subtreeRoots, group.bytes = append(group.subtreeRoots, p), group.bytes+residual
			}
		}
		if start.isNamespace && (group.bytes < minBytes || start.label == "") {
			otherModules.subtreeRoots, otherModules.bytes = append(otherModules.subtreeRoots, group.subtreeRoots...), otherModules.bytes+group.bytes
		} else {
			s.addGroup(group)
		}
	}
	s.addGroup(otherModules)
	s.addSubtreeGroups(subtrees)
	slices.SortStableFunc(s.groups, func(a, b *retainerGroup) int { return cmp.Compare(b.bytes, a.bytes) })
	return s
}

func (s *partition) addGroup(group *retainerGroup) {
	if group.bytes >= s.minBytes {
		s.groups = append(s.groups, group)
	}
}

// addSubtreeGroups adds one group for each set of subtrees with the same path and
// site, such as one thread-local variable in each thread.
func (s *partition) addSubtreeGroups(subtrees []retainedSubtree) {
	type origin struct{ path, site string }
	g := s.tree.g
	origins, counts := make([]origin, len(subtrees)), map[origin]int{}
	threadLocalCounts := map[string]int{}
	for i, subtree := range subtrees {
		id := ID(s.tree.objectIDs[subtree.root])
		origins[i] = origin{path: s.owners.Describe(id)}
		if g.VMTables[id] == "" {
			origins[i].site = g.FormatSite(id)
		}
		counts[origins[i]]++
		threadLocalCounts[removeThreadName(origins[i].path)]++
	}
	groups := map[origin]*retainerGroup{}
	for i, subtree := range subtrees {
		o := origins[i]
		isThreadLocal := strings.Contains(o.path, ".{thread-local ")
		if path := removeThreadName(o.path); isThreadLocal && threadLocalCounts[path] > 1 {
			o.path = path
		}
		group := groups[o]
		if group == nil || !isThreadLocal && o.site == "" && counts[o] < minSimilarCount && o.path != symbolTableLabel {
			group = &retainerGroup{path: o.path, site: o.site}
			groups[o], s.groups = group, append(s.groups, group)
		}
		group.subtreeRoots, group.bytes = append(group.subtreeRoots, subtree.root), group.bytes+subtree.bytes
	}
}

var namedThread = regexp.MustCompile(`#<Thread [^>]*>`)

// removeThreadName makes the paths of one variable equal in all threads of a pool.
func removeThreadName(path string) string { return namedThread.ReplaceAllString(path, "#<Thread>") }

// A span is a contiguous range of positions that belong to one subtree of a group.
type span struct {
	group                   int
	subtreeRoot, start, end uint32
}

// listSpans yields the positions of every group, in preorder.
func (s *partition) listSpans() iter.Seq[span] {
	var subtrees []span
	for i, group := range s.groups {
		for _, top := range group.subtreeRoots {
			subtrees = append(subtrees, span{i, top, top, top + s.tree.subtreeCounts[top]})
		}
	}
	slices.SortFunc(subtrees, func(a, b span) int { return cmp.Compare(a.subtreeRoot, b.subtreeRoot) })
	// The sentinel closes the subtrees that are still open.
	subtrees = append(subtrees, span{subtreeRoot: uint32(len(s.tree.objectIDs))})
	return func(yield func(span) bool) {
		var open []span
		for _, next := range subtrees {
			for len(open) > 0 {
				outer := &open[len(open)-1]
				if !yield(span{outer.group, outer.subtreeRoot, outer.start, min(outer.end, next.subtreeRoot)}) {
					return
				}
				if next.subtreeRoot < outer.end {
					outer.start = next.end
					break
				}
				open = open[:len(open)-1]
			}
			open = append(open, next)
		}
	}
}

// getObjects returns the IDs of the objects at group.subtreeRoots.
func (s *partition) getObjects(group *retainerGroup) []ID {
	ids := make([]ID, len(group.subtreeRoots))
	for i, top := range group.subtreeRoots {
		ids[i] = ID(s.tree.objectIDs[top])
	}
	return ids
}

// A pathStartGroup holds the objects of one root group or namespace at which paths
// start.
type pathStartGroup struct {
	// label is "" for the top-level namespace.
	label   string
	objects []ID
	// isTable is true if objects are the entries of one VM table.
	isTable, isNamespace bool
}

// groupPathStarts assigns each object whose parent is Root to one group.
func (p *Paths) groupPathStarts() []*pathStartGroup {
	g := p.g
	var groups []*pathStartGroup
	byLabel := map[string]*pathStartGroup{}
	assigned := g.NewBitmap()
	assign := func(id ID, key pathStartGroup) {
		if p.parent[id] != Root || assigned.Has(int(id)) {
			return
		}
		assigned.Set(int(id))
		group := byLabel[key.label]
		if group == nil {
			group = new(key)
			byLabel[key.label], groups = group, append(groups, group)
		}
		group.objects = append(group.objects, id)
	}

	for _, id := range p.order[1 : 1+p.namedCount] {
		if name := g.lookupName(id); strings.HasPrefix(name, "$") {
			assign(id, pathStartGroup{label: formatRootGroup(globalRoots)})
		} else {
			assign(id, pathStartGroup{label: formatNamespace(name), isNamespace: true})
		}
	}
	for _, roots := range g.sortRoots() {
		key := pathStartGroup{label: formatRootGroup(roots.Name), isTable: roots.Name == FinalizerRoots || roots.Name == atExitRoots}
		for _, id := range roots.Objects {
			assign(id, key)
		}
	}
	return groups
}

// formatNamespace returns "A::*" for "A::B" and "A.@b", and "" for a top-level name.
func formatNamespace(name string) string {
	namespace, _, ok := strings.Cut(name, ".")
	if !ok {
		namespace, _, ok = strings.CutLast(name, "::")
	}
	if !ok {
		return ""
	}
	return namespace + "::*"
}
