package views

import (
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// unmeasuredSegment is the part of the RSS that no breakdown covers.
var unmeasuredSegment = canvas.BarSegment{Color: palette.Grey, Glyph: "·"}

// An rssLayer is one part of the RSS, with its size in each column of a plot.
type rssLayer struct {
	segment canvas.BarSegment
	sizes   []snapshot.Optional[float64]
}

// drawRSSLayers stacks layers up to the RSS, which is sampled more often than they are,
// above a time axis. It returns the RSS at the top of c, and whether a part of the RSS
// is visibly in no layer.
func (p timePlot) drawRSSLayers(c canvas.Canvas, layers []rssLayer) (scale float64, hasUnmeasuredPart bool) {
	bars, totals := c.SubCanvas(0, 0, c.W, c.H-1), p.resample(p.snapshot.UsageSeries, snapshot.KeyRSS)
	scale = max(1, findMaxValue(totals).Value)
	segments := make([]canvas.BarSegment, len(layers)+1)
	for x, total := range totals {
		sum := 0.0
		for _, layer := range layers {
			sum += layer.sizes[x].Value
		}
		// Between breakdowns the sum is interpolated, so it may exceed the RSS.
		factor := min(1, total.Value/max(1, sum)) / scale
		for i, layer := range layers {
			segments[i] = layer.segment
			segments[i].Fraction = layer.sizes[x].Value * factor
		}
		remainder := unmeasuredSegment
		remainder.Fraction = max(0, total.Value-sum) / scale
		segments[len(layers)], hasUnmeasuredPart = remainder, hasUnmeasuredPart || remainder.Fraction*float64(bars.H) >= 1.0/8
		bars.DrawStackedBar(x, segments)
	}
	p.drawAxis(c.RowsFrom(bars.H))
	return scale, hasUnmeasuredPart
}

// drawMemoryPlot stacks the categories of the RSS. s.UsageSeries must not be empty.
func drawMemoryPlot(c canvas.Canvas, s *snapshot.Snapshot) {
	const labelWidth = 11
	plot := timePlot{s, max(0, c.W-labelWidth)}
	categories, series := ListRSSCategorySeries(s)
	var layers []rssLayer
	for _, category := range categories {
		layers = append(layers, rssLayer{canvas.BarSegment{Color: category.color, Glyph: category.glyph}, plot.resample(series, category.Name)})
	}
	scale, hasUnmeasuredPart := plot.drawRSSLayers(c.SubCanvas(labelWidth, 0, plot.columnCount, c.H), layers)
	labels := c.SubCanvas(0, 0, labelWidth-1, c.H-1)
	labels.DrawTextRight(labels.H-1, canvas.Dim, "0")
	labels.DrawTextRight(0, canvas.Dim, units.FormatBytes(int64(scale)))
	if hasUnmeasuredPart {
		c.DrawSpans(0, c.H-1, c.GetSwatch(unmeasuredSegment), canvas.Dim.NewSpan(" RSS only"))
	}
}

// hasSharingPlot reports whether s is a worker whose private and shared memory are known.
func hasSharingPlot(s *snapshot.Snapshot) bool {
	return s.Source.MasterPID != 0 && s.Memory.Get("pss").Known
}

// drawSharingPlot stacks a worker's private memory, the remainder of its PSS, and the
// remainder of its RSS. s.UsageSeries must not be empty.
func drawSharingPlot(c canvas.Canvas, s *snapshot.Snapshot) {
	plot := timePlot{s, c.W}
	layers := []rssLayer{
		{canvas.BarSegment{Color: palette.RampColor(0), Glyph: "░"}, plot.resample(s.MemorySeries, "private")},
		{canvas.BarSegment{Color: palette.RampColor(2), Glyph: "▒"}, plot.resample(s.MemorySeries, "pss")},
		{canvas.BarSegment{Color: palette.RampColor(4), Glyph: "█"}, plot.resample(s.MemorySeries, snapshot.KeyRSS)},
	}
	for x := range plot.columnCount { // Each series includes the previous one.
		bottom := 0.0
		for _, layer := range layers {
			top := max(bottom, layer.sizes[x].Value)
			layer.sizes[x].Value, bottom = top-bottom, top
		}
	}
	var legend []canvas.SpanGroup
	for _, entry := range []struct {
		name, key string
		layers    []rssLayer
	}{{"private", "private", layers[:1]}, {"PSS", "pss", layers[:2]}, {"shared", "shared", layers[1:]}} {
		var swatches canvas.SpanGroup
		for _, layer := range entry.layers {
			swatches = append(swatches, c.GetSwatch(layer.segment))
		}
		legend = append(legend, append(swatches, formatLabelledValue(" "+entry.name, formatOptional(s.Memory.Get(entry.key), units.FormatBytes))...))
	}
	plot.drawRSSLayers(c.RowsFrom(c.DrawFlowLayout(2, legend...)), layers)
}
