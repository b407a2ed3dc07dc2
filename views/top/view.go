package top

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"gcview/engine/group"
	"gcview/engine/overview"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// RateWindow is the interval of the rates and sparklines in the table.
const RateWindow = time.Minute

const (
	sparklineWidth = 12
	// The terminal widths from which the optional columns are shown.
	minStatusWidth, minIdentityWidth = 130, 160
)

// minSparklineWidths contains the terminal width from which a metric has a sparkline column.
var minSparklineWidths = map[overview.Metric]int{overview.MetricRSS: 100, overview.MetricGCFraction: 120, overview.MetricAllocationRate: 180}

var sparklineStyle = canvas.NewColorStyle(palette.Accent)

// A View is the table of processes, with a cursor and the details of the selected one.
type View struct {
	canvas.ListState
	ShowsArguments bool
	// AttachedPID is the pid of the last inspector, or 0.
	AttachedPID int

	query overview.Query
	// all is nil until the first table is set. visible contains the rows that match query.
	all, visible *overview.Table
}

// GetQuery returns the filter and the order.
func (v *View) GetQuery() overview.Query { return v.query }

// SetTable replaces the processes, and keeps the cursor on the selected one.
func (v *View) SetTable(t *overview.Table) {
	v.all = t
	v.SetQuery(v.query)
}

// SetQuery sets the filter and the order, and keeps the cursor on the selected process.
func (v *View) SetQuery(q overview.Query) {
	if v.query = q; v.all == nil {
		return
	}
	pid := v.AttachedPID
	if selected := v.GetSelectedProcess(); selected != nil {
		pid = selected.PID
	}
	v.visible = v.all.Select(q)
	v.Cursor = max(0, min(v.Cursor, len(v.visible.Processes)-1))
	if i := slices.IndexFunc(v.visible.Processes, func(p overview.Process) bool { return p.PID == pid }); i >= 0 {
		v.Cursor = i
	}
}

// GetSelectedProcess returns the process at the cursor, or nil if no process is listed.
func (v *View) GetSelectedProcess() *overview.Process {
	if v.visible == nil || v.Cursor >= len(v.visible.Processes) {
		return nil
	}
	return &v.visible.Processes[v.Cursor]
}

// Draw draws the totals, the table, and the details of the selected process.
func (v *View) Draw(c canvas.Canvas) {
	const detailHeight = 9
	v.drawHeader(c.SubCanvas(1, 0, c.W-2, 1))
	c = c.RowsFrom(1)
	title, selected := "Processes", v.GetSelectedProcess()
	if v.query.Filter != "" {
		title += " /" + v.query.Filter
	}
	if selected == nil {
		c.DrawPane(title, "", true).DrawNotice(v.describeEmptyTable())
		return
	}
	table, detail := c.SplitY(c.H - detailHeight)
	columns := v.listColumns(c.W)
	t := canvas.Table{RowCount: len(v.visible.Processes), BuildRow: func(i int) []canvas.Span {
		row := make([]canvas.Span, len(columns))
		for j, column := range columns {
			row[j] = column.buildCell(&v.visible.Processes[i])
		}
		return row
	}}
	for _, column := range columns {
		t.Columns = append(t.Columns, column.Column)
	}
	table.DrawPane(title, Legend, true).DrawTable(t, &v.ListState, true)
	v.drawDetails(detail, selected)
}

func (v *View) describeEmptyTable() string {
	switch {
	case v.all == nil:
		return "Searching for Ruby processes…"
	case len(v.all.Processes) > 0:
		return "No Ruby matches. esc clears the filter."
	}
	return "No Ruby is running. New processes are listed when they start."
}

func (v *View) drawHeader(c canvas.Canvas) {
	x := c.DrawText(0, 0, canvas.Accent, "gcview top")
	if v.visible == nil || len(v.visible.Processes) == 0 {
		return
	}
	totals, counts := v.visible.ComputeTotals(), map[overview.Status]int{}
	for i := range v.visible.Processes {
		counts[v.visible.Processes[i].GetStatus()]++
	}
	groups := []canvas.SpanGroup{{canvas.Bold.NewSpan(FormatProcessCount(totals.ProcessCount))}}
	if count := counts[overview.StatusDiffers]; count > 0 {
		groups = append(groups, canvas.SpanGroup{canvas.Error.NewSpan("! " + units.FormatQuantity(count, "outlier"))})
	}
	groups = append(groups, canvas.SpanGroup{canvas.Plain.NewSpan(FormatTotals(&totals, v.visible.Time))})
	for _, status := range []overview.Status{overview.StatusUnreadable, overview.StatusStale} {
		if counts[status] > 0 {
			groups = append(groups, canvas.SpanGroup{canvas.Warning.NewSpan(fmt.Sprintf("? %d %s", counts[status], status))})
		}
	}
	if seconds := v.visible.ComputeRateDuration(); seconds > 0 {
		groups = append(groups, canvas.SpanGroup{canvas.Dim.NewSpan("rates over " + units.FormatInterval(seconds))})
	}
	c.SubCanvas(x+2, 0, c.W-x-2, 1).DrawFlowLayout(2, groups...)
}

type column struct {
	canvas.Column
	buildCell func(*overview.Process) canvas.Span
}

func getRowStyle(p *overview.Process) canvas.Style {
	if p.Err != nil || p.IsStale {
		return canvas.Dim
	}
	return canvas.Plain
}

func newTextColumn(c canvas.Column, getText func(*overview.Process) string) column {
	return column{c, func(p *overview.Process) canvas.Span { return getRowStyle(p).NewSpan(getText(p)) }}
}

