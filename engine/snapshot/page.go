package snapshot

import "math/bits"

// BaseSlotSize is the minimum slot size in bytes. One bitmap bit represents this
// many bytes, regardless of the page's slot size.
const BaseSlotSize = 40

// The page alignments of Ruby through 3.1 and from 3.2, in bytes.
const (
	SmallPageSize = 16 << 10
	LargePageSize = 64 << 10
)

// BitmapWordCount returns the length of a bitmap for pages of pageSize bytes.
func BitmapWordCount(pageSize int) int { return pageSize/BaseSlotSize/64 + 1 }

// A Bitmap has one bit for every 40 bytes of a page, least significant first,
// as in CRuby. Only the first bit of a slot is ever set.
type Bitmap []uint64

// Has reports whether bit is set. It returns false for an unknown (nil) bitmap.
func (b Bitmap) Has(bit int) bool { return bit>>6 < len(b) && b[bit>>6]&(1<<(bit&63)) != 0 }

// Set sets bit.
func (b Bitmap) Set(bit int) { b[bit>>6] |= 1 << (bit & 63) }

// Plane identifies one of a page's bitmaps.
type Plane uint8

// The planes. The first five are CRuby's bitmaps; the others have the same meaning
// on every version, regardless of where that version stores the data. Traces store
// these values.
const (
	PlaneMark Plane = iota
	PlaneMarking
	PlaneUncollectible
	PlaneWBUnprotected
	PlanePinned
	// PlaneRemembered is the remembered set, which shares the marking bitmap
	// through 3.2.
	PlaneRemembered
	// PlaneGrey has a bit set for each object on the mark stack.
	PlaneGrey
	// PlaneUsed has a bit set for each slot that is not free.
	PlaneUsed
	// PlaneAgeLow and PlaneAgeHigh contain the two bits of each object's age.
	PlaneAgeLow
	PlaneAgeHigh
	NumPlanes
)

var planeNames = [NumPlanes]string{
	"mark", "marking", "uncollectible", "wb_unprotected", "pinned",
	"remembered", "grey", "used", "age_low", "age_high",
}

func (p Plane) String() string { return planeNames[p] }

// PageFlags are the flags of CRuby's heap_page, with its values.
type PageFlags uint8

// The page flags.
const (
	PageBeforeSweep PageFlags = 1 << iota
	PageHasRemembered
	PageHasUncollectibleShady
	PageInTomb
)

// MarkState is the GC state of a slot.
type MarkState uint8

// The mark states. A slot has the first state that applies.
const (
	StateGrey     MarkState = iota // on the mark stack
	StateOld                       // uncollectible: only a major cycle can free it
	StateMarked                    // marked as live in this cycle
	StateUnmarked                  // in use, and young or not reached yet
	StateFree
	// StateUnknown is unmarked or free, on a page whose body was not read.
	StateUnknown
	NumStates
)

// A Page is one heap page. Its source sets the second group of fields and calls
// [Page.Seal]. The counts are declared first, so that summarizing a large heap
// reads one cache line per page.
type Page struct {
	// BitCounts is the number of bits set in each plane.
	BitCounts [NumPlanes]uint16
	// StateCounts counts the slots in each mark state. FreeCount distinguishes free
	// slots from unmarked ones, so the StateUnknown count is 0.
	StateCounts [NumStates]uint16
	// DominantType is the most frequent object type, or TNone.
	DominantType Type

	// Start is the address of the first slot.
	Start               Address
	SlotSize, SlotCount uint16
	// FreeCount is the number of free slots.
	FreeCount uint16
	Flags     PageFlags
	// Classes may be older than the other fields. A trace does not store it.
	Classes PageClasses
	// Planes contains the bitmaps; unknown ones are nil.
	Planes [NumPlanes]Bitmap
	// Types has one entry per slot, or is nil if unknown.
	Types []Type
}

