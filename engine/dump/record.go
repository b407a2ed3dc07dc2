package dump

import (
	"bytes"
	"encoding/base64"
	"math"
	"regexp"
	"slices"
	"strings"

	"gcview/engine/graph"
	"gcview/engine/snapshot"
)

// A record is one parsed line. Its slices point into the line or into the parser's
// buffers.
type record struct {
	// Record is complete only after [parser.addObject].
	graph.Record
	typeName, typeDetail []byte
	// name is the name of a class, a root group or a NAME record.
	name     []byte
	slotSize int64
	// siteText is the raw text from the file name to the end of the method name.
	siteText []byte
	// hasRareMembers is true if the parser's rareMembers may be non-zero.
	hasRareMembers bool
}

// rareMembers holds the members that few records have. They are separate from [record],
// which is cleared for every line.
type rareMembers struct {
	// object is the address that a NAME record refers to.
	object snapshot.Address
	// file, line and method are used only if siteText is nil, and are still escaped.
	file, method []byte
	line         int64

	// The following fields store the keys that a [Writer] adds.
	release       []byte
	pageSize      int64
	isApproximate bool
	pins          *graph.Pins[snapshot.Address]
}

// maxMemsize exceeds the memory of any machine, and prevents sums from overflowing.
const maxMemsize = 1 << 44

// parseRecord parses line into p.record and p.references.
// Text that CRuby writes unescaped may contain a quote. That is rare, so only a
// second attempt with lenient set searches for the actual end of such text.
func (p *parser) parseRecord(line []byte, lenient bool) bool {
	if p.record.hasRareMembers {
		p.rare = rareMembers{}
	}
	p.record = record{}
	p.references, p.labels, p.record.slotSize = p.references[:0], p.labels[:0], snapshot.BaseSlotSize
	p.remaining, p.failed, p.isLenient = line, false, lenient
	// Keys make up most of a record, and matching them as literals in CRuby's order is
	// several times faster than tokenizing each. Any other order also works.
	if p.acceptWords(`{"address":`) {
		p.parseHeaderMembers()
	} else {
		p.expect('{')
		p.parseMember(p.scanKey())
	}
	for p.parseTrailingMembers(); p.hasNextMember('}'); p.parseTrailingMembers() {
		p.parseMember(p.scanKey())
	}
	r := &p.record
	return !p.failed && len(p.remaining) == 0 && len(r.typeName) > 0 && (len(p.labels) == 0 || len(p.labels) == len(p.references)) &&
		uint64(r.Bytes) < maxMemsize && uint64(r.slotSize) <= math.MaxUint16
}

// parseHeaderMembers parses the value of "address", and the members that CRuby writes
// before those of a type.
func (p *parser) parseHeaderMembers() {
	r := &p.record
	r.Address = p.scanAddress()
	if p.acceptWords(`, "type":"`) {
		r.typeName = p.scanToQuote()
	}
	if p.acceptWords(`, "shape_id":`) {
		p.scanInt()
	}
	if p.acceptWords(`, "slot_size":`) {
		p.parseSlotSize()
	}
	if p.acceptWords(`, "class":`) {
		r.Class = p.scanAddress()
	}
	if p.acceptWords(`, "frozen":true`) {
		r.Flags |= graph.Frozen
	}
	if p.acceptWords(`, "embedded":`) && !p.acceptLiteral("true") {
		p.skipValue()
	}
	p.acceptWords(`, "fstring":true`)
	switch {
	case p.acceptWords(`, "shared":true`):
		r.Flags |= graph.SharesBuffer
	case p.acceptWords(`, "imemo_type":`), p.acceptWords(`, "struct":`):
		p.parseTypeDetail()
	case p.acceptWords(`, "bytesize":`):
		r.Length = p.scanCount()
		p.parseStringMembers()
	case p.acceptWords(`, "length":`), p.acceptWords(`, "size":`):
		r.Length = p.scanCount()
	case p.acceptWords(`, "ivars":`):
		p.skipValue()
	}
}

// parseStringMembers parses the members that CRuby writes after "bytesize".
func (p *parser) parseStringMembers() {
	if p.acceptWords(`, "capacity":`) {
		p.skipValue()
	}
	if p.acceptWords(`, "value":`) {
		p.record.Value = p.scanDecodedString(&p.value)
	}
}

// parseTrailingMembers parses the members that CRuby writes last, as far as they follow.
func (p *parser) parseTrailingMembers() {
	r := &p.record
	if p.acceptWords(`, "encoding":`) && !p.acceptLiteral(`"UTF-8"`) {
		p.skipValue()
	}
	if p.acceptWords(`, "coderange":`) && !p.acceptLiteral(`"7bit"`) {
		p.skipValue()
	}
	if p.acceptWords(`, "references":`) {
		p.parseReferences()
	}
	if p.acceptWords(`, "file":`) {
		p.parseSite()
	}
	if p.acceptWords(generationPrefix) {
		r.Generation = p.scanCount()
	}
	if p.acceptWords(`, "memsize":`) {
		r.Bytes = p.scanInt()
	}
	if p.acceptWords(`, "flags":`) {
		r.Flags |= p.parseFlags()
	}
}

