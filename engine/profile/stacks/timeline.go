package stacks

import (
	"slices"
	"time"
)

const (
	// maxTimelineLength is 32 MB of entries, or almost three hours of one thread at
	// 100 Hz.
	maxTimelineLength = 1_000_000
	minTimeResolution = 20 * time.Millisecond
)

// compactTimeline halves the length of a full timeline by repeatedly doubling
// TimeResolution. It does not modify the existing entries, which are shared with
// returned profiles.
func (b *Builder) compactTimeline() {
	// limit allows for at least two entries per trace: one from the resumed profile and
	// one for the new samples.
	limit := max(maxTimelineLength, 8*len(b.traces))
	if len(b.timeline) <= limit {
		return
	}
	// resumed and added are merged separately, because ScaledProfile scales only added.
	resumed, added := b.timeline[:len(b.resumedProfile.Timeline)], b.timeline[len(b.resumedProfile.Timeline):]
	for resolution := max(b.TimeResolution, minTimeResolution); len(resumed)+len(added) > limit/2; resolution *= 2 {
		resumed, added = mergeSamples(resumed, resolution, len(b.traces)), mergeSamples(added, resolution, len(b.traces))
		b.TimeResolution = resolution
	}
	b.timeline = slices.Concat(resumed, added)
	b.resumedProfile.Timeline = b.timeline[:len(resumed)]
}

// mergeSamples merges a trace's consecutive samples in each interval of length
// resolution.
func mergeSamples(samples []Sample, resolution time.Duration, traceCount int) []Sample {
	merged := make([]Sample, 0, len(samples))
	lastIndexes := slices.Repeat([]int{-1}, traceCount)
	for _, sample := range samples {
		if i := lastIndexes[sample.Trace]; i >= 0 && merged[i].At/resolution == sample.At/resolution {
			merged[i].Weight += sample.Weight
			merged[i].MergedCount += 1 + sample.MergedCount
		} else {
			lastIndexes[sample.Trace], merged = len(merged), append(merged, sample)
		}
	}
	return merged
}
