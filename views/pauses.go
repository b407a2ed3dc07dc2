package views

import (
	"cmp"
	"fmt"
	"image"
	"slices"
	"strconv"
	"time"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/keys"
	"gcview/views/canvas"
)

// PausesView shows the pauses of a source: a timeline above their histogram, the
// longest ones and the selected one.
type PausesView struct {
	pauseViewport
	// Longest is the state of the table of the longest pauses.
	Longest canvas.ListState
	// showsDetails is true if only the selected pause is shown, on the entire screen.
	showsDetails bool

	// lanes are the rows of the timeline in the last frame.
	lanes []laneArea
	// source is the displayed snapshot's source, for clock times.
	source *snapshot.Source
}

// A laneArea is the terminal row of one thread's lane.
type laneArea struct {
	y      int
	thread int32
}

// Draw draws timeline, and marks the time of the displayed snapshot s on it.
func (v *PausesView) Draw(c canvas.Canvas, timeline engine.PauseTimeline, s *snapshot.Snapshot, canMeasure bool) {
	v.source, v.plotArea = &s.Source, image.Rectangle{}
	if v.setTimeline(timeline); timeline.Log == nil {
		c.DrawPane("Pauses", "", true).DrawNotice(explainNoPauses(timeline, s, canMeasure))
		return
	}
	summary, selected := analysis.SummarizePauses(timeline.Log, timeline.EndTime), v.SelectedPause()
	if v.showsDetails && selected != nil {
		v.drawDetails(c, selected)
		return
	}

	const minThreePaneWidth, minHistogramWidth = 160, 30
	top, bottom := c.SplitY(max(11, c.H/2))
	title := "Pauses"
	if s.Source.Simulated {
		title += ", simulated"
	}
	content := top.DrawPane(title, describeMeasurement(timeline, s), true)
	// The row count is constant, so that the timeline does not move as figures change.
	content.SubCanvas(0, 0, content.W, 1).DrawFlowLayout(2, buildPauseTotals(summary, content.W)...)
	content.SubCanvas(0, 1, content.W, 1).DrawFlowLayout(2, buildPauseCaveats(summary, canMeasure)...)
	v.drawTimeline(content.SubCanvas(0, 2, content.W, content.H-3), snapshot.ConvertSeconds(s.Time))
	if selected != nil {
		v.drawSelection(content.RowsFrom(content.H-1), selected)
	}

	histogram, list := bottom.SplitX(max(minHistogramWidth, c.W/4))
	if c.W >= minThreePaneWidth && selected != nil {
		var details canvas.Canvas
		list, details = list.SplitX(max(78, list.W/2))
		defer v.drawDetails(details, selected)
	}
	drawPauseHistogram(histogram, summary)
	v.drawLongest(list, selected)
}

func explainNoPauses(timeline engine.PauseTimeline, s *snapshot.Snapshot, canMeasure bool) string {
	switch {
	case timeline.IsPartial:
		return "Reading the trace…"
	case canMeasure:
		return "Pauses are not being measured. " + keys.TogglePauses.Help().Key + " starts the measurement, which costs the process a few percent " +
			"of its CPU time and does not stop it. --pauses starts it with gcview."
	case s.Source.Simulated:
		return "Pauses are unknown: this trace does not contain them."
	}
	return "Pauses are unknown: they were not measured. Give --pauses to attach, run or record to measure them."
}

func describeMeasurement(timeline engine.PauseTimeline, s *snapshot.Snapshot) string {
	switch log := timeline.Log; {
	case timeline.IsPartial:
		return "reading the trace: " + units.FormatSeconds(timeline.EndTime) + " so far"
	case s.Source.Simulated:
		return ""
	case log.Overhead.Known:
		return log.Method().String() + ", overhead at least " + units.FormatPercent(log.Overhead.Value)
	default:
		return log.Method().String()
	}
}

func buildPauseTotals(s *analysis.PauseSummary, width int) []canvas.SpanGroup {
	total := units.FormatDuration(s.Total) + s.Fraction.FormatOr(func(f float64) string { return ", " + units.FormatPercent(f) }, "")
	if s.Stats == nil {
		return []canvas.SpanGroup{formatLabelledValue("total about", total), formatLabelledValue("of", units.FormatDuration(s.MeasuredTime))}
	}
	groups := []canvas.SpanGroup{{canvas.Bold.NewSpan(units.FormatQuantity(s.Stats.Count, "pause"))}}
	if s.Stats.Count == 0 {
		return append(groups, formatLabelledValue("in", units.FormatDuration(s.MeasuredTime)))
	}
	const minFullWidth = 112
	percents := analysis.PausePercents
	if width < minFullWidth {
		percents, total = []float64{50, 99}, formatOptional(s.Fraction, units.FormatPercent)
	}
	groups = append(groups, formatLabelledValue("total", total))
	for _, percent := range percents {
		groups = append(groups, formatLabelledValue(fmt.Sprint("p", percent), units.FormatDuration(s.Stats.ComputePercentile(percent))))
	}
	return append(groups, formatLabelledValue("max", units.FormatDuration(s.Stats.Max)), formatLabelledValue("measured for", units.FormatDuration(s.MeasuredTime)))
}

