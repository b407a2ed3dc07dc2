package snapshot

import (
	"iter"
	"sort"
	"time"
)

// A PauseLog is an immutable view of the pauses of one heap, in order of time. Each
// log of a [PauseRecorder] extends the previous one and shares its storage, so a
// consumer that skips snapshots misses no pause. A pause's index is the number of
// pauses before it.
//
// Beyond the recorder's limit the oldest pauses are evicted. They remain in
// [PauseLog.ComputeStats], in Longest and WorstWindows, and at a lower resolution in
// [PauseLog.Aggregate].
type PauseLog struct {
	PauseMeasurement
	// Longest contains the [LongestPauseCount] longest pauses, longest first.
	Longest []Pause
	// WorstWindows has the window of each of [PauseWindowSizes] with the most pause
	// time.
	WorstWindows [len(PauseWindowSizes)]PauseWindow

	// The pauses are those summarized by evicted, then those of chunks, then tail.
	evicted      []pauseSpan
	evictedCount int64
	chunks       []*pauseChunk
	tail         []Pause
	// sealedStats covers every pause except those of tail. It may be nil if there are
	// none.
	sealedStats *PauseStats
}

// LongestPauseCount is the maximum length of [PauseLog.Longest].
const LongestPauseCount = 100

// PauseWindowSizes are the sizes of [PauseLog.WorstWindows], in ascending order.
var PauseWindowSizes = [...]time.Duration{10 * time.Millisecond, 100 * time.Millisecond, time.Second}

// A PauseWindow is the sliding window that ends at End, and the pause time in it.
type PauseWindow struct{ End, PauseTime time.Duration }

// pauseChunkSize balances the two costs of Aggregate: it reads the summary of each
// chunk, and the pauses of each chunk that crosses a column boundary.
const pauseChunkSize = 256

// A pauseChunk is pauseChunkSize consecutive pauses and their summary.
type pauseChunk struct {
	pauseSpan
	pauses  []Pause
	threads []threadTotals
}

// A pauseSpan summarizes the consecutive pauses from start to end.
type pauseSpan struct {
	start, end time.Duration
	totals     PauseTotals
}

type threadTotals struct {
	thread int32
	totals PauseTotals
}

// Count returns the number of pauses, including evicted ones. l may be nil.
func (l *PauseLog) Count() int64 {
	if l == nil {
		return 0
	}
	return l.evictedCount + int64(len(l.chunks)*pauseChunkSize+len(l.tail))
}

// FirstIndex returns the index of the oldest pause that has not been evicted.
func (l *PauseLog) FirstIndex() int64 { return l.evictedCount }

// At returns the pause at index, which must be in [FirstIndex, Count). The caller
// must not modify it.
func (l *PauseLog) At(index int64) *Pause {
	offset := int(index - l.evictedCount)
	if chunkIndex := offset / pauseChunkSize; chunkIndex < len(l.chunks) {
		return &l.chunks[chunkIndex].pauses[offset%pauseChunkSize]
	}
	return &l.tail[offset%pauseChunkSize]
}

// Since iterates over the retained pauses from index on. A consumer passes the Count
// of the last log that it read. l may be nil.
func (l *PauseLog) Since(index int64) iter.Seq[*Pause] {
	return func(yield func(*Pause) bool) {
		if l == nil {
			return
		}
		for i := max(index, l.evictedCount); i < l.Count() && yield(l.At(i)); {
			i++
		}
	}
}

// Search returns the index of the first retained pause that ends after t, or Count
// if there is none.
func (l *PauseLog) Search(t time.Duration) int64 {
	return l.evictedCount + int64(sort.Search(int(l.Count()-l.evictedCount), func(i int) bool {
		return l.At(l.evictedCount+int64(i)).End() > t
	}))
}

// ComputeStats returns the statistics of every pause, including evicted ones.
func (l *PauseLog) ComputeStats() *PauseStats {
	stats := new(PauseStats)
	if l.sealedStats != nil {
		*stats = *l.sealedStats
	}
	stats.addPauses(l.tail)
	return stats
}
