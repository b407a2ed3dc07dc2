package snapshot

// Reason is CRuby's gc_profile_record_flag: the trigger and mode of a collection.
type Reason uint32

// The flags, with CRuby's values.
const (
	MajorByNofree    Reason = 0x001
	MajorByOldgen    Reason = 0x002
	MajorByShady     Reason = 0x004
	MajorByForce     Reason = 0x008
	MajorByOldmalloc Reason = 0x020
	MajorMask        Reason = 0x0ff

	ByNewobj Reason = 0x100
	ByMalloc Reason = 0x200
	ByMethod Reason = 0x400
	ByCAPI   Reason = 0x800
	ByStress Reason = 0x1000

	ImmediateSweep Reason = 0x2000
	HaveFinalize   Reason = 0x4000
	ImmediateMark  Reason = 0x8000
	FullMark       Reason = 0x10000
	Compact        Reason = 0x20000
)

// A Cause is one flag of a [Reason] and Ruby's name for it.
type Cause struct {
	Flag Reason
	Name string
}

// The causes, in the precedence order of GC.latest_gc_info.
var (
	MajorCauses = []Cause{
		{MajorByNofree, "nofree"},
		{MajorByOldgen, "oldgen"},
		{MajorByShady, "shady"},
		{MajorByForce, "force"},
		{MajorByOldmalloc, "oldmalloc"},
	}
	StartCauses = []Cause{
		{ByNewobj, "newobj"},
		{ByMalloc, "malloc"},
		{ByMethod, "method"},
		{ByCAPI, "capi"},
		{ByStress, "stress"},
	}
)

// IsMajor reports whether the collection marks old objects too.
func (r Reason) IsMajor() bool { return r&MajorMask != 0 }

// MajorBy returns the :major_by of GC.latest_gc_info, or "" for a minor collection.
func (r Reason) MajorBy() string { return r.findCauseName(MajorCauses) }

// GCBy returns the :gc_by of GC.latest_gc_info, or "" if it is unknown.
func (r Reason) GCBy() string { return r.findCauseName(StartCauses) }

func (r Reason) findCauseName(causes []Cause) string {
	for _, c := range causes {
		if r&c.Flag != 0 {
			return c.Name
		}
	}
	return ""
}

// RecordWindow is the maximum length of [Snapshot.Records], which bounds memory use
// regardless of run time. A consumer that needs every record must accumulate them
// from each frame.
const RecordWindow = 1000

// A Record is CRuby's gc_profile_record: the statistics of one collection.
type Record struct {
	// GC is the collection number. In a merged record it is the number of the last
	// collection.
	GC int64
	// CycleCount is greater than 1 if collections were too frequent to be sampled
	// separately. The times, MovedObjects and RemovingObjects are then sums, and the
	// other fields describe the last collection.
	CycleCount int64
	// MajorCount is the number of major collections among the CycleCount cycles.
	MajorCount int64
	Reason     Reason

	// Times are in seconds. InvokeTime is on the clock of [Snapshot.Time].
	InvokeTime, GCTime, MarkTime, SweepTime, PrepareTime Optional[float64]

	HeapTotalObjects, HeapUseSize, HeapTotalSize, MovedObjects Optional[int64]

	// These are the fields of GC_PROFILE_MORE_DETAIL.
	HeapUsePages, HeapLiveObjects, HeapFreeObjects Optional[int64]
	AllocateIncrease, AllocateLimit                Optional[int64]
	RemovingObjects, EmptyObjects                  Optional[int64]

	// These are the fields of RGENGC_PROFILE.
	OldObjects, RememberedNormalObjects, RememberedShadyObjects Optional[int64]

	// MarkedSlots is heap_marked_slots when marking ended.
	MarkedSlots Optional[int64]
	// GenerationStats may be nil.
	GenerationStats *GenerationStats
}

// A RecordField is a numeric field of [Record] and its CRuby name.
type RecordField[T int64 | float64] struct {
	Name    string
	Pointer func(*Record) *Optional[T]
}

// RecordTimeFields and RecordCountFields list the numeric fields of a record, for
// formats that are keyed by name.
var (
	RecordTimeFields = []RecordField[float64]{
		{"gc_invoke_time", func(r *Record) *Optional[float64] { return &r.InvokeTime }},
		{"gc_time", func(r *Record) *Optional[float64] { return &r.GCTime }},
		{"gc_mark_time", func(r *Record) *Optional[float64] { return &r.MarkTime }},
		{"gc_sweep_time", func(r *Record) *Optional[float64] { return &r.SweepTime }},
		{"prepare_time", func(r *Record) *Optional[float64] { return &r.PrepareTime }},
	}
	RecordCountFields = []RecordField[int64]{
		{"heap_total_objects", func(r *Record) *Optional[int64] { return &r.HeapTotalObjects }},
		{"heap_use_size", func(r *Record) *Optional[int64] { return &r.HeapUseSize }},
		{"heap_total_size", func(r *Record) *Optional[int64] { return &r.HeapTotalSize }},
		{"moved_objects", func(r *Record) *Optional[int64] { return &r.MovedObjects }},
		{"heap_use_pages", func(r *Record) *Optional[int64] { return &r.HeapUsePages }},
		{"heap_live_objects", func(r *Record) *Optional[int64] { return &r.HeapLiveObjects }},
		{"heap_free_objects", func(r *Record) *Optional[int64] { return &r.HeapFreeObjects }},
		{"allocate_increase", func(r *Record) *Optional[int64] { return &r.AllocateIncrease }},
		{"allocate_limit", func(r *Record) *Optional[int64] { return &r.AllocateLimit }},
		{"removing_objects", func(r *Record) *Optional[int64] { return &r.RemovingObjects }},
		{"empty_objects", func(r *Record) *Optional[int64] { return &r.EmptyObjects }},
		{"old_objects", func(r *Record) *Optional[int64] { return &r.OldObjects }},
		{"remembered_normal_objects", func(r *Record) *Optional[int64] { return &r.RememberedNormalObjects }},
		{"remembered_shady_objects", func(r *Record) *Optional[int64] { return &r.RememberedShadyObjects }},
		{"marked_slots", func(r *Record) *Optional[int64] { return &r.MarkedSlots }},
	}
)

// AppendRecord appends r to window and keeps the last RecordWindow records. It
// writes only past the end of window, so snapshots that reference window are
// unchanged.
func AppendRecord(window []Record, r Record) []Record {
	window = append(window, r)
	return window[max(0, len(window)-RecordWindow):]
}

// RecordsAfter returns the records of collections later than gc.
func (s *Snapshot) RecordsAfter(gc int64) []Record {
	i := len(s.Records)
	for i > 0 && s.Records[i-1].GC > gc {
		i--
	}
	return s.Records[i:]
}
