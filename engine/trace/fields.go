package trace

import (
	"math"

	"gcview/engine/snapshot"
)

// A fieldCodec serializes one named numeric field of a T. A reader skips unknown
// names, so adding a field requires no new format version.
type fieldCodec[T any] struct {
	name string
	get  func(*T) snapshot.Optional[int64]
	// set assigns n to the field and reports whether n is valid for it.
	set func(t *T, n int64) bool
}

// newIntField returns the codec of an integer field that is always known.
func newIntField[T any, N ~int64 | ~uint64 | ~uint32 | ~uint8](name string, pointer func(*T) *N) fieldCodec[T] {
	return fieldCodec[T]{
		name,
		func(t *T) snapshot.Optional[int64] { return snapshot.Known(int64(*pointer(t))) },
		func(t *T, n int64) bool { *pointer(t) = N(n); return true },
	}
}

// newEnumField returns the codec of a field with values in [0, limit).
func newEnumField[T any, N ~uint8](name string, limit N, pointer func(*T) *N) fieldCodec[T] {
	f := newIntField(name, pointer)
	f.set = func(t *T, n int64) bool { *pointer(t) = N(n); return n >= 0 && n < int64(limit) }
	return f
}

func newBoolField[T any](name string, pointer func(*T) *bool) fieldCodec[T] {
	return fieldCodec[T]{
		name,
		func(t *T) snapshot.Optional[int64] { return snapshot.Known(int64(boolToInt(*pointer(t)))) },
		func(t *T, n int64) bool { *pointer(t) = n != 0; return true },
	}
}

func newOptionalField[T any](name string, pointer func(*T) *snapshot.Optional[int64]) fieldCodec[T] {
	return fieldCodec[T]{
		name,
		func(t *T) snapshot.Optional[int64] { return *pointer(t) },
		func(t *T, n int64) bool { *pointer(t) = snapshot.Known(n); return true },
	}
}

// newFloatField returns a codec that stores the bit pattern of a float, so that it
// round-trips exactly.
func newFloatField[T any](name string, pointer func(*T) *snapshot.Optional[float64]) fieldCodec[T] {
	return fieldCodec[T]{
		name,
		func(t *T) snapshot.Optional[int64] {
			return snapshot.Optional[int64]{Value: encodeFloat(pointer(t).Value), Known: pointer(t).Known}
		},
		func(t *T, n int64) bool {
			*pointer(t) = snapshot.Known(decodeFloat(n))
			return isValidFloat(pointer(t).Value)
		},
	}
}

func encodeFloat(f float64) int64 { return int64(math.Float64bits(f)) }
func decodeFloat(n int64) float64 { return math.Float64frombits(uint64(n)) }

// isValidFloat reports whether f is not NaN and is small enough for its sums and
// squares to be finite.
func isValidFloat(f float64) bool { return math.Abs(f) < 1e18 }

type frameState = snapshot.Snapshot

var stateFields = []fieldCodec[frameState]{
	{
		"time",
		func(s *frameState) snapshot.Optional[int64] { return snapshot.Known(encodeFloat(s.Time)) },
		func(s *frameState, n int64) bool { s.Time = decodeFloat(n); return isValidFloat(s.Time) },
	},
	newIntField("cycle", func(s *frameState) *int64 { return &s.Cycle }),
	newIntField("reason", func(s *frameState) *snapshot.Reason { return &s.Reason }),
	newIntField("need_major", func(s *frameState) *snapshot.Reason { return &s.NeedMajor }),
	newEnumField("phase", snapshot.NumPhases, func(s *frameState) *snapshot.Phase { return &s.Phase }),
	newBoolField("in_gc", func(s *frameState) *bool { return &s.InGC }),
	newEnumField("work", snapshot.NumWorkKinds, func(s *frameState) *snapshot.WorkKind { return &s.Work.Kind }),
	newIntField("work_at", func(s *frameState) *snapshot.Address { return &s.Work.Address }),
	newIntField("work_n", func(s *frameState) *int64 { return &s.Work.Count }),
	newIntField("switches", func(s *frameState) *snapshot.Switches { return &s.Switches }),
	newBoolField("exec", func(s *frameState) *bool { return &s.HasCalledExec }),
	newFloatField("worker_cpu_share", func(s *frameState) *snapshot.Optional[float64] { return &s.WorkerCPUFraction }),
	newIntField("torn", func(s *frameState) *int64 { return &s.TornFrameCount }),
	newFloatField("progress", func(s *frameState) *snapshot.Optional[float64] { return &s.Progress }),
	newOptionalField("stack_depth", func(s *frameState) *snapshot.Optional[int64] { return &s.MarkStack.Depth }),
	newOptionalField("stack_peak", func(s *frameState) *snapshot.Optional[int64] { return &s.MarkStack.Peak }),
	newOptionalField("stack_chunks", func(s *frameState) *snapshot.Optional[int64] { return &s.MarkStack.Chunks }),
	newOptionalField("stack_cached_chunks", func(s *frameState) *snapshot.Optional[int64] { return &s.MarkStack.CachedChunks }),
}

