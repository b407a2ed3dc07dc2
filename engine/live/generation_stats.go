package live

import (
	"iter"
	"math/bits"
	"time"

	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A statsCollector builds a [snapshot.GenerationStats] for each collection from the
// poller's samples and, within its CPU budget, from the page bitmaps.
type statsCollector struct {
	ruby *Ruby
	heap *heapReader
	// cpuBudget limits the CPU seconds for reading bitmaps and RSS.
	cpuBudget tokenBucket

	// current contains the statistics of the newest cycle, or is nil after takeStats or
	// if the cycle began before the first sample. hasSurvivorCounts is true once the
	// cycle's survivors are counted.
	current           *snapshot.GenerationStats
	hasSurvivorCounts bool
	// sinceCycleStart accumulates the counts observed since the newest cycle began.
	sinceCycleStart struct {
		nonSweepBytes, nonSweepObjectCount, sweepBytes int64
		allocationCounts                               [snapshot.MaxPools]int64
	}
	// usedSlots is each pool's used slot count when last counted in this cycle, or nil.
	usedSlots []int64

	// oldObjectsByPage contains each page's old objects after major cycle
	// lastMajorCount.
	oldObjectsByPage map[snapshot.Address]oldBitmaps
	lastMajorCount   int64
}

// oldBitmaps contains the old objects of a page after a major cycle, and the subset
// that was also old after the previous major cycle.
type oldBitmaps struct{ old, survivedOneMajor snapshot.Bitmap }

func newStatsCollector(ruby *Ruby, first *sample) *statsCollector {
	c := &statsCollector{
		ruby: ruby, heap: newHeapReader(ruby),
		cpuBudget: tokenBucket{perSecond: 0.002, burst: 0.25},
	}
	if first.GCCount() == 0 { // Nothing has been swept or reset yet.
		c.addInterval(&sample{Sample: &gc.Sample{Layout: first.Layout, Raw: make(proc.Struct, len(first.Raw))}}, first)
	}
	return c
}

// takeStats returns and clears the statistics of the newest cycle.
func (c *statsCollector) takeStats() *snapshot.GenerationStats {
	stats := c.current
	c.current = nil
	return stats
}

// addInterval accumulates the counts between prev and s. The caller must have
// called takeStats for any cycle that ended before the cycle of s began.
func (c *statsCollector) addInterval(prev, s *sample) {
	computeDelta := func(key string) int64 { return s.FieldValue(key).Value - prev.FieldValue(key).Value }
	// Both counters saturate at 0, and then decrease by less than the bytes freed.
	allocated, malloced := computeDelta("total_allocated_objects"), min(computeDelta("malloc_increase_bytes"), computeDelta("oldmalloc_increase_bytes"))
	switch {
	case s.GCCount() > prev.GCCount():
		fractionBefore := float64(s.AllocatedObjectsAtStart()-prev.FieldValue("total_allocated_objects").Value) / float64(max(1, allocated))
		c.addAllocations(prev, s, fractionBefore)
		c.beginCycle(s)
		c.addAllocations(prev, s, 1-fractionBefore)
		c.sinceCycleStart.sweepBytes = s.FieldValue("malloc_increase_bytes").Value
	case computeDelta("total_freed_objects") == 0 && (prev.Flags()|s.Flags())&layout.FlagDuringGC == 0:
		c.addAllocations(prev, s, 1)
		c.sinceCycleStart.nonSweepBytes, c.sinceCycleStart.nonSweepObjectCount = c.sinceCycleStart.nonSweepBytes+malloced, c.sinceCycleStart.nonSweepObjectCount+allocated
	default:
		c.addAllocations(prev, s, 1)
		c.sinceCycleStart.sweepBytes += max(0, malloced)
	}
	c.readPageStats(s)
}

// addAllocations counts a fraction of the objects allocated between prev and s.
func (c *statsCollector) addAllocations(prev, s *sample, fraction float64) {
	for i := range s.Layout.Pool.Count {
		allocated := s.PoolFieldValue(i, "total_allocated_objects").Value - prev.PoolFieldValue(i, "total_allocated_objects").Value
		c.sinceCycleStart.allocationCounts[i] += int64(fraction * float64(allocated))
	}
}

// beginCycle starts the statistics of the cycle first observed in s.
func (c *statsCollector) beginCycle(s *sample) {
	counts := c.sinceCycleStart
	c.current = &snapshot.GenerationStats{
		TotalAllocated:      snapshot.Known(s.AllocatedObjectsAtStart()),
		NonSweepMallocBytes: snapshot.Known(counts.nonSweepBytes), NonSweepAllocationCount: snapshot.Known(counts.nonSweepObjectCount),
		SweepMallocBytes: snapshot.Known(counts.sweepBytes),
	}
	if counts.allocationCounts != [snapshot.MaxPools]int64{} {
		for i, n := range counts.allocationCounts {
			c.current.Pools[i].AllocationCount = snapshot.Known(n)
		}
	}
	c.hasSurvivorCounts, c.usedSlots = false, nil
	c.sinceCycleStart.nonSweepBytes, c.sinceCycleStart.nonSweepObjectCount, c.sinceCycleStart.sweepBytes = 0, 0, 0
	clear(c.sinceCycleStart.allocationCounts[:])
}

// readPageStats reads the statistics that are not in objspace, after marking has
// finished. If pools have no allocation counters, it samples their used slots
// repeatedly instead.
func (c *statsCollector) readPageStats(s *sample) {
	needsSurvivors := c.current != nil && !c.hasSurvivorCounts
	needsAllocations := s.Layout.Pool.Count > 1 && !s.PoolFieldValue(0, "total_allocated_objects").Known
	start := time.Now()
	if !needsSurvivors && !needsAllocations || s.IsMarking() || s.Flags()&layout.FlagDuringGC != 0 || c.cpuBudget.waitDuration(start) > 0 {
		return
	}
	cpuTime := measureCPUTime(func() { c.countPageStats(s, needsSurvivors, needsAllocations) })
	c.cpuBudget.consume(start, cpuTime.Seconds())
}

// countPageStats does the reads of readPageStats.
func (c *statsCollector) countPageStats(s *sample, needsSurvivors, needsAllocations bool) {
	pooled := s.Layout.Pool.Count > 1
	if needsSurvivors {
		if status, err := proc.ReadStatus(c.ruby.PID); err == nil && status.HasMemory() {
			c.current.PeakRSS = snapshot.Known(status.Bytes("VmHWM"))
		}
		c.hasSurvivorCounts = !pooled && !s.Reason().IsMajor()
	}
	if !pooled && c.hasSurvivorCounts || c.heap.updateBitmaps(s) != nil {
		return
	}
	if after, err := c.ruby.ReadObjspace(); err != nil || after.GCCount() != s.GCCount() {
		return
	}
	if needsSurvivors && s.Reason().IsMajor() {
		c.countMajorSurvivors(s.MajorCount())
	}
	usedSlots := make([]int64, snapshot.MaxPools)
	for i, n := range countSurvivorsByPool(c.heap.Pages()) {
		if needsSurvivors {
			pool := &c.current.Pools[i]
			pool.OldCount, pool.YoungCount, pool.Age2Count = snapshot.Known(n.old), snapshot.Known(n.young), snapshot.Known(n.age2)
		}
		if usedSlots[i] = n.usedSlots; needsAllocations && c.usedSlots != nil {
			c.sinceCycleStart.allocationCounts[i] += max(0, n.usedSlots-c.usedSlots[i])
		}
	}
	c.hasSurvivorCounts, c.usedSlots = true, usedSlots
}

// countMajorSurvivors compares the old objects after a major cycle with those after
// the previous two. Only a major cycle frees an old object, so the slot identifies
// the object.
func (c *statsCollector) countMajorSurvivors(major int64) {
	oldObjectsByPage := make(map[snapshot.Address]oldBitmaps, len(c.oldObjectsByPage))
	var survivedOneMajor, survivedTwoMajors [snapshot.MaxPools]int
	for page := range c.heap.Pages() {
		before, now := c.oldObjectsByPage[page.Start], oldBitmaps{old: page.Planes[snapshot.PlaneUncollectible]}
		pool := getPoolIndex(page)
		for i, old := range before.old {
			now.survivedOneMajor = append(now.survivedOneMajor, old&now.old[i])
			survivedOneMajor[pool] += bits.OnesCount64(now.survivedOneMajor[i])
		}
		for i, old := range before.survivedOneMajor {
			survivedTwoMajors[pool] += bits.OnesCount64(old & now.old[i])
		}
		oldObjectsByPage[page.Start] = now
	}
	if major == c.lastMajorCount+1 {
		for i := range c.ruby.Layout.Pool.Count {
			c.current.Pools[i].SurvivedOneMajor, c.current.Pools[i].SurvivedTwoMajors = snapshot.Known(int64(survivedOneMajor[i])), snapshot.Known(int64(survivedTwoMajors[i]))
		}
	}
	c.oldObjectsByPage, c.lastMajorCount = oldObjectsByPage, major
}

func getPoolIndex(p *snapshot.Page) int {
	return bits.TrailingZeros16(p.SlotSize / snapshot.BaseSlotSize)
}

// survivorCounts contains a pool's survivor counts by age, and the number of slots
// used by survivors and newer objects.
type survivorCounts struct{ old, young, age2, usedSlots int64 }

// countSurvivorsByPool counts the survivors of each pool. It is valid from the end
// of one marking phase to the start of the next.
func countSurvivorsByPool(pages iter.Seq[*snapshot.Page]) (pools [snapshot.MaxPools]survivorCounts) {
	for p := range pages {
		unswept := p.Flags&snapshot.PageBeforeSweep != 0
		aged, age2 := gc.CountAgedSurvivors(p)
		old, usedSlots := int(p.BitCounts[snapshot.PlaneUncollectible]), int(p.SlotCount-p.FreeCount)
		if unswept {
			usedSlots = int(p.BitCounts[snapshot.PlaneMark])
		}
		young := max(0, usedSlots-old)
		if !unswept && p.FreeCount == 0 {
			young = aged // The allocator is using the page, so only the age bits distinguish survivors from new objects.
		}
		n := &pools[getPoolIndex(p)]
		*n = survivorCounts{n.old + int64(old), n.young + int64(young), n.age2 + int64(age2), n.usedSlots + int64(usedSlots)}
	}
	return pools
}
