package collector

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"gcview/engine/snapshot"
)

// A Ref identifies a slot: the high bits are the page number and the low bits are
// the slot's index in the page bitmaps. The zero Ref is nil. Only compaction
// changes an object's Ref.
type Ref uint32

const (
	bitsPerPage     = 11 // enough for 1,638 slots
	maxPages        = 1<<(32-bitsPerPage) - 1
	pageHeaderBytes = 8 // bytes before the first slot
)

func (r Ref) bitIndex() uint32 { return uint32(r) & (1<<bitsPerPage - 1) }
func (r Ref) bitMask() uint64  { return 1 << (r & 63) }

// The bitmap planes that the collector updates. PlaneMarking is derived from them.
const (
	markPlane          = snapshot.PlaneMark
	uncollectiblePlane = snapshot.PlaneUncollectible
	shadyPlane         = snapshot.PlaneWBUnprotected
	pinnedPlane        = snapshot.PlanePinned
	rememberedPlane    = snapshot.PlaneRemembered
	greyPlane          = snapshot.PlaneGrey
	usedPlane          = snapshot.PlaneUsed
	ageLowPlane        = snapshot.PlaneAgeLow
	ageHighPlane       = snapshot.PlaneAgeHigh
)

// A bitmapWord contains the same 64-bit word of every plane, so that all bits of an
// object are within two cache lines.
type bitmapWord [snapshot.NumPlanes]uint64

func (w *bitmapWord) oldBits() uint64 { return w[ageLowPlane] & w[ageHighPlane] }

// A page is CRuby's heap_page together with its body.
type page struct {
	words [1 << bitsPerPage / 64]bitmapWord
	// objects has an entry for each bit index at which a slot can start.
	objects []object
	// imageIndexes contains the Image index of each loaded object, parallel to objects.
	imageIndexes []uint32
	// batches replaces objects in lifetime mode.
	batches batchList
	// shift is the index of the page's pool: a slot spans 1<<shift bits.
	shift uint8
	// wordCount is the number of entries of words that cover slots.
	wordCount uint8
	flags     snapshot.PageFlags
	// viewStale is true if the page has changed since cachedView was built.
	viewStale bool
	// baseRef is the Ref of bit 0, and firstSlot is the Ref of the first slot.
	baseRef, firstSlot Ref
	freelist           Ref
	// Of slotCount slots, freeCount are on the free list and zombieCount contain
	// zombies.
	slotCount, freeCount, zombieCount int
	body, start                       snapshot.Address
	cachedView                        *snapshot.Page
}

func (p *page) wordAt(r Ref) *bitmapWord { return &p.words[r.bitIndex()/64] }
func (p *page) objectIndex(r Ref) uint32 { return r.bitIndex() >> (p.shift & 7) }
func (p *page) object(r Ref) *object     { return &p.objects[p.objectIndex(r)] }
func (p *page) slotRef(i int) Ref        { return p.firstSlot + Ref(i)<<p.shift }
func (p *page) slotSize() int            { return snapshot.BaseSlotSize << p.shift }

// selectSlots yields the slots whose bit is set in the result of selectBits.
// selectBits is called on a word before any of its slots is yielded.
func (p *page) selectSlots(selectBits func(*bitmapWord) uint64) iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		for i := range p.activeWords() {
			for set := selectBits(&p.words[i]); set != 0; set &= set - 1 {
				if !yield(p.baseRef + Ref(i*64+bits.TrailingZeros64(set))) {
					return
				}
			}
		}
	}
}

// activeWords returns the bitmap words that cover slots.
func (p *page) activeWords() []bitmapWord { return p.words[:p.wordCount] }

func (p *page) countBits(plane snapshot.Plane) (n int) {
	for i := range p.activeWords() {
		n += bits.OnesCount64(p.words[i][plane])
	}
	return n
}

// initLayout divides an empty page into slots, like heap_add_page: slot addresses
// are multiples of 40, and bit indexes are multiples of the slot width.
func (p *page) initLayout(shift uint8, pageBytes int) {
	const unit = snapshot.BaseSlotSize
	offset := pageHeaderBytes + int(unit-(p.body+pageHeaderBytes)%unit)%unit
	if offset >= unit {
		offset += unit<<shift - unit
	}
	p.shift, p.flags, p.viewStale = shift, 0, true
	p.start, p.firstSlot = p.body+snapshot.Address(offset), p.baseRef+Ref(offset/unit)
	p.slotCount = (pageBytes - offset) / p.slotSize()
	p.imageIndexes, p.freelist, p.freeCount = nil, 0, 0
}

