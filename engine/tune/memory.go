package tune

import (
	"slices"

	"gcview/engine/collector"
	"gcview/engine/cruby/layout"
	"gcview/engine/snapshot"
)

// A transientHeap is the arena in which Ruby 2.7 to 3.2 store the contents of young arrays,
// hashes and objects. Each collection empties it. When collections are so rare that it fills,
// Ruby uses malloc for these contents, which a recording with frequent collections never shows.
type transientHeap struct{ bytesPerObject, usedBytes, peakBytes int }

// allocateContents allocates the contents of count objects, and returns the bytes per object
// that use malloc because the arena is full.
func (t *transientHeap) allocateContents(count int) (mallocBytes uint32) {
	if t.usedBytes >= layout.TransientSize {
		return uint32(t.bytesPerObject)
	}
	t.usedBytes += count * t.bytesPerObject
	t.peakBytes = max(t.peakBytes, t.usedBytes)
	return 0
}

// getTransientHeapBytes returns the resident size of the transient heap in last, unless the
// RSS breakdown is from the first half of the recording.
func getTransientHeapBytes(last *snapshot.Snapshot) snapshot.Optional[int64] {
	if last.ComputeMemoryAge().Value > last.Time/2 {
		return snapshot.Optional[int64]{}
	}
	if size := last.Memory.Get("other_transient"); size.Known {
		return size
	}
	return last.Memory.Get("malloc_transient")
}

// estimateTransientBytesPerObject divides the transient heap's resident size, which is its
// high-water mark, by the most objects that were allocated between two collections.
func (r *Recording) estimateTransientBytesPerObject(t *timeline) int {
	// defaultBytes applies without an RSS breakdown. The boot of a process may have set the
	// high-water mark, so the result is limited to maxBytes.
	const defaultBytes, maxBytes = 64, 128
	if !r.policy.HasTrait(collector.HasTransientHeap) {
		return 0
	}
	maxObjectCount := 1.0
	for k := t.warmupCount + 1; k < len(t.times); k++ {
		maxObjectCount = max(maxObjectCount, t.times[k]-t.times[k-1])
	}
	bytes := float64(defaultBytes)
	if r.transientHeapBytes.Known {
		bytes = min(float64(max(0, r.transientHeapBytes.Value))/maxObjectCount, maxBytes)
	}
	// Any overflow during the recording is already part of its malloc rate.
	return int(min(bytes, layout.TransientSize/maxObjectCount))
}

// The prediction error of peak RSS is at most baselineRSSError of the baseline plus
// rssIncreaseError of the predicted increase. TestStudyPredictionMargin measures it.
const (
	baselineRSSError = 0.10
	rssIncreaseError = 0.25
)

// addPredictionMargin returns the upper bound on the real peak RSS for the prediction
// predicted. All sizes are in bytes.
func addPredictionMargin(predicted, baseline int64) int64 {
	return predicted + int64(baselineRSSError*float64(baseline)+rssIncreaseError*float64(max(0, predicted-baseline)))
}

// subtractPredictionMargin is the inverse of [addPredictionMargin].
func subtractPredictionMargin(limit, baseline int64) int64 {
	increase := float64(limit) - (1+baselineRSSError)*float64(baseline)
	return baseline + int64(min(increase, increase/(1+rssIncreaseError)))
}

// The minimum margin for run-to-run variation, as a fraction of peak RSS. The distribution
// of requests over workers and threads makes a server vary more.
const (
	minCommandRSSMargin = 0.03
	minServerRSSMargin  = 0.05
)

// addVariationMargin returns the upper bound on the peak RSS of a further run: the maximum of
// samples, plus the larger of minMargin of it and twice their range.
func addVariationMargin(samples []int64, minMargin float64) int64 {
	highest := slices.Max(samples)
	return highest + max(int64(minMargin*float64(highest)), 2*(highest-slices.Min(samples)))
}
