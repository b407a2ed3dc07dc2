package canvas

import (
	"slices"
	"unicode/utf8"

	"charm.land/lipgloss/v2"

	"gcview/heapmap/palette"
)

// Bit flags for the cell edges that a border glyph connects.
const (
	edgeUp = 1 << iota
	edgeDown
	edgeLeft
	edgeRight
)

var (
	border         = lipgloss.RoundedBorder()
	junctionGlyphs = convertToGlyphIDs([]string{
		edgeUp | edgeDown: border.Left, edgeLeft | edgeRight: border.Top,
		edgeDown | edgeRight: border.TopLeft, edgeDown | edgeLeft: border.TopRight,
		edgeUp | edgeRight: border.BottomLeft, edgeUp | edgeLeft: border.BottomRight,
		edgeUp | edgeDown | edgeRight: border.MiddleLeft, edgeUp | edgeDown | edgeLeft: border.MiddleRight,
		edgeDown | edgeLeft | edgeRight: border.MiddleTop, edgeUp | edgeLeft | edgeRight: border.MiddleBottom,
		edgeUp | edgeDown | edgeLeft | edgeRight: border.Middle,
	})
)

// convertToGlyphIDs returns the first code point of each of glyphs.
func convertToGlyphIDs(glyphs []string) (ids []glyphID) {
	for _, glyph := range glyphs {
		codePoint, _ := utf8.DecodeRuneInString(glyph)
		ids = append(ids, glyphID(codePoint))
	}
	return ids
}

// SplitX splits the canvas into two panes that share the border in column x.
func (c Canvas) SplitX(x int) (Canvas, Canvas) {
	return c.SubCanvas(0, 0, x+1, c.H), c.SubCanvas(x, 0, c.W-x, c.H)
}

// SplitY splits the canvas into two panes that share the border in row y.
func (c Canvas) SplitY(y int) (Canvas, Canvas) { return c.SubCanvas(0, 0, c.W, y+1), c.RowsFrom(y) }

// DrawPane draws a border with title on the left and, if it fits, note on the
// right. It returns the content area, which has one column of padding on each side.
// Panes that share a border must be drawn from top to bottom.
func (c Canvas) DrawPane(title, note string, focused bool) Canvas {
	return c.drawStyledPane(Border, title, note, focused)
}

func (c Canvas) drawStyledPane(borderStyle Style, title, note string, focused bool) Canvas {
	if c.W < 2 || c.H < 2 {
		return c.SubCanvas(0, 0, 0, 0)
	}
	for x := 1; x < c.W-1; x++ {
		c.mergeBorder(borderStyle, x, 0, edgeLeft|edgeRight)
		c.mergeBorder(borderStyle, x, c.H-1, edgeLeft|edgeRight)
	}
	for y := 1; y < c.H-1; y++ {
		c.mergeBorder(borderStyle, 0, y, edgeUp|edgeDown)
		c.mergeBorder(borderStyle, c.W-1, y, edgeUp|edgeDown)
	}
	c.mergeBorder(borderStyle, 0, 0, edgeDown|edgeRight)
	c.mergeBorder(borderStyle, c.W-1, 0, edgeDown|edgeLeft)
	c.mergeBorder(borderStyle, 0, c.H-1, edgeUp|edgeRight)
	c.mergeBorder(borderStyle, c.W-1, c.H-1, edgeUp|edgeLeft)

	style := Bold
	if focused {
		style = Selected
	}
	top := c.SubCanvas(2, 0, c.W-4, 1)
	x := top.DrawText(0, 0, style, " "+title+" ")
	if note != "" && x+MeasureText(note)+3 <= top.W {
		top.DrawTextRight(0, Dim, " "+note+" ")
	}
	return c.SubCanvas(2, 1, c.W-4, c.H-2)
}

// mergeBorder adds edges to the border glyph at (x, y).
func (c Canvas) mergeBorder(borderStyle Style, x, y, edges int) {
	if glyph := c.gridRow(y)[c.origin.X+x].glyph; glyph != ' ' && glyph != junctionGlyphs[edges] && glyph != utf8.RuneError {
		edges |= max(0, slices.Index(junctionGlyphs, glyph))
	}
	c.putCell(x, y, cell{junctionGlyphs[edges], borderStyle})
}

// DrawDialog draws a centered pane and returns its content area, which is at least
// w by h cells if the canvas is large enough.
func (c Canvas) DrawDialog(title, note string, w, h int) Canvas {
	const minSideMargin = 12 // A narrower margin would show only unreadable fragments.
	if w, h = w+4, min(h+2, c.H); w > c.W-2*minSideMargin {
		w = c.W
	}
	box := c.SubCanvas((c.W-w)/2, (c.H-h)/2, w, h)
	c.SubCanvas((c.W-w)/2-1, (c.H-h)/2, w+2, h).Clear()
	return box.drawStyledPane(NewColorStyle(palette.Accent), title, note, true)
}
