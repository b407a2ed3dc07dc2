package heap

import (
	"cmp"
	"slices"

	"gcview/engine/collector"
	"gcview/engine/graph"
	"gcview/engine/snapshot"
)

// A PageRange is an inclusive range of page counts.
type PageRange struct{ Min, Max int64 }

// MaxEstimateError is the maximum relative error at which a single estimate may
// represent a range.
const MaxEstimateError = 0.10

// isApproximatedBy reports whether estimate is within MaxEstimateError of every value in r.
func (r PageRange) isApproximatedBy(estimate int64) bool {
	return float64(estimate-r.Min) <= MaxEstimateError*float64(r.Min) && float64(r.Max-estimate) <= MaxEstimateError*float64(r.Max)
}

// canBeApproximated reports whether any estimate approximates r.
func (r PageRange) canBeApproximated() bool {
	return r.isApproximatedBy(r.Min + int64(MaxEstimateError*float64(r.Min)))
}

// pageState records how the live objects of a page constrain compaction.
type pageState uint8

const (
	pageOccupied pageState = 1 << iota
	// pagePinned indicates that the page contains a pinned object.
	pagePinned
	// pageMaybePinned indicates that the page contains an object whose pin bit may be
	// set.
	pageMaybePinned
	// pageImmovable indicates that the page contains an immovable object without a pin
	// bit, and pageMaybeImmovable that it may contain such an object. Ruby sorts pages
	// by pin bits only.
	pageImmovable
	pageMaybeImmovable

	pageRetained      = pagePinned | pageImmovable
	pageMaybeRetained = pageMaybePinned | pageMaybeImmovable
)

// pageUsage describes the live objects of one page.
type pageUsage struct {
	state pageState
	// minUnmovableCount and maxUnmovableCount bound the number of unmovable objects
	// that belong in the page's pool.
	minUnmovableCount, maxUnmovableCount int64
}

// poolUsage describes the live objects of one slot size.
type poolUsage struct {
	pages map[snapshot.Address]pageUsage
	// minObjectCount and maxObjectCount bound the number of objects in the pool after a
	// compaction.
	minObjectCount, maxObjectCount int64
	// capacity is the slot count of a page. Some pages have one slot less.
	capacity int64
}

// boundReclaimablePages returns a range for the number of pages that one GC.compact
// empties. Max assumes that every possibly movable object moves, and Min that only
// the provably movable objects move.
func boundReclaimablePages(g *graph.Graph, dominators *graph.DominatorTree, policy *collector.Policy) PageRange {
	var r PageRange
	for pool, usage := range measurePools(g, dominators, policy) {
		occupied := int64(len(usage.pages))
		if occupied == 0 {
			continue
		}
		remaining := usage.boundRemainingPages(policy)
		if g.Pins != nil && pool < len(g.Pins.PageOrder) && !policy.HasTrait(collector.FillsPinnedFirst) {
			remaining = usage.narrowByPageOrder(remaining, g.Pins.PageOrder[pool])
		}
		r.Max += occupied - min(occupied, remaining.Min)
		r.Min += occupied - min(occupied, remaining.Max)
	}
	switch {
	case g.Pins != nil:
		// The result object of GC.compact can be allocated on an emptied page.
		r.Min = max(0, r.Min-1)
	case policy.HasTrait(collector.CompactsPartially): // This version's dump_all omits object ages.
		r.Min = 0
	default:
		// Each finalizer can retain two pages: the page of its object, and the page of its
		// array of procs.
		r.Min = max(0, r.Min-2*countFinalizers(g, dominators))
	}
	return r
}

// cursorPageCount is added to a count of full pages: one page for the remainder,
// and one on which the compaction cursors converge.
const cursorPageCount = 2

// boundRemainingPages returns a range for the number of pages that remain occupied,
// for any page order.
func (u *poolUsage) boundRemainingPages(policy *collector.Policy) PageRange {
	packed, retained := u.maxObjectCount/(u.capacity-1)+cursorPageCount, u.countPages(pageMaybeRetained, 0)
	r := PageRange{Min: max(u.minObjectCount/u.capacity, u.countPages(pageRetained, 0)), Max: packed + retained}
	if policy.HasTrait(collector.FillsPinnedFirst) {
		r.Max = max(packed+u.countPages(pageMaybeImmovable, pagePinned), retained+1)
	}
	return r
}

