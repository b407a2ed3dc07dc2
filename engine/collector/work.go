package collector

import "gcview/engine/snapshot"

// A WorkMeter determines when a heap pauses. Each unit of work subtracts its
// UnitCosts entry from Budget. Pause is called after the unit that exhausts Budget,
// and after the first unit of each phase. During a pause the heap is consistent and
// may be read but not modified.
type WorkMeter struct {
	Budget    int64
	UnitCosts [snapshot.NumWorkKinds]int64
	Pause     func()

	lastWork     snapshot.Work
	phaseChanged bool
}

// LastWork returns the unit of work that preceded the latest pause.
func (m *WorkMeter) LastWork() snapshot.Work { return m.lastWork }

// Simulated costs in nanoseconds. They total about 100 ns of GC time per marked
// object; real programs measure 70 to 200 ns.
const (
	costAllocate  = 150 // mutator time per allocated object
	costRoots     = 20_000
	costScan      = 45 // for each object scanned
	costEdge      = 8  // for each reference followed or rewritten
	costPage      = 800
	costFree      = 15 // for each dead object
	costXfree     = 50 // additional cost if the object owns malloc memory
	costMove      = 80
	costFinalizer = 2_000
)

// reportWork reports a unit of work on ref, which may be nil, to the meter.
func (h *Heap) reportWork(kind snapshot.WorkKind, ref Ref, n int) {
	if h.Meter.Budget -= h.Meter.UnitCosts[kind]; h.Meter.Budget <= 0 || h.Meter.phaseChanged {
		h.pause(kind, ref, n)
	}
}

func (h *Heap) pause(kind snapshot.WorkKind, ref Ref, n int) {
	h.Meter.lastWork = snapshot.Work{Kind: kind, Address: h.Address(ref), Count: int64(n)}
	h.Meter.phaseChanged = false
	h.paths = pathCache{}
	h.Meter.Pause()
}

func (h *Heap) enterPhase(p snapshot.Phase) {
	if h.phase != p {
		h.phase, h.Meter.phaseChanged = p, true
	}
}

// EstimateWork estimates the number of work units of each kind from the start of
// the current cycle to the start of the next, so that a caller can set the playback
// rate. Each estimate is at least 1.
func (h *Heap) EstimateWork() (units [snapshot.NumWorkKinds]int) {
	pages := len(h.sortedPages)
	allocations := max(h.allocationsPerCycle, h.Totals().SlotCount/8)
	if h.switches&snapshot.SwitchDisabled != 0 || h.gcCount == 0 {
		allocations = max(h.allocationsPerCycle, h.pools[0].initSlots)
	}
	units[snapshot.WorkAllocate] = allocations
	units[snapshot.WorkRoots] = len(h.roots) + 1
	units[snapshot.WorkRemember] = pages
	units[snapshot.WorkScan] = h.expectedScanCount
	units[snapshot.WorkSweep] = pages
	units[snapshot.WorkMove] = h.markedCount / 4
	units[snapshot.WorkUpdate] = pages
	units[snapshot.WorkFinalize] = allocations
	for kind := range units {
		units[kind] = max(1, units[kind])
	}
	return units
}
