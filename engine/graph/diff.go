package graph

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// A Diff is the growth between two heaps, excluding unreachable objects.
type Diff struct {
	// Retainers lists the retainers that grew, and Released those that shrank or were
	// freed, with negative values. Both are sorted by descending magnitude.
	Retainers []Growth `json:"holders"`
	Released  []Growth `json:"released"`
	// Filled lists the collections that grew only within their capacity, largest first.
	Filled []Filling `json:"filled,omitempty"`
	// Classes is the growth of each class outside the Released subtrees, so that one
	// cache's shrinkage does not offset another's growth.
	Classes []Total `json:"classes"`
	// DataClasses are the elements of Classes with new objects that may wrap native memory,
	// which their Bytes can omit.
	DataClasses []Total `json:"-"`
	// Count and Bytes are the change in the whole heap.
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
	// After is the size of the later heap.
	After Total `json:"-"`
	// GrowthBytes is Bytes excluding the released memory, and Remainder is the part of
	// GrowthBytes outside Retainers. Small decreases can make Remainder negative.
	GrowthBytes int64     `json:"growth_bytes"`
	Remainder   Remainder `json:"remainder"`
}

// FormatCoverage formats the growth attributed to d.Retainers, and d.Remainder.
func (d *Diff) FormatCoverage() string {
	return fmt.Sprintf("The listed retainers account for %s. Remainder: %s and %s.",
		units.FormatSigned(d.GrowthBytes-d.Remainder.Bytes, units.FormatBytes), units.FormatSigned(d.Remainder.Bytes, units.FormatBytes), formatObjectChange(d.Remainder.Count))
}

func formatObjectChange(count int64) string {
	return units.FormatSigned(count, func(n int64) string { return units.FormatQuantity(n, "object") })
}

// FormatOverview describes the change in the whole heap.
func (d *Diff) FormatOverview() string {
	return units.FormatSigned(d.Bytes, units.FormatBytes) + " and " + formatObjectChange(d.Count) + ", excluding garbage."
}

// A Growth is the change in the objects that one retainer owns.
type Growth struct {
	Path string `json:"path"`
	// Site is the allocation site of the retainer itself.
	Site  string `json:"site,omitempty"`
	Count int64  `json:"count"`
	Bytes int64  `json:"bytes"`
	// Classes and Sites break down the growth by class and by allocation site.
	Classes []Total `json:"classes,omitempty"`
	Sites   []Total `json:"sites,omitempty"`
	// Added lists the retainer's new objects.
	Added []ID `json:"-"`
	RetainerDetails

	// Path and Site are computed from id and ownerPaths after the retainer is selected
	// for listing. ownerPaths is nil if Path is already set.
	id         ID
	ownerPaths *Paths
}

const (
	// minGrowthBytes is the minimum growth reported for a retainer.
	minGrowthBytes = 4 << 10
	// minReleasedBytes is the minimum decrease reported as released for one subtree. A
	// smaller decrease is subtracted from the enclosing growth.
	minReleasedBytes = 64 << 10
	// maxTotalsPerRetainer is the maximum number of classes, and of sites, listed for a
	// retainer.
	maxTotalsPerRetainer = 10
	// minCoverage is the minimum fraction of GrowthBytes that the listed retainers
	// should account for.
	minCoverage = 0.9
)

// A comparison attributes every change to an object of the later heap: a new object
// to itself, and a freed object to its nearest surviving owner.
type comparison struct {
	before, after *heapIndex
	oldOwners     *Paths
	owners        *Paths
	tree          *DominatorTree
	// attributedTo is indexed by the earlier heap's IDs. It is noID for an object that
	// was released together with its retainer.
	attributedTo []ID
	// countDeltas and byteDeltas hold the change attributed to each tree position.
	countDeltas, byteDeltas []int64
	// isReleased marks the positions in subtrees that shrank.
	isReleased []bool
	// isResized marks the positions whose decrease in shallow size is listed in
	// Diff.Released.
	isResized map[uint32]bool
	diff      Diff
}

// Compare computes the growth from before to after.
func Compare(before, after *Graph) *Diff {
	c := &comparison{isResized: map[uint32]bool{}}
	before, after, pairs := reconcileRoots(before, after)
	after.freeOSMemory()
	var walks sync.WaitGroup
	walks.Go(func() { c.before, c.after = matchHeaps(before, after, pairs) })
	dominators := after.ComputeDominators()
	after.collectGarbage()
	c.oldOwners, c.owners = before.ComputeOwnerPaths(), after.ComputeOwnerPaths()
	walks.Wait()
	after.collectGarbage()
	c.tree = c.owners.buildTree()
	c.attributeChanges()
	after.collectGarbage()
	c.findReleasedSubtrees()
	after.collectGarbage()
	stacks := c.compareStacks()
	c.findGrowth(dominators, stacks)
	c.findFilledCollections()

	diff := c.diff // Copy the diff, so that the result does not retain the comparison.
	diff.Released = selectLargestChanges(diff.Released)
	return &diff
}

