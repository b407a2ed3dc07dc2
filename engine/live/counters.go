package live

import "gcview/engine/snapshot"

// buildCounters returns the debug_counter.h counters at s: those of a
// USE_DEBUG_COUNTER build, or else the subset derivable from the samples.
func (h *history) buildCounters(s *sample) snapshot.Values {
	if s.DebugValues != nil {
		return s.DebugValues
	}
	counters := snapshot.Values{{Name: "gc_count", Count: s.GCCount()}}
	if h.reasonCounts != nil {
		counters = append(counters, h.countReasons(s, "gc_minor_", snapshot.StartCauses, false)...)
		counters = append(counters, h.countReasons(s, "gc_major_", snapshot.MajorCauses, true)...)
	}
	return append(counters,
		snapshot.Value{Name: "obj_newobj", Count: s.FieldValue("total_allocated_objects").Value},
		snapshot.Value{Name: "obj_free", Count: s.FieldValue("total_freed_objects").Value + s.FieldValue("heap_final_slots").Value},
	)
}

// countReasons counts the minor or major collections up to the cycle of s, by
// cause.
func (h *history) countReasons(s *sample, prefix string, causes []snapshot.Cause, major bool) (counters snapshot.Values) {
	for _, cause := range causes {
		matches := func(r snapshot.Reason) bool { return r.IsMajor() == major && r&cause.Flag != 0 }
		var n int64
		for reason, count := range h.reasonCounts {
			if matches(reason) {
				n += count
			}
		}
		if s.GCCount() > h.recordedTotals.gcCount && matches(s.Reason()) {
			n++
		}
		counters = append(counters, snapshot.Value{Name: prefix + cause.Name, Count: n})
	}
	return counters
}
