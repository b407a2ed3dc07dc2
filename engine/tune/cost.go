package tune

import (
	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

// workCounts contains the amount of each kind of GC work.
type workCounts [workKindCount]float64

const (
	workCycles       = iota
	workMajorMarks   // objects marked in major collections
	workMinorMarks   // objects marked in minor collections, which also scan the old objects that reference them
	workFreedObjects // objects freed by sweeping
	workKindCount
)

func countWork(t collector.Totals) workCounts {
	return workCounts{float64(t.GCCount), float64(t.MajorScanCount), float64(t.MinorScanCount), float64(t.AllocationCount - t.LiveSlotCount)}
}

// addScaledCounts returns w plus factor times other.
func (w workCounts) addScaledCounts(other workCounts, factor float64) workCounts {
	for kind := range w {
		w[kind] += factor * other[kind]
	}
	return w
}

// measureWork returns the work of a real run. The counts of collections and of freed
// objects are exact, and the marked objects are extrapolated from records.
func measureWork(records []snapshot.Record, metrics RunMetrics, freedCount int64) workCounts {
	var marked, recordCounts workCounts
	for i, r := range records {
		switch {
		case !r.MarkedSlots.Known:
		case r.Reason.IsMajor():
			marked[workMajorMarks] += valueOrNaN(r.MarkedSlots)
			recordCounts[workMajorMarks]++
		case r.OldObjects.Known:
			old := r.OldObjects
			if i > 0 && records[i-1].GC == r.GC-1 && records[i-1].OldObjects.Known {
				old = records[i-1].OldObjects
			}
			marked[workMinorMarks] += max(0, valueOrNaN(r.MarkedSlots)-valueOrNaN(old))
			recordCounts[workMinorMarks]++
		}
	}
	return workCounts{
		workCycles:       float64(metrics.GCCount),
		workMajorMarks:   float64(metrics.MajorCount) * divideOr(marked[workMajorMarks], recordCounts[workMajorMarks], 0),
		workMinorMarks:   float64(metrics.GCCount-metrics.MajorCount) * divideOr(marked[workMinorMarks], recordCounts[workMinorMarks], 0),
		workFreedObjects: float64(freedCount),
	}
}

// unitCosts contains the seconds per unit of each kind of work.
type unitCosts workCounts

// defaultUnitCosts contains the initial values of a fit. Only their proportions
// matter.
var defaultUnitCosts = unitCosts{workCycles: 100e-6, workMajorMarks: 50e-9, workMinorMarks: 50e-9, workFreedObjects: 25e-9}

func (p *unitCosts) estimateSeconds(w workCounts) (seconds float64) {
	for kind, n := range w {
		seconds += p[kind] * n
	}
	return seconds
}

// A costSample is an amount of work and its measured duration.
type costSample struct {
	work    workCounts
	seconds float64
}

// collectCostSamples returns the timed work of each collection that was recorded in
// detail together with its predecessor.
func collectCostSamples(records []snapshot.Record) (samples []costSample) {
	for i := 1; i < len(records); i++ {
		before, r := records[i-1], records[i]
		if r.GC != before.GC+1 || !hasSurvivorStats(before) || !hasSurvivorStats(r) || !r.GCTime.Known || !r.RemovingObjects.Known {
			continue
		}
		marking, sweeping := workCounts{workCycles: 1}, workCounts{workFreedObjects: valueOrNaN(r.RemovingObjects)}
		if r.Reason.IsMajor() {
			marking[workMajorMarks] = valueOrNaN(r.MarkedSlots)
		} else {
			marking[workMinorMarks] = max(0, valueOrNaN(r.MarkedSlots)-valueOrNaN(before.OldObjects))
		}
		if r.MarkTime.Known && r.SweepTime.Known {
			samples = append(samples, costSample{marking, r.MarkTime.Value}, costSample{sweeping, r.SweepTime.Value})
		} else {
			marking[workFreedObjects] = sweeping[workFreedObjects]
			samples = append(samples, costSample{marking, r.GCTime.Value})
		}
	}
	return samples
}

// fitUnitCosts fits unit costs to samples by Richardson-Lucy iteration, whose
// multiplicative updates keep them positive. Early stopping leaves underdetermined
// costs near their default proportions.
func fitUnitCosts(samples []costSample) unitCosts {
	const iterationCount = 30
	p := defaultUnitCosts
	for range iterationCount {
		var explained, total workCounts
		for _, r := range samples {
			for kind, n := range r.work {
				explained[kind] += n * divideOr(max(0, r.seconds), p.estimateSeconds(r.work), 1)
				total[kind] += n
			}
		}
		for kind := range p {
			if explained[kind] > 0 {
				p[kind] *= explained[kind] / total[kind]
			}
		}
	}
	return p
}
