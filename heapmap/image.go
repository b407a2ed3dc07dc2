package heapmap

import (
	"fmt"
	"image"
	"image/draw"
	"slices"

	"golang.org/x/image/font"
	"golang.org/x/image/font/basicfont"
	"golang.org/x/image/math/fixed"

	"gcview/engine/snapshot"
	"gcview/heapmap/palette"
)

// The image dimensions. imageColumns and imageRows are in cells; cellWidth,
// cellHeight, lineHeight and imageMargin are in pixels.
const (
	imageColumns, imageRows = 480, 200
	cellWidth, cellHeight   = 2, 4
	lineHeight, imageMargin = 20, 12
)

// RenderImage renders the mark state of the entire heap of s, with a title and a
// legend.
func RenderImage(s *snapshot.Snapshot) image.Image {
	layout := NewLayout(s, Zoom{}, imageColumns, imageRows)
	rowHeight := cellHeight
	if layout.UsesStrips() {
		rowHeight++
	}
	img := image.NewRGBA(image.Rect(0, 0,
		imageColumns*cellWidth+2*imageMargin,
		(layout.RowCount-len(layout.bands))*rowHeight+(len(layout.bands)+2)*lineHeight+2*imageMargin))
	fillRect := func(x, y, w, h int, fillColor palette.Color) {
		draw.Draw(img, image.Rect(x, y, x+w, y+h), image.NewUniform(fillColor.RGBA(false)), image.Point{}, draw.Src)
	}
	drawer := font.Drawer{Dst: img, Src: image.NewUniform(palette.Default.RGBA(false)), Face: basicfont.Face7x13}
	drawText := func(x, y int, text string) int {
		drawer.Dot = fixed.P(x, y+lineHeight-5)
		drawer.DrawString(text)
		return drawer.Dot.X.Ceil()
	}

	fillRect(0, 0, img.Rect.Dx(), img.Rect.Dy(), palette.Black)
	drawText(imageMargin, imageMargin, fmt.Sprintf("Ruby %s, GC %d, %s: %s", s.Source.Ruby, s.Cycle, s.Phase, layout.Scale))
	top, legend := imageMargin+lineHeight, MarkStateLayer.Legend
	for y := range layout.RowCount {
		row := layout.RowAt(y)
		if row.IsHeading {
			var totals PoolTotals
			totals.Update(s.Pools[row.Pool])
			drawText(imageMargin, top, totals.FormatHeading(s.Pools[row.Pool]))
			top += lineHeight
			continue
		}
		for x := range imageColumns {
			span, ok := layout.SpanAt(row, x)
			if !ok {
				continue
			}
			upper, lower := MarkStateLayer.PaintCell(s, span, true)
			for half, swatch := range []*Swatch{upper, lower} {
				fillRect(imageMargin+x*cellWidth, top+half*cellHeight/2, cellWidth, cellHeight/2, swatch.Color)
				if !slices.Contains(legend, swatch) {
					legend = append(slices.Clip(legend), swatch)
				}
			}
		}
		top += rowHeight
	}

	x := imageMargin
	for _, swatch := range legend {
		fillRect(x, top+6, 10, 10, swatch.Color)
		x = drawText(x+14, top, swatch.Name) + 16
	}
	return img
}
