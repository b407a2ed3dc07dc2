package flame

import (
	"cmp"
	"encoding/binary"
	"path"
	"slices"
	"strings"
	"time"

	"gcview/engine/profile/stacks"
	"gcview/views/sanitize"
)

const jfrMagic = "FLR\x00"

// jfrHeader is the header of a version 2.0 chunk. Offsets are relative to its first
// byte.
type jfrHeader struct {
	Magic                      [4]byte
	Major, Minor               uint16
	Size, Checkpoint, Metadata int64
	Start, Duration            int64 // nanoseconds
	StartTicks, TicksPerSecond int64
	CompressedIntegers         uint32
}

// A jfrRecording builds one chunk in Java Flight Recorder format.
type jfrRecording struct {
	event stacks.Event
	pools [jfrStackTrace + 1]jfrPool
	// stateKey is the constant pool key of the thread state that all events share.
	stateKey    int64
	fieldBuffer jfrBytes // scratch buffer for one event
}

// A jfrRun is a sequence of records that is written repeatCount times.
type jfrRun struct {
	records     jfrBytes
	repeatCount int64
}

// jfrTrace is a trace as keys into the pools.
type jfrTrace struct{ thread, stack, class int64 }

// writeJFR writes the header, an event for each sample, the constant pools that
// events refer to, and the types.
func writeJFR(w writer, p *stacks.Profile, style stacks.Style) {
	r := &jfrRecording{event: p.Event}
	switch p.Event {
	case stacks.Wall:
		r.stateKey = r.internString(jfrThreadState, "STATE_DEFAULT")
	case stacks.Lock:
		r.stateKey = r.internString(jfrThreadState, "STATE_BLOCKED_ON_MONITOR_ENTER")
	case stacks.CPU, stacks.ITimer:
		r.stateKey = r.internString(jfrThreadState, "STATE_RUNNABLE")
	}
	frames := make([]jfrBytes, len(p.Frames))
	for id, frame := range p.Frames {
		frames[id] = r.encodeFrame(frame, style)
	}
	traces, threads := make([]jfrTrace, len(p.Traces)), map[stacks.Thread]int64{}
	var stack jfrBytes
	for i, trace := range p.Traces {
		if p.Event == stacks.Alloc { // The class is the field objectClass, not a frame.
			className := "[unknown class]"
			if leaf := p.Frames[trace.Frames[0]]; leaf.Kind == stacks.Class {
				className, trace.Frames = leaf.Label(style&(stacks.Simple|stacks.Dotted)), trace.Frames[1:]
			}
			traces[i].class = r.internClass(className)
		}
		stack = stack[:0].appendInts(0, int64(len(trace.Frames))) // truncated is 0, because a marker frame indicates truncation
		for _, id := range trace.Frames {
			stack = append(stack, frames[id]...)
		}
		if threads[trace.Thread] == 0 {
			threads[trace.Thread] = r.internThread(trace.Thread)
		}
		traces[i].thread, traces[i].stack = threads[trace.Thread], r.pools[jfrStackTrace].intern(stack)
	}

	body := r.encodeEvents(p, traces)
	header := jfrHeader{
		Magic: [4]byte([]byte(jfrMagic)), Major: 2, CompressedIntegers: 1,
		Duration: p.Duration.Nanoseconds(), TicksPerSecond: time.Second.Nanoseconds(),
	}
	if !p.Start.IsZero() {
		header.Start = p.Start.UnixNano()
	}
	checkpoint, metadata := jfrBytes{}.appendRecord(jfrCheckpoint, r.encodeCheckpoint()), jfrBytes{}.appendRecord(jfrMetadata, buildJFRSchema().encodeMetadata())
	header.Checkpoint = int64(binary.Size(header))
	for _, run := range body {
		header.Checkpoint += int64(len(run.records)) * run.repeatCount
	}
	header.Metadata = header.Checkpoint + int64(len(checkpoint))
	header.Size = header.Metadata + int64(len(metadata))

	_ = binary.Write(w, binary.BigEndian, header) // Flush returns any error.
	for _, run := range append(body, jfrRun{checkpoint, 1}, jfrRun{metadata, 1}) {
		for range run.repeatCount {
			_, _ = w.Write(run.records)
		}
	}
}

