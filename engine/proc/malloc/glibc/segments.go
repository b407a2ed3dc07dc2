package glibc

import (
	"context"
	"slices"
	"time"

	"gcview/engine/proc"
)

const (
	// fencepostSize is the size in bytes of each fencepost chunk at the end of a
	// segment.
	fencepostSize = 16
	// segmentSearchTimeout limits findSegments, so that time remains to walk the
	// segments.
	segmentSearchTimeout = 700 * time.Millisecond
)

// isNoncontiguousMain reports whether a is a main arena that allocates its memory
// with mmap, as with glibc.malloc.hugetlb=2 or after brk has failed.
func (a arena) isNoncontiguousMain() bool {
	return a.isMain && a.Uint32(arenaFlags)&noncontiguousFlag != 0
}

// findSegments sets a.segments, in address order. malloc maintains no list of
// segments, so each is identified by a chain of chunks from a page boundary to a
// fencepost or to the top chunk.
func (a *arena) findSegments(ctx context.Context, p *proc.Process, maps []proc.Mapping, skip func(proc.Address) bool) error {
	if !a.isNoncontiguousMain() {
		return nil
	}
	ctx, cancel := proc.WithCPUTimeout(ctx, segmentSearchTimeout)
	defer cancel()
	// A mapping larger than maxMappingSize is another allocator's reservation, whose
	// pagemap would be proportionally large.
	maxMappingSize := max(16<<30, 16*a.getSystemBytes())
	w := heapWalker{memory: p, buffer: make(proc.Struct, windowSize), top: a.getTop()}
	for _, m := range maps {
		if !isWritableAnonymous(m) || int64(m.Size()) > maxMappingSize {
			continue
		}
		var err error
		if w.pages, err = p.ReadPageMap(m.Range); err != nil {
			return err
		}
		for at := m.Start; at < m.End && ctx.Err() == nil; at = at.Add(proc.HostPageSize) {
			if skip(at) {
				continue
			}
			if end, ok := w.findSegmentEnd(ctx, proc.Range{Start: at, End: m.End}); ok {
				a.segments, at = append(a.segments, proc.Range{Start: at, End: end}), end.Add(-proc.HostPageSize)
			}
		}
	}
	return nil
}

// findSegmentEnd returns the end of the segment that starts at bounds.Start. ok is
// false if no segment starts there.
func (w *heapWalker) findSegmentEnd(ctx context.Context, bounds proc.Range) (end proc.Address, ok bool) {
	for chunk := bounds.Start; chunk < bounds.End; {
		prevSize, field, ok := w.readHeader(ctx, chunk)
		size := field &^ prevInUse
		if !ok || size == 0 || size%chunkAlignment != 0 || size > uint64(bounds.End-chunk) ||
			chunk == bounds.Start && (prevSize != 0 || field&prevInUse == 0) {
			break
		}
		next := chunk + proc.Address(size)
		if next.Floor(proc.HostPageSize) == next && (size == fencepostSize || chunk == w.top) {
			return next, true
		}
		chunk = next
	}
	return 0, false
}

func (a arena) isInSegment(address proc.Address) bool {
	_, found := slices.BinarySearchFunc(a.segments, address, func(segment proc.Range, address proc.Address) int {
		switch {
		case segment.Contains(address):
			return 0
		case segment.Start < address:
			return -1
		default:
			return 1
		}
	})
	return found
}

// getSegmentHeaps returns a heap for each segment. None is marked as main,
// because malloc_trim can shrink only the program break.
func (a arena) getSegmentHeaps() []heap {
	heaps := make([]heap, len(a.segments))
	for i, segment := range a.segments {
		heaps[i].Range = segment
		if top := a.getTop(); segment.Contains(top) {
			heaps[i].top = top
		}
	}
	return heaps
}

// countMissingBytes returns the size of the segments that were not found.
func (a arena) countMissingBytes() int64 {
	if !a.isNoncontiguousMain() {
		return 0
	}
	missing := a.getSystemBytes()
	for _, segment := range a.segments {
		missing -= int64(segment.Size())
	}
	return max(0, missing)
}
