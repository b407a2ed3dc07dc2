package snapshot

import (
	"cmp"
	"math"
	"slices"
	"strconv"
)

// A Series is a time series of bounded length, oldest point first. It always spans
// the whole observation: old points are downsampled rather than dropped, so the
// intervals between points are uneven.
type Series []Point

// A Point contains the values that were measured at Time, which has the scale of
// [Snapshot.Time].
type Point struct {
	Time   float64
	Values Values
}

// The maximum lengths of [Snapshot.UsageSeries] and [Snapshot.MemorySeries].
const (
	MaxUsagePoints  = 240
	MaxMemoryPoints = 96
)

// The keys of [Snapshot.UsageSeries]. KeyRSS is also the total of a breakdown.
const (
	KeyRSS         = "rss"
	KeyCgroupUsage = "cgroup_usage"
	// KeyLiveSlots counts the slots that the last collection marked, so it excludes
	// the garbage since then.
	KeyLiveSlots  = "live_slots"
	KeyOldObjects = "old_objects"
	KeyGCCount    = "gc_count"
	KeyMajorCount = "major_count"
)

// The prefixes of the size class keys in [Snapshot.MemorySeries], which end with
// [SizeClass.MaxSize].
const (
	SizeClassBytesPrefix = "size_class_bytes."
	SizeClassCountPrefix = "size_class_count."
)

// Further keys of the points of [Snapshot.MemorySeries] that have malloc_objects.
const (
	// KeyDataObjects counts the old T_DATA objects and the WB-unprotected survivors.
	KeyDataObjects = "data_objects"
	// KeySurvivorBuffers estimates malloc_objects after major collection [KeyMajorCount]. Both
	// are absent while that collection is in progress.
	KeySurvivorBuffers = "survivor_buffers"
)

// MaxPointSizeClasses is the maximum number of size classes in a point. A class that
// is absent from a full point is at most as large as each class in it.
const MaxPointSizeClasses = 24

// NewMemoryPoint returns a point that contains breakdown and the size classes with the
// most bytes.
func NewMemoryPoint(seconds float64, breakdown Values, sizeClasses []SizeClass) Point {
	largest := slices.SortedFunc(slices.Values(sizeClasses), func(a, b SizeClass) int { return cmp.Compare(b.Bytes, a.Bytes) })
	largest = largest[:min(len(largest), MaxPointSizeClasses)]
	// A stable order lets a trace omit the names.
	slices.SortFunc(largest, func(a, b SizeClass) int { return cmp.Compare(a.MaxSize, b.MaxSize) })
	values := slices.Clone(breakdown)
	for _, class := range largest {
		size := strconv.FormatInt(class.MaxSize, 10)
		values = append(values, Value{SizeClassBytesPrefix + size, class.Bytes}, Value{SizeClassCountPrefix + size, class.Count})
	}
	return Point{seconds, values}
}

// AppendPoint returns a copy of s that ends with point. If that would exceed
// maxLength, which must be at least 3, one interior point is removed.
func (s Series) AppendPoint(point Point, maxLength int) Series {
	next := slices.Concat(s, Series{point})
	if len(next) <= maxLength {
		return next
	}
	removedIndex, minCost := 1, math.Inf(1)
	for i := 1; i < len(next)-1; i++ {
		if cost := next.computeRemovalCost(i); cost < minCost {
			removedIndex, minCost = i, cost
		}
	}
	return slices.Delete(next, removedIndex, removedIndex+1)
}

// computeRemovalCost weighs the interval that removing interior point i would leave.
// Intervals grow with the square root of their age, and a point whose RSS differs
// from the interpolation of its neighbors costs more, so that spikes are preserved.
func (s Series) computeRemovalCost(i int) float64 {
	const deviationWeight = 5
	before, point, after := s[i-1], s[i], s[i+1]
	interval := after.Time - before.Time
	if interval <= 0 {
		return 0
	}
	getRSS := func(p Point) float64 { return float64(p.Values.Get(KeyRSS).Value) }
	interpolated := getRSS(before) + (getRSS(after)-getRSS(before))*(point.Time-before.Time)/interval
	deviation := math.Abs(getRSS(point)-interpolated) / max(1, getRSS(point), interpolated)
	end := s[len(s)-1].Time
	// meanCost is the cost of any point of a flat series with ideal intervals.
	meanCost := 4 * math.Sqrt(end-s[0].Time) / float64(len(s))
	return interval/math.Sqrt(end-before.Time) + deviationWeight*deviation*meanCost
}
