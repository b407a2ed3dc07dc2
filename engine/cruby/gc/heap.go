package gc

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"iter"
	"slices"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// Adjacent heap_page structs are read in one call. Reading a gap smaller than a
// memory page costs less than another call, and such a gap cannot contain a
// non-resident page.
const (
	maxBatchGap   = proc.MinPageSize / 2
	maxBatchBytes = 64 << 10
)

// A heapPage is the cached state of one heap_page.
type heapPage struct {
	address proc.Address
	// next is the following page in the pool's list, which is in sweep order.
	next proc.Address
	// visitEpoch is the value of HeapReader.visitEpoch when the page was last listed.
	visitEpoch int64
	// hash is the hash of the struct from which bitmaps was decoded.
	hash uint64
	// bitmaps is the page decoded from its struct, or nil if it is empty and in no
	// pool.
	bitmaps *snapshot.Page
	pageSummary
	body       pageBody
	classState pageClassState
}

// A pageSummary duplicates the fields of bitmaps that loops over all pages use,
// which avoids one cache miss per page.
type pageSummary struct {
	start               snapshot.Address
	slotSize, slotCount uint16
	tombFlag            snapshot.PageFlags
}

// A HeapReader reads the pages of a heap for successive frames. It decodes only
// changed pages, and shares the others with the previous frame.
type HeapReader struct {
	collector *Collector
	partition PartitionFunc
	seed      maphash.Seed
	// sortedPages is the last copy of Ruby's page array. byBody has the same order, and
	// byStruct is sorted by struct address.
	sortedPages      proc.Struct
	byBody, byStruct []*heapPage
	byAddress        map[proc.Address]*heapPage
	// pagesByPool contains the pages of each pool in display order.
	pagesByPool map[int][]*heapPage
	// BitmapSample is the sample taken before the bitmaps were last read, or nil if
	// that read failed.
	BitmapSample *Sample
	// visitEpoch is incremented by each call of listPages.
	visitEpoch int64
	// nextBodyIndex is the index in byBody at which ReadBodies resumes.
	nextBodyIndex int
	// Cumulative counts of the structs and body bytes read.
	StructCount, BodyBytes int64
}

// A PartitionFunc calls read, possibly concurrently, for disjoint index ranges that
// cover 0 to pageCount, and returns the first error.
type PartitionFunc func(pageCount int, read func(start, end int) error) error

// NewHeapReader returns a reader of the pages of collector. If partition is nil,
// it reads them sequentially.
func NewHeapReader(collector *Collector, partition PartitionFunc) *HeapReader {
	if partition == nil {
		partition = func(pageCount int, read func(start, end int) error) error { return read(0, pageCount) }
	}
	return &HeapReader{collector: collector, partition: partition, seed: maphash.MakeSeed()}
}

// Pages yields the pages that are in a pool, in address order, as of the last
// [HeapReader.ReadBitmaps].
func (h *HeapReader) Pages() iter.Seq[*snapshot.Page] {
	return func(yield func(*snapshot.Page) bool) {
		for _, page := range h.byBody {
			if page.bitmaps != nil && !yield(page.bitmaps) {
				return
			}
		}
	}
}

// InvalidatePages clears the page cache, so that the next ReadBitmaps decodes every
// page.
func (h *HeapReader) InvalidatePages() {
	for _, page := range h.byBody {
		*page = heapPage{address: page.address}
	}
}

// HasBitmapsFor reports whether the bitmaps were last read at a sample equal to s.
func (h *HeapReader) HasBitmapsFor(s *Sample) bool {
	return h.BitmapSample != nil && h.BitmapSample.Equal(s)
}

// ReadBitmaps updates every page from its heap_page struct.
func (h *HeapReader) ReadBitmaps(s *Sample) error {
	h.BitmapSample = nil
	if err := h.readIndex(s); err != nil {
		return err
	}
	h.StructCount += s.PageCount
	err := h.partition(len(h.byStruct), func(start, end int) error {
		return h.readStructs(h.byStruct[start:end], s.IsIncremental())
	})
	if err != nil {
		return err
	}
	var last snapshot.Address
	for _, page := range h.byBody {
		if page.bitmaps == nil {
			continue
		}
		if page.start <= last {
			return NewTornError("page %v is out of order", page.start)
		}
		last = page.start
	}
	h.BitmapSample = s
	return nil
}

func (h *HeapReader) readIndex(s *Sample) error {
	sorted, err := proc.ReadStruct(h.collector, s.sortedPages, 8*int(s.PageCount))
	if err != nil || bytes.Equal(sorted, h.sortedPages) {
		return err
	}
	byBody, byAddress := make([]*heapPage, s.PageCount), make(map[proc.Address]*heapPage, s.PageCount)
	for i := range byBody {
		address := sorted.Pointer(8 * i)
		page := h.byAddress[address]
		if page == nil {
			page = &heapPage{address: address}
		}
		byBody[i], byAddress[address] = page, page
	}
	if len(byAddress) != len(byBody) {
		return NewTornError("a page is listed twice")
	}
	h.sortedPages, h.byBody, h.byAddress, h.byStruct = sorted, byBody, byAddress, slices.Clone(byBody)
	slices.SortFunc(h.byStruct, func(a, b *heapPage) int { return cmp.Compare(a.address, b.address) })
	return nil
}

func (h *HeapReader) readStructs(pages []*heapPage, incremental bool) error {
	size := h.collector.Layout.Page.Size
	buffer := make(proc.Struct, maxBatchBytes)
	for len(pages) > 0 {
		first, n := pages[0].address, 1
		for n < len(pages) && pages[n].address-pages[n-1].address <= proc.Address(size+maxBatchGap) &&
			pages[n].address.Add(size)-first <= maxBatchBytes {
			n++
		}
		batch := buffer[:pages[n-1].address.Add(size)-first]
		if err := h.collector.Read(batch, first); err != nil {
			return err
		}
		for _, page := range pages[:n] {
			if err := h.updatePage(page, batch[page.address-first:][:size], incremental); err != nil {
				return err
			}
		}
		pages = pages[n:]
	}
	return nil
}

func (h *HeapReader) updatePage(page *heapPage, raw proc.Struct, incremental bool) error {
	node := h.collector.Layout.Page.Node
	hash := maphash.Bytes(h.seed, raw)
	if incremental {
		hash++ // The marking bitmap has a different meaning during incremental marking.
	}
	if hash == page.hash {
		return nil
	}
	bitmaps, err := h.collector.decodePage(raw, incremental, page.bitmaps)
	if err != nil {
		return err
	}
	page.hash, page.next = hash, raw.Pointer(node).Add(-node)
	if bitmaps != page.bitmaps {
		page.bitmaps, page.pageSummary, page.body = bitmaps, pageSummary{}, pageBody{}
		if bitmaps != nil {
			page.pageSummary = pageSummary{bitmaps.Start, bitmaps.SlotSize, bitmaps.SlotCount, bitmaps.Flags & snapshot.PageInTomb}
		}
	}
	return nil
}

func (h *HeapReader) bodyAddress(page *heapPage) proc.Address {
	return proc.Address(page.start).Floor(h.collector.Layout.Page.BodySize)
}
