package report

import (
	"encoding/json/jsontext"
	"slices"
	"strconv"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/units"
)

// The maximum row counts of a table in the text report, and of the unbounded lists
// in JSON.
const (
	maxTextRows = 10
	maxJSONRows = 100
)

// tracerClass is the pseudo-class of the allocation tracer's table in JSON, so that
// the class sizes sum to the dump's original total.
const tracerClass = "(allocation tracer's table)"

// Objects describes the contents of a heap dump.
type Objects struct {
	*heap.Analysis
	// Dominators may be nil. Only HTML uses it.
	Dominators *graph.DominatorTree
}

// MarshalJSONTo writes every class, type, gem and generation, and the largest
// entries of the other lists.
func (o *Objects) MarshalJSONTo(out *jsontext.Encoder) error {
	classes := o.Classes.Totals
	members := jsonObject{{"count", o.Len()}, {"bytes", o.Bytes + o.TracerBytes}}
	if o.TracerBytes > 0 {
		classes = append(slices.Clip(classes), graph.Total{Name: tracerClass, Bytes: o.TracerBytes})
		members = append(members, jsonMember{"tracer_bytes", o.TracerBytes})
	}
	if o.IsApproximate {
		members = append(members, jsonMember{"approximate", true})
	}
	if !o.Partial {
		members = append(members, jsonMember{"unreachable", o.Garbage.Count}, jsonMember{"unreachable_bytes", o.Garbage.Bytes})
	}
	members = append(members, o.buildPageMembers()...)
	return append(members,
		jsonMember{"holders", o.Retainers},
		jsonMember{"remainder", o.Remainder},
		jsonMember{"classes", classes},
		jsonMember{"types", o.Types.Totals},
		jsonMember{"sites", takeFirst(o.Lines.Totals, maxJSONRows)},
		jsonMember{"gems", o.Gems.Totals},
		jsonMember{"generations", o.Generations.Totals},
		jsonMember{"duplicate_bytes", o.DuplicateBytes},
		jsonMember{"duplicates", takeFirst(o.Duplicates, maxJSONRows)},
	).MarshalJSONTo(out)
}

func takeFirst[T any](list []T, n int) []T { return list[:min(len(list), n)] }

// addTruncatedTable adds a table of the first maxTextRows items below a row of
// titles, followed by the number of omitted items. All columns except the last are
// numeric.
func (p *document) addTruncatedTable[T any](titles []string, items []T, row func(T) []string) {
	rows := [][]string{titles}
	for _, item := range takeFirst(items, maxTextRows) {
		rows = append(rows, row(item))
	}
	p.addTable(string(slices.Repeat([]byte("r"), len(titles)-1))+"l", rows)
	if omittedCount := len(items) - maxTextRows; omittedCount > 0 {
		p.addParagraph("and %s more", units.FormatCount(omittedCount))
	}
}

func (o *Objects) addSections(p *document) {
	p.addHeading("Objects")
	for _, line := range o.FormatOverview() {
		p.addParagraph("%s", line)
	}

	o.writeRetainers(p)
	addRetainedTable(p, "Classes", "class", o.Classes.Totals)
	p.addHeading("Types")
	addTotalsTable(p, "type", o.Types.Totals)
	if o.HasAllocationSites() {
		addRetainedTable(p, "Allocation sites", "site", o.Lines.Totals)
		addRetainedTable(p, "Gems", "gem", o.Gems.Totals)
		p.addHeading("Generations")
		addTotalsTable(p, "GC.count at allocation", graph.SortTotals(slices.Clone(o.Generations.Totals)))
	} else {
		p.addHeading("Allocation sites")
		p.addParagraph("Unknown: call ObjectSpace.trace_object_allocations_start early, or use gcview run --dumps.")
	}
	o.addDuplicatesSection(p)
	o.addFragmentationSection(p)
}

func (o *Objects) writeRetainers(p *document) {
	if len(o.Retainers) == 0 {
		return
	}
	p.addHeading("Retainers")
	rows := [][]string{{"retained", "objects", "path"}}
	for _, h := range o.Retainers {
		rows = append(rows, []string{units.FormatBytes(h.RetainedBytes), units.FormatCount(h.Count), graph.FormatRetainer(h.Path, h.Site)})
		rows = appendDetailRows(rows, h.FormatContents())
	}
	rows = append(rows, []string{units.FormatBytes(o.Remainder.Bytes), units.FormatCount(o.Remainder.Count), graph.RemainderLabel})
	p.addAlternatives(func() { p.addTable("rrl", rows) }, o.writeRetainerTree)
}

// appendDetailRows adds lines, indented, to the last of three columns.
func appendDetailRows(rows [][]string, lines []string) [][]string {
	for _, line := range lines {
		rows = append(rows, []string{"", "", "  " + line})
	}
	return rows
}

func addTotalsTable(p *document, name string, totals []graph.Total) {
	p.addTruncatedTable([]string{"size", "objects", name}, totals, func(t graph.Total) []string {
		return []string{units.FormatBytes(t.Bytes), units.FormatCount(t.Count), t.Name}
	})
}

func addRetainedTable(p *document, title, name string, totals []graph.Total) {
	p.addHeading(title)
	p.addTruncatedTable([]string{"size", "retained", "objects", name}, totals, func(t graph.Total) []string {
		return []string{units.FormatBytes(t.Bytes), units.FormatBytes(t.RetainedBytes), units.FormatCount(t.Count), t.Name}
	})
}

func (o *Objects) addDuplicatesSection(p *document) {
	if len(o.Duplicates) == 0 {
		return
	}
	p.addHeading("Duplicate strings")
	p.addParagraph("Copies waste %s.", units.FormatBytes(o.DuplicateBytes))
	if o.Previews == nil {
		p.addParagraph("Values may contain secrets, and are hidden without --values.")
	}
	p.addTruncatedTable([]string{"wasted", "copies", "length", "string"}, takeFirst(o.Duplicates, maxTextRows), func(d graph.Duplicate) []string {
		description := "(hidden)"
		if d.Value != nil {
			description = strconv.Quote(*d.Value)
		}
		if d.Site != "" {
			description += " from " + d.Site
		}
		return []string{units.FormatBytes(d.WastedBytes), units.FormatCount(d.Count), units.FormatCount(d.Length), description}
	})
}

func (o *Objects) addFragmentationSection(p *document) {
	p.addHeading("Fragmentation")
	p.addParagraph("%s", o.FormatFragmentation())
	if o.ReclaimableRange != nil && o.ReclaimableRange.Max > 0 {
		p.addParagraph("By default Ruby releases empty pages only while over 65%% of slots are free.")
	}
	if o.Pages.SparseCount == 0 {
		return
	}
	row := func(k graph.SparsePageRetainer) []string {
		return []string{units.FormatCount(k.PageCount), units.FormatCount(k.Count), k.Name}
	}
	p.addTruncatedTable([]string{"pages", "objects", "retained by class"}, o.SparseRetainersByClass, row)
	if o.HasAllocationSites() {
		p.addTruncatedTable([]string{"pages", "objects", "retained by site"}, o.SparseRetainersByLine, row)
	}
}
