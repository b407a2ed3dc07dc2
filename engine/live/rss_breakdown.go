package live

import (
	"context"
	"errors"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
	"gcview/engine/snapshot"
)

// mallocWalkTimeout is CPU time; see [proc.WithCPUTimeout].
const mallocWalkTimeout = 2 * time.Second

// An rssBreakdown is one reading of a process's memory.
type rssBreakdown struct {
	values      snapshot.Values
	sizeClasses []snapshot.SizeClass
}

// A rubyPageSet contains the addresses of the bodies of Ruby's heap pages.
type rubyPageSet struct {
	bodies   map[proc.Address]bool
	pageSize int
	// lastHit saves most lookups of a scan in address order.
	lastHit proc.Address
}

func (s *rubyPageSet) contains(address proc.Address) bool {
	body := address.Floor(s.pageSize)
	if body != s.lastHit && s.bodies[body] {
		s.lastHit = body
	}
	return body == s.lastHit && body != 0
}

// measureRSSBreakdown returns the resident memory of the process by category, given
// a recent frame. docs/memory.md documents the keys.
func (r *Ruby) measureRSSBreakdown(ctx context.Context, frame *snapshot.Snapshot) (rssBreakdown, error) {
	maps, err := proc.ReadMaps(r.PID)
	if err != nil {
		return rssBreakdown{}, err
	}
	rubyPages := &rubyPageSet{bodies: make(map[proc.Address]bool, frame.PageCount()), pageSize: frame.PageSize}
	var liveBytes int64
	for _, pool := range frame.Pools {
		for _, page := range pool.Pages {
			rubyPages.bodies[proc.Address(page.Start).Floor(frame.PageSize)] = true
			liveBytes += int64(page.SlotCount-page.FreeCount) * int64(page.SlotSize)
		}
	}
	pageBytes := max(frame.Stat.Get("heap_allocated_pages").Value, int64(len(rubyPages.bodies))) * int64(frame.PageSize)
	values := snapshot.Values{
		{Name: "ruby_pages", Count: pageBytes},
		{Name: "ruby_live", Count: liveBytes},
		{Name: "ruby_free", Count: pageBytes - liveBytes},
	}

	_, allocator := r.getAllocator()
	usage, err := measureMalloc(ctx, allocator, maps, rubyPages)
	isMallocKnown := err == nil
	switch {
	case isMallocKnown:
		if r.Layout.Page.FromMalloc {
			subtractRubyPages(usage, pageBytes)
		}
		values = append(values, listMallocValues(usage)...)
	case errors.Is(err, malloc.ErrUnknownLayout):
		usage = &malloc.Usage{}
	default:
		return rssBreakdown{}, err
	}

	pages, err := r.OpenPageCounter()
	if err != nil {
		return rssBreakdown{}, err
	}
	defer pages.Close()
	if arena := r.FindTransientHeap(); arena.Size() > 0 {
		name := "other_transient"
		if isMallocKnown && allocator.IsBlock(arena) {
			name = "malloc_transient"
		}
		values = append(values, snapshot.Value{Name: name, Count: pages.CountResidentBytes(arena)})
	}
	values = append(values, snapshot.Value{Name: "stacks", Count: sumResidentStackBytes(pages, maps, usage.Ranges, rubyPages)})
	totals, err := proc.ReadMemoryTotals(r.PID)
	if err := errors.Join(pages.Err(), err); err != nil {
		return rssBreakdown{}, err
	}
	if totals.Bytes("Rss") == 0 {
		return rssBreakdown{}, proc.ErrExited
	}
	return rssBreakdown{addKernelTotals(values, totals), listSizeClasses(&usage.Histogram)}, nil
}

// addKernelTotals completes values with the keys that derive from totals, the
// contents of smaps_rollup. Unlike the counters in status, those are exact.
func addKernelTotals(values snapshot.Values, totals proc.Status) snapshot.Values {
	rss, hugeTLB := totals.Bytes("Rss"), totals.Bytes("Private_Hugetlb")+totals.Bytes("Shared_Hugetlb")
	values = append(snapshot.Values{{Name: "rss", Count: rss}}, values...)
	values = append(values, snapshot.Value{Name: "files", Count: rss - totals.Bytes("Anonymous")})
	remainder := rss + hugeTLB
	for _, category := range snapshot.RSSCategories {
		remainder -= values.Get(category).Value
	}
	values = append(values, snapshot.Values{
		{Name: "other", Count: max(0, remainder)},
		{Name: "pss", Count: totals.Bytes("Pss")},
		{Name: "private", Count: totals.SumPrivateBytes()},
		{Name: "shared", Count: totals.Bytes("Shared_Clean") + totals.Bytes("Shared_Dirty")},
	}...)
	if hugeTLB > 0 {
		values = append(values, snapshot.Value{Name: "hugetlb", Count: hugeTLB})
	}
	return values
}
