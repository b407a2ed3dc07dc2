package live

import (
	"time"

	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A history converts a series of samples into one record per collection.
//
// Ruby stores no records unless GC::Profiler is enabled, but it maintains running
// totals. A record is the difference between the totals at the ends of two cycles,
// so the records sum exactly to the totals even if samples were missed. The end of
// a cycle is often not sampled, because a lazy sweep may last until the next cycle
// starts; [estimateCycleEnd] then derives it from two samples.
type history struct {
	memory    proc.Memory
	startTime time.Time // the origin of snapshot.Snapshot.Time

	records    []snapshot.Record
	lastSample *sample
	// valuesAtCycleStart contains GC.stat and the counters as last sampled before the
	// cycle of lastSample, or is nil if the previous cycle was not sampled.
	valuesAtCycleStart snapshot.Values
	// recordedTotals contains the totals at the end of the newest record.
	recordedTotals gcTotals
	// cycleStartTime is the time at which the cycle after the newest record was first
	// sampled. It is unknown for a cycle in progress at the first sample.
	cycleStartTime snapshot.Optional[float64]
	// reasonCounts counts collections by reason. It is nil once any reason was missed.
	reasonCounts map[snapshot.Reason]int64
	// generationStats is nil for a [Probe], because it retains the bitmaps of every page.
	generationStats *statsCollector
	timing          timingMonitor
	// lastSteppedGC is the last collection that was stepped within a phase. Ruby's time
	// for it includes a trap for each object or page, and can be ten times too high.
	lastSteppedGC int64
}

// gcTotals contains the cumulative counters of objspace at the end of a cycle.
type gcTotals struct {
	gcCount, majorCount, freedCount, movedCount int64
	// Times are in nanoseconds.
	gcTime, markTime, sweepTime int64
	// isFreedPartial is true if freedCount may exclude objects freed at the end of the
	// cycle's sweep.
	isFreedPartial bool
}

func (s *sample) totals() gcTotals {
	return gcTotals{
		gcCount: s.GCCount(), majorCount: s.MajorCount(),
		freedCount: s.FieldValue("total_freed_objects").Value, movedCount: s.FieldValue("total_moved_objects").Value,
		gcTime: s.GCTime().Value, markTime: s.FieldValue("marking_time").Value, sweepTime: s.FieldValue("sweeping_time").Value,
	}
}

func newHistory(ruby *Ruby, startTime time.Time, first *sample) *history {
	h := &history{memory: ruby, startTime: startTime, lastSample: first, recordedTotals: first.totals(), generationStats: newStatsCollector(ruby, first)}
	if first.GCCount() == 0 {
		h.reasonCounts = map[snapshot.Reason]int64{}
	}
	if first.Flags().Mode() != layout.ModeNone {
		h.recordedTotals.gcCount--
		h.recordedTotals.majorCount -= first.majorIncrement()
	}
	h.timing.addSample(first)
	h.records = gc.ReadProfilerRecords(ruby, first.Sample, h.recordedTotals.gcCount, snapshot.RecordWindow)
	return h
}

// majorIncrement returns 1 if the sample's cycle is major, and 0 otherwise.
func (s *sample) majorIncrement() int64 {
	if s.Reason().IsMajor() {
		return 1
	}
	return 0
}

// phase returns the phase of the newest sample. A cycle lasts until the collector
// has returned and updated its total time, shortly after gc_mode is reset.
func (h *history) phase() snapshot.Phase {
	phase := h.lastSample.Flags().Phase()
	if phase == snapshot.PhaseMutator && h.recordedTotals.gcCount < h.lastSample.GCCount() {
		return snapshot.PhaseSweep
	}
	return phase
}

// addSample processes the next sample.
func (h *history) addSample(s *sample) {
	prev, now := h.lastSample, snapshot.Known(s.timestamp.Sub(h.startTime).Seconds())
	h.lastSample = s
	h.timing.addSample(s)
	if s.GCCount() > prev.GCCount() {
		if h.recordedTotals.gcCount < prev.GCCount() && !h.shouldMergeRecord(prev) {
			h.appendRecords(prev, estimateCycleEnd(prev, s))
		}
		if h.recordedTotals.gcCount >= prev.GCCount() {
			h.cycleStartTime = now
		}
		h.valuesAtCycleStart = nil
		if s.GCCount() == prev.GCCount()+1 {
			h.valuesAtCycleStart = append(prev.BuildStats(), h.buildCounters(prev)...)
		}
	}
	if h.generationStats != nil {
		h.generationStats.addInterval(prev, s)
	}
	isTimePending := s.GCTime().Value == h.recordedTotals.gcTime && s.mayBeInExitClock()
	if h.recordedTotals.gcCount < s.GCCount() && s.Flags().Mode() == layout.ModeNone && s.Flags()&layout.FlagDuringGC == 0 && !isTimePending {
		h.appendRecords(s, s.totals())
	}
}

// shouldMergeRecord reports whether s, the last sample of a cycle, was taken before
// Ruby added the marking time to its total. A separate record would attribute that
// time to the next cycle, so the two are merged. A merged record is not deferred
// again; otherwise a process that is always marking would produce no records.
func (h *history) shouldMergeRecord(s *sample) bool {
	unaccounted := s.Flags()&s.Layout.Bits.MeasureTime != 0 && s.GCTime() == snapshot.Known(h.recordedTotals.gcTime)
	return h.cycleStartTime.Known && s.GCCount() == h.recordedTotals.gcCount+1 && (s.IsMarking() || unaccounted)
}

// estimateCycleEnd returns the totals at the end of the cycle of prev, given that a
// later cycle had begun by next.
func estimateCycleEnd(prev, next *sample) gcTotals {
	end, later := prev.totals(), next.totals()
	if next.GCCount() == prev.GCCount()+1 && next.IsMarking() {
		// All sweeping since prev belongs to the cycle of prev.
		end.gcTime += later.sweepTime - end.sweepTime
		end.sweepTime, end.freedCount, end.movedCount = later.sweepTime, later.freedCount, later.movedCount
	} else if !prev.IsMarking() {
		// The sweep freed all unmarked objects.
		if marked := prev.GetMarkedSlots(); marked.Known {
			end.freedCount = min(max(end.freedCount, prev.AllocatedObjectsAtStart()-marked.Value), later.freedCount)
		} else {
			end.isFreedPartial = true
		}
	}
	return end
}

// appendRecords records the cycles up to the cycle of s, which ended with the
// totals end.
func (h *history) appendRecords(s *sample, end gcTotals) {
	observed := h.buildRecord(s, end)
	records := gc.ReadProfilerRecords(h.memory, h.lastSample.Sample, end.gcCount, int(min(observed.CycleCount, snapshot.RecordWindow)))
	switch {
	case int64(len(records)) < observed.CycleCount:
		records = []snapshot.Record{observed}
	case observed.CycleCount == 1:
		profilerRecord := records[0]
		observed.GCTime, observed.HeapUseSize = profilerRecord.GCTime, profilerRecord.HeapUseSize
		records[0] = observed
	}
	last := &records[len(records)-1]
	last.MarkedSlots, last.OldObjects, last.RememberedShadyObjects = observed.MarkedSlots, observed.OldObjects, observed.RememberedShadyObjects
	if h.generationStats != nil {
		last.GenerationStats = h.generationStats.takeStats()
	}
	for _, record := range records {
		record.InvokeTime = h.cycleStartTime
		if record.GC-record.CycleCount < h.lastSteppedGC && h.lastSteppedGC <= record.GC {
			var unknown snapshot.Optional[float64]
			record.GCTime, record.MarkTime, record.SweepTime = unknown, unknown, unknown
		}
		h.records = snapshot.AppendRecord(h.records, record)
		if record.CycleCount > 1 {
			h.reasonCounts = nil
		} else if h.reasonCounts != nil {
			h.reasonCounts[record.Reason]++
		}
	}
	h.recordedTotals = end
}

// buildRecord builds a record from the samples, using the formulas of
// gc_prof_set_heap_info.
func (h *history) buildRecord(s *sample, end gcTotals) snapshot.Record {
	slots := s.PagesAtStart() * int64(s.Layout.Page.MaxSlots)
	live := max(0, s.AllocatedObjectsAtStart()-end.freedCount)
	record := snapshot.Record{
		GC: end.gcCount, CycleCount: end.gcCount - h.recordedTotals.gcCount, MajorCount: end.majorCount - h.recordedTotals.majorCount, Reason: s.Reason(),
		HeapUsePages:     snapshot.Known(s.PagesAtStart()),
		HeapTotalObjects: snapshot.Known(slots), HeapTotalSize: snapshot.Known(slots * snapshot.BaseSlotSize),
	}
	if !end.isFreedPartial {
		record.HeapLiveObjects, record.HeapFreeObjects = snapshot.Known(live), snapshot.Known(slots-live)
		record.HeapUseSize = snapshot.Known(live * snapshot.BaseSlotSize)
	}
	if !s.IsMarking() {
		record.MarkedSlots, record.OldObjects = s.GetMarkedSlots(), s.FieldValue("old_objects")
		record.RememberedShadyObjects = s.FieldValue("remembered_wb_unprotected_objects")
	}
	if !h.cycleStartTime.Known {
		return record // The cycle began before the first sample.
	}
	record.AllocateLimit = h.valuesAtCycleStart.Get("malloc_increase_bytes_limit")
	if !end.isFreedPartial && !h.recordedTotals.isFreedPartial {
		record.RemovingObjects = snapshot.Known(end.freedCount - h.recordedTotals.freedCount)
	}
	if s.FieldValue("total_moved_objects").Known {
		record.MovedObjects = snapshot.Known(end.movedCount - h.recordedTotals.movedCount)
	}
	// GC time is never zero, so a zero delta means that it was attributed to an
	// adjacent record.
	if h.timing.lastUntimedGC.Value <= h.recordedTotals.gcCount && end.gcTime > h.recordedTotals.gcTime {
		record.GCTime = gc.ConvertToSeconds(snapshot.Known(end.gcTime - h.recordedTotals.gcTime))
		if s.FieldValue("marking_time").Known {
			record.MarkTime = gc.ConvertToSeconds(snapshot.Known(end.markTime - h.recordedTotals.markTime))
			record.SweepTime = gc.ConvertToSeconds(snapshot.Known(end.sweepTime - h.recordedTotals.sweepTime))
		}
	}
	return record
}

func (h *history) position() gcPosition {
	return gcPosition{sample: h.lastSample, phase: h.phase(), completedCount: max(h.recordedTotals.gcCount, h.lastSample.GCCount()-1)}
}
