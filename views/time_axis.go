package views

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"gcview/engine/snapshot"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// A timeAxis labels the columns of a plot with times.
type timeAxis struct {
	process *snapshot.Process
	// start is the time of column 0, on the clock of [snapshot.Snapshot.Time].
	start, columnWidth time.Duration
	// majorColumns lists the columns to mark as major collections.
	majorColumns []int
}

type axisLabel struct {
	x    int
	text string
}

func (l axisLabel) coversColumn(x int) bool { return x >= l.x && x < l.x+canvas.MeasureText(l.text) }

var (
	majorMarker = canvas.NewColorStyle(palette.Vermilion).NewSpan("M")
	majorLegend = canvas.SpanGroup{majorMarker, canvas.Dim.NewSpan(" major")}
)

// draw draws the axis on the first row of c.
func (a timeAxis) draw(c canvas.Canvas) {
	const minLabelCount = 2
	labels := a.listTickLabels(c.W)
	if len(labels) < minLabelCount {
		labels = a.listEdgeLabels(c.W)
	}
	// A marker takes precedence over a label while enough labels remain.
	uncovered := slices.DeleteFunc(slices.Clone(labels), func(l axisLabel) bool { return slices.ContainsFunc(a.majorColumns, l.coversColumn) })
	if len(uncovered) >= minLabelCount {
		labels = uncovered
	}
	for _, x := range a.majorColumns {
		c.DrawSpans(x, 0, majorMarker)
	}
	for _, label := range labels {
		c.DrawText(label.x, 0, canvas.Dim, label.text)
	}
}

// listTickLabels returns the labels of round times that fit in columnCount columns.
func (a timeAxis) listTickLabels(columnCount int) (labels []axisLabel) {
	const minTickDistance = 18
	step, duration := selectTickStep(minTickDistance*a.columnWidth), time.Duration(columnCount)*a.columnWidth
	var offset time.Duration // It aligns the ticks with the local clock.
	if startedAt := a.process.StartedAt; !startedAt.IsZero() {
		_, zoneSeconds := startedAt.Local().Zone()
		startedAt = startedAt.Add(time.Duration(zoneSeconds) * time.Second)
		offset = startedAt.Sub(startedAt.Truncate(step))
	}
	firstTick := (a.start + offset + step - 1).Truncate(step) - offset
	// The count also ends the loop if the times of a corrupt trace have overflowed.
	for i, t := 0, firstTick; i < columnCount && t < a.start+duration; i, t = i+1, t+step {
		label := axisLabel{int((t - a.start) / a.columnWidth), "└" + a.formatLabel(t, step, duration)}
		if !label.coversColumn(columnCount) {
			labels = append(labels, label)
		}
	}
	return labels
}

// listEdgeLabels returns the label of the start and, if it fits, that of the end.
func (a timeAxis) listEdgeLabels(columnCount int) []axisLabel {
	duration := time.Duration(columnCount) * a.columnWidth
	step := max(time.Microsecond, duration) // The clock has a resolution of 1 µs.
	first := axisLabel{0, "└" + a.formatLabel(a.start, step, duration)}
	last := axisLabel{text: a.formatLabel(a.start+duration, step, duration) + "┘"}
	if last.x = columnCount - canvas.MeasureText(last.text); last.x <= canvas.MeasureText(first.text) {
		return []axisLabel{first}
	}
	return []axisLabel{first, last}
}

// formatLabel formats t with enough decimals to distinguish labels that are step apart, on
// an axis that spans duration.
func (a timeAxis) formatLabel(t, step, duration time.Duration) string {
	if clockTime, ok := a.process.ComputeClockTime(t.Seconds()); ok && duration >= 24*time.Hour {
		return clockTime.Local().Format("Mon 15:04")
	}
	return FormatClockTime(a.process, t, max(0, -int(math.Floor(math.Log10(step.Seconds())+1e-9))))
}

// selectTickStep returns the smallest round interval of at least minStep.
func selectTickStep(minStep time.Duration) time.Duration {
	for _, scale := range []struct {
		unit    time.Duration
		factors []time.Duration
	}{
		{time.Microsecond, []time.Duration{1, 2, 5, 10, 20, 50, 100, 200, 500}},
		{time.Millisecond, []time.Duration{1, 2, 5, 10, 20, 50, 100, 200, 500}},
		{time.Second, []time.Duration{1, 2, 5, 10, 15, 30}},
		{time.Minute, []time.Duration{1, 2, 5, 10, 15, 30}},
		{time.Hour, []time.Duration{1, 2, 3, 6, 12}},
	} {
		for _, factor := range scale.factors {
			if factor*scale.unit >= minStep {
				return factor * scale.unit
			}
		}
	}
	const day = 24 * time.Hour
	return (minStep + day - 1).Truncate(day)
}

// FormatClockTime formats t, on the clock of [snapshot.Snapshot.Time], with digitCount
// decimals: as a time of day if the start of process is known, and otherwise in seconds.
func FormatClockTime(process *snapshot.Process, t time.Duration, digitCount int) string {
	if clockTime, ok := process.ComputeClockTime(t.Seconds()); ok {
		return clockTime.Local().Format(strings.TrimSuffix(time.TimeOnly+"."+strings.Repeat("0", digitCount), "."))
	}
	return strconv.FormatFloat(t.Seconds(), 'f', digitCount, 64) + " s"
}
