// Package heapsnapshot writes an object graph in V8's heap snapshot format, which the
// Memory panel of Chrome DevTools opens.
//
// The nodes are the root, the reachable objects, and one synthetic node per root
// group. As in V8's snapshots, garbage is omitted. The references that
// [graph.Graph.ComputeDominators] ignores are weak edges, so DevTools computes the
// same retained sizes.
package heapsnapshot

import (
	"bufio"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"

	"gcview/engine/graph"
	"gcview/engine/snapshot"
)

// headerFormat is a format string whose arguments are the node count and the edge
// count. DevTools parses the file as a stream, and requires this order of the
// top-level keys.
const headerFormat = `{"snapshot":{"meta":{"node_fields":["type","name","id","self_size","edge_count"],` +
	`"node_types":[["hidden","array","string","object","code","closure","regexp","number","native","synthetic"],"string","number","number","number"],` +
	`"edge_fields":["type","name_or_index","to_node"],` +
	`"edge_types":[["context","element","property","internal","hidden","shortcut","weak"],"string_or_number","node"]},` +
	`"node_count":%d,"edge_count":%d,"trace_function_count":0},` + "\n"

// nodeFieldCount is the length of node_fields in headerFormat.
const nodeFieldCount = 5

// Indexes into node_types of headerFormat.
const (
	objectNode    = 3
	syntheticNode = 9
)

// Indexes into edge_types of headerFormat.
const (
	contextEdge  = 0
	elementEdge  = 1
	propertyEdge = 2
	internalEdge = 3
	weakEdge     = 6
)

// stackRoots is the name of the root group of objects that are reachable only from
// unnamed stack words.
const stackRoots = "stack words"

type writer struct {
	g            *graph.Graph
	reachability *graph.Reachability
	groups       []graph.RootGroup
	names        *nameTable
	// out retains its first error, which Flush returns.
	out *bufio.Writer
	// separator precedes the next element of the current array.
	separator string
}

// Write streams g to out. The output includes string contents only if g.Previews is
// not nil.
func Write(out io.Writer, g *graph.Graph) error {
	reachability := g.ComputeReachability()
	w := &writer{g: g, reachability: reachability, names: newNameTable(g, reachability.ListObjects()), out: bufio.NewWriterSize(out, 64<<10)}
	w.groups = w.listRootGroups()

	edgeCount := len(w.groups)
	for _, id := range reachability.ListObjects() {
		edgeCount += len(g.References(id))
	}
	for _, group := range w.groups {
		edgeCount += len(group.Objects)
	}
	w.writeText(fmt.Sprintf(headerFormat, w.getGroupNode(len(w.groups)), edgeCount))
	w.writeArray("nodes", w.writeNodes, ",\n")
	w.writeArray("edges", w.writeEdges, ",\n")
	w.writeArray("strings", w.writeStrings, "}\n")
	return w.out.Flush()
}

// listRootGroups returns g.Roots, and the group stackRoots unless that group is
// empty.
func (w *writer) listRootGroups() []graph.RootGroup {
	var targets []graph.ID
	for _, id := range w.reachability.ListObjects() {
		for i, to := range w.g.References(id) {
			if w.reachability.IsIgnored(id, i) && w.reachability.IsStackOnly(to) {
				targets = append(targets, to)
			}
		}
	}
	if len(targets) == 0 {
		return w.g.Roots
	}
	slices.Sort(targets)
	return append(slices.Clip(w.g.Roots), graph.RootGroup{Name: stackRoots, Objects: slices.Compact(targets)})
}

func (w *writer) getObjectNode(id graph.ID) int { return 1 + w.reachability.GetIndex(id) }

func (w *writer) getGroupNode(index int) int { return 1 + len(w.reachability.ListObjects()) + index }

// computeNodeID returns an odd 32-bit ID; synthetic nodes have even IDs. The
// Comparison view matches objects by ID, so the ID depends only on address. IDs
// repeat every 80 GiB of address space.
func computeNodeID(address snapshot.Address) int64 {
	return int64(uint32(address/snapshot.BaseSlotSize)<<1 | 1)
}

func (w *writer) writeNodes() {
	w.writeRow(syntheticNode, w.names.intern(""), 0, 0, int64(len(w.groups)))
	for _, id := range w.reachability.ListObjects() {
		size := min(w.g.Objects[id].Bytes, math.MaxUint32) // DevTools stores node fields in 32 bits.
		w.writeRow(objectNode, w.names.assignNodeNameIndex(id), computeNodeID(w.g.Address(id)), size, int64(len(w.g.References(id))))
	}
	for i, group := range w.groups {
		w.writeRow(syntheticNode, w.names.intern("("+group.Name+")"), int64(2*(i+1)), 0, int64(len(group.Objects)))
	}
}

func (w *writer) writeEdges() {
	for i := range w.groups {
		w.writeEdge(edgeName{elementEdge, int64(i)}, w.getGroupNode(i))
	}
	for _, id := range w.reachability.ListObjects() {
		references := w.g.References(id)
		for i, to := range references {
			label := w.g.GetLabel(id, i)
			if label == graph.NoLabel && i == len(references)-1 && w.hasClassReference(id, to) {
				label = classLabel
			}
			w.writeEdge(w.names.getEdgeName(label, to, w.reachability.IsIgnored(id, i)), w.getObjectNode(to))
		}
	}
	for _, group := range w.groups {
		for i, to := range group.Objects {
			label := graph.NoLabel
			if group.Labels != nil {
				label = group.Labels[i]
			}
			isWeak := group.Name == graph.MachineRoots && !w.reachability.IsStackOnly(to)
			w.writeEdge(w.names.getEdgeName(label, to, isWeak), w.getObjectNode(to))
		}
	}
}

// hasClassReference reports whether last, the last reference of id, is the class of
// id. An internal object, whose class name is in parentheses, may have no class
// reference.
func (w *writer) hasClassReference(id, last graph.ID) bool {
	return w.g.Objects[last].Type == snapshot.TClass && w.g.Class(id)[0] != '('
}

func (w *writer) writeEdge(name edgeName, toNode int) {
	w.writeRow(name.edgeType, name.nameOrIndex, int64(toNode)*nodeFieldCount)
}

func (w *writer) writeStrings() {
	for text := range w.names.listStrings {
		// The only error is invalid UTF-8, which AppendQuote replaces with U+FFFD.
		element, _ := jsontext.AppendQuote(w.startElement(), text)
		_, _ = w.out.Write(element)
	}
}

func (w *writer) writeArray(key string, writeElements func(), suffix string) {
	w.writeText(`"` + key + `":[`)
	w.separator = ""
	writeElements()
	w.writeText("]" + suffix)
}

func (w *writer) writeText(text string) { _, _ = w.out.WriteString(text) }

// startElement returns a buffer that contains w.separator.
func (w *writer) startElement() []byte {
	buffer := append(w.out.AvailableBuffer(), w.separator...)
	w.separator = ",\n"
	return buffer
}

func (w *writer) writeRow(fields ...int64) {
	row := w.startElement()
	for _, field := range fields {
		row = append(strconv.AppendInt(row, field, 10), ',')
	}
	_, _ = w.out.Write(row[:len(row)-1])
}
