package tune

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

// sampleSize is the number of sampled objects per interval. A larger sample
// resolves rarer survivors, but is slower to fit. A long recording divides
// maxTotalSamples, at 12 bytes each, among its intervals.
const sampleSize, maxTotalSamples = 2048, 1 << 20

// firstClassPool is the first pool whose slots are large enough for a class.
const firstClassPool = 2

// maxDeathTime is later than the end of any recording, and marks objects that never
// die.
const maxDeathTime = 1<<31 - 1

// A population is a set of synthetic objects that match a timeline.
type population struct {
	cohorts []cohort
	// warmupCount is the number of cohorts before the recording begins.
	warmupCount int
}

// A cohort is the set of objects allocated between two recorded collections.
type cohort struct {
	// sample is in allocation order, and represents objectCount objects.
	sample      []collector.AllocationSpec
	objectCount int
	// explicitGCReason is the reason of the collection that the program requests at the
	// end of the cohort, or 0.
	explicitGCReason snapshot.Reason
}

// survivalCounts counts the objects of one object class and cohort by how long they
// survive.
type survivalCounts [survivalKindCount]float64

const (
	diesBeforeFirstGC = iota // dies before the first collection
	survivesOneGC            // dies before the second collection
	survivesTwoGCs           // dies before the third collection
	promotedByAge            // promoted by the third collection
	promotedEarly            // promoted by the first collection, as a class or the child of an old object
	survivalKindCount
)

// computeSurvivalCounts tracks each cohort of class through the statistics of its first
// three collections.
func (class *objectClass) computeSurvivalCounts(t *timeline) []survivalCounts {
	last := len(t.times) - 1
	// Per collection: the survivors of age 1 and of age 2, and the objects promoted
	// from age 2 and from age 0. Two extrapolated entries follow the end.
	age1, age2, agePromotions, earlyPromotions := make(series, last+3), make(series, last+3), make(series, last+3), make(series, last+3)
	countAllocations := func(k int) float64 { return class.allocationFraction[k] * (t.times[k] - t.times[k-1]) }

	// An unobservable count is estimated from the most recent rate.
	var rates struct{ age1, age2, agePromotions, earlyPromotions float64 }
	for k := 1; k < len(age1); k++ {
		allocated := t.times[min(k, last)] - t.times[min(k-1, last)]
		age1[k], age2[k], agePromotions[k], earlyPromotions[k] = rates.age1*allocated, rates.age2*age1[k-1], rates.agePromotions*age2[k-1], rates.earlyPromotions*allocated
		if k >= last {
			if k == last && !class.shady {
				age1[k], earlyPromotions[k] = min(age1[k], countAllocations(k)), min(earlyPromotions[k], countAllocations(k))
			}
			continue
		}
		age1[k], age2[k] = class.young[k]-class.age2[k], class.age2[k]
		rates.age1, rates.age2 = divideOr(age1[k], allocated, 0), min(1, divideOr(age2[k], age1[k-1], rates.age2))
		// In a major collection, freed old objects offset the promotions.
		oldIncrease := class.old[k] - class.old[k-1]
		if oldIncrease < agePromotions[k]+earlyPromotions[k] && (t.isMajor[k] || oldIncrease < 0) {
			continue
		}
		agePromotions[k] = min(oldIncrease, age2[k-1])
		if t.promotesByAge && k >= snapshot.OldAge && (class.pool < firstClassPool || !t.hasAgeCounts[k-1] || !t.hasAgeCounts[k]) {
			agePromotions[k] = oldIncrease
		} else if !class.shady {
			agePromotions[k] = max(agePromotions[k], oldIncrease-max(0, countAllocations(k)-age1[k]))
		}
		earlyPromotions[k] = oldIncrease - agePromotions[k]
		rates.agePromotions, rates.earlyPromotions = min(1, divideOr(agePromotions[k], age2[k-1], rates.agePromotions)), divideOr(earlyPromotions[k], allocated, 0)
	}

	counts := make([]survivalCounts, last+1)
	for k := 1; k <= last; k++ {
		// An object that survived a later collection also survived the earlier ones.
		two := max(age2[k+1], agePromotions[k+2])
		one := max(age1[k], two)
		counts[k] = survivalCounts{max(0, countAllocations(k)-one-earlyPromotions[k]), one - two, two - agePromotions[k+2], agePromotions[k+2], earlyPromotions[k]}
	}
	return counts
}

func divideOr(a, b, fallback float64) float64 {
	if b <= 0 {
		return fallback
	}
	return a / b
}

