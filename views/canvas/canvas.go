// Package canvas is the grid of styled cells that every screen is drawn on, with
// shared panes, tables, bars and plots.
//
// Drawing is clipped, so a view cannot overwrite adjacent views, and all text is
// passed through [sanitize.EscapeLine], so it cannot inject escape sequences.
// Styling each cell with Lip Gloss would cost about 25 ms per frame. Instead a
// frame is encoded once, with an escape sequence only where the style changes.
package canvas

import (
	"image"
	"slices"

	"gcview/heapmap/palette"
)

// A Style is the colors and attributes of a cell.
type Style struct {
	Fg, Bg        palette.Color
	Bold, Reverse bool
}

// The predefined text styles.
var (
	Plain    = Style{}
	Bold     = Style{Bold: true}
	Dim      = Style{Fg: palette.Dim}
	Border   = Style{Fg: palette.Border}
	Accent   = Style{Fg: palette.Accent, Bold: true}
	Success  = Style{Fg: palette.Green}
	Warning  = Style{Fg: palette.Orange}
	Error    = Style{Fg: palette.Vermilion, Bold: true}
	Selected = NewReverseStyle(palette.Accent)
)

// NewColorStyle returns a style with foreground color fg.
func NewColorStyle(fg palette.Color) Style { return Style{Fg: fg} }

// NewReverseStyle returns a reverse-video style, in which fg is the background. It
// is also visible without color.
func NewReverseStyle(fg palette.Color) Style { return Style{Fg: fg, Reverse: true} }

// A cell is 8 bytes without pointers, so that rows are cheap to clear, compare and
// copy, and Go's collector does not scan them.
type cell struct {
	glyph glyphID
	style Style
}

type grid struct {
	cells   []cell
	stride  int
	palette *palette.Palette
	glyphTable
	// encodedRows caches the result of [Canvas.String] for each row.
	encodedRows []encodedRow
}

// A Canvas is a rectangular region of a grid. Coordinates are relative to its top
// left corner.
type Canvas struct {
	// W and H are the width and height in cells.
	W, H   int
	origin image.Point
	grid   *grid
}

// New returns a blank canvas.
func New(w, h int, p *palette.Palette) Canvas {
	cells := slices.Repeat([]cell{{glyph: ' '}}, w*h)
	return Canvas{W: w, H: h, grid: &grid{cells: cells, stride: w, palette: p, encodedRows: make([]encodedRow, h)}}
}

// Palette returns the colours that the canvas is encoded in.
func (c Canvas) Palette() *palette.Palette { return c.grid.palette }

// Bounds returns the canvas's rectangle in terminal coordinates, which mouse events
// use.
func (c Canvas) Bounds() image.Rectangle {
	return image.Rectangle{Min: c.origin, Max: c.origin.Add(image.Pt(c.W, c.H))}
}

// SubCanvas returns the intersection of c with the w by h rectangle at (x, y).
func (c Canvas) SubCanvas(x, y, w, h int) Canvas {
	r := image.Rect(x, y, x+max(w, 0), y+max(h, 0)).Add(c.origin).Intersect(c.Bounds())
	return Canvas{W: r.Dx(), H: r.Dy(), origin: r.Min, grid: c.grid}
}

// RowsFrom returns the region of c from row y to the bottom.
func (c Canvas) RowsFrom(y int) Canvas { return c.SubCanvas(0, y, c.W, c.H-y) }

func (c Canvas) gridRow(y int) []cell {
	start := (c.origin.Y + y) * c.grid.stride
	return c.grid.cells[start : start+c.grid.stride]
}

// getRow returns the cells of row y that are inside c.
func (c Canvas) getRow(y int) []cell { return c.gridRow(y)[c.origin.X:][:c.W] }

// SetCell draws glyph at (x, y). glyph is not sanitized, and must be one cell wide.
func (c Canvas) SetCell(x, y int, style Style, glyph string) {
	c.putCell(x, y, cell{c.grid.internGlyph(glyph), style})
}

func (c Canvas) putCell(x, y int, value cell) {
	if x < 0 || x >= c.W || y < 0 || y >= c.H {
		return
	}
	row, x := c.gridRow(y), c.origin.X+x
	// Overwriting half of a wide glyph clears the other half.
	if row[x].glyph == continuationGlyph {
		row[x-1].glyph = ' '
	} else if x+1 < len(row) && row[x+1].glyph == continuationGlyph {
		row[x+1].glyph = ' '
	}
	row[x] = value
}

const upperHalf, lowerHalf = '▀', '▄'

// SetHalfBlocks draws two pixels, one above the other.
func (c Canvas) SetHalfBlocks(x, y int, upper, lower palette.Color) {
	if upper == lower {
		c.putCell(x, y, cell{' ', Style{Bg: lower}})
	} else {
		c.putCell(x, y, cell{upperHalf, Style{Fg: upper, Bg: lower}})
	}
}

// Fill sets every cell of c to glyph in style.
func (c Canvas) Fill(style Style, glyph string) {
	value := cell{c.grid.internGlyph(glyph), style}
	for y := range c.H {
		// Only the edges can split a wide glyph.
		c.putCell(0, y, value)
		c.putCell(c.W-1, y, value)
		row := c.getRow(y)
		if y > 0 {
			copy(row, c.getRow(0))
			continue
		}
		for x := range row {
			row[x] = value
		}
	}
}

// Clear blanks the canvas.
func (c Canvas) Clear() { c.Fill(Plain, " ") }

// Fade removes the colors and attributes from the existing content.
func (c Canvas) Fade() {
	for y := range c.H {
		row := c.getRow(y)
		for x := range row {
			if style := row[x].style; style.Bg != palette.Default {
				row[x] = cell{' ', Style{Bg: palette.Empty}}
			} else if style.Fg != palette.Empty {
				row[x].style = Border
			}
		}
	}
}
