package canvas

import "gcview/heapmap/palette"

// A BarSegment is one layer of a stacked bar.
type BarSegment struct {
	Color palette.Color
	// Glyph identifies the layer if the palette has no distinct colors.
	Glyph string
	// Fraction is the layer's part of the canvas's height.
	Fraction float64
}

// GetSwatch returns the legend entry of segment.
func (c Canvas) GetSwatch(segment BarSegment) Span {
	if c.Palette().HasDistinctColors() {
		return NewColorStyle(segment.Color).NewSpan("■")
	}
	return NewColorStyle(segment.Color).NewSpan(segment.Glyph)
}

// DrawStackedBar draws segments in column x, the first at the bottom. A cell shows the
// two segments that cover most of it.
func (c Canvas) DrawStackedBar(x int, segments []BarSegment) {
	// The last index stands for the empty space above the bar.
	coverage := make([]float64, len(segments)+1)
	for row := range c.H {
		cellBottom, bottom := float64(row), 0.0
		for i, segment := range segments {
			top := bottom + segment.Fraction*float64(c.H)
			coverage[i], bottom = max(0, min(top, cellBottom+1)-max(bottom, cellBottom)), top
		}
		coverage[len(segments)] = min(1, max(0, cellBottom+1-bottom))
		largest, second := findTwoLargest(coverage)
		lower, upper := min(largest, second), max(largest, second)
		y := c.H - 1 - row
		switch {
		case !c.Palette().HasDistinctColors() || coverage[second] == 0:
			if largest < len(segments) {
				c.fillCell(x, y, segments[largest])
			}
		case upper == len(segments):
			c.SetCell(x, y, NewColorStyle(segments[lower].Color), eighthBlocks[scaleToSteps(1-coverage[upper], 8)])
		default:
			eighths := scaleToSteps(coverage[lower]/(coverage[lower]+coverage[upper]), 8)
			c.SetCell(x, y, Style{Fg: segments[lower].Color, Bg: segments[upper].Color}, eighthBlocks[eighths])
		}
	}
}

func (c Canvas) fillCell(x, y int, segment BarSegment) {
	if c.Palette().HasDistinctColors() {
		c.SetHalfBlocks(x, y, segment.Color, segment.Color)
	} else {
		c.SetCell(x, y, NewColorStyle(segment.Color), segment.Glyph)
	}
}

// findTwoLargest returns the indexes of the largest and the second largest of values,
// which must have at least two elements.
func findTwoLargest(values []float64) (largest, second int) {
	largest, second = 0, 1
	for i := 1; i < len(values); i++ {
		if values[i] > values[largest] {
			largest, second = i, largest
		} else if values[i] > values[second] {
			second = i
		}
	}
	return largest, second
}