// narrowByPageOrder narrows r for a pool that is compacted in the order of
// addresses: the pages before the point where the cursors converge are full, and a
// later page remains occupied only if it contains an unmovable object.
func (u *poolUsage) narrowByPageOrder(r PageRange, addresses []snapshot.Address) PageRange {
	// addresses also contains pages without live objects, which compaction fills like
	// any other page.
	pages, occupied := make([]pageUsage, len(addresses)), 0
	for i, address := range addresses {
		if pages[i] = u.pages[address]; pages[i].state != 0 {
			occupied++
		}
	}
	if occupied != len(u.pages) {
		return r
	}
	// Each loop decrements end, the compact cursor, while the preceding pages have
	// capacity for the remaining objects.
	end, objects, retained := int64(len(pages)), u.minObjectCount, int64(0)
	for ; end > 0 && end*u.capacity > objects; end-- {
		objects -= pages[end-1].maxUnmovableCount
		retained += int64(min(1, pages[end-1].state&pageRetained))
	}
	r.Min = max(r.Min, end+retained)

	end, objects, retained = int64(len(pages)), u.maxObjectCount, 0
	for ; end > cursorPageCount && (end-cursorPageCount)*(u.capacity-1) > objects; end-- {
		objects -= pages[end-1].minUnmovableCount
		retained += int64(min(1, pages[end-1].state&pageMaybeRetained))
	}
	r.Max = max(r.Min, min(r.Max, end+retained))
	return r
}

// countPages counts the pages whose state has at least one bit of included and no
// bit of excluded.
func (u *poolUsage) countPages(included, excluded pageState) (count int64) {
	for _, page := range u.pages {
		if page.state&included != 0 && page.state&excluded == 0 {
			count++
		}
	}
	return count
}

// measurePools returns the usage of each size pool. Every slot size in g must be a
// slot size of policy.
func measurePools(g *graph.Graph, dominators *graph.DominatorTree, policy *collector.Policy) []poolUsage {
	pools := make([]poolUsage, policy.PoolCount())
	for i := range pools {
		pools[i] = poolUsage{pages: map[snapshot.Address]pageUsage{}, capacity: int64(policy.PageCapacity(uint8(i)))}
	}
	constraints := findConstraints(g, dominators, policy)
	// The pages are aggregated by region first, which avoids one map access per object.
	regions, regionPools := make([]pageUsage, len(g.Regions)), make([]uint8, len(g.Regions))
	for id, o := range g.All() {
		if !dominators.IsReachable(id) {
			continue
		}
		state, region := pageOccupied|constraints[id], &regions[o.Address.RegionIndex()]
		if o.Type == snapshot.TSymbol { // gc_is_moveable_obj differs between patch releases.
			state |= pageMaybeImmovable
		}
		pool, _ := policy.FindPool(int(o.SlotSize))
		pools[pool].maxObjectCount++
		if destination := findDestinationPool(o, policy); destination == pool || state&pageRetained != 0 {
			pools[pool].minObjectCount++
			region.minUnmovableCount += int64(min(1, state&pageRetained))
			region.maxUnmovableCount += int64(min(1, state&pageMaybeRetained))
		} else { // The object is not moved if the destination pool has no free slot.
			state |= pageMaybeImmovable
			pools[destination].maxObjectCount++
		}
		region.state |= state
		regionPools[o.Address.RegionIndex()] = pool
	}
	for i, region := range regions {
		if region.state != 0 {
			pages, address := pools[regionPools[i]].pages, g.PageAddress(g.Regions[i])
			page := pages[address]
			pages[address] = pageUsage{page.state | region.state, page.minUnmovableCount + region.minUnmovableCount, page.maxUnmovableCount + region.maxUnmovableCount}
		}
	}
	return pools
}

// flagCollectibleObjects adds pageMaybeImmovable to the states of the objects that
// may be collectible after one more major GC. Ruby 2.7 moves only objects that have
// a mark bit after the sweep, which are the old objects and the objects that they
// reference.
func flagCollectibleObjects(states []pageState, g *graph.Graph, dominators *graph.DominatorTree) {
	isUncollectible := g.NewBitmap()
	for id, o := range g.All() {
		if o.Flags&graph.WBProtected != 0 && o.Flags&graph.AgeMask >= snapshot.OldAge-1 && dominators.IsReachable(id) {
			isUncollectible.Set(int(id))
			for _, child := range g.References(id) {
				isUncollectible.Set(int(child))
			}
		}
	}
	for id := range states {
		if !isUncollectible.Has(id) {
			states[id] |= pageMaybeImmovable
		}
	}
}

// findConstraints returns, by ID, the pageState bits that each object sets on its
// page.
func findConstraints(g *graph.Graph, dominators *graph.DominatorTree, policy *collector.Policy) []pageState {
	if g.Pins != nil {
		states := findExactConstraints(g, dominators)
		if policy.HasTrait(collector.CompactsPartially) {
			flagCollectibleObjects(states, g, dominators)
		}
		return states
	}
	// dump_all does not identify the keys of identity hashes, the objects with
	// finalizers, or the extensions that can update their references.
	states, maybePinned := make([]pageState, len(g.Objects)), findPossiblePins(g, dominators, policy)
	for id, o := range g.All() {
		if isPinnedEnv(&g.Kinds[o.Kind], policy) {
			states[id] = pagePinned | pageMaybePinned
		} else if maybePinned.Has(int(id)) || o.Type == snapshot.TSymbol {
			states[id] = pageMaybePinned
		}
	}
	return states
}

