package objects

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"gcview/engine/graph"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/keys"
)

// NewObjectLevel returns the level of one object.
func (h *Heap) NewObjectLevel(id graph.ID) *Level {
	references := slices.Clone(h.References(id))
	h.Dominators.SortBySize(references)
	referrers := slices.Clone(h.FindReferrers(id))
	h.Dominators.SortBySize(referrers)

	path, pathName := h.shortestPaths().PathTo(id), "Shortest path"
	if len(path) > 0 {
		pathName += " from " + h.FindRootGroupName(path[0])
	}
	summary := h.describeObject(id)
	getLabels := sync.OnceValue(func() map[graph.ID]graph.Label { return h.MapReferenceLabels(id) })
	l := &Level{
		Title: h.FormatLabel(id),
		summary: func(showValues bool) []string {
			switch {
			case h.Objects[id].Type != snapshot.TString:
				return summary
			case showValues:
				return append(slices.Clip(summary), "Value: "+cmp.Or(h.formatValue(id), "unknown: a dump has none for a string that is shared or not ASCII"))
			default:
				return append(slices.Clip(summary), "Value: hidden; "+keys.ShowValues.Help().Key+" shows it")
			}
		},
		lists: []*list{
			h.newObjectList("Retains", "It exclusively retains no other object.", h.Dominators.ListChildren(id)),
			h.newLabelledList("References", "It refers to no object.", slices.Compact(references), func(_ int, to graph.ID) string {
				return h.prefixLabel(getLabels()[to], h.formatName(to))
			}),
			h.newLabelledList("Referrers", "No object refers to it.", referrers, func(_ int, from graph.ID) string {
				if label := h.FindLabel(from, id); label != graph.NoLabel {
					return h.FormatLabel(from) + h.Labels.Format(label)
				}
				return h.formatName(from)
			}),
			h.newLabelledList(pathName, "It is unreachable from any GC root.", path, func(i int, to graph.ID) string {
				if i == 0 {
					return h.formatName(to)
				}
				return h.prefixLabel(h.FindLabel(path[i-1], to), h.formatName(to))
			}),
		},
	}
	l.currentIndex = max(0, slices.IndexFunc(l.lists, func(l *list) bool { return l.rowCount > 0 }))
	return l
}

func (h *Heap) describeObject(id graph.ID) []string {
	o := &h.Objects[id]
	attributes := []string{h.Address(id).String(), o.Type.String(), h.Class(id), units.FormatBytes(o.Bytes)}
	if length := formatLength(o); length != "" {
		attributes = append(attributes, length)
	}
	if o.Flags&graph.Frozen != 0 {
		attributes = append(attributes, "frozen")
	}
	if o.Flags&graph.AgeMask == snapshot.OldAge {
		attributes = append(attributes, "old")
	}
	if count, bytes := h.Dominators.RetainedSize(id); count > 0 {
		attributes = append(attributes, fmt.Sprintf("retains %s in %s", units.FormatBytes(bytes), units.FormatQuantity(count, "object")))
	}

	summary := []string{strings.Join(attributes, "  "), "Retained by: " + h.Owners.Describe(id)}
	if site := h.Sites[o.Site]; o.Site != 0 {
		text := fmt.Sprintf("Allocated after GC %d at %s", o.Generation, site)
		if site.Method != "" {
			text += ", in " + site.Method
		}
		summary = append(summary, text)
	}
	return summary
}

// formatLength formats the element count of an array or hash. It returns "" for
// other types.
func formatLength(o *graph.Object) string {
	if o.Type != snapshot.TArray && o.Type != snapshot.THash {
		return ""
	}
	return "size " + units.FormatCount(int64(o.Length))
}

func (h *Heap) newObjectList(name, emptyMessage string, ids []graph.ID) *list {
	l := newList(name, emptyMessage, []string{"retained", "objects", "size", "address", "object"}, ids, h.newObjectRow)
	l.rowName = func(i int) string { return h.formatName(ids[i]) }
	return l
}

// newLabelledList is like newObjectList, but formats each row name with
// formatRowName.
func (h *Heap) newLabelledList(name, emptyMessage string, ids []graph.ID, formatRowName func(index int, id graph.ID) string) *list {
	l := h.newObjectList(name, emptyMessage, ids)
	l.rowName = func(i int) string { return formatRowName(i, ids[i]) }
	l.buildRow = func(i int) Row {
		row := h.newObjectRow(ids[i])
		row.Name = l.rowName(i)
		return row
	}
	return l
}

// prefixLabel joins the label of a reference and the name of its target.
func (h *Heap) prefixLabel(label graph.Label, target string) string {
	if label == graph.NoLabel {
		return target
	}
	return h.Labels.Format(label) + " = " + target
}

func (h *Heap) formatName(id graph.ID) string {
	if length := formatLength(&h.Objects[id]); length != "" {
		return h.FormatLabel(id) + " " + length
	}
	return h.FormatLabel(id)
}

func (h *Heap) newObjectRow(id graph.ID) Row {
	o := &h.Objects[id]
	numbers := []string{"garbage", "", units.FormatBytes(o.Bytes), h.Address(id).String()}
	if count, bytes := h.Dominators.RetainedSize(id); count > 0 {
		numbers[0], numbers[1] = units.FormatBytes(bytes), units.FormatCount(count)
	}
	return Row{
		Name: h.formatName(id), numericCells: numbers, value: h.formatValue(id),
		ListObjects: func() []graph.ID { return h.Dominators.ListSubtree(id) },
		Open:        func([]graph.ID) *Level { return h.NewObjectLevel(id) },
		note: func() string {
			if site := h.FormatSite(id); site != "" {
				return "allocated at " + site
			}
			return ""
		},
	}
}
