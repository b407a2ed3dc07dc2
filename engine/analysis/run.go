// Package analysis derives statistics and findings from the GC records of a run: GC
// time and causes, allocation rate, and heap growth.
package analysis

import (
	"cmp"
	"slices"

	"gcview/engine/snapshot"
)

// A Run holds the first and last of a series of snapshots, and every GC record in
// between.
type Run struct {
	// First and Last belong to the same heap. When the target becomes a new Ruby
	// process, First is reset and RestartCount is incremented.
	First, Last  *snapshot.Snapshot
	RestartCount int
	// Records holds the records of every heap, including those already present in
	// First.
	Records []snapshot.Record
	// DroppedCount is the number of oldest records discarded to stay within
	// [MaxRecords].
	DroppedCount int
	// currentHeapStart is the index in Records of the current heap's first record.
	currentHeapStart int
	// recordLimit overrides MaxRecords if it is not 0.
	recordLimit int
}

// MaxRecords limits the memory of a run to about 0.5 GB. A busy server takes more
// than a day to reach the limit.
const MaxRecords = 1_000_000

// HasRestarted reports whether s belongs to a different heap than last, as after an
// exec.
func HasRestarted(last, s *snapshot.Snapshot) bool {
	return s.Cycle < last.Cycle || s.Source.Ruby != last.Source.Ruby
}

// Add extends the run to s. No record is missed as long as fewer than
// [snapshot.RecordWindow] of them are new.
func (r *Run) Add(s *snapshot.Snapshot) {
	if r.First == nil {
		r.First = s
	} else if HasRestarted(r.Last, s) {
		r.First, r.currentHeapStart = s, len(r.Records)
		r.RestartCount++
	}
	r.Last = s

	newRecords := s.Records
	if newest := len(r.Records) - 1; newest >= r.currentHeapStart {
		// The source may have updated the newest record since it was added.
		newRecords = s.RecordsAfter(r.Records[newest].GC - 1)
		if len(newRecords) > 0 && newRecords[0].GC == r.Records[newest].GC {
			r.Records = r.Records[:newest]
		}
	}
	if limit := cmp.Or(r.recordLimit, MaxRecords); len(r.Records)+len(newRecords) > limit {
		dropCount := limit / 10
		r.Records, r.currentHeapStart = slices.Delete(r.Records, 0, dropCount), max(0, r.currentHeapStart-dropCount)
		r.DroppedCount += dropCount
	}
	r.Records = append(r.Records, newRecords...)
}

// currentHeapRecords returns the records of the last heap.
func (r *Run) currentHeapRecords() []snapshot.Record { return r.Records[r.currentHeapStart:] }

// observedRecords returns the records of the collections that ended between First
// and Last.
func (r *Run) observedRecords() []snapshot.Record {
	all := snapshot.Snapshot{Records: r.currentHeapRecords()}
	return all.RecordsAfter(r.First.CompletedGCCount())
}

// computeStatDelta returns the change in the GC.stat key name from First to Last.
func (r *Run) computeStatDelta(name string) snapshot.Optional[float64] {
	return computeDelta(r.First.Stat, r.Last.Stat, name)
}

func computeDelta(before, after snapshot.Values, name string) snapshot.Optional[float64] {
	from, to := before.Get(name), after.Get(name)
	if !from.Known || !to.Known {
		return unknownValue
	}
	return snapshot.Known(float64(to.Value - from.Value))
}

var unknownValue snapshot.Optional[float64]

// computeRatio returns a/b, which is unknown unless b is positive.
func computeRatio(a, b snapshot.Optional[float64]) snapshot.Optional[float64] {
	if !a.Known || !b.Known || b.Value < 1e-9 {
		return unknownValue
	}
	return snapshot.Known(a.Value / b.Value)
}
