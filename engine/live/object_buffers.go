package live

import (
	"context"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A bufferScan describes the objects that may own malloc'd memory.
type bufferScan struct {
	// bufferBytes is the malloc'd size of the Strings, Arrays, Hashes and Structs. Like
	// malloc's own total, it includes unswept garbage.
	bufferBytes int64
	// dataObjectCount counts the old T_DATA objects, whose sizes only their own code can
	// compute, and the WB-unprotected survivors, which are mostly T_DATA and never old.
	dataObjectCount int64
	// sample is the state of the collector after the scan.
	sample *sample
}

// listCurrentPages returns the pages of frame, unless the heap has grown since then and
// its pages can be read.
func (r *Ruby) listCurrentPages(frame *snapshot.Snapshot) (pages []*snapshot.Page) {
	if s, err := r.readSample(); err == nil && s.Validate() == nil && s.PageCount > int64(frame.PageCount()) {
		if heap := newHeapReader(r); heap.updateBitmaps(s) == nil {
			return slices.Collect(heap.Pages())
		}
	}
	for _, pool := range frame.Pools {
		pages = append(pages, pool.Pages...)
	}
	return pages
}

// scanObjectBuffers reads every slot of the heap, given a recent frame. It returns nil
// after mallocWalkTimeout, or if it has missed over a quarter of the pages.
func (r *Ruby) scanObjectBuffers(ctx context.Context, frame *snapshot.Snapshot) *bufferScan {
	ctx, cancel := proc.WithCPUTimeout(ctx, mallocWalkTimeout)
	defer cancel()
	decoder, buffer := object.NewDecoder(r.Process, r.Layout.Object, r.VM), make(proc.Struct, frame.PageSize)
	scan := bufferScan{dataObjectCount: frame.Profile.Get(snapshot.UnprotectedCountKey).Value}
	pages := r.listCurrentPages(frame)
	for _, page := range pages {
		if ctx.Err() != nil {
			return nil
		}
		start, slotSize := proc.Address(page.Start), int(page.SlotSize)
		slots := buffer[:int(page.SlotCount)*slotSize]
		if r.Read(slots, start) != nil {
			continue // The page has been released.
		}
		for slot := range int(page.SlotCount) {
			o := object.Object{Address: start.Add(slot * slotSize), Struct: slots[slot*slotSize:][:slotSize]}
			decoder.Reset()
			scan.bufferBytes += decoder.MeasureBuffer(o)
			if o.Type() == snapshot.TData && decoder.IsOld(o) {
				scan.dataObjectCount++
			}
		}
	}
	// Buffers in pages that were added meanwhile would be mistaken for native memory.
	var err error
	scan.sample, err = r.readSample()
	const maxNewPageFraction = 0.25
	if err != nil || float64(len(pages)) < (1-maxNewPageFraction)*float64(scan.sample.PageCount) {
		return nil
	}
	return &scan
}

// buildSeriesValues returns the values that only the points of a series contain.
func (b *bufferScan) buildSeriesValues() snapshot.Values {
	values := snapshot.Values{{Name: snapshot.KeyDataObjects, Count: b.dataObjectCount}}
	if b.sample.Reason().IsMajor() && b.sample.Flags().Mode() != layout.ModeNone {
		return values
	}
	// oldmalloc_increase_bytes is the net allocation since the last major collection.
	stat := b.sample.BuildStats()
	return append(values,
		snapshot.Value{Name: snapshot.KeySurvivorBuffers, Count: b.bufferBytes - stat.Get("oldmalloc_increase_bytes").Value},
		snapshot.Value{Name: snapshot.KeyMajorCount, Count: stat.Get("major_gc_count").Value})
}
