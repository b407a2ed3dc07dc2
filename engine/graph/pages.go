package graph

import (
	"cmp"
	"slices"
	"strings"

	"gcview/engine/snapshot"
)

// MaxSparseOccupancy is the maximum fraction of a sparse page that live objects
// occupy.
const MaxSparseOccupancy = 0.25

// PageStats describes the occupancy of the heap's pages.
type PageStats struct {
	// Count is the number of pages in the dump, and SparseCount the number of sparse
	// pages with at least one live object. A partial graph omits most objects, so none
	// of its pages is counted as sparse.
	Count, SparseCount int
	// isSparseRegion is indexed by region.
	isSparseRegion []bool
}

// ComputePageStats measures page occupancy, treating the objects in the tree as
// live.
func (t *DominatorTree) ComputePageStats() PageStats {
	g := t.g
	// A region may be known only from a dangling reference.
	seen, live := make([]bool, len(g.Regions)), make([]int, len(g.Regions))
	for _, free := range g.FreeSlots {
		seen[free.Address.RegionIndex()] = true
	}
	for id, o := range g.All() {
		seen[o.Address.RegionIndex()] = true
		if t.IsReachable(id) {
			live[o.Address.RegionIndex()] += int(o.SlotSize)
		}
	}

	liveBytes := map[snapshot.Address]int{}
	for region, address := range g.Regions {
		if seen[region] {
			liveBytes[g.PageAddress(address)] += live[region]
		}
	}
	isSparse := func(bytes int) bool {
		return bytes > 0 && float64(bytes) <= MaxSparseOccupancy*float64(g.PageSize) && !g.Partial
	}
	p := PageStats{Count: len(liveBytes), isSparseRegion: make([]bool, len(g.Regions))}
	for _, bytes := range liveBytes {
		if isSparse(bytes) {
			p.SparseCount++
		}
	}
	for region, address := range g.Regions {
		p.isSparseRegion[region] = isSparse(liveBytes[g.PageAddress(address)])
	}
	return p
}

// PageAddress returns the address of the page that contains a.
func (g *Graph) PageAddress(a snapshot.Address) snapshot.Address {
	return a &^ snapshot.Address(g.PageSize-1)
}

// ListSparsePageObjects returns the live objects on sparse pages.
func (t *DominatorTree) ListSparsePageObjects(p PageStats) []ID {
	return t.g.Select(func(id ID, o *Object) bool { return p.isSparseRegion[o.Address.RegionIndex()] && t.IsReachable(id) })
}

// A SparsePageRetainer is a group of objects that prevent sparse pages from being
// freed.
type SparsePageRetainer struct {
	Group uint32 `json:"-"`
	Name  string `json:"name"`
	// PageCount is the number of sparse pages that contain the Count objects.
	PageCount int64 `json:"pages"`
	Count     int64 `json:"count"`
}

// GroupSparsePageRetainers groups sparse, the result of
// [DominatorTree.ListSparsePageObjects], by grouping. The result is sorted by
// descending PageCount.
func (g *Graph) GroupSparsePageRetainers(sparse []ID, grouping Grouping) []SparsePageRetainer {
	retainers := make([]SparsePageRetainer, len(grouping.Names))
	// A dump lists the objects of a page consecutively.
	lastPage := make([]snapshot.Address, len(retainers))
	for _, id := range sparse {
		group, page := grouping.GroupOf(&g.Objects[id]), g.PageAddress(g.Address(id))
		k := &retainers[group]
		if k.Count == 0 || lastPage[group] != page {
			k.PageCount++
		}
		k.Group, k.Name, k.Count, lastPage[group] = group, grouping.Names[group], k.Count+1, page
	}
	retainers = slices.DeleteFunc(retainers, func(k SparsePageRetainer) bool { return k.Count == 0 })
	slices.SortFunc(retainers, func(a, b SparsePageRetainer) int {
		return cmp.Or(cmp.Compare(b.PageCount, a.PageCount), cmp.Compare(b.Count, a.Count), strings.Compare(a.Name, b.Name))
	})
	return retainers
}
