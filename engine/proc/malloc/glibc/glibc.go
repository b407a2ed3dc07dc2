// Package glibc measures the heaps of glibc's malloc, 2.27 to 2.43, in another
// process.
//
// It finds the main arena by its layout, follows the circular arena list to the
// heaps, and walks the chunks of each heap. Chunks allocated with mmap are in no
// list and are identified by their headers. Chunks in a tcache count as used, as in
// mallinfo2: Used is its uordblks plus hblkhd, and Free is its fordblks.
package glibc

import (
	"context"
	"errors"
	"slices"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
)

// maxWalkAttempts is the maximum number of walks of a concurrently modified heap.
const maxWalkAttempts = 3

var errTornArenaList = errors.New("the list of arenas changed while it was read")

// An allocator implements [malloc.Allocator].
type allocator struct {
	process *proc.Process
	// mainArena is never reloaded in place, so that walks may run concurrently.
	mainArena arena
}

// Open finds the main arena in libc. block is the address of a live allocation. The
// error is [malloc.ErrUnknownLayout] if there is no arena, or if block belongs to
// another allocator.
func Open(process *proc.Process, maps []proc.Mapping, libc *proc.Image, block proc.Address) (malloc.Allocator, error) {
	arenas := findArenas(process, libc)
	containsBlock := func(a arena) bool {
		// The search for the segments of a noncontiguous arena would take too long.
		return a.isNoncontiguousMain() || slices.ContainsFunc(a.listHeaps(process, maps), func(h heap) bool { return h.Contains(block) })
	}
	if arenas == nil || !slices.ContainsFunc(arenas, containsBlock) && !arenas[0].isMappedBlock(process, block) {
		return nil, malloc.ErrUnknownLayout
	}
	return &allocator{process, arenas[0]}, nil
}

// A measurement is the state of one call of Measure.
type measurement struct {
	process    *proc.Process
	maps       []proc.Mapping
	isExcluded func(proc.Address) bool
	usage      malloc.Usage
}

func (a *allocator) Measure(ctx context.Context, maps []proc.Mapping, isExcluded func(proc.Address) bool) (*malloc.Usage, error) {
	main := a.mainArena
	if err := main.reload(a.process); err != nil {
		return nil, err
	}
	arenas := readArenaList(a.process, main)
	if arenas == nil {
		return nil, errTornArenaList
	}
	threadHeaps := map[proc.Address]bool{}
	for _, threadArena := range arenas[1:] {
		for _, h := range threadArena.listHeaps(a.process, maps) {
			for at := h.Start.Floor(minHeapAlignment); at < h.End; at = at.Add(minHeapAlignment) {
				threadHeaps[at] = true
			}
		}
	}
	isOutsideMainArena := func(page proc.Address) bool { return threadHeaps[page.Floor(minHeapAlignment)] || isExcluded(page) }
	mainArena := &arenas[0]
	if err := mainArena.findSegments(ctx, a.process, maps, isOutsideMainArena); err != nil {
		return nil, err
	}
	m := &measurement{process: a.process, maps: maps, isExcluded: isExcluded}
	skip := func(page proc.Address) bool { return isOutsideMainArena(page) || mainArena.isInSegment(page) }
	if err := m.addAllMappedChunks(ctx, main.layout, skip); err != nil {
		return nil, err
	}

	// MALLOC_ARENA_MAX=2 would leave the main arena and one thread arena, which is
	// assumed to be the one with the most free memory.
	var freeInExtraArenas, maxThreadFree int64
	for _, next := range arenas {
		totals, err := m.addArena(ctx, next)
		if err != nil {
			return nil, err
		}
		if !next.isMain {
			freeInExtraArenas += min(maxThreadFree, totals.FreeResident)
			maxThreadFree = max(maxThreadFree, totals.FreeResident)
		}
	}
	m.usage.Details = []malloc.Detail{{Key: "malloc_free_extra_arenas", Bytes: freeInExtraArenas}}
	return &m.usage, nil
}

// addArena walks a up to maxWalkAttempts times, and adds and returns the result with
// the lowest Unwalked.
func (m *measurement) addArena(ctx context.Context, a arena) (best malloc.Totals, err error) {
	var bestBlocks *blockCounter
	var heaps []heap
	for attempt := range maxWalkAttempts {
		if err := a.reload(m.process); err != nil {
			return best, err
		}
		heaps = a.listHeaps(m.process, m.maps)
		fast := a.listFastbinChunks(ctx, m.process, heaps)
		totals, blocks := malloc.Totals{Unwalked: a.countMissingBytes()}, &blockCounter{isExcluded: m.isExcluded}
		for _, h := range heaps {
			pages, err := m.process.ReadPageMap(h.Range)
			if err != nil {
				return best, err
			}
			totals.Add(walkHeap(ctx, m.process, h, pages, fast, blocks))
		}
		if attempt == 0 || totals.Unwalked < best.Unwalked {
			best, bestBlocks = totals, blocks
		}
		if best.Unwalked <= (best.UsedResident+best.FreeResident)/100 || ctx.Err() != nil {
			break
		}
	}
	m.usage.Add(best)
	m.usage.Histogram.Merge(&bestBlocks.Histogram)
	for _, h := range heaps {
		m.usage.Ranges = append(m.usage.Ranges, h.Range)
	}
	return best, nil
}
