package glibc

import (
	"context"
	"slices"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
)

// The offsets in struct malloc_chunk.
const (
	chunkPrevSize = 0
	chunkSize     = 8
	chunkLink     = 16
	// chunkStructSize is the size of the struct, the part of a free chunk that
	// malloc_trim does not release.
	chunkStructSize = 48

	chunkAlignment = 16
	minChunkSize   = 32
)

// The flags in the low bits of a chunk's size.
const (
	prevInUse  = 1
	isMmapped  = 2
	chunkFlags = 7
)

const windowSize = 32 << 10

func decodeChunkSize(header proc.Struct) int { return int(header.Uint64(chunkSize) &^ chunkFlags) }

func (a *allocator) IsBlock(block proc.Range) bool {
	header, err := proc.ReadStruct(a.process, block.Start.Add(-chunkLink), chunkLink)
	slack := decodeChunkSize(header) - block.Size()
	return err == nil && slack > 0 && slack < block.Size()/8
}

// A blockCounter builds the histogram of used chunks.
type blockCounter struct {
	malloc.Histogram
	isExcluded func(proc.Address) bool
}

func (c *blockCounter) addChunk(chunk proc.Address, size int64) {
	// An excluded block starts at a page boundary, which saves most calls.
	if block := chunk.Add(chunkLink); block%proc.MinPageSize != 0 || !c.isExcluded(block) {
		c.AddBlocks(malloc.FindClass(size), 1, size)
	}
}

// A heapWalker iterates over the chunks of one heap.
type heapWalker struct {
	heap
	memory proc.Memory
	pages  proc.PageMap
	// fastbinChunks lists the fastbin chunks that have not been visited yet.
	fastbinChunks []proc.Address

	// buffer contains a copy of the memory in window.
	buffer proc.Struct
	window proc.Range

	usage  malloc.Totals
	blocks *blockCounter
	// freeRunStart is the start of the run of free chunks that precedes the current
	// chunk, or 0.
	freeRunStart proc.Address
}

// walkHeap returns the usage of h, and adds its used chunks to blocks. If the chunk
// sequence is inconsistent because of a concurrent change, or ctx is done, the
// remainder counts as Unwalked.
func walkHeap(ctx context.Context, memory proc.Memory, h heap, pages proc.PageMap, fast []proc.Address, blocks *blockCounter) malloc.Totals {
	first, _ := slices.BinarySearch(fast, h.Start)
	w := heapWalker{heap: h, memory: memory, pages: pages, fastbinChunks: fast[first:], blocks: blocks, buffer: make(proc.Struct, windowSize)}
	reached, complete := w.walkChunks(ctx)
	rest := proc.Range{Start: reached, End: h.End}
	if complete && h.top != 0 {
		w.addFreeChunk(rest)
		reached = h.End
	}
	// malloc_trim does not release the top chunk of a non-main heap, or the chunks that
	// coalesce with it.
	if !complete || h.top == 0 || h.isMain {
		w.endFreeRun(reached)
	}
	if !complete {
		w.usage.Unwalked = pages.ResidentBytes(rest)
	}
	walked := proc.Range{Start: h.Start, End: reached}
	w.usage.Used = int64(walked.Size()) - w.usage.Free
	w.usage.UsedResident = pages.ResidentBytes(walked) - w.usage.FreeResident
	return w.usage
}

// walkChunks iterates up to the top chunk, or to the fencepost that terminates an
// older heap.
func (w *heapWalker) walkChunks(ctx context.Context) (reached proc.Address, complete bool) {
	chunk := w.Start
	_, size, ok := w.readHeader(ctx, chunk)
	for ok {
		size &^= chunkFlags
		next := chunk + proc.Address(size)
		if w.top != 0 && (chunk >= w.top || next == w.End) || w.top == 0 && chunk.Add(chunkStructSize) >= w.End {
			return chunk, true
		}
		if size < minChunkSize || size%chunkAlignment != 0 || size >= uint64(w.End-chunk) {
			break
		}
		var prevSize, nextSize uint64
		prevSize, nextSize, ok = w.readHeader(ctx, next)
		binned := nextSize&prevInUse == 0
		if !ok || binned && prevSize != size {
			break
		}
		for len(w.fastbinChunks) > 0 && w.fastbinChunks[0] < chunk {
			w.fastbinChunks = w.fastbinChunks[1:]
		}
		if binned || len(w.fastbinChunks) > 0 && w.fastbinChunks[0] == chunk {
			w.addFreeChunk(proc.Range{Start: chunk, End: next})
		} else {
			w.endFreeRun(chunk)
			w.blocks.addChunk(chunk, int64(size))
		}
		chunk, size = next, nextSize
	}
	return chunk, false
}

// readHeader returns the first two words of chunk. It reads ahead through resident
// pages only.
func (w *heapWalker) readHeader(ctx context.Context, chunk proc.Address) (prevSize, size uint64, ok bool) {
	if !w.window.Contains(chunk) {
		start := chunk.Floor(proc.MinPageSize)
		w.window = proc.Range{Start: start, End: start}
		for w.window.Size() < windowSize && w.pages.IsPresent(w.window.End) {
			w.window.End = w.window.End.Add(proc.MinPageSize)
		}
		if ctx.Err() != nil || w.window.Size() == 0 || w.memory.Read(w.buffer[:w.window.Size()], start) != nil {
			w.window = proc.Range{} // w.buffer is stale.
			return 0, 0, false
		}
	}
	header := w.buffer[chunk-w.window.Start:]
	return header.Uint64(chunkPrevSize), header.Uint64(chunkSize), true
}

func (w *heapWalker) addFreeChunk(chunk proc.Range) {
	w.usage.Free += int64(chunk.Size())
	w.usage.FreeResident += w.pages.ResidentBytes(chunk)
	if w.freeRunStart == 0 {
		w.freeRunStart = chunk.Start
	}
}

// endFreeRun adds to Trimmable the bytes that malloc_trim would release after
// coalescing the free chunks before end.
func (w *heapWalker) endFreeRun(end proc.Address) {
	if w.freeRunStart != 0 {
		w.usage.Trimmable += w.pages.ReleasableBytes(proc.Range{Start: w.freeRunStart.Add(chunkStructSize), End: end})
		w.freeRunStart = 0
	}
}
