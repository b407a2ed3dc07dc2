package graph

import (
	"slices"
	"sync"

	"gcview/engine/snapshot"
)

// A Structure holds the dominator tree and owner paths of a graph. It uses about
// half as much memory as the graph.
type Structure struct {
	Dominators *DominatorTree
	Owners     *Paths
}

// maxDuplicates is the maximum number of duplicate values in a summary.
const maxDuplicates = 1000

// A Summary holds the results of the standard analyses of a heap.
type Summary struct {
	*Graph
	// Bytes is the size of all objects, without [Graph.TracerBytes].
	Bytes int64
	// Garbage is the total of the unreachable objects.
	Garbage   Total
	Retainers []Retainer
	// Remainder is the reachable memory outside Retainers.
	Remainder Remainder
	// Generations is sorted oldest first, and the other breakdowns largest first.
	Classes, Types, Lines, Gems, Generations Breakdown

	Duplicates []Duplicate
	// DuplicateBytes is the bytes wasted by all duplicates, including unlisted ones.
	DuplicateBytes int64

	Pages                                         PageStats
	SparseRetainersByClass, SparseRetainersByLine []SparsePageRetainer
}

// A Breakdown holds the totals of a heap for one grouping.
type Breakdown struct {
	Grouping
	Totals []Total
}

// SummaryTasks are further analyses, which [Graph.Summarize] runs beside its own. Either
// may be nil.
type SummaryTasks struct {
	// Inspect runs while memory usage is at its peak. It may read the Graph and the
	// Groupings of the summary.
	Inspect func(*Summary, *DominatorTree)
	// Load runs last, after the temporary memory of the analyses is freed.
	Load func()
}

// Summarize runs every analysis, in stages of two goroutines with about equal work. The
// summary holds no references to the structure.
func (g *Graph) Summarize(tasks SummaryTasks) (*Summary, Structure) {
	s := &Summary{Graph: g}
	var st Structure
	var work sync.WaitGroup

	g.freeOSMemory() // The builder's garbage is too fragmented to be reused for large slices.
	work.Go(func() { st.Dominators = g.ComputeDominators() })
	st.Owners = g.ComputeOwnerPaths()
	s.Duplicates, s.DuplicateBytes = g.FindDuplicates(maxDuplicates)
	s.aggregateBreakdowns()
	work.Wait()

	g.collectGarbage()
	work.Go(func() { s.findRetainers(st) })
	if s.findPageRetainers(st.Dominators); tasks.Inspect != nil {
		tasks.Inspect(s, st.Dominators)
	}
	work.Wait()

	if tasks.Load != nil {
		g.freeOSMemory() // Its small allocations would go to returned memory, and not to the garbage.
		work.Go(tasks.Load)
	}
	s.finalizeBreakdowns(st.Dominators)
	work.Wait()
	return s, st
}

// aggregateBreakdowns computes the breakdowns, with totals indexed by group.
func (s *Summary) aggregateBreakdowns() {
	s.Classes.Grouping, s.Types.Grouping, s.Lines.Grouping = s.GroupByClass(), s.GroupByType(), s.GroupBySite()
	s.Gems.Grouping, s.Generations.Grouping = s.GroupByGem(), s.GroupByGeneration()
	s.Aggregate(&s.Classes, &s.Types, &s.Lines, &s.Gems, &s.Generations)
}

// findRetainers sets Retainers and Remainder.
func (s *Summary) findRetainers(st Structure) {
	s.Retainers, s.Remainder = st.Dominators.FindRetainers(st.Owners)
	st.Owners.order = nil // Only FindRetainers uses order.
}

// findPageRetainers sets Pages, SparseRetainersByClass and SparseRetainersByLine.
func (s *Summary) findPageRetainers(t *DominatorTree) {
	s.Pages = t.ComputePageStats()
	sparse := t.ListSparsePageObjects(s.Pages)
	s.SparseRetainersByClass, s.SparseRetainersByLine = s.GroupSparsePageRetainers(sparse, s.Classes.Grouping), s.GroupSparsePageRetainers(sparse, s.Lines.Grouping)
}

// finalizeBreakdowns adds retained sizes to the breakdowns and sorts them.
func (s *Summary) finalizeBreakdowns(t *DominatorTree) {
	t.ComputeRetainedBytes(&s.Classes, &s.Lines, &s.Gems)
	for _, breakdown := range []*Breakdown{&s.Classes, &s.Types, &s.Lines, &s.Gems} {
		breakdown.Totals = SortTotals(breakdown.Totals)
	}
	s.Generations.Totals = slices.DeleteFunc(s.Generations.Totals, Total.isEmpty)

	for _, total := range s.Types.Totals {
		s.Bytes += total.Bytes
	}
	count, bytes := t.RetainedSize(Root)
	s.Garbage = Total{Count: int64(len(s.Objects)) - count, Bytes: s.Bytes - bytes}
}

// selectByKind returns, by ID, the objects whose kind satisfies predicate.
func (g *Graph) selectByKind(predicate func(Kind) bool) snapshot.Bitmap {
	bits, selected := make([]uint64, len(g.Kinds)), g.NewBitmap()
	for i, kind := range g.Kinds {
		if predicate(kind) {
			bits[i] = 1
		}
	}
	for id, o := range g.All() {
		selected[id/64] |= bits[o.Kind] << (id % 64)
	}
	return selected
}

// Select returns the objects for which predicate is true.
func (g *Graph) Select(predicate func(ID, *Object) bool) []ID {
	var ids []ID
	for id, o := range g.All() {
		if predicate(id, o) {
			ids = append(ids, id)
		}
	}
	return ids
}
