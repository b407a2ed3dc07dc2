package jemalloc

import (
	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
)

// The radix tree covers 48-bit addresses.
const (
	addressWidth = 48
	treeSpan     = 1 << addressWidth
	// leafAlignment is the size of a cache line.
	leafAlignment = 64

	elementSlabFlag   = 1
	elementClassShift = 48
)

// The offsets in an extent's descriptor: extent_t in 5.2, edata_t in 5.3.
const (
	extentBits    = 0
	extentAddress = 8
	extentSize    = 16
	// extentHeaderSize is the size of the fields that are read.
	extentHeaderSize = 24

	extentSlabFlag = 1 << 12
)

type extentState uint8

const (
	stateActive extentState = iota
	stateDirty
	stateMuzzy
	stateRetained
)

// A layout describes the bit fields that differ between versions, and the page size of a build.
type layout struct {
	// An element has flags in the bits below descriptorAlignment.
	descriptorAlignment int
	// The state and class fields are adjacent in extentBits, and the count of a
	// slab's free regions follows the 8-bit class.
	stateShift, classShift int
	// pageShift is LG_PAGE. A build runs on any kernel whose pages are no larger, so builds for
	// arm64 often have 64 KiB.
	pageShift uint8
}

// pageShifts lists the supported values of LG_PAGE. Each is even, so the root of the radix
// tree and its leaves have the same size.
var pageShifts = []uint8{12, 14, 16}

// listLayouts returns the layouts of 5.3 and 5.2 for pageShift.
func listLayouts(pageShift uint8) []layout {
	return []layout{
		{descriptorAlignment: 128, stateShift: 17, classShift: 20, pageShift: pageShift},
		{descriptorAlignment: 64, stateShift: 16, classShift: 18, pageShift: pageShift},
	}
}

func (l layout) getPageSize() int { return 1 << l.pageShift }

// getNodeSize returns the size in bytes of the root and of each leaf.
func (l layout) getNodeSize() int { return 8 << ((addressWidth - l.pageShift) / 2) }

// getLeafSpan returns the number of bytes that a leaf describes, with one element per page.
func (l layout) getLeafSpan() int { return l.getNodeSize() / 8 << l.pageShift }

// getSlotOffset returns the offset in the root of the pointer to the leaf for address.
func (l layout) getSlotOffset(address proc.Address) int { return 8 * (int(address) / l.getLeafSpan()) }

// getElementAddress returns the address of the element for page in leaf.
func (l layout) getElementAddress(leaf, page proc.Address) proc.Address {
	return leaf + (page-page.Floor(l.getLeafSpan()))>>l.pageShift*8
}

// getFirstLargeClass returns the index of the smallest class that has no slabs: four pages.
// It is 36 for pages of 4 KiB, and there are four classes per doubling.
func (l layout) getFirstLargeClass() int { return 36 + 4*(int(l.pageShift)-12) }

// An extent is a run of pages: a slab of equal regions, one large block, or free
// memory.
type extent struct {
	proc.Range
	state  extentState
	isSlab bool
	// hasOffset is true if a large block starts after the extent's first byte.
	hasOffset bool
	// class is valid in an active extent, and freeCount in an active slab.
	class     int
	freeCount int64
}

func (l layout) getDescriptorAddress(element proc.Address) proc.Address {
	return (element % (1 << elementClassShift)).Floor(l.descriptorAlignment)
}

// decodeExtent decodes the descriptor to which element points. ok is false if the
// two disagree or the extent is in transition, as during a concurrent change.
func (l layout) decodeExtent(element proc.Address, descriptor proc.Struct) (e extent, ok bool) {
	if len(descriptor) < extentHeaderSize {
		return extent{}, false
	}
	bits, address := descriptor.Uint64(extentBits), descriptor.Pointer(extentAddress)
	start, size := address.Floor(l.getPageSize()), descriptor.Pointer(extentSize).Floor(l.getPageSize())
	e = extent{
		Start: start, End: start + size,
		state:     extentState(bits & (1<<l.classShift - 1) >> l.stateShift),
		isSlab:    bits&extentSlabFlag != 0,
		hasOffset: address != start,
		class:     int(uint8(bits >> l.classShift)),
		freeCount: int64(bits >> (l.classShift + 8) & (1<<(l.pageShift-2) - 1)), // A slab has at most one region per 8 bytes of a page.
	}
	if e.End <= e.Start || e.End > treeSpan || e.state > stateRetained {
		return e, false
	}
	return e, e.state != stateActive ||
		e.class < malloc.ClassCount && e.class == int(element>>elementClassShift) && e.isSlab == (element&elementSlabFlag != 0)
}

// hasValidSize reports whether the size of an active extent is possible for its
// class. In a build with other size classes it is false for most extents.
func (l layout) hasValidSize(e extent) bool {
	size, classSize := int64(e.Size()), malloc.GetClassSize(e.class)
	if e.isSlab {
		return e.class < l.getFirstLargeClass() && size%classSize == 0 && e.freeCount*classSize <= size
	}
	// Heap profiling gives a sampled small block an extent of its own. From 5.3.1 a large
	// block is rounded up to a page, not to its class.
	return e.class < l.getFirstLargeClass() || size > malloc.GetClassSize(e.class-1) && size <= classSize+int64(l.getPageSize())
}
