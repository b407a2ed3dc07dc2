package glibc

import (
	"context"
	"encoding/binary"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
)

const testHeapSize = 1 << 20

// A testHeap is a mapping in the test process into which a test writes chunks.
type testHeap struct {
	self  *proc.Process
	bytes []byte
	heap
	// blocks is the histogram of the last walk.
	blocks *blockCounter
}

func newTestHeap(tb testing.TB) *testHeap {
	tb.Helper()
	self, err := proc.Open(os.Getpid())
	if err != nil {
		tb.Fatal(err)
	}
	bytes, err := unix.Mmap(-1, 0, testHeapSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_POPULATE)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _, _ = unix.Munmap(bytes), self.Close() })
	start := proc.Address(uintptr(unsafe.Pointer(&bytes[0])))
	return &testHeap{self: self, bytes: bytes, Start: start, End: start.Add(testHeapSize), isMain: true}
}

func (h *testHeap) measureUsage(ctx context.Context, tb rapid.TB, fast []proc.Address) malloc.Totals {
	pages, err := h.self.ReadPageMap(h.Range)
	if err != nil {
		tb.Fatal(err)
	}
	h.blocks = &blockCounter{isExcluded: func(proc.Address) bool { return false }}
	return walkHeap(ctx, h.self, h.heap, pages, fast, h.blocks)
}

func TestCancellationStopsScanOfHugeMapping(t *testing.T) {
	h, scannedPageCount := newTestHeap(t), 0
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	huge := proc.Mapping{Start: 1 << 44, End: 1<<44 + 1<<36, Perms: "rw-p"}
	m := measurement{process: h.self, maps: []proc.Mapping{huge}}
	err := m.addAllMappedChunks(ctx, layouts[0], func(proc.Address) bool {
		scannedPageCount++
		cancel()
		return false
	})
	if err != nil || scannedPageCount > 1 {
		t.Errorf("scanned %d pages despite cancellation, expected at most 1: %v", scannedPageCount, err)
	}
}

func TestCyclicFastbinIsNotTraversedRepeatedly(t *testing.T) {
	const chunkCount, cycleStart = 100, 7
	h := newTestHeap(t)
	for i := range chunkCount {
		next := i + 1
		if next == chunkCount {
			next = cycleStart
		}
		binary.LittleEndian.PutUint64(h.bytes[i*minChunkSize+chunkSize:], minChunkSize)
		binary.LittleEndian.PutUint64(h.bytes[i*minChunkSize+chunkLink:], uint64(h.Start.Add(next*minChunkSize)))
	}
	a := arena{Struct: make(proc.Struct, layouts[0].arenaSize), layout: layouts[0]}
	binary.LittleEndian.PutUint64(a.Struct[arenaFastbins:], uint64(h.Start))
	binary.LittleEndian.PutUint64(a.Struct[a.systemMemOffset:], testHeapSize)
	// The capacity of the result includes the repeated chunks.
	if chunks := a.listFastbinChunks(t.Context(), h.self, []heap{h.heap}); len(chunks) != chunkCount || cap(chunks) > 10*chunkCount {
		t.Errorf("listed %d chunks with capacity %d, expected %d with at most %d", len(chunks), cap(chunks), chunkCount, 10*chunkCount)
	}
}

func TestWalkHeapMatchesReferenceBitmap(t *testing.T) {
	h := newTestHeap(t)
	rapid.Check(t, func(r *rapid.T) {
		var fast []proc.Address
		var expectedBlocks malloc.Histogram
		free := make([]bool, testHeapSize/chunkAlignment)
		offset, prevSize, flags := 0, 0, prevInUse
		writeChunk := func(size int, isFree bool) {
			binary.LittleEndian.PutUint64(h.bytes[offset:], uint64(prevSize))
			binary.LittleEndian.PutUint64(h.bytes[offset+chunkSize:], uint64(size|flags))
			for end := offset + size; offset < end; offset += chunkAlignment {
				free[offset/chunkAlignment] = isFree
			}
		}
		for _, units := range rapid.SliceOfN(rapid.IntRange(2, 1000), 0, 60).Draw(r, "sizes") {
			kind := rapid.SampledFrom([]string{"used", "binned", "fast"}).Draw(r, "kind")
			if kind == "fast" {
				fast = append(fast, h.Start.Add(offset))
			}
			if size := int64(units * chunkAlignment); kind == "used" {
				expectedBlocks.AddBlocks(malloc.FindClass(size), 1, size)
			}
			writeChunk(units*chunkAlignment, kind != "used")
			if prevSize, flags = units*chunkAlignment, prevInUse; kind == "binned" {
				flags = 0
			}
		}
		h.top = h.Start.Add(offset)
		writeChunk(testHeapSize-offset, true)

		var expected malloc.Totals
		run := 0 // length in bytes of the current free run
		for i, isFree := range free {
			if run += chunkAlignment; isFree {
				expected.Free += chunkAlignment
			} else {
				run = 0
			}
			if (i+1)*chunkAlignment%proc.MinPageSize == 0 && run >= proc.MinPageSize+chunkStructSize {
				expected.Trimmable += proc.MinPageSize
			}
		}
		expected.Used = testHeapSize - expected.Free
		expected.UsedResident, expected.FreeResident = expected.Used, expected.Free
		if got := h.measureUsage(t.Context(), r, fast); got != expected {
			r.Fatalf("got %+v, expected %+v", got, expected)
		}
		if h.blocks.Histogram != expectedBlocks {
			r.Fatalf("the histogram is %v, expected %v", h.blocks.Histogram, expectedBlocks)
		}
	})
}

func TestCancelledWalkCountsHeapAsUnwalked(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if got := newTestHeap(t).measureUsage(ctx, t, nil); got != (malloc.Totals{Unwalked: testHeapSize}) {
		t.Errorf("got %+v", got)
	}
}

// The headers are those of malloc(2000000) in glibc 2.36 and 2.43.
func TestMappedChunkSizeDependsOnLayout(t *testing.T) {
	t.Parallel()
	for headerIndex, sizeField := range []uint64{0x1e9002, 0x1e8ff2} {
		header := binary.LittleEndian.AppendUint64(make([]byte, chunkSize), sizeField)
		for layoutIndex, l := range layouts {
			expected := uint64(0)
			if layoutIndex == headerIndex {
				expected = 0x1e9000
			}
			if got := l.decodeMappedSize(header); got != expected {
				t.Errorf("layout %d decodes the size field %#x as %#x, expected %#x", layoutIndex, sizeField, got, expected)
			}
		}
	}
}

func FuzzWalk(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 0, 0, 0, 0, 0x21, 0, 0, 0, 0, 0, 0, 0}, uint16(64))
	f.Add([]byte{0xff}, uint16(0))
	h := newTestHeap(f)
	f.Fuzz(func(t *testing.T, content []byte, top uint16) {
		clear(h.bytes)
		copy(h.bytes, content)
		if h.top = 0; top != 0 {
			h.top = h.Start.Add(int(top) * chunkAlignment)
		}
		got := h.measureUsage(t.Context(), t, nil)
		if sum := got.UsedResident + got.FreeResident + got.Unwalked; sum > testHeapSize || sum < testHeapSize-chunkStructSize || got.Used < 0 {
			t.Errorf("usage %+v does not sum to testHeapSize", got)
		}
	})
}