func (v *View) listColumns(terminalWidth int) (columns []column) {
	for _, metric := range overview.Metrics {
		columns = append(columns, v.newMetricColumn(metric))
		if minWidth, ok := minSparklineWidths[metric]; ok && terminalWidth >= minWidth {
			columns = append(columns, column{canvas.Column{MinWidth: sparklineWidth, KeepsStyle: true}, func(p *overview.Process) canvas.Span {
				return sparklineStyle.NewSpan(formatSparkline(listPoints(p, RateWindow.Seconds()), metric, sparklineWidth))
			}})
		}
	}
	if terminalWidth >= minIdentityWidth {
		columns = append(columns,
			newTextColumn(canvas.Column{Title: "Ruby"}, func(p *overview.Process) string { return cmp.Or(p.Release, unknownPlaceholder) }),
			newTextColumn(canvas.Column{Title: "user"}, func(p *overview.Process) string { return p.User }))
	}
	columns = append(columns, newTextColumn(canvas.Column{Title: "command", IsFlexible: true, Elide: elideCommand}, func(p *overview.Process) string {
		return FormatTreePrefix(p) + v.getCommandPrefix(p)
	}))
	if terminalWidth >= minStatusWidth {
		columns = append(columns, column{canvas.Column{}, func(p *overview.Process) canvas.Span { return canvas.Warning.NewSpan(formatStatus(p)) }})
	}
	return columns
}

// workerNamePattern matches the part of a title that identifies a worker of Puma, Unicorn
// or Pitchfork, and captures the tree prefix.
var workerNamePattern = regexp.MustCompile(`^( *└ )?.*?\b(worker(?: \d+|\[\d+\]))`)

// elideCommand shortens a cell of the command column to width cells. The titles of workers
// differ only in the middle, which [canvas.ElideMiddle] would remove.
func elideCommand(text string, width int) string {
	if match := workerNamePattern.FindStringSubmatch(text); match != nil {
		text = match[1] + match[2]
	}
	return canvas.ElideMiddle(text, width)
}

// getCommandPrefix bounds the cost of drawing a command line, which may have megabytes.
func (v *View) getCommandPrefix(p *overview.Process) string {
	const maxBytes = 2048
	command := GetCommand(p, v.ShowsArguments)
	if len(command) > maxBytes {
		return strings.ToValidUTF8(command[:maxBytes], "\uFFFD") + "…"
	}
	return command
}

func formatStatus(p *overview.Process) string {
	var titles []string
	for _, deviation := range p.Deviations {
		titles = append(titles, GetTitle(deviation.Metric))
	}
	if len(titles) > 0 {
		return "differs: " + strings.Join(titles, ", ")
	}
	return string(p.GetStatus())
}

func (v *View) newMetricColumn(metric overview.Metric) column {
	const minWidth = 4 // It keeps the columns from moving as values change.
	title := GetTitle(metric)
	if metric == v.query.SortMetric && (metric == overview.MetricPID) == v.query.IsReversed {
		title = "▼" + title
	} else if metric == v.query.SortMetric {
		title = "▲" + title
	}
	return column{canvas.Column{Title: title, AlignRight: true, MinWidth: minWidth}, func(p *overview.Process) canvas.Span {
		span := getRowStyle(p).NewSpan(FormatCell(p, metric))
		if metric == overview.MetricPID {
			if p.PID == v.AttachedPID {
				span.Text = "▸ " + span.Text
			}
			span.Text = strings.TrimSpace(GetMark(p) + " " + span.Text)
		}
		if slices.ContainsFunc(p.Deviations, func(d overview.Deviation) bool { return d.Metric == metric || metric == overview.MetricPID }) {
			span.Style = canvas.Error
		}
		return span
	}}
}

var detailMetrics = []overview.Metric{overview.MetricRSS, overview.MetricGCFraction, overview.MetricAllocationRate, overview.MetricMajorRate}

func (v *View) drawDetails(c canvas.Canvas, p *overview.Process) {
	now, points := v.visible.Time, listPoints(p, group.HistoryDuration.Seconds())
	title := fmt.Sprintf("pid %d: Ruby %s, %s, up %s", p.PID, cmp.Or(p.Release, unknownPlaceholder), p.User, units.FormatInterval(now.Sub(p.StartTime).Seconds()))
	note := ""
	if len(points) > 1 && p.Err == nil {
		note = "the last " + units.FormatInterval(points[len(points)-1].Time-points[0].Time)
	}
	c = c.DrawPane(title, note, false)
	var text canvas.TextBlock
	for _, note := range ListNotes(p, now) {
		text = text.AppendParagraph(canvas.Warning, note, c.W)
	}
	if p.WorkerTotals != nil {
		text = text.AppendParagraph(canvas.Bold, DescribeWorkerTotals(p, now), c.W)
	}
	noteHeight := len(text)
	text = text.AppendParagraph(canvas.Plain, v.getCommandPrefix(p), c.W)
	if p.Err != nil {
		c.DrawBlock(text, 0)
		return
	}
	textArea := c.SubCanvas(0, 0, c.W, max(noteHeight, c.H-len(detailMetrics)))
	textArea.DrawBlock(text, 0)
	drawHistory(c.RowsFrom(textArea.H), p, points)
}

func drawHistory(c canvas.Canvas, p *overview.Process, points []group.Point) {
	const labelWidth = 31
	for y, metric := range detailMetrics[:min(c.H, len(detailMetrics))] {
		format, label := metricFormats[metric], c.SubCanvas(0, y, labelWidth, 1)
		label.DrawText(0, 0, canvas.Dim, format.name)
		label.DrawTextRight(0, canvas.Plain, p.GetValue(metric).FormatOr(format.formatWithUnit, unknownPlaceholder))
		c.DrawText(labelWidth+2, y, sparklineStyle, strings.TrimLeft(formatSparkline(points, metric, c.W-labelWidth-2), " "))
	}
}
