// Package heapmap converts page bitmaps into colored cells.
//
// A [Layout] maps each cell to slots at a given zoom, and a [Layer] determines
// their color. Each cell is two pixels: the upper pixel represents the first half
// of the cell's slots, and the lower pixel the second half. A pixel is computed in
// constant time, so the cost of a frame is proportional to the cell count, not the
// heap size.
package heapmap

import (
	"cmp"
	"fmt"

	"gcview/engine/snapshot"
)

// A SlotIndex identifies a slot by its pool, page and slot indexes in a snapshot.
type SlotIndex struct{ Pool, Page, Slot int }

// FindSlot returns the index of the slot at address a. It checks the page of hint
// first, since page indexes rarely change.
func FindSlot(s *snapshot.Snapshot, a snapshot.Address, hint SlotIndex) (SlotIndex, bool) {
	if hint.Pool < len(s.Pools) && hint.Page < len(s.Pools[hint.Pool].Pages) {
		if slot, ok := hint.ResolvePage(s).SlotAt(a); ok {
			return SlotIndex{hint.Pool, hint.Page, slot}, true
		}
	}
	for i, pool := range s.Pools {
		for j, page := range pool.Pages {
			if slot, ok := page.SlotAt(a); ok {
				return SlotIndex{i, j, slot}, true
			}
		}
	}
	return SlotIndex{}, false
}

// ResolvePage returns the page of s that contains the slot.
func (p SlotIndex) ResolvePage(s *snapshot.Snapshot) *snapshot.Page {
	return s.Pools[p.Pool].Pages[p.Page]
}

// A CellSpan is the range that one cell represents: a slot range within a page, or
// entire pages.
type CellSpan struct {
	SlotIndex
	// SlotCount is 0 if the span covers entire pages.
	PageCount, SlotCount int
}

// SampledPages returns the indexes of the pages that the cell's two pixels sample.
func (s CellSpan) SampledPages() [2]int { return [2]int{s.Page, s.Page + s.PageCount/2} }

// A Zoom is a scale for the map. The zero Zoom fits the whole heap on screen.
type Zoom struct {
	// At most one of pagesPerCell, cellsPerPage, slotsPerCell and pagesPerRow is nonzero.
	pagesPerCell, cellsPerPage, slotsPerCell int
	// pagesPerRow pages are spread over cellsPerRow cells, which need not divide evenly.
	pagesPerRow, cellsPerRow int
}

// fullRowCells exceeds the width of any row, and selects one page per row.
const fullRowCells = 1 << 16

// zoomLevels lists the fixed scales, coarsest first.
var zoomLevels = []Zoom{
	{pagesPerCell: 64},
	{pagesPerCell: 8},
	{cellsPerPage: 1},
	{cellsPerPage: 4},
	{cellsPerPage: 16},
	{cellsPerPage: fullRowCells},
	{slotsPerCell: 2},
	SingleSlotZoom,
}

// SingleSlotZoom is the finest zoom.
var SingleSlotZoom = Zoom{slotsPerCell: 1}

// resolutionRank returns a sort key that increases with the zoom level.
func (z Zoom) resolutionRank() float64 {
	switch {
	case z.slotsPerCell > 0:
		return float64(2*fullRowCells - z.slotsPerCell)
	case z.pagesPerRow > 0:
		return float64(z.cellsPerRow) / float64(z.pagesPerRow)
	case z.pagesPerCell > 0:
		return 1 / float64(z.pagesPerCell)
	}
	return float64(z.cellsPerPage)
}

func (z Zoom) String() string {
	switch {
	case z == Zoom{}:
		return "whole heap"
	case z == SingleSlotZoom:
		return "single slots"
	case z.slotsPerCell > 0:
		return fmt.Sprintf("%d slots a cell", z.slotsPerCell)
	case z.pagesPerRow > z.cellsPerRow:
		return fmt.Sprintf("%.1f pages a cell", 1/z.resolutionRank())
	case z.pagesPerRow > 0:
		return fmt.Sprintf("%.1f cells a page", z.resolutionRank())
	case z.cellsPerPage == fullRowCells:
		return "a page a row"
	case z.cellsPerPage == 1:
		return "a page a cell"
	case z.cellsPerPage > 0:
		return fmt.Sprintf("%d cells a page", z.cellsPerPage)
	}
	return fmt.Sprintf("%d pages a cell", z.pagesPerCell)
}

// LeftMargin and RightMargin are the widths, in cells, of the label margins of
// pages that occupy entire rows. LeftMargin is also used for the label of a pool
// without a heading.
const (
	LeftMargin  = 6
	RightMargin = 9
)

// minStripWidth is the minimum page width in cells at which pages are separated by
// a gap.
const minStripWidth = 3

