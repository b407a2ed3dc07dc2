package jemalloc

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
)

const (
	testHeapSize   = 4 << 20
	descriptorSize = 128
)

var defaultLayout = listLayouts(12)[0]

// A testHeap is a mapping in the test process with a resident heap, one leaf and the
// descriptors of the extents that a test adds.
type testHeap struct {
	layout
	self  *proc.Process
	bytes []byte
	// start is the address of bytes.
	start, leaf, descriptors proc.Address
	heap                     proc.Range
	// cursor is the end of the last extent.
	cursor proc.Address
	// excluded is the address of the only excluded block, or 0.
	excluded proc.Address
}

func newTestHeap(tb testing.TB) *testHeap {
	tb.Helper()
	self, err := proc.Open(os.Getpid())
	if err != nil {
		tb.Fatal(err)
	}
	bytes, err := unix.Mmap(-1, 0, 3*testHeapSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_POPULATE)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _, _ = unix.Munmap(bytes), self.Close() })
	h := &testHeap{self: self, bytes: bytes, start: proc.Address(uintptr(unsafe.Pointer(&bytes[0])))}
	h.leaf, h.descriptors = h.start, h.start.Add(defaultLayout.getNodeSize())
	// The alignment keeps the heap within the span of one leaf.
	h.heap.Start = h.start.Add(testHeapSize).Ceil(testHeapSize)
	h.heap.End = h.heap.Start.Add(testHeapSize)
	h.reset(defaultLayout)
	return h
}

func (h *testHeap) reset(l layout) {
	h.layout, h.cursor = l, h.heap.Start
	clear(h.bytes[h.getElementAddress(h.leaf, h.heap.Start)-h.start:][:testHeapSize/l.getPageSize()*8])
}

func (h *testHeap) writeWord(address proc.Address, value uint64) {
	binary.LittleEndian.PutUint64(h.bytes[address-h.start:], value)
}

// addExtent registers an extent of size bytes, and returns its descriptor.
func (h *testHeap) addExtent(state extentState, class int, size, freeCount int64) proc.Address {
	descriptor := h.descriptors + (h.cursor-h.heap.Start)/proc.MinPageSize*descriptorSize
	bits := uint64(state)<<h.stateShift | uint64(class)<<h.classShift | uint64(freeCount)<<(h.classShift+8)
	element := uint64(descriptor) | uint64(class)<<elementClassShift
	if class < h.getFirstLargeClass() {
		bits, element = bits|extentSlabFlag, element|elementSlabFlag
	}
	h.writeWord(descriptor+extentBits, bits)
	h.writeWord(descriptor+extentAddress, uint64(h.cursor))
	h.writeWord(descriptor+extentSize, uint64(size))
	h.writeWord(h.getElementAddress(h.leaf, h.cursor), element)
	h.cursor = h.cursor.Add(int(size))
	h.writeWord(h.getElementAddress(h.leaf, h.cursor.Add(-h.getPageSize())), element)
	return descriptor
}

func (h *testHeap) measureUsage(ctx context.Context, tb rapid.TB) (*malloc.Usage, error) {
	pages, err := h.self.OpenPageCounter()
	if err != nil {
		tb.Fatal(err)
	}
	defer pages.Close()
	w := newWalker(h.self, h.layout, pages, []proc.Mapping{{Range: h.heap, Perms: "rw-p"}}, func(block proc.Address) bool { return block == h.excluded })
	w.leaves[h.heap.Start.Floor(h.getLeafSpan())] = h.leaf
	w.walkPages(ctx, h.leaf, h.heap)
	return w.buildUsage()
}

func TestWalkMatchesGeneratedExtents(t *testing.T) {
	t.Parallel()
	h := newTestHeap(t)
	rapid.Check(t, func(r *rapid.T) {
		h.reset(rapid.SampledFrom(listLayouts(rapid.SampledFrom(pageShifts).Draw(r, "pageShift"))).Draw(r, "layout"))
		pageSize := int64(h.getPageSize())
		padding := rapid.SampledFrom([]int64{0, pageSize}).Draw(r, "padding")
		var expected malloc.Usage
		for _, class := range rapid.SliceOfN(rapid.IntRange(0, h.getFirstLargeClass()+12), 0, 30).Draw(r, "classes") {
			classSize := malloc.GetClassSize(class)
			if int64(h.heap.End-h.cursor) < max(classSize, 32*pageSize)+pageSize {
				break
			}
			switch state := extentState(rapid.IntRange(0, int(stateMuzzy)).Draw(r, "state")); {
			case state != stateActive:
				size := int64(1+class/2) * pageSize
				h.addExtent(state, malloc.ClassCount, size, 0)
				expected.Add(malloc.Totals{Free: size, FreeResident: size, Trimmable: size})
			case class >= h.getFirstLargeClass():
				h.addExtent(state, class, classSize+padding, 0)
				expected.Add(malloc.Totals{Used: classSize, UsedResident: classSize + padding})
				expected.Histogram.AddBlocks(class, 1, classSize)
			default:
				size := pageSize
				for size%classSize != 0 {
					size += pageSize
				}
				freeCount := rapid.Int64Range(0, size/classSize).Draw(r, "freeCount")
				h.addExtent(state, class, size, freeCount)
				free := freeCount * classSize
				expected.Add(malloc.Totals{Used: size - free, UsedResident: size - free, Free: free, FreeResident: free})
				expected.Histogram.AddBlocks(class, size/classSize-freeCount, classSize)
			}
		}
		got, err := h.measureUsage(t.Context(), r)
		if err != nil || got.Totals != expected.Totals || got.Histogram != expected.Histogram {
			r.Fatalf("got %+v and error %v, expected %+v", got, err, expected)
		}
	})
}