var poolFields = []fieldCodec[snapshot.Pool]{
	{
		"slot_size",
		func(p *snapshot.Pool) snapshot.Optional[int64] { return snapshot.Known(int64(p.SlotSize)) },
		func(p *snapshot.Pool, n int64) bool { p.SlotSize = int(n); return n > 0 && n <= math.MaxUint16 },
	},
	newIntField("sweep_cursor", func(p *snapshot.Pool) *snapshot.Address { return &p.SweepCursor }),
	newIntField("compact_cursor", func(p *snapshot.Pool) *snapshot.Address { return &p.CompactCursor }),
}

var recordFields = func() []fieldCodec[snapshot.Record] {
	fields := []fieldCodec[snapshot.Record]{
		newIntField("gc", func(r *snapshot.Record) *int64 { return &r.GC }),
		newIntField("cycles", func(r *snapshot.Record) *int64 { return &r.CycleCount }),
		newIntField("majors", func(r *snapshot.Record) *int64 { return &r.MajorCount }),
		newIntField("reason", func(r *snapshot.Record) *snapshot.Reason { return &r.Reason }),
	}
	for _, f := range snapshot.RecordTimeFields {
		fields = append(fields, newFloatField(f.Name, f.Pointer))
	}
	for _, f := range snapshot.RecordCountFields {
		fields = append(fields, newOptionalField(f.Name, f.Pointer))
	}
	return append(fields, newGenerationStatsFields()...)
}()

// newGenerationStatsFields returns codecs that store a record's GenerationStats as
// fields of the record.
func newGenerationStatsFields() (fields []fieldCodec[snapshot.Record]) {
	for _, f := range snapshot.GenerationStatsFields {
		get := func(r *snapshot.Record) snapshot.Optional[int64] {
			if r.GenerationStats == nil {
				return snapshot.Optional[int64]{}
			}
			return *f.Pointer(r.GenerationStats)
		}
		set := func(r *snapshot.Record, n int64) bool {
			if r.GenerationStats == nil {
				r.GenerationStats = new(snapshot.GenerationStats)
			}
			*f.Pointer(r.GenerationStats) = snapshot.Known(n)
			return true
		}
		fields = append(fields, fieldCodec[snapshot.Record]{f.Name, get, set})
	}
	return fields
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

// A structSeries encodes successive values of T as lists of their known fields.
type structSeries[T any] struct {
	valueSeries
	scratch snapshot.Values
	// setters contains the codec for each name in entries, or nil for an unknown name.
	setters []*fieldCodec[T]
}

// collectValues returns the known fields of t in a slice that the next call reuses.
func (s *structSeries[T]) collectValues(t *T, fields []fieldCodec[T]) snapshot.Values {
	s.scratch = s.scratch[:0]
	for _, f := range fields {
		if n := f.get(t); n.Known {
			s.scratch = append(s.scratch, snapshot.Value{Name: f.name, Count: n.Value})
		}
	}
	return s.scratch
}

// readInto applies one delta from w, and then sets the known fields of t.
func (s *structSeries[T]) readInto(w *wireReader, t *T, fields []fieldCodec[T]) {
	s.readDelta(w)
	for _, v := range s.entries[len(s.setters):] {
		var setter *fieldCodec[T]
		for i := range fields {
			if fields[i].name == v.Name {
				setter = &fields[i]
			}
		}
		s.setters = append(s.setters, setter)
	}
	for _, i := range s.entryIndexes {
		if f := s.setters[i]; f != nil && !f.set(t, s.entries[i].Count) {
			w.setError("%s is out of range", f.name)
		}
	}
}
