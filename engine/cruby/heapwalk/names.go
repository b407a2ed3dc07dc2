package heapwalk

import (
	"fmt"
	"strconv"
	"strings"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A labelFormat selects the syntax in which a label shows the name of an ID.
type labelFormat uint8

const (
	variableFormat labelFormat = iota
	constantFormat
	memberFormat
	globalFormat
	symbolKeyFormat
	localFormat
	fiberLocalFormat
)

// Limits on name lengths and on the number of entries searched for a name.
const (
	maxTypeNameLength = 256
	maxPathLength     = 4096
	maxAncestorCount  = 256
	maxLocalCount     = 1 << 16
)

// nameCaches contains the names that one worker has read.
type nameCaches struct {
	// idLabels is keyed by serial<<8 | format.
	idLabels map[uint64]graph.Label
	// recentKeys is a direct-mapped cache of labels by hash key.
	recentKeys [1021]reference
	keyLabels  map[literalKey]graph.Label
	// memberLabels is keyed by class; localLabels and sourceLocations by iseq.
	memberLabels, localLabels map[proc.Address][]graph.Label
	sourceLocations           map[proc.Address]string

	defaultLabel, selfLabel graph.Label
}

func newNameCaches(labels *graph.LabelTable) nameCaches {
	return nameCaches{
		idLabels: map[uint64]graph.Label{}, keyLabels: map[literalKey]graph.Label{},
		memberLabels: map[proc.Address][]graph.Label{}, localLabels: map[proc.Address][]graph.Label{},
		sourceLocations: map[proc.Address]string{},
		defaultLabel:    labels.Intern(".default"), selfLabel: labels.Intern(".{self}"),
	}
}

// getOrRead returns cache[key], and calls read to set it if it is missing. A failure
// of read leaves d.Err unchanged.
func getOrRead[K comparable, V any](d *object.Decoder, cache map[K]V, key K, read func() V) V {
	value, ok := cache[key]
	if !ok {
		d.TryReads(func() { value = read() })
		cache[key] = value
	}
	return value
}

// getIDLabel returns the label in format for the ID with the serial number serial.
// An internal ID has no name, and therefore no label.
func (w *worker) getIDLabel(format labelFormat, serial uint64) graph.Label {
	return getOrRead(w.decoder, w.idLabels, serial<<8|uint64(format), func() graph.Label {
		if name := w.decoder.ReadSerialName(serial); w.decoder.Err == nil {
			return w.labels.Intern(formatLabel(format, name))
		}
		return graph.NoLabel
	})
}

func formatLabel(format labelFormat, name string) string {
	switch {
	case format == constantFormat:
		return "::" + name
	case format == globalFormat:
		return name
	case format == symbolKeyFormat:
		return "[" + formatSymbol(name) + "]"
	case format == localFormat:
		return ".{local " + name + "}"
	case format == fiberLocalFormat:
		return ".{thread-local " + formatSymbol(name) + "}"
	case format == memberFormat || strings.HasPrefix(name, "@"):
		return "." + name
	case name == "locals": // the Hash that Thread#thread_variable_get reads
		return ".{thread variables}"
	default: // an instance variable that is accessible only from C
		return ".{" + name + "}"
	}
}

func formatSymbol(name string) string {
	if unquotedSymbolPattern.MatchString(name) {
		return ":" + name
	}
	return ":" + strconv.Quote(name)
}

// getMemberLabels returns the labels of the members of a Struct of class.
func (w *worker) getMemberLabels(class proc.Address) []graph.Label {
	d := w.decoder
	return getOrRead(d, w.memberLabels, class, func() (labels []graph.Label) {
		members, ok := w.findObject(w.findInheritedVariable(class, "__members__"))
		if !ok || members.Type() != snapshot.TArray {
			return nil
		}
		for _, symbol := range d.Words(members, d.LocateArray(members)) {
			label := graph.NoLabel
			if id, isStatic := object.GetStaticSymbolID(symbol); isStatic {
				label = w.getIDLabel(memberFormat, d.GetSerial(id))
			} else if name := d.ReadText(d.ReadObject(symbol).Pointer(layout.SymbolString)); d.Err == nil {
				label = w.labels.Intern(formatLabel(memberFormat, name))
			}
			labels = append(labels, label)
		}
		return labels
	})
}

// findInheritedVariable returns the value of the hidden instance variable name in
// class or in the nearest ancestor that defines it, or 0.
func (w *worker) findInheritedVariable(class proc.Address, name string) proc.Address {
	for range maxAncestorCount {
		o, ok := w.findObject(class)
		if !ok {
			break
		}
		if o.Type() == snapshot.TClass {
			ids, values, _ := w.listVariables(class) // After an error the search continues.
			for i, id := range ids {
				if w.decoder.IsID(uint64(id), name) {
					return values[i]
				}
			}
		}
		class = w.decoder.ReadPointer(class.Add(w.decoder.Layout.Class.Superclass))
	}
	return 0
}

// readIseqBody returns the start of the rb_iseq_constant_body of the iseq at address.
func (w *worker) readIseqBody(address proc.Address) proc.Struct {
	d := w.decoder
	iseq := d.ReadObject(address)
	d.Expect(iseq.IsImemo(layout.ImemoIseq))
	return d.Read(iseq.Pointer(layout.IseqBody), d.Layout.LocalTableSize+4)
}

// getLocalLabels returns the labels of the local variables of the iseq at address.
func (w *worker) getLocalLabels(address proc.Address) []graph.Label {
	d := w.decoder
	return getOrRead(d, w.localLabels, address, func() (labels []graph.Label) {
		body := w.readIseqBody(address)
		table := object.Buffer{Start: body.Pointer(d.Layout.LocalTable), Length: uint64(body.Uint32(d.Layout.LocalTableSize))}
		d.Expect(table.Length <= maxLocalCount)
		for _, id := range d.Words(object.Object{}, table) {
			labels = append(labels, w.getIDLabel(localFormat, d.GetSerial(uint64(id))))
		}
		return labels
	})
}

// getSourceLocation returns "path:line" of the iseq at address, or "".
func (w *worker) getSourceLocation(address proc.Address) string {
	d := w.decoder
	return getOrRead(d, w.sourceLocations, address, func() string {
		body := w.readIseqBody(address)
		line := int32(body.Uint32(layout.BodyFirstLine))
		if d.Layout.HasFixnumLine {
			line >>= 1
		}
		if path := d.ReadPath(body.Pointer(layout.BodyPath)); d.Err == nil {
			return fmt.Sprintf("%s:%d", path, line)
		}
		return ""
	})
}