// buildPauseCaveats returns the limits of the measurement, and the worst windows.
func buildPauseCaveats(s *analysis.PauseSummary, canMeasure bool) (groups []canvas.SpanGroup) {
	addWarning := func(text string) { groups = append(groups, canvas.SpanGroup{canvas.Warning.NewSpan(text)}) }
	if canMeasure && !s.IsActive() {
		addWarning("off: " + keys.TogglePauses.Help().Key + " measures")
	}
	if s.LostRecordCount > 0 {
		addWarning(units.FormatQuantity(s.LostRecordCount, "record") + " lost")
	}
	if s.Stats == nil {
		addWarning("Polling sees only the long pauses and the total.")
		return append(groups, canvas.SpanGroup{canvas.Dim.NewSpan(s.PollingCause)})
	}
	worst := canvas.SpanGroup{canvas.Dim.NewSpan("worst")}
	for i, size := range snapshot.PauseWindowSizes {
		worst = append(worst, formatLabelledValue(" "+FormatWindowSize(size)+":", formatOptional(s.ComputeWorstFraction(i), units.FormatPercent)+" ")...)
	}
	groups = append(groups, worst)
	if s.Stats.OffCPUTime > 0 {
		groups = append(groups, formatLabelledValue("off the CPU", units.FormatDuration(s.Stats.OffCPUTime)))
	}
	return groups
}

// FormatWindowSize formats one of [snapshot.PauseWindowSizes].
func FormatWindowSize(size time.Duration) string {
	if size >= time.Second {
		return fmt.Sprint(size.Seconds(), " s")
	}
	return fmt.Sprint(size.Milliseconds(), " ms")
}

// pauseKindColors also color text, so they exclude yellow, which is illegible on a light
// background.
var pauseKindColors = [snapshot.NumPauseKinds]palette.Color{palette.Accent, palette.Orange, palette.Vermilion, palette.Green, palette.Purple, palette.Grey}

// FormatPauseFields returns the CPU time, collection number and thread of p, each as
// unknown if it is.
func FormatPauseFields(p *snapshot.Pause, unknown string) (cpuTime, gc, thread string) {
	cpuTime, gc, thread = unknown, unknown, unknown
	if p.CPUTime != snapshot.UnknownCPUTime {
		cpuTime = units.FormatDuration(p.CPUTime)
	}
	if p.GC != 0 {
		gc = strconv.FormatInt(p.GC, 10)
	}
	if p.Thread != 0 {
		thread = strconv.Itoa(int(p.Thread))
	}
	return cpuTime, gc, thread
}

// formatPauseWork describes p in the color of its kind, which serves as the legend in a
// small terminal.
func formatPauseWork(p *snapshot.Pause) canvas.Span {
	return canvas.NewColorStyle(pauseKindColors[p.Work.Kind()]).NewSpan(analysis.DescribePause(p))
}

// drawSelection describes p in one row.
func (v *PausesView) drawSelection(c canvas.Canvas, p *snapshot.Pause) {
	cpuTime, gc, _ := FormatPauseFields(p, unknownPlaceholder)
	x := c.DrawSpans(0, 0, canvas.Accent.NewSpan("^ "+units.FormatDuration(p.Duration)), canvas.Dim.NewSpan("  GC "),
		canvas.Plain.NewSpan(gc+" "), formatPauseWork(p)) + 2
	if !v.source.Simulated {
		x = c.DrawSpans(x, 0, formatLabelledValue("CPU", cpuTime+"  ")...)
	}
	if p.Stack != nil && len(p.Stack.Frames) > 0 {
		c.DrawSpans(x, 0, formatLabelledValue("in", canvas.ElideMiddle(p.Stack.Frames[0], c.W-x-len("in ")))...)
	} else if cycle, ok := v.findSelectedCycle(); ok {
		c.DrawText(x, 0, canvas.Dim, "of "+units.FormatDuration(cycle.Total)+" in "+units.FormatQuantity(cycle.Count, "pause"))
	}
}

const noPausesNotice = "No pause has been measured yet."

func (v *PausesView) drawLongest(c canvas.Canvas, selected *snapshot.Pause) {
	content, longest := c.DrawPane("Longest", "", false), v.log.Longest
	if len(longest) == 0 {
		content.DrawNotice(noPausesNotice)
		return
	}
	index := slices.IndexFunc(longest, func(p snapshot.Pause) bool { return p.Start == selected.Start })
	if index >= 0 {
		v.Longest.Cursor = index
	}
	content.DrawTable(canvas.Table{
		Columns: []canvas.Column{
			{Title: "pause", AlignRight: true},
			{Title: "CPU", AlignRight: true},
			{Title: "GC", AlignRight: true},
			{Title: "work", MinWidth: 18, IsFlexible: true},
			{Title: "start"},
			{Title: "thread", AlignRight: true},
		},
		RowCount: len(longest),
		BuildRow: func(i int) []canvas.Span {
			p := &longest[i]
			cpuTime, gc, thread := FormatPauseFields(p, unknownPlaceholder)
			return []canvas.Span{
				canvas.Plain.NewSpan(units.FormatDuration(p.Duration)), canvas.Plain.NewSpan(cpuTime), canvas.Plain.NewSpan(gc),
				formatPauseWork(p), canvas.Plain.NewSpan(FormatClockTime(&v.source.Process, p.Start, 3)), canvas.Plain.NewSpan(thread),
			}
		},
	}, &v.Longest, index >= 0)
}

