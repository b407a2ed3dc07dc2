package analysis

import (
	"cmp"
	"slices"

	"gcview/engine/snapshot"
)

// A Summary holds the statistics of a run. Times are in seconds.
type Summary struct {
	// DurationSeconds is the length of the run, and GCTime the part spent in GC.
	DurationSeconds        float64
	GCTime, GCTimeFraction snapshot.Optional[float64]
	CycleTimes             Percentiles

	// MinorCount and MajorCount count the collections that have a record.
	MinorCount, MajorCount int64
	// GCBy counts collections by their :gc_by cause, and MajorBy counts major
	// collections by their :major_by cause. Both are sorted by descending count.
	GCBy, MajorBy snapshot.Values

	// AllocationCount and PromotionCount count objects. The rates are in objects per
	// second.
	AllocationCount, AllocationRate snapshot.Optional[float64]
	PromotionCount, PromotionRate   snapshot.Optional[float64]
	// IsPromotionCountExact is false if PromotionCount and PromotionRate are lower bounds.
	IsPromotionCountExact bool

	// Slope is the trend over all major collections. LateSlope is the trend at the end
	// of the run, which excludes startup growth.
	Slope, LateSlope Slope
	// Memory is nil unless the source is a process, or its trace.
	Memory *MemoryGrowth
}

// UnknownCause is the cause of those collections in a merged record whose reason
// was not recorded.
const UnknownCause = "unknown"

// minTimedFraction is the minimum fraction of timed collections for which
// percentiles are reported if GC.measure_total_time was false.
const minTimedFraction = 0.9

// Summarize computes the statistics of the run, which must have at least one
// snapshot.
func (r *Run) Summarize() Summary {
	s := Summary{DurationSeconds: r.Last.Time - r.First.Time, CycleTimes: ComputePercentiles(r.Records)}
	s.Slope, s.LateSlope = computeSlope(filterMajors(r.currentHeapRecords())), r.getLateSlope()
	if r.Last != r.First {
		s.GCTime, s.AllocationCount = r.sumGCTime(), r.countAllocations()
		s.PromotionCount, s.IsPromotionCountExact = r.countPromotions()
	}
	if hasTimingGap := r.Last.Stat.Get("time").Known && !r.Last.Source.Simulated && !r.HasGCTime(); hasTimingGap &&
		float64(s.CycleTimes.CycleCount) < minTimedFraction*float64(r.Last.CompletedGCCount()-r.First.CompletedGCCount()) {
		s.CycleTimes = Percentiles{}
	}
	seconds := snapshot.Known(s.DurationSeconds)
	s.GCTimeFraction = computeRatio(s.GCTime, seconds)
	s.AllocationRate, s.PromotionRate = computeRatio(s.AllocationCount, seconds), computeRatio(s.PromotionCount, seconds)
	s.countCauses(r.Records)
	s.Memory = ComputeMemoryGrowth(r.Last)
	return s
}

// countAllocations counts the objects allocated in the run. For a command that ran to its
// exit, the count starts at 0: the first snapshot is read at an arbitrary point of Ruby's
// boot, which would make the count vary by thousands between identical runs.
func (r *Run) countAllocations() snapshot.Optional[float64] {
	const key = "total_allocated_objects"
	if exit := r.Last.Exit; exit != nil && exit.HasFinalTotals && r.Last.Source.MasterPID == 0 {
		return computeDelta(snapshot.Values{{Name: key}}, r.Last.Stat, key)
	}
	return r.computeStatDelta(key)
}

// sumGCTime sums the records' GC times if they cover every collection of the run.
// Otherwise it uses GC.stat(:time), which has millisecond resolution.
func (r *Run) sumGCTime() snapshot.Optional[float64] {
	var seconds float64
	var cycles int64
	for _, record := range r.observedRecords() {
		if record.GCTime.Known {
			seconds += record.GCTime.Value
			cycles += record.CycleCount
		}
	}
	if cycles >= r.Last.CompletedGCCount()-r.First.CompletedGCCount() {
		return snapshot.Known(seconds)
	}
	if !r.HasGCTime() {
		return unknownValue
	}
	return computeRatio(r.computeStatDelta("time"), snapshot.Known(1000.0))
}

