package views

import (
	"fmt"
	"image"
	"slices"
	"strconv"

	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// A MapView draws the heap map.
type MapView struct {
	heapmap.Viewport
	Layer *heapmap.Layer
	// Area is the bounds of the cells in the last frame, and VisiblePages lists the
	// addresses of the pages in Area.
	Area         image.Rectangle
	VisiblePages []snapshot.Address

	// hasUnknown and markers record the additional legend entries that the last frame
	// requires.
	hasUnknown bool
	markers    []marker
	// legendRowCount is the maximum legend height since layoutKey changed.
	legendRowCount int
	layoutKey      legendLayoutKey
}

// A marker is a glyph drawn on or beside the cells.
type marker struct{ glyph, label string }

var (
	sweepMarker   = marker{"»", "sweep"}
	compactMarker = marker{"«", "compact"}
	workMarker    = marker{"*", "last step"}
	pinnedMarker  = marker{"P", "pinned"}
	pageMarkers   = []struct {
		marker
		flag snapshot.PageFlags
	}{
		{marker{"U", "unswept"}, snapshot.PageBeforeSweep},
		{marker{"R", "remembered"}, snapshot.PageHasRemembered},
		{marker{"T", "tomb"}, snapshot.PageInTomb},
	}
)

// A legendLayoutKey contains the inputs that determine the legend height, other
// than the visible markers.
type legendLayoutKey struct {
	layer           *heapmap.Layer
	size            image.Point
	showsEntireHeap bool
}

// Draw draws the map in a pane, with its legend.
func (m *MapView) Draw(c canvas.Canvas, f *Frame, title string, focused bool) {
	const singleRowLegendWidth, maxLegendRows = 130, 3
	content := c.SubCanvas(2, 1, c.W-4, c.H-2)
	// The legend grows when markers appear, but does not shrink when they disappear, so
	// that the map does not shift.
	if currentKey := (legendLayoutKey{m.Layer, content.Bounds().Size(), m.ShowsEntireHeap()}); currentKey != m.layoutKey {
		if m.layoutKey, m.legendRowCount = currentKey, 1; content.W < singleRowLegendWidth && content.H > 12 {
			m.legendRowCount = 2
		}
	}
	for !m.drawContent(content, f) && m.legendRowCount < maxLegendRows {
		m.legendRowCount++
		content.Clear()
	}

	zoom := "whole heap, " + m.Scale.String()
	if !m.ShowsEntireHeap() && m.RowCount > 0 {
		pool := f.Snapshot.Pools[m.RowAt(m.TopRow).Pool]
		zoom = fmt.Sprintf("%d B pool, %s, %d%% down", pool.SlotSize, m.Scale, 100*m.TopRow/max(1, m.RowCount-m.VisibleRowCount()))
	}
	c.DrawPane(title+": "+canvas.ElideMiddle(m.Layer.Name, c.W-canvas.MeasureText(title)-8), zoom, focused)
}

// drawContent draws the cells and the legend, and reports whether the entire legend
// fits.
func (m *MapView) drawContent(c canvas.Canvas, f *Frame) bool {
	cells := c.SubCanvas(0, 0, c.W, c.H-m.legendRowCount)
	m.Update(f.Snapshot, cells.W, cells.H)
	m.Area, m.VisiblePages, m.hasUnknown, m.markers = cells.Bounds(), make([]snapshot.Address, 0, len(m.VisiblePages)), false, m.markers[:0]
	if !hasHeapLayout(f.Snapshot) {
		cells.DrawNotice("The heap map is unknown for this Ruby's slot sizes.")
		return true
	}
	if omitsPages(f.Snapshot) {
		cells.DrawNotice("This trace has counters, but no heap map.")
		return true
	}
	if m.RowCount == 0 {
		cells.DrawNotice("This heap has no pages yet.")
		return true
	}
	if m.Layer.Prepare != nil && !m.Layer.Prepare(f.Snapshot) {
		switch {
		case m.Layer.Notice != "":
			cells.DrawNotice(m.Layer.Notice)
		case f.Running && f.IsAtLastFrame():
			cells.DrawNotice("Reading the heap.")
		default:
			cells.DrawNotice("This frame has no " + m.Layer.Name + " layer, which is read only from the live heap.")
		}
		return true
	}
	for y := range min(cells.H, m.RowCount-m.TopRow) {
		row := m.RowAt(m.TopRow + y)
		m.drawRow(cells.RowsFrom(y), f, row)
		if m.HasLabels && !row.IsHeading && (row.LineIndex == 0 || y == 0) {
			m.drawLabels(cells.RowsFrom(y), f.Snapshot.Pools[row.Pool].Pages[row.Page], row.Page)
		}
	}
	m.drawCursors(cells, f)
	return m.drawLegend(c.RowsFrom(cells.H), f)
}

func (m *MapView) drawRow(c canvas.Canvas, f *Frame, row heapmap.Row) {
	pool := f.Snapshot.Pools[row.Pool]
	if row.IsHeading {
		x := c.DrawText(0, 0, canvas.Dim, f.poolTotals[row.Pool].FormatHeading(pool)) + 1
		c.SubCanvas(x, 0, c.W-x, 1).Fill(canvas.Border, "╌")
		return
	}
	if m.HeadingRowCount == 0 && row.Page == 0 {
		c.SubCanvas(0, 0, heapmap.LeftMargin-1, 1).DrawTextRight(0, canvas.Dim, fmt.Sprint(pool.SlotSize, " B"))
	}
	hasDistinctColors, single := c.Palette().HasDistinctColors(), m.Scale == heapmap.SingleSlotZoom
	// Pages that have horizontal gaps also get a vertical gap, so that they do not
	// merge into columns. This replaces half-block rendering.
	strips := m.UsesStrips()
	lastPage := -1
	for x := range c.W {
		span, ok := m.SpanAt(row, x)
		if !ok {
			continue
		}
		for _, page := range span.SampledPages() {
			if page != lastPage {
				m.VisiblePages, lastPage = append(m.VisiblePages, pool.Pages[page].Start), page
			}
		}
		upper, lower := m.Layer.PaintCell(f.Snapshot, span, hasDistinctColors && !strips)
		m.hasUnknown = m.hasUnknown || upper == heapmap.UnknownSwatch || lower == heapmap.UnknownSwatch
		switch {
		case single && m.Layer == heapmap.MarkStateLayer && pool.Pages[span.Page].HasBit(snapshot.PlanePinned, span.Slot):
			c.SetCell(x, 0, canvas.NewReverseStyle(upper.Color), m.registerMarker(pinnedMarker))
		case !hasDistinctColors:
			c.SetCell(x, 0, canvas.NewColorStyle(upper.Color), upper.Glyph)
		case single:
			c.SetCell(x, 0, canvas.NewColorStyle(upper.Color), "■")
		case strips:
			c.SetCell(x, 0, canvas.NewColorStyle(upper.Color), "▆")
		default:
			c.SetHalfBlocks(x, 0, upper.Color, lower.Color)
		}
	}
}

func (m *MapView) drawLabels(c canvas.Canvas, page *snapshot.Page, index int) {
	c.SubCanvas(0, 0, heapmap.LeftMargin-1, 1).DrawTextRight(0, canvas.Dim, strconv.Itoa(index))
	x := c.W - heapmap.RightMargin
	x = c.DrawText(x, 0, canvas.Dim, fmt.Sprintf("%4d%% ", 100*int(page.SlotCount-page.FreeCount)/max(1, int(page.SlotCount))))
	for _, flagged := range pageMarkers {
		if page.Flags&flagged.flag != 0 {
			x = c.DrawText(x, 0, canvas.Bold, m.registerMarker(flagged.marker))
		}
	}
}

// registerMarker adds k to the legend, and returns its glyph.
func (m *MapView) registerMarker(k marker) string {
	if !slices.Contains(m.markers, k) {
		m.markers = append(m.markers, k)
	}
	return k.glyph
}

func (m *MapView) drawCursors(c canvas.Canvas, f *Frame) {
	s := f.Snapshot
	for i, pool := range f.poolTotals {
		for _, cursor := range []struct {
			marker
			page int
		}{{sweepMarker, pool.SweepPage}, {compactMarker, pool.CompactPage}} {
			if cursor.page >= 0 {
				x, y := m.LocatePageMarker(heapmap.SlotIndex{Pool: i, Page: cursor.page})
				m.drawMarker(c, x, y, cursor.marker)
			}
		}
	}
	if !f.Running && s.Work.Address != 0 {
		if slotIndex, ok := heapmap.FindSlot(s, s.Work.Address, m.CursorIndex); ok {
			x, y := m.LocateCell(slotIndex)
			m.drawMarker(c, x, y, workMarker)
		}
	}
	if m.Cursor != 0 {
		x, y := m.LocateCell(m.CursorIndex)
		c.SetCell(x, y-m.TopRow, markerStyle, "◆")
	}
}

func (m *MapView) drawMarker(c canvas.Canvas, x, y int, k marker) {
	if y -= m.TopRow; y >= 0 && y < c.H {
		c.SetCell(x, y, markerStyle, m.registerMarker(k))
	}
}

// maxLegendNameWidth limits the width of a class name in the legend.
const maxLegendNameWidth = 22

var markerStyle = canvas.Style{Reverse: true, Bold: true}

func (m *MapView) drawLegend(c canvas.Canvas, f *Frame) (fits bool) {
	swatches := m.Layer.Legend
	if m.hasUnknown {
		swatches = append(slices.Clip(swatches), heapmap.UnknownSwatch)
	}
	var withoutCounts, withCounts []canvas.SpanGroup
	for _, swatch := range swatches {
		entry := newLegendEntry(c, swatch.Color, swatch.Glyph, canvas.ElideMiddle(swatch.Name, maxLegendNameWidth))
		withoutCounts = append(withoutCounts, entry)
		if state := slices.Index(heapmap.StateSwatches[:], swatch); m.Layer == heapmap.MarkStateLayer && swatch != heapmap.UnknownSwatch {
			entry = append(entry, canvas.Dim.NewSpan(" "+units.FormatCount(f.stateCounts[state])))
		} else if m.Layer.CountSlots != nil && swatch == m.Layer.Legend[len(m.Layer.Legend)-1] {
			entry = append(entry, canvas.Dim.NewSpan(" "+formatOptionalCount(m.Layer.CountSlots(f.Snapshot))))
		}
		withCounts = append(withCounts, entry)
	}
	var markers []canvas.SpanGroup
	for _, k := range m.markers {
		markers = append(markers, canvas.SpanGroup{canvas.Bold.NewSpan(k.glyph), canvas.Plain.NewSpan(" " + k.label)})
	}
	if m.Layer.Note != "" {
		markers = append(markers, canvas.SpanGroup{canvas.Dim.NewSpan("(" + m.Layer.Note + ")")})
	}
	// Use the most detailed variant that fits.
	for _, variant := range []struct {
		gap     int
		entries []canvas.SpanGroup
	}{{2, withCounts}, {2, withoutCounts}, {1, withoutCounts}} {
		c.Clear()
		if c.DrawFlowLayout(variant.gap, slices.Concat(variant.entries, markers)...) <= c.H {
			return true
		}
	}
	return false
}

// newLegendEntry returns a sample of entryColor followed by label. glyph is used on
// terminals with few colors.
func newLegendEntry(c canvas.Canvas, entryColor palette.Color, glyph, label string) canvas.SpanGroup {
	if c.Palette().HasDistinctColors() {
		glyph = "■"
	}
	return canvas.SpanGroup{canvas.NewColorStyle(entryColor).NewSpan(glyph), canvas.Plain.NewSpan(" " + label)}
}
