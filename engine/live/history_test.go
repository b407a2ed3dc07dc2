package live

import (
	"encoding/binary"
	"math"
	"testing"

	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// checkTotals compares the records between from and to, both read between cycles,
// with the increase in Ruby's totals. freedByGC is total_freed_objects at the end
// of the last cycle.
func checkTotals(t *testing.T, from, to *snapshot.Snapshot, freedByGC int64) {
	t.Helper()
	var cycles, majors, freed int64
	var gcTime float64
	last := from.Cycle
	for _, r := range to.RecordsAfter(from.Cycle) {
		// A record may have no time if Ruby's clock did not advance. The sum verifies that
		// no time is lost.
		if last += r.CycleCount; r.GC != last || r.Reason.GCBy() == "" || r.GCTime.Known && r.GCTime.Value <= 0 {
			t.Errorf("the record that should end at GC %d is %+v", last, r)
		}
		cycles, majors, freed, gcTime = cycles+r.CycleCount, majors+r.MajorCount, freed+r.RemovingObjects.Value, gcTime+r.GCTime.Value
	}
	for key, got := range map[string]int64{"count": cycles, "major_gc_count": majors} {
		if expected := to.Stat.Get(key).Value - from.Stat.Get(key).Value; got != expected {
			t.Errorf("sum of records = %d for %s, expected %d", got, key, expected)
		}
	}
	// Through 3.0, Ruby also frees a few objects between collections.
	if got, maxFreed := from.Stat.Get("total_freed_objects").Value+freed, to.Stat.Get("total_freed_objects").Value; got < freedByGC || got > maxFreed {
		t.Errorf("the records lead to %d freed objects, expected %d to %d", got, freedByGC, maxFreed)
	}
	if expected := to.Profile.Get("total_time").Value - from.Profile.Get("total_time").Value; math.Abs(gcTime*1e6-float64(expected)) > 1 {
		t.Errorf("sum of GCTime = %f s, expected %d µs", gcTime, expected)
	}
}

func TestRecordsSumToGCStatTotals(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		w.runCode("GC.start")
		waitUntilSleeping(t, w.pid) // The first sample and the first frame must be equal.
		source := w.attach()
		from := source.Snapshot()
		// The GC.start loop is faster than the polling interval.
		freed := w.evalCode[int64]("churn(30, 200); 300.times { |i| GC.start(full_mark: i % 50 == 0) }; GC.stat(:total_freed_objects)")
		checkTotals(t, from, mustReadFrame(t, source), freed)
	})
}

// BenchmarkRecords reports the percentage of collections with an unmerged record at
// 100 collections per second.
func BenchmarkRecords(b *testing.B) {
	for _, ruby := range rubytest.RequireAll(b) {
		b.Run(ruby.Version, func(b *testing.B) {
			w := startFixture(b, ruby)
			source := w.attach()
			var unmergedCount, totalCount int64
			for b.Loop() {
				from := mustReadFrame(b, source).CompletedGCCount()
				w.runCode("churn(200, 100)")
				for _, r := range mustReadFrame(b, source).RecordsAfter(from) {
					if totalCount += r.CycleCount; r.CycleCount == 1 {
						unmergedCount++
					}
				}
			}
			b.ReportMetric(100*float64(unmergedCount)/float64(totalCount), "%own-record")
			b.ReportMetric(float64(totalCount)/b.Elapsed().Seconds(), "GCs/s")
		})
	}
}

func TestRecordMatchesGCStat(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		w.runCode("GC.start")
		source := w.attach()
		for _, full := range []string{"false", "true"} {
			before := mustReadFrame(t, source)
			expectedStats := w.evalCode[map[string]int64]("GC.start(full_mark: " + full + "); GC.stat")
			frame := mustReadFrame(t, source)
			records := frame.RecordsAfter(before.Cycle)
			if len(records) != 1 {
				t.Fatalf("one collection gave the records %+v", records)
			}
			r := records[0]
			if r.Reason.GCBy() != "method" || r.MajorCount != expectedStats["major_gc_count"]-before.Stat.Get("major_gc_count").Value ||
				r.MarkedSlots.Value != expectedStats["heap_marked_slots"] || r.OldObjects.Value != expectedStats["old_objects"] || !r.InvokeTime.Known {
				t.Errorf("GC.stat is %v after %+v", expectedStats, r)
			}
			if got := frame.ValuesAtCycleStart.Get("gc_count"); got != snapshot.Known(before.Cycle) {
				t.Errorf("gc_count was %v at the start of GC %d", got, frame.Cycle)
			}
		}
		if w.evalCode[bool]("GC.respond_to?(:measure_total_time)") {
			w.runCode("GC.measure_total_time = false; GC.start")
			if records := mustReadFrame(t, source).Records; records[len(records)-1].GCTime.Known {
				t.Error("GCTime is known although GC.measure_total_time is false")
			}
		}
	})
}

func TestGCProfilerRecordsAreUsed(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		w.runCode("GC.start; GC::Profiler.enable; 3.times { GC.start }")
		source := w.attach()
		w.runCode("churn(5, 50); 100.times { GC.start(full_mark: false) }; GC.start; GC.disable")
		frame := mustReadFrame(t, source)
		expectedStats := w.evalCode[[]struct {
			Time    float64 `json:"GC_TIME"`
			Objects int64   `json:"HEAP_TOTAL_OBJECTS"`
			Used    int64   `json:"HEAP_USE_SIZE"`
		}]("GC::Profiler.raw_data")
		if len(frame.Records) != len(expectedStats) || frame.Switches&snapshot.SwitchProfiler == 0 {
			t.Fatalf("%d records for Ruby's %d, with switches %b", len(frame.Records), len(expectedStats), frame.Switches)
		}
		for i, r := range frame.Records {
			if r.GC != frame.Cycle-int64(len(expectedStats)-1-i) || math.Abs(r.GCTime.Value-expectedStats[i].Time) > 1e-9 ||
				r.HeapTotalObjects.Value != expectedStats[i].Objects || r.HeapUseSize.Value != expectedStats[i].Used {
				t.Errorf("record %d is %+v, expected %+v", i, r, expectedStats[i])
			}
		}
	})
}

// A CPU-starved poller may sample a cycle only during marking, before Ruby has
// added its time.
func TestCycleSampledOnlyDuringMarkingIsMerged(t *testing.T) {
	t.Parallel()
	w := startFixture(t, rubytest.RequireNewest(t))
	ruby := w.attach().ruby
	collectAndSample := func() *sample {
		w.runCode("GC.start")
		waitUntilSleeping(t, w.pid)
		return mustSucceed(ruby.readSample())(t)
	}
	first, marking, last := collectAndSample(), collectAndSample(), collectAndSample()
	for _, key := range []string{"time", "marking_time", "sweeping_time"} {
		if offset, ok := ruby.Layout.FieldOffsets[key]; ok {
			copy(marking.Raw[offset:offset+8], first.Raw[offset:])
		}
	}
	binary.LittleEndian.PutUint32(marking.Raw[ruby.Layout.Flags:], uint32(marking.Flags()|layout.Flags(layout.ModeMarking)|layout.FlagDuringGC))

	h := newHistory(ruby, first.timestamp, first)
	h.addSample(marking)
	h.addSample(last)
	expected := gc.ConvertToSeconds(snapshot.Optional[int64]{Value: last.GCTime().Value - first.GCTime().Value, Known: last.GCTime().Known})
	if len(h.records) != 1 || h.records[0].CycleCount != 2 || h.records[0].GCTime != expected {
		t.Errorf("the records are %+v, expected one of 2 cycles and %v", h.records, expected)
	}
}
