package heap

import (
	"cmp"
	"context"
	"fmt"

	"gcview/engine/analysis"
	"gcview/engine/collector"
	"gcview/engine/graph"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/units"
)

// An Analysis holds all results computed from one heap.
type Analysis struct {
	*graph.Summary
	// RubyVersion is the version for display, such as "3.4" or "2.6 or earlier".
	// RulesVersion is the supported version whose GC policy applies.
	RubyVersion, RulesVersion string
	// Release and IsApproximate are copied from the [Heap].
	Release       string
	IsApproximate bool
	// LayoutError is set if no supported Ruby has the dump's heap layout. The objects
	// are still analysed, but Pages, the sparse page retainers, Image and the
	// compaction estimates are empty.
	LayoutError error
	// ReclaimableRange bounds the number of pages that one GC.compact would empty, and
	// is nil if that number is unknown.
	ReclaimableRange *PageRange
	// ReclaimablePages is the simulator's estimate or, with pins, the midpoint of
	// ReclaimableRange. It is known only if it is within
	// MaxEstimateError of every value in ReclaimableRange.
	ReclaimablePages snapshot.Optional[int64]
	Findings         []analysis.Finding
	// Image is the heap in the collector's input format.
	Image  collector.Image
	policy collector.Policy
}

// Analyze summarizes the heap, and simulates compaction with the policy of version
// ruby, or of the dump's own version if ruby is "". It returns as soon as ctx is
// done.
func (h *Heap) Analyze(ctx context.Context, ruby string) (*Analysis, graph.Structure, error) {
	return h.AnalyzeAndLoad(ctx, ruby, nil)
}

// AnalyzeAndLoad is like [Heap.Analyze], and calls load beside the last analyses, unless
// it is nil or there is a LayoutError. load may read only the versions, Release and Image.
func (h *Heap) AnalyzeAndLoad(ctx context.Context, ruby string, load func(*Analysis)) (*Analysis, graph.Structure, error) {
	detected := h.identifyVersion()
	policy, err := collector.LookupPolicy(cmp.Or(ruby, detected.rulesVersion))
	if err != nil {
		return nil, graph.Structure{}, err
	}
	a := &Analysis{RubyVersion: detected.name, RulesVersion: cmp.Or(ruby, detected.rulesVersion), LayoutError: detected.layoutError, policy: policy}
	a.Release, a.IsApproximate = h.Release, h.IsApproximate
	if ruby != "" && a.LayoutError == nil {
		a.RubyVersion = policy.RubyVersion
	}
	var tasks graph.SummaryTasks
	if load != nil && a.LayoutError == nil {
		tasks.Load = func() { load(a) }
	}
	tasks.Inspect = func(summary *graph.Summary, dominators *graph.DominatorTree) {
		a.Findings = findProblemClasses(summary, dominators)
		if a.LayoutError != nil {
			return
		}
		a.Image = buildImage(h.Graph, dominators, &policy)
		// A partial dump omits most objects on the pages.
		if !h.Graph.Partial && policy.PageSize == h.Graph.PageSize && a.RubyVersion != beforeOldestRuby {
			a.estimateCompaction(h.Graph, dominators)
		}
	}
	var structure graph.Structure
	if err := task.RunCancellable(ctx, func() { a.Summary, structure = h.Graph.Summarize(tasks) }); err != nil {
		return nil, graph.Structure{}, err
	}
	if a.LayoutError != nil {
		a.Pages, a.SparseRetainersByClass, a.SparseRetainersByLine = graph.PageStats{}, nil, nil
	}
	return a, structure, nil
}

func (a *Analysis) estimateCompaction(g *graph.Graph, dominators *graph.DominatorTree) {
	bounds := boundReclaimablePages(g, dominators, &a.policy)
	a.ReclaimableRange = &bounds
	if g.Pins != nil { // bounds uses Ruby's page order, which the simulator does not model.
		if midpoint := (bounds.Min + bounds.Max) / 2; bounds.isApproximatedBy(midpoint) {
			a.ReclaimablePages = snapshot.Known(midpoint)
		}
		return
	}
	if !bounds.canBeApproximated() {
		return
	}
	isAlive := func(i int) bool { return dominators.IsReachable(graph.ID(i + 1)) }
	if pages, err := collector.CountReclaimablePages(a.Image, isAlive, a.policy); err == nil && bounds.isApproximatedBy(int64(pages)) {
		a.ReclaimablePages = snapshot.Known(int64(pages))
	}
}

// FormatOverview describes the heap's size and object count, one sentence per line.
func (a *Analysis) FormatOverview() []string {
	garbage := fmt.Sprintf("%s (%s) unreachable", units.FormatCount(a.Garbage.Count), units.FormatBytes(a.Garbage.Bytes))
	if a.Partial {
		garbage = "without roots, their garbage is unknown"
	} else if a.Garbage.Count == 0 {
		garbage = "all are reachable"
	}
	lines := []string{fmt.Sprintf("%s in %s; %s.", units.FormatBytes(a.Bytes), units.FormatQuantity(a.Len(), "object"), garbage)}
	if a.IsApproximate {
		lines = append(lines, approximateCaveat)
	}
	if a.TracerBytes > 0 {
		lines = append(lines, fmt.Sprintf("The allocation tracer's own table takes another %s.", units.FormatBytes(a.TracerBytes)))
	}
	return lines
}

// FormatFragmentation describes the page occupancy and the estimated effect of
// GC.compact.
func (a *Analysis) FormatFragmentation() string {
	if a.LayoutError != nil {
		return "The pages, their occupancy and the effect of GC.compact are unknown for this heap layout."
	}
	if a.Partial {
		return units.FormatQuantity(a.Pages.Count, "page") + "; without the older objects, how full they are is unknown."
	}
	text := fmt.Sprintf("%s; %s at most %s full.",
		units.FormatQuantity(a.Pages.Count, "page"), units.FormatCount(a.Pages.SparseCount), units.FormatPercent(graph.MaxSparseOccupancy))
	r := a.ReclaimableRange
	if r == nil {
		return text
	}
	if r.Max == 0 {
		return text + " GC.compact would empty none."
	}
	pageSize := int64(a.PageSize)
	text += fmt.Sprintf(" GC.compact would empty %s to %s (%s to %s)",
		units.FormatCount(r.Min), units.FormatCount(r.Max), units.FormatBytes(r.Min*pageSize), units.FormatBytes(r.Max*pageSize))
	switch {
	case a.ReclaimablePages.Known || a.Pins != nil:
		text += "."
	case a.policy.HasTrait(collector.CompactsPartially):
		text += ": a dump does not show which objects are pinned, and this Ruby may need several calls."
	default:
		text += ": a dump does not show which objects are pinned."
	}
	return text + " " + analysis.CompactionScopeNote
}