// encodeEvents encodes the notes and the samples of p. The number of merged samples
// is unbounded, so merged samples are run-length encoded in memory.
func (r *jfrRecording) encodeEvents(p *stacks.Profile, traces []jfrTrace) (runs []jfrRun) {
	var singles jfrBytes
	notes := formatCaption(p)
	if p.TimeResolution > 0 {
		notes = append(notes, "Sample times have a resolution of "+p.TimeResolution.String()+".")
	}
	for _, line := range notes {
		singles = singles.appendRecord(jfrNote, jfrBytes{}.appendInts(0).appendString(line))
	}
	addSamples := func(at time.Duration, trace jfrTrace, sum weight) {
		switch n := sum.SampleCount; {
		case n <= 0:
		case n == 1 || p.Event.IsHeapSnapshot():
			singles = r.appendEvent(singles, at, trace, sum)
		default: // Divide sum.TotalValue evenly among the samples.
			runs = append(runs,
				jfrRun{r.appendEvent(nil, at, trace, weight{1, sum.TotalValue / n}), n - sum.TotalValue%n},
				jfrRun{r.appendEvent(nil, at, trace, weight{1, sum.TotalValue/n + 1}), sum.TotalValue % n})
		}
	}
	untimed := slices.Clone(p.Traces)
	for _, sample := range p.Timeline {
		addSamples(max(sample.At, 0), traces[sample.Trace], weight{1 + sample.MergedCount, sample.Weight})
		untimed[sample.Trace].Samples -= 1 + sample.MergedCount
		untimed[sample.Trace].Total -= sample.Weight
	}
	for i, trace := range untimed {
		addSamples(p.Duration, traces[i], weight{trace.Samples, trace.Total})
	}
	return slices.Insert(runs, 0, jfrRun{singles, 1})
}

// appendEvent appends one event to records: a sample or, for stacks.Retained and
// stacks.Sites, all the objects of trace.
func (r *jfrRecording) appendEvent(records jfrBytes, at time.Duration, trace jfrTrace, c weight) jfrBytes {
	event := func(t jfrType, values ...int64) jfrBytes {
		r.fieldBuffer = r.fieldBuffer[:0].appendInts(at.Nanoseconds()).appendInts(values...)
		return records.appendRecord(t, r.fieldBuffer)
	}
	switch r.event {
	case stacks.Retained, stacks.Sites:
		return event(jfrRetained, trace.stack, c.SampleCount, c.TotalValue)
	case stacks.Alloc:
		return event(jfrAllocationSample, trace.thread, trace.stack, trace.class, c.TotalValue)
	case stacks.Malloc:
		return event(jfrLiveBlock, trace.thread, trace.stack, c.TotalValue)
	case stacks.GC:
		return event(jfrCollection, trace.thread, trace.stack, c.TotalValue)
	default:
		return event(jfrExecutionSample, trace.thread, trace.stack, r.stateKey)
	}
}

// internString adds s to the pool of t, a type that wraps one string, and returns
// its key.
func (r *jfrRecording) internString(t jfrType, s string) int64 {
	return r.pools[t].intern(jfrBytes{}.appendString(sanitize.EscapeLine(s)))
}

// internClass interns the class name and returns its key. Brackets, as in "[vdso]",
// are replaced by parentheses, because JFR parsers interpret a leading bracket as
// an array descriptor.
func (r *jfrRecording) internClass(name string) int64 {
	if inner, bracketed := strings.CutPrefix(name, "["); bracketed {
		name = "(" + strings.Replace(inner, "]", ")", 1)
	}
	return r.pools[jfrClass].intern(jfrBytes{}.appendInts(0, r.internString(jfrSymbol, name), 0))
}

func (r *jfrRecording) internThread(t stacks.Thread) int64 {
	name := cmp.Or(sanitize.EscapeLine(t.Name), formatLabel(t.MarkerFrame(), 0))
	return r.pools[jfrThread].intern(jfrBytes{}.appendString(name).appendInts(int64(t.ID)).appendString(name).appendInts(int64(t.ID)))
}

// encodeFrame encodes a StackFrame. JFR requires a class for every method, so a
// frame without an owner uses its file name or kind.
func (r *jfrRecording) encodeFrame(f stacks.Frame, style stacks.Style) jfrBytes {
	const javaStatic = 8
	var modifiers int64
	if f.Singleton {
		modifiers = javaStatic
	}
	class := f.Kind.String()
	if f.Owner != "" {
		class = stacks.Frame{Kind: stacks.Class, Name: f.Owner}.Label(style & (stacks.Simple | stacks.Dotted))
	} else if f.Path != "" {
		class = path.Base(f.Path)
	}
	f.Owner = ""
	method := r.pools[jfrMethod].intern(jfrBytes{}.appendInts(
		r.internClass(class), r.internString(jfrSymbol, formatLabel(f, style)), r.internString(jfrSymbol, "()V"), modifiers, 0))

	frameType := "Native"
	switch f.Kind {
	case stacks.Ruby, stacks.Site, stacks.Reference:
		frameType = "Interpreted"
	case stacks.Kernel:
		frameType = "Kernel"
	}
	return jfrBytes{}.appendInts(method, int64(cmp.Or(f.Line, -1)), 0, r.internString(jfrFrameType, frameType))
}

// encodeCheckpoint returns the fields of the record that contains the constant
// pools. Empty pools are omitted, because JFR parsers fail on them.
func (r *jfrRecording) encodeCheckpoint() jfrBytes {
	var count int64
	var pools jfrBytes
	for t, pool := range r.pools {
		if len(pool.values) == 0 {
			continue
		}
		count++
		pools = pools.appendInts(int64(t), int64(len(pool.values)))
		for i, value := range pool.values {
			pools = append(pools.appendInts(int64(i+1)), value...)
		}
	}
	return append(jfrBytes{}.appendInts(0, 0, 0, 0, count), pools...) // start, duration, no earlier checkpoint, flags
}
