package snapshot

import (
	"math"
	"math/bits"
	"time"
)

// PauseTotals is the number of pauses in a set, their sum and their maximum.
type PauseTotals struct {
	Count      int64
	Total, Max time.Duration
	// MaxWork and MaxReason describe the longest pause.
	MaxWork   PauseWork
	MaxReason Reason
}

// Add extends t by the pauses of other.
func (t *PauseTotals) Add(other PauseTotals) {
	t.Count, t.Total = t.Count+other.Count, t.Total+other.Total
	if other.Max > t.Max {
		t.Max, t.MaxWork, t.MaxReason = other.Max, other.MaxWork, other.MaxReason
	}
}

// GetTotals returns the totals of the set that contains only p.
func (p *Pause) GetTotals() PauseTotals {
	return PauseTotals{1, p.Duration, p.Duration, p.Work, p.Reason}
}

// PauseStats is the distribution of the listed pauses of a [PauseLog].
type PauseStats struct {
	PauseTotals
	ByKind [NumPauseKinds]PauseTotals
	// OffCPUTime is the sum of Duration - CPUTime over the pauses with a known CPUTime.
	// CPUTimeCount is their number.
	OffCPUTime   time.Duration
	CPUTimeCount int64

	buckets [pauseBucketCount]struct {
		count int64
		total time.Duration
	}
}

// The histogram is log-linear: each power of two has 1<<subBucketBits buckets, so a
// bucket is at most 3.2% wide. The last one also takes durations of 1<<maxDurationBits
// ns (18 minutes) and more.
const (
	subBucketBits    = 5
	maxDurationBits  = 40
	pauseBucketCount = (maxDurationBits - subBucketBits + 1) << subBucketBits
)

func getBucketIndex(d time.Duration) int {
	shift := max(0, bits.Len64(uint64(d))-subBucketBits-1)
	return min(shift<<subBucketBits+int(d>>shift), pauseBucketCount-1)
}

func (s *PauseStats) addPauses(pauses []Pause) {
	for i := range pauses {
		p := &pauses[i]
		s.Add(p.GetTotals())
		s.ByKind[p.Work.Kind()].Add(p.GetTotals())
		if p.CPUTime != UnknownCPUTime {
			s.OffCPUTime += p.Duration - p.CPUTime
			s.CPUTimeCount++
		}
		bucket := &s.buckets[getBucketIndex(p.Duration)]
		bucket.count++
		bucket.total += p.Duration
	}
}

// Buckets iterates over the non-empty buckets in ascending order, and yields the mean
// duration and the count of each.
func (s *PauseStats) Buckets(yield func(mean time.Duration, count int64) bool) {
	for _, bucket := range s.buckets[:] {
		if bucket.count > 0 && !yield(bucket.total/time.Duration(bucket.count), bucket.count) {
			return
		}
	}
}

// ComputePercentile returns the nearest-rank percentile to within 3.2%, or 0 if there
// are no pauses. percent is in (0, 100].
func (s *PauseStats) ComputePercentile(percent float64) time.Duration {
	// The subtrahend absorbs the rounding error of a percent such as 99.9.
	rank := int64(math.Ceil(percent*float64(s.Count)/100 - 1e-6))
	if rank < s.Count {
		for mean, count := range s.Buckets {
			if rank -= count; rank <= 0 {
				return mean
			}
		}
	}
	return s.Max
}
