package flame

import (
	"io"

	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/views/sanitize"

	"github.com/google/pprof/profile"
)

// newSampleTypes returns the pprof value types of the two counters, with the
// conventional names for event.
func newSampleTypes(event stacks.Event) (samples, total *profile.ValueType) {
	samples = &profile.ValueType{Type: "samples", Unit: "count"}
	total = &profile.ValueType{Type: string(event), Unit: "nanoseconds"}
	switch event {
	case stacks.ITimer:
		total.Type = "cpu"
	case stacks.Lock:
		total.Type = "delay"
	case stacks.GC:
		samples.Type = "collections"
	case stacks.Alloc:
		total.Type, total.Unit = "alloc_space", "bytes"
	case stacks.Malloc:
		total.Type, total.Unit = "inuse_space", "bytes"
	case stacks.Retained, stacks.Sites:
		samples.Type, total.Type, total.Unit = "retained_objects", "retained_size", "bytes"
	}
	return samples, total
}

// writePprof writes both counters, with each sample's thread and class as labels. The
// class is also a location for stacks.Alloc.
func writePprof(w io.Writer, p *stacks.Profile, o options.Output) error {
	samples, total := newSampleTypes(p.Event)
	// The mapping's flags stop pprof from searching a binary for symbols.
	mapping := &profile.Mapping{ID: 1, File: "ruby", HasFunctions: true, HasFilenames: true, HasLineNumbers: true}
	out := &profile.Profile{
		SampleType:        []*profile.ValueType{samples, total},
		DefaultSampleType: total.Type,
		PeriodType:        total,
		Period:            p.Interval,
		DurationNanos:     p.Duration.Nanoseconds(),
		Mapping:           []*profile.Mapping{mapping},
		Comments:          formatCaption(p),
	}
	if o.Counter == options.Samples {
		out.DefaultSampleType = samples.Type
	}
	if !p.Start.IsZero() {
		out.TimeNanos = p.Start.UnixNano()
	}

	functions := map[[2]string]*profile.Function{}
	addLocation := func(frame stacks.Frame) *profile.Location {
		key := [2]string{formatLabel(frame, o.Style), sanitize.EscapeLine(frame.Path)}
		if functions[key] == nil {
			// With a SystemName, pprof would demangle A::B#<=> as C++ and truncate it.
			functions[key] = &profile.Function{ID: uint64(len(out.Function) + 1), Name: key[0], Filename: key[1]}
			out.Function = append(out.Function, functions[key])
		}
		location := &profile.Location{
			ID:      uint64(len(out.Location) + 1),
			Mapping: mapping,
			Line:    []profile.Line{{Function: functions[key], Line: int64(frame.Line)}},
		}
		out.Location = append(out.Location, location)
		return location
	}
	for _, frame := range p.Frames {
		addLocation(frame) // so a FrameID indexes out.Location
	}

	threads := map[stacks.Thread]*profile.Location{}
	for _, trace := range p.Traces {
		sample := &profile.Sample{
			Value: []int64{trace.Samples, trace.Total}, Label: map[string][]string{},
			Location: make([]*profile.Location, 0, len(trace.Frames)+1),
		}
		for _, id := range trace.Frames {
			frame := &p.Frames[id]
			if frame.Kind == stacks.Class {
				sample.Label["class"] = []string{formatLabel(*frame, 0)}
			}
			if frame.Kind != stacks.Class || p.Event == stacks.Alloc {
				sample.Location = append(sample.Location, out.Location[id])
			}
		}
		if thread := trace.Thread; thread != (stacks.Thread{}) {
			sample.Label["thread"] = []string{formatLabel(thread.MarkerFrame(), 0)}
			if o.Threads {
				if threads[thread] == nil {
					threads[thread] = addLocation(thread.MarkerFrame())
				}
				sample.Location = append(sample.Location, threads[thread])
			}
		}
		out.Sample = append(out.Sample, sample)
	}
	return out.Write(w)
}
