package heapmap

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"gcview/engine/snapshot"
)

func TestUpdatedPoolTotalsMatchPages(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var totals PoolTotals
		var pages []*snapshot.Page
		for range 8 {
			previous := pages
			pages = make([]*snapshot.Page, rapid.IntRange(3, 4).Draw(t, "pageCount"))
			copy(pages, previous)
			var oldCount, unsweptCount int
			for i := range pages {
				if pages[i] == nil || rapid.Bool().Draw(t, "isReplaced") {
					pages[i] = newPage(i, snapshot.BaseSlotSize, rapid.IntRange(1, 9).Draw(t, "oldStride"))
					pages[i].Flags = rapid.SampledFrom([]snapshot.PageFlags{0, snapshot.PageBeforeSweep}).Draw(t, "flags")
				}
				if oldCount += int(pages[i].StateCounts[snapshot.StateOld]); pages[i].Flags != 0 {
					unsweptCount += int(pages[i].StateCounts[snapshot.StateUnmarked])
				}
			}
			pool, sweepPage := snapshot.Pool{Pages: pages}, rapid.IntRange(-1, len(pages)-1).Draw(t, "sweepPage")
			if sweepPage >= 0 {
				pool.SweepCursor = pages[sweepPage].Start
			}
			totals.Update(pool)
			got := []int{totals.StateCounts[snapshot.StateOld], totals.UnsweptGarbageCount, totals.SweepPage, totals.CompactPage}
			if expected := []int{oldCount, unsweptCount, sweepPage, -1}; !slices.Equal(got, expected) {
				t.Fatalf("the old count, unswept count and cursor pages are %v, expected %v", got, expected)
			}
		}
	})
}
