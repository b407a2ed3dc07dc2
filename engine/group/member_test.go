package group

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestHistoryIsBoundedAndRatesAreExact(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		const bytesPerMillisecond = 7
		m, elapsed := Member{AttachTime: time.Unix(0, 0)}, 0
		for _, step := range rapid.SliceOfN(rapid.IntRange(1, 20_000), 2, 1000).Draw(t, "milliseconds") {
			elapsed += step
			m.SampleTime, m.RSS = time.UnixMilli(int64(elapsed)), int64(bytesPerMillisecond*elapsed)
			m.History = appendPoint(m.History, m.GetPoint())
		}
		if maxLength := int(HistoryDuration/historyInterval) + 1; len(m.History) > maxLength {
			t.Fatalf("%d points, expected at most %d", len(m.History), maxLength)
		}
		rates := m.ComputeRecentRates(time.Minute)
		if math.Abs(rates.RSSGrowth.Value-1000*bytesPerMillisecond) > 1e-3 || rates.GCFraction.Known || rates.Duration > 90 {
			t.Fatalf("rates: %+v", rates)
		}
	})
}
