package stacks

import (
	"testing"
	"time"
)

func TestScaledProfilePreservesResumedWeights(t *testing.T) {
	t.Parallel()
	first := NewBuilder(Info{Event: Alloc}, 10)
	stack := []FrameID{first.InternFrame(Frame{Name: "allocate"})}
	first.Add(time.Time{}, Thread{}, stack, 100)
	second := NewBuilderFrom(first.ScaledProfile(func(int) float64 { return 2 }), 10)
	second.Add(time.Time{}, Thread{}, stack, 10)
	for range 2 { // Scaling must not change the builder.
		p := second.ScaledProfile(func(int) float64 { return 3 })
		if _, total := p.Sum(); total != 230 || p.Timeline[0].Weight != 200 || p.Timeline[1].Weight != 30 {
			t.Errorf("got the total %d and the timeline %v, expected 200 + 30", total, p.Timeline)
		}
	}
}
