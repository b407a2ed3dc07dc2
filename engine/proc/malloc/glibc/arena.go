package glibc

import (
	"cmp"
	"context"
	"slices"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
)

// The offsets in struct malloc_state that do not depend on the version.
const (
	arenaFlags    = 4 // 4 bytes
	arenaFastbins = 16

	// noncontiguousFlag is set in a main arena that has allocated memory with mmap.
	noncontiguousFlag = 2
)

// A layout describes the structures that differ between versions.
type layout struct {
	// The offsets in struct malloc_state, and its size. lastBin is an unused bin, whose
	// list head points to itself.
	topOffset, lastBinOffset, nextOffset, systemMemOffset, arenaSize int
	fastbinCount                                                     int
	// mappedChunkOverhead is the size of an mmapped chunk's mapping less its size field.
	mappedChunkOverhead uint64
}

var layouts = []*layout{
	// 2.27 to 2.42
	{topOffset: 96, lastBinOffset: 2128, nextOffset: 2160, systemMemOffset: 2184, arenaSize: 2200, fastbinCount: 10},
	// 2.43
	{topOffset: 8, lastBinOffset: 2040, nextOffset: 2072, systemMemOffset: 2096, arenaSize: 2112, mappedChunkOverhead: 16},
}

// The offsets in struct heap_info, the header of each heap of a non-main arena.
const (
	heapArena = 0
	heapPrev  = 8
	heapSize  = 16

	heapAlignment    = 64 << 20
	minHeapAlignment = 8 << 20
)

// heapAlignments lists the values of HEAP_MAX_SIZE. With the tunable
// glibc.malloc.hugetlb at 2 or more it is four huge pages, of 2 MiB or 1 GiB.
var heapAlignments = []int{heapAlignment, minHeapAlignment, 4 << 30}

// A list that exceeds these limits is treated as corrupt.
const (
	maxArenas = 4096
	maxHeaps  = 1 << 14
	// maxCachedPages limits the memory used to traverse fastbins.
	maxCachedPages = 1 << 15
	// maxDataSize limits the search for the main arena, which is an initialized variable.
	maxDataSize = 1 << 20
)

// An arena is a copy of a struct malloc_state.
type arena struct {
	proc.Struct
	*layout
	addr   proc.Address
	isMain bool
	// segments contains the address ranges of a noncontiguous main arena.
	segments []proc.Range
}

// A heap is a contiguous sequence of chunks.
type heap struct {
	proc.Range
	// top is the address of the top chunk in an arena's newest heap, and 0 in older
	// heaps.
	top    proc.Address
	isMain bool
}

func (a arena) getTop() proc.Address { return a.Pointer(a.topOffset) }

// getSystemBytes returns the size of the memory that the arena has obtained.
func (a arena) getSystemBytes() int64 { return a.Int64(a.systemMemOffset) }

// findArenas returns the main arena followed by the other arenas. The main arena
// has no symbol, but nothing else in the variables of libc matches its layout.
func findArenas(memory proc.Memory, libc *proc.Image) []arena {
	for _, segment := range libc.ListWritableSegments() {
		data, err := proc.ReadStruct(memory, segment.Start, min(segment.Size(), maxDataSize))
		if err != nil {
			continue
		}
		for _, l := range layouts {
			for offset := 0; offset+l.arenaSize <= len(data); offset += 8 {
				main := arena{Struct: data[offset:][:l.arenaSize], layout: l, addr: segment.Start.Add(offset), isMain: true}
				if arenas := readArenaList(memory, main); arenas != nil {
					arenas[0].Struct = slices.Clone(main.Struct) // It would retain the whole segment.
					return arenas
				}
			}
		}
	}
	return nil
}

// readArenaList returns the circular list of arenas that starts at first, or nil if
// it is invalid.
func readArenaList(memory proc.Memory, first arena) (arenas []arena) {
	for a := first; len(arenas) < maxArenas; {
		if a.Pointer(a.lastBinOffset) != a.addr.Add(a.lastBinOffset-chunkLink) || a.getSystemBytes() <= 0 {
			return nil
		}
		arenas = append(arenas, a)
		next := a.Pointer(a.nextOffset)
		if next == first.addr {
			return arenas
		}
		a = arena{layout: a.layout, addr: next}
		if a.reload(memory) != nil {
			return nil
		}
	}
	return nil
}

