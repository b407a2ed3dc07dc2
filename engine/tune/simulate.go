package tune

import (
	"context"
	"fmt"
	"iter"

	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

// maxCycleRatio is the maximum number of simulated collections per recorded one.
const maxCycleRatio = 100

// maxBatchSize is the maximum number of consecutive objects with the same lifetime.
// Larger batches simulate faster, but make whole pages live or die together, which
// is unrealistic.
const maxBatchSize = 32

var errThrashing = fmt.Errorf("simulation aborted: its GC count exceeds %d times the recorded count", maxCycleRatio)

// A simulationResult contains the metrics of one simulation of a population.
type simulationResult struct {
	gcCount, majorCount, peakPages int
	work                           workCounts
	// longestGCSeconds is the estimated GC time of the most expensive collection.
	longestGCSeconds float64
	// peakBytes is the peak size of pages, malloc memory and the transient heap.
	// recordedPeakBytes is the value of peakBytes at the last recorded collection.
	peakBytes, recordedPeakBytes int
}

// newBootedHeap returns a heap with pages[i] pages in pool i, and at least one, as
// in Ruby after boot. A pool without pages would receive allocatable pages at each
// collection.
func newBootedHeap(o collector.Options, pages poolSizes) (*collector.Heap, error) {
	o.LifetimeMode = true
	h, err := collector.New(o)
	for pool := 0; err == nil && pool < o.Policy.PoolCount(); pool++ {
		h.PreallocatePages(uint8(pool), max(1, int(pages[pool])))
	}
	return h, err
}

// A simulation is a heap and the statistics that the heap does not track.
type simulation struct {
	heap      *collector.Heap
	costs     *unitCosts
	transient transientHeap
	// cycleStart contains the totals when the last collection was detected.
	cycleStart       collector.Totals
	longestGCSeconds float64
}

func (s *simulation) allocateBatch(spec collector.AllocationSpec, count int) {
	spec.MallocBytes += s.transient.allocateContents(count)
	if s.heap.AllocateCohort(spec, count); s.heap.GCCount() != s.cycleStart.GCCount {
		s.finishCycle()
		s.transient.usedBytes = 0
	}
}

// finishCycle attributes the work since the previous call to one collection.
func (s *simulation) finishCycle() {
	totals := s.heap.Totals()
	s.longestGCSeconds = max(s.longestGCSeconds, s.costs.estimateSeconds(countWork(totals).addScaledCounts(countWork(s.cycleStart), -1)))
	s.cycleStart = totals
}

func (s *simulation) computePeakBytes() int { return s.heap.Totals().PeakBytes + s.transient.peakBytes }

// allocateGarbage repeats the allocations of cohorts, without survivors, until the heap has
// started gcCount collections.
func (s *simulation) allocateGarbage(ctx context.Context, cohorts []cohort, gcCount int) error {
	const maxRepeatCount = 100
	for i := 0; i < maxRepeatCount*len(cohorts) && s.heap.GCCount() < gcCount && ctx.Err() == nil; i++ {
		for spec, count := range cohorts[i%len(cohorts)].allocationBatches() {
			s.allocateBatch(collector.AllocationSpec{PoolIndex: spec.PoolIndex, MallocBytes: spec.MallocBytes}, count)
		}
	}
	return ctx.Err()
}

// steadyStateGCCount is the number of collections after which a heap has been full often
// enough to have reached its peak memory.
const steadyStateGCCount = 3

// simulate allocates the population of f, with changes applied to the recorded settings.
func (m *Model) simulate(ctx context.Context, f *fittedPopulation, changes Env) (result simulationResult, err error) {
	options := collector.Options{Policy: m.policy, Settings: m.Env.With(changes).SelectGCVariables(), Seed: f.seed}
	h, err := newBootedHeap(options, m.computeInitialPages(changes))
	if err != nil {
		return result, err
	}
	h.Toggle(snapshot.SwitchProfiler)
	s := simulation{heap: h, costs: &m.costs, transient: transientHeap{bytesPerObject: m.transientBytesPerObject}}
	var start collector.Totals
	for i, c := range f.cohorts {
		if i == f.warmupCount && i > 0 {
			start, s.longestGCSeconds = h.Totals(), 0
			h.ResetPeakPages()
		}
		result.recordedPeakBytes = s.computePeakBytes()
		if err := ctx.Err(); err != nil {
			return result, err
		}
		for spec, count := range c.allocationBatches() {
			if s.allocateBatch(spec, count); h.GCCount() > maxCycleRatio*len(f.cohorts) {
				return result, errThrashing
			}
		}
		if c.explicitGCReason != 0 {
			h.Collect(c.explicitGCReason)
		}
	}
	recordedEnd := h.Totals()
	result.gcCount, result.majorCount = recordedEnd.GCCount-start.GCCount, recordedEnd.MajorCount-start.MajorCount
	// A heap that the recorded allocations do not fill would otherwise appear to need less
	// memory and GC time than it does later.
	if m.continuesAfterEnd {
		err = s.allocateGarbage(ctx, f.cohorts[f.warmupCount:], start.GCCount+steadyStateGCCount)
	}
	s.finishCycle()
	end := h.Totals()
	recordedFraction := divideOr(float64(recordedEnd.AllocationCount-start.AllocationCount), float64(end.AllocationCount-start.AllocationCount), 1)
	result.work = workCounts{}.addScaledCounts(countWork(end).addScaledCounts(countWork(start), -1), recordedFraction)
	result.peakPages, result.peakBytes, result.longestGCSeconds = end.PeakPageCount, s.computePeakBytes(), s.longestGCSeconds
	return result, err
}

// allocationBatches yields all objects of the cohort, in batches of identical
// objects. If a batch would exceed maxBatchSize, each part of the sample is
// repeated.
func (c *cohort) allocationBatches() iter.Seq2[collector.AllocationSpec, int] {
	const partCount = 8
	return func(yield func(collector.AllocationSpec, int) bool) {
		n := len(c.sample)
		if n == 0 {
			return
		}
		repeatCount := (c.objectCount-1)/(n*maxBatchSize) + 1
		batchCount := n * repeatCount
		baseSize, remainder, carry := c.objectCount/batchCount, c.objectCount%batchCount, 0
		for part := range partCount {
			for range repeatCount {
				for _, spec := range c.sample[part*n/partCount : (part+1)*n/partCount] {
					batchSize := baseSize
					if carry += remainder; carry >= batchCount {
						batchSize, carry = batchSize+1, carry-batchCount
					}
					if !yield(spec, batchSize) {
						return
					}
				}
			}
		}
	}
}
