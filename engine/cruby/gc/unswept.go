package gc

import (
	"bytes"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A sweepProgress is the position of a sweep in a process that is stopped inside it. Ruby
// sets before_sweep only for a lazy sweep, and clears it before it frees the first object
// of a page, so the flags are insufficient.
type sweepProgress struct {
	sample *Sample
	// isUnswept is true for a page whose unmarked objects are garbage. It is false for a page
	// at a cursor that may have been swept, and has no entry for the other pages.
	isUnswept map[*heapPage]bool
}

// isInsideSweep reports whether the collector is running, and in its sweep, at s.
func isInsideSweep(s *Sample) bool { return s.IsSweeping() && s.Flags()&layout.FlagDuringGC != 0 }

// readSweepProgress follows the page list from each pool's sweep cursor. The bitmaps must
// have been read at s.
func (h *HeapReader) readSweepProgress(s *Sample) (sweepProgress, error) {
	isLazy := slices.ContainsFunc(h.byBody, func(page *heapPage) bool {
		return page.bitmaps != nil && page.bitmaps.Flags&snapshot.PageBeforeSweep != 0
	})
	// An immediate sweep finishes each pool before it begins the next.
	mayBeActive := true
	progress := sweepProgress{s, map[*heapPage]bool{}}
	for pool := range s.Layout.Pool.Count {
		cursor, _ := s.Cursors(pool)
		page := h.byAddress[cursor]
		if page == nil {
			continue
		}
		isReset, err := h.areMarksReset(page)
		if err != nil {
			return sweepProgress{}, err
		}
		if isReset && mayBeActive {
			progress.isUnswept[page], page = false, h.byAddress[page.next]
		}
		for ; page != nil && page.bitmaps != nil && !progress.isUnswept[page]; page = h.byAddress[page.next] {
			progress.isUnswept[page] = true
		}
		mayBeActive = isLazy
	}
	return progress, nil
}

// withBeforeSweepFlag returns a copy of page that has [snapshot.PageBeforeSweep].
func withBeforeSweepFlag(page *snapshot.Page) *snapshot.Page {
	page = new(*page)
	page.Flags |= snapshot.PageBeforeSweep
	return page
}

// areMarksReset reports whether page may have been swept, although the cursor is still
// at it. The sweep of a page begins by setting the mark bits beyond the last slot, and
// ends by copying the uncollectible bitmap to the mark bitmap, which unmarks young survivors.
func (h *HeapReader) areMarksReset(page *heapPage) (bool, error) {
	offsets := &h.collector.Layout.Page
	raw, err := proc.ReadStruct(h.collector, page.address, offsets.Size)
	if err != nil {
		return false, err
	}
	size := 8 * snapshot.BitmapWordCount(offsets.BodySize)
	return bytes.Equal(raw[offsets.Mark:][:size], raw[offsets.Uncollectible:][:size]), nil
}