// getRareMembers returns p.rare for writing.
func (p *parser) getRareMembers() *rareMembers {
	p.record.hasRareMembers = true
	return &p.rare
}

func (p *parser) parseMember(key []byte) {
	r := &p.record
	switch string(key) {
	case "address":
		r.Address = p.scanAddress()
	case "type":
		r.typeName = p.scanPlainString()
	case "class":
		r.Class = p.scanAddress()
	case "references":
		p.parseReferences()
	case "memsize":
		r.Bytes = p.scanInt()
	case "slot_size":
		p.parseSlotSize()
	case "flags":
		r.Flags |= p.parseFlags()
	case "frozen":
		p.parseFlag(graph.Frozen)
	case "too_complex_shape", "complex_shape":
		p.parseFlag(graph.TooComplex)
	case "shared":
		p.parseFlag(graph.SharesBuffer)
	case "free_immediately":
		p.skipValue()
		p.features |= hasFreeImmediately
	case "length", "size", "bytesize":
		r.Length = p.scanCount()
	case "value":
		r.Value = p.scanDecodedString(&p.value)
	case "imemo_type", "struct":
		p.parseTypeDetail()
	case "file":
		p.parseSite()
	case "line":
		p.getRareMembers().line = p.scanInt()
	case "method":
		p.getRareMembers().method = p.scanEscapedString()
	case "generation":
		r.Generation = p.scanCount()
	case "name", "root":
		r.name = p.parseRawName()
	case "real_class_name", "edge_name":
		p.parseRawName()
	case "superclass":
		r.Superclass = p.scanAddress()
		p.features |= hasSuperclass
	case "singleton":
		r.IsSingleton = p.scanBool()
	case "object":
		p.getRareMembers().object = p.scanAddress()
	case "mid", "called_id":
		p.parseRawName()
		p.features |= hasCallNames
	case "chilled":
		p.skipValue()
		p.features |= hasChilled
	default:
		p.parseWriterMember(key)
	}
}

// parseWriterMember parses the value of key if a [Writer] adds that key, and
// otherwise skips the value.
func (p *parser) parseWriterMember(key []byte) {
	switch r := &p.record; string(key) {
	case "labels":
		p.parseLabels()
	case "value_hash":
		r.ValueHash = uint64(p.scanAddress())
	case "value_base64":
		value, err := base64.StdEncoding.AppendDecode(p.value[:0], p.scanPlainString())
		if p.value, r.Value = value, value; err != nil {
			p.fail()
		}
	case "description":
		r.Description = p.internText(unescapeString(p.scanEscapedString()))
	case "ruby":
		p.getRareMembers().release = unescapeString(p.scanEscapedString())
	case "pins":
		p.getRareMembers().pins = p.parsePins()
	case "page_size":
		p.getRareMembers().pageSize = p.scanInt()
	case "approximate":
		p.getRareMembers().isApproximate = p.scanBool()
	default:
		p.skipValue()
	}
}

func (p *parser) parseLabels() {
	p.expect('[')
	for hasMore := !p.accept(']'); hasMore; hasMore = p.hasNextMember(']') {
		if p.skipSpace(); len(p.remaining) > 0 && p.remaining[0] != '"' {
			p.labels = append(p.labels, graph.NewIndexLabel(int(p.scanCount())))
			continue
		}
		text := p.scanEscapedString()
		label, ok := p.labelCache[string(text)]
		if !ok {
			if label = p.internLabel(string(unescapeString(text))); len(p.labelCache) < maxCachedLabels {
				p.labelCache[string(text)] = label
			}
		}
		p.labels = append(p.labels, label)
	}
}

func (p *parser) internLabel(text string) graph.Label {
	key, isSecret := strings.CutPrefix(text, secretLabelPrefix)
	if isSecret && !p.printsAllKeys {
		return graph.LabelHashValue
	}
	return p.labelTable.Intern(key)
}

// hasFreeImmediately indicates the key "free_immediately", added in Ruby 4.1.
const hasFreeImmediately formatFeatures = 1 << 7

// parseFlag reads a boolean, and sets flag in p.record.Flags if the boolean is
// true.
func (p *parser) parseFlag(flag graph.Flags) {
	if p.scanBool() {
		p.record.Flags |= flag
	}
}

