package gc

import (
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
)

// freeSlotNext is the offset of the pointer to the next slot of a freelist.
const freeSlotNext = 8

// ReadFreelist returns the number of free slots of a heap_page in pool, and the first
// limit of them in allocation order. It scans the slots, because the page's own list and
// count are cleared while the allocator uses the page. head ends early at an invalid
// link. buffer must be at least the size of a page body.
func (c *Collector) ReadFreelist(page proc.Address, pool, limit int, buffer proc.Struct) (freeCount int, head []proc.Address, err error) {
	offsets, size := &c.Layout.Page, layout.SlotSize(pool)
	header, err := proc.ReadStruct(c, page, offsets.Start+8)
	if err != nil {
		return 0, nil, err
	}
	start, slots := header.Pointer(offsets.Start), buffer[:min(int(header.Uint16(offsets.SlotCount)), offsets.BodySize/size)*size]
	if err := c.Read(slots, start); err != nil {
		return 0, nil, err
	}
	// Every free slot but the head is the target of one link, so the others cancel.
	var slot proc.Address
	for offset := 0; offset < len(slots); offset += size {
		if slots.Uint64(offset) == 0 {
			freeCount++
			slot ^= start.Add(offset) ^ slots.Pointer(offset+freeSlotNext)
		}
	}
	for len(head) < min(limit, freeCount) {
		offset := uint64(slot - start)
		if offset >= uint64(len(slots)) || offset%uint64(size) != 0 || slots.Uint64(int(offset)) != 0 {
			break
		}
		head, slot = append(head, slot), slots.Pointer(int(offset)+freeSlotNext)
	}
	return freeCount, head, nil
}
