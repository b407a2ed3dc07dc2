package report

import (
	"fmt"
	"strings"

	"gcview/engine/graph"
	"gcview/engine/units"
)

// The limits of the objects below one retainer, which bound the size of a page.
const (
	maxTreeDepth      = 6
	maxTreeChildCount = 5
	// An object is expandable if it retains at least 1/minExpandableDivisor of its
	// retainer, or if it is the largest child of an expandable object.
	minExpandableDivisor = 50
)

// writeTreeRow writes one row of a tree. If writeChildren is not nil, a click on the
// row shows or hides what it writes.
func writeTreeRow(out *strings.Builder, size, count, name string, writeChildren func()) {
	cells := fmt.Sprintf(`<span class="r">%s</span><span class="r">%s</span><span>%s</span>`, size, count, escapeHTML(name))
	if writeChildren == nil {
		out.WriteString(`<div class="leaf">` + cells + "</div>\n")
		return
	}
	out.WriteString("<details><summary>" + cells + "</summary>\n")
	writeChildren()
	out.WriteString("</details>\n")
}

func writeTreeNotes(out *strings.Builder, lines []string) {
	for _, line := range lines {
		out.WriteString("<p>" + escapeHTML(line) + "</p>\n")
	}
}

// writeRetainerTree writes each retainer above its details and, if o.Dominators is set,
// the largest objects that it dominates.
func (o *Objects) writeRetainerTree(out *strings.Builder) {
	out.WriteString("<div class=\"tree\">\n")
	writeTreeRow(out, "retained", "objects", "path", nil)
	for _, retainer := range o.Retainers {
		writeTreeRow(out, units.FormatBytes(retainer.RetainedBytes), units.FormatCount(retainer.Count), graph.FormatRetainer(retainer.Path, retainer.Site), func() {
			writeTreeNotes(out, retainer.FormatContents())
			if o.Dominators == nil {
				return
			}
			tree := objectTreeWriter{o, out, retainer.RetainedBytes / minExpandableDivisor}
			if members := retainer.Objects; len(members) == 1 {
				tree.writeObjects(members[0], o.Dominators.ListChildren(members[0]), 1)
			} else {
				members = append([]graph.ID{}, members...)
				o.Dominators.SortBySize(members)
				tree.writeObjects(graph.Root, members, 1)
			}
		})
	}
	writeTreeRow(out, units.FormatBytes(o.Remainder.Bytes), units.FormatCount(o.Remainder.Count), graph.RemainderLabel, nil)
	out.WriteString("</div>\n")
}

// An objectTreeWriter writes a part of the dominator tree.
type objectTreeWriter struct {
	objects            *Objects
	out                *strings.Builder
	minExpandableBytes int64
}

// writeObjects writes the first of children, which are sorted by descending retained
// size, and one row for the others.
func (w objectTreeWriter) writeObjects(parent graph.ID, children []graph.ID, depth int) {
	g, dominators := w.objects.Graph, w.objects.Dominators
	listed := takeFirst(children, maxTreeChildCount)
	for i, id := range listed {
		name := g.FormatLabel(id)
		if label := g.FindLabel(parent, id); label != graph.NoLabel {
			name = g.Labels.Format(label) + " = " + name
		}
		count, bytes := dominators.RetainedSize(id)
		var writeChildren func()
		if count > 1 && depth < maxTreeDepth && (i == 0 || bytes >= w.minExpandableBytes) {
			writeChildren = func() { w.writeObjects(id, dominators.ListChildren(id), depth+1) }
		}
		writeTreeRow(w.out, units.FormatBytes(bytes), units.FormatCount(count), name, writeChildren)
	}
	var omitted graph.Total
	for _, id := range children[len(listed):] {
		count, bytes := dominators.RetainedSize(id)
		omitted.Count, omitted.Bytes = omitted.Count+count, omitted.Bytes+bytes
	}
	if omitted.Count > 0 {
		writeTreeRow(w.out, units.FormatBytes(omitted.Bytes), units.FormatCount(omitted.Count), "("+units.FormatCount(len(children)-len(listed))+" more)", nil)
	}
}

// writeGrowthTree writes each retainer that grew above its classes, sites and details.
func (d *Diff) writeGrowthTree(out *strings.Builder) {
	writeRow := func(count, bytes int64, name string, writeChildren func()) {
		writeTreeRow(out, units.FormatSigned(bytes, units.FormatBytes), units.FormatSigned(count, units.FormatCount), name, writeChildren)
	}
	out.WriteString("<div class=\"tree\">\n")
	for _, retainer := range d.Retainers {
		writeRow(retainer.Count, retainer.Bytes, graph.FormatRetainer(retainer.Path, retainer.Site), func() {
			for _, class := range retainer.Classes {
				writeRow(class.Count, class.Bytes, "of "+class.Name, nil)
			}
			for _, site := range retainer.Sites {
				writeRow(site.Count, site.Bytes, "from "+site.Name, nil)
			}
			writeTreeNotes(out, retainer.FormatLines(true))
		})
	}
	out.WriteString("</div>\n")
}
