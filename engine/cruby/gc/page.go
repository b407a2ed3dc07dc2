package gc

import (
	"bytes"
	"cmp"
	"unsafe"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// maxBitmapWords is the bitmap length, in words, of a page of LargePageSize.
const maxBitmapWords = snapshot.LargePageSize/snapshot.BaseSlotSize/64 + 1

// zeroBitmap is the shared storage of all empty bitmaps, which are the majority.
var zeroBitmap [maxBitmapWords]uint64

// zeroPage is the previous state used when decoding a new page.
var zeroPage snapshot.Page

// decodePage decodes a heap_page into a page without slot types, or nil if it is
// empty and in no pool. It shares unchanged bitmaps with prev, and returns prev if
// nothing changed.
func (c *Collector) decodePage(raw proc.Struct, incremental bool, prev *snapshot.Page) (*snapshot.Page, error) {
	offsets := &c.Layout.Page
	page := snapshot.Page{
		Start:    snapshot.Address(raw.Pointer(offsets.Start)),
		SlotSize: snapshot.BaseSlotSize, SlotCount: raw.Uint16(offsets.SlotCount), FreeCount: raw.Uint16(offsets.SlotCount + 2),
		Flags: snapshot.PageFlags(raw.Uint32(offsets.Flags)) & (snapshot.PageInTomb<<1 - 1),
	}
	if offsets.SlotCount != 0 {
		page.SlotSize = raw.Uint16(0)
	}
	if c.Layout.SortedHasHeader && page.SlotSize == 0 {
		return nil, nil
	}
	if err := c.checkPage(&page, raw); err != nil {
		return nil, err
	}

	prev = cmp.Or(prev, &zeroPage)
	d := planeDecoder{raw: raw, wordCount: snapshot.BitmapWordCount(offsets.BodySize), page: &page, prev: prev}
	d.decode(offsets, incremental)
	if !d.changed && page.Start == prev.Start && page.SlotSize == prev.SlotSize && page.FreeCount == prev.FreeCount && page.Flags == prev.Flags {
		return prev, nil
	}
	return new(page).Seal(), nil
}

// A planeDecoder decodes the planes of a page. Most bitmaps are empty, unchanged,
// or equal to the previously decoded one, and require no allocation.
type planeDecoder struct {
	raw        proc.Struct
	wordCount  int // per bitmap
	page, prev *snapshot.Page
	// lastAllocated is the most recently allocated bitmap.
	lastAllocated snapshot.Bitmap
	changed       bool
}

func (d *planeDecoder) decode(offsets *layout.PageLayout, incremental bool) {
	var buffer [2 * maxBitmapWords]uint64
	words := buffer[:d.wordCount]
	d.setPlane(snapshot.PlaneWBUnprotected, d.loadWords(words, offsets.WBUnprotected))
	d.setPlane(snapshot.PlanePinned, d.loadWords(words, offsets.Pinned))

	grey, remembered := zeroBitmap[:d.wordCount], d.loadWords(words, offsets.Marking)
	d.setPlane(snapshot.PlaneMarking, remembered)
	if incremental {
		grey, remembered = remembered, grey
	}
	d.setPlane(snapshot.PlaneGrey, grey)
	if offsets.Remembered != 0 {
		remembered = d.loadWords(words, offsets.Remembered)
	}
	d.setPlane(snapshot.PlaneRemembered, remembered)

	// On a page of old objects, the remaining bitmaps are all equal.
	d.setPlane(snapshot.PlaneMark, maskToSlots(d.loadWords(words, offsets.Mark), d.page))
	d.setPlane(snapshot.PlaneUncollectible, d.loadWords(words, offsets.Uncollectible))
	if offsets.Age != 0 {
		var low, high [maxBitmapWords]uint64
		ages := d.loadWords(buffer[:2*d.wordCount], offsets.Age)
		for i := range d.wordCount {
			low[i], high[i] = deinterleave(ages[2*i], ages[2*i+1])
		}
		d.setPlane(snapshot.PlaneAgeLow, low[:d.wordCount])
		d.setPlane(snapshot.PlaneAgeHigh, high[:d.wordCount])
	}
}

func (d *planeDecoder) loadWords(words []uint64, offset int) []uint64 {
	copy(asBytes(words), d.raw[offset:])
	return words
}

// asBytes reinterprets words as bytes, for fast copies and comparisons. The target
// process has the same byte order as gcview.
func asBytes(words []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 8*len(words))
}

