package gc

import (
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A pageBody caches the contents of a page's slots from the last read. No bitmap
// records slot types or free slots.
type pageBody struct {
	// page is the page with slot types, or nil if they are unknown.
	page *snapshot.Page
	// priorSample is the sample taken immediately before the read.
	priorSample *Sample
}

// isBodyCurrent reports whether the cached body is still valid at s, given that the
// heap_page struct has not changed.
func (p *heapPage) isBodyCurrent(s *Sample) bool {
	return p.body.page != nil && areSlotsUnchanged(p.bitmaps, p.body.page.FreeCount, p.body.priorSample, s)
}

// areSlotsUnchanged reports whether a page contains the same objects at s as at prior,
// when freeCount of its slots were free. Its heap_page struct decoded to bitmaps at both.
func areSlotsUnchanged(bitmaps *snapshot.Page, freeCount uint16, prior, s *Sample) bool {
	switch {
	case freeCount != bitmaps.FreeCount:
		// The allocator owns the page's free list and is allocating from it.
		return prior.Equal(s)
	case bitmaps.BitCounts[snapshot.PlaneUncollectible] == bitmaps.SlotCount-freeCount:
		return prior.MajorCount() == s.MajorCount()
	default:
		// Young objects may have been swept, and their slots reused.
		return prior.Equal(s) || prior.GCCount() == s.GCCount() && (prior.Flags().Mode() == layout.ModeNone || s.IsMarking())
	}
}

// ReadBodies invalidates slot types that may have changed, and reads the missing
// types of pages for which isSelected is true, up to byteBudget bytes. It resumes
// where the previous call stopped, and reports whether any pages remain. An
// unreadable page is skipped, and its error is returned.
func (h *HeapReader) ReadBodies(s *Sample, isSelected func(snapshot.Address) bool, byteBudget int) (hasMore bool, err error) {
	buffer := make(proc.Struct, h.collector.Layout.Page.BodySize)
	first := h.nextBodyIndex
	for i := range h.byBody {
		i = (first + i) % len(h.byBody)
		page := h.byBody[i]
		if page.bitmaps == nil || page.isBodyCurrent(s) {
			continue
		}
		stale := page.body.page
		page.body = pageBody{}
		if !isSelected(page.start) {
			continue
		}
		if byteBudget < len(buffer) {
			hasMore = true
			continue
		}
		byteBudget, h.nextBodyIndex = byteBudget-len(buffer), i+1
		h.BodyBytes += int64(len(buffer))
		typed, readErr := h.readBody(page, buffer)
		if readErr != nil {
			err = readErr
			continue
		}
		if stale != nil && slices.Equal(stale.Types, typed.Types) && slices.EqualFunc(stale.Planes[:], typed.Planes[:], slices.Equal) {
			typed = stale
		}
		page.body = pageBody{page: typed, priorSample: s}
	}
	return hasMore, err
}

// readSlots reads the body of page, whose heap_page is at address, into buffer, and
// returns the part from its first slot.
func (h *HeapReader) readSlots(address proc.Address, page *snapshot.Page, buffer proc.Struct) (proc.Struct, error) {
	body := proc.Address(page.Start).Floor(h.collector.Layout.Page.BodySize)
	buffer = buffer[:proc.Address(page.Address(int(page.SlotCount)))-body]
	if err := h.collector.Read(buffer, body); err != nil {
		return nil, err
	}
	if buffer.Pointer(0) != address {
		return nil, NewTornError("the body header of page %v points to a different heap_page", page.Start)
	}
	return buffer[proc.Address(page.Start)-body:], nil
}

func (h *HeapReader) readBody(p *heapPage, buffer proc.Struct) (*snapshot.Page, error) {
	page := *p.bitmaps
	buffer, err := h.readSlots(p.address, p.bitmaps, buffer)
	if err != nil {
		return nil, err
	}

	n := len(page.Planes[snapshot.PlaneMark])
	planes := make(snapshot.Bitmap, 3*n)
	used, ageLow, ageHigh := planes[:n:n], planes[n:2*n:2*n], planes[2*n:]
	page.Types, page.FreeCount = make([]snapshot.Type, page.SlotCount), page.SlotCount
	offset, bit := 0, uint(page.BitIndex(0))
	for slot := range page.Types {
		if flags := buffer.Uint64(offset); flags != 0 {
			page.Types[slot] = snapshot.Type(flags & layout.TypeMask)
			page.FreeCount--
			used[bit/64] |= 1 << (bit % 64)
			ageLow[bit/64] |= flags >> layout.AgeShift & 1 << (bit % 64)
			ageHigh[bit/64] |= flags >> (layout.AgeShift + 1) & 1 << (bit % 64)
		}
		offset, bit = offset+int(page.SlotSize), bit+uint(page.SlotSize/snapshot.BaseSlotSize)
	}
	page.Planes[snapshot.PlaneUsed] = used
	if h.collector.Layout.Page.Age == 0 {
		page.Planes[snapshot.PlaneAgeLow], page.Planes[snapshot.PlaneAgeHigh] = ageLow, ageHigh
	}
	return page.Seal(), nil
}
