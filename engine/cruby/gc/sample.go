package gc

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// errTorn indicates an inconsistent read. Usually the process changed the data
// concurrently; if the error persists, the layout is wrong.
var errTorn = errors.New("the heap is inconsistent")

// NewTornError returns an error for an inconsistent read, with a formatted cause.
func NewTornError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errTorn, fmt.Sprintf(format, args...))
}

// maxPages limits the heap to 1 TiB, or 256 GiB through 3.1.
const maxPages = 1 << 24

// A Sample is an immutable copy of rb_objspace: all GC state except the pages.
// Reading one takes a few microseconds.
type Sample struct {
	Layout *layout.Layout
	Raw    proc.Struct
	// sortedPages is the address of the array of all pages, and PageCount its length.
	sortedPages proc.Address
	PageCount   int64
	// Disabled is true if the program has called GC.disable. It cannot be derived from
	// one sample, so the caller sets Disabled and DebugValues before sharing the
	// sample.
	Disabled bool
	// DebugValues contains the counters of a USE_DEBUG_COUNTER build.
	DebugValues snapshot.Values
}

// ReadStat returns the current GC.stat.
func (c *Collector) ReadStat() (snapshot.Values, error) {
	s, err := c.ReadObjspace()
	if err != nil {
		return nil, err
	}
	return s.BuildStats(), nil
}

// ReadGCTime returns the collector's total CPU time in seconds, which Ruby updates
// whenever GC returns to the mutator. It is unknown before 3.1, and while
// GC.measure_total_time is false.
func (c *Collector) ReadGCTime() (snapshot.Optional[float64], error) {
	s, err := c.ReadObjspace()
	if err != nil || s.IsTimingOff() {
		return snapshot.Optional[float64]{}, err
	}
	return ConvertToSeconds(s.GCTime()), nil
}

// ReadObjspace copies rb_objspace. See [Sample.Validate].
func (c *Collector) ReadObjspace() (*Sample, error) {
	raw, err := proc.ReadStruct(c, c.Objspace, c.Layout.Size)
	if err != nil {
		return nil, err
	}
	s := &Sample{Layout: c.Layout, Raw: raw, sortedPages: raw.Pointer(c.Layout.SortedPages)}
	if !c.Layout.SortedHasHeader {
		s.PageCount = s.FieldValue("heap_allocated_pages").Value
		return s, nil
	}
	header, err := proc.ReadStruct(c, s.sortedPages, layout.DarrayElements)
	s.sortedPages, s.PageCount = s.sortedPages.Add(layout.DarrayElements), header.Int64(layout.DarrayLength)
	return s, err
}

// Validate checks the invariants of a quiescent objspace. It also rejects an
// objspace that an exiting Ruby has begun to free.
func (s *Sample) Validate() error {
	// This check fails briefly at the start of each cycle, when GCCount has been
	// incremented but the mode and reason have not been updated.
	if n := s.GCCount() - s.minorCount() - s.MajorCount(); n != 0 {
		return NewTornError("%d collections are neither minor nor major", n)
	}
	return s.validateStructure()
}

// validateStructure checks the invariants that also hold at the start of a cycle.
func (s *Sample) validateStructure() error {
	for i := range s.Layout.Pool.Count {
		if size := s.Raw.Uint16(s.Layout.Pool.Offset(i)); s.Layout.Pool.HasSlotSize && int(size) != layout.SlotSize(i) {
			return NewTornError("pool %d has slots of %d bytes", i, size)
		}
	}
	if limit := s.Raw.Uint32(s.Layout.MarkStack + layout.MarkStackLimit); limit != layout.ChunkEntries {
		return NewTornError("mark_stack.limit is %d, expected 500", limit)
	}
	if n := s.unlistedPageCount(); n < 0 || n > 1 || s.PageCount <= n || s.PageCount > maxPages {
		return NewTornError("the pools have %d pages of %d", s.PageCount-n, s.PageCount)
	}
	return nil
}

// unlistedPageCount returns the number of pages in no list. A page is unlisted
// while it is being initialized or moved, which is frequent at high allocation
// rates.
func (s *Sample) unlistedPageCount() int64 {
	return s.PageCount - s.FieldValue("heap_eden_pages").Value - s.FieldValue("heap_tomb_pages").Value - s.FieldValue("heap_empty_pages").Value
}

// Flags returns rb_objspace.flags.
func (s *Sample) Flags() layout.Flags { return s.Layout.DecodeFlags(s.Raw.Uint32(s.Layout.Flags)) }

// GCCount returns the number of cycles that have started.
func (s *Sample) GCCount() int64 { return s.Raw.Int64(s.Layout.GCCount) }

