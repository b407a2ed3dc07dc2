package graph

import (
	"cmp"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// A Retainer is an object that retains a significant amount of memory.
type Retainer struct {
	Path string `json:"path"`
	// Site is the retainer's allocation site, which distinguishes retainers with the
	// same Path.
	Site string `json:"site,omitempty"`
	// Count and RetainedBytes are the number and size of the objects that the retainer
	// dominates, excluding nested retainers.
	Count         int64 `json:"count"`
	RetainedBytes int64 `json:"retained"`
	// Classes holds the largest classes among the objects attributed to the retainer.
	Classes []Total `json:"classes,omitempty"`
	RetainerDetails
}

// FormatContents returns the retainer's details and its largest classes as lines of text.
func (h *Retainer) FormatContents() []string {
	const classCount = 5
	lines := h.FormatLines(false)
	if len(h.Classes) == 0 || len(h.Classes) == 1 && h.Classes[0].Count == 1 {
		return lines
	}
	var classes []string
	for _, class := range h.Classes[:min(len(h.Classes), classCount)] {
		classes = append(classes, units.FormatCount(class.Count)+" "+class.Name)
	}
	return append(lines, "Objects: "+strings.Join(classes, ", ")+".")
}

// RemainderLabel names a [Remainder] in a list of retainers.
const RemainderLabel = "(remainder, in smaller retainers)"

// A Remainder is the count and size of the objects not attributed to a listed
// retainer.
type Remainder struct {
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
}

const (
	// MaxRetainers is the maximum number of listed retainers. A diff lists more to
	// reach [minCoverage].
	MaxRetainers = 10
	// A retained subtree has at least 1/minSubtreeDivisor of the total bytes.
	minSubtreeDivisor = 200
	// Every program contains code, so [otherModulesLabel] is listed only if its size is
	// at least 1/otherModulesDivisor of the heap.
	otherModulesDivisor = 3
)

// FindRetainers returns the largest retainers of the heap whose dominator tree is
// t, and the remaining reachable memory.
func (t *DominatorTree) FindRetainers(owners *Paths) ([]Retainer, Remainder) {
	g, tree := t.g, owners.buildTree()
	threads := g.Select(func(id ID, _ *Object) bool { return g.getStackBytes(id) > 0 && t.IsReachable(id) })
	tree.subtractStacks(threads)
	s := newPartition(tree, owners, max(1, t.subtreeBytes(0)/minSubtreeDivisor), tree.isSeparateRetainer)
	if i := slices.IndexFunc(s.groups, func(group *retainerGroup) bool {
		return group.path == otherModulesLabel && group.bytes < t.subtreeBytes(0)/otherModulesDivisor
	}); i >= 0 {
		s.groups = slices.Delete(s.groups, i, i+1)
	}

	// Retainers are ranked by retained plus shared bytes, so a small retainer can rank
	// high.
	const candidateCount = 3 * MaxRetainers
	memberships, classes := s.assignMemberships(t), g.GroupByClass()
	stats := s.collectStats(memberships, min(len(s.groups), candidateCount), classes, func(ID) bool { return true })
	details := s.describeGroups(memberships, stats, func(id ID, isRootGroup bool) int64 {
		if isRootGroup {
			return 1
		}
		return g.countEntries(id)
	})

	type candidate struct {
		Retainer
		attributed Total
	}
	var candidates []candidate
	for i, st := range stats {
		// Loaded code has a few Procs at each location. Many from one location are data.
		const minProcCount = 100
		details[i].Procs = slices.DeleteFunc(g.countProcs(st.procs), func(location Total) bool { return location.Count < minProcCount })
		candidates = append(candidates, candidate{Retainer{
			Path: s.groups[i].path, Site: s.groups[i].site, Classes: st.listClasses(classes), RetainerDetails: details[i],
			Count: st.total.Count - st.shared.Count, RetainedBytes: st.total.Bytes - st.shared.Bytes,
		}, st.total})
	}
	if bytes := sumStackBytes(g, threads); bytes >= s.minBytes {
		stacks := Retainer{Path: threadStacksLabel, RetainedBytes: bytes, RetainerDetails: describeStacks(threads)}
		candidates = append(candidates, candidate{stacks, Total{Bytes: bytes}})
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Compare(b.RetainedBytes+b.SharedBytes, a.RetainedBytes+a.SharedBytes)
	})

	retainers := make([]Retainer, min(len(candidates), MaxRetainers))
	remainder := Remainder{int64(t.subtreeCounts[0]) - 1, t.subtreeBytes(0)}
	for i := range retainers {
		retainers[i] = candidates[i].Retainer
		remainder.Count -= candidates[i].attributed.Count
		remainder.Bytes -= candidates[i].attributed.Bytes
	}
	return retainers, remainder
}

