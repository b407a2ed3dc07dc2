package stacks

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestLabel(t *testing.T) {
	method := Frame{Owner: "A::B", Name: "m", Path: "b.rb", Line: 7}
	for _, tc := range []struct {
		frame    Frame
		style    Style
		expected string
	}{
		{method, 0, "A::B#m"},
		{method, Simple, "B#m"},
		{method, Dotted, "A.B.m"},
		{method, Signature, "A::B#m (b.rb:7)"},
		{method, Annotated, "A::B#m_[j]"},
		{method, Simple | Dotted | Signature | Annotated, "B.m (b.rb:7)_[j]"},
		{Frame{Owner: "A", Singleton: true, Name: "new"}, Signature, "A.new"},
		{Frame{Owner: "A", Name: "rescue in block (2 levels) in m"}, 0, "rescue in block (2 levels) in A#m"},
		{Frame{Owner: "#<Class:A::B>", Name: "m"}, Simple, "#<Class:A::B>#m"},
		{Frame{Name: "<class:A::B>"}, Simple | Dotted, "<class:A::B>"},
		{Frame{Kind: Native, Name: "malloc", Path: "libc.so.6"}, Signature | Annotated, "malloc (libc.so.6)"},
		{Frame{Kind: Class, Name: "A::B"}, Simple | Annotated, "B_[i]"},
		{Frame{Kind: Site, Name: "new", Path: "b.rb", Line: 7}, 0, "new (b.rb:7)"},
		{Frame{Kind: Site, Path: "b.rb", Line: 7}, Signature, "b.rb:7"},
		{Thread{7, "main"}.MarkerFrame(), Annotated, "[main tid=7]"},
		{Thread{ID: 7}.MarkerFrame(), 0, "[tid=7]"},
	} {
		if got := tc.frame.Label(tc.style); got != tc.expected {
			t.Errorf("%+v in style %d is %q, expected %q", tc.frame, tc.style, got, tc.expected)
		}
	}
}

func internFrames(b *Builder, names ...string) (stack []FrameID) {
	for _, name := range names {
		stack = append(stack, b.InternFrame(Frame{Name: name}))
	}
	return stack
}

// sumByTrace returns the total of each trace, keyed by thread id and frame names.
func sumByTrace(p *Profile) map[string]int64 {
	all := map[string]int64{}
	for _, trace := range p.Traces {
		var names []string
		for _, id := range trace.Frames {
			names = append(names, p.Frames[id].Name)
		}
		all[fmt.Sprint(trace.Thread.ID, names)] = trace.Total
	}
	return all
}

func TestBuilderMatchesReferenceMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, expected := NewBuilder(Info{}, 1000), map[string]int64{}
		samples := rapid.IntRange(0, 50).Draw(t, "samples")
		for range samples {
			names := strings.Split(rapid.StringMatching(`[ab]{1,3}`).Draw(t, "stack"), "")
			thread, weight := rapid.IntRange(0, 2).Draw(t, "thread"), rapid.Int64Range(0, 9).Draw(t, "weight")
			b.Add(time.Time{}, Thread{ID: thread}, internFrames(b, names...), weight)
			expected[fmt.Sprint(thread, names)] += weight
		}
		p := b.Profile()
		if diff := cmp.Diff(expected, sumByTrace(p)); diff != "" {
			t.Error(diff)
		}
		if got, _ := p.Sum(); got != int64(samples) || len(p.Timeline) != samples {
			t.Errorf("%d samples, %d of them timed; expected %d", got, len(p.Timeline), samples)
		}
	})
}

func TestFullFrameBufferAggregatesNewStacksAndCountsKnownStacks(t *testing.T) {
	b := NewBuilder(Info{}, 3)
	for _, stack := range []string{"a b", "c d", "a b", "e f", ""} {
		b.AddTotal(internFrames(b, strings.Fields(stack)...), 1, 10)
	}
	p := b.Profile()
	if diff := cmp.Diff(map[string]int64{"0 [a b]": 20, "0 [[frame_buffer_overflow]]": 30}, sumByTrace(p)); diff != "" {
		t.Error(diff)
	}
	if p.BufferUsage != 1 {
		t.Errorf("usage is %v, expected 1", p.BufferUsage)
	}
}

func TestFullFrameBufferIsBoundedAndPreservesGCFraction(t *testing.T) {
	b := NewBuilder(Info{}, 3)
	for i := range 1000 {
		stack := internFrames(b, "eval", fmt.Sprint("template", i))
		if i%4 == 3 {
			stack = append([]FrameID{b.InternFrame(GCFrame)}, stack...)
		}
		b.Add(time.Time{}, Thread{ID: i}, stack, 1)
	}
	p := b.Profile()
	expected := map[string]int64{"0 [eval template0]": 1, "0 [[frame_buffer_overflow]]": 749, "0 [[gc] [frame_buffer_overflow]]": 250}
	if diff := cmp.Diff(expected, sumByTrace(p)); diff != "" || len(p.Frames) > 5 || len(p.Notes) != 1 {
		t.Errorf("%d frames, the notes %q:\n%s", len(p.Frames), p.Notes, diff)
	}
}

func TestProfileIsImmutableAndRoundTripsThroughGob(t *testing.T) {
	b := NewBuilder(Info{Event: CPU, Start: time.Unix(100, 0)}, 10)
	b.Add(time.Unix(101, 0), Thread{1, "main"}, nil, 5)
	b.CountDroppedSamples("rare", 1)
	b.CountDroppedSamples("common", 2)
	p := b.Profile()
	var wire bytes.Buffer
	if err := gob.NewEncoder(&wire).Encode(p); err != nil {
		t.Fatal(err)
	}
	b.Add(time.Unix(102, 0), Thread{1, "main"}, nil, 5)
	b.CountDroppedSamples("rare", 9)

	var received *Profile
	if err := gob.NewDecoder(&wire).Decode(&received); err != nil {
		t.Fatal(err)
	}
	expected := &Profile{
		Info:        b.Info,
		Frames:      []Frame{{Kind: Marker, Name: "[no frames]"}},
		Traces:      []Trace{{Thread{1, "main"}, []FrameID{0}, 1, 5}},
		Timeline:    []Sample{{At: time.Second, Weight: 5}},
		Lost:        []DroppedSamples{{"common", 2}, {"rare", 1}},
		BufferUsage: 0.1,
	}
	if diff := cmp.Diff([]*Profile{expected, expected}, []*Profile{p, received}); diff != "" {
		t.Error(diff)
	}
}