// generatePopulation generates a synthetic population. Different seeds vary the
// properties that the recording does not determine.
func (t *timeline) generatePopulation(rng *rand.Rand) *population {
	last := len(t.times) - 1
	p := &population{cohorts: make([]cohort, last), warmupCount: t.warmupCount}
	// An object that dies young lives a whole number of intervals, so the live count
	// changes linearly between collections.
	computeDeathTime := func(k int, fraction float64) uint32 {
		if k > last {
			return maxDeathTime
		}
		return uint32(t.interpolateTime(k, fraction) + 1)
	}
	countsByClass, tenured := make([][]survivalCounts, len(t.classes)), make([][][]tenuredObject, len(t.classes))
	for i := range t.classes {
		countsByClass[i], tenured[i] = t.classes[i].computeSurvivalCounts(t), make([][]tenuredObject, last+3)
	}
	ends := t.estimatePhaseEnds(countsByClass, rng)

	for k := 1; k <= last; k++ {
		c := &p.cohorts[k-1]
		c.objectCount = int(t.times[k] - t.times[k-1])
		if reason := t.reasons[k]; reason&(snapshot.ByMethod|snapshot.ByCAPI) != 0 {
			c.explicitGCReason = snapshot.ByMethod | reason&(snapshot.FullMark|snapshot.Compact)
		}
		var kinds []float64
		if k <= maxBootCycles {
			addJitter(countsByClass, k, rng)
		}
		for i := range t.classes {
			kinds = append(kinds, countsByClass[i][k][:]...)
		}
		c.sample = make([]collector.AllocationSpec, min(c.objectCount, sampleSize, maxTotalSamples/last))
		weight, smallestPoolCount := float64(c.objectCount)/float64(len(c.sample)), 0
		for j, kind := range drawStratifiedSample(kinds, len(c.sample), rng) {
			i, spec := kind/survivalKindCount, &c.sample[j]
			intervalFraction := (float64(j) + 0.5) / float64(len(c.sample))
			spec.PoolIndex, spec.Shady = t.classes[i].pool, t.classes[i].shady
			if spec.PoolIndex == 0 {
				smallestPoolCount++
			}
			switch survivalKind := kind % survivalKindCount; survivalKind {
			case survivesOneGC, survivesTwoGCs:
				spec.DeathTime = computeDeathTime(k+survivalKind, intervalFraction)
			case promotedByAge, promotedEarly:
				promotion := k + snapshot.OldAge - 1
				if spec.PromoteEarly = survivalKind == promotedEarly; spec.PromoteEarly {
					promotion = k
				}
				spec.DeathTime = maxDeathTime
				tenured[i][promotion] = append(tenured[i][promotion], tenuredObject{spec, weight, t.interpolateTime(k, intervalFraction), t.times[min(promotion, last)], ends[k]})
			}
		}
		// Objects too large for any slot use the smallest slot and malloc their contents.
		for j := range c.sample {
			if spec := &c.sample[j]; spec.PoolIndex == 0 {
				spec.MallocBytes = uint32(min(t.mallocRates[k]*float64(len(c.sample))/float64(smallestPoolCount)+rng.Float64(), 1<<30))
			}
		}
	}
	burstiness := rng.Float64()
	for i := range t.classes {
		t.assignDeathTimes(&t.classes[i], tenured[i], burstiness)
	}
	return p
}

// addJitter randomizes the undetermined properties of the k-th cohort: the
// distribution over pools within the interval, and the objects in use at one
// instant. A heap grows in steps at thresholds, so small differences during startup
// persist. Varying them yields the range of possible results, whose median is
// closer to a real run than any single population.
func addJitter(classes [][]survivalCounts, k int, rng *rand.Rand) {
	const sigma = 0.15
	drawJitterFactor := func() float64 { return math.Exp(sigma*rng.NormFloat64() - sigma*sigma/2) }
	var remaining, garbage float64
	for _, class := range classes {
		f := &class[k]
		remaining += f[diesBeforeFirstGC] + f[survivesOneGC]
		f[diesBeforeFirstGC], f[survivesOneGC] = f[diesBeforeFirstGC]*drawJitterFactor(), f[survivesOneGC]*drawJitterFactor()
		remaining, garbage = remaining-f[survivesOneGC], garbage+f[diesBeforeFirstGC]
	}
	for _, class := range classes {
		class[k][diesBeforeFirstGC] *= divideOr(max(0, remaining), garbage, 1)
	}
}

// drawStratifiedSample returns n indexes into weights. Each occurs in proportion to
// its weight, to within one, and they are evenly distributed by a golden ratio
// sequence.
func drawStratifiedSample(weights []float64, n int, rng *rand.Rand) []int {
	total := 0.0
	for _, w := range weights {
		total += w
	}
	order, keys, shift := make([]int, n), make([]uint32, n), rng.Uint32()
	for j := range order {
		order[j], keys[j] = j, shift+uint32(j)*0x9e3779b9
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(keys[a], keys[b]) })

	indexes, i, cumulativeWeight, start := make([]int, n), 0, weights[0], rng.Float64()
	for j, index := range order {
		for total*(start+float64(j))/float64(n) > cumulativeWeight && i+1 < len(weights) {
			i++
			cumulativeWeight += weights[i]
		}
		indexes[index] = i
	}
	return indexes
}
