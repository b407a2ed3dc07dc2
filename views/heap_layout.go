package views

import "gcview/engine/snapshot"

// hasHeapLayout reports whether the heap layout of s is known. It is false for a
// dump with unsupported slot sizes, and for a trace of such a dump. For any other
// dump s.Pools is not empty.
func hasHeapLayout(s *snapshot.Snapshot) bool { return len(s.Pools) > 0 || !s.Source.RubyInferred }

// getHeapBytes returns the size of all pages.
func getHeapBytes(s *snapshot.Snapshot) snapshot.Optional[int64] {
	return snapshot.Optional[int64]{Value: int64(s.PageCount() * s.PageSize), Known: hasHeapLayout(s) && !omitsPages(s)}
}

// omitsPages reports whether the heap has pages that s does not list, as in a trace of
// gcview monitor.
func omitsPages(s *snapshot.Snapshot) bool {
	return s.PageCount() == 0 && s.Stat.Get("heap_allocated_pages").Value > 0
}
