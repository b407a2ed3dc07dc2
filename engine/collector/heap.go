package collector

import (
	"fmt"
	"math"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// Options configures a heap.
type Options struct {
	Policy Policy
	// Settings maps RUBY_GC_* variable names to values.
	Settings map[string]string
	// Seed determines the page addresses, simulating ASLR. The slot count of a page
	// varies by 1 with its address.
	Seed uint64
	// LifetimeMode creates a heap for [Heap.AllocateCohort]. It has no per-slot state,
	// so its snapshots contain no pages.
	LifetimeMode bool
}

// A Heap is CRuby's rb_objspace_t. It is not safe for concurrent use.
type Heap struct {
	Meter WorkMeter

	policy   Policy
	params   gcParams
	switches snapshot.Switches

	addressSpace
	pools []*pool
	edges refArena
	// allocatableSlots is the number of slots that may be added without a collection,
	// and emptyPages lists the pages assigned to no pool. Both are used only with the
	// sharesAllocatable trait.
	allocatableSlots int
	emptyPages       []*page
	// freeablePageCount is the number of pages that this cycle may still release.
	freeablePageCount int

	roots        []*rootGroup
	machineStack []snapshot.Address
	zombies      []Ref
	// image is non-nil if the heap was created by Load.
	image *Image
	// classView is nil unless snapshots have classes.
	classView *classView
	// allocationClock counts allocations; it is the time base of object lifetimes.
	allocationClock uint32
	lifetimeMode    bool

	cycleState
	generationCounts
	stack             markStack
	malloc, oldmalloc mallocCounter

	metrics heapMetrics
	profile profiler
	pauses  pauseTracker
	paths   pathCache
}

// New returns an empty heap in Ruby's boot state, with the profiler enabled.
func New(o Options) (*Heap, error) {
	h, err := newHeap(o)
	if err != nil {
		return nil, err
	}
	h.startPauseLog()
	h.nextPageAddress = firstPageAddress + snapshot.Address(o.Seed%1024)*snapshot.Address(h.policy.PageSize)
	for _, pl := range h.pools {
		switch {
		case !h.hasTrait(perPoolInitSlots):
			pl.allocatablePages = pl.initSlots << pl.shift / h.policy.maxSlotsPerPage()
		case !h.hasTrait(sharesAllocatable):
			pl.allocatablePages = h.computePageCount(pl, pl.initSlots)
		}
	}
	if h.hasTrait(perPoolInitSlots) {
		return h, nil
	}
	if slots := h.pools[0].initSlots; !h.hasTrait(defersInitialPages) && slots > MaxSlots {
		return nil, fmt.Errorf("this Ruby allocates the %s slots of RUBY_GC_HEAP_INIT_SLOTS at boot, and the engine's limit is %s",
			units.FormatCount(slots), units.FormatCount(MaxSlots))
	}
	h.allocateInitialPages()
	return h, nil
}

// MaxSlots is the maximum slot count of a simulated heap, which then uses about 3
// GiB of memory.
const MaxSlots = 128 << 20

// allocateInitialPages allocates the pages that a Ruby version without
// perPoolInitSlots allocates at boot, and deducts them from allocatablePages.
func (h *Heap) allocateInitialPages() {
	first, defaultPages := h.pools[0], defaultInitSlots/h.policy.maxSlotsPerPage()
	// Ruby allocates defaultPages pages before it reads RUBY_GC_HEAP_INIT_SLOTS.
	for first.allocatablePages > 0 && first.pageCount() < defaultPages {
		h.growPool(first)
	}
	if h.hasTrait(defersInitialPages) || first.allocatablePages == 0 {
		return
	}
	// The remaining allocatablePages are divided equally among the pools; the remainder
	// is assigned to the first pool.
	pagesPerPool := first.allocatablePages / len(h.pools)
	for _, pl := range h.pools[1:] {
		first.allocatablePages -= pagesPerPool
		pl.allocatablePages = defaultInitSlots << pl.shift / h.policy.maxSlotsPerPage()
		for range pagesPerPool {
			h.addPage(pl)
		}
	}
	for first.allocatablePages > 0 {
		h.growPool(first)
	}
}

// firstPageAddress is a typical address of a memory mapping on Linux.
const firstPageAddress = 0x7f3a_5c00_0000

func newHeap(o Options) (*Heap, error) {
	ps, err := o.Policy.parseSettings(o.Settings)
	if err != nil {
		return nil, err
	}
	h := &Heap{
		Meter:        WorkMeter{Budget: math.MaxInt64, Pause: func() {}},
		policy:       o.Policy,
		params:       ps,
		lifetimeMode: o.LifetimeMode,
		switches:     snapshot.SwitchProfiler,
		pages:        []*page{nil},
		edges:        refArena{refs: []Ref{0}},
		stack:        newMarkStack(),
	}
	h.malloc.limit, h.oldmalloc.limit = int(ps.malloc.minBytes), int(ps.oldmalloc.minBytes)
	if !h.hasTrait(VariableWidth) {
		// These versions read RUBY_GC_MALLOC_LIMIT only after setting the initial limit.
		h.malloc.limit = 16 << 20
	}
	for i := range o.Policy.PoolCount() {
		h.pools = append(h.pools, &pool{shift: uint8(i), initSlots: int(ps.initSlots[i])})
	}
	return h, nil
}

// Policy returns the heap's version-specific GC policy.
func (h *Heap) Policy() *Policy { return &h.policy }

func (h *Heap) hasTrait(t Trait) bool { return h.policy.HasTrait(t) }

// Switches returns the enabled switches.
func (h *Heap) Switches() snapshot.Switches { return h.switches }

// Toggle inverts the switches in s. It may be called during a pause.
func (h *Heap) Toggle(s snapshot.Switches) {
	h.profile.updateTotalTime(h.switches, h.metrics.gcTime())
	h.switches ^= s
}

// GCCount returns GC.count.
func (h *Heap) GCCount() int { return h.gcCount }

// Phase returns the current collection phase.
func (h *Heap) Phase() snapshot.Phase { return h.phase }
