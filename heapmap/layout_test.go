package heapmap

import (
	"slices"
	"testing"

	"gcview/engine/snapshot"
)

func TestEntireHeapFillsMostRows(t *testing.T) {
	t.Parallel()
	page := newPage(0, snapshot.BaseSlotSize, 1)
	for _, size := range []struct{ width, height int }{{76, 9}, {85, 20}, {135, 28}} {
		for _, pageCount := range []int{3, 5, 8, 12, 24, 40, 100, 300, 535, 813, 1700, 2000, 3500, 9000, 65_536} {
			pool := snapshot.Pool{SlotSize: snapshot.BaseSlotSize, Pages: slices.Repeat([]*snapshot.Page{page}, pageCount)}
			l := NewLayout(&snapshot.Snapshot{PageSize: snapshot.SmallPageSize, Pools: []snapshot.Pool{pool}}, Zoom{}, size.width, size.height)
			// A few pages take a whole number of rows each, or half a row.
			minRowCount := size.height * 3 / 4
			if pageCount < 100 && l.Scale != SingleSlotZoom {
				minRowCount = size.height * 2 / 5
			} else if l.Scale == SingleSlotZoom {
				minRowCount = 0
			}
			if l.RowCount < minRowCount || l.RowCount > size.height {
				t.Errorf("%d pages in %v take %d rows at %v", pageCount, size, l.RowCount, l.Scale)
			}
		}
	}
}
