package heapwalk

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/bits"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
	"gcview/engine/snapshot"
)

// discardedBlock is the address range that malloc and realloc return in a [marker].
// Loads from it return zeros, and stores to it are dropped. Marking allocates only
// to grow the list of weak references, and never reads that list.
var discardedBlock = proc.Range{Start: 0x5200_0000_0000_0000, End: 0x5200_0000_0000_0000 + 1<<32}

var errMarkingNotStarted = errors.New("the function did not store the address of its mark_func_data")

// A marker emulates the marking phase of a compaction, one referrer at a time, and
// collects the pin bits that are set.
//
// No exported function performs marking. The functions that list references install
// a callback by storing the address of a stack-allocated mark_func_data, and then
// run the mark functions. The marker drops that store and sets during_gc and
// during_compacting instead, so that the mark functions execute the collector's
// code path.
type marker struct {
	*interpreter
	*markerMemory
	isMarking bool
	pinned    []proc.Address
}

func (h *Heap) newMarker(ctx context.Context, memory *markerMemory) *marker {
	allocate := func(*emulator.Machine) uint64 { return uint64(discardedBlock.Start) }
	functions := maps.Clone(emulator.LibraryFunctions)
	functions["malloc"], functions["realloc"] = allocate, allocate
	functions["malloc_usable_size"] = func(*emulator.Machine) uint64 { return 0 }
	m := &marker{interpreter: h.newCustomInterpreter(ctx, memory, functions), markerMemory: memory}
	m.machine.FilterStores(m.filterStore)
	return m
}

// listPins returns the objects that are pinned during the emulation of the function
// name. The result is valid until the next call.
func (m *marker) listPins(name string, arguments ...uint64) ([]proc.Address, error) {
	m.isMarking, m.pinned = false, m.pinned[:0]
	if _, err := m.callFunction(name, arguments...); err != nil {
		return nil, err
	}
	if !m.isMarking || len(m.targets) > 0 {
		return nil, errMarkingNotStarted
	}
	slices.Sort(m.pinned)
	return slices.Compact(m.pinned), nil
}

// filterStore implements [emulator.StoreFilter].
func (m *marker) filterStore(address proc.Address, value uint64) bool {
	ruby := m.heap.ruby
	if !m.isMarking {
		if m.isMarking = m.machine.IsStack(value); m.isMarking {
			m.machine.Store(uint64(ruby.Objspace.Add(ruby.Layout.Flags)), 4, uint64(layout.FlagDuringGC|layout.FlagCompacting))
		}
		return !m.isMarking
	}
	if headers := m.findHeaders(proc.Range{Start: address, End: address + 1}); len(headers) > 0 {
		if offset := int(address-headers[0].address) - ruby.Layout.Page.Pinned; 0 <= offset && offset < m.bitmapSize {
			m.addPin(headers[0].page, 8*offset+bits.TrailingZeros64(value))
		}
		return false
	}
	// While parent_object is unset, marking skips the promotion of child objects.
	return address != ruby.Objspace.Add(ruby.Layout.NeedMajor+layout.NeedMajorParentObject) && !discardedBlock.Contains(address)
}

// addPin appends to m.pinned the address of the slot at bitIndex in the bitmaps of
// p.
func (m *marker) addPin(p *page, bitIndex int) {
	m.pinned = append(m.pinned, proc.Address(p.Address(p.SlotAtBit(bitIndex))))
}

// A pageHeader is the heap_page of a page.
type pageHeader struct {
	address proc.Address
	page    *page
}

// markerMemory is a [marker]'s view of the memory copy. Every pin bit is clear, so
// that each pin is a store of one bit, and every mark bit is set, so that nothing
// is pushed on the mark stack.
type markerMemory struct {
	proc.Memory
	heap *Heap
	// headers is in address order.
	headers []pageHeader
	// bitmapSize is in bytes.
	bitmapSize int
}

func (h *Heap) newMarkerMemory() (*markerMemory, error) {
	m := &markerMemory{Memory: h.memory, heap: h, bitmapSize: 8 * snapshot.BitmapWordCount(h.pageSize)}
	for body, p := range h.pagesByBody {
		address, err := proc.ReadPointer(h.memory, body)
		if err != nil {
			return nil, err
		}
		m.headers = append(m.headers, pageHeader{address, p})
	}
	slices.SortFunc(m.headers, func(a, b pageHeader) int { return cmp.Compare(a.address, b.address) })
	return m, nil
}

// findHeaders returns the headers that overlap r.
func (m *markerMemory) findHeaders(r proc.Range) []pageHeader {
	start, _ := slices.BinarySearchFunc(m.headers, r.Start.Add(1-m.heap.ruby.Layout.Page.Size), func(header pageHeader, address proc.Address) int {
		return cmp.Compare(header.address, address)
	})
	end := start
	for end < len(m.headers) && m.headers[end].address < r.End {
		end++
	}
	return m.headers[start:end]
}

// View returns size bytes at address. The emulator reads only through this method.
func (m *markerMemory) View(address proc.Address, size int) (proc.Struct, error) {
	if discardedBlock.Contains(address) {
		return make(proc.Struct, size), nil
	}
	contents, err := proc.View(m.heap.memory, address, size)
	headers := m.findHeaders(proc.Range{Start: address, End: address.Add(size)})
	if err != nil || len(headers) == 0 {
		return contents, err
	}
	contents = slices.Clone(contents)
	fill := func(bitmap proc.Address, value byte) {
		offset := int(bitmap - address)
		for i := max(offset, 0); i < min(offset+m.bitmapSize, size); i++ {
			contents[i] = value
		}
	}
	for _, header := range headers {
		fill(header.address.Add(m.heap.ruby.Layout.Page.Pinned), 0)
		fill(header.address.Add(m.heap.ruby.Layout.Page.Mark), 0xff)
	}
	return contents, nil
}
