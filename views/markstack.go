package views

import (
	"cmp"
	"slices"

	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// DrawMarkStack draws the stack of grey objects: its depth over this cycle and, while
// paused, its top entries.
func DrawMarkStack(c canvas.Canvas, f *Frame, title string, focused bool) {
	s := f.Snapshot
	stack := s.MarkStack
	chunks := "chunks " + formatOptionalCount(stack.Chunks)
	if stack.CachedChunks.Known {
		chunks += " + " + formatOptionalCount(stack.CachedChunks) + " cached"
	}
	content := c.DrawPane(title, chunks, focused)
	content.DrawSpans(0, 0, formatLabelledValue("depth", formatOptionalCount(stack.Depth))...)
	peakLabel := "sampled peak" // The depth of a process is known only in its frames.
	if s.Source.Simulated {
		peakLabel = "peak"
	}
	peak := formatLabelledValue(peakLabel, formatOptionalCount(stack.Peak))
	content.DrawSpans(content.W-peak.Width(), 0, peak...)

	plot, depths := content.RowsFrom(1), append(slices.Clip(stack.Depths), uint32(stack.Depth.Value))
	if len(s.Step.StackTop) > 0 && !f.Running {
		plot = drawStackTop(plot, s.Step.StackTop, stack.Depth)
	}
	if slices.Max(depths) == 0 {
		message := "Empty in every sample of this cycle."
		if s.Cycle == 0 {
			message = "No GC has run yet."
		}
		plot.DrawNotice(message)
		return
	}
	maxDepth := max(float64(slices.Max(depths)), float64(stack.Peak.Value))
	// Limit the bar width, so that a few samples are left-aligned instead of stretched
	// over the plot.
	width := min(plot.W, len(depths)*(1+2*plot.W/snapshot.DepthSamples))
	for x := range width {
		first := x * len(depths) / width
		end := max(first+1, (x+1)*len(depths)/width)
		plot.DrawVerticalBar(x, palette.Yellow, float64(slices.Max(depths[first:end]))/maxDepth)
	}
}

// drawStackTop lists the runs of top on the right of c, one on each row, and returns
// the remaining area.
func drawStackTop(c canvas.Canvas, top snapshot.Values, depth snapshot.Optional[int64]) canvas.Canvas {
	const minListWidth, minRowsForRemainder = 28, 4
	plot := c.SubCanvas(0, 0, c.W-max(minListWidth, c.W/2), c.H)
	list := c.SubCanvas(plot.W+1, 0, c.W, c.H)
	rowCount := list.H
	if rowCount >= minRowsForRemainder {
		rowCount--
	}
	top = top[:min(len(top), max(0, rowCount))]
	remainingCount := depth.Value
	for y, run := range top {
		remainingCount -= run.Count
		if y == 0 {
			list.DrawText(0, y, canvas.Dim, "top")
		}
		count := ""
		if run.Count > 1 {
			count = " ×" + units.FormatCount(run.Count)
		}
		x := len("top ")
		class := canvas.ElideMiddle(cmp.Or(run.Name, unknownPlaceholder), list.W-x-canvas.MeasureText(count))
		list.DrawSpans(x, y, canvas.Plain.NewSpan(class), canvas.Dim.NewSpan(count))
	}
	if remainingCount > 0 {
		list.DrawText(len("top "), len(top), canvas.Dim, units.FormatCount(remainingCount)+" more")
	}
	return plot
}
