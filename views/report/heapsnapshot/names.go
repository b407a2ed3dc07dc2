package heapsnapshot

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"gcview/engine/graph"
	"gcview/engine/snapshot"
)

// classLabel is the sentinel label of the reference to an object's class, which is
// unlabelled in the graph. The value exceeds the size of any label table.
const classLabel graph.Label = math.MaxInt32

// An edgeName holds the type and name_or_index fields of an edge.
type edgeName struct{ edgeType, nameOrIndex int64 }

// A nameTable assigns the indexes of the strings array. The array starts with one
// name for each object that has a name suffix; those names are formatted as they
// are written, and never stored. The interned strings follow.
//
// The Summary view groups nodes by name, except that it puts "<Proc app.rb:12>" in
// the group "<Proc>". The name of every instance of a class is therefore in angle
// brackets if any instance has a name suffix.
type nameTable struct {
	g       *graph.Graph
	objects []graph.ID
	// isBracketed holds the classes whose node names are in angle brackets.
	isBracketed map[string]bool
	// kindNames is indexed by [graph.Object.Kind], and is -1 for a kind without a node.
	kindNames []int64
	edgeNames map[graph.Label]edgeName

	suffixedNameCount, nextSuffixedNameIndex int64
	internedStrings                          []string
	indexes                                  map[string]int64
}

func newNameTable(g *graph.Graph, objects []graph.ID) *nameTable {
	t := &nameTable{
		g: g, objects: objects, edgeNames: map[graph.Label]edgeName{}, indexes: map[string]int64{},
		// DevTools would split a group named "Object" by property names, as in JavaScript.
		isBracketed: map[string]bool{"Object": true},
	}
	for _, id := range objects {
		if t.hasNameSuffix(id) {
			t.isBracketed[g.Class(id)] = true
			t.suffixedNameCount++
		}
	}
	// The order of g.Kinds depends on goroutine scheduling, and that of objects does not.
	t.kindNames = slices.Repeat([]int64{-1}, len(g.Kinds))
	for _, id := range objects {
		if kind := g.Objects[id].Kind; t.kindNames[kind] < 0 {
			t.kindNames[kind] = t.intern(t.formatNodeName(g.Class(id), ""))
		}
	}
	t.edgeNames[classLabel] = edgeName{internalEdge, t.intern("class")}
	t.edgeNames[graph.NoLabel] = edgeName{internalEdge, t.intern("(unnamed)")}
	return t
}

func (t *nameTable) intern(text string) int64 {
	index, ok := t.indexes[text]
	if !ok {
		index = t.suffixedNameCount + int64(len(t.internedStrings))
		t.internedStrings, t.indexes[text] = append(t.internedStrings, text), index
	}
	return index
}

// getNameSuffix returns the name of a module, the description of a Proc or Thread, the
// quoted value of a String, or "".
func (t *nameTable) getNameSuffix(id graph.ID) string {
	switch t.g.Objects[id].Type {
	case snapshot.TClass, snapshot.TModule:
		return t.g.Modules[id]
	case snapshot.TString:
		if t.g.Previews == nil {
			return ""
		}
		if value, ok := t.g.LookupValue(id); ok {
			return strconv.Quote(value)
		}
		return ""
	default:
		return t.g.GetDescription(id)
	}
}

func (t *nameTable) hasNameSuffix(id graph.ID) bool { return t.getNameSuffix(id) != "" }

func (t *nameTable) formatNodeName(class, suffix string) string {
	if !t.isBracketed[class] {
		return class
	}
	// The group name ends at the first ASCII space.
	name := "<" + strings.ReplaceAll(class, " ", "\u00a0")
	if suffix != "" {
		name += " " + suffix
	}
	return name + ">"
}

// assignNodeNameIndex returns the index of the name of id in the strings array. It
// must be called once for each of t.objects, in order.
func (t *nameTable) assignNodeNameIndex(id graph.ID) int64 {
	if !t.hasNameSuffix(id) {
		return t.kindNames[t.g.Objects[id].Kind]
	}
	t.nextSuffixedNameIndex++
	return t.nextSuffixedNameIndex - 1
}

// getEdgeName returns the name of a reference to the object to.
func (t *nameTable) getEdgeName(label graph.Label, to graph.ID, isWeak bool) edgeName {
	index, isIndex := label.Index()
	switch {
	case isIndex && isWeak: // The name of a weak edge must be a string.
		return edgeName{weakEdge, t.intern(strconv.Itoa(index))}
	case isIndex:
		return edgeName{elementEdge, int64(index)}
	}
	name, ok := t.edgeNames[label]
	if !ok {
		edgeType, text := parseLabel(t.g.Labels.Format(label))
		name = edgeName{edgeType, t.intern(text)}
		t.edgeNames[label] = name
	}
	// In an unlabelled graph, the edge is named after the target's constant, variable
	// or VM table.
	if label == graph.NoLabel && t.g.EdgeLabels == nil {
		if text := cmp.Or(t.g.Names[to], t.g.VMTables[to]); text != "" {
			name.nameOrIndex = t.intern("(to " + text + ")")
		}
	}
	if isWeak {
		name.edgeType = weakEdge
	}
	return name
}

// parseLabel converts the text of a [graph.Label] to an edge type and name.
func parseLabel(text string) (edgeType int64, name string) {
	if variable, ok := strings.CutPrefix(text, ".{local "); ok {
		return contextEdge, strings.TrimSuffix(variable, "}")
	}
	if description, ok := strings.CutPrefix(text, ".{"); ok {
		return internalEdge, strings.TrimSuffix(description, "}")
	}
	return propertyEdge, strings.TrimPrefix(text, ".")
}

// listStrings yields the strings array.
func (t *nameTable) listStrings(yield func(string) bool) {
	for _, id := range t.objects {
		if suffix := t.getNameSuffix(id); suffix != "" && !yield(t.formatNodeName(t.g.Class(id), suffix)) {
			return
		}
	}
	for _, text := range t.internedStrings {
		if !yield(text) {
			return
		}
	}
}
