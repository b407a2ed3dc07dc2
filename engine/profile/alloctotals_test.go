package profile

import (
	"testing"
	"time"

	"gcview/engine/profile/stacks"
)

func TestAllocScalesEachPoolSeparately(t *testing.T) {
	t.Parallel()
	builder, totals := stacks.NewBuilder(stacks.Info{Event: stacks.Alloc}, 10), &allocTotals{counted: poolBytes{4e6, 1e6, 8e6, 640}}
	for pool, name := range []string{"small", "medium"} {
		stack := []stacks.FrameID{builder.InternFrame(stacks.Frame{Name: name})}
		totals.addEstimate(builder.Add(time.Time{}, stacks.Thread{}, stack, 2e6), pool, 2e6)
	}
	p, expected := totals.buildProfile(builder), map[string]int64{"small": 4e6, "medium": 1e6, unsampledFrame.Name: 8e6}
	for _, trace := range p.Traces {
		if name := p.Frames[trace.Frames[0]].Name; trace.Total != expected[name] || len(p.Traces) != len(expected) {
			t.Errorf("%s, one of %d traces, has %d bytes; expected %v", name, len(p.Traces), trace.Total, expected)
		}
	}
}
