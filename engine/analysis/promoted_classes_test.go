package analysis

import (
	"testing"

	"gcview/engine/snapshot"
)

func TestPromotionCountIsTheGreaterLowerBound(t *testing.T) {
	t.Parallel()
	// The increases of old_objects sum to 9,000.
	for _, test := range []struct {
		name                           string
		startGC, bitmapTotal, expected int64
	}{
		{"greater bitmap total", 0, 12_000, 12_000},
		{"smaller bitmap total", 50, 4000, 9000},
		{"bitmap total that predates the run", -1, 12_000, 9000},
	} {
		run := newSteadyRun(func(*snapshot.Record) {})
		run.Last.Classes = &snapshot.ClassTable{
			PromotionStartGC: snapshot.Known(test.startGC), TypeRows: []snapshot.ClassRow{{PromotedCount: test.bitmapTotal}},
		}
		if s := run.Summarize(); s.PromotionCount != snapshot.Known(float64(test.expected)) || s.IsPromotionCountExact {
			t.Errorf("%s: the count is %v (exact: %t), expected at least %d", test.name, s.PromotionCount, s.IsPromotionCountExact, test.expected)
		}
	}
}