func (p *parser) parseTypeDetail() { p.record.typeDetail = unescapeString(p.scanEscapedString()) }

func (p *parser) parseSlotSize() {
	p.record.slotSize = p.scanInt()
	p.features |= hasSlotSize
}

func (p *parser) parseReferences() { p.references = p.appendAddresses(p.references) }

// appendAddresses appends the elements of an array of addresses to dst.
func (p *parser) appendAddresses(dst []snapshot.Address) []snapshot.Address {
	p.expect('[')
	for hasMore := !p.accept(']'); hasMore; hasMore = p.acceptLiteral(", ") || p.hasNextMember(']') {
		if len(dst) == cap(dst) { // Doubling leaves less garbage than append.
			dst = slices.Grow(dst, len(dst))
		}
		dst = append(dst, p.scanAddress())
	}
	return dst
}

// parseFlags parses the flags object. The object is the last member of a record, is
// a quarter of the record's length and has few distinct values, so the result is
// cached with the remainder of the line as the key.
func (p *parser) parseFlags() graph.Flags {
	text := p.remaining
	recent := &p.recentFlags[len(text)%len(p.recentFlags)]
	if string(text) == recent.text && len(text) > 0 {
		p.remaining = text[len(text)-1:]
		return recent.flags
	}
	if cached, ok := p.flagsCache[string(text)]; ok {
		*recent = cached
		p.remaining = text[len(text)-1:]
		return cached.flags
	}

	var flags, age graph.Flags
	exactAge := false
	p.expect('{')
	for hasMore := !p.accept('}'); hasMore; hasMore = p.hasNextMember('}') {
		switch key := string(p.scanKey()); {
		case key == "age":
			age, exactAge = graph.Flags(min(p.scanCount(), snapshot.OldAge)), true
			p.features |= hasAge
		case !p.scanBool():
		case key == "wb_protected":
			flags |= graph.WBProtected
		case key == "uncollectible":
			flags |= graph.Uncollectible
		case key == "old":
			age = snapshot.OldAge
		case key == "marked" && !exactAge:
			age = max(age, 1) // A marked object has survived at least one collection.
		}
	}
	flags |= age
	if len(p.remaining) == 1 && len(p.flagsCache) < maxCachedFlags {
		key := string(text)
		p.flagsCache[key] = cachedFlags{key, flags}
	}
	return flags
}

type cachedFlags struct {
	text  string
	flags graph.Flags
}

// maxCachedFlags limits the cache size for dumps whose flags include an object_id.
const maxCachedFlags = 1 << 10

// The text that CRuby writes between the parts of a site, and after it.
const (
	linePrefix       = `", "line":`
	methodPrefix     = `, "method":"`
	generationPrefix = `, "generation":`
)

// parseSite parses a file name. If the line and method follow in CRuby's format, it
// stores all three as siteText, which is decoded once per site.
func (p *parser) parseSite() {
	r := &p.record
	if p.isLenient {
		p.expect('"')
		end := bytes.LastIndex(p.remaining, []byte(generationPrefix))
		if end < 0 || !bytes.Contains(p.remaining[:end], []byte(linePrefix)) {
			p.fail()
			return
		}
		r.siteText, p.remaining = p.remaining[:end], p.remaining[end:]
		return
	}

	start := p.remaining
	if p.scanPlainString(); !p.acceptWords(`, "line":`) || start[0] != '"' { // Another program has rewritten the dump.
		p.scanner = scanner{remaining: start}
		p.getRareMembers().file = p.scanEscapedString()
		return
	}
	p.scanInt()
	if p.acceptWords(`, "method":`) {
		p.scanEscapedString()
	}
	if !p.failed {
		r.siteText = start[1 : len(start)-len(p.remaining)]
	}
}

// splitSite splits a [record.siteText] into its fields.
func splitSite(text []byte) (file []byte, line int64, method []byte) {
	file, rest, _ := bytes.CutLast(text, []byte(linePrefix))
	s := scanner{remaining: rest}
	line = s.scanInt()
	if s.acceptLiteral(methodPrefix) {
		method = bytes.TrimSuffix(s.remaining, []byte(`"`))
	}
	return file, line, method
}

// parseRawName parses a name that only some Ruby versions escape.
func (p *parser) parseRawName() []byte {
	if !p.isLenient {
		return unescapeString(p.scanEscapedString())
	}
	p.expect('"')
	end := nameEndPattern.FindIndex(p.remaining)
	if end == nil {
		p.fail()
		return nil
	}
	text := p.remaining[:end[0]]
	p.remaining = p.remaining[end[0]+1:]
	return text
}

// nameEndPattern matches the end of a name and the key that can follow it.
var nameEndPattern = regexp.MustCompile(`"(, "(references|file|memsize|singleton|edges|receiver_class)":|\}$)`)
