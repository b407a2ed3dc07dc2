// Package jemalloc measures the heap of jemalloc 5.2 or 5.3 in another process. It
// needs neither symbols nor jemalloc's statistics.
//
// jemalloc registers the first and last page of every extent, used or free, in a
// two-level radix tree whose root is in the library's BSS. The root is found by
// looking up a known block under each possible position, layout and page size. A
// walk of the leaves then visits all extents in address order. Blocks in a thread cache count as
// used, as in stats.allocated.
package jemalloc

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
)

// maxBSSSize limits the search for the root in an image that is not known to contain
// jemalloc.
const maxBSSSize = 256 << 20

// An allocator implements [malloc.Allocator].
type allocator struct {
	process *proc.Process
	layout
	root proc.Address
}

// Open finds the radix tree in image. block is the address of a live allocation.
// The error is [malloc.ErrUnknownLayout] if no tree contains block.
func Open(process *proc.Process, image *proc.Image, block proc.Address) (malloc.Allocator, error) {
	pages, err := process.OpenPageCounter()
	if err != nil {
		return nil, err
	}
	defer pages.Close()
	for _, pageShift := range pageShifts {
		if a, err := findRoot(process, pages, listLayouts(pageShift), image.BSS(), block); !errors.Is(err, malloc.ErrUnknownLayout) {
			return a, err
		}
	}
	return nil, malloc.ErrUnknownLayout
}

// findRoot searches bss for a tree that contains block. All of layouts have one page size.
func findRoot(process *proc.Process, pages *proc.PageCounter, layouts []layout, bss proc.Range, block proc.Address) (malloc.Allocator, error) {
	nodeSize, slotOffset := layouts[0].getNodeSize(), layouts[0].getSlotOffset(block)
	if bss.Size() < nodeSize || bss.Size() > maxBSSSize || block >= treeSpan {
		return nil, malloc.ErrUnknownLayout
	}
	// The whole root must fit in bss, which limits the position of block's slot.
	slots, err := readPointers(process, proc.Range{Start: bss.Start.Ceil(8).Add(slotOffset), End: bss.End.Floor(8).Add(slotOffset + 8 - nodeSize)})
	if err != nil {
		return nil, err
	}
	for _, slot := range slots {
		for _, l := range layouts {
			a := &allocator{process, l, slot.address.Add(-slotOffset)}
			// Among millions of unrelated pointers, one may pass the lookup by chance.
			if e, ok := a.lookUpActiveExtent(block); ok && e.Contains(block) && findBaseBlock(process, pages, slot.value) != 0 {
				return a, nil
			}
		}
	}
	return nil, malloc.ErrUnknownLayout
}

// A pointerSlot is a word in memory and its value.
type pointerSlot struct{ address, value proc.Address }

// readPointers returns the words in r that may be pointers to a leaf. It does not
// read pages that were never written.
func readPointers(process *proc.Process, r proc.Range) (slots []pointerSlot, err error) {
	if r.End <= r.Start {
		return nil, nil
	}
	pages, err := process.ReadPageMap(r)
	if err != nil {
		return nil, err
	}
	for run, state := range pages.Runs() {
		if state == proc.PageAbsent {
			continue
		}
		start := max(run.Start, r.Start)
		words, err := proc.ReadStruct(process, start, int(min(run.End, r.End)-start))
		if err != nil {
			return nil, err
		}
		for offset := 0; offset < len(words); offset += 8 {
			if value := words.Pointer(offset); value >= proc.MinPageSize && value < treeSpan && value%leafAlignment == 0 {
				slots = append(slots, pointerSlot{start.Add(offset), value})
			}
		}
	}
	return slots, nil
}

// lookUpActiveExtent returns the active extent that is registered for the page of
// address.
func (a *allocator) lookUpActiveExtent(address proc.Address) (e extent, ok bool) {
	leaf, err := proc.ReadPointer(a.process, a.root.Add(a.getSlotOffset(address)))
	if err != nil {
		return extent{}, false
	}
	element, err := proc.ReadPointer(a.process, a.getElementAddress(leaf, address))
	if err != nil {
		return extent{}, false
	}
	descriptor, err := proc.ReadStruct(a.process, a.getDescriptorAddress(element), extentHeaderSize)
	e, ok = a.decodeExtent(element, descriptor)
	return e, err == nil && ok && e.state == stateActive && a.hasValidSize(e)
}

func (a *allocator) IsBlock(block proc.Range) bool {
	e, ok := a.lookUpActiveExtent(block.Start)
	return ok && e.Contains(block.Start) && block.End <= e.End
}

func (a *allocator) Measure(ctx context.Context, maps []proc.Mapping, isExcluded func(proc.Address) bool) (*malloc.Usage, error) {
	slots, err := readPointers(a.process, proc.Range{Start: a.root, End: a.root.Add(a.getNodeSize())})
	if err != nil {
		return nil, err
	}
	pages, err := a.process.OpenPageCounter()
	if err != nil {
		return nil, err
	}
	defer pages.Close()

	w := newWalker(a.process, a.layout, pages, maps, isExcluded)
	for _, slot := range slots {
		w.addLeaf((slot.address-a.root)/8*proc.Address(a.getLeafSpan()), slot.value)
	}
	usage, err := w.walk(ctx)
	if err != nil {
		return nil, err
	}
	// Without a background thread, only calls of malloc and free purge dirty pages.
	trimmableInBackground := usage.Trimmable
	if trimmableInBackground > 0 && hasBackgroundThread(a.process.PID) {
		trimmableInBackground = 0
	}
	usage.Details = append(usage.Details, malloc.Detail{Key: "malloc_trim_background", Bytes: trimmableInBackground})
	return usage, nil
}

func hasBackgroundThread(pid int) bool {
	threads, _ := proc.ListThreads(pid) // A process that has exited has no threads.
	return slices.ContainsFunc(threads, func(tid int) bool {
		name, _ := os.ReadFile(proc.Path(pid, "task/"+strconv.Itoa(tid)+"/comm"))
		return string(name) == "jemalloc_bg_thd\n"
	})
}
