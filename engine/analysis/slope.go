package analysis

import (
	"slices"

	"gcview/engine/snapshot"
)

// A Slope is the trend of the live slot count after major collections. Only major
// collections distinguish heap growth from old garbage that has not been collected
// yet.
type Slope struct {
	// MajorCount is the number of major collections in the fit.
	MajorCount int
	// CycleCount is set instead of MajorCount if the fit includes minor collections.
	CycleCount int
	// FirstLiveSlots and LastLiveSlots are the live slot counts after the first and
	// last collections in the fit.
	FirstLiveSlots, LastLiveSlots int64
	// PerSecond and PerMajor are least-squares fits, in slots.
	PerSecond, PerMajor snapshot.Optional[float64]
}

// getSurvivorCount returns the number of slots that survived the collection r.
func getSurvivorCount(r *snapshot.Record) snapshot.Optional[int64] {
	if r.MarkedSlots.Known {
		return r.MarkedSlots
	}
	return r.HeapLiveObjects
}

// getLateSlope returns the current trend of the heap: the slope over the second
// half of the major GCs. If that slope is outdated, it returns the slope over the
// last recentFraction of the run, or a zero Slope if that period has fewer than
// minTrendRecords records.
func (r *Run) getLateSlope() Slope {
	later := selectSecondHalf(filterMajors(r.currentHeapRecords()))
	if !r.isSlopeOutdated(later) {
		return computeSlope(later)
	}
	recent := r.getRecentRecords()
	if len(recent) < minTrendRecords {
		return Slope{}
	}
	return Slope{
		CycleCount:     int(recent[len(recent)-1].GC-recent[0].GC) + 1,
		FirstLiveSlots: getSurvivorCount(recent[0]).Value, LastLiveSlots: getSurvivorCount(recent[len(recent)-1]).Value,
		PerSecond: computeSlope(recent).PerSecond,
	}
}

const (
	// recentFraction is the final fraction of a run's duration from which the current
	// trend is computed.
	recentFraction = 0.25
	// minTrendRecords is the minimum number of records for a trend fit.
	minTrendRecords = 3
	// slowdownFactor is the factor by which the growth rate must drop for a slope to be
	// outdated.
	slowdownFactor = 4
)

// isSlopeOutdated reports whether the slope over majorRecords no longer describes
// the heap. A heap that has stopped growing triggers no more major GCs, so the last
// major GCs are often from the growth phase.
func (r *Run) isSlopeOutdated(majorRecords []*snapshot.Record) bool {
	rate := computeSlope(majorRecords).PerSecond
	if !rate.Known {
		return false
	}
	if rate.Value <= 0 {
		return majorRecords[len(majorRecords)-1].InvokeTime.Value < r.getTimeBeforeEnd(0.5)
	}
	recent := r.getRecentRecords()
	if len(recent) < minTrendRecords {
		// One major GC after a long idle period lowers the fitted rate, so the rate is also
		// computed without the last record.
		rate.Value = max(rate.Value, computeSlope(majorRecords[:len(majorRecords)-1]).PerSecond.Value)
	}
	bound := r.getMaxGrowthRate(recent)
	return bound.Known && bound.Value < rate.Value/slowdownFactor
}

// getTimeBeforeEnd returns r.Last.Time minus fraction of the run's duration.
func (r *Run) getTimeBeforeEnd(fraction float64) float64 {
	start := r.First.Time
	if records := r.currentHeapRecords(); len(records) > 0 && records[0].InvokeTime.Known {
		start = min(start, records[0].InvokeTime.Value)
	}
	return r.Last.Time - fraction*(r.Last.Time-start)
}

