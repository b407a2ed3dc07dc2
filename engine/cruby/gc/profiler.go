package gc

import (
	"math"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// ReadProfilerRecords returns at most limit GC::Profiler records, ending with
// collection lastGC, or nil if the profiler is disabled. Invoke times use a
// Ruby-internal CPU clock and are omitted.
func ReadProfilerRecords(memory proc.Memory, s *Sample, lastGC int64, limit int) []snapshot.Record {
	profile := s.Raw[s.Layout.Profile:]
	// Records have no GC number. Enabling, disabling and clearing the profiler all
	// reset its current record, so a non-null current record belongs to the cycle of s.
	if profile.Uint32(layout.ProfileRun) == 0 || profile.Pointer(layout.ProfileCurrent) == 0 {
		return nil
	}
	end := profile.Int64(layout.ProfileNextIndex) - (s.GCCount() - lastGC)
	n, size := int(max(0, min(end, lastGC, int64(limit)))), s.Layout.RecordSize
	array, err := proc.ReadStruct(memory, profile.Pointer(layout.ProfileRecords).Add((int(end)-n)*size), n*size)
	if err != nil {
		return nil
	}
	var records []snapshot.Record
	for i := range n {
		raw := array[i*size : (i+1)*size]
		record := snapshot.Record{
			GC: lastGC - int64(n-1-i), CycleCount: 1, Reason: snapshot.Reason(raw.Uint32(layout.RecordFlags)),
			GCTime:           snapshot.Known(math.Float64frombits(raw.Uint64(layout.RecordGCTime))),
			HeapTotalObjects: snapshot.Known(raw.Int64(layout.RecordTotalObjects)),
			HeapUseSize:      snapshot.Known(raw.Int64(layout.RecordUseSize)),
			HeapTotalSize:    snapshot.Known(raw.Int64(layout.RecordTotalSize)),
		}
		if record.HeapTotalSize.Value != record.HeapTotalObjects.Value*snapshot.BaseSlotSize || record.Reason.GCBy() == "" {
			return nil // The array was reallocated, or the build has larger records (GC_PROFILE_MORE_DETAIL).
		}
		if s.Switches()&snapshot.SwitchMajorsOff != 0 && record.Reason&snapshot.ByMethod == 0 {
			record.Reason &^= snapshot.MajorMask // The major flags belong to a pending request, not to this cycle.
		}
		if record.Reason.IsMajor() {
			record.MajorCount = 1
		}
		if size > layout.RecordMoved {
			record.MovedObjects = snapshot.Known(raw.Int64(layout.RecordMoved))
		}
		records = append(records, record)
	}
	return records
}