// Seal computes the page's counts, so that a summary needs no per-slot work.
func (p *Page) Seal() *Page {
	for plane, bitmap := range p.Planes {
		// Sources share one bitmap between identical planes.
		if plane > 0 && isSameBitmap(bitmap, p.Planes[plane-1]) {
			p.BitCounts[plane] = p.BitCounts[plane-1]
			continue
		}
		n := 0
		for _, word := range bitmap {
			n += bits.OnesCount64(word)
		}
		p.BitCounts[plane] = uint16(n)
	}

	grey, old, marked := int(p.BitCounts[PlaneGrey]), 0, 0
	for i, word := range p.Planes[PlaneMark] {
		greyWord, oldWord := p.wordAt(PlaneGrey, i), p.wordAt(PlaneUncollectible, i)
		old += bits.OnesCount64(oldWord &^ greyWord)
		marked += bits.OnesCount64(word &^ oldWord &^ greyWord)
	}
	remaining := max(0, int(p.SlotCount)-grey-old-marked)
	free := min(remaining, int(p.FreeCount))
	p.StateCounts = [NumStates]uint16{
		StateGrey: uint16(grey), StateOld: uint16(old), StateMarked: uint16(marked),
		StateUnmarked: uint16(remaining - free), StateFree: uint16(free),
	}

	p.DominantType = findDominantType(p.Types)
	return p
}

func isSameBitmap(a, b Bitmap) bool { return len(a) == len(b) && len(a) > 0 && &a[0] == &b[0] }

func (p *Page) wordAt(plane Plane, i int) uint64 {
	if bitmap := p.Planes[plane]; i < len(bitmap) {
		return bitmap[i]
	}
	return 0
}

func findDominantType(types []Type) Type {
	if types == nil {
		return TNone
	}
	var counts [NumTypes]uint16
	for _, t := range types {
		counts[t%NumTypes]++
	}
	counts[TNone] = 0
	dominantType := TNone
	for t, n := range counts {
		if n > counts[dominantType] {
			dominantType = Type(t)
		}
	}
	return dominantType
}

// Address returns the address of a slot.
func (p *Page) Address(slot int) Address { return p.Start + Address(slot*int(p.SlotSize)) }

// SlotAt returns the index of the slot that contains address a; ok is false if a is
// not on this page.
func (p *Page) SlotAt(a Address) (slot int, ok bool) {
	if a < p.Start || a >= p.Address(int(p.SlotCount)) {
		return 0, false
	}
	return int(a-p.Start) / int(p.SlotSize), true
}

// BitIndex returns the index of slot in the bitmaps. The first slot is near the
// start of its page, so the smaller alignment is valid for both page sizes.
func (p *Page) BitIndex(slot int) int {
	return (int(p.Start%SmallPageSize) + slot*int(p.SlotSize)) / BaseSlotSize
}

// SlotAtBit is the inverse of [Page.BitIndex].
func (p *Page) SlotAtBit(bit int) int {
	return (bit - p.BitIndex(0)) / (int(p.SlotSize) / BaseSlotSize)
}

// HasBit reports whether a slot's bit is set in a plane.
func (p *Page) HasBit(plane Plane, slot int) bool { return p.Planes[plane].Has(p.BitIndex(slot)) }

// State returns the mark state of a slot.
func (p *Page) State(slot int) MarkState {
	switch bit := p.BitIndex(slot); {
	case p.Planes[PlaneGrey].Has(bit):
		return StateGrey
	case p.Planes[PlaneUncollectible].Has(bit):
		return StateOld
	case p.Planes[PlaneMark].Has(bit):
		return StateMarked
	case p.Planes[PlaneUsed] == nil:
		return StateUnknown
	case p.Planes[PlaneUsed].Has(bit):
		return StateUnmarked
	default:
		return StateFree
	}
}

// Age returns the number of collections that the object in slot has survived, up to
// [OldAge].
func (p *Page) Age(slot int) (age int, known bool) {
	if p.HasBit(PlaneAgeLow, slot) {
		age |= 1
	}
	if p.HasBit(PlaneAgeHigh, slot) {
		age |= 2
	}
	return age, p.Planes[PlaneAgeLow] != nil
}
