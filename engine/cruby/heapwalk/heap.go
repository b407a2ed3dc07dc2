package heapwalk

import (
	"context"
	"fmt"
	"iter"

	"gcview/engine/cruby"
	"gcview/engine/cruby/object"
	"gcview/engine/cruby/vm"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A Heap is a Ruby heap in a copy of the process's memory, with its pages and
// threads located.
type Heap struct {
	memory  proc.Memory
	ruby    *cruby.Ruby
	vm      *vm.VM
	decoder *object.Decoder
	threads []vm.Thread
	linker  *linker
	roots   []rootGroup
	// threadPointer is that of the main thread.
	threadPointer proc.Address
	// threadStates is nil for a process that was not copied.
	threadStates []proc.ThreadState

	// pages is in address order, and pagesByBody is keyed by the aligned start.
	pages       []*page
	pagesByBody map[proc.Address]*page
	// loadPage, unless nil, reads the page of an address that is not in pagesByBody. It
	// returns nil if there is none.
	loadPage   func(proc.Address) *page
	pageSize   int
	slotCount  int
	isSweeping bool
	// copySize is the number of bytes in memory.
	copySize int64
}

// A page is a heap page with the contents of its slots.
type page struct {
	*snapshot.Page
	body proc.Struct
	// allocations contains the address of each slot's allocation_info, or is nil.
	allocations []proc.Address
}

// Open locates the heap of the Ruby in memory, and reads its GC roots.
func Open(ctx context.Context, memory *proc.Copy) (*Heap, error) {
	ruby, err := cruby.Load(memory)
	if err != nil {
		return nil, err
	}
	state, pages, err := ruby.ReadPages(!memory.IsApproximate)
	if err != nil {
		return nil, err
	}
	if state.IsMoving() {
		return nil, ErrCompacting
	}
	h := &Heap{
		memory: memory, threadStates: memory.Threads, ruby: ruby, pagesByBody: make(map[proc.Address]*page, len(pages)),
		pageSize: ruby.Layout.Page.BodySize, isSweeping: state.IsSweeping(), copySize: memory.Size(),
	}
	for _, bitmaps := range pages {
		if _, err := h.addPageBody(bitmaps); err != nil {
			return nil, err
		}
	}
	if h.vm, err = vm.Open(ruby); err != nil {
		return nil, err
	}
	if err := h.readThreads(ctx); err != nil {
		return nil, err
	}
	h.decoder = h.vm.NewDecoder()
	if h.linker, err = newLinker(memory, ruby.Image); err != nil {
		return nil, err
	}
	if err := h.readRoots(ctx); err != nil {
		return nil, fmt.Errorf("reading the GC roots of Ruby %s: %w", ruby.Release, err)
	}
	h.findAllocationRecords()
	return h, nil
}

// readThreads sets h.threads and h.threadPointer.
func (h *Heap) readThreads(ctx context.Context) (err error) {
	if h.threads, err = h.vm.ListThreads(nil); err != nil {
		return fmt.Errorf("reading the list of threads: %w", err)
	}
	h.threadPointer, err = h.ruby.FindThreadPointer(ctx, h.threads[0].Pthread)
	return err
}

// addPageBody reads the slots of the page with bitmaps, and adds it to h.
func (h *Heap) addPageBody(bitmaps *snapshot.Page) (*page, error) {
	body, err := proc.View(h.memory, proc.Address(bitmaps.Start), int(bitmaps.SlotCount)*int(bitmaps.SlotSize))
	if err != nil {
		return nil, fmt.Errorf("reading heap page %v: %w", bitmaps.Start, err)
	}
	p := &page{Page: bitmaps, body: body}
	h.pages, h.pagesByBody[proc.Address(p.Start).Floor(h.pageSize)] = append(h.pages, p), p
	h.slotCount += int(p.SlotCount)
	return p, nil
}

// Release returns RUBY_VERSION, such as "3.4.8".
func (h *Heap) Release() string { return h.ruby.Release }

// PageSize returns the alignment of a heap page in bytes.
func (h *Heap) PageSize() int { return h.pageSize }

// SlotCount returns an upper bound on the number of objects.
func (h *Heap) SlotCount() int { return h.slotCount }

// getObject returns the contents of slot in p, and whether the slot contains an
// object. The result is false for an unmarked object on an unswept page, because
// the objects that it references may have been freed.
func (h *Heap) getObject(p *page, slot int) (object.Object, bool) {
	offset := slot * int(p.SlotSize)
	o := object.Object{Address: proc.Address(p.Start).Add(offset), Struct: p.body[offset:][:p.SlotSize]}
	switch o.Type() {
	case snapshot.TNone, snapshot.TZombie, snapshot.TMoved:
		return o, false
	}
	return o, !h.isSweeping || p.Flags&snapshot.PageBeforeSweep == 0 || p.Planes[snapshot.PlaneMark].Has(p.BitIndex(slot))
}

// findSlot returns the slot that begins at address, or a nil page.
func (h *Heap) findSlot(address proc.Address) (*page, int) {
	p := h.pagesByBody[address.Floor(h.pageSize)]
	if p == nil && h.loadPage != nil {
		p = h.loadPage(address)
	}
	if p != nil {
		if slot, ok := p.SlotAt(toAddress(address)); ok && p.Address(slot) == toAddress(address) {
			return p, slot
		}
	}
	return nil, 0
}

// findObject returns the object that begins at address, if there is one.
func (h *Heap) findObject(address proc.Address) (object.Object, bool) {
	if !object.IsHeapPointer(address) {
		return object.Object{}, false
	}
	if p, slot := h.findSlot(address); p != nil {
		return h.getObject(p, slot)
	}
	return object.Object{}, false
}

func (h *Heap) objects() iter.Seq[object.Object] {
	return func(yield func(object.Object) bool) {
		for _, p := range h.pages {
			for slot := range int(p.SlotCount) {
				if o, ok := h.getObject(p, slot); ok && !yield(o) {
					return
				}
			}
		}
	}
}