func isSameBitmap(a, b []uint64) bool { return bytes.Equal(asBytes(a), asBytes(b)) }

func (d *planeDecoder) setPlane(plane snapshot.Plane, words []uint64) {
	bitmap := d.prev.Planes[plane]
	if !isSameBitmap(words, bitmap) {
		d.changed = true
		if bitmap = zeroBitmap[:d.wordCount]; !isSameBitmap(words, bitmap) {
			if !isSameBitmap(words, d.lastAllocated) {
				d.lastAllocated = append(make(snapshot.Bitmap, 0, d.wordCount), words...)
			}
			bitmap = d.lastAllocated
		}
	}
	d.page.Planes[plane] = bitmap
}

func (c *Collector) checkPage(page *snapshot.Page, raw proc.Struct) error {
	offsets := c.Layout
	pool := 0
	for pool < offsets.Pool.Count && layout.SlotSize(pool) != int(page.SlotSize) {
		pool++
	}
	firstSlotOffset := int(page.Start) & (offsets.Page.BodySize - 1)
	switch {
	case pool == offsets.Pool.Count, offsets.Page.Pool != 0 && raw.Pointer(offsets.Page.Pool) != c.Objspace.Add(offsets.Pool.Offset(pool)):
		return NewTornError("page %v does not belong to the pool for its slot size %d", page.Start, page.SlotSize)
	case firstSlotOffset < 8, firstSlotOffset >= 8+layout.MaxSlotSize, page.SlotCount == 0, firstSlotOffset+int(page.SlotCount)*int(page.SlotSize) > offsets.Page.BodySize, page.FreeCount > page.SlotCount:
		return NewTornError("page %v has %d free slots of %d", page.Start, page.FreeCount, page.SlotCount)
	}
	return nil
}

// getBitAddress returns the address that corresponds to bit in the bitmaps of page.
func getBitAddress(page *snapshot.Page, bit int) proc.Address {
	return proc.Address(page.Start).Add((bit - page.BitIndex(0)) * snapshot.BaseSlotSize)
}

// maskToSlots clears the bits before a page's first slot and after its last. The
// sweep sets those bits to avoid bounds checks in its loop.
func maskToSlots(words []uint64, page *snapshot.Page) []uint64 {
	first, last := page.BitIndex(0), page.BitIndex(int(page.SlotCount)-1)
	words[first/64] &^= 1<<(first%64) - 1
	words[last/64] &= 2<<(last%64) - 1
	clear(words[last/64+1:])
	return words
}

const evenBits = 0x5555555555555555

// deinterleave splits the 128 bits of a followed by b into the even and the odd
// bits.
func deinterleave(a, b uint64) (even, odd uint64) {
	if ((a^a>>1)|(b^b>>1))&evenBits == 0 { // Every age is 0 or 3, as on most pages.
		both := unshuffleBits(a&evenBits | b&^evenBits)
		return both, both
	}
	a, b = unshuffleBits(a), unshuffleBits(b)
	return a&0xffffffff | b<<32, a>>32 | b&^0xffffffff
}

// unshuffleBits moves the even bits of x to its low half and the odd bits to its
// high half, by swapping adjacent bit groups of increasing size.
func unshuffleBits(x uint64) uint64 {
	swapBitGroups := func(mask uint64, distance int) {
		t := (x ^ x>>distance) & mask
		x ^= t ^ t<<distance
	}
	swapBitGroups(0x2222222222222222, 1)
	swapBitGroups(0x0c0c0c0c0c0c0c0c, 2)
	swapBitGroups(0x00f000f000f000f0, 4)
	swapBitGroups(0x0000ff000000ff00, 8)
	swapBitGroups(0x00000000ffff0000, 16)
	return x
}

// withGreyObjects returns a copy of page whose PlaneGrey has the bits of greys set,
// or page if greys is empty.
func withGreyObjects(page *snapshot.Page, greys []proc.Address) *snapshot.Page {
	if len(greys) == 0 {
		return page
	}
	page = new(*page)
	grey := make(snapshot.Bitmap, len(page.Planes[snapshot.PlaneMark]))
	for _, object := range greys {
		if slot, ok := page.SlotAt(snapshot.Address(object)); ok {
			grey.Set(page.BitIndex(slot))
		}
	}
	page.Planes[snapshot.PlaneGrey] = grey
	return page.Seal()
}
