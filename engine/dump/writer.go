package dump

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/snapshot"
)

// WriterOptions configure a [Writer].
type WriterOptions struct {
	heap.Metadata
	// Values enables writing the contents of strings. Otherwise each string is written
	// as a keyed hash whose key is discarded, which reveals only which strings in the
	// file are equal.
	Values bool
}

// A Writer is a [graph.Sink] that writes the format of ObjectSpace.dump_all, as
// valid JSON and with these additional keys:
//
//   - "ruby", "page_size" and "approximate", in a leading ROOT record;
//   - "pins", in a trailing ROOT record (see [Writer.WritePins]);
//   - "labels", parallel to "references";
//   - "description", the source location of a Proc or the name of a Thread;
//   - "value_hash" instead of "value", and "value_base64" for invalid UTF-8.
//
// Both ROOT records have no references. In "labels", a number is an array index, ""
// is an unnamed reference, and a leading "?" marks a hash key that is shown only on
// request.
type Writer struct {
	out          io.Writer
	writesValues bool
	labels       *graph.LabelTable
	hashKey      [16]byte
}

// NewWriter writes the first record to out. Each flush of a batch is one write.
func NewWriter(out io.Writer, options WriterOptions) (*Writer, error) {
	w := &Writer{out: out, writesValues: options.Values, labels: graph.NewLabelTable()}
	_, _ = rand.Read(w.hashKey[:]) // rand.Read never fails.
	_, err := fmt.Fprintf(out, `{"type":"ROOT", "root":"gcview", "references":[], "ruby":%s, "page_size":%d, "approximate":%t}`+"\n",
		appendQuoted(nil, options.Release), options.PageSize, options.IsApproximate)
	return w, err
}

// Labels implements [graph.Sink].
func (w *Writer) Labels() *graph.LabelTable { return w.labels }

// AddRoots implements [graph.Sink].
func (w *Writer) AddRoots(name string, references []snapshot.Address, labels []graph.Label) error {
	b := w.newBatch()
	b.addString(`{"type":"ROOT", "root":`, name)
	b.addReferences(references, labels)
	b.addLiteral("}\n")
	return b.Flush()
}

// NewBatch implements [graph.Sink].
func (w *Writer) NewBatch() graph.Batch { return w.newBatch() }

func (w *Writer) newBatch() *writerBatch {
	return &writerBatch{writer: w, quotedLabels: map[graph.Label][]byte{}}
}

// A writerBatch holds formatted lines.
type writerBatch struct {
	writer          *Writer
	text, hashInput []byte
	quotedLabels    map[graph.Label][]byte
	// siteText is the formatted lastSite.
	lastSite *graph.Site
	siteText []byte
}

// secretLabelPrefix marks a label for which [graph.LabelTable.IsSecret] is true.
const secretLabelPrefix = "?"

// maxCachedLabels limits the size of a label cache, because every hash key can be a
// distinct label.
const maxCachedLabels = 1 << 16

func (b *writerBatch) Flush() error {
	_, err := b.writer.out.Write(b.text)
	b.text = b.text[:0]
	return err
}

// Add writes the keys in CRuby's order, which is the fastest to parse.
func (b *writerBatch) Add(r *graph.Record) {
	b.addHex(`{"address":`, uint64(r.Address))
	b.addString(`, "type":`, strings.TrimPrefix(r.Type.String(), "T_"))
	b.addInt(`, "slot_size":`, int64(r.SlotSize))
	if r.Class != 0 {
		b.addHex(`, "class":`, uint64(r.Class))
	}
	b.addLiteralIf(r.Flags&graph.Frozen != 0, `, "frozen":true`)
	b.addLiteralIf(r.Flags&graph.TooComplex != 0, `, "too_complex_shape":true`)
	b.addLiteralIf(r.Flags&graph.SharesBuffer != 0, `, "shared":true`)
	b.addTypeMembers(r)
	if r.Description != "" {
		b.addString(`, "description":`, r.Description)
	}
	if len(r.References) > 0 {
		b.addReferences(r.References, r.Labels)
	}
	if r.Site != nil {
		b.addSite(r.Site)
		b.addInt(generationPrefix, int64(r.Generation))
	}
	b.addInt(`, "memsize":`, r.Bytes)
	b.addInt(`, "flags":{"age":`, int64(r.Flags&graph.AgeMask))
	b.addLiteralIf(r.Flags&graph.WBProtected != 0, `, "wb_protected":true`)
	b.addLiteralIf(r.Flags&graph.AgeMask == snapshot.OldAge, `, "old":true`)
	b.addLiteralIf(r.Flags&graph.Uncollectible != 0, `, "uncollectible":true`)
	b.addLiteral("}}\n")
}

