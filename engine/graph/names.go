package graph

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// nameLabelledObjects adds to g.Names the objects that constants and global
// variables reference.
func (g *Graph) nameLabelledObjects() {
	if g.EdgeLabels == nil {
		return
	}
	addName := func(id ID, name string) {
		if g.lookupName(id) == "" {
			g.Names[id] = name
		}
	}
	modules := g.findDefinedModules()
	for _, module := range slices.SortedFunc(maps.Keys(modules), func(a, b ID) int {
		return cmp.Or(strings.Compare(modules[a], modules[b]), cmp.Compare(a, b))
	}) {
		for i, id := range g.References(module) {
			if text := g.Labels.Format(g.GetLabel(module, i)); strings.HasPrefix(text, "::") {
				addName(id, strings.TrimPrefix(modules[module]+text, "Object::"))
			}
		}
	}
	for _, group := range g.Roots {
		for i, label := range group.Labels {
			if text := g.Labels.Format(label); strings.HasPrefix(text, "$") {
				addName(group.Objects[i], text)
			}
		}
	}
}

// listLabels returns the labels of the references of id, or nil if g.EdgeLabels is
// nil.
func (g *Graph) listLabels(id ID) []Label {
	if g.EdgeLabels == nil {
		return nil
	}
	return g.EdgeLabels[g.FirstEdge[id]:g.FirstEdge[id+1]]
}

// FindLabel returns the label of the reference between from and to. If there are
// several references, the order of precedence is a name, NoLabel, then a stack
// label.
func (g *Graph) FindLabel(from, to ID) Label {
	best, isFound := NoLabel, false
	references := g.References(from)
	for i, label := range g.listLabels(from) {
		if references[i] == to && (!isFound || label.isPreferredTo(best)) {
			best, isFound = label, true
		}
	}
	return best
}

// MapReferenceLabels returns a label for each object that id references by name.
func (g *Graph) MapReferenceLabels(id ID) map[ID]Label {
	labels, references := map[ID]Label{}, g.References(id)
	for i, label := range slices.Backward(g.listLabels(id)) {
		if label != NoLabel && (!label.isStack() || labels[references[i]] == NoLabel) {
			labels[references[i]] = label
		}
	}
	return labels
}