// selectLargestChanges returns the changes with the largest absolute size, with Path and
// Site set.
func selectLargestChanges(changes []Growth) []Growth {
	slices.SortStableFunc(changes, func(a, b Growth) int { return cmp.Compare(max(b.Bytes, -b.Bytes), max(a.Bytes, -a.Bytes)) })
	listed := make([]Growth, min(len(changes), MaxRetainers))
	for i, g := range changes[:len(listed)] {
		if g.ownerPaths != nil {
			g.Path, g.Site, g.ownerPaths = g.ownerPaths.Describe(g.id), g.ownerPaths.g.FormatSite(g.id), nil
		}
		listed[i] = g
	}
	return listed
}

// buildTree builds the tree in which each object's parent is its owner.
func (p *Paths) buildTree() *DominatorTree {
	n := len(p.parent)
	index, parent := makeResident[uint32](n), makeResident[uint32](len(p.order))
	for i, id := range p.order {
		index[id], parent[i] = uint32(i), index[p.parent[id]]
	}
	return newDominatorTree(p.g, p.order, parent, [2][]uint32{index, makeResident[uint32](n)})
}

func (c *comparison) attributeChanges() {
	t := c.tree
	c.countDeltas, c.byteDeltas = makeResident[int64](len(t.objectIDs)), makeResident[int64](len(t.objectIDs))
	for id, o := range c.after.All() {
		if p := t.positions[id]; p != 0 {
			c.countDeltas[p], c.byteDeltas[p] = 1, c.after.getBytesWithoutStack(id)
			c.diff.Count++
			c.diff.Bytes += o.Bytes
		}
	}
	c.diff.After = Total{Count: c.diff.Count, Bytes: c.diff.Bytes}

	// freed holds, for each freed object, the total size of its freed subtree.
	old, parent := c.oldOwners.order[1:], c.oldOwners.parent
	freed := make([]freedTotal, len(parent))
	for _, a := range slices.Backward(old) {
		if c.before.matches[a] == Root {
			freed[a].count++
			freed[a].bytes += c.before.getBytesWithoutStack(a)
			freed[parent[a]].count += freed[a].count
			freed[parent[a]].bytes += freed[a].bytes
		}
	}

	c.attributedTo = make([]ID, len(parent))
	c.releaseRootGroups(freed)
	for a := range c.before.iteratePrefetched(old) {
		bytes := c.before.getBytesWithoutStack(a)
		c.diff.Count--
		c.diff.Bytes -= c.before.Objects[a].Bytes
		if c.attributedTo[a] == noID {
			continue
		}
		to := c.before.matches[a]
		if to == Root {
			to = c.attributedTo[parent[a]]
			if to != noID && freed[a].bytes >= minReleasedBytes && !c.after.Objects[to].isCollection() {
				to = noID
				c.diff.Released = append(c.diff.Released,
					Growth{id: a, ownerPaths: c.oldOwners, Count: -freed[a].count, Bytes: -freed[a].bytes})
			}
		}
		if c.attributedTo[a] = to; to != noID {
			c.countDeltas[t.positions[to]]--
			c.byteDeltas[t.positions[to]] -= bytes
		}
	}
}

// findGrowth partitions the tree, weighted by byte delta instead of size, and lists
// the groups together with stacks.
func (c *comparison) findGrowth(dominators *DominatorTree, stacks Growth) {
	t := c.tree
	c.diff.GrowthBytes = stacks.Bytes
	for p, bytes := range c.byteDeltas {
		if c.isReleased[p] {
			bytes = 0
		} else {
			c.diff.Remainder.Count += c.countDeltas[p]
		}
		t.prefixBytes[p+1] = t.prefixBytes[p] + bytes
	}
	c.diff.GrowthBytes += t.subtreeBytes(0)
	isNew := func(id ID) bool { return c.after.matches[id] == Root }
	s := newPartition(t, c.owners, max(minGrowthBytes, t.subtreeBytes(0)/minSubtreeDivisor), func(p, child uint32) bool {
		// Growth from a new entry of any size is attributed to its collection.
		return t.isSeparateRetainer(p, child) && (!t.objectAt(p).isCollection() || isNew(ID(t.objectIDs[p])) || !isNew(ID(t.objectIDs[child])))
	})

	memberships := s.assignMemberships(dominators)
	stats := s.collectStats(memberships, len(s.groups), Grouping{}, isNew)
	details := s.describeGroups(memberships, stats, func(id ID, isRootGroup bool) int64 {
		switch {
		case isRootGroup && isNew(id):
			return 1
		case isRootGroup:
			return 0
		default: // A new object is matched with Root, which has no entries.
			return c.after.countEntries(id) - c.before.countEntries(c.after.matches[id])
		}
	})
	all, retainers := c.aggregateDeltas(memberships, len(s.groups))
	var growths []Growth
	for i, group := range s.groups {
		h := retainers[i+1]
		classes, sites := h.classes.listGrown(), h.sites.listGrown()
		growth := Growth{
			Path: group.path, Site: group.site, Bytes: group.bytes, Added: h.added, RetainerDetails: details[i],
			Classes: classes[:min(len(classes), maxTotalsPerRetainer)], Sites: sites[:min(len(sites), maxTotalsPerRetainer)],
		}
		growth.Procs = c.after.countProcs(h.added)
		for _, total := range h.classes {
			growth.Count += total.Count
		}
		growths = append(growths, growth)
	}
	if stacks.Bytes > 0 {
		growths = append(growths, stacks)
		all.add("Thread", 0, stacks.Bytes)
	}
	c.diff.Classes = all.listGrown()
	c.diff.DataClasses = c.after.selectDataClasses(c.diff.Classes)
	c.diff.selectRetainers(growths)
}

