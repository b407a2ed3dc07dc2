package collector

import (
	"fmt"
	"strconv"
	"strings"

	"gcview/engine/snapshot"
)

// MaxPools is the number of slot sizes from Ruby 3.2 on.
const MaxPools = snapshot.MaxPools

// A Policy describes the GC behavior specific to one minor version of Ruby.
type Policy struct {
	RubyVersion string
	// PageSize is the page alignment in bytes, and pageBytes is the usable size of a
	// page.
	PageSize, pageBytes int
	// sweepQuota is the number of free slots above which a sweep step ends.
	sweepQuota int
	// poolQuota is the number of free slots that a sweep step first reserves for
	// allocation during incremental marking. A value of 1 reserves one page.
	poolQuota int
	traits    Trait
}

// A Trait is a bit flag for a version-specific behavior.
type Trait uint32

// The traits.
const (
	// VariableWidth enables five pools. Each is resized when its sweep ends, and
	// incremental marking steps are scheduled by allocation count rather than by page.
	VariableWidth Trait = 1 << iota
	// EmbedsHashes embeds the table of a small hash in its slot.
	EmbedsHashes
	// perPoolInitSlots provides an INIT_SLOTS variable for each pool.
	perPoolInitSlots
	// PromotesChildren immediately promotes every object that an old object references.
	// The marking bitmap is then also the remembered set.
	PromotesChildren
	// sharesAllocatable uses one heap-wide allocatable slot count and one empty page
	// list instead of per-pool allocatable pages and tombs.
	sharesAllocatable
	// recyclesPages moves every free page to the empty list, reuses those pages without
	// decrementing allocatableSlots, and preserves allocatableSlots across cycles.
	recyclesPages
	// growsWhileSweeping adds one allocatable page before each sweep step.
	growsWhileSweeping
	// delaysOldmallocReset resets oldmalloc according to whether the previous cycle was
	// major.
	delaysOldmallocReset
	// hasEnterCounters provides the gc_enter counters. mergesContinueCounters uses one
	// counter for both marking and sweeping steps.
	hasEnterCounters
	mergesContinueCounters
	// FillsPinnedFirst compacts first into the pages with the most pinned objects,
	// because those pages cannot be emptied. Versions without this trait use the order
	// of the pool's page list.
	FillsPinnedFirst
	// PinsEnvs pins the variables of every closure.
	PinsEnvs
	// CompactsPartially requires several GC.compact calls for the result that the
	// simulator reaches in one.
	CompactsPartially
	// defersInitialPages adds the pages for RUBY_GC_HEAP_INIT_SLOTS to allocatablePages
	// instead of allocating them at boot [gc_set_initial_pages].
	defersInitialPages
	// usesAllocatableBeforeMajor requests no major GC while allocatableSlots is at
	// least the deficit of free slots [gc_sweep_finish_heap].
	usesAllocatableBeforeMajor
	// parsesBareDecimalPoint accepts "2." as a number [ruby_strtod].
	parsesBareDecimalPoint
	// HasTransientHeap stores the contents of young objects in an arena until it is full.
	HasTransientHeap
)

const (
	smallPageSize = snapshot.SmallPageSize
	largePageSize = snapshot.LargePageSize

	ruby33Traits = VariableWidth | EmbedsHashes | perPoolInitSlots | hasEnterCounters | mergesContinueCounters | FillsPinnedFirst
	ruby34Traits = ruby33Traits | sharesAllocatable | usesAllocatableBeforeMajor | parsesBareDecimalPoint
)

var policies = []Policy{
	{"2.7", smallPageSize, smallPageSize - 40, 0, 1, PromotesChildren | HasTransientHeap | delaysOldmallocReset | growsWhileSweeping | FillsPinnedFirst | CompactsPartially},
	{"3.0", smallPageSize, smallPageSize, 2048, 1, PromotesChildren | HasTransientHeap | delaysOldmallocReset | hasEnterCounters | PinsEnvs},
	{"3.1", smallPageSize, smallPageSize, 2048, 1, PromotesChildren | HasTransientHeap | hasEnterCounters | PinsEnvs | defersInitialPages},
	{"3.2", largePageSize, largePageSize, 2048, 1, PromotesChildren | HasTransientHeap | hasEnterCounters | PinsEnvs | defersInitialPages | VariableWidth},
	{"3.3", largePageSize, largePageSize, 2048, 1024, ruby33Traits},
	{"3.4", largePageSize, largePageSize, 2048, 1024, ruby34Traits},
	{"4.0", largePageSize, largePageSize, 2048, 1024, ruby34Traits | recyclesPages},
}

// backports maps a minor version to a trait that is absent from its releases before
// firstPatch.
var backports = map[string]struct {
	trait      Trait
	firstPatch int
}{
	"3.1": {defersInitialPages, 4},
	"3.2": {defersInitialPages, 1},
	"3.4": {usesAllocatableBeforeMajor, 9},
	"4.0": {usesAllocatableBeforeMajor, 2},
}

// LookupPolicy returns the policy of a version such as "3.4" or "3.4.8". A version
// without a patch number selects the latest patch release.
func LookupPolicy(ruby string) (Policy, error) {
	for _, p := range policies {
		if ruby == p.RubyVersion || strings.HasPrefix(ruby, p.RubyVersion+".") {
			if patch, err := strconv.Atoi(strings.TrimPrefix(ruby, p.RubyVersion+".")); err == nil && patch < backports[p.RubyVersion].firstPatch {
				p.traits &^= backports[p.RubyVersion].trait
			}
			return p, nil
		}
	}
	return Policy{}, fmt.Errorf("unsupported Ruby version %q: choose one of %s", ruby, strings.Join(snapshot.Versions, ", "))
}

// HasTrait reports whether the version has trait t.
func (p *Policy) HasTrait(t Trait) bool { return p.traits&t != 0 }

// PoolCount returns the number of pools. The slot size doubles with each pool
// index.
func (p *Policy) PoolCount() int {
	if p.HasTrait(VariableWidth) {
		return MaxPools
	}
	return 1
}

// FindPool returns the first pool whose slot size is at least size bytes; ok is
// false if there is none.
func (p *Policy) FindPool(size int) (pool uint8, ok bool) {
	for pool := range uint8(p.PoolCount()) {
		if size <= snapshot.BaseSlotSize<<pool {
			return pool, true
		}
	}
	return 0, false
}

// PageCapacity returns the maximum slot count of a page of pool. The actual count
// may be lower by 1.
func (p *Policy) PageCapacity(pool uint8) int { return p.maxSlotsPerPage() >> pool }

// maxSlotsPerPage returns HEAP_PAGE_OBJ_LIMIT, the maximum number of 40-byte slots
// on a page.
func (p *Policy) maxSlotsPerPage() int {
	return (p.pageBytes - pageHeaderBytes) / snapshot.BaseSlotSize
}
