package canvas

import (
	"math"

	"gcview/heapmap/palette"
)

// eighthBlocks[n] is the glyph that fills the lower n eighths of a cell.
var eighthBlocks = []string{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}

// scaleToSteps scales fraction to [0, stepCount]. A positive fraction returns at
// least 1.
func scaleToSteps(fraction float64, stepCount int) int {
	if !(fraction > 0) {
		return 0
	}
	return max(1, int(math.Round(min(fraction, 1)*float64(stepCount))))
}

// DrawBar draws fraction as a horizontal bar of w cells, and returns the column
// after it.
func (c Canvas) DrawBar(x, y, w int, barColor palette.Color, fraction float64) int {
	filled, track := c.GetBarGlyphs()
	c.SubCanvas(x, y, w, 1).Fill(NewColorStyle(palette.Empty), string(track))
	c.SubCanvas(x, y, min(w, scaleToSteps(fraction, w)), 1).Fill(NewColorStyle(barColor), string(filled))
	return x + w
}

// GetBarGlyphs returns the glyphs of a bar's filled part and track. The glyphs
// differ if the palette has no distinct colors.
func (c Canvas) GetBarGlyphs() (filled, track rune) {
	if c.Palette().HasDistinctColors() {
		return '■', '■'
	}
	return '■', '·'
}

// DrawVerticalBar draws fraction as a bottom-aligned bar in column x.
func (c Canvas) DrawVerticalBar(x int, barColor palette.Color, fraction float64) {
	for y, filled := c.H-1, scaleToSteps(fraction, 8*c.H); filled > 0; y, filled = y-1, filled-8 {
		c.SetCell(x, y, NewColorStyle(barColor), eighthBlocks[min(8, filled)])
	}
}
