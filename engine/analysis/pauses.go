package analysis

import (
	"iter"
	"time"

	"gcview/engine/snapshot"
)

// A PauseSummary holds the statistics of a [snapshot.PauseLog].
type PauseSummary struct {
	*snapshot.PauseLog
	// Stats is nil if any interval was polled, because polling does not observe the
	// count or the distribution of pauses.
	Stats *snapshot.PauseStats
	// Total is the pause time within MeasuredTime, and Fraction their ratio.
	Total, MeasuredTime time.Duration
	Fraction            snapshot.Optional[float64]
}

// PausePercents lists the percentiles that screens and reports show.
var PausePercents = []float64{50, 90, 99, 99.9}

// SummarizePauses returns the summary of log at the [snapshot.Snapshot.Time] seconds,
// or nil if log is nil.
func SummarizePauses(log *snapshot.PauseLog, seconds float64) *PauseSummary {
	if log == nil {
		return nil
	}
	s := &PauseSummary{PauseLog: log, Stats: log.ComputeStats(), MeasuredTime: log.SumDuration(snapshot.ConvertSeconds(seconds))}
	s.Total = s.Stats.Total + log.UnlistedTime
	s.Fraction = computeRatio(snapshot.Known(s.Total.Seconds()), snapshot.Known(s.MeasuredTime.Seconds()))
	if log.Method() == snapshot.PauseMethodPolling {
		s.Stats = nil
	}
	return s
}

// ComputeWorstFraction returns the largest fraction of any window of
// snapshot.PauseWindowSizes[i] that pauses took. It is unknown with polling, and until
// the measurement is as long as the window.
func (s *PauseSummary) ComputeWorstFraction(i int) snapshot.Optional[float64] {
	size := snapshot.PauseWindowSizes[i]
	if s.Stats == nil || s.MeasuredTime < size {
		return unknownValue
	}
	return snapshot.Known(float64(s.WorstWindows[i].PauseTime) / float64(size))
}

// CyclePauses summarizes the consecutive pauses of one collection.
type CyclePauses struct {
	snapshot.PauseTotals
	GC int64
	// Start is the start of the first pause, and End the end of the last one.
	Start, End time.Duration
	// HasStart is true if the first pause started the collection.
	HasStart bool
}

// AddPause extends c by p, which follows its other pauses.
func (c *CyclePauses) AddPause(p *snapshot.Pause) {
	if c.Count == 0 {
		c.GC, c.Start, c.HasStart = p.GC, p.Start, p.Work&snapshot.PauseStart != 0
	}
	c.End = p.End()
	c.Add(p.GetTotals())
}

// IsComplete reports whether log lists every pause of the collection from its start to
// c.End.
func (c *CyclePauses) IsComplete(log *snapshot.PauseLog) bool {
	return c.HasStart && log.Method() != snapshot.PauseMethodPolling && log.SumOverlap(c.Start, c.End) == c.End-c.Start
}

// GroupPausesByCycle iterates over the collections of the pauses from index on. log may
// be nil.
func GroupPausesByCycle(log *snapshot.PauseLog, index int64) iter.Seq[CyclePauses] {
	return func(yield func(CyclePauses) bool) {
		var cycle CyclePauses
		for p := range log.Since(index) {
			if cycle.Count > 0 && p.GC != cycle.GC {
				if !yield(cycle) {
					return
				}
				cycle = CyclePauses{}
			}
			cycle.AddPause(p)
		}
		if cycle.Count > 0 {
			yield(cycle)
		}
	}
}

// FindCyclePauses returns the pauses of p's collection; ok is false if p has been
// evicted or its collection is unknown.
func FindCyclePauses(log *snapshot.PauseLog, p *snapshot.Pause) (cycle CyclePauses, ok bool) {
	index := min(log.Search(p.Start), log.Count()-1)
	if p.GC == 0 || index < log.FirstIndex() || log.At(index).GC != p.GC {
		return cycle, false
	}
	for index > log.FirstIndex() && log.At(index-1).GC == p.GC {
		index--
	}
	for cycle = range GroupPausesByCycle(log, index) {
		break
	}
	return cycle, true
}

// CountEarlierRecords returns the number of records that belong to earlier heaps than
// that of r.Last.
func (r *Run) CountEarlierRecords() int { return r.currentHeapStart }

// MapCyclePauses returns the complete collections of the last heap by number.
func (r *Run) MapCyclePauses() map[int64]CyclePauses {
	cycles := map[int64]CyclePauses{}
	for cycle := range GroupPausesByCycle(r.Last.Pauses, 0) {
		if cycle.IsComplete(r.Last.Pauses) {
			cycles[cycle.GC] = cycle
		}
	}
	return cycles
}

var pauseKindLabels = [snapshot.NumPauseKinds]string{"start", "marking step", "final marking", "sweep step", "compaction", "other"}

// DescribePauseKind returns the label of kind, such as "marking step".
func DescribePauseKind(kind snapshot.PauseKind) string { return pauseKindLabels[kind] }

// DescribePause returns what p did, and in which type of collection if that is known,
// such as "major, final marking".
func DescribePause(p *snapshot.Pause) string {
	work := DescribePauseKind(p.Work.Kind())
	if p.Work.Kind() == snapshot.PauseKindStart && p.Work&snapshot.PauseFinish != 0 {
		work = "start+marking"
	}
	if p.Reason == 0 {
		return work
	}
	collection := "minor"
	if p.Reason.IsMajor() {
		collection = "major"
	}
	if p.Reason&explicitReasons != 0 {
		collection = "forced " + collection
	}
	return collection + ", " + work
}