// HasGCTime reports whether Ruby's total GC time includes every collection of the
// run. A trace with an empty Source.Release does not record GC.measure_total_time;
// in such a trace, two consecutive records with an unknown GCTime indicate that
// timing was disabled.
func (r *Run) HasGCTime() bool {
	if records := r.observedRecords(); r.Last.Source.Release == "" {
		for i := 1; i < len(records); i++ {
			if !records[i-1].GCTime.Known && !records[i].GCTime.Known {
				return false
			}
		}
	}
	return r.Last.HasGCTime()
}

// countPromotions counts the objects promoted to the old generation. Without the
// obj_promote debug counter it returns the greater of two lower bounds.
func (r *Run) countPromotions() (count snapshot.Optional[float64], isExact bool) {
	if counted := computeDelta(r.First.Counters, r.Last.Counters, "obj_promote"); counted.Known {
		return counted, true
	}
	count = r.sumOldObjectIncreases()
	// The table's total is the number of new bits in the uncollectible bitmaps; only its
	// classes are sampled. It is cumulative, so it may include promotions before the run.
	if t := r.Last.Classes; t != nil && t.PromotionStartGC.Known && t.PromotionStartGC.Value >= r.First.CompletedGCCount() {
		if total := float64(t.SumRows().PromotedCount); total > count.Value {
			count = snapshot.Known(total)
		}
	}
	return count, false
}

// sumOldObjectIncreases sums the increases of old_objects. It omits the promotions that
// are offset by old objects freed in the same major collection.
func (r *Run) sumOldObjectIncreases() snapshot.Optional[float64] {
	if r.DroppedCount > 0 {
		return unknownValue
	}
	promoted, old := unknownValue, r.First.Stat.Get("old_objects")
	// Major marking recounts old_objects from zero.
	if r.First.Phase != snapshot.PhaseMutator {
		old.Known = false
	}
	for _, record := range r.observedRecords() {
		if !record.OldObjects.Known {
			continue
		}
		if old.Known {
			promoted = snapshot.Known(promoted.Value + float64(max(0, record.OldObjects.Value-old.Value)))
		}
		old = record.OldObjects
	}
	return promoted
}

func (s *Summary) countCauses(records []snapshot.Record) {
	for _, record := range records {
		s.MinorCount += record.CycleCount - record.MajorCount
		s.MajorCount += record.MajorCount
		s.GCBy = addCount(s.GCBy, cmp.Or(record.Reason.GCBy(), UnknownCause), 1)
		s.GCBy = addCount(s.GCBy, UnknownCause, record.CycleCount-1)
		knownCauseCount := int64(0)
		if record.Reason.IsMajor() {
			knownCauseCount = 1
		}
		s.MajorBy = addCount(s.MajorBy, record.Reason.MajorBy(), knownCauseCount)
		s.MajorBy = addCount(s.MajorBy, UnknownCause, record.MajorCount-knownCauseCount)
	}
	byCountDescending := func(a, b snapshot.Value) int { return cmp.Compare(b.Count, a.Count) }
	slices.SortStableFunc(s.GCBy, byCountDescending)
	slices.SortStableFunc(s.MajorBy, byCountDescending)
}

func addCount(counts snapshot.Values, name string, n int64) snapshot.Values {
	if n <= 0 {
		return counts
	}
	if i := slices.IndexFunc(counts, func(v snapshot.Value) bool { return v.Name == name }); i >= 0 {
		counts[i].Count += n
		return counts
	}
	return append(counts, snapshot.Value{Name: name, Count: n})
}
