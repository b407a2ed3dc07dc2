package views

import (
	"cmp"
	"fmt"
	"strconv"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// HistoryView shows the records of finished collections, newest first.
type HistoryView struct {
	canvas.ListState
	// lastGC is the number of the newest collection at the last draw. It is used to
	// keep the cursor on its record when records are appended.
	lastGC int64
	// percentiles summarizes the GC times of the recordCount records up to lastGC.
	percentiles analysis.Percentiles
	recordCount int
	// requestedGC is the argument of RequestGC.
	requestedGC int64
}

// SelectedRecord returns the record at the cursor, or nil if there is none.
func (h *HistoryView) SelectedRecord(s *snapshot.Snapshot) *snapshot.Record {
	if len(s.Records) == 0 {
		return nil
	}
	return &s.Records[max(0, len(s.Records)-1-h.Cursor)]
}

// RequestGC keeps the cursor on the record of collection gc whenever the displayed
// snapshot has it, as it does once a pending seek ends. 0 cancels the request.
func (h *HistoryView) RequestGC(gc int64) { h.requestedGC = gc }

// syncCursor keeps the cursor on its record when records are appended, and updates
// percentiles.
func (h *HistoryView) syncCursor(s *snapshot.Snapshot) {
	if lastGC := s.Records[len(s.Records)-1].GC; lastGC != h.lastGC || len(s.Records) != h.recordCount {
		if h.Cursor > 0 {
			h.Cursor += len(s.RecordsAfter(h.lastGC))
		}
		h.lastGC, h.recordCount, h.percentiles = lastGC, len(s.Records), analysis.ComputePercentiles(s.Records)
	}
	if h.requestedGC != 0 {
		h.Cursor = max(0, len(s.RecordsAfter(h.requestedGC-1))-1)
	}
}

// drawFrame draws the pane's border, and returns its content area and whether s has
// records.
func (h *HistoryView) drawFrame(c canvas.Canvas, s *snapshot.Snapshot, title string, focused bool) (canvas.Canvas, bool) {
	if len(s.Records) == 0 {
		h.Cursor = 0
		c.DrawPane(title, "", focused).DrawNotice(explainNoRecords(s))
		return c, false
	}
	h.syncCursor(s)
	note := "GC times are unknown"
	if t := h.percentiles; t.CycleCount > 0 {
		note = fmt.Sprintf("CPU p50 %s  p90 %s  p99 %s  max %s",
			units.FormatSeconds(t.P50), units.FormatSeconds(t.P90), units.FormatSeconds(t.P99), units.FormatSeconds(t.Max))
		if !s.HasGCTime() && int(t.CycleCount) < len(s.Records)-1 {
			note += " of " + units.FormatCount(t.CycleCount) + " timed"
		}
	}
	if s.Source.Simulated {
		title += ", simulated"
	}
	return c.DrawPane(title, note, focused), true
}

func explainNoRecords(s *snapshot.Snapshot) string {
	switch {
	case s.Source.Simulated && s.Switches&snapshot.SwitchProfiler == 0:
		return "GC::Profiler is off, so no records are kept."
	case s.Source.Traits().IsHeapImage && s.Cycle == 0 && hasHeapLayout(s):
		return "A dump has no past collections. G starts one, and c runs it to its end."
	}
	return "No collection has been recorded up to this frame."
}

// Draw draws a plot beside a table.
func (h *HistoryView) Draw(c canvas.Canvas, s *snapshot.Snapshot, title string, focused bool) {
	content, ok := h.drawFrame(c, s, title, focused)
	if !ok {
		return
	}
	const minTableWidth = 60
	tableWidth := max(minTableWidth, content.W/2)
	h.drawTable(content.SubCanvas(content.W-tableWidth, 0, tableWidth, content.H), s, focused)
	h.drawPlot(content.SubCanvas(0, 0, content.W-tableWidth-3, content.H), s, h.selectPlot(), focused)
}

// selectPlot returns the series to draw if there is space for one.
func (h *HistoryView) selectPlot() plotSeries {
	if h.percentiles.CycleCount == 0 {
		return markedSlotsSeries
	}
	return gcTimeSeries
}

// DrawScreen draws plots above a table, and every field of the selected record.
func (h *HistoryView) DrawScreen(c canvas.Canvas, s *snapshot.Snapshot, title string) {
	const minWidth, minHeight, detailsWidth = 110, 27, 41
	if c.W >= minWidth && c.H >= minHeight && len(s.Records) > 0 {
		var details canvas.Canvas
		c, details = c.SplitX(c.W - detailsWidth)
		defer func() { drawRecordFields(details, h.SelectedRecord(s)) }()
	}
	plotHeight := max(4, (c.H-2)/4)
	hasSeries := len(s.UsageSeries) > 0
	if hasSeries {
		var usage canvas.Canvas
		usage, c = c.SplitY(plotHeight + 2)
		drawUsagePlots(usage.DrawPane("Over time", "", false), s)
	}
	content, ok := h.drawFrame(c, s, title, true)
	if !ok {
		return
	}
	plots := []plotSeries{gcTimeSeries, markedSlotsSeries}
	if hasSeries {
		plots = []plotSeries{h.selectPlot()}
	}
	h.drawTable(content.RowsFrom(len(plots)*plotHeight+1), s, true)
	for i, plotted := range plots {
		h.drawPlot(content.SubCanvas(0, i*plotHeight, content.W, plotHeight), s, plotted, true)
	}
}

// A plotSeries is a numeric attribute of each record.
type plotSeries struct {
	name     string
	getValue func(*snapshot.Record) snapshot.Optional[float64]
	format   func(float64) string
}

var (
	gcTimeSeries      = plotSeries{"CPU time per GC", analysis.MeanCycleTime, units.FormatSeconds}
	markedSlotsSeries = plotSeries{
		"slots marked",
		func(r *snapshot.Record) snapshot.Optional[float64] {
			return snapshot.Optional[float64]{Value: float64(r.MarkedSlots.Value), Known: r.MarkedSlots.Known}
		},
		func(n float64) string { return units.FormatCount(int64(n)) },
	}
)

func selectRecordColor(r *snapshot.Record) palette.Color {
	if r.MajorCount > 0 {
		return palette.Vermilion
	}
	return palette.Sky
}

// drawPlot draws a bar for each of the newest records that fit or, if the cursor is
// on an older record, for the records starting at the cursor.
func (h *HistoryView) drawPlot(c canvas.Canvas, s *snapshot.Snapshot, plotted plotSeries, focused bool) {
	// Bars are separated by gaps, unless a wide plot can show more records without
	// gaps.
	const minDenseWidth = 100
	stride := 1
	if c.W < minDenseWidth || 2*len(s.Records) <= c.W {
		stride = 2
	}
	barCount := c.W / stride
	end := len(s.Records) - max(0, min(h.Cursor, len(s.Records)-1)-barCount+1)
	records := s.Records[max(0, end-barCount):end]
	var maxValue snapshot.Optional[float64]
	for i := range records {
		if v := plotted.getValue(&records[i]); v.Known {
			maxValue = snapshot.Known(max(maxValue.Value, v.Value))
		}
	}
	if !maxValue.Known {
		c.DrawNotice("This source does not provide the " + plotted.name + ".")
		return
	}

	legend := []canvas.SpanGroup{
		formatLabelledValue(plotted.name+", up to", plotted.format(maxValue.Value)),
		majorLegend,
	}
	if c.Palette().Depth != palette.NoColor {
		legend = append(legend, canvas.SpanGroup{canvas.NewColorStyle(palette.Sky).NewSpan("■"), canvas.Dim.NewSpan(" minor")})
	}
	c.SubCanvas(0, 0, c.W, 1).DrawFlowLayout(2, legend...)
	bars, axis := c.SubCanvas(0, 1, c.W, c.H-2), c.RowsFrom(c.H-1)
	for i := range records {
		r := &records[i]
		if v := plotted.getValue(r); v.Known {
			bars.DrawVerticalBar(i*stride, selectRecordColor(r), v.Value/maxValue.Value)
		} else {
			bars.SetCell(i*stride, bars.H-1, canvas.Dim, unknownPlaceholder)
		}
		if focused && r == h.SelectedRecord(s) {
			axis.SetCell(i*stride, 0, canvas.Accent, "^")
		} else if r.MajorCount > 0 {
			axis.DrawSpans(i*stride, 0, majorMarker)
		}
	}
}

func (h *HistoryView) drawTable(c canvas.Canvas, s *snapshot.Snapshot, focused bool) {
	columns := []canvas.Column{{Title: "GC", AlignRight: true}, {Title: "kind"}, {Title: "reason", MinWidth: 9}}
	for _, title := range []string{"total", "mark", "sweep", "freed", "marked", "pages", "old", "moved"} {
		columns = append(columns, canvas.Column{Title: title, AlignRight: true})
	}
	c.DrawTable(canvas.Table{Columns: columns, RowCount: len(s.Records), BuildRow: func(i int) []canvas.Span {
		r := &s.Records[len(s.Records)-1-i]
		kind, cause := describeReason(r.Reason)
		switch {
		case r.CycleCount > 1 && r.MajorCount > 0:
			kind = fmt.Sprintf("%d merged M", r.CycleCount)
		case r.CycleCount > 1:
			kind = fmt.Sprintf("%d merged", r.CycleCount)
		case r.Reason&snapshot.Compact != 0:
			kind = "compact"
		}
		row := []canvas.Span{canvas.Plain.NewSpan(units.FormatCount(r.GC)), canvas.Plain.NewSpan(kind)}
		if r.MajorCount > 0 {
			row[1].Style = canvas.NewColorStyle(selectRecordColor(r))
		}
		for _, text := range []string{
			cmp.Or(cause, unknownPlaceholder), formatOptionalSeconds(r.GCTime), formatOptionalSeconds(r.MarkTime), formatOptionalSeconds(r.SweepTime), formatOptionalCount(r.RemovingObjects),
			formatOptionalCount(r.MarkedSlots), formatOptionalCount(r.HeapUsePages), formatOptionalCount(r.OldObjects), formatOptionalCount(r.MovedObjects),
		} {
			row = append(row, canvas.Plain.NewSpan(text))
		}
		return row
	}}, &h.ListState, focused)
}

// DrawRecord draws only the selected record. s.Records must not be empty.
func (h *HistoryView) DrawRecord(c canvas.Canvas, s *snapshot.Snapshot) {
	h.syncCursor(s)
	h.ScrollToCursor(c, len(s.Records))
	drawRecordFields(c, h.SelectedRecord(s))
}

// drawRecordFields draws every field of r, in as many columns as necessary.
func drawRecordFields(c canvas.Canvas, r *snapshot.Record) {
	content := c.DrawPane("GC "+units.FormatCount(r.GC), "gc_profile_record", false)
	const width, gap = 37, 2
	index := 0
	drawField := func(name, value string) {
		line := content.SubCanvas(index/content.H*(width+gap), index%content.H, width, 1)
		line.DrawText(0, 0, canvas.Dim, name)
		line.DrawTextRight(0, canvas.Plain, value)
		index++
	}
	drawFlag := func(name string, f snapshot.Reason) { drawField(name, strconv.FormatBool(r.Reason&f != 0)) }
	if r.CycleCount > 1 {
		drawField("cycles merged", fmt.Sprintf("%d, %d major", r.CycleCount, r.MajorCount))
	}
	drawField("major_by", cmp.Or(r.Reason.MajorBy(), "nil"))
	drawField("gc_by", cmp.Or(r.Reason.GCBy(), unknownPlaceholder))
	drawFlag("immediate_sweep", snapshot.ImmediateSweep)
	drawFlag("have_finalizer", snapshot.HaveFinalize)
	for _, f := range snapshot.RecordTimeFields {
		drawField(f.Name, formatOptionalSeconds(*f.Pointer(r)))
	}
	for _, f := range snapshot.RecordCountFields {
		drawField(f.Name, formatOptionalCount(*f.Pointer(r)))
	}
}
