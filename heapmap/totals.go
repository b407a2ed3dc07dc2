package heapmap

import (
	"fmt"
	"slices"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// PoolTotals are the statistics of the pages of a pool.
type PoolTotals struct {
	// StateCounts counts the slots in each mark state.
	StateCounts [snapshot.NumStates]int
	// UnsweptGarbageCount is the number of unmarked objects on unswept pages.
	UnsweptGarbageCount int
	// SweepPage and CompactPage are the indexes of the cursors' pages, or -1.
	SweepPage, CompactPage int

	// pages are the pages that the counts include.
	pages []*snapshot.Page
}

// Update sets t to the totals of pool. While the page count is constant, it loads only
// the pages that were replaced since the last call, because each costs a cache miss.
func (t *PoolTotals) Update(pool snapshot.Pool) {
	if len(t.pages) != len(pool.Pages) {
		*t = PoolTotals{}
	}
	for i, page := range pool.Pages {
		if t.pages != nil {
			if t.pages[i] == page {
				continue
			}
			t.addPage(t.pages[i], -1)
		}
		t.addPage(page, 1)
	}
	t.pages = pool.Pages
	t.SweepPage, t.CompactPage = t.findPage(pool.SweepCursor, t.SweepPage), t.findPage(pool.CompactCursor, t.CompactPage)
}

func (t *PoolTotals) addPage(p *snapshot.Page, sign int) {
	for state := range t.StateCounts {
		t.StateCounts[state] += sign * int(p.StateCounts[state])
	}
	if p.Flags&snapshot.PageBeforeSweep != 0 {
		t.UnsweptGarbageCount += sign * int(p.StateCounts[snapshot.StateUnmarked])
	}
}

// findPage returns the index of the page at cursor, or -1. It searches from lastIndex.
func (t *PoolTotals) findPage(cursor snapshot.Address, lastIndex int) int {
	if cursor == 0 {
		return -1
	}
	isAtCursor, first := func(p *snapshot.Page) bool { return p.Start == cursor }, max(0, lastIndex)
	if i := slices.IndexFunc(t.pages[first:], isAtCursor); i >= 0 {
		return first + i
	}
	return slices.IndexFunc(t.pages[:first], isAtCursor)
}

// SlotCount returns the number of slots in all states.
func (t *PoolTotals) SlotCount() int {
	slots := 0
	for _, n := range t.StateCounts {
		slots += n
	}
	return slots
}

// UsedFraction returns the fraction of slots that are not free.
func (t *PoolTotals) UsedFraction() float64 {
	return 1 - float64(t.StateCounts[snapshot.StateFree])/float64(max(1, t.SlotCount()))
}

// FormatHeading returns the heading for pool, whose totals are t.
func (t *PoolTotals) FormatHeading(pool snapshot.Pool) string {
	return fmt.Sprintf("%d B slots, %s, %s used", pool.SlotSize, units.FormatQuantity(len(pool.Pages), "page"), units.FormatPercent(t.UsedFraction()))
}