// MajorCount returns the number of major cycles that have started.
func (s *Sample) MajorCount() int64 { return s.Raw.Int64(s.Layout.Profile + layout.ProfileMajorCount) }

func (s *Sample) minorCount() int64 { return s.Raw.Int64(s.Layout.Profile + layout.ProfileMinorCount) }

// MarkedSlotCount returns the raw value of marked_slots, even during marking.
func (s *Sample) MarkedSlotCount() int64 { return s.Raw.Int64(s.Layout.MarkedSlots) }

// Equal reports whether s and other contain the same GC state.
func (s *Sample) Equal(other *Sample) bool {
	return s == other || bytes.Equal(s.Raw, other.Raw) && s.Disabled == other.Disabled && slices.Equal(s.DebugValues, other.DebugValues)
}

// IsMarking reports whether the cycle is in its marking phase.
func (s *Sample) IsMarking() bool { return s.Flags().Mode() == layout.ModeMarking }

// IsCompacting reports whether compaction is in progress. The compactor protects
// the pages that it has processed, and another thread's system call with a buffer
// in a protected page fails with EFAULT, so the process must not be suspended
// during compaction.
func (s *Sample) IsCompacting() bool {
	for pool := range s.Layout.Pool.Count {
		if _, cursor := s.Cursors(pool); cursor != 0 {
			return true
		}
	}
	return false
}

// IsSweeping reports whether a sweep is in progress. If it is lazy, the unswept pages
// have the flag [snapshot.PageBeforeSweep].
func (s *Sample) IsSweeping() bool { return s.Flags().Mode() == layout.ModeSweeping }

// IsMoving reports whether references may point to objects that have moved. It
// remains true after [Sample.IsCompacting] becomes false, until the references have
// been updated.
func (s *Sample) IsMoving() bool {
	// From 3.0 FlagCompacting is set at the start of the cycle, but no object moves
	// during marking.
	isPending := s.IsMarking() && s.Layout.Pool.CompactCursor != 0
	return s.IsCompacting() || s.Flags()&layout.FlagCompacting != 0 && !isPending
}

// IsIncremental reports whether incremental marking is in progress, during which
// the marking bitmaps record the grey objects.
func (s *Sample) IsIncremental() bool {
	return s.Flags().Mode() == layout.ModeMarking && s.Flags()&s.Layout.Bits.Incremental != 0
}

// Reason returns the reason for the latest cycle.
func (s *Sample) Reason() snapshot.Reason {
	reason := snapshot.Reason(s.Raw.Uint32(s.Layout.Profile + layout.ProfileLatestInfo))
	if s.Layout.AllowFullMark != 0 && s.Flags()&s.Layout.Bits.Minor != 0 {
		// With major GCs disabled, the reason of a minor GC includes the flags of the
		// pending major request.
		reason &^= snapshot.MajorMask
	}
	return reason
}

// Switches returns the GC settings that the program has enabled.
func (s *Sample) Switches() (enabled snapshot.Switches) {
	if s.Raw.Uint32(s.Layout.Profile+layout.ProfileRun) != 0 {
		enabled |= snapshot.SwitchProfiler
	}
	if s.Disabled {
		enabled |= snapshot.SwitchDisabled
	}
	if s.Flags()&s.Layout.Bits.Stress != 0 {
		enabled |= snapshot.SwitchStress
	}
	if s.IsTimingOff() {
		enabled |= snapshot.SwitchTimingOff
	}
	if offset := s.Layout.AllowFullMark; offset != 0 && s.Raw[offset] == 0 {
		enabled |= snapshot.SwitchMajorsOff
	}
	return enabled
}

// GetMarkedSlots returns the number of slots marked by the last marking phase, if
// Ruby counted them.
func (s *Sample) GetMarkedSlots() snapshot.Optional[int64] {
	return snapshot.GetMarkedSlots(s.Layout.Version, s.BuildStats())
}

// IsTimingOff reports whether the program has set GC.measure_total_time to false.
func (s *Sample) IsTimingOff() bool {
	return s.Layout.Bits.MeasureTime != 0 && s.Flags()&s.Layout.Bits.MeasureTime == 0
}

// FieldValue returns the objspace field for key, or else the sum of that field over
// the pools.
func (s *Sample) FieldValue(key string) snapshot.Optional[int64] {
	if offset, ok := s.Layout.FieldOffsets[key]; ok {
		return snapshot.Known(s.Raw.Int64(offset))
	}
	var sum snapshot.Optional[int64]
	for i := range s.Layout.Pool.Count {
		field := s.PoolFieldValue(i, key)
		sum = snapshot.Optional[int64]{Value: sum.Value + field.Value, Known: field.Known}
	}
	return sum
}