// allocateSlots allocates per-slot object storage after initLayout. Lifetime mode
// does not use it.
func (p *page) allocateSlots() {
	p.objects = slices.Grow(p.objects[:0], p.slotCount+1)[:p.slotCount+1]
	p.wordCount = uint8(p.slotRef(p.slotCount-1).bitIndex()/64 + 1)
}

// buildFreeList builds the free list. The last slot is used first.
func (p *page) buildFreeList() {
	for i := range p.slotCount {
		if r := p.slotRef(i); p.wordAt(r)[usedPlane]&r.bitMask() == 0 {
			p.pushFree(r)
		}
	}
}

func (p *page) pushFree(r Ref) {
	*p.object(r) = object{link: uint32(p.freelist)}
	p.freelist = r
	p.freeCount++
}

func (p *page) popFree() Ref {
	r := p.freelist
	p.freelist = Ref(p.object(r).link)
	p.freeCount--
	p.viewStale = true
	return r
}

// addressSpace contains the pages of all pools.
type addressSpace struct {
	// pages is indexed by page number, from 1.
	pages []*page
	// sortedPages is CRuby's heap_pages.sorted: the pages in address order.
	sortedPages []*page
	// releasedPages lists released pages, whose numbers and addresses are reused.
	releasedPages   []*page
	nextPageAddress snapshot.Address
}

func (s *addressSpace) page(r Ref) *page     { return s.pages[r>>bitsPerPage] }
func (s *addressSpace) object(r Ref) *object { return s.page(r).object(r) }

func (s *addressSpace) hasBit(plane snapshot.Plane, r Ref) bool {
	return s.page(r).wordAt(r)[plane]&r.bitMask() != 0
}

func (s *addressSpace) setBit(plane snapshot.Plane, r Ref) {
	p := s.page(r)
	p.wordAt(r)[plane] |= r.bitMask()
	p.viewStale = true
}

func (s *addressSpace) clearBit(plane snapshot.Plane, r Ref) {
	p := s.page(r)
	p.wordAt(r)[plane] &^= r.bitMask()
	p.viewStale = true
}

// Address returns the address of slot r, or 0 if r is nil.
func (s *addressSpace) Address(r Ref) snapshot.Address {
	if r == 0 {
		return 0
	}
	p := s.page(r)
	return p.start + snapshot.Address(r-p.firstSlot)*snapshot.BaseSlotSize
}

func (s *addressSpace) searchPage(body snapshot.Address) (int, bool) {
	return slices.BinarySearchFunc(s.sortedPages, body, func(p *page, a snapshot.Address) int { return cmp.Compare(p.body, a) })
}

// mapPage creates a page at address body. The caller must update sortedPages.
func (s *addressSpace) mapPage(body snapshot.Address) *page {
	p := &page{body: body, baseRef: Ref(len(s.pages)) << bitsPerPage}
	s.pages = append(s.pages, p)
	return p
}

func (h *Heap) allocatePage() *page {
	p := popPage(&h.releasedPages)
	if p == nil {
		p = h.mapPage(h.nextPageAddress)
		h.nextPageAddress += snapshot.Address(h.policy.PageSize)
	}
	i, _ := h.searchPage(p.body)
	h.sortedPages = slices.Insert(h.sortedPages, i, p)
	h.metrics.allocatedPageCount++
	h.metrics.peakPageCount = max(h.metrics.peakPageCount, len(h.sortedPages))
	return p
}

// releasePages returns empty pages to the operating system.
func (h *Heap) releasePages(pages []*page) {
	if len(pages) == 0 {
		return
	}
	for _, p := range pages {
		p.slotCount, p.cachedView = 0, nil
	}
	h.sortedPages = slices.DeleteFunc(h.sortedPages, func(p *page) bool { return p.slotCount == 0 })
	h.releasedPages = append(h.releasedPages, pages...)
	h.metrics.freedPageCount += len(pages)
}

// slotAt returns the slot that begins exactly at a, or nil.
func (h *Heap) slotAt(a snapshot.Address) Ref {
	i, ok := h.searchPage(a &^ snapshot.Address(h.policy.PageSize-1))
	if !ok {
		return 0
	}
	return h.sortedPages[i].slotAt(a)
}

func (p *page) slotAt(a snapshot.Address) Ref {
	offset := int(a - p.start)
	if a < p.start || offset%p.slotSize() != 0 || offset/p.slotSize() >= p.slotCount {
		return 0
	}
	return p.slotRef(offset / p.slotSize())
}

// popPage removes and returns the last page of stack, or nil if stack is empty.
func popPage(stack *[]*page) *page {
	n := len(*stack)
	if n == 0 {
		return nil
	}
	p := (*stack)[n-1]
	*stack = (*stack)[:n-1]
	return p
}
