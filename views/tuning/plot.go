package tuning

import (
	"fmt"
	"math"

	"gcview/engine/tune"
	"gcview/engine/units"
	"gcview/views/canvas"
)

// drawPlot draws a scatter plot of the evaluated settings that reduced GC time, up
// to twice the allowed memory increase.
func drawPlot(c canvas.Canvas, r *tune.Result, selected int) {
	entry := func(style canvas.Style, glyph, label string) canvas.SpanGroup {
		return canvas.SpanGroup{style.NewSpan(glyph), canvas.Dim.NewSpan(" " + label)}
	}
	c = c.RowsFrom(c.DrawFlowLayout(2, entry(canvas.Bold, "●", "baseline"), entry(canvas.Accent, "1", "candidate"),
		entry(canvas.Dim, "·", "simulated"), entry(canvas.Warning, "╎", "cap")))

	const labelWidth = 5 // the width of "100% "
	base, area := r.EvaluatedPoints[0], c.SubCanvas(labelWidth, 0, c.W-labelWidth, c.H-1)
	memoryMargin := max(r.MemoryLimit-base.MemoryBytes, base.MemoryBytes/10)
	from, to := min(base.MemoryBytes, r.MemoryLimit)-memoryMargin/4, base.MemoryBytes+2*memoryMargin
	// The time axis ends at a multiple of 20%, so that a small improvement is still
	// visible.
	minTimeRatio := 0.8
	for _, p := range r.EvaluatedPoints {
		if p.MemoryBytes <= to {
			minTimeRatio = min(minTimeRatio, math.Floor(5*p.RelativeTime)/5)
		}
	}
	column := func(memory int64) int {
		return int(math.Floor(float64(memory-from) / float64(to-from) * float64(area.W)))
	}
	row := func(time float64) int { return int(math.Round((1 - time) / (1 - minTimeRatio) * float64(area.H-1))) }

	area.SubCanvas(column(r.MemoryLimit), 0, 1, area.H).Fill(canvas.Warning, "╎")
	for _, p := range r.EvaluatedPoints {
		area.SetCell(column(p.MemoryBytes), row(p.RelativeTime), canvas.Dim, "·")
	}
	area.SetCell(column(base.MemoryBytes), row(base.RelativeTime), canvas.Bold, "●")
	for i, candidate := range r.Candidates {
		style := canvas.Accent
		if i == selected {
			style = canvas.Selected
		}
		// User-specified settings may be outside the plot range, and are clamped to its
		// edge.
		x, y := column(candidate.Point.MemoryBytes), row(candidate.Point.RelativeTime)
		area.SetCell(max(0, min(x, area.W-1)), max(0, min(y, area.H-1)), style, fmt.Sprint((i+1)%10))
	}
	for _, time := range []float64{1, (1 + minTimeRatio) / 2, minTimeRatio} {
		c.SubCanvas(0, 0, labelWidth-1, area.H).DrawTextRight(row(time), canvas.Dim, fmt.Sprintf("%.0f%%", 100*time))
	}
	c.DrawText(labelWidth, area.H, canvas.Dim, units.FormatBytes(from))
	c.DrawTextRight(area.H, canvas.Dim, units.FormatBytes(to))
}
