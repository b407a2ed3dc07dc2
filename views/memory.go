package views

import (
	"cmp"
	"slices"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// DrawMemory draws the RSS of a process over time, above its breakdown and advice.
func DrawMemory(c canvas.Canvas, s *snapshot.Snapshot) {
	const borderHeight, paddingWidth, minPlotHeight, compactPlotHeight, preferredPlotHeight = 2, 4, 5, 7, 9
	growth := analysis.ComputeMemoryGrowth(s)
	allRows := BuildRSSBreakdown(s.Memory)
	rows := slices.DeleteFunc(slices.Clone(allRows), func(row RSSBreakdownRow) bool { return row.IsDetail })
	text := buildMemoryAdvice(s, growth, c.W-paddingWidth)
	// The advice and the large rows of the sum have priority over the plot. The remaining
	// height goes to malloc's summary and then to the details.
	spareHeight := c.H - borderHeight - len(rows) - len(text)
	if growth != nil && spareHeight < compactPlotHeight {
		keptRows := omitSmallRows(rows, compactPlotHeight-spareHeight, s.Memory.Get(snapshot.KeyRSS).Value)
		if freedHeight := len(rows) - len(keptRows); spareHeight+freedHeight >= minPlotHeight {
			rows, spareHeight = keptRows, spareHeight+freedHeight
		}
	}
	hasPlot := growth != nil && spareHeight >= minPlotHeight
	reservedHeight := 0
	if hasPlot {
		reservedHeight = preferredPlotHeight
	}
	if summary := (canvas.TextBlock{}).AppendParagraph(canvas.Plain, FormatMallocSummary(s), c.W-paddingWidth); len(s.Memory) > 0 && spareHeight-len(summary) >= reservedHeight {
		text, spareHeight = slices.Concat(summary, text), spareHeight-len(summary)
	}
	if extraHeight := len(allRows) - len(rows) + 1; spareHeight-extraHeight >= reservedHeight {
		rows, text, spareHeight = allRows, slices.Concat(canvas.TextBlock{nil}, text), spareHeight-extraHeight
	}
	if hasPlot {
		var plot canvas.Canvas
		plot, c = c.SplitY(spareHeight)
		if hasSharingPlot(s) {
			var sharingPlot canvas.Canvas
			plot, sharingPlot = plot.SplitX(plot.W / 2)
			drawSharingPlot(sharingPlot.DrawPane("Sharing over time", "", false), s)
		}
		drawMemoryPlot(plot.DrawPane("RSS over time", FormatUsage(&s.Usage), false), s)
	}
	content := c.DrawPane("RSS breakdown", formatBreakdownNote(s), true)
	if len(s.Memory) == 0 {
		content.SubCanvas(0, 0, content.W, len(rows)).DrawNotice("This frame has no RSS breakdown. One is read while this screen is open and the view is running; space runs it.")
	} else {
		for i, row := range rows {
			drawMemoryRow(content.SubCanvas(0, i, content.W, 1), row, s.Memory.Get(snapshot.KeyRSS).Value, growth)
		}
	}
	content.RowsFrom(len(rows)).DrawBlock(text, 0)
}

// omitSmallRows returns rows without the maxCount smallest of those under 3% of rss.
func omitSmallRows(rows []RSSBreakdownRow, maxCount int, rss int64) []RSSBreakdownRow {
	const maxFraction = 0.03
	smallRows := slices.DeleteFunc(slices.Clone(rows), func(row RSSBreakdownRow) bool {
		return !row.Size.Known || float64(row.Size.Value) >= maxFraction*float64(rss)
	})
	slices.SortStableFunc(smallRows, func(a, b RSSBreakdownRow) int { return cmp.Compare(a.Size.Value, b.Size.Value) })
	smallRows = smallRows[:min(len(smallRows), maxCount)]
	return slices.DeleteFunc(slices.Clone(rows), func(row RSSBreakdownRow) bool { return slices.Contains(smallRows, row) })
}

func formatBreakdownNote(s *snapshot.Snapshot) string {
	return "resident " + formatOptional(s.Memory.Get(snapshot.KeyRSS), units.FormatBytes) +
		s.Memory.Get("private").FormatOr(func(size int64) string { return ", private " + units.FormatBytes(size) }, "") +
		s.ComputeMemoryAge().FormatOr(func(age float64) string { return ", " + units.FormatInterval(age) + " old" }, "")
}

// buildMemoryAdvice returns the exit of the process and the findings or, without
// findings, the trend. growth may be nil.
func buildMemoryAdvice(s *snapshot.Snapshot, growth *analysis.MemoryGrowth, width int) (text canvas.TextBlock) {
	if exit := DescribeExit(s); exit != "" {
		text = text.AppendParagraph(canvas.Bold, exit, width)
	}
	messages := analysis.ComputeMemoryAdvice(s, growth)
	for _, message := range messages {
		text = text.AppendParagraph(canvas.Warning, message, width)
	}
	if len(messages) == 0 && growth != nil {
		text = text.AppendParagraph(canvas.Plain, growth.DescribeTrend(), width)
	}
	return text
}

func drawMemoryRow(line canvas.Canvas, row RSSBreakdownRow, rss int64, growth *analysis.MemoryGrowth) {
	const (
		nameStart, sizeStart, percentStart, rateStart = 2, 32, 41, 47
		rateWidth, descriptionWidth, minBarWidth      = 14, 53, 10
	)
	style, barColor := canvas.Dim, palette.Grey
	if !row.IsDetail {
		style, barColor = canvas.Plain, row.color
		line.DrawSpans(0, 0, line.GetSwatch(canvas.BarSegment{Color: row.color, Glyph: row.glyph}))
	}
	line.DrawText(nameStart, 0, style, row.Name)
	style.Bold = !row.IsDetail
	line.SubCanvas(sizeStart, 0, percentStart-sizeStart, 1).DrawTextRight(0, style, formatOptional(row.Size, units.FormatBytes))
	barStart := rateStart + 2
	if growth != nil {
		line.SubCanvas(rateStart, 0, rateWidth, 1).DrawTextRight(0, canvas.Plain, row.FormatRate(growth, unknownPlaceholder))
		barStart += rateWidth
	}
	barWidth := line.W - barStart
	if barWidth >= descriptionWidth {
		barWidth -= descriptionWidth + 2
		if barWidth < minBarWidth {
			barWidth = -2
		}
		line.DrawText(barStart+barWidth+2, 0, canvas.Dim, row.description)
	}
	if row.Size.Known {
		fraction := float64(row.Size.Value) / float64(max(1, rss))
		line.SubCanvas(percentStart, 0, rateStart-percentStart, 1).DrawTextRight(0, canvas.Dim, units.FormatPercent(fraction))
		if barWidth > 0 {
			line.DrawBar(barStart, 0, barWidth, barColor, fraction)
		}
	}
}