// getRecentRecords returns the records with a known survivor count from the last
// recentFraction of the run, and the preceding such record.
func (r *Run) getRecentRecords() (recent []*snapshot.Record) {
	records, start := r.currentHeapRecords(), r.getTimeBeforeEnd(recentFraction)
	for i := len(records) - 1; i >= 0; i-- {
		if record := &records[i]; record.InvokeTime.Known && getSurvivorCount(record).Known {
			if recent = append(recent, record); record.InvokeTime.Value <= start {
				break
			}
		}
	}
	slices.Reverse(recent)
	return recent
}

// getMaxGrowthRate returns an upper bound on the growth over recent, in live slots
// per second. The result is a bound because a minor GC counts old garbage as live.
func (r *Run) getMaxGrowthRate(recent []*snapshot.Record) snapshot.Optional[float64] {
	if len(recent) == 1 {
		// No GC has run since recent[0], so every object in the heap may be live.
		live := r.Last.Stat.Get("heap_live_slots")
		growth := snapshot.Optional[float64]{Value: float64(live.Value - getSurvivorCount(recent[0]).Value), Known: live.Known}
		return computeRatio(growth, snapshot.Known(r.Last.Time-recent[0].InvokeTime.Value))
	}
	// The decrease at a major GC can cancel the growth in a fit over all records.
	var growth, seconds float64
	for i := 1; i < len(recent); i++ {
		if recent[i].MajorCount == 0 {
			growth += float64(getSurvivorCount(recent[i]).Value - getSurvivorCount(recent[i-1]).Value)
			seconds += recent[i].InvokeTime.Value - recent[i-1].InvokeTime.Value
		}
	}
	bound := computeSlope(recent).PerSecond
	if betweenMajors := computeRatio(snapshot.Known(growth), snapshot.Known(seconds)); betweenMajors.Known {
		bound.Value = max(bound.Value, betweenMajors.Value)
	}
	return bound
}

// filterMajors returns the records of major collections with a known survivor
// count.
func filterMajors(records []snapshot.Record) []*snapshot.Record {
	var selected []*snapshot.Record
	for i := range records {
		if r := &records[i]; r.Reason.IsMajor() && getSurvivorCount(r).Known {
			selected = append(selected, r)
		}
	}
	return selected
}

// MinMajorCount is the minimum number of major collections required to detect heap
// growth.
const MinMajorCount = 3

// selectSecondHalf returns the second half of majorRecords, but at least
// [MinMajorCount] records, or nil if there are fewer.
func selectSecondHalf(majorRecords []*snapshot.Record) []*snapshot.Record {
	if len(majorRecords) < MinMajorCount {
		return nil
	}
	return majorRecords[len(majorRecords)-max(MinMajorCount, len(majorRecords)/2):]
}

func computeSlope(majorRecords []*snapshot.Record) Slope {
	s := Slope{MajorCount: len(majorRecords)}
	var byTime, byMajor []point
	for i, r := range majorRecords {
		if s.LastLiveSlots = getSurvivorCount(r).Value; i == 0 {
			s.FirstLiveSlots = s.LastLiveSlots
		}
		byMajor = append(byMajor, point{float64(i), float64(s.LastLiveSlots)})
		if r.InvokeTime.Known {
			byTime = append(byTime, point{r.InvokeTime.Value, float64(s.LastLiveSlots)})
		}
	}
	s.PerSecond, s.PerMajor = fitSlope(byTime), fitSlope(byMajor)
	return s
}

type point struct{ x, y float64 }

// fitSlope returns the slope of the least-squares line through points.
func fitSlope(points []point) snapshot.Optional[float64] {
	var mean point
	for _, p := range points {
		mean.x, mean.y = mean.x+p.x, mean.y+p.y
	}
	// Dividing last keeps the slope of a flat series at exactly 0.
	mean.x, mean.y = mean.x/float64(len(points)), mean.y/float64(len(points))
	var covariance, variance float64
	for _, p := range points {
		covariance += (p.x - mean.x) * (p.y - mean.y)
		variance += (p.x - mean.x) * (p.x - mean.x)
	}
	return computeRatio(snapshot.Known(covariance), snapshot.Known(variance))
}