// findExactConstraints is [findConstraints] for a graph with pins.
func findExactConstraints(g *graph.Graph, dominators *graph.DominatorTree) []pageState {
	states := make([]pageState, len(g.Objects))
	isLive := func(id graph.ID) bool { return id == graph.Root || dominators.IsReachable(id) }
	// The stack contents change before the process calls GC.compact.
	hasStack := func(kind *graph.Kind) bool { return kind.Detail == "VM/thread" || kind.Detail == "fiber" }
	isOnStack := map[graph.ID]bool{}
	for _, group := range g.Roots {
		if group.Name == graph.MachineRoots {
			for _, id := range group.Objects {
				isOnStack[id] = true
			}
		}
	}
	for i, referrer := range g.Pins.Referrers {
		switch target := g.Pins.Targets[i]; {
		case !isLive(referrer):
		case referrer == graph.Root && isOnStack[target], referrer != graph.Root && hasStack(&g.Kinds[g.Objects[referrer].Kind]):
			states[target] |= pageMaybePinned
		default:
			states[target] |= pagePinned | pageMaybePinned
		}
	}
	for _, id := range g.Pins.Immovable {
		states[id] |= pageImmovable | pageMaybeImmovable
	}
	for _, referrer := range g.Pins.UnknownReferrers {
		if isLive(referrer) {
			for _, target := range g.References(referrer) {
				states[target] |= pageMaybePinned
			}
			states[referrer] |= pageMaybePinned
		}
	}
	return states
}

// findDestinationPool returns the index of the size pool to which compaction moves
// o if a slot is free.
func findDestinationPool(o *graph.Object, policy *collector.Policy) uint8 {
	if policy.PoolCount() == 1 {
		return 0
	}
	size := cmp.Or(computeEmbeddedSize(o, policy), int(o.SlotSize))
	switch {
	case o.Type != snapshot.TObject:
	case o.Flags&graph.TooComplex != 0:
		size = snapshot.BaseSlotSize
	case o.Bytes > int64(o.SlotSize): // Compaction re-embeds the instance variables of o.
		size = arrayHeaderBytes + int(min(o.Bytes-int64(o.SlotSize), 1<<20))
	}
	pool, _ := policy.FindPool(size)
	return pool
}

// findPossiblePins returns, by ID, every object that a live referrer might pin.
func findPossiblePins(g *graph.Graph, dominators *graph.DominatorTree, policy *collector.Policy) snapshot.Bitmap {
	pinned := g.NewBitmap()
	for _, child := range g.References(graph.Root) {
		pinned.Set(int(child))
	}
	movesReferences := make([]bool, len(g.Kinds))
	for i := range g.Kinds {
		movesReferences[i] = canMoveReferences(&g.Kinds[i])
	}
	for id, o := range g.All() {
		if movesReferences[o.Kind] || !dominators.IsReachable(id) {
			continue
		}
		children, stride := g.References(id), 1
		if last := len(children) - 1; last >= 0 && g.Objects[children[last]].Type == snapshot.TClass && o.Type != snapshot.TImemo {
			children = children[:last] // An object does not pin its class.
		}
		switch {
		case o.Type == snapshot.TArray && len(children) <= int(o.Length):
			continue // Any additional reference is to an instance variable, which may be pinned.
		case o.Type != snapshot.THash:
		case policy.HasTrait(collector.EmbedsHashes) && o.Bytes == int64(o.SlotSize):
			continue // An identity hash stores its table outside the slot.
		case len(children) == 2*int(o.Length):
			stride = 2 // Keys alternate with values, and an identity hash pins only its keys.
		}
		for i := 0; i < len(children); i += stride {
			pinned.Set(int(children[i]))
		}
	}
	return pinned
}

// movingImemoTypes lists the imemo types that update all of their references.
var movingImemoTypes = []string{"ment", "cref", "iseq", "callcache", "callinfo", "constcache", "fields"}

// canMoveReferences reports whether objects of kind never pin the objects that they
// reference.
func canMoveReferences(kind *graph.Kind) bool {
	switch kind.Type {
	case snapshot.TObject, snapshot.TStruct, snapshot.TClass, snapshot.TModule, snapshot.TIclass,
		snapshot.TRational, snapshot.TComplex:
		return true
	case snapshot.TImemo:
		return slices.Contains(movingImemoTypes, kind.Detail)
	default:
		return kind.Type == snapshot.TData && compactionAwareStructs[kind.Detail]
	}
}

// countFinalizers returns an upper bound on the number of objects with a finalizer.
// A dump contains only the hidden Array of procs of each such object. From Ruby 3.4
// the dump does not list those Arrays as roots, and inferFinalizerRoots may miss
// some, so every unreachable hidden Array is also counted.
func countFinalizers(g *graph.Graph, dominators *graph.DominatorTree) (count int64) {
	for _, roots := range g.Roots {
		if roots.Name == graph.FinalizerRoots {
			count += int64(len(roots.Objects))
		}
	}
	for id, o := range g.All() {
		if o.Type == snapshot.TArray && !dominators.IsReachable(id) && g.Class(id) == graph.HiddenArrayClass {
			count++
		}
	}
	return count
}
