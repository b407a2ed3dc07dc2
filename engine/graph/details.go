package graph

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// RetainerDetails holds the attributes of a retainer other than its size. In a
// diff, each value includes only the added objects.
type RetainerDetails struct {
	// Objects holds the retainer, or each member if it is a group.
	Objects []ID `json:"-"`
	// InstanceCount is the number of objects with the same path and site, or 0 if there
	// is only one.
	InstanceCount int64 `json:"instances,omitzero"`
	// EntryCount is the length of an Array, a Hash or a root group.
	EntryCount int64 `json:"entries,omitzero"`
	// SharedBytes and SharedCount are the size and number of the objects that the
	// retainer references but does not dominate. SharedWith lists the other retainers
	// of those objects.
	SharedBytes int64    `json:"shared,omitzero"`
	SharedCount int64    `json:"shared_count,omitzero"`
	SharedWith  []string `json:"shared_with,omitempty"`
	// Procs counts the Procs by source location. For a [Growth] it counts only new ones.
	Procs []Total `json:"procs,omitempty"`
	// Notes describes how the VM manages the retained memory, one sentence per element.
	Notes []string `json:"notes,omitempty"`
}

// FormatLines returns the details as lines of text. isGrowth is true if d belongs
// to a [Growth].
func (d *RetainerDetails) FormatLines(isGrowth bool) []string {
	var lines []string
	if d.InstanceCount > 0 {
		lines = append(lines, fmt.Sprintf("Total of %s retainers with this path.", units.FormatCount(d.InstanceCount)))
	}
	if d.EntryCount != 0 && isGrowth {
		lines = append(lines, fmt.Sprintf("Entries: %s.", units.FormatSigned(d.EntryCount, units.FormatCount)))
	}
	if d.SharedBytes > 0 {
		shared := fmt.Sprintf("Shares %s in %s with", units.FormatBytes(d.SharedBytes), units.FormatQuantity(d.SharedCount, "object"))
		if len(d.SharedWith) == 0 {
			lines = append(lines, shared+" other retainers.")
		} else {
			lines = append(lines, shared+":")
		}
		for _, path := range d.SharedWith {
			lines = append(lines, "- "+path)
		}
	}
	const locationCount = 3
	noun := "Proc"
	if isGrowth {
		noun = "new Proc"
	}
	for _, total := range d.Procs[:min(len(d.Procs), locationCount)] {
		lines = append(lines, fmt.Sprintf("%s defined at %s.", units.FormatQuantity(total.Count, noun), total.Name))
	}
	return append(lines, d.Notes...)
}

// FormatRetainer joins a path and the allocation site of its last object, if known.
func FormatRetainer(path, site string) string {
	if site == "" {
		return path
	}
	return path + " (allocated at " + site + ")"
}

// A membership is 0 for an object in no group. Otherwise it is the group's index
// plus 1, shifted left by one bit. The low bit is set if the object is shared.
type membership uint32

func (m membership) getGroup() int  { return int(m>>1) - 1 }
func (m membership) isShared() bool { return m&1 != 0 }

// assignMemberships returns the membership of each object, indexed by ID.
func (s *partition) assignMemberships(dominators *DominatorTree) []membership {
	t, g := s.tree, s.tree.g
	memberships := makeResident[membership](len(g.Objects))
	for span := range s.listSpans() {
		top := ID(t.objectIDs[span.subtreeRoot])
		// The method caches of other classes also reference a module's code, but the cache
		// entries do not outlive the module's methods. The subtree of the current method
		// ends at position codeEnd.
		isModule, code, codeEnd := g.Objects[top].isModule(), Root, uint32(0)
		for p := span.start; p < span.end; p++ {
			id := ID(t.objectIDs[p])
			if isModule && p >= codeEnd && g.Objects[id].Type == snapshot.TImemo && g.Class(s.owners.parent[id]) == methodEntryClass {
				code, codeEnd = id, p+t.subtreeCounts[p]
			}
			switch m := membership(span.group+1) << 1; {
			case dominators.Contains(top, id) || p < codeEnd && dominators.Contains(code, id):
				memberships[id] = m
			case dominators.IsReachable(id):
				memberships[id] = m | 1
			}
		}
	}
	return memberships
}

// groupStats holds the totals of the selected objects of one group.
type groupStats struct {
	total, shared Total
	// byClass is indexed by the groups of the classes passed to collectStats.
	byClass []Total
	// methodCount counts method definitions, and cachedMethodCount counts cached copies
	// of method entries.
	methodCount, cachedMethodCount int64
	// sliceCount is the number of strings and arrays that point into a shared buffer.
	// sliceParents is the total of the objects that own those buffers.
	sliceCount   int64
	sliceParents Total
	procs        []ID
}

