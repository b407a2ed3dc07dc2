package stacks

import "slices"

// NewBuilderFrom returns a builder initialised with the contents of p.
func NewBuilderFrom(p *Profile, frameBuffer int) *Builder {
	b := NewBuilder(p.Info, frameBuffer)
	b.Notes, b.timeline, b.traces = slices.Clone(p.Notes), slices.Clone(p.Timeline), slices.Clone(p.Traces)
	b.resumedProfile = *p
	for _, frame := range p.Frames {
		b.InternFrame(frame)
	}
	for id, trace := range p.Traces {
		b.findTrace(trace.Thread, trace.Frames)
		b.traceIDs[string(b.keyBuffer)] = id
		b.storedFrameCount += len(trace.Frames)
	}
	for _, loss := range p.Lost {
		b.CountDroppedSamples(loss.Reason, loss.Samples)
	}
	return b
}
