package gc

import (
	"slices"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// FuzzFindCopyCause checks that a write is attributed to exactly the system page that
// contains it, even in a slot that crosses a boundary.
func FuzzFindCopyCause(f *testing.F) {
	f.Add([]byte{5, 0, 7}, uint8(0), uint16(4056))
	f.Add([]byte{0}, uint8(4), uint16(4055))
	f.Add([]byte{0x1a, 0x70}, uint8(2), uint16(0))
	f.Fuzz(func(t *testing.T, pattern []byte, pool uint8, offset uint16) {
		const body = 1 << 20
		slotSize := uint16(snapshot.BaseSlotSize) << (pool % 5)
		page := &snapshot.Page{Start: body + 40, SlotSize: slotSize, SlotCount: (snapshot.SmallPageSize - 40) / slotSize}
		master := make(proc.Struct, page.SlotCount*slotSize)
		for i := 0; i < len(master) && len(pattern) > 0; i += len(pattern) {
			copy(master[i:], pattern)
		}
		worker, index := slices.Clone(master), int(offset)%len(master)
		worker[index]++
		writtenPage := proc.Address(page.Start).Add(index).Floor(proc.MinPageSize)
		for start := proc.Address(body); start < body+snapshot.SmallPageSize; start += proc.MinPageSize {
			if cause := FindCopyCause(page, nil, start, worker, master); (cause != snapshot.CopyNoDifference) != (start == writtenPage) {
				t.Errorf("after a write to page %v, page %v has the cause %v", writtenPage, start, cause)
			}
		}
	})
}
