package objects

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/units"
	"gcview/keys"
)

// A Heap builds the navigation levels of one dump.
type Heap struct {
	*heap.Analysis
	graph.Structure
	// UntracedMessage is shown instead of the lists that require allocation sites if
	// the dump has no allocation sites.
	UntracedMessage string
	shortestPaths   func() *graph.Paths
}

// NewHeap returns a Heap for the analysis and structure of a dump.
func NewHeap(a *heap.Analysis, s graph.Structure) *Heap {
	return &Heap{a, s, untracedMessage, sync.OnceValue(a.ComputeShortestPaths)}
}

const untracedMessage = "Allocations were not traced. Call ObjectSpace.trace_object_allocations_start early, or use gcview run --dumps."

// NewRootLevel returns the level of the entire heap. If diff is not nil, its first
// list shows the changes in diff.
func (h *Heap) NewRootLevel(title string, diff *graph.Diff) *Level {
	summary, fragmentation := h.FormatOverview(), h.FormatFragmentation()
	l := &Level{Title: title, summary: func(bool) []string { return summary }}
	if diff != nil {
		summary = append(summary, "Since the previous dump: "+diff.FormatOverview())
		if len(diff.Filled) > 0 {
			summary = append(summary, "Grown within its capacity: "+diff.Filled[0].Format())
		}
		changes := slices.Concat(diff.Retainers, diff.Released)
		growth := newList("Growth", "No retainer has grown or shrunk by enough to list.", []string{"size", "objects", "path"}, changes, h.newGrowthRow)
		if len(diff.Retainers) > 0 {
			growth.description = diff.FormatCoverage()
		}
		l.lists = append(l.lists, growth)
	}
	l.lists = append(l.lists,
		newList("Retainers", "No retainer is large enough to list.",
			[]string{"retained", "objects", "path; the remainder is " + units.FormatBytes(h.Remainder.Bytes)}, h.Retainers, h.newRetainerRow),
		h.newObjectList("Tree", "No object is reachable.", h.Dominators.ListChildren(graph.Root)),
		h.addRetentionPaths(h.newTotalsList("Classes", "class", h.Classes, true)),
		h.newTotalsList("Types", "type", h.Types, false),
		h.requireTracing(h.newTotalsList("Sites", "site", h.Lines, true)),
		h.requireTracing(h.newTotalsList("Gems", "gem", h.Gems, true)),
		h.requireTracing(h.newTotalsList("Generations", "GC.count at allocation", h.Generations, false)),
		newList("Duplicates", "No two strings have the same value.",
			[]string{"wasted", "copies", "string; " + keys.ShowValues.Help().Key + " shows or hides its value"}, h.Duplicates, h.newDuplicateRow),
		h.newSparsePageList("Frag. by class", fragmentation, h.SparseRetainersByClass, h.Classes.Grouping),
		h.requireTracing(h.newSparsePageList("Frag. by site", fragmentation, h.SparseRetainersByLine, h.Lines.Grouping)),
	)
	return l
}

// requireTracing returns l, emptied if the dump has no allocation tracing data.
func (h *Heap) requireTracing(l *list) *list {
	if !h.HasAllocationSites() {
		l.rowCount, l.emptyMessage = 0, h.UntracedMessage
	}
	return l
}

func (h *Heap) newRetainerRow(retainer graph.Retainer) Row {
	row := h.newObjectRow(retainer.Objects[0])
	if len(retainer.Objects) > 1 {
		row = h.newGroupRow(retainer.Path, func() []graph.ID { return slices.Clone(retainer.Objects) })
	}
	row.Name, row.numericCells = retainer.Path+formatSharedSuffix(retainer.SharedBytes), []string{units.FormatBytes(retainer.RetainedBytes), units.FormatCount(retainer.Count)}
	row.note = func() string {
		lines := retainer.FormatContents()
		if retainer.Site != "" {
			lines = append(lines, "(allocated at "+shortenSite(retainer.Site)+")")
		}
		return strings.Join(lines, " ")
	}
	return row
}

func formatSharedSuffix(sharedBytes int64) string {
	if sharedBytes == 0 {
		return ""
	}
	return fmt.Sprintf("  (%s shared)", units.FormatBytes(sharedBytes))
}

