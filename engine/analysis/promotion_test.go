package analysis

import (
	"slices"
	"testing"

	"gcview/engine/snapshot"
)

func TestPromotionFindingCountsOnlyNewObjects(t *testing.T) {
	// The run allocates 5,000,000 objects, and promotes promotedCount in collection gc.
	for _, test := range []struct {
		gc, promotedCount, youngCount int64
		isExpected                    bool
	}{
		{3, 2_000_000, 2_000_000, false},
		{3, 50_000_000, 50_000_000, false},
		{3, 2_000_000, 100_000, true},
		{50, 2_000_000, 2_000_000, true},
	} {
		run := newSteadyRun(func(r *snapshot.Record) {
			if r.GC >= test.gc {
				r.OldObjects.Value += test.promotedCount
			}
		})
		run.First.Stat = append(run.First.Stat, newValues("heap_live_slots", 40_000+test.youngCount)...)
		if kinds := listFindingKinds(run); slices.Contains(kinds, "promotion") != test.isExpected {
			t.Errorf("%+v: findings %v", test, kinds)
		}
	}
}
