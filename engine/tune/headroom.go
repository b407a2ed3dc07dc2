package tune

import (
	"math"
	"slices"
)

// The model may predict no gain from a large heap that has one, and then no run corrects it.
// From run firstHeadroomRun of the exploration, up to maxHeadroomRuns therefore select a heap
// size by the measured RSS alone.
const (
	firstHeadroomRun = 3
	maxHeadroomRuns  = 4
	// minHeapRatio is the minimum size of such a heap, relative to the largest that was within the cap.
	minHeapRatio = 1.08
)

// enqueueHeapSizes enqueues each setting that changes only the initial slots.
func (s *searchSpace) enqueueHeapSizes() {
	for level := 1; level <= maxInitialSlotsLevel; level++ {
		s.enqueue(parameterLevels{}.adjustLevel(initialSlots, level))
	}
}

// computeHeapBounds returns the simulated peak pages of the largest measured heap that was
// filled within the cap, and of the smallest that was never filled, or else [math.MaxInt].
func (t *tuner) computeHeapBounds() (maxFilledPages, minUnfilledPages int) {
	minUnfilledPages = math.MaxInt
	for _, s := range t.listMeasuredSamples() {
		if pages := t.space.points[s.pointIndex].simulation.peakPages; s.hasUnfilledHeap() {
			minUnfilledPages = min(minUnfilledPages, pages)
		} else if t.computeRSSBound(s) <= t.result.MaxRSS {
			maxFilledPages = max(maxFilledPages, pages)
		}
	}
	return maxFilledPages, minUnfilledPages
}

// findLargerHeap returns the index of the point with the most initial slots whose corrected
// RSS is within the cap, or -1 if the measured settings leave no headroom. If the load did not
// fill some heap, it bisects the sizes below that one.
func (t *tuner) findLargerHeap() int {
	points, c := t.space.points, t.fitCorrection()
	maxFilledPages, minUnfilledPages := t.computeHeapBounds()
	var indexes []int
	for i := range points {
		p := &points[i]
		isInRange := float64(p.simulation.peakPages) >= minHeapRatio*float64(maxFilledPages) && p.simulation.peakPages < minUnfilledPages
		if isInRange && p.levels == (parameterLevels{initialSlots: p.levels[initialSlots]}) && !t.isRedundant(p) && c.computeFitProbability(p) >= 0.5 {
			indexes = append(indexes, i)
		}
	}
	slices.SortFunc(indexes, func(a, b int) int { return int(points[a].levels[initialSlots] - points[b].levels[initialSlots]) })
	switch {
	case len(indexes) == 0:
		return -1
	case minUnfilledPages < math.MaxInt:
		return indexes[len(indexes)/2]
	default:
		return indexes[len(indexes)-1]
	}
}