func (h *Heap) newGrowthRow(g graph.Growth) Row {
	row := h.newGroupRow(g.Path, func() []graph.ID { return slices.Clone(g.Added) })
	row.Name += formatSharedSuffix(g.SharedBytes)
	row.numericCells = []string{units.FormatSigned(g.Bytes, units.FormatBytes), units.FormatSigned(g.Count, units.FormatCount)}
	row.note = func() string {
		const maxClassCount = 4
		var parts []string
		for _, class := range g.Classes[:min(len(g.Classes), maxClassCount)] {
			parts = append(parts, units.FormatSigned(class.Count, units.FormatCount)+" "+class.Name)
		}
		if len(g.Sites) > 0 {
			parts = append(parts, "most from "+shortenSite(g.Sites[0].Name))
		}
		lines := g.FormatLines(true)
		if len(parts) > 0 {
			lines = slices.Insert(lines, 0, strings.Join(parts, ", ")+".")
		}
		return strings.Join(lines, " ")
	}
	return row
}

func (h *Heap) newTotalsList(name, title string, b graph.Breakdown, retained bool) *list {
	titles := []string{"size", "objects", title}
	if retained {
		titles = slices.Insert(titles, 1, "retained")
	}
	return newList(name, "", titles, b.Totals, func(t graph.Total) Row {
		row := h.newGroupRow(t.Name, func() []graph.ID {
			return h.Select(func(_ graph.ID, o *graph.Object) bool { return b.GroupOf(o) == t.Group })
		})
		row.numericCells = []string{units.FormatBytes(t.Bytes), units.FormatCount(t.Count)}
		if retained {
			row.numericCells = slices.Insert(row.numericCells, 1, units.FormatBytes(t.RetainedBytes))
		}
		return row
	})
}

func (h *Heap) newDuplicateRow(d graph.Duplicate) Row {
	name := units.FormatQuantity(d.Length, "byte")
	if d.Site != "" {
		name += " from " + shortenSite(d.Site)
	}
	row := h.newGroupRow(name, func() []graph.ID { return h.FindCopies(d) })
	row.numericCells, row.value = []string{units.FormatBytes(d.WastedBytes), units.FormatCount(d.Count)}, h.formatValue(d.FirstID)
	row.note = func() string { return d.Site }
	return row
}

func (h *Heap) newSparsePageList(name, description string, retainers []graph.SparsePageRetainer, grouping graph.Grouping) *list {
	titles := []string{"pages", "objects", "retaining sparse pages"}
	empty := "No page is sparse."
	if h.LayoutError != nil {
		empty = "Page occupancy is unknown for this heap layout."
	} else if h.Partial {
		empty = "This dump omits older objects, so page occupancy is unknown."
	}
	l := newList(name, empty, titles, retainers, func(k graph.SparsePageRetainer) Row {
		row := h.newGroupRow(k.Name, func() []graph.ID {
			return slices.DeleteFunc(h.Dominators.ListSparsePageObjects(h.Pages), func(id graph.ID) bool { return grouping.GroupOf(&h.Objects[id]) != k.Group })
		})
		row.numericCells = []string{units.FormatCount(k.PageCount), units.FormatCount(k.Count)}
		return row
	})
	l.description = description
	return l
}

// newGroupRow returns a row that opens a list of objects.
func (h *Heap) newGroupRow(name string, objects func() []graph.ID) Row {
	open := func(ids []graph.ID) *Level {
		h.Dominators.SortBySize(ids)
		var bytes int64
		for _, id := range ids {
			bytes += h.Objects[id].Bytes
		}
		summaryLine := fmt.Sprintf("%s in %s.", units.FormatBytes(bytes), units.FormatQuantity(len(ids), "object"))
		return &Level{
			Title: shortenSite(name), summary: func(bool) []string { return []string{summaryLine} },
			lists: []*list{h.newObjectList("Objects", "No object was added.", ids)},
		}
	}
	return Row{Name: shortenSite(name), ListObjects: objects, Open: open, note: func() string { return name }}
}

// shortenSite removes the gem installation directory from site, since it would fill
// the column.
func shortenSite(site string) string {
	if _, inGem, found := strings.CutLast(site, "/gems/"); found {
		return inGem
	}
	return site
}

// formatValue returns the quoted prefix of string id, or "" if it is unknown.
func (h *Heap) formatValue(id graph.ID) string {
	value, ok := h.LookupValue(id)
	switch {
	case !ok:
		return ""
	case int(h.Objects[id].Length) > len(value):
		return strconv.Quote(value) + "..."
	default:
		return strconv.Quote(value)
	}
}
