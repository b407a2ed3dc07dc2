// Package stacks is the data model of a profile: call stacks, each with a sample
// count and a total weight. Samplers add to a [Builder], and every output format
// reads the resulting [Profile], so the two are independent.
package stacks

import "time"

// Event is the kind of event that a profile samples.
type Event string

// The values of Event.
const (
	CPU      Event = "cpu"
	ITimer   Event = "itimer"
	Wall     Event = "wall"
	Lock     Event = "lock"
	Alloc    Event = "alloc"
	GC       Event = "gc"
	Malloc   Event = "malloc"
	Retained Event = "retained"
	Sites    Event = "sites"
)

// ListEvents lists every event.
func ListEvents() []Event {
	return []Event{CPU, ITimer, Wall, Lock, Alloc, GC, Malloc, Retained, Sites}
}

// Description returns a short description of the event for help text.
func (e Event) Description() string {
	return map[Event]string{
		CPU:      "CPU time, with native frames on top of Ruby frames",
		ITimer:   "CPU time, Ruby frames only; stops nothing",
		Wall:     "every thread, running or not",
		Lock:     "threads that wait for the GVL or a Mutex",
		Alloc:    "bytes of slots allocated, by stack and class",
		GC:       "the stack that started each collection, weighted by its time",
		Malloc:   "malloc blocks still live at the end; slow, and needs root",
		Retained: "live objects by retention path",
		Sites:    "live objects by allocation site; needs allocation tracing",
	}[e]
}

// IsMeasuredInBytes reports whether the event's totals and interval are bytes. Otherwise
// they are nanoseconds.
func (e Event) IsMeasuredInBytes() bool { return e == Alloc || e == Malloc || e.IsHeapSnapshot() }

// IsHeapSnapshot reports whether the event counts the live objects of one heap snapshot,
// instead of sampling over time.
func (e Event) IsHeapSnapshot() bool { return e == Retained || e == Sites }

// SampleUnit returns the singular noun for one sample of the event.
func (e Event) SampleUnit() string {
	switch e {
	case Retained, Sites:
		return "object"
	case GC:
		return "collection"
	default:
		return "sample"
	}
}

// A Thread identifies the thread of a sample. The zero value means no thread.
type Thread struct {
	// ID is the operating system's thread id.
	ID   int
	Name string
}

// A Trace is one distinct stack of one thread.
type Trace struct {
	Thread Thread
	// Frames is ordered leaf first and is never empty.
	Frames []FrameID
	// Total is the sum of the samples' weights, in the event's unit.
	Samples, Total int64
}

// A Sample is one entry of a profile's timeline.
type Sample struct {
	// At is the offset from the profile's Start.
	At time.Duration
	// Trace indexes the profile's Traces.
	Trace  int
	Weight int64
	// MergedCount is the number of additional samples merged into the entry. Weight
	// includes their weights, and their times are within [Info.TimeResolution] of At.
	MergedCount int64
}

// DroppedSamples counts the samples that produced no stack for one reason.
type DroppedSamples struct {
	Reason  string
	Samples int64
}

// Info is a profile's metadata. A zero field means unknown.
type Info struct {
	Event Event
	// Interval is the sampling interval, in the event's unit.
	Interval int64
	Start    time.Time
	Duration time.Duration
	// TimeResolution is the maximum error of [Sample.At] in the timeline, or 0 if the
	// times are exact.
	TimeResolution time.Duration
	// Notes are messages for the user, such as an event fallback or the sampling
	// overhead.
	Notes []string
}

// A Profile is immutable once built. It can be serialised with encoding/gob.
type Profile struct {
	Info
	Frames []Frame
	Traces []Trace
	// Timeline contains the samples that have a time, in insertion order.
	Timeline []Sample
	// Lost lists the dropped samples, most frequent reason first.
	Lost []DroppedSamples
	// BufferUsage is the fraction of the frame buffer in use, from 0 to 1.
	BufferUsage float64
}

// Sum returns the sample count and the total weight of all traces.
func (p *Profile) Sum() (samples, total int64) {
	for _, trace := range p.Traces {
		samples += trace.Samples
		total += trace.Total
	}
	return samples, total
}

// DroppedSampleCount returns the number of samples that produced no stack.
func (p *Profile) DroppedSampleCount() (samples int64) {
	for _, dropped := range p.Lost {
		samples += dropped.Samples
	}
	return samples
}