// minWidth is the minimum layout width in cells. It fits both margins, and the
// widest tile of zoomLevels.
const minWidth = 24

// A Layout maps a heap's slots to rows of cells. Each non-empty pool occupies a
// range of rows, below a heading if the window is tall enough.
type Layout struct {
	// RowCount is the height of the entire map.
	RowCount int
	// Scale is the effective zoom. It is never the zero Zoom.
	Scale Zoom
	// HasLabels is true if each page occupies entire rows, with labels in the margins.
	HasLabels bool
	// HeadingRowCount is the number of rows above each pool. If it is 0, the left
	// margin is reserved for the pool's name.
	HeadingRowCount int

	heap    *snapshot.Snapshot
	width   int
	fitZoom Zoom
	// omitHeadings is true if the window is too short for headings.
	omitHeadings bool
	// A tile is one page, or one cell of several pages. Tiles start at leftColumn and
	// are tileStride cells apart.
	leftColumn, tileWidth, tileStride, tilesPerRow, pagesPerTile int
	bands                                                        []poolBand
}

// A poolBand is the row range of one pool's cells.
type poolBand struct{ poolIndex, firstRow, rowsPerTile, endRow int }

// NewLayout returns the layout of s for a window of width by height cells. If zoom
// is coarser than fitZoom, at which the entire heap fits, fitZoom is used.
func NewLayout(s *snapshot.Snapshot, zoom Zoom, width, height int) Layout {
	l := Layout{heap: s, width: max(width, minWidth), omitHeadings: height < 3*len(s.Pools)}
	l.fitToHeight(height)
	if zoom != (Zoom{}) && zoom.resolutionRank() > l.fitZoom.resolutionRank() {
		l.applyZoom(zoom)
	}
	return l
}

// fitToHeight applies the finest zoom at which the entire heap fits in height rows.
func (l *Layout) fitToHeight(height int) {
	// Each pool requires at least one row at any zoom.
	l.applyZoom(Zoom{pagesPerCell: 1 << 30})
	height = max(height, l.RowCount)
	fits := func(zoom Zoom) bool {
		l.fitZoom = zoom
		l.applyZoom(zoom)
		return l.RowCount <= height
	}
	zoom := l.findIntegerZoom(fits)
	// Adjacent integer scales differ by up to a factor of two. Between them, pages have
	// unequal widths.
	if fits(zoom); zoom.cellsPerPage < minStripWidth && zoom.slotsPerCell == 0 && float64(l.RowCount) < minFilledFraction*float64(height) {
		cellsPerRow := l.width - l.leftColumn
		for pages := ceilDiv(cellsPerRow, minStripWidth+1); pages < l.width*max(1, zoom.pagesPerCell); pages++ {
			if finer := (Zoom{pagesPerRow: pages, cellsPerRow: cellsPerRow}); finer.resolutionRank() > zoom.resolutionRank() && fits(finer) {
				return
			}
		}
		fits(zoom)
	}
}

// minFilledFraction is the fraction of the rows below which the map takes a fractional
// scale.
const minFilledFraction = 0.85

// findIntegerZoom returns the finest zoom with pages of equal width for which fits is true.
func (l *Layout) findIntegerZoom(fits func(Zoom) bool) Zoom {
	if fullRow := (Zoom{cellsPerPage: fullRowCells}); fits(fullRow) {
		// With more slots per cell, no page would occupy more than one row.
		maxSlotsPerCell := (l.heap.PageSize/snapshot.BaseSlotSize - 1) / l.tileWidth
		for slots := 1; slots <= maxSlotsPerCell && l.RowCount > 0; slots++ {
			if zoom := (Zoom{slotsPerCell: slots}); fits(zoom) {
				return zoom
			}
		}
		return fullRow
	}
	for cells := l.width/2 - 1; cells > 0; cells-- {
		if zoom := (Zoom{cellsPerPage: cells}); fits(zoom) {
			return zoom
		}
	}
	zoom := Zoom{pagesPerCell: 2}
	for !fits(zoom) {
		zoom.pagesPerCell += 1 + zoom.pagesPerCell/8
	}
	return zoom
}

