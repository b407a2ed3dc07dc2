package report

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/views"
	"gcview/views/flame"
)

// plotColumnCount is the number of bars in a plot. Each shows the maximum of its interval.
const plotColumnCount = 400

// newTimeFormatter returns a function that labels a time of s: by its clock time if that is
// known and the range from start is long enough to distinguish the ticks.
func newTimeFormatter(s *snapshot.Snapshot, start float64) func(float64) string {
	const minClockSeconds = 10
	return func(seconds float64) string {
		clockTime, isKnown := s.Source.ComputeClockTime(seconds)
		switch length := s.Time - start; {
		case !isKnown || length < minClockSeconds:
			return units.FormatSeconds(seconds)
		case length > (12 * time.Hour).Seconds():
			return clockTime.UTC().Format("Jan 2 15:04 UTC")
		default:
			return clockTime.UTC().Format("15:04:05 UTC")
		}
	}
}

// writeMemoryPlot stacks the categories of the RSS breakdown, under the RSS. In each
// plot, the vertical axis extends to at least the last argument.
func writeMemoryPlot(out *strings.Builder, title string, s *snapshot.Snapshot, maxBytes float64) {
	var rss []plotPoint
	for _, point := range s.UsageSeries {
		if value := point.Values.Get(snapshot.KeyRSS); value.Known {
			rss, maxBytes = append(rss, plotPoint{point.Time, float64(value.Value)}), max(maxBytes, float64(value.Value))
		}
	}
	if len(rss) < 2 {
		return
	}
	categories, series := views.ListRSSCategorySeries(s)
	tops := make([][]plotPoint, len(categories)+1) // tops[i+1] is the upper edge of category i.
	for _, point := range series {
		sum := 0.0
		tops[0] = append(tops[0], plotPoint{point.Time, 0})
		for i, category := range categories {
			sum += float64(point.Values.Get(category.Name).Value)
			tops[i+1] = append(tops[i+1], plotPoint{point.Time, sum})
		}
		maxBytes = max(maxBytes, sum)
	}
	p := startPlot(out, title, rss[0].seconds, s.Time, maxBytes, newTimeFormatter(s, rss[0].seconds), formatByteValue)
	for i, category := range categories {
		if !slices.Equal(tops[i], tops[i+1]) && len(series) > 1 {
			bottom := slices.Clone(tops[i])
			slices.Reverse(bottom)
			p.addArea(category.Name, slices.Concat(tops[i+1], bottom))
		}
	}
	p.addLine("RSS", rss)
	p.finish()
}

// writePausePlot draws the longest pause of each interval.
func writePausePlot(out *strings.Builder, title string, s *snapshot.Snapshot, maxSeconds float64) {
	log := s.Pauses
	if log.Count() == 0 || len(log.Intervals) == 0 {
		return
	}
	start := log.Intervals[0].Start
	columnWidth := max(0, snapshot.ConvertSeconds(s.Time)-start)/plotColumnCount + 1
	var points []plotPoint
	for column, cell := range log.Aggregate(start, columnWidth, plotColumnCount).All {
		if cell.Max > 0 {
			points, maxSeconds = append(points, plotPoint{(start + time.Duration(column)*columnWidth).Seconds(), cell.Max.Seconds()}), max(maxSeconds, cell.Max.Seconds())
		}
	}
	p := startPlot(out, title, start.Seconds(), s.Time, maxSeconds, newTimeFormatter(s, start.Seconds()), units.FormatSeconds)
	p.addBars("longest pause in each "+units.FormatSeconds(columnWidth.Seconds()), points)
	p.finish()
}

// writeGCTimePlot draws the GC time of the longest minor and major collection of each
// interval, for the records of the last heap.
func writeGCTimePlot(out *strings.Builder, title string, run *analysis.Run, maxSeconds float64) {
	start, end := run.First.Time, run.Last.Time
	var columns [2][plotColumnCount]plotPoint // minor, then major
	hasRecord := false
	for i := range run.Records {
		record := &run.Records[i]
		seconds, invokeTime := analysis.MeanCycleTime(record), record.InvokeTime
		if !seconds.Known || !invokeTime.Known || invokeTime.Value < start || invokeTime.Value >= end {
			continue
		}
		hasRecord = true
		column := &columns[min(1, max(0, record.MajorCount))][int((invokeTime.Value-start)/(end-start)*(plotColumnCount-1))]
		if seconds.Value > column.value {
			*column, maxSeconds = plotPoint{invokeTime.Value, seconds.Value}, max(maxSeconds, seconds.Value)
		}
	}
	if !hasRecord {
		return
	}
	p := startPlot(out, title, start, end, maxSeconds, newTimeFormatter(run.Last, start), units.FormatSeconds)
	for i, name := range []string{"minor", "major"} {
		p.addBars(name, slices.DeleteFunc(columns[i][:], func(point plotPoint) bool { return point.value == 0 }))
	}
	p.finish()
}

// writeRunPlots draws each plot for both runs, the earlier one first.
func (c *Comparison) writeRunPlots(out *strings.Builder) {
	titles := [...]string{" before", " after"}
	for i, run := range c.Runs {
		writeMemoryPlot(out, "Resident memory"+titles[i], run.Last, c.findMaxValue("rss_peak"))
	}
	for i, run := range c.Runs {
		writePausePlot(out, "GC pauses"+titles[i], run.Last, c.findMaxValue("pause_max"))
	}
	for i, run := range c.Runs {
		writeGCTimePlot(out, "CPU time per collection"+titles[i], run, c.findMaxValue("gc_time_max"))
	}
}

// findMaxValue returns the larger side of a metric, or 0. The plots of both runs use it as
// their scale, so that heights are comparable.
func (m *MetricChanges) findMaxValue(name string) float64 {
	for _, metric := range m.Metrics {
		if metric.Name == name && metric.IsKnown() {
			return max(*metric.Before, *metric.After)
		}
	}
	return 0
}

// writeHeapMap embeds the image of [Report.WritePNG], or its error.
func (r *Report) writeHeapMap(out *strings.Builder) {
	var image bytes.Buffer
	if err := r.WritePNG(&image); err != nil {
		out.WriteString("<p>" + escapeHTML(err.Error()) + "</p>\n")
		return
	}
	fmt.Fprintf(out, "<img alt=\"The heap's slots by mark state\" src=\"data:image/png;base64,%s\">\n", base64.StdEncoding.EncodeToString(image.Bytes()))
}

// writeFlameGraph embeds the differential flame graph in a frame, because its script
// expects a document of its own.
func (c *Comparison) writeFlameGraph(out *strings.Builder) {
	var svg bytes.Buffer
	_ = flame.WriteDifferential(&svg, c.Profiles, plotLeft+plotWidth) // A Buffer does not fail.
	fmt.Fprintf(out, "<iframe title=\"Differential flame graph\" height=\"520\" src=\"data:image/svg+xml;base64,%s\"></iframe>\n", base64.StdEncoding.EncodeToString(svg.Bytes()))
}
