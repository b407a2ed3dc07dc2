package live

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"gcview/engine/cruby/gc"
	"gcview/engine/rubytest"
)

func TestGCTimeIsKnownWithATickResolutionClock(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		w.runCode("Process.setrlimit(:CPU, 1000); 4.times { GC.start }")
		run := recordRun(t, w, slices.Repeat([]string{"GC.start(full_mark: false)"}, 30)...)
		if summary := run.Summarize(); !summary.GCTime.Known || !run.Last.HasGCTime() {
			t.Errorf("GC time is unknown under RLIMIT_CPU: %+v", summary)
		}
	}, "3.1", "3.2", "3.3", "3.4", "4.0")
}

// The test derives the samples of a thread that is preempted in gc_enter_clock and in
// gc_exit_clock from real samples before and after a collection.
func TestGCTimeIsKnownAfterPreemptionInGCExit(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		target := w.attach().poller.ruby
		collectAndSample := func() *sample {
			w.runCode("GC.start")
			waitUntilSleeping(t, w.pid)
			return mustSucceed(target.readSample())(t)
		}
		cloneSample := func(s *sample) *sample {
			clone := *s
			clone.Sample = &gc.Sample{Layout: s.Layout, Raw: slices.Clone(s.Raw)}
			return &clone
		}
		before, after := collectAndSample(), collectAndSample()
		offsets := after.Layout.FieldOffsets
		inEnter, inExit := cloneSample(before), cloneSample(after)
		copy(inEnter.Raw[offsets["time"]+8:][:16], after.Raw[offsets["time"]+8:])
		inEnter.cpuClock = after.cpuClock
		binary.LittleEndian.PutUint64(inExit.Raw[offsets["time"]:], uint64(before.GCTime().Value))
		binary.LittleEndian.PutUint64(inExit.Raw[offsets["total_allocated_objects"]:], uint64(after.AllocatedObjectsAtStart()))

		expected := gc.ConvertToSeconds(after.GCTime()).Value - gc.ConvertToSeconds(before.GCTime()).Value
		for _, samples := range [][]*sample{{inExit, after}, {inEnter, inExit, after}} {
			h := newHistory(target, before.timestamp, before)
			for _, s := range samples {
				h.addSample(s)
			}
			if h.timing.lastUntimedGC.Known || len(h.records) != 1 || math.Abs(h.records[0].GCTime.Value-expected) > 1e-9 {
				t.Errorf("lastUntimedGC = %v and records = %+v, expected one record of %g s", h.timing.lastUntimedGC, h.records, expected)
			}
		}
	}, "3.1", "3.2")
}
