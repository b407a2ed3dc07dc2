package tune

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"gcview/engine/collector"
)

// A tenuredObject is a sampled object that is promoted to the old generation. A
// recording does not contain its death time, only survivor counts after major
// collections.
type tenuredObject struct {
	spec *collector.AllocationSpec
	// weight is the number of real objects that the sampled object represents.
	weight float64
	// Times in allocations. phaseEnd is the end of the program phase that allocated the
	// object.
	allocationTime, promotionTime, phaseEnd float64
}

func sumWeights(group []tenuredObject) (total float64) {
	for _, object := range group {
		total += object.weight
	}
	return total
}

// estimatePhaseEnds returns, for each cohort, the time at which the allocation rate
// of tenured objects falls below half of that cohort's rate. Objects allocated in a
// phase tend to die when it ends.
func (t *timeline) estimatePhaseEnds(classes [][]survivalCounts, rng *rand.Rand) series {
	rates, ends := make(series, len(t.times)), make(series, len(t.times))
	for k := 1; k < len(rates); k++ {
		for _, f := range classes {
			rates[k] += divideOr(f[k][promotedByAge]+f[k][promotedEarly], t.times[k]-t.times[k-1], 0)
		}
	}
	for k := range ends {
		ends[k] = maxDeathTime
		if i := slices.IndexFunc(rates[k:], func(rate float64) bool { return rate < rates[k]/2 }); i > 0 {
			ends[k] = t.interpolateTime(k+i, rng.Float64())
		}
	}
	return ends
}

// interpolateTime returns the time at fraction of the k-th interval.
func (t *timeline) interpolateTime(k int, fraction float64) float64 {
	return t.times[k-1] + fraction*(t.times[k]-t.times[k-1])
}

// assignDeathTimes sets the death time of the tenured objects of class so that
// survivor counts match the recording. promoted[k] lists the objects promoted by
// collection k. burstiness is in [0, 1]: 0 spreads deaths evenly, 1 moves them to
// the end of their phase.
func (t *timeline) assignDeathTimes(class *objectClass, promoted [][]tenuredObject, burstiness float64) {
	last := len(t.times) - 1
	// groups contains the objects that have survived zero, one, and more major
	// collections since promotion. deathRate is the fraction of each group that died.
	var groups [3][]tenuredObject
	var deathRate [3]float64
	var intervalStart, intervalLength float64
	for k := 1; k <= last; k++ {
		groups[0] = append(groups[0], promoted[k]...)
		if k < last && !t.isMajor[k] && class.old[k] >= class.old[k-1]-0.5 {
			continue
		}
		var freedObjects []tenuredObject
		// expectedSurvivors[i] counts the survivors of group i and of the older groups.
		expectedSurvivors, olderSurvivors := [3]float64{class.old[k], class.survivedOneMajor[k], class.survivedTwoMajors[k]}, 0.0
		for i, group := range slices.Backward(groups[:]) {
			groupWeight := sumWeights(group)
			dead := groupWeight + olderSurvivors - expectedSurvivors[i]
			switch {
			case k == last: // No later statistics exist, so extrapolate the previous rate.
				dead = groupWeight * deathRate[i] * min(1, divideOr(t.times[k]-intervalStart, intervalLength, 0))
			case math.IsNaN(dead): // Use the previous rate, clamped to agree with the total.
				dead = min(max(groupWeight*deathRate[i], groupWeight+olderSurvivors-class.old[k]), groupWeight+olderSurvivors+sumWeights(slices.Concat(groups[:i]...))-class.old[k])
			}
			n := 0
			for sum := 0.0; n < len(group) && sum+group[n].weight/2 < dead; n++ {
				sum += group[n].weight
			}
			freedObjects, groups[i] = append(freedObjects, group[:n]...), group[n:]
			deathRate[i], olderSurvivors = divideOr(max(0, dead), groupWeight, 0), olderSurvivors+sumWeights(groups[i])
		}
		scheduleDeaths(freedObjects, intervalStart, t.times[k], burstiness)
		groups = [3][]tenuredObject{nil, groups[0], slices.Concat(groups[1], groups[2])}
		intervalStart, intervalLength = t.times[k], t.times[k]-intervalStart
		if k < t.warmupCount { // The survivor statistics do not cover synthetic warm-up collections.
			groups, deathRate = [3][]tenuredObject{slices.Concat(groups[:]...)}, [3]float64{}
		}
	}
}

// scheduleDeaths spreads deaths evenly between from and to, in FIFO order, but no
// later than each object's phaseEnd. As burstiness goes from 0 to 1, objects whose
// phase ends in that interval are delayed to its end.
func scheduleDeaths(freedObjects []tenuredObject, from, to, burstiness float64) {
	slices.SortStableFunc(freedObjects, func(a, b tenuredObject) int { return cmp.Compare(a.allocationTime, b.allocationTime) })
	total, sum := sumWeights(freedObjects), 0.0
	for _, object := range freedObjects {
		deathTime := min(from+(to-from)*(sum+object.weight/2)/total, object.phaseEnd)
		if object.phaseEnd < to {
			deathTime += burstiness * (object.phaseEnd - deathTime)
		}
		object.spec.DeathTime = uint32(max(deathTime, from, object.promotionTime) + 1)
		sum += object.weight
	}
}