func (b *writerBatch) addTypeMembers(r *graph.Record) {
	switch {
	case r.Type == snapshot.TString:
		b.addInt(`, "bytesize":`, int64(r.Length))
		b.addValue(r)
	case r.Type == snapshot.THash:
		b.addInt(`, "size":`, int64(r.Length))
	case r.Type == snapshot.TArray || r.Length != 0:
		b.addInt(`, "length":`, int64(r.Length))
	}
	if r.Detail != "" && r.Type == snapshot.TImemo {
		b.addString(`, "imemo_type":`, r.Detail)
	} else if r.Detail != "" {
		b.addString(`, "struct":`, r.Detail)
	}
	if r.Superclass != 0 {
		b.addHex(`, "superclass":`, uint64(r.Superclass))
	}
	if r.Name != "" {
		b.addString(`, "name":`, r.Name)
	}
	b.addLiteralIf(r.IsSingleton, `, "singleton":true`)
}

func (b *writerBatch) addValue(r *graph.Record) {
	switch {
	case r.Value == nil:
	case !b.writer.writesValues:
		// A reader of the file can predict most strings of a heap, so a non-cryptographic
		// hash could reveal hashKey, and then short secrets.
		b.hashInput = append(append(b.hashInput[:0], b.writer.hashKey[:]...), r.Value...)
		sum := sha256.Sum256(b.hashInput)
		b.addHex(`, "value_hash":`, max(1, binary.LittleEndian.Uint64(sum[:])))
	case utf8.Valid(r.Value):
		b.addString(`, "value":`, string(r.Value))
	default:
		b.addLiteral(`, "value_base64":"`)
		b.text = append(base64.StdEncoding.AppendEncode(b.text, r.Value), '"')
	}
}

func (b *writerBatch) addAddresses(prefix string, addresses []snapshot.Address) {
	b.text = append(append(b.text, prefix...), '[')
	for i, address := range addresses {
		b.addLiteralIf(i > 0, ", ")
		b.addHex("", uint64(address))
	}
	b.addLiteral("]")
}

func (b *writerBatch) addReferences(references []snapshot.Address, labels []graph.Label) {
	// One allocation for a large container: append would allocate five times its size.
	const bytesPerReference = len(`"0x7f0000010028", 1234567, `)
	b.text = slices.Grow(b.text, bytesPerReference*len(references)+1024)
	if b.addAddresses(`, "references":`, references); len(labels) == 0 {
		return
	}
	b.addLiteral(`, "labels":[`)
	for i, label := range labels {
		b.addLiteralIf(i > 0, ", ")
		if index, ok := label.Index(); ok {
			b.addInt("", int64(index))
			continue
		}
		quoted, ok := b.quotedLabels[label]
		if !ok {
			text := b.writer.labels.Format(label)
			if b.writer.labels.IsSecret(label) {
				text = secretLabelPrefix + text
			}
			if quoted = appendQuoted(nil, text); len(b.quotedLabels) < maxCachedLabels {
				b.quotedLabels[label] = quoted
			}
		}
		b.text = append(b.text, quoted...)
	}
	b.addLiteral("]")
}

func (b *writerBatch) addSite(site *graph.Site) {
	if site == b.lastSite {
		b.text = append(b.text, b.siteText...)
		return
	}
	start := len(b.text)
	b.addString(`, "file":`, site.File)
	// CRuby never escapes a file name, so the parser decodes escapes only if the
	// spacing differs from CRuby's.
	if isEscaped := len(b.text)-start != len(`, "file":""`)+len(site.File); isEscaped {
		b.addInt(`,"line":`, site.Line)
	} else {
		b.addInt(`, "line":`, site.Line)
	}
	if site.Method != "" {
		b.addString(`, "method":`, site.Method)
	}
	b.lastSite, b.siteText = site, append(b.siteText[:0], b.text[start:]...)
}

func (b *writerBatch) addLiteral(text string) { b.text = append(b.text, text...) }

func (b *writerBatch) addLiteralIf(condition bool, text string) {
	if condition {
		b.addLiteral(text)
	}
}

func (b *writerBatch) addInt(prefix string, n int64) {
	b.text = strconv.AppendInt(append(b.text, prefix...), n, 10)
}

func (b *writerBatch) addHex(prefix string, n uint64) {
	b.text = append(strconv.AppendUint(append(append(b.text, prefix...), `"0x`...), n, 16), '"')
}

func (b *writerBatch) addString(prefix, text string) {
	b.text = appendQuoted(append(b.text, prefix...), text)
}

// appendQuoted appends text to dst as a JSON string. An invalid UTF-8 byte is
// encoded as the escape of the private-use code point firstRawByteRune plus that
// byte, which [appendUnescaped] decodes.
func appendQuoted(dst []byte, text string) []byte {
	dst = append(dst, '"')
	start := 0
	for i := 0; i < len(text); {
		c := text[i]
		if ' ' <= c && c < 0x7f && c != '"' && c != '\\' {
			i++
			continue
		}
		if _, size := utf8.DecodeRuneInString(text[i:]); size > 1 {
			i += size
			continue
		}
		switch dst = append(dst, text[start:i]...); {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c < utf8.RuneSelf:
			dst = fmt.Appendf(dst, `\u%04x`, c)
		default:
			dst = fmt.Appendf(dst, `\udbff\udf%02x`, c)
		}
		i++
		start = i
	}
	return append(append(dst, text[start:]...), '"')
}
