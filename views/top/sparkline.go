package top

import (
	"math"
	"slices"
	"strings"

	"gcview/engine/group"
	"gcview/engine/overview"
)

// sparklineGlyphs omits the full block, which would merge adjacent rows.
var sparklineGlyphs = []rune("▁▂▃▄▅▆▇")

// minSparklineRanges contains the smallest range of each metric's axis, so that noise
// stays flat.
var minSparklineRanges = map[overview.Metric]float64{
	overview.MetricRSS: 8 << 20, overview.MetricGCFraction: 0.10, overview.MetricAllocationRate: 1000, overview.MetricMajorRate: 0.5,
}

// listPoints returns the points of p in the last seconds, including its current state.
func listPoints(p *overview.Process, seconds float64) []group.Point {
	// minInterval is the shortest last interval in seconds; a shorter one has noisy rates.
	const minInterval = 0.9
	current, first := p.GetPoint(), len(p.History)
	for first > 0 && current.Time-p.History[first-1].Time <= seconds {
		first--
	}
	points := p.History[first:]
	if len(points) > 0 && current.Time-points[len(points)-1].Time < minInterval {
		return points
	}
	return append(slices.Clip(points), current)
}

// formatSparkline returns metric over points in width cells, with the newest on the
// right. The axis starts at 0 for a rate, and at the minimum for the RSS.
func formatSparkline(points []group.Point, metric overview.Metric, width int) string {
	intervalCount := len(points) - 1
	cellCount := min(width, intervalCount)
	values := make([]float64, 0, width)
	interval := overview.Process{Member: &group.Member{}}
	for i := range cellCount {
		from, to := points[i*intervalCount/cellCount], points[(i+1)*intervalCount/cellCount]
		interval.RSS, interval.Rates = to.RSS, group.ComputeRates(from, to)
		if value := interval.GetValue(metric); value.Known {
			values = append(values, value.Value)
		}
	}
	var line strings.Builder
	line.WriteString(strings.Repeat(" ", width-len(values)))
	if len(values) == 0 {
		return line.String()
	}
	low := 0.0
	if metric == overview.MetricRSS {
		low = slices.Min(values)
	}
	axisRange := max(slices.Max(values)-low, minSparklineRanges[metric], low/20)
	for _, value := range values {
		line.WriteRune(sparklineGlyphs[int(math.Round(max(0, value-low)/axisRange*float64(len(sparklineGlyphs)-1)))])
	}
	return line.String()
}
