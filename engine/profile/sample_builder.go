package profile

import (
	"time"

	"gcview/engine/cruby/layout"
	"gcview/engine/profile/stacks"
)

// Synthetic frames, which correspond to no code.
var (
	truncatedFrame = stacks.Frame{Kind: stacks.Marker, Name: "[truncated]"}
	modeFrames     = [...]stacks.Frame{
		layout.ModeMarking:    {Kind: stacks.Collector, Name: "[marking]"},
		layout.ModeSweeping:   {Kind: stacks.Collector, Name: "[sweeping]"},
		layout.ModeCompacting: {Kind: stacks.Collector, Name: "[compacting]"},
	}
)

// A sampleBuilder assembles the current sample.
type sampleBuilder struct {
	*Session
	stack rubyStack
	// leafFrames are the frames called from the innermost Ruby frame, innermost first.
	leafFrames []stacks.Frame
	ids        []stacks.FrameID
	// previousFrames caches the frames of the previous stack, outermost first. Most are
	// unchanged in the next stack.
	previousFrames []internedFrame
}

type internedFrame struct {
	stacks.Frame
	id stacks.FrameID
}

// addGCFrames inserts frames for the collector and its phase between the Ruby stack
// and leafFrames, if the thread is running the collector. It requires no symbols.
func (d *sampleBuilder) addGCFrames() {
	if !d.stack.Collecting {
		return
	}
	for i := range d.leafFrames {
		if d.leafFrames[i].Kind == stacks.Native {
			d.leafFrames[i].Kind = stacks.Collector
		}
	}
	if mode := d.stack.Collector.Flags.Mode(); mode != layout.ModeNone {
		d.leafFrames = append(d.leafFrames, modeFrames[mode])
	}
	d.leafFrames = append(d.leafFrames, stacks.GCFrame)
}

// internSample returns the current sample with its frames interned. The returned
// stack is valid until the next call.
func (d *sampleBuilder) internSample(thread stacks.Thread) pendingSample {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ids = d.ids[:0]
	for _, frame := range d.leafFrames {
		d.ids = append(d.ids, d.builder.InternFrame(frame))
	}
	for len(d.previousFrames) < len(d.stack.Frames) {
		d.previousFrames = append(d.previousFrames, internedFrame{id: -1})
	}
	for i, frame := range d.stack.Frames {
		recent := &d.previousFrames[len(d.stack.Frames)-1-i]
		if recent.id < 0 || recent.Frame != frame {
			*recent = internedFrame{frame, d.builder.InternFrame(frame)}
		}
		d.ids = append(d.ids, recent.id)
	}
	if d.stack.Truncated || len(d.ids) > d.options.Depth {
		d.ids = append(d.ids[:min(len(d.ids), d.options.Depth)], d.builder.InternFrame(truncatedFrame))
	}
	return pendingSample{time.Now(), thread, d.ids}
}

// A pendingSample is a sample whose weight is not known yet.
type pendingSample struct {
	timestamp time.Time
	thread    stacks.Thread
	stack     []stacks.FrameID
}

// saveSample copies the current sample into p, reusing p.stack.
func (d *sampleBuilder) saveSample(p *pendingSample, thread stacks.Thread) {
	stack := p.stack[:0]
	*p = d.internSample(thread)
	p.stack = append(stack, p.stack...)
}
