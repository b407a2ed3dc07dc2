package views

import (
	"slices"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// A timePlot maps the whole observation of a process to the columns of a plot.
type timePlot struct {
	snapshot    *snapshot.Snapshot
	columnCount int
}

// resample returns the value of key in each column.
func (p timePlot) resample(series snapshot.Series, key string) []snapshot.Optional[float64] {
	start, end := p.getInterval()
	return analysis.ResampleSeries(series, key, start, end, p.columnCount)
}

func (p timePlot) getInterval() (start, end float64) {
	series := p.snapshot.UsageSeries
	return series[0].Time, max(p.snapshot.Time, series[len(series)-1].Time)
}

func findMaxValue(columns []snapshot.Optional[float64]) (highest snapshot.Optional[float64]) {
	for _, value := range columns {
		if value.Known {
			highest = snapshot.Known(max(highest.Value, value.Value))
		}
	}
	return highest
}

// drawAxis draws the time axis and the major collections on the first row of c.
func (p timePlot) drawAxis(c canvas.Canvas) {
	start, end := p.getInterval()
	axis := timeAxis{
		process: &p.snapshot.Source.Process, start: snapshot.ConvertSeconds(start),
		columnWidth: max(1, snapshot.ConvertSeconds((end-start)/float64(max(1, p.columnCount)))),
	}
	majorCounts := p.resample(p.snapshot.UsageSeries, snapshot.KeyMajorCount)
	for x := 1; x < len(majorCounts); x++ {
		if before := majorCounts[x-1]; before.Known && int64(majorCounts[x].Value) > int64(before.Value) {
			axis.majorColumns = append(axis.majorColumns, x)
		}
	}
	if len(axis.majorColumns) > c.W/4 { // Denser markers would carry no information.
		axis.majorColumns = nil
	}
	axis.draw(c)
}

// usagePlots lists the plots of the History screen.
var usagePlots = []struct {
	name, key string
	color     palette.Color
	format    func(int64) string
}{
	{"RSS", snapshot.KeyRSS, palette.Green, units.FormatBytes[int64]},
	{"live slots", snapshot.KeyLiveSlots, palette.Sky, units.FormatCount[int64]},
	{"old objects", snapshot.KeyOldObjects, palette.Blue, units.FormatCount[int64]},
}

// drawUsagePlots draws usagePlots side by side. s.UsageSeries must not be empty.
func drawUsagePlots(c canvas.Canvas, s *snapshot.Snapshot) {
	const gap = 3
	width := (c.W + gap) / len(usagePlots)
	plot := timePlot{s, width - gap}
	for i, plotted := range usagePlots {
		area, columns := c.SubCanvas(i*width, 0, plot.columnCount, c.H), plot.resample(s.UsageSeries, plotted.key)
		var latest snapshot.Optional[int64]
		for _, point := range slices.Backward(s.UsageSeries) {
			if latest = point.Values.Get(plotted.key); latest.Known {
				break
			}
		}
		highest, legend := findMaxValue(columns), []canvas.SpanGroup{formatLabelledValue(plotted.name, formatOptional(latest, plotted.format))}
		if highest.Known {
			legend = append(legend, formatLabelledValue("up to", plotted.format(int64(highest.Value))))
		}
		area.SubCanvas(0, 0, area.W, 1).DrawFlowLayout(2, legend...)
		bars := area.SubCanvas(0, 1, area.W, area.H-2)
		for x, value := range columns {
			bars.DrawVerticalBar(x, plotted.color, value.Value/highest.Value)
		}
		plot.drawAxis(area.RowsFrom(area.H - 1))
	}
}
