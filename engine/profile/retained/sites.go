package retained

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"gcview/engine/agent"
	"gcview/engine/graph"
	"gcview/engine/profile/stacks"
)

// ErrUntraced is returned for a dump that has no allocation sites.
var ErrUntraced = errors.New("the sites event needs allocation sites, and this heap has none: " +
	"call ObjectSpace.trace_object_allocations_start before the objects are allocated")

// addAllocationSites adds a stack for each allocation site and class. Ruby's allocation
// tracing records one frame per allocation and no callers, so a stack consists of a gem,
// a file, a line and a class.
func addAllocationSites(b *stacks.Builder, g *graph.Graph) error {
	type allocationKey struct{ site, kind uint32 }
	totalsByKey := map[allocationKey]graph.Total{}
	if !g.HasAllocationSites() {
		return ErrUntraced
	}
	var untracedCount, unreachableCount, agentCount int64
	isAgentSite := make([]bool, len(g.Sites))
	for i, site := range g.Sites {
		isAgentSite[i] = agent.IsScript(site.File)
	}
	reachable := g.ComputeDominators()
	for id, o := range g.All() {
		switch {
		case !reachable.IsReachable(id):
			unreachableCount++
		case o.Site == 0:
			untracedCount++
		case isAgentSite[o.Site]:
			agentCount++
		default:
			total := totalsByKey[allocationKey{o.Site, o.Kind}]
			total.Count++
			total.Bytes += o.Bytes
			totalsByKey[allocationKey{o.Site, o.Kind}] = total
		}
	}

	b.CountDroppedSamples("not traced", untracedCount)
	b.CountDroppedSamples(unreachableReason, unreachableCount)
	b.CountDroppedSamples("gcview's agent", agentCount)
	gems := g.GroupByGem()
	// Sort, because site ids depend on the order in which the parallel readers
	// encountered them.
	for _, o := range slices.SortedFunc(maps.Keys(totalsByKey), func(a, b allocationKey) int {
		x, y := g.Sites[a.site], g.Sites[b.site]
		return cmp.Or(cmp.Compare(x.File, y.File), cmp.Compare(x.Line, y.Line), cmp.Compare(x.Method, y.Method),
			cmp.Compare(g.Kinds[a.kind].Class, g.Kinds[b.kind].Class))
	}) {
		site := g.Sites[o.site]
		b.AddTotal([]stacks.FrameID{
			b.InternFrame(stacks.Frame{Kind: stacks.Class, Name: g.Kinds[o.kind].Class}),
			b.InternFrame(stacks.Frame{Kind: stacks.Site, Name: site.Method, Path: site.File, Line: int(site.Line)}),
			b.InternFrame(stacks.Frame{Kind: stacks.File, Name: site.File}),
			b.InternFrame(stacks.Frame{Kind: stacks.Gem, Name: gems.Names[gems.GroupOf(&graph.Object{Site: o.site})]}),
		}, totalsByKey[o].Count, totalsByKey[o].Bytes)
	}
	return nil
}
