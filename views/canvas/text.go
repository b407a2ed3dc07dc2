package canvas

import (
	"strings"

	"github.com/charmbracelet/x/ansi"

	"gcview/views/sanitize"
)

// MeasureText returns the display width of text in cells.
func MeasureText(text string) int {
	if width, ok := measureSimpleText(text); ok {
		return width
	}
	return ansi.StringWidth(sanitize.EscapeLine(text))
}

// DrawText draws text, ending it with an ellipsis if it does not fit, and returns
// the column after it.
func (c Canvas) DrawText(x, y int, style Style, text string) int {
	if width, ok := measureSimpleText(text); ok && x+width <= c.W {
		for _, r := range text {
			c.putCell(x, y, cell{glyphID(r), style})
			x++
		}
		return x
	}
	for text = sanitize.EscapeLine(text); text != ""; {
		glyph, width := getFirstGlyph(text)
		if x+width > c.W {
			if strings.TrimSpace(text) != "" {
				c.SetCell(c.W-1, y, style, "…")
			}
			return c.W
		}
		if width == 2 && x >= 0 && y >= 0 && y < c.H {
			c.SetCell(x+1, y, style, " ")
			c.SetCell(x, y, style, glyph)
			c.gridRow(y)[c.origin.X+x+1].glyph = continuationGlyph
		} else if width == 1 {
			c.SetCell(x, y, style, glyph)
		}
		x, text = x+width, text[len(glyph):]
	}
	return x
}

// DrawTextRight draws text right-aligned in row y, and returns its first column.
func (c Canvas) DrawTextRight(y int, style Style, text string) int {
	x := max(0, c.W-MeasureText(text))
	c.DrawText(x, y, style, text)
	return x
}

// WrapText breaks text into lines of at most width cells.
func WrapText(text string, width int) []string {
	return strings.Split(ansi.Wrap(sanitize.EscapeLine(text), width, ""), "\n")
}

// DrawParagraph draws a paragraph from row y, and returns the row after it.
func (c Canvas) DrawParagraph(y int, style Style, text string) int {
	lines := WrapText(text, c.W)
	for i, line := range lines {
		if y == c.H-1 {
			line = strings.Join(lines[i:], " ")
		}
		c.DrawText(0, y, style, line)
		y++
	}
	return y
}

// MaxNoticeWidth is the width in cells at which [Canvas.DrawNotice] wraps its text.
const MaxNoticeWidth = 72

// DrawNotice draws text centered, as the placeholder of an empty pane.
func (c Canvas) DrawNotice(text string) {
	lines := WrapText(text, min(c.W, MaxNoticeWidth))
	for i, line := range lines {
		c.DrawText((c.W-MeasureText(line))/2, max(0, c.H-len(lines))/2+i, Dim, line)
	}
}

// A Span is text in one style.
type Span struct {
	Style Style
	Text  string
}

// NewSpan returns text in the style.
func (s Style) NewSpan(text string) Span { return Span{s, text} }

// A SpanGroup is a sequence of spans that is laid out as one unit.
type SpanGroup []Span

// Width returns the display width of g in cells.
func (g SpanGroup) Width() int {
	width := 0
	for _, span := range g {
		width += MeasureText(span.Text)
	}
	return width
}

// DrawSpans draws spans one after another, and returns the column after them.
func (c Canvas) DrawSpans(x, y int, spans ...Span) int {
	for _, span := range spans {
		x = c.DrawText(x, y, span.Style, span.Text)
	}
	return x
}

// DrawFlowLayout draws groups from left to right, gap cells apart and wrapping
// between groups. It returns the number of rows required. Groups below the last row
// are omitted.
func (c Canvas) DrawFlowLayout(gap int, groups ...SpanGroup) (rowCount int) {
	x, y := 0, 0
	for _, group := range groups {
		if x > 0 && x+group.Width() > c.W {
			x, y = 0, y+1
		}
		x = c.DrawSpans(x, y, group...) + gap
	}
	return y + 1
}

// ElideMiddle replaces the middle of text with an ellipsis so that it fits in width
// cells. It keeps more of the suffix, which distinguishes names and paths.
func ElideMiddle(text string, width int) string {
	text = sanitize.EscapeLine(text)
	excess := ansi.StringWidth(text) - width
	if excess <= 0 || width < 1 {
		return text
	}
	head := ansi.Truncate(text, width/3, "") + "…"
	tail := ansi.TruncateLeft(text, excess+ansi.StringWidth(head), "")
	if ansi.StringWidth(head+tail) > width { // The truncation point is inside a wide glyph.
		tail = ansi.TruncateLeft(text, excess+ansi.StringWidth(head)+1, "")
	}
	return head + strings.TrimLeft(tail, " ") // Before a space, the ellipsis would read as the end of the text.
}
