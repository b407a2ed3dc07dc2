package snapshot

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSeriesIsBoundedAndSpansTheObservation(t *testing.T) {
	t.Parallel()
	const maxLength, pointCount = 40, 1500
	for seed := range uint64(2) {
		random := rand.New(rand.NewPCG(seed, 0))
		spikeIndex := 1 + random.IntN(pointCount/2)
		var series Series
		for i := range pointCount {
			rss := 1000 + random.Int64N(10)
			if i == spikeIndex {
				rss *= 5
			}
			previous, previousCopy := series, slices.Clone(series)
			series = series.AppendPoint(Point{float64(i), Values{{KeyRSS, rss}}}, maxLength)
			if !slices.EqualFunc(previous, previousCopy, func(a, b Point) bool { return a.Time == b.Time }) {
				t.Fatalf("AppendPoint modified its receiver at point %d", i)
			}
		}
		if len(series) != maxLength || series[0].Time != 0 || series[maxLength-1].Time != pointCount-1 {
			t.Fatalf("with seed %d the series is %v", seed, series)
		}
		for i := 1; i < maxLength; i++ {
			if interval := series[i].Time - series[i-1].Time; interval <= 0 || interval > pointCount/8 {
				t.Errorf("with seed %d the interval before point %d is %g", seed, i, interval)
			}
		}
		if !slices.ContainsFunc(series, func(p Point) bool { return p.Time == float64(spikeIndex) }) {
			t.Errorf("with seed %d the spike at %d is lost: %v", seed, spikeIndex, series)
		}
	}
}
