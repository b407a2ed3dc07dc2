package heapwalk

import (
	"regexp"
	"strconv"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// maxKeyLength is the length in bytes of the longest hash key that is printed.
const maxKeyLength = graph.PreviewBytes

// unquotedSymbolPattern matches the name of a Symbol that needs no quotes.
var unquotedSymbolPattern = regexp.MustCompile(`^[@$]?[\pL_][\pL\d_]*[?!=]?$`)

// getKeyLabel returns the label of the value for key in a Hash. Keys are often user
// data, so unless PrintsAllKeys is set, only keys that are literals in the
// program's code are printed.
func (w *worker) getKeyLabel(key proc.Address) graph.Label {
	// Many hashes share the same frozen keys.
	entry := &w.recentKeys[key/8%proc.Address(len(w.recentKeys))]
	if entry.target != key || key == 0 {
		*entry = reference{target: key, label: w.buildKeyLabel(key)}
	}
	return entry.label
}

func (w *worker) buildKeyLabel(key proc.Address) graph.Label {
	if id, ok := object.GetStaticSymbolID(key); ok {
		return w.getIDLabel(symbolKeyFormat, w.decoder.GetSerial(id))
	}
	if isFixnum := key&1 != 0; isFixnum && w.options.PrintsAllKeys {
		return w.labels.InternSecret("[" + strconv.FormatInt(int64(key)>>1, 10) + "]")
	}
	text, isSymbol, ok := w.readKey(w.decoder, key)
	switch {
	case ok && w.getLiterals()[string(text)]:
		label, ok := w.keyLabels[literalKey{string(text), isSymbol}]
		if !ok {
			label = w.labels.Intern(formatKey(text, isSymbol))
			w.keyLabels[literalKey{string(text), isSymbol}] = label
		}
		return label
	case ok && w.options.PrintsAllKeys:
		return w.labels.InternSecret(formatKey(text, isSymbol))
	default:
		return graph.LabelHashValue
	}
}

// A literalKey is a hash key whose text occurs in the program's code.
type literalKey struct {
	text     string
	isSymbol bool
}

func formatKey(text []byte, isSymbol bool) string {
	if isSymbol {
		return formatLabel(symbolKeyFormat, string(text))
	}
	return "[" + strconv.Quote(string(text)) + "]"
}

// readKey returns the bytes of a short String or dynamic Symbol at address.
func (h *Heap) readKey(d *object.Decoder, address proc.Address) (text []byte, isSymbol, ok bool) {
	o, ok := h.findObject(address)
	if isSymbol = ok && o.Type() == snapshot.TSymbol; isSymbol {
		o, ok = h.findObject(o.Pointer(layout.SymbolString))
	}
	if !ok || o.Type() != snapshot.TString {
		return nil, false, false
	}
	buffer := d.LocateString(o)
	ok = buffer.Length <= maxKeyLength && d.TryReads(func() { text = d.ReadContents(o, buffer.Start, int(buffer.Length)) })
	return text, isSymbol, ok
}

// readLiterals returns the Strings and Symbols that are instruction operands, or
// elements of an Array or Hash operand.
func (h *Heap) readLiterals() map[string]bool {
	literals, d := map[string]bool{}, h.decoder.Clone()
	addText := func(address proc.Address) {
		if text, _, ok := h.readKey(d, address); ok && !literals[string(text)] {
			literals[string(text)] = true
		}
	}
	for iseq := range h.objects() {
		if !iseq.IsImemo(layout.ImemoIseq) {
			continue
		}
		d.Reset()
		body := d.Read(iseq.Pointer(layout.IseqBody), layout.BodyEncoded+8)
		code := object.Buffer{Start: body.Pointer(layout.BodyEncoded), Length: uint64(body.Uint32(layout.BodyLength))}
		for _, word := range d.Words(object.Object{}, code) {
			switch operand, ok := h.findObject(word); {
			case !ok:
			case operand.Type() == snapshot.TArray:
				for _, element := range d.Words(operand, d.LocateArray(operand)) {
					addText(element)
				}
			case operand.Type() == snapshot.THash:
				for key, value := range d.HashEntries(operand) {
					addText(key)
					addText(value)
				}
			default:
				addText(word)
			}
		}
	}
	return literals
}
