package collector

import "gcview/engine/snapshot"

// A profiler implements GC::Profiler.
type profiler struct {
	records []snapshot.Record
	// totalTime is the GC time accumulated while the profiler was enabled, as of
	// cumulative GC time lastUpdateGCTime. Both are in nanoseconds.
	totalTime, lastUpdateGCTime int

	// The remaining fields describe the cycle in progress.
	recording                       bool
	record                          snapshot.Record
	startValues                     snapshot.Values
	startTotals                     Totals
	markTime, sweepTime, movedCount int
	removingObjects, emptyObjects   int
	rememberedNormalCount           int
}

func (p *profiler) updateTotalTime(s snapshot.Switches, gcTime int) {
	if s&snapshot.SwitchProfiler != 0 {
		p.totalTime += gcTime - p.lastUpdateGCTime
	}
	p.lastUpdateGCTime = gcTime
}

// ClearProfile deletes the profiler records and preserves total_time.
func (h *Heap) ClearProfile() { h.profile.records = nil }

// openRecord starts the profiler record of a cycle [gc_prof_setup_new_record].
func (h *Heap) openRecord(atStart snapshot.Values, prepareTime int) {
	p, now := &h.profile, h.Totals()
	h.allocationsPerCycle = now.AllocationCount - p.startTotals.AllocationCount
	p.recording = h.switches&snapshot.SwitchProfiler != 0
	p.startValues, p.startTotals = atStart, now
	p.markTime, p.sweepTime, p.movedCount = h.metrics.markTime, h.metrics.sweepTime, h.metrics.movedCount
	p.removingObjects, p.emptyObjects, p.rememberedNormalCount = 0, 0, 0
	p.record = snapshot.Record{
		GC: int64(h.gcCount), CycleCount: 1, Reason: h.reason,
		InvokeTime: snapshot.Known(now.ElapsedTime), PrepareTime: convertToSeconds(prepareTime),
		AllocateIncrease: newKnownCount(h.malloc.increase), AllocateLimit: newKnownCount(h.malloc.limit),
	}
}

// closeRecord finalizes the profiler record and appends it to records. Like CRuby,
// it computes heap sizes from the page count at the start of the cycle, assuming
// 40-byte slots [gc_prof_set_heap_info].
func (h *Heap) closeRecord() {
	if len(h.zombies) > 0 {
		h.reason |= snapshot.HaveFinalize
	}
	p, r := &h.profile, h.profile.record
	if !p.recording {
		return
	}
	if r.Reason = h.reason; !h.isMinor {
		r.MajorCount = 1
	}
	mark, sweep := h.metrics.markTime-p.markTime, h.metrics.sweepTime-p.sweepTime
	r.MarkTime, r.SweepTime, r.GCTime = convertToSeconds(mark), convertToSeconds(sweep), convertToSeconds(mark+sweep)

	now := h.Totals()
	slots, live := p.startTotals.PageCount*h.policy.maxSlotsPerPage(), p.startTotals.AllocationCount-(now.AllocationCount-now.LiveSlotCount)
	r.HeapUsePages, r.HeapTotalObjects = newKnownCount(p.startTotals.PageCount), newKnownCount(slots)
	r.HeapLiveObjects, r.HeapFreeObjects = newKnownCount(live), newKnownCount(slots-live)
	r.HeapUseSize, r.HeapTotalSize = newKnownCount(live*snapshot.BaseSlotSize), newKnownCount(slots*snapshot.BaseSlotSize)
	r.RemovingObjects, r.EmptyObjects = newKnownCount(p.removingObjects), newKnownCount(p.emptyObjects)
	r.MovedObjects, r.MarkedSlots, r.OldObjects = newKnownCount(h.metrics.movedCount-p.movedCount), newKnownCount(h.markedCount), newKnownCount(h.oldCount)
	r.RememberedNormalObjects, r.RememberedShadyObjects = newKnownCount(p.rememberedNormalCount), newKnownCount(h.rememberedShadyCount)
	p.records = snapshot.AppendRecord(p.records, r)
}

// buildProfileTotals returns total_time and the counts of RGENGC_PROFILE.
func (h *Heap) buildProfileTotals() snapshot.Values {
	h.profile.updateTotalTime(h.switches, h.metrics.gcTime())
	var vs valuesBuilder
	vs.add("total_time", h.profile.totalTime/1000)
	for t, names := range tableNames {
		vs.add(names.total, sumInts(h.metrics.byType[t][:]))
	}
	for t, names := range tableNames {
		for typ, n := range h.metrics.byType[t] {
			if n != 0 {
				vs.add(names.byType+"."+snapshot.Type(typ).String(), n)
			}
		}
	}
	return snapshot.Values(vs)
}

func newKnownCount(n int) snapshot.Optional[int64] { return snapshot.Known(int64(n)) }

func convertToSeconds(ns int) snapshot.Optional[float64] { return snapshot.Known(float64(ns) / 1e9) }
