package analysis

import (
	"cmp"
	"slices"

	"gcview/engine/snapshot"
)

// Percentiles describes the distribution of GC time per collection, in seconds.
type Percentiles struct {
	// CycleCount is the number of timed collections. If it is 0, the other fields are
	// unknown.
	CycleCount         int64
	P50, P90, P99, Max float64
	// MaxGC is the number of the collection whose time is Max.
	MaxGC int64
}

// MeanCycleTime returns the GC time per collection of r, which may merge several
// collections.
func MeanCycleTime(r *snapshot.Record) snapshot.Optional[float64] {
	return computeRatio(r.GCTime, snapshot.Known(float64(r.CycleCount)))
}

// ComputePercentiles returns the nearest-rank percentiles of GC time. A merged
// record counts as CycleCount collections of its mean time.
func ComputePercentiles(records []snapshot.Record) Percentiles {
	type timedRecord struct {
		seconds        float64
		gc, cycleCount int64
	}
	var p Percentiles
	times := make([]timedRecord, 0, len(records))
	for i := range records {
		if t := MeanCycleTime(&records[i]); t.Known {
			times = append(times, timedRecord{t.Value, records[i].GC, records[i].CycleCount})
			p.CycleCount += records[i].CycleCount
		}
	}
	// Among equal times the earliest GC sorts last, and therefore becomes MaxGC.
	slices.SortFunc(times, func(a, b timedRecord) int { return cmp.Or(cmp.Compare(a.seconds, b.seconds), cmp.Compare(b.gc, a.gc)) })

	var cumulativeCount int64
	for _, t := range times {
		for _, rank := range []struct {
			percent int64
			seconds *float64
		}{{50, &p.P50}, {90, &p.P90}, {99, &p.P99}} {
			if cumulativeCount*100 < rank.percent*p.CycleCount {
				*rank.seconds = t.seconds
			}
		}
		cumulativeCount += t.cycleCount
		p.Max, p.MaxGC = t.seconds, t.gc
	}
	return p
}