// reload replaces the copy of the struct with its current contents.
func (a *arena) reload(memory proc.Memory) (err error) {
	a.Struct, err = proc.ReadStruct(memory, a.addr, a.arenaSize)
	return err
}

// listHeaps returns the arena's heaps, newest first, up to the first invalid
// header.
func (a arena) listHeaps(memory proc.Memory, maps []proc.Mapping) (heaps []heap) {
	top := a.getTop()
	if a.isNoncontiguousMain() {
		return a.getSegmentHeaps()
	}
	if a.isMain {
		// The main heap ends at the program break. If the top chunk has just moved, the
		// whole brk region is used instead.
		var brk proc.Range
		for _, m := range maps {
			if m.Path == "[heap]" {
				brk = proc.Range{Start: cmp.Or(brk.Start, m.Start), End: m.End}
			}
		}
		header, err := proc.ReadStruct(memory, top, chunkLink)
		end := top.Add(decodeChunkSize(header))
		if start := end.Add(-int(a.getSystemBytes())); err == nil && brk.Contains(start) && start <= top && end%proc.MinPageSize == 0 {
			brk = proc.Range{Start: start.Ceil(chunkAlignment), End: end}
		}
		return []heap{{Range: brk, top: top, isMain: true}}
	}

	for _, alignment := range heapAlignments {
		if heaps = a.listThreadHeaps(memory, alignment); len(heaps) > 0 {
			break
		}
	}
	return heaps
}

// listThreadHeaps traverses the heap_info list of a thread's arena. It returns nil
// if the heaps' alignment differs from alignment.
func (a arena) listThreadHeaps(memory proc.Memory, alignment int) (heaps []heap) {
	top, headerSize := a.getTop(), int(a.addr%proc.MinPageSize)
	for at := top.Floor(alignment); at != 0 && len(heaps) < maxHeaps; top = 0 {
		info, err := proc.ReadStruct(memory, at, heapSize+8)
		size := info.Int64(heapSize)
		if err != nil || info.Pointer(heapArena) != a.addr || size > int64(alignment) || size < proc.MinPageSize || top >= at.Add(int(size)) {
			break
		}
		start := at.Add(headerSize)
		if start == a.addr {
			start = start.Add(a.arenaSize).Ceil(chunkAlignment)
		}
		heaps = append(heaps, heap{Start: start, End: at.Add(int(size)), top: top})
		at = info.Pointer(heapPrev)
	}
	return heaps
}

// listFastbinChunks returns the sorted addresses of the chunks in the arena's
// fastbins. They are free but marked as in use. A concurrently modified list is
// truncated.
func (a arena) listFastbinChunks(ctx context.Context, memory proc.Memory, heaps []heap) (chunks []proc.Address) {
	inHeap := func(chunk proc.Address) bool {
		return chunk%chunkAlignment == 0 && slices.ContainsFunc(heaps, func(h heap) bool { return h.Contains(chunk) })
	}
	cache := malloc.NewWordCache(memory, maxCachedPages)
	for bin := range a.fastbinCount {
		size := minChunkSize + bin*chunkAlignment
		first := len(chunks)
		limit := first + int(a.getSystemBytes())/size
		for chunk := a.Pointer(arenaFastbins + 8*bin); inHeap(chunk) && len(chunks) < limit && ctx.Err() == nil; {
			if int(cache.ReadWord(chunk.Add(chunkSize))&^chunkFlags) != size {
				break
			}
			// Pages that were cached at different times can form a cycle. In one, the chunk
			// at some index 2i+1 equals that at index i.
			if count := len(chunks) - first; count > 0 && chunks[first+count/2] == chunk {
				break
			}
			chunks = append(chunks, chunk)
			// Since glibc 2.32, safe-linking XORs a link with its own shifted address.
			link := chunk.Add(chunkLink)
			if chunk = cache.ReadWord(link); !inHeap(chunk) {
				chunk ^= link >> 12
			}
		}
	}
	slices.Sort(chunks)
	return slices.Compact(chunks)
}
