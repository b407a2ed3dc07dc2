package views

import (
	"math"
	"slices"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// drawPauseHistogram draws the distribution of durations and, if they fit, the
// totals of each kind of pause.
func drawPauseHistogram(c canvas.Canvas, s *analysis.PauseSummary) {
	if s.Stats == nil {
		c.DrawPane("Durations", "", false).DrawNotice("Unknown: polling misses the short pauses.")
		return
	}
	if s.Stats.Count == 0 {
		c.DrawPane("Durations", "", false).DrawNotice(noPausesNotice)
		return
	}
	content := c.DrawPane("Durations", "log scales", false)
	var rows [][]canvas.Span
	for kind, totals := range s.Stats.ByKind {
		if totals.Count > 0 {
			rows = append(rows, []canvas.Span{
				canvas.Plain.NewSpan(analysis.DescribePauseKind(snapshot.PauseKind(kind))), canvas.Plain.NewSpan(units.FormatDuration(totals.Max)),
				canvas.Plain.NewSpan(units.FormatDuration(totals.Total)), canvas.Plain.NewSpan(units.FormatCount(totals.Count)),
			})
		}
	}
	const minPlotHeight = 6
	if plotHeight := content.H - len(rows) - 2; plotHeight >= minPlotHeight {
		content.RowsFrom(plotHeight+1).DrawTable(canvas.Table{
			Columns:  []canvas.Column{{Title: "work"}, {Title: "longest", AlignRight: true}, {Title: "total", AlignRight: true}, {Title: "count", AlignRight: true}},
			RowCount: len(rows), BuildRow: func(i int) []canvas.Span { return rows[i] },
		}, &canvas.ListState{}, false)
		content = content.SubCanvas(0, 0, content.W, plotHeight)
	}
	drawDurationBars(content, s.Stats)
}

// decadeLabels[i] names 10^i microseconds.
var decadeLabels = []string{"1µs", "10µs", "100µs", "1ms", "10ms", "100ms", "1s", "10s", "100s"}

// drawDurationBars draws the count of pauses by duration, both on a log scale, so that
// a single long pause is visible beside a million short ones.
func drawDurationBars(c canvas.Canvas, stats *snapshot.PauseStats) {
	computeDecade := func(d time.Duration) float64 {
		return max(0, min(math.Log10(float64(d)/float64(time.Microsecond)), float64(len(decadeLabels))-1e-9))
	}
	firstDecade, lastDecade := int(computeDecade(stats.ComputePercentile(1e-9))), int(computeDecade(stats.Max))
	decadeWidth := max(1, c.W/(lastDecade-firstDecade+1))
	counts := make([]int64, c.W)
	for mean, count := range stats.Buckets {
		counts[max(0, min(c.W-1, int((computeDecade(mean)-float64(firstDecade))*float64(decadeWidth))))] += count
	}
	maxCount := slices.Max(counts)
	c.DrawSpans(0, 0, formatLabelledValue("up to", units.FormatCount(maxCount)+" per bar")...)
	bars := c.SubCanvas(0, 1, c.W, c.H-2)
	for x, count := range counts {
		bars.DrawVerticalBar(x, palette.Blue, math.Log1p(float64(count))/math.Log1p(float64(maxCount)))
	}
	for decade, freeColumn := firstDecade, 0; decade <= lastDecade; decade++ {
		x, label := (decade-firstDecade)*decadeWidth, "└"+decadeLabels[decade]
		if x >= freeColumn && x+canvas.MeasureText(label) <= c.W {
			freeColumn = c.DrawText(x, c.H-1, canvas.Dim, label) + 1
		}
	}
}
