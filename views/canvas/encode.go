package canvas

import (
	"slices"
	"strings"

	"gcview/heapmap/palette"
)

// An encodedRow is a copy of a row's cells, and their encoding.
type encodedRow struct {
	cells []cell
	text  []byte
}

// String encodes the canvas for its terminal. Each line starts and ends in the
// default style. Only the rows that changed since the last call are encoded again.
func (c Canvas) String() string {
	rows, byteCount := c.grid.encodedRows[:c.H], c.H
	for y := range rows {
		row, cells := &rows[y], c.getRow(y)
		if !slices.Equal(row.cells, cells) {
			row.cells, row.text = append(row.cells[:0], cells...), c.grid.appendCells(row.text[:0], cells)
		}
		byteCount += len(row.text)
	}
	var out strings.Builder
	out.Grow(byteCount)
	for y, row := range rows {
		if y > 0 {
			out.WriteByte('\n')
		}
		out.Write(row.text)
	}
	return out.String()
}

func (g *grid) appendCells(out []byte, cells []cell) []byte {
	current := Plain
	for x, cell := range cells {
		// Swapping the colors and using the lower half block may need fewer SGR parameters.
		if s := &cell.style; cell.glyph == upperHalf && (s.Fg == current.Bg || s.Bg == current.Fg) && s.Bg != palette.Default {
			cell.glyph, s.Fg, s.Bg = lowerHalf, s.Bg, s.Fg
		}
		if cell.style != current {
			// The foreground color of a space is invisible, so a short gap keeps current.Fg.
			if cell.glyph == ' ' && !cell.style.Reverse && !startsWithLongGap(cells[x:]) {
				cell.style.Fg = current.Fg
			}
			out, current = g.appendStyleChange(out, current, cell.style)
		}
		out = g.appendGlyph(out, cell.glyph)
	}
	if current != Plain {
		out = append(out, "\x1b[m"...)
	}
	return out
}

// longGap is the shortest run of blank cells that is encoded in the default style.
// Bubble Tea skips such a run on a cleared screen. If the run kept the foreground
// color, Bubble Tea would erase the run, and compute the cursor movement across it
// in quadratic time.
var longGap = slices.Repeat([]cell{{glyph: ' '}}, 8)

func startsWithLongGap(cells []cell) bool {
	return len(cells) >= len(longGap) && slices.Equal(cells[:len(longGap)], longGap)
}

// appendStyleChange appends the minimal SGR sequence that changes current to
// target, and returns the resulting style, which has default colors if the palette
// depth is NoColor.
func (g *grid) appendStyleChange(out []byte, current, target Style) ([]byte, Style) {
	p := g.palette
	if p.Depth == palette.NoColor {
		target.Fg, target.Bg = palette.Default, palette.Default
	}
	if target == current {
		return out, target
	}
	out = append(out, "\x1b["...)
	appendParameters := func(differs bool, parameters string) {
		if differs {
			out = append(append(out, parameters...), ';')
		}
	}
	appendParameters(target.Bold && !current.Bold, "1")
	appendParameters(!target.Bold && current.Bold, "22")
	appendParameters(target.Reverse && !current.Reverse, "7")
	appendParameters(!target.Reverse && current.Reverse, "27")
	appendParameters(target.Fg != current.Fg, p.Foreground(target.Fg))
	appendParameters(target.Bg != current.Bg, p.Background(target.Bg))
	out[len(out)-1] = 'm' // The final byte replaces the last separator.
	return out, target
}
