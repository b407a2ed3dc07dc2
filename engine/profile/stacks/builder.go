package stacks

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"
)

// Placeholder frames that replace a whole stack.
var (
	overflowFrame = Frame{Kind: Marker, Name: "[frame_buffer_overflow]"}
	noFramesFrame = Frame{Kind: Marker, Name: "[no frames]"}
)

// GCFrame separates the collector's frames from the frames of the code that
// triggered it.
var GCFrame = Frame{Kind: Collector, Name: "[gc]"}

// A Builder accumulates samples. It is not safe for concurrent use.
type Builder struct {
	// Info may be changed at any time, for example to increase Duration.
	Info

	frames          []Frame
	frameIDs        map[Frame]FrameID
	traces          []Trace
	traceIDs        map[string]int // keyed by the encoding from findTrace
	timeline        []Sample
	droppedByReason map[string]int64
	resumedProfile  Profile // the argument of NewBuilderFrom

	storedFrameCount, frameCapacity int    // the number of frames in all traces, and its limit
	isFull                          bool   // true once a stack has exceeded frameCapacity
	keyBuffer                       []byte // scratch buffer, so that looking up a known stack does not allocate
}

// NewBuilder returns a builder that stores at most frameBuffer frames over all
// distinct stacks. Further new stacks are aggregated under one marker frame.
func NewBuilder(info Info, frameBuffer int) *Builder {
	return &Builder{
		Info:            info,
		frameIDs:        map[Frame]FrameID{},
		traceIDs:        map[string]int{},
		droppedByReason: map[string]int64{},
		frameCapacity:   frameBuffer,
	}
}

// InternFrame returns the id of f, which is stable for the builder's lifetime. Once
// the buffer is full, a new code frame gets the id of overflowFrame.
func (b *Builder) InternFrame(f Frame) FrameID {
	id, ok := b.frameIDs[f]
	if !ok && b.isFull && f.Kind != Collector && f.Kind != Marker {
		return b.InternFrame(overflowFrame)
	}
	if !ok {
		id = FrameID(len(b.frames))
		b.frames = append(b.frames, f)
		b.frameIDs[f] = id
	}
	return id
}

// GetFrame returns the frame for which InternFrame returned id.
func (b *Builder) GetFrame(id FrameID) Frame { return b.frames[id] }

// Add records one sample, and returns the index of its trace. stack is ordered leaf
// first and is not retained.
func (b *Builder) Add(at time.Time, thread Thread, stack []FrameID, weight int64) int {
	id := b.addToTrace(thread, stack, 1, weight)
	b.timeline = append(b.timeline, Sample{At: at.Sub(b.Start), Trace: id, Weight: weight})
	b.compactTimeline()
	return id
}

// AddTotal adds samples and total to the trace of stack, without a thread or a
// timeline entry.
func (b *Builder) AddTotal(stack []FrameID, samples, total int64) {
	b.addToTrace(Thread{}, stack, samples, total)
}

// AddNote appends text to Notes unless it is already present.
func (b *Builder) AddNote(text string) {
	if !slices.Contains(b.Notes, text) {
		b.Notes = append(b.Notes, text)
	}
}

// CountDroppedSamples records samples that produced no stack, by reason.
func (b *Builder) CountDroppedSamples(reason string, samples int64) {
	if samples > 0 {
		b.droppedByReason[reason] += samples
	}
}

func (b *Builder) addToTrace(thread Thread, stack []FrameID, samples, total int64) int {
	if len(stack) == 0 {
		stack = []FrameID{b.InternFrame(noFramesFrame)}
	}
	id, known := b.findTrace(thread, stack)
	if !known && (b.isFull || b.storedFrameCount+len(stack) > b.frameCapacity) {
		// The overflow trace has no thread, because the number of threads is unbounded.
		thread, stack = Thread{}, b.buildOverflowStack(stack)
		id, known = b.findTrace(thread, stack)
	}
	if !known {
		id = len(b.traces)
		b.traces = append(b.traces, Trace{Thread: thread, Frames: slices.Clone(stack)})
		b.traceIDs[string(b.keyBuffer)] = id
		b.storedFrameCount += len(stack)
	}
	b.traces[id].Samples += samples
	b.traces[id].Total += total
	return id
}

// buildOverflowStack returns the placeholder for a stack that exceeds
// frameCapacity. It includes GCFrame if stack is in the collector, so that the GC
// fraction stays correct.
func (b *Builder) buildOverflowStack(stack []FrameID) []FrameID {
	if !b.isFull {
		b.isFull = true
		b.AddNote("The frame buffer filled up, and new stacks since are pooled under " + overflowFrame.Name + ". Raise it with -b.")
	}
	if slices.ContainsFunc(stack, func(id FrameID) bool { return b.frames[id].Kind == Collector }) {
		return []FrameID{b.InternFrame(GCFrame), b.InternFrame(overflowFrame)}
	}
	return []FrameID{b.InternFrame(overflowFrame)}
}

// AppendStackKey appends an encoding of stack to key that is no other stack's prefix.
func AppendStackKey(key []byte, stack []FrameID) []byte {
	key = binary.AppendUvarint(key, uint64(len(stack)))
	for _, frame := range stack {
		key = binary.AppendUvarint(key, uint64(frame))
	}
	return key
}

// findTrace returns the index of the trace for thread and stack, and stores the
// trace's key in b.keyBuffer.
func (b *Builder) findTrace(thread Thread, stack []FrameID) (id int, known bool) {
	key := AppendStackKey(b.keyBuffer[:0], stack)
	b.keyBuffer = append(binary.AppendVarint(key, int64(thread.ID)), thread.Name...)
	id, known = b.traceIDs[string(b.keyBuffer)]
	return id, known
}

// Profile returns a snapshot of the samples so far. The builder remains usable.
func (b *Builder) Profile() *Profile {
	p := &Profile{
		Info:        b.Info,
		Frames:      slices.Clip(b.frames), // append-only, like the timeline
		Traces:      slices.Clone(b.traces),
		Timeline:    slices.Clip(b.timeline),
		BufferUsage: min(1, float64(b.storedFrameCount)/float64(max(1, b.frameCapacity))),
	}
	p.Notes = slices.Clone(p.Notes)
	for reason, samples := range b.droppedByReason {
		p.Lost = append(p.Lost, DroppedSamples{reason, samples})
	}
	slices.SortFunc(p.Lost, func(a, b DroppedSamples) int {
		return cmp.Or(cmp.Compare(b.Samples, a.Samples), cmp.Compare(a.Reason, b.Reason))
	})
	return p
}
