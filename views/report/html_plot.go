package report

import (
	"fmt"
	"math"
	"strings"

	"gcview/engine/units"
)

// The dimensions of a plot, in SVG units.
const (
	plotWidth, plotHeight   = 900, 180
	plotLeft, plotTop       = 75, 10
	plotRight, plotBottom   = 15, 24
	horizontalTickCount     = 4
	verticalTickCount       = 4
	minVisibleSegmentHeight = 1
)

// seriesColors is the Okabe-Ito palette, which remains distinguishable with colour vision
// deficiencies, followed by neutral colours.
var seriesColors = []string{"#56b4e9", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#0072b2", "#f0e442", "#a6761d", "#777777", "#bbbbbb"}

// A plot writes an SVG chart of values over time.
type plot struct {
	out *strings.Builder
	// start and end are on the scale of Snapshot.Time.
	start, end, maxValue float64
	legend               []string
}

// startPlot writes the axes of a plot. formatTime labels a time, and formatValue a value.
func startPlot(out *strings.Builder, title string, start, end, maxValue float64, formatTime, formatValue func(float64) string) *plot {
	p := &plot{out: out, start: start, end: max(end, start+1e-6), maxValue: max(maxValue, math.SmallestNonzeroFloat32)}
	p.legend = []string{"<b>" + escapeHTML(title) + "</b>"}
	fmt.Fprintf(out, "<figure><svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n", plotLeft+plotWidth+plotRight, plotTop+plotHeight+plotBottom, escapeHTML(title))
	for tick := range verticalTickCount + 1 {
		value := p.maxValue * float64(tick) / verticalTickCount
		fmt.Fprintf(out, `<line x1="%d" x2="%d" y1="%.1f" y2="%.1[3]f"/><text x="%d" y="%.1f" text-anchor="end">%s</text>`+"\n",
			plotLeft, plotLeft+plotWidth, p.scaleY(value), plotLeft-8, p.scaleY(value)+4, formatValue(value))
	}
	for tick := range horizontalTickCount + 1 {
		seconds, anchor := p.start+(p.end-p.start)*float64(tick)/horizontalTickCount, "middle"
		if tick == horizontalTickCount {
			anchor = "end"
		}
		fmt.Fprintf(out, `<text x="%.1f" y="%d" text-anchor="%s">%s</text>`+"\n", p.scaleX(seconds), plotTop+plotHeight+plotBottom-5, anchor, formatTime(seconds))
	}
	return p
}

func (p *plot) scaleX(seconds float64) float64 {
	return plotLeft + plotWidth*(seconds-p.start)/(p.end-p.start)
}

func (p *plot) scaleY(value float64) float64 { return plotTop + plotHeight*(1-value/p.maxValue) }

// addLegendEntry returns the colour of the next series.
func (p *plot) addLegendEntry(name string) (color string) {
	color = seriesColors[(len(p.legend)-1)%len(seriesColors)]
	p.addColoredLegendEntry(name, color)
	return color
}

func (p *plot) addColoredLegendEntry(name, color string) {
	p.legend = append(p.legend, fmt.Sprintf(`<i style="background:%s"></i>%s`, color, escapeHTML(name)))
}

// A plotPoint is a value at a time on the scale of Snapshot.Time.
type plotPoint struct{ seconds, value float64 }

func (p *plot) formatPoints(points []plotPoint) string {
	var text strings.Builder
	for _, point := range points {
		fmt.Fprintf(&text, "%.1f,%.1f ", p.scaleX(point.seconds), p.scaleY(point.value))
	}
	return text.String()
}

func (p *plot) addLine(name string, points []plotPoint) {
	p.addColoredLegendEntry(name, "currentColor")
	fmt.Fprintf(p.out, "<polyline fill=\"none\" stroke=\"currentColor\" stroke-width=\"1.5\" points=\"%s\"/>\n", p.formatPoints(points))
}

// addArea fills the polygon outline.
func (p *plot) addArea(name string, outline []plotPoint) {
	fmt.Fprintf(p.out, "<polygon fill=\"%s\" points=\"%s\"><title>%s</title></polygon>\n", p.addLegendEntry(name), p.formatPoints(outline), escapeHTML(name))
}

// addBars draws a bar from 0 to each point.
func (p *plot) addBars(name string, points []plotPoint) {
	fmt.Fprintf(p.out, `<path stroke="%s" stroke-width="2" d="`, p.addLegendEntry(name))
	for _, point := range points {
		fmt.Fprintf(p.out, "M%.1f %dv%.1f", p.scaleX(point.seconds), plotTop+plotHeight, -max(minVisibleSegmentHeight, p.scaleY(0)-p.scaleY(point.value)))
	}
	p.out.WriteString("\"/>\n")
}

// finish writes the legend.
func (p *plot) finish() {
	fmt.Fprintf(p.out, "</svg><figcaption><span>%s</span></figcaption></figure>\n", strings.Join(p.legend, "</span> <span>"))
}

func formatByteValue(bytes float64) string { return units.FormatBytes(int64(bytes)) }
