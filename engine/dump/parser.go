package dump

import (
	"bytes"
	"hash/maphash"
	"regexp"
	"slices"
	"strings"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/snapshot"
)

// A parser converts chunks into batches. Each goroutine uses a separate parser.
type parser struct {
	scanner
	batch
	record    record
	rare      rareMembers
	isLenient bool
	// references, labels and value are the buffers of the current record.
	references []snapshot.Address
	labels     []graph.Label
	value      []byte

	labelTable *graph.LabelTable
	// labelCache is keyed by escaped text.
	labelCache    map[string]graph.Label
	printsAllKeys bool
	flagsCache    map[string]cachedFlags
	// recentFlags holds the last entry of flagsCache that was used, by text length.
	recentFlags [128]cachedFlags
	// internedTexts interns file names and type details.
	internedTexts map[string]string
}

var siteSeed = maphash.MakeSeed()

func newParser(builder *graph.Builder, printsAllKeys bool) *parser {
	return &parser{
		printsAllKeys: printsAllKeys,
		objects:       builder.NewBuilderBatch(), labelTable: builder.Labels(), labelCache: map[string]graph.Label{},
		flagsCache: map[string]cachedFlags{}, internedTexts: map[string]string{},
	}
}

// parseChunk replaces p.batch, reusing its memory.
func (p *parser) parseChunk(data []byte) {
	p.objects.Reset()
	p.batch = batch{objects: p.objects, lines: p.lines[:0], auxRecords: p.auxRecords[:0]}
	for len(data) > 0 {
		end := findLineEnd(data, 0)
		if line := bytes.TrimSpace(data[:end]); len(line) > 0 && !p.parseLine(line, false) {
			end = p.recoverLine(data, end)
		}
		p.lineCount++
		data = data[end:]
	}
}

// findLineEnd returns the end offset, exclusive, of the line that begins at start.
func findLineEnd(data []byte, start int) int {
	if n := bytes.IndexByte(data[start:], '\n'); n >= 0 {
		return start + n + 1
	}
	return len(data)
}

// recoverLine handles data[:end], a line that is not valid JSON, and returns the
// number of bytes consumed. A record may start anywhere in the line: after a
// prompt, a tar header, a truncated record, or a carriage return. Parsed as a
// whole, the line would yield one record whose file name contains the other
// records, including their secrets.
func (p *parser) recoverLine(data []byte, end int) int {
	from := 0
	for _, start := range recordStartPattern.FindAllIndex(data[:end], -1) {
		from += p.recoverRecord(data[from:start[0]], start[0]-from)
	}
	return from + p.recoverRecord(data[from:], end-from)
}

// recordStartPattern cannot match inside a string value, whose quotes are escaped.
var recordStartPattern = regexp.MustCompile(`\{"(address" ?: ?"0x|type" ?: ?"(ROOT|NAME)")`)

// recoverRecord is like recoverLine, for text in which no second record starts.
func (p *parser) recoverRecord(data []byte, end int) int {
	line := bytes.TrimSpace(data[:end])
	if len(line) == 0 || p.parseLine(line, false) {
		return end
	}
	if !isRecordStart(line) {
		p.addAuxRecord(auxRecord{kind: auxWarning, text: "not a record of a heap dump"})
		return end
	}
	if p.parseLine(line, true) {
		return end
	}

	// A newline in a name continues the record on the following lines.
	joined, lines := end, int32(0)
	for joined < len(data) && !isRecordStart(data[joined:]) {
		next := data[joined:findLineEnd(data, joined)]
		if recordStartPattern.Match(next) {
			break
		}
		joined, lines = joined+len(next), lines+1
		if isRecordEnd(bytes.TrimSpace(next)) {
			break
		}
	}
	if lines > 0 && p.parseLine(bytes.TrimSpace(data[:joined]), true) {
		p.lineCount += lines
		return joined
	}

	// The message omits the line's content, which may contain a secret.
	message := "the record is malformed"
	if !isRecordEnd(line) {
		message = "the record is truncated"
	}
	p.addAuxRecord(auxRecord{kind: auxWarning, text: message})
	return end
}

func isRecordStart(text []byte) bool {
	return bytes.HasPrefix(text, []byte(`{"address":`)) || bytes.HasPrefix(text, []byte(`{"type":`))
}