// collectStats returns the stats of the first groupCount groups, over the objects
// for which isSelected is true. If classes is the zero value, byClass is empty.
func (s *partition) collectStats(memberships []membership, groupCount int, classes Grouping, isSelected func(ID) bool) []groupStats {
	g := s.tree.g
	stats := make([]groupStats, groupCount)
	for i := range stats {
		stats[i].byClass = make([]Total, len(classes.Names))
	}
	for id, o := range g.All() {
		m := memberships[id]
		if m == 0 || m.getGroup() >= groupCount || !isSelected(id) {
			continue
		}
		st, bytes := &stats[m.getGroup()], g.getBytesWithoutStack(id)
		st.total.add(1, bytes)
		if classes.Names != nil {
			st.byClass[classes.GroupOf(o)].add(1, bytes)
		}
		if m.isShared() {
			st.shared.add(1, bytes)
		}
		switch {
		case o.Flags&SharesBuffer != 0:
			s.addSlice(st, id)
		case o.Type == snapshot.TData && g.isProc(id):
			st.procs = append(st.procs, id)
		case o.Type == snapshot.TImemo && g.Class(id) == methodEntryClass:
			if _, ok := g.getMethodOwner(id); ok {
				st.methodCount++
			} else {
				st.cachedMethodCount++
			}
		}
	}
	return stats
}

// addSlice counts id, a String or Array that points into its parent's buffer. The
// length of such a String is unknown, but an Array is counted only if it uses less
// than half of the buffer.
func (s *partition) addSlice(st *groupStats, id ID) {
	g, o := s.tree.g, &s.tree.g.Objects[id]
	for _, parent := range g.References(id) {
		buffer := &g.Objects[parent]
		if buffer.Type != o.Type || o.Type == snapshot.TArray && 2*int(o.Length) >= cmp.Or(len(g.References(parent)), int(buffer.Length)) {
			continue
		}
		st.sliceCount++
		if s.owners.parent[parent] == id {
			st.sliceParents.add(1, s.tree.subtreeBytes(s.tree.positions[parent]))
		}
		return
	}
}

// listClasses returns the largest classes.
func (st *groupStats) listClasses(classes Grouping) []Total {
	for i, name := range classes.Names {
		st.byClass[i].Name = name
	}
	ranked := SortTotals(st.byClass)
	return slices.Clone(ranked[:min(len(ranked), maxTotalsPerRetainer)])
}

// formatNotes returns [RetainerDetails.Notes].
func (st *groupStats) formatNotes(group *retainerGroup, entryCount int64) []string {
	// Any group contains a few methods. A method count is reported only if it can
	// account for group.bytes.
	const minMethodCount, maxBytesPerMethod = 100, 16 << 10
	isSignificant := func(count int64) bool { return count >= minMethodCount && count*maxBytesPerMethod >= group.bytes }
	var notes []string
	switch {
	case group.path == symbolTableLabel && entryCount > 0:
		notes = append(notes, units.FormatQuantity(entryCount, "symbol")+". Ruby never frees a symbol that has named a method, variable or constant.")
	case group.path == formatRootGroup(FinalizerRoots):
		notes = append(notes, "A finalizer that references its own object prevents that object's collection.")
	case strings.HasPrefix(group.path, formatRootGroup(MachineRoots)) || strings.Contains(group.path, predefinedLabels[LabelMachineStack]):
		notes = append(notes, "Only the machine stack references it: a running C function, or a stale pointer.")
	case isSignificant(st.methodCount):
		notes = append(notes, units.FormatQuantity(st.methodCount, "method")+" defined here.")
	case isSignificant(st.cachedMethodCount):
		notes = append(notes, fmt.Sprintf("Method cache entries for %s defined elsewhere.", units.FormatQuantity(st.cachedMethodCount, "method")))
	}
	if 2*st.sliceParents.Bytes > group.bytes {
		notes = append(notes, fmt.Sprintf("Shared buffers: %s of %s, kept alive by %s. To free a parent, copy with + \"\" or + [], not dup.",
			units.FormatBytes(st.sliceParents.Bytes), units.FormatQuantity(st.sliceParents.Count, "hidden parent"), units.FormatQuantity(st.sliceCount, "slice")))
	}
	return notes
}

// describeGroups returns the details of the first len(stats) groups. getEntries
// returns an object's contribution to [RetainerDetails.EntryCount].
func (s *partition) describeGroups(memberships []membership, stats []groupStats, getEntries func(id ID, isRootGroup bool) int64) []RetainerDetails {
	details := make([]RetainerDetails, len(stats))
	for i := range details {
		d, group, st := &details[i], s.groups[i], &stats[i]
		d.Objects = s.getObjects(group)
		for _, id := range d.Objects {
			d.EntryCount += getEntries(id, group.isRootGroup && group.path != symbolTableLabel)
		}
		if len(d.Objects) > 1 && !group.isRootGroup && group.path != symbolTableLabel {
			d.InstanceCount = int64(len(d.Objects))
		}
		d.Notes = st.formatNotes(group, d.EntryCount)
		// Nearly every retainer shares a few strings and classes.
		const minSharedDivisor = 10
		if st.shared.Bytes >= max(s.minBytes, group.bytes/minSharedDivisor) {
			d.SharedBytes, d.SharedCount = st.shared.Bytes, st.shared.Count
		}
	}
	if slices.ContainsFunc(details, func(d RetainerDetails) bool { return d.SharedBytes > 0 }) {
		s.findCoRetainers(memberships, details)
	}
	return details
}

// countEntries returns the length of an Array, Hash or the symbol table, and otherwise 0.
func (g *Graph) countEntries(id ID) (count int64) {
	switch o := &g.Objects[id]; {
	case !o.isCollection():
	case g.VMTables[id] == symbolTableLabel:
		for _, chunk := range g.References(id) {
			count += int64(g.Objects[chunk].Length) / elementsPerSymbol
		}
	default:
		count = int64(o.Length)
	}
	return count
}