// coreDataClasses are the common T_DATA classes whose size Ruby reports in full.
var coreDataClasses = []string{"Proc", "Binding", "Method", "UnboundMethod", "Time", "Set", "Enumerator", "Thread::Mutex", "Monitor"}

// selectDataClasses returns [Diff.DataClasses], given the classes that grew.
func (g *Graph) selectDataClasses(grown []Total) []Total {
	isData := map[string]bool{}
	for _, kind := range g.Kinds {
		if kind.Type == snapshot.TData && !slices.Contains(coreDataClasses, kind.Class) {
			isData[kind.Class] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(grown), func(t Total) bool { return t.Count <= 0 || !isData[t.Name] })
}

// countProcs returns the most frequent source locations of the Procs among ids.
func (g *Graph) countProcs(ids []ID) []Total {
	var locations totalsByName
	for _, id := range ids {
		if g.isProc(id) && g.GetDescription(id) != "" {
			locations.add(g.GetDescription(id), 1, g.Objects[id].Bytes)
		}
	}
	totals := locations.listGrown()
	return totals[:min(len(totals), maxTotalsPerRetainer)]
}

// selectRetainers sets d.Retainers to the [MaxRetainers] largest elements of grown,
// and adds more until their total reaches [minCoverage]. It subtracts the selected
// elements from d.Remainder.
func (d *Diff) selectRetainers(grown []Growth) {
	slices.SortStableFunc(grown, func(a, b Growth) int { return cmp.Compare(b.Bytes, a.Bytes) })
	d.Retainers, d.Remainder.Bytes = []Growth{}, d.GrowthBytes
	for _, growth := range grown {
		if len(d.Retainers) >= MaxRetainers && float64(d.GrowthBytes-d.Remainder.Bytes) >= minCoverage*float64(d.GrowthBytes) {
			break
		}
		d.Retainers = append(d.Retainers, growth)
		d.Remainder.Count -= growth.Count
		d.Remainder.Bytes -= growth.Bytes
	}
}

// aggregateDeltas returns the change by class in the whole heap, and the change in
// each group. retainers is indexed by group index plus 1.
func (c *comparison) aggregateDeltas(memberships []membership, groupCount int) (all totalsByName, retainers []retainerDelta) {
	t := c.tree
	retainers = make([]retainerDelta, groupCount+1)
	getContents := func(id ID) *retainerDelta { return &retainers[memberships[id].getGroup()+1] }
	addDelta := func(id ID, class string, count, bytes int64) {
		if !c.isReleased[t.positions[id]] {
			all.add(class, count, bytes)
			getContents(id).classes.add(class, count, bytes)
		}
	}
	sites := c.after.GroupBySite()
	for p := uint32(1); int(p) < len(t.objectIDs); p++ {
		id, o := ID(t.objectIDs[p]), t.objectAt(p)
		// Matched objects have the same class, and most are unchanged.
		if c.after.matches[id] != Root {
			if grown := c.getShallowSizeDelta(id); grown != 0 && !c.isResized[p] {
				addDelta(id, c.after.Class(id), 0, grown)
			}
			continue
		}
		bytes := c.after.getBytesWithoutStack(id)
		addDelta(id, c.after.Class(id), 1, bytes)
		if h := getContents(id); !c.isReleased[p] {
			h.added = append(h.added, id)
			if o.Site != 0 {
				h.sites.add(sites.Names[sites.GroupOf(o)], 1, bytes)
			}
		}
	}
	for a := range c.before.All() {
		if to := c.attributedTo[a]; c.before.matches[a] == Root && to != noID && c.oldOwners.parent[a] != noID {
			addDelta(to, c.before.Class(a), -1, -c.before.getBytesWithoutStack(a))
		}
	}
	return all, retainers
}

// retainerDelta is the change in one retainer.
type retainerDelta struct {
	classes, sites totalsByName
	added          []ID
}

// totalsByName accumulates changes by name. The zero value is ready to use.
type totalsByName map[string]*Total

func (t *totalsByName) add(name string, count, bytes int64) {
	if *t == nil {
		*t = totalsByName{}
	}
	total := (*t)[name]
	if total == nil {
		total = &Total{Name: name}
		(*t)[name] = total
	}
	total.add(count, bytes)
}

// listGrown returns the totals with a positive byte delta, largest first.
func (t totalsByName) listGrown() []Total {
	var grown []Total
	for _, total := range t {
		if total.Bytes > 0 {
			grown = append(grown, *total)
		}
	}
	return SortTotals(grown)
}