// PoolFieldValue returns the field for a GC.stat_heap key of pool.
func (s *Sample) PoolFieldValue(pool int, key string) snapshot.Optional[int64] {
	offset, ok := s.Layout.Pool.FieldOffsets[key]
	if !ok {
		return snapshot.Optional[int64]{}
	}
	return snapshot.Known(s.Raw.Int64(s.Layout.Pool.Offset(pool) + offset))
}

// GCTime returns the total GC time in nanoseconds.
func (s *Sample) GCTime() snapshot.Optional[int64] {
	if marking := s.FieldValue("marking_time"); marking.Known {
		return snapshot.Known(marking.Value + s.FieldValue("sweeping_time").Value)
	}
	return s.FieldValue("time")
}

// ConvertToSeconds converts nanoseconds to seconds, and preserves Known.
func ConvertToSeconds(nanoseconds snapshot.Optional[int64]) snapshot.Optional[float64] {
	return snapshot.Optional[float64]{Value: float64(nanoseconds.Value) / 1e9, Known: nanoseconds.Known}
}

// BuildStats returns GC.stat.
func (s *Sample) BuildStats() snapshot.Values {
	return collectValues(snapshot.StatKeys(s.Layout.Version), func(key string) int64 {
		switch key {
		case "count":
			return s.GCCount()
		case "minor_gc_count":
			return s.minorCount()
		case "major_gc_count":
			return s.MajorCount()
		case "compact_count":
			return s.Raw.Int64(s.Layout.Profile + layout.ProfileCompactCount)
		case "heap_allocated_pages":
			return s.PageCount
		case "heap_marked_slots":
			return s.MarkedSlotCount()
		case "time":
			return s.GCTime().Value / 1e6
		case "marking_time", "sweeping_time":
			return s.FieldValue(key).Value / 1e6
		default:
			return deriveSlotStat(key, s.FieldValue)
		}
	})
}

// BuildPoolStats returns GC.stat_heap(pool).
func (s *Sample) BuildPoolStats(pool int) snapshot.Values {
	return collectValues(snapshot.PoolKeys(s.Layout.Version), func(key string) int64 {
		if key == "slot_size" {
			return int64(layout.SlotSize(pool))
		}
		return deriveSlotStat(key, func(key string) snapshot.Optional[int64] { return s.PoolFieldValue(pool, key) })
	})
}

// deriveSlotStat returns the field for key, or a slot count that Ruby derives from
// other fields.
func deriveSlotStat(key string, lookup func(string) snapshot.Optional[int64]) int64 {
	get := func(key string) int64 { return deriveSlotStat(key, lookup) }
	switch key {
	case "heap_available_slots":
		return get("heap_eden_slots") + get("heap_tomb_slots")
	case "heap_live_slots":
		return get("total_allocated_objects") - get("total_freed_objects") - get("heap_final_slots")
	case "heap_free_slots":
		return get("heap_available_slots") - get("heap_live_slots") - get("heap_final_slots")
	default:
		return lookup(key).Value
	}
}

func collectValues(keys []string, value func(key string) int64) (values snapshot.Values) {
	for _, key := range keys {
		values = append(values, snapshot.Value{Name: key, Count: value(key)})
	}
	return values
}

// Cursors returns the addresses of the next heap_page to sweep and to compact in
// pool.
func (s *Sample) Cursors(pool int) (sweep, compact proc.Address) {
	pools := s.Layout.Pool
	if pools.CompactCursor != 0 {
		compact = s.Raw.Pointer(pools.Offset(pool) + pools.CompactCursor)
	}
	return s.Raw.Pointer(pools.Offset(pool) + pools.SweepCursor), compact
}

// AllocatedObjectsAtStart returns total_allocated_objects at the start of the cycle.
func (s *Sample) AllocatedObjectsAtStart() int64 {
	return s.Raw.Int64(s.Layout.GCCount + layout.CountAllocatedAtStart)
}

// PagesAtStart returns heap_allocated_pages at the start of the cycle.
func (s *Sample) PagesAtStart() int64 {
	return s.Raw.Int64(s.Layout.GCCount + layout.CountPagesAtStart)
}

// sumPoolCounts returns the sum of a pool's eden and tomb counts. unit is "pages" or
// "slots".
func (s *Sample) sumPoolCounts(pool int, unit string) int64 {
	return s.PoolFieldValue(pool, "heap_eden_"+unit).Value + s.PoolFieldValue(pool, "heap_tomb_"+unit).Value
}

// NeedMajor returns the reasons for which a major cycle is pending.
func (s *Sample) NeedMajor() snapshot.Reason {
	return snapshot.Reason(s.Raw.Uint32(s.Layout.NeedMajor)) & snapshot.MajorMask
}