// drawDetails draws every field of p, and its stack.
func (v *PausesView) drawDetails(c canvas.Canvas, p *snapshot.Pause) {
	cpuTime, gc, thread := FormatPauseFields(p, unknownPlaceholder)
	closeHint := ""
	if v.showsDetails {
		closeHint = "esc closes"
	}
	content, y := c.DrawPane("Pause of "+units.FormatDuration(p.Duration), closeHint, v.showsDetails), 0
	addField := func(name, value string) {
		const valueColumn = 10
		content.DrawText(0, y, canvas.Dim, name)
		content.DrawText(valueColumn, y, canvas.Plain, canvas.ElideMiddle(value, content.W-valueColumn))
		y++
	}
	addField("start", FormatClockTime(&v.source.Process, p.Start, 6))
	if !v.source.Simulated {
		if offCPUTime := p.Duration - p.CPUTime; p.CPUTime != snapshot.UnknownCPUTime && offCPUTime > 0 {
			cpuTime += ", and " + units.FormatDuration(offCPUTime) + " off the CPU"
		}
		addField("CPU time", cpuTime)
		addField("thread", thread)
	}
	addField("work", cmp.Or(p.Work.String(), unknownPlaceholder))
	if p.Reason != 0 {
		kind, cause := describeReason(p.Reason)
		gc += fmt.Sprintf(", %s (%s)", kind, cmp.Or(cause, unknownPlaceholder))
	}
	addField("GC", gc)
	if cycle, ok := v.findSelectedCycle(); ok {
		addField("whole GC", fmt.Sprintf("%s in %s, max %s", units.FormatDuration(cycle.Total), units.FormatQuantity(cycle.Count, "pause"), units.FormatDuration(cycle.Max)))
	}
	// A note is omitted rather than truncated.
	drawNote := func(text string) {
		if note := (canvas.TextBlock{}).AppendParagraph(canvas.Dim, text, content.W); len(note) <= content.H-y {
			content.RowsFrom(y).DrawBlock(note, 0)
		}
	}
	switch y++; {
	case v.source.Simulated:
		drawNote("Incremental marking and lazy sweeping split a collection's time into short pauses. " +
			keys.StartMajorGC.Help().Key + " runs GC.start, which uses neither: compare its one pause with those of an automatic major GC.")
	case p.Stack == nil:
		drawNote("The Ruby stack is unknown. It is known only if the pause lasts until gcview has read it.")
	default:
		for i, frame := range p.Stack.Frames[:max(0, min(len(p.Stack.Frames), content.H-y))] {
			if hiddenCount := len(p.Stack.Frames) - i; y+i == content.H-1 && hiddenCount > 1 {
				content.DrawText(0, y+i, canvas.Dim, "… "+units.FormatQuantity(hiddenCount, "more frame"))
			} else {
				content.DrawText(0, y+i, canvas.Plain, canvas.ElideMiddle(frame, content.W))
			}
		}
	}
}

// ShowsDetails reports whether only the selected pause is shown.
func (v *PausesView) ShowsDetails() bool { return v.showsDetails }

// ToggleDetails shows only the selected pause, or all panes again. A new pause does not
// replace the one that is shown, unless the view follows the newest.
func (v *PausesView) ToggleDetails() {
	if v.showsDetails = !v.showsDetails; v.showsDetails && !v.isFollowing {
		v.pinSelection()
	}
}

// SelectLongest moves the cursor of the longest pauses by rowCount rows, and selects
// the pause at it.
func (v *PausesView) SelectLongest(rowCount int) {
	if longest := v.log.Longest; len(longest) > 0 {
		v.Longest.Cursor = max(0, min(v.Longest.Cursor+rowCount, len(longest)-1))
		v.selectPause(longest[v.Longest.Cursor])
	}
}

// SelectAt selects the pause of the table row at point, or the longest pause in the
// timeline's column and lane at point, which is in terminal coordinates.
func (v *PausesView) SelectAt(point image.Point) {
	if v.plotArea.Empty() {
		return
	}
	if v.Longest.SelectRowAt(point) {
		v.SelectLongest(0)
	} else if point.In(v.plotArea) {
		i := slices.IndexFunc(v.lanes, func(lane laneArea) bool { return lane.y == point.Y })
		start := v.getColumnStart(point.X - v.plotArea.Min.X)
		v.selectLongestMatch(start, start+v.columnWidth, func(p *snapshot.Pause) bool { return i < 0 || p.Thread == v.lanes[i].thread })
	}
}