// parseLine adds a record to the batch. On failure it returns false and leaves the
// batch unchanged.
func (p *parser) parseLine(text []byte, lenient bool) bool {
	if !p.parseRecord(text, lenient) {
		return false
	}

	r, rare := &p.record, &p.rare
	switch t, isObject := lookupType(r.typeName); {
	case isObject && graph.IsValidAddress(r.Address):
		p.addObject(t)
	case rare.pageSize == snapshot.SmallPageSize || rare.pageSize == snapshot.LargePageSize:
		metadata := heap.Metadata{Release: string(rare.release), PageSize: int(rare.pageSize), IsApproximate: rare.isApproximate}
		p.addAuxRecord(auxRecord{kind: auxMetadata, metadata: &metadata})
	case rare.pins != nil:
		p.addAuxRecord(auxRecord{kind: auxPins, pins: rare.pins})
	case string(r.typeName) == "ROOT":
		p.addAuxRecord(auxRecord{kind: auxRoots, text: string(r.name), roots: slices.Clone(p.references), labels: slices.Clone(p.labels)})
	case string(r.typeName) == "NAME":
		p.addAuxRecord(auxRecord{kind: auxName, text: string(r.name), address: rare.object})
	case string(r.typeName) == "SHAPE":
		p.addUniqueAuxRecord(auxRecord{kind: auxShape})
	case string(r.typeName) == "NONE":
		p.addUniqueAuxRecord(auxRecord{kind: auxFreeSlot, address: r.Address, slotSize: int(r.slotSize)})
	default:
		p.addAuxRecord(auxRecord{kind: auxWarning, text: "the record has no valid address"})
	}
	return true
}

func (p *parser) addAuxRecord(n auxRecord) {
	n.line, n.precedingObjectCount = p.lineCount, len(p.lines)
	p.auxRecords = append(p.auxRecords, n)
}

// addUniqueAuxRecord adds n unless the previous auxiliary record has the same kind
// and region.
func (p *parser) addUniqueAuxRecord(n auxRecord) {
	if len(p.auxRecords) > 0 {
		if last := &p.auxRecords[len(p.auxRecords)-1]; last.kind == n.kind && last.address/graph.RegionSize == n.address/graph.RegionSize {
			return
		}
	}
	p.addAuxRecord(n)
}

// addObject adds p.record to the batch.
func (p *parser) addObject(t snapshot.Type) {
	r := &p.record
	r.Type, r.SlotSize, r.References, r.Labels = t, uint16(r.slotSize), p.references, p.labels
	if r.typeDetail != nil {
		r.Detail = p.internText(r.typeDetail)
	}
	if r.name != nil {
		r.Name = string(r.name)
	}
	p.objects.AddAtSite(&r.Record, p.internRecordSite())
	p.lines = append(p.lines, p.lineCount)
}

func (p *parser) internText(text []byte) string {
	interned, ok := p.internedTexts[string(text)]
	if !ok {
		interned = string(text)
		p.internedTexts[interned] = interned
	}
	return interned
}

// internRecordSite returns the [graph.Object.Site] of p.record.
func (p *parser) internRecordSite() uint32 {
	switch text, rare := p.record.siteText, &p.rare; {
	case text != nil:
		// The key is a hash, because the text would use ten times the memory.
		return p.objects.InternKeyedSite(maphash.Bytes(siteSeed, text), func() graph.Site { return p.newSite(splitSite(text)) })
	case rare.file != nil:
		return p.objects.InternSite(p.newSite(unescapeString(rare.file), rare.line, rare.method))
	default:
		return 0
	}
}

// corruptMethodByte is what Ruby 3.1 writes for each non-ASCII byte of a method
// name.
const corruptMethodByte = `\u00ff` + "\x00\x00\x00\x00\x00\x00"

// newSite does not unescape file: CRuby never escapes it, so a backslash in it
// is literal.
func (p *parser) newSite(file []byte, line int64, method []byte) graph.Site {
	method = bytes.ReplaceAll(method, []byte(corruptMethodByte), []byte("?"))
	return graph.Site{File: p.internText(file), Line: line, Method: p.internText(unescapeString(method))}
}

// typesByName maps each type name in a dump to its type.
var typesByName = func() map[string]snapshot.Type {
	typesByName := map[string]snapshot.Type{"ROOT": snapshot.TNone, "SHAPE": snapshot.TNone, "NAME": snapshot.TNone}
	for t := range snapshot.Type(snapshot.NumTypes) {
		typesByName[strings.TrimPrefix(t.String(), "T_")] = t
	}
	typesByName["UNKNOWN"] = snapshot.TUnknown
	return typesByName
}()

// lookupType treats an unrecognized name as an object of type TUnknown.
func lookupType(name []byte) (t snapshot.Type, isObject bool) {
	switch string(name) { // Fast path: match the common type names without a map lookup.
	case "STRING":
		return snapshot.TString, true
	case "ARRAY":
		return snapshot.TArray, true
	case "OBJECT":
		return snapshot.TObject, true
	case "HASH":
		return snapshot.THash, true
	case "IMEMO":
		return snapshot.TImemo, true
	case "DATA":
		return snapshot.TData, true
	}
	t, ok := typesByName[string(name)]
	if !ok {
		t = snapshot.TUnknown
	}
	return t, t != snapshot.TNone
}
