package collector

import "gcview/engine/snapshot"

// A classView adds the classes of a loaded heap to its snapshots.
type classView struct {
	registry      *snapshot.ClassRegistry
	counter       snapshot.ClassCounter
	talliesByPage map[snapshot.Address][]snapshot.ClassTally
}

// HasClasses reports whether the heap was loaded from an image with classes.
func (h *Heap) HasClasses() bool { return h.image != nil && h.image.Class != nil }

// SetClassesVisible selects whether snapshots have classes. HasClasses must be true.
func (h *Heap) SetClassesVisible(isVisible bool) {
	if h.classView = nil; !isVisible {
		return
	}
	h.classView = &classView{registry: snapshot.NewClassRegistry(), talliesByPage: map[snapshot.Address][]snapshot.ClassTally{}}
	for _, p := range h.sortedPages {
		p.viewStale = true
	}
}

// populatePageClasses sets the classes of view, the sealed view of p.
func (h *Heap) populatePageClasses(p *page, view *snapshot.Page) {
	c := h.classView
	if c == nil {
		return
	}
	bySlot, isUnswept := make([]snapshot.ClassID, p.slotCount), view.Flags&snapshot.PageBeforeSweep != 0
	for slot, t := range view.Types {
		if t == snapshot.TNone || t == snapshot.TZombie || t == snapshot.TMoved || isUnswept && !view.HasBit(snapshot.PlaneMark, slot) {
			continue
		}
		bySlot[slot] = c.registry.Register(h.image.Class(int(p.imageIndexes[p.objectIndex(p.firstSlot)+uint32(slot)])), t)
	}
	tallies := c.counter.CountPage(view, bySlot)
	view.Classes, c.talliesByPage[view.Start] = snapshot.NewPageClasses(view.Start, bySlot, tallies), tallies
}

// buildClassTable returns the class histogram of the pages of s, or nil if classes are
// not visible.
func (h *Heap) buildClassTable(s *snapshot.Snapshot) *snapshot.ClassTable {
	c := h.classView
	if c == nil {
		return nil
	}
	rows, pageCount := c.registry.NewRows(), int64(s.PageCount())
	for _, pool := range s.Pools {
		for _, view := range pool.Pages {
			snapshot.AddTallies(rows, c.talliesByPage[view.Start], view.SlotSize)
		}
	}
	table := &snapshot.ClassTable{Names: c.registry.Names, ReadPageCount: pageCount, PageCount: pageCount}
	table.SetRows(rows, c.registry.Types)
	return table
}
