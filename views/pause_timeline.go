package views

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// laneLabelWidth fits the largest thread ID and a space.
const laneLabelWidth = 9

// A timelineLane is one row of the timeline. thread is 0 for several threads.
type timelineLane struct {
	label  string
	thread int32
	cells  []snapshot.PauseTotals
}

// drawTimeline draws, from top to bottom, a plot of the longest pause in each column, a
// row of markers, a lane for each thread and the time axis.
func (v *PausesView) drawTimeline(c canvas.Canvas, frameTime time.Duration) {
	columns := c.SubCanvas(laneLabelWidth, 0, c.W-laneLabelWidth, c.H)
	v.plotArea, v.columnCount = columns.Bounds(), columns.W
	v.updateRange()
	grid := v.log.Aggregate(v.start, v.columnWidth, columns.W)
	var visible snapshot.PauseTotals
	for _, cell := range grid.All {
		visible.Add(cell)
	}

	const minLegendHeight = 10
	y := 0
	if c.H >= minLegendHeight {
		v.drawLegend(c.SubCanvas(0, 0, c.W, 1), visible)
		y++
	}
	lanes := v.buildLanes(grid, max(1, (c.H-2)*3/5))
	plot := columns.SubCanvas(0, y, columns.W, c.H-2-len(lanes)-y)
	if visible.Max > 0 {
		c.SubCanvas(0, y, laneLabelWidth-1, 1).DrawTextRight(0, canvas.Dim, units.FormatDuration(visible.Max))
	}
	for x, cell := range grid.All {
		plot.DrawVerticalBar(x, pauseKindColors[cell.MaxWork.Kind()], float64(cell.Max)/float64(visible.Max))
	}
	v.drawMarkers(columns.SubCanvas(0, y+plot.H, columns.W, 1), grid, frameTime)
	y, v.lanes = y+plot.H+1, v.lanes[:0]
	for _, lane := range lanes {
		c.SubCanvas(0, y, laneLabelWidth-1, 1).DrawTextRight(0, canvas.Dim, lane.label)
		v.drawLane(columns.SubCanvas(0, y, columns.W, 1), lane, len(lanes) == 1)
		if lane.thread != 0 {
			v.lanes = append(v.lanes, laneArea{v.plotArea.Min.Y + y, lane.thread})
		}
		y++
	}
	timeAxis{process: &v.source.Process, start: v.start, columnWidth: v.columnWidth}.draw(columns.RowsFrom(y))
}

func (v *PausesView) drawLegend(c canvas.Canvas, visible snapshot.PauseTotals) {
	unit := "pause"
	if v.log.Method() == snapshot.PauseMethodPolling {
		unit = "long pause"
	}
	legend := []canvas.SpanGroup{
		formatLabelledValue("shown", units.FormatDuration(time.Duration(v.columnCount)*v.columnWidth)),
		formatLabelledValue("with", units.FormatQuantity(visible.Count, unit)+", "+units.FormatDuration(visible.Total)),
	}
	if c.Palette().Depth != palette.NoColor {
		for kind, kindColor := range pauseKindColors {
			legend = append(legend, canvas.SpanGroup{canvas.NewColorStyle(kindColor).NewSpan("■"), canvas.Dim.NewSpan(" " + analysis.DescribePauseKind(snapshot.PauseKind(kind)))})
		}
	}
	c.DrawFlowLayout(2, append(legend, majorLegend, canvas.SpanGroup{canvas.Dim.NewSpan(unknownPlaceholder + " not measured")},
		canvas.SpanGroup{canvas.Dim.NewSpan("● this frame")})...)
}

// buildLanes returns at most maxCount lanes in the order of their thread IDs. If there
// are more threads, those with the least pause time share the last lane.
func (v *PausesView) buildLanes(grid *snapshot.PauseGrid, maxCount int) (lanes []timelineLane) {
	if len(grid.Lanes) == 0 || maxCount == 1 || len(grid.Lanes) == 1 && grid.Lanes[0].Thread == 0 {
		return []timelineLane{{label: "in GC", cells: grid.All}}
	}
	shown, others := grid.Lanes, []snapshot.PauseLane(nil)
	if len(shown) > maxCount || len(shown) == snapshot.MaxPauseLanes {
		totals := map[int32]time.Duration{}
		for _, lane := range shown {
			var total time.Duration
			for _, cell := range lane.Cells {
				total += cell.Total
			}
			totals[lane.Thread] = total
		}
		slices.SortFunc(shown, func(a, b snapshot.PauseLane) int {
			return cmp.Or(cmp.Compare(totals[b.Thread], totals[a.Thread]), cmp.Compare(a.Thread, b.Thread))
		})
		shownCount := min(maxCount, len(shown)) - 1
		shown, others = shown[:shownCount], shown[shownCount:]
	}
	slices.SortFunc(shown, func(a, b snapshot.PauseLane) int { return cmp.Compare(a.Thread, b.Thread) })
	for _, lane := range shown {
		label := strconv.Itoa(int(lane.Thread))
		switch int(lane.Thread) {
		case 0:
			label = unknownPlaceholder
		case v.source.PID:
			label = "main"
		}
		lanes = append(lanes, timelineLane{label, lane.Thread, lane.Cells})
	}
	if len(others) == 0 {
		return lanes
	}
	for _, lane := range others {
		for x, cell := range lane.Cells {
			grid.OtherThreads[x].Add(cell)
		}
	}
	return append(lanes, timelineLane{label: "others", cells: grid.OtherThreads})
}

// drawLane draws the fraction of each column that lane spent in pauses. Evicted pauses
// have no thread, so their time is unknown in any lane but that of all threads.
func (v *PausesView) drawLane(c canvas.Canvas, lane timelineLane, isOnlyLane bool) {
	var knownTime time.Duration
	if v.log.FirstIndex() > 0 && (!isOnlyLane || lane.thread != 0) {
		knownTime = v.log.At(v.log.FirstIndex()).Start
	}
	for x, cell := range lane.cells {
		switch start := v.getColumnStart(x); {
		case cell.Total > 0:
			c.DrawVerticalBar(x, pauseKindColors[cell.MaxWork.Kind()], float64(cell.Total)/float64(v.columnWidth))
		case start > v.endTime:
		case start < knownTime || v.log.SumOverlap(start, start+v.columnWidth) == 0:
			c.SetCell(x, 0, canvas.Dim, unknownPlaceholder)
		default:
			c.SetCell(x, 0, canvas.Border, "·")
		}
	}
}

// drawMarkers marks the major collections, the displayed frame and the selected pause.
func (v *PausesView) drawMarkers(c canvas.Canvas, grid *snapshot.PauseGrid, frameTime time.Duration) {
	getColumn := func(t time.Duration) int {
		return int(max(-1, min(math.Floor(float64(t-v.start)/float64(v.columnWidth)), float64(c.W))))
	}
	for x, cell := range grid.All {
		if cell.MaxReason.IsMajor() && cell.MaxWork&(snapshot.PauseStart|snapshot.PauseFinish) != 0 && cell.Count > 0 {
			c.DrawSpans(x, 0, majorMarker)
		}
	}
	if p := v.SelectedPause(); p != nil {
		for x := getColumn(p.Start); x <= getColumn(max(p.Start, p.End()-1)); x++ {
			c.SetCell(x, 0, canvas.Accent, "^")
		}
	}
	if frameTime < v.endTime-v.columnWidth {
		c.SetCell(getColumn(frameTime), 0, canvas.Bold, "●")
	}
}