// A retainedSubtree is a subtree, excluding the branches that are large enough to
// be examined separately.
type retainedSubtree struct {
	root  uint32
	bytes int64
}

// findRetainedSubtrees descends from position top through objects that only wrap a
// large subtree, and returns the subtrees with at least minBytes remaining,
// children before parents. A smaller remainder is added to the parent or, for top,
// to residual.
func (t *DominatorTree) findRetainedSubtrees(top uint32, minBytes int64, isSeparate func(p, child uint32) bool) (subtrees []retainedSubtree, residual int64) {
	type node struct {
		retainedSubtree
		parent int
	}
	// Node 0 collects the residual.
	nodes := []node{{}, {retainedSubtree{top, t.subtreeBytes(top)}, 0}}
	for i := 1; i < len(nodes); i++ {
		p := nodes[i].root
		if t.g.VMTables[ID(t.objectIDs[p])] != "" || t.isListHead(p) {
			continue
		}
		for child := range t.childPositions(p) {
			if t.subtreeBytes(child) >= minBytes && isSeparate(p, child) {
				nodes[i].bytes -= t.subtreeBytes(child)
				nodes = append(nodes, node{retainedSubtree{child, t.subtreeBytes(child)}, i})
			}
		}
	}
	for i := len(nodes) - 1; i > 0; i-- {
		n, parent := nodes[i], &nodes[nodes[i].parent]
		if n.bytes >= minBytes && !t.g.isImplementationDetail(ID(t.objectIDs[n.root]), ID(t.objectIDs[parent.root])) {
			subtrees = append(subtrees, n.retainedSubtree)
		} else {
			parent.bytes += n.bytes
		}
	}
	return subtrees, nodes[0].bytes
}

// isDominant reports whether entryBytes exceeds two thirds of collectionBytes.
func isDominant(entryBytes, collectionBytes int64) bool { return 3*entryBytes > 2*collectionBytes }

func (t *DominatorTree) objectAt(p uint32) *Object { return &t.g.Objects[t.objectIDs[p]] }

// isSeparateRetainer reports whether child is independent of its parent p, rather
// than an entry of a collection or a node of a tree.
func (t *DominatorTree) isSeparateRetainer(p, child uint32) bool {
	switch o := t.objectAt(p); {
	case o.isCollection():
		return isDominant(t.subtreeBytes(child), t.subtreeBytes(p)) || t.g.VMTables[ID(t.objectIDs[child])] != ""
	case o.Type == snapshot.TString: // A String child is the shared buffer of p.
		return t.objectAt(child).Type != snapshot.TString
	case o.Type == snapshot.TObject || o.Type == snapshot.TStruct:
		// A child of the same kind is separate only if the rest of p's subtree is under
		// 1/maxWrapperDivisor of its bytes, as in a long linked list.
		const maxWrapperDivisor = 20
		return t.objectAt(child).Kind != o.Kind || t.subtreeBytes(p)-t.subtreeBytes(child) < t.subtreeBytes(p)/maxWrapperDivisor
	default:
		return true
	}
}

// isListHead reports whether p is the head of a linked list: whether its kind
// recurs along the path of children that retain over half of its bytes.
func (t *DominatorTree) isListHead(p uint32) bool {
	const lookahead, minLinkCount = 64, 8
	kind, halfBytes, linkCount := t.objectAt(p).Kind, t.subtreeBytes(p)/2, 0
	for range lookahead {
		next := p
		for child := range t.childPositions(p) {
			if t.subtreeBytes(child) > halfBytes {
				next = child
			}
		}
		if next == p {
			break
		}
		if p = next; t.objectAt(p).Kind == kind {
			linkCount++
		}
	}
	return linkCount >= minLinkCount
}
