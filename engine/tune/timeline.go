package tune

import (
	"math"

	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

// A series contains one value per collection. NaN means unknown.
type series []float64

func newUnknownSeries(n int) series {
	s := make(series, n)
	for i := range s {
		s[i] = math.NaN()
	}
	return s
}

// interpolateGaps interpolates unknown values linearly, and extends the first and
// last known values to the ends. If no value is known, all become 0.
func (s series) interpolateGaps() series {
	last, lastValue := -1, 0.0
	for i, v := range s {
		if math.IsNaN(v) {
			continue
		}
		for j := last + 1; j < i; j++ {
			if s[j] = v; last >= 0 {
				s[j] = s[last] + (v-s[last])*float64(j-last)/float64(i-last)
			}
		}
		last, lastValue = i, v
	}
	for j := last + 1; j < len(s); j++ {
		s[j] = lastValue
	}
	return s
}

// A timeline is a recording with unknown values interpolated. Index k represents a
// collection and the interval before it. Index 0 is the program's start, and the
// last index is its end, which has no collection.
type timeline struct {
	// records contains the record of each collection with generation statistics, and
	// nil for a collection without them.
	records []*snapshot.Record
	// times contains the time of each collection, in allocations.
	times series
	// reasons contains the reason of each collection, or 0 if it is unknown.
	reasons []snapshot.Reason
	isMajor []bool
	// promotesByAge is true if Ruby promotes by age only. hasAgeCounts marks the
	// collections whose ages were counted.
	promotesByAge bool
	hasAgeCounts  []bool
	// mallocRates contains the mean malloc bytes per object of each interval.
	mallocRates series
	classes     []objectClass
	// warmupCount is the index of the first recorded collection if the preceding
	// indexes are a shortened, synthetic warm-up. Otherwise it is 0.
	warmupCount int
}

// An objectClass is a set of objects that the collector treats equally: those of
// one pool, or the shady objects that old objects reference.
type objectClass struct {
	pool  uint8
	shady bool
	// allocationFraction is the class's fraction of all allocations.
	allocationFraction series
	// old and young count the survivors of each collection by generation. age2 counts
	// the young survivors of age 2.
	old, young, age2 series
	// survivedOneMajor and survivedTwoMajors remain NaN where they were not counted.
	survivedOneMajor, survivedTwoMajors series
}

// buildTimeline converts the recording to a timeline. If the program's start is
// missing, it adds a synthetic warm-up in which each pool fills to its peak.
func (r *Recording) buildTimeline() *timeline {
	t := r.indexRecords()
	n := len(t.records)
	old := t.extractSurvivorSeries(func(r *snapshot.Record) int64 { return r.OldObjects.Value })
	shady := t.extractSurvivorSeries(func(r *snapshot.Record) int64 { return r.RememberedShadyObjects.Value }).interpolateGaps()
	young := t.extractSurvivorSeries(func(r *snapshot.Record) int64 {
		return r.MarkedSlots.Value - r.OldObjects.Value - r.RememberedShadyObjects.Value
	}).interpolateGaps()

	t.times = t.extractSeries(estimateMarkEndTime)
	t.times[0], t.times[n-1] = 0, valueOrNaN(t.records[n-2].GenerationStats.TotalAllocated)+float64(r.trailingAllocations)
	if !r.isComplete {
		// The warm-up is limited to maxBootCycles intervals, sized from the recorded ones.
		meanInterval, peak := (t.times[n-1]-t.times[t.warmupCount])/float64(n-1-t.warmupCount), max(old[t.warmupCount]+young[t.warmupCount], sumFloats(r.initialHeap.peakLiveCounts[:]))
		skipped := max(0, t.times[t.warmupCount]-min(maxBootCycles*max(meanInterval, peak/4), maxAllocations))
		for k := t.warmupCount; k < n; k++ {
			t.times[k] -= skipped
		}
		old[t.warmupCount/3] = old[t.warmupCount]
		clear(young[:t.warmupCount])
	}
	t.times.interpolateGaps()
	for k := 1; k < n; k++ {
		t.times[k] = max(t.times[k-1], math.Floor(min(t.times[k], t.times[n-1])))
	}

	t.mallocRates = estimateMallocRates(t.records, t.times)
	t.addPools(r.policy.PoolCount(), old.interpolateGaps(), young)
	if !r.isComplete {
		t.addWarmup(r.initialHeap)
	}
	zeros := make(series, n)
	t.classes = append(t.classes, objectClass{shady: true, allocationFraction: zeros, old: shady, young: zeros, age2: zeros, survivedOneMajor: newUnknownSeries(n), survivedTwoMajors: newUnknownSeries(n)})
	return t
}

// indexRecords returns a timeline with each record at its index, and no series yet.
func (r *Recording) indexRecords() *timeline {
	t := &timeline{promotesByAge: !r.policy.HasTrait(collector.PromotesChildren)}
	offset := int64(0) // converts a GC number to its index
	if !r.isComplete {
		t.warmupCount, offset = maxBootCycles, maxBootCycles-r.records[0].GC
	}
	n := r.records[len(r.records)-1].GC + offset + 2
	t.records, t.reasons = make([]*snapshot.Record, n), make([]snapshot.Reason, n)
	t.isMajor, t.hasAgeCounts = make([]bool, n), make([]bool, n)
	for i, record := range r.records {
		k := record.GC + offset
		t.reasons[k], t.isMajor[k] = record.Reason, record.Reason.IsMajor()
		if record.GenerationStats != nil {
			t.records[k], t.hasAgeCounts[k] = &r.records[i], record.GenerationStats.Pools[0].Age2Count.Known
		}
	}
	return t
}

// extractSeries returns selectValue of each record, and NaN for missing records.
func (t *timeline) extractSeries(selectValue func(*snapshot.Record) float64) series {
	s := newUnknownSeries(len(t.records))
	for k, record := range t.records {
		if record != nil {
			s[k] = selectValue(record)
		}
	}
	return s
}

// extractSurvivorSeries extracts an object count that is 0 at the program's start.
func (t *timeline) extractSurvivorSeries(selectValue func(*snapshot.Record) int64) series {
	s := t.extractSeries(func(r *snapshot.Record) float64 {
		return valueOrNaN(snapshot.Optional[int64]{Value: selectValue(r), Known: hasSurvivorStats(*r)})
	})
	s[0] = 0
	return s
}

// estimateMarkEndTime returns the time, in allocations, at which the survivors of r
// were counted. The mutator runs during major marking, and at its end every
// allocated object is either marked or about to be freed.
func estimateMarkEndTime(r *snapshot.Record) float64 {
	if hasSurvivorStats(*r) && r.Reason.IsMajor() && r.HeapLiveObjects.Known {
		return valueOrNaN(r.GenerationStats.TotalAllocated) + max(0, valueOrNaN(r.MarkedSlots)-valueOrNaN(r.HeapLiveObjects))
	}
	return valueOrNaN(r.GenerationStats.TotalAllocated)
}

func valueOrNaN(n snapshot.Optional[int64]) float64 {
	if !n.Known {
		return math.NaN()
	}
	return float64(max(0, n.Value))
}

// addPools distributes the allocations and survivors among the pools.
func (t *timeline) addPools(poolCount int, old, young series) {
	extractPoolSeries := func(selectValue func(snapshot.PoolStats) snapshot.Optional[int64]) (byPool []series) {
		for pool := range poolCount {
			byPool = append(byPool, t.extractSeries(func(r *snapshot.Record) float64 { return valueOrNaN(selectValue(r.GenerationStats.Pools[pool])) }))
		}
		return byPool
	}
	allocations := extractPoolSeries(func(p snapshot.PoolStats) snapshot.Optional[int64] { return p.AllocationCount })
	oldCounts := extractPoolSeries(func(p snapshot.PoolStats) snapshot.Optional[int64] { return p.OldCount })
	youngCounts := extractPoolSeries(func(p snapshot.PoolStats) snapshot.Optional[int64] { return p.YoungCount })
	age2Fractions := extractPoolSeries(func(p snapshot.PoolStats) snapshot.Optional[int64] { return p.Age2Count })

	survivedOneMajor := extractPoolSeries(func(p snapshot.PoolStats) snapshot.Optional[int64] { return p.SurvivedOneMajor })
	survivedTwoMajors := extractPoolSeries(func(p snapshot.PoolStats) snapshot.Optional[int64] { return p.SurvivedTwoMajors })

	for pool := range poolCount {
		for k := range old {
			age2Fractions[pool][k] = min(1, age2Fractions[pool][k]/youngCounts[pool][k])
		}
		// Allocations are counted since the previous statistics, so they cover any gap.
		for k := len(old) - 2; k > 0; k-- {
			if math.IsNaN(allocations[pool][k]) {
				allocations[pool][k] = allocations[pool][k+1]
			}
		}
		allocations[pool].interpolateGaps()
		youngCounts[pool].interpolateGaps()
		if t.warmupCount == 0 {
			oldCounts[pool][0] = 0
		}
		oldCounts[pool].interpolateGaps()
	}
	for k := range old {
		scaleToTotal(allocations, k, 1)
		scaleToTotal(youngCounts, k, young[k])
		// The total of old objects is exact. If per-pool counts are missing, the difference
		// is distributed in proportion to the pools' allocations.
		excess := old[k]
		for _, s := range oldCounts {
			excess -= s[k]
		}
		for pool, s := range oldCounts {
			if k >= t.warmupCount {
				s[k] = max(0, s[k]+excess*allocations[pool][k])
			}
		}
		scaleToTotal(oldCounts, k, old[k])
	}
	for pool := range poolCount {
		class := objectClass{uint8(pool), false, allocations[pool], oldCounts[pool], youngCounts[pool], age2Fractions[pool].interpolateGaps(), survivedOneMajor[pool], survivedTwoMajors[pool]}
		for k := range old {
			class.age2[k] *= class.young[k]
		}
		t.classes = append(t.classes, class)
	}
}

// scaleToTotal scales the k-th counts of byPool so that they sum to total. If all
// are 0, the first pool receives the total.
func scaleToTotal(byPool []series, k int, total float64) {
	currentTotal := 0.0
	for _, s := range byPool {
		currentTotal += s[k]
	}
	for pool, s := range byPool {
		s[k] = total * divideOr(s[k], currentTotal, float64(1-min(pool, 1)))
	}
}

func sumFloats(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}