func (l *Layout) applyZoom(zoom Zoom) {
	l.Scale, l.pagesPerTile = zoom, max(1, zoom.pagesPerCell)
	l.HasLabels = zoom.slotsPerCell > 0 || zoom.cellsPerPage == fullRowCells
	switch {
	case l.HasLabels:
		l.leftColumn, l.tileWidth, l.tileStride = LeftMargin, l.width-LeftMargin-RightMargin, l.width-LeftMargin
	case l.UsesStrips():
		l.leftColumn, l.tileWidth, l.tileStride = 1, zoom.cellsPerPage, zoom.cellsPerPage+1
	default:
		l.leftColumn, l.tileWidth, l.tileStride = 0, max(1, zoom.cellsPerPage), max(1, zoom.cellsPerPage)
	}
	availableWidth := l.width
	if l.HeadingRowCount = 1; l.omitHeadings && !l.HasLabels {
		l.HeadingRowCount, l.leftColumn, availableWidth = 0, l.leftColumn+LeftMargin, availableWidth-LeftMargin
	}
	l.tilesPerRow = cmp.Or(zoom.pagesPerRow, max(1, availableWidth/l.tileStride))

	l.RowCount, l.bands = 0, l.bands[:0]
	for i, pool := range l.heap.Pools {
		if len(pool.Pages) == 0 {
			continue
		}
		b := poolBand{poolIndex: i, firstRow: l.RowCount + l.HeadingRowCount, rowsPerTile: 1}
		if zoom.slotsPerCell > 0 {
			maxSlotCount := l.heap.PageSize / max(pool.SlotSize, snapshot.BaseSlotSize)
			b.rowsPerTile = max(1, ceilDiv(maxSlotCount, zoom.slotsPerCell*l.tileWidth))
		}
		l.RowCount = b.firstRow + b.rowsPerTile*ceilDiv(len(pool.Pages), l.pagesPerTile*l.tilesPerRow)
		b.endRow = l.RowCount
		l.bands = append(l.bands, b)
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// UsesStrips reports whether each page is drawn as one strip of cells, followed by
// a gap.
func (l *Layout) UsesStrips() bool { return l.Scale.cellsPerPage >= minStripWidth }

// ShowsEntireHeap reports whether l.Scale is l.fitZoom, at which the entire heap
// fits in the window.
func (l *Layout) ShowsEntireHeap() bool { return l.Scale == l.fitZoom }

// NextZoomIn returns the next finer zoom level, or false if l.Scale is the finest.
func (l *Layout) NextZoomIn() (Zoom, bool) {
	for _, zoom := range zoomLevels {
		if zoom.resolutionRank() > l.Scale.resolutionRank() {
			return zoom, true
		}
	}
	return l.Scale, false
}

// NextZoomOut returns the next coarser zoom level, or false if the entire heap is
// already shown.
func (l *Layout) NextZoomOut() (Zoom, bool) {
	coarser := Zoom{}
	for _, zoom := range zoomLevels {
		if f := zoom.resolutionRank(); f > l.fitZoom.resolutionRank() && f < l.Scale.resolutionRank() {
			coarser = zoom
		}
	}
	return coarser, !l.ShowsEntireHeap()
}

// A Row describes one row of a layout.
type Row struct {
	Pool int
	// IsHeading is true if the row is a pool heading, which has no cells.
	IsHeading bool
	// Page is the index of the first page in the row, and LineIndex is the row's index
	// within that page.
	Page, LineIndex int
}

// RowAt returns row y, which must be less than l.RowCount.
func (l *Layout) RowAt(y int) Row {
	i := 0
	for l.bands[i].endRow <= y {
		i++
	}
	b := l.bands[i]
	if y < b.firstRow {
		return Row{Pool: b.poolIndex, IsHeading: true}
	}
	y -= b.firstRow
	return Row{Pool: b.poolIndex, Page: y / b.rowsPerTile * l.tilesPerRow * l.pagesPerTile, LineIndex: y % b.rowsPerTile}
}

// SpanAt returns the span of the cell in column x of row, or false if the cell is
// empty.
func (l *Layout) SpanAt(row Row, x int) (CellSpan, bool) {
	if l.Scale.pagesPerRow > 0 {
		return l.getFractionalSpan(row, x-l.leftColumn)
	}
	tile, column := (x-l.leftColumn)/l.tileStride, (x-l.leftColumn)%l.tileStride
	pages := l.heap.Pools[row.Pool].Pages
	span := CellSpan{Pool: row.Pool, Page: row.Page + tile*l.pagesPerTile}
	if row.IsHeading || x < l.leftColumn || column >= l.tileWidth || tile >= l.tilesPerRow || span.Page >= len(pages) {
		return CellSpan{}, false
	}
	span.PageCount = min(l.pagesPerTile, len(pages)-span.Page)
	if l.tileStride == 1 {
		return span, true
	}

	slots := int(pages[span.Page].SlotCount)
	if n := l.slotsPerCell(slots); n > 0 {
		span.Slot = (row.LineIndex*l.tileWidth + column) * n
		span.SlotCount = min(n, slots-span.Slot)
	} else {
		span.Slot, span.SlotCount = divideEvenly(slots, l.tileWidth, column)
	}
	return span, span.SlotCount > 0
}

// divideEvenly splits total items into partCount ranges, and returns the range at index.
// Item i is in the range i*partCount/total.
func divideEvenly(total, partCount, index int) (first, count int) {
	first = ceilDiv(index*total, partCount)
	return first, ceilDiv((index+1)*total, partCount) - first
}

// getFractionalSpan is SpanAt for a zoom with pagesPerRow. x excludes the margin.
func (l *Layout) getFractionalSpan(row Row, x int) (CellSpan, bool) {
	pages, z := l.heap.Pools[row.Pool].Pages, l.Scale
	if row.IsHeading || x < 0 || x >= z.cellsPerRow {
		return CellSpan{}, false
	}
	tile, pageCount := x*z.pagesPerRow/z.cellsPerRow, 1
	if z.pagesPerRow > z.cellsPerRow {
		tile, pageCount = divideEvenly(z.pagesPerRow, z.cellsPerRow, x)
	}
	span := CellSpan{Pool: row.Pool, Page: row.Page + tile}
	if span.PageCount = min(pageCount, len(pages)-span.Page); span.PageCount <= 0 {
		return CellSpan{}, false
	}
	if z.pagesPerRow > z.cellsPerRow {
		return span, true
	}
	left, width := divideEvenly(z.cellsPerRow, z.pagesPerRow, tile)
	span.Slot, span.SlotCount = divideEvenly(int(pages[span.Page].SlotCount), width, x-left)
	return span, span.SlotCount > 0
}

// slotsPerCell returns the number of slots per cell for a page whose slot count is
// slots, or 0 if the slots are distributed evenly over the page's tile.
func (l *Layout) slotsPerCell(slots int) int {
	if l.Scale.slotsPerCell == 0 && slots <= l.tileWidth {
		return 1
	}
	return l.Scale.slotsPerCell
}

// LocateCell returns the coordinates of the cell that contains slot p.
func (l *Layout) LocateCell(p SlotIndex) (x, y int) {
	var b poolBand
	for _, b = range l.bands {
		if b.poolIndex == p.Pool {
			break
		}
	}
	slots := int(p.ResolvePage(l.heap).SlotCount)
	if z := l.Scale; z.pagesPerRow > 0 {
		tile, y := p.Page%z.pagesPerRow, b.firstRow+p.Page/z.pagesPerRow
		if z.pagesPerRow > z.cellsPerRow {
			return l.leftColumn + tile*z.cellsPerRow/z.pagesPerRow, y
		}
		left, width := divideEvenly(z.cellsPerRow, z.pagesPerRow, tile)
		return l.leftColumn + left + p.Slot*width/max(1, slots), y
	}
	cell := p.Slot * l.tileWidth / max(1, slots)
	if n := l.slotsPerCell(slots); n > 0 {
		cell = p.Slot / n
	}
	tile := p.Page / l.pagesPerTile
	return l.leftColumn + tile%l.tilesPerRow*l.tileStride + cell%l.tileWidth,
		b.firstRow + tile/l.tilesPerRow*b.rowsPerTile + cell/l.tileWidth
}

// LocatePageMarker returns the cell for a marker on the page of p: the gap before
// the page, or its first cell if there are no gaps.
func (l *Layout) LocatePageMarker(p SlotIndex) (x, y int) {
	x, y = l.LocateCell(SlotIndex{Pool: p.Pool, Page: p.Page})
	if l.UsesStrips() || l.HasLabels {
		x--
	}
	return x, y
}

// FindNearestSlot returns the slot whose cell is closest to column x of row y. If
// the row contains no cells, the search continues in direction dy.
func (l *Layout) FindNearestSlot(x, y, dy int) (SlotIndex, bool) {
	for y = max(l.HeadingRowCount, min(y, l.RowCount-1)); y >= 0 && y < l.RowCount; y += dy {
		row := l.RowAt(y)
		for distance := range l.width {
			for _, x := range []int{x - distance, x + distance} {
				if span, ok := l.SpanAt(row, x); ok {
					return span.SlotIndex, true
				}
			}
		}
	}
	return SlotIndex{}, false
}

// FindAdjacentSlot returns the slot of the cell that follows p's cell in row-major
// order, or that precedes it if dx is -1.
func (l *Layout) FindAdjacentSlot(p SlotIndex, dx int) (SlotIndex, bool) {
	x, y := l.LocateCell(p)
	for i := y*l.width + x + dx; i >= 0 && i < l.RowCount*l.width; i += dx {
		if span, ok := l.SpanAt(l.RowAt(i/l.width), i%l.width); ok {
			return span.SlotIndex, true
		}
	}
	return p, false
}
