package stacks

import (
	"testing"
	"time"
)

func TestCompactedTimelineTimesAreWithinResolution(t *testing.T) {
	t.Parallel()
	const sampleCount, phaseLength = maxTimelineLength * 5 / 4, maxTimelineLength / 8
	start := time.Now()
	b := NewBuilder(Info{Start: start}, 100)
	stack := []FrameID{b.InternFrame(GCFrame)}
	for i := range sampleCount { // Each phase has its own trace.
		b.Add(start.Add(time.Duration(i)*time.Millisecond), Thread{ID: i / phaseLength}, stack, 3)
	}
	p := b.Profile()
	var count, total int64
	for _, sample := range p.Timeline {
		first, last := time.Duration(count)*time.Millisecond, time.Duration(count+sample.MergedCount)*time.Millisecond
		if sample.At != first || last-sample.At >= p.TimeResolution || sample.Trace != int(count/phaseLength) {
			t.Fatalf("samples from %v to %v are %+v at a resolution of %v", first, last, sample, p.TimeResolution)
		}
		count, total = count+1+sample.MergedCount, total+sample.Weight
	}
	if count != sampleCount || total != 3*sampleCount || len(p.Timeline) > maxTimelineLength || p.TimeResolution != minTimeResolution {
		t.Errorf("%d entries have %d samples of weight %d at a resolution of %v", len(p.Timeline), count, total, p.TimeResolution)
	}
}
