package canvas

import (
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

// A glyphID identifies a grapheme cluster. A positive value is the cluster's only
// code point; a negative value is the complement of an index in a glyphTable.
type glyphID rune

// continuationGlyph occupies the second cell of a wide glyph.
const continuationGlyph glyphID = 0

// A glyphTable interns the grapheme clusters that have several code points. IDs are
// never reused, so cells of different frames can be compared.
type glyphTable struct {
	clusters   []string
	clusterIDs map[string]glyphID
}

func (t *glyphTable) internGlyph(cluster string) glyphID {
	if codePoint, size := utf8.DecodeRuneInString(cluster); size == len(cluster) {
		return glyphID(codePoint)
	}
	id, ok := t.clusterIDs[cluster]
	if !ok {
		if t.clusterIDs == nil {
			t.clusterIDs = map[string]glyphID{}
		}
		cluster = strings.Clone(cluster) // A substring would retain the entire text.
		id = ^glyphID(len(t.clusters))
		t.clusters, t.clusterIDs[cluster] = append(t.clusters, cluster), id
	}
	return id
}

func (t *glyphTable) appendGlyph(out []byte, id glyphID) []byte {
	switch {
	case id > 0:
		return utf8.AppendRune(out, rune(id))
	case id < 0:
		return append(out, t.clusters[^id]...)
	}
	return out
}

// isSimpleRune reports whether r is printable, is one cell wide, and forms no
// grapheme cluster with another such rune. It covers ASCII, and the dashes, box
// drawing characters and block elements that the views use.
func isSimpleRune(r rune) bool {
	return r >= ' ' && r <= '~' || r >= '─' && r <= '■' || r == '–' || r == '·'
}

// measureSimpleText returns the width of text in cells. ok is false unless all of
// its runes satisfy isSimpleRune; such text needs no escaping and no segmentation.
func measureSimpleText(text string) (width int, ok bool) {
	for _, r := range text {
		if !isSimpleRune(r) {
			return 0, false
		}
		width++
	}
	return width, true
}

// getFirstGlyph returns the first grapheme cluster of text, which must be escaped
// and not empty, and its width in cells.
func getFirstGlyph(text string) (cluster string, width int) {
	if text[0] < utf8.RuneSelf && (len(text) == 1 || text[1] < utf8.RuneSelf) {
		return text[:1], 1
	}
	return ansi.FirstGraphemeCluster(text, ansi.GraphemeWidth)
}
