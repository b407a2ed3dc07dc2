package analysis

import "gcview/engine/snapshot"

// ResampleSeries divides the time from start to end into columnCount equal intervals, and
// returns the highest value of key in each, so that no spike is lost. Values are
// interpolated between points, constant after the last, and unknown before the first.
func ResampleSeries(series snapshot.Series, key string, start, end float64, columnCount int) []snapshot.Optional[float64] {
	c, columns := extractCurve(series, key), make([]snapshot.Optional[float64], max(0, columnCount))
	for i := range columns {
		from, to := start+(end-start)*float64(i)/float64(columnCount), start+(end-start)*float64(i+1)/float64(columnCount)
		if i == columnCount-1 {
			to = end
		}
		if len(c) > 0 && to >= c[0].x {
			columns[i] = snapshot.Known(max(c.interpolateValue(to), c[c.searchTime(from):c.searchTime(max(from, to))].findMax()))
		}
	}
	return columns
}