func TestExcludedBlockInASlabIsNotInTheHistogram(t *testing.T) {
	t.Parallel()
	const blockSize = 16 << 10
	h, class := newTestHeap(t), malloc.FindClass(blockSize)
	h.reset(listLayouts(16)[0])
	h.addExtent(stateActive, class, 4*blockSize, 1)
	h.excluded = h.heap.Start.Add(blockSize)
	if got, err := h.measureUsage(t.Context(), t); err != nil || got.Used != 3*blockSize || got.Histogram[class].Count != 2 {
		t.Errorf("got %+v and error %v, expected three used blocks and two in the histogram", got, err)
	}
}

func TestUnreadableExtentCountsAsUnwalked(t *testing.T) {
	t.Parallel()
	h := newTestHeap(t)
	const size = 32 << 10
	class := malloc.FindClass(size)
	h.addExtent(stateActive, class, size, 0)
	// The descriptor has been reused for an extent at another address.
	h.writeWord(h.addExtent(stateActive, class, size, 0)+extentAddress, uint64(h.heap.End))
	h.addExtent(stateActive, class, size, 0)
	got, err := h.measureUsage(t.Context(), t)
	if expected := (malloc.Totals{Used: 2 * size, UsedResident: 2 * size, Unwalked: size}); err != nil || got.Totals != expected {
		t.Errorf("got %+v and error %v, expected %+v", got, err, expected)
	}
}

func TestCancelledWalkCountsHeapAsUnwalked(t *testing.T) {
	t.Parallel()
	h := newTestHeap(t)
	h.addExtent(stateDirty, malloc.ClassCount, testHeapSize, 0)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if got, err := h.measureUsage(ctx, t); err != nil || got.Totals != (malloc.Totals{Unwalked: testHeapSize}) {
		t.Errorf("got %+v and error %v", got, err)
	}
}

func TestBuildWithOtherSizeClassesIsRefused(t *testing.T) {
	t.Parallel()
	h := newTestHeap(t)
	// With a quantum of 8 bytes, class N has 8*(N+1) bytes up to 64.
	for class, pageCount := range []int64{1, 1, 3, 1, 5, 3, 7, 1} {
		h.addExtent(stateActive, class, pageCount*proc.MinPageSize, 0)
	}
	if got, err := h.measureUsage(t.Context(), t); !errors.Is(err, malloc.ErrUnknownLayout) {
		t.Errorf("got %+v and error %v, expected ErrUnknownLayout", got, err)
	}
}

func FuzzWalk(f *testing.F) {
	f.Add(uint64(0), int64(0), uint64(proc.MinPageSize), uint16(0))
	f.Add(uint64(40<<20|1<<17), int64(-proc.MinPageSize), uint64(1<<40), uint16(40))
	h := newTestHeap(f)
	f.Fuzz(func(t *testing.T, bits uint64, offset int64, size uint64, elementClass uint16) {
		h.reset(defaultLayout)
		descriptor := h.addExtent(stateActive, h.getFirstLargeClass(), 16<<10, 0)
		h.addExtent(stateDirty, malloc.ClassCount, testHeapSize-16<<10, 0)
		h.writeWord(descriptor+extentBits, bits)
		h.writeWord(descriptor+extentAddress, uint64(h.heap.Start.Add(int(offset))))
		h.writeWord(descriptor+extentSize, size)
		h.writeWord(h.getElementAddress(h.leaf, h.heap.Start), uint64(descriptor)|uint64(elementClass)<<elementClassShift|bits>>63)
		got, err := h.measureUsage(t.Context(), t)
		if err == nil && (got.UsedResident+got.FreeResident+got.Unwalked != testHeapSize || got.Used < 0 || got.Free < 0) {
			t.Errorf("usage %+v does not sum to testHeapSize", got.Totals)
		}
	})
}
