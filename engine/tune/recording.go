package tune

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gcview/engine/analysis"
	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

// Only the last maxCycles collections and maxAllocations allocations of a recording
// are modelled, which limits time and memory.
const (
	maxCycles      = 2000
	maxAllocations = 200e6
)

// maxBootCycles is the maximum number of initial collections that may be missing
// from a complete recording.
const maxBootCycles = 30

// ErrTooFewCycles indicates that a recording has too few collections to fit a
// model.
var ErrTooFewCycles = errors.New("too few collections were recorded")

// minCycleCount is the number of collections that an object must survive to be
// promoted.
const minCycleCount = snapshot.OldAge

// A Recording contains the GC data of one real run of a program.
type Recording struct {
	// RubyVersion is the minor version, and Env contains the run's RUBY_GC_* variables
	// that RubyVersion accepts.
	RubyVersion string
	Env         Env
	// RunMetrics covers the collections from FirstGC to LastGC.
	RunMetrics
	FirstGC, LastGC int64
	// DurationSeconds is the recorded wall-clock time, or the CPU time if that is
	// known.
	DurationSeconds float64

	policy collector.Policy
	// records contains the modelled records, and trailingAllocations is the number of
	// allocations after the last record.
	records             []snapshot.Record
	trailingAllocations int64
	// isComplete is true if records begins at the start of the program.
	isComplete  bool
	initialHeap initialHeap
	// modelledMetrics covers records and trailingAllocations.
	modelledMetrics RunMetrics
	// rssAtEnd is true if RSS was measured at the end rather than at the last collection.
	rssAtEnd bool
	// switches is the union of the switches in the first and last snapshots.
	switches     snapshot.Switches
	hasCompacted bool
	// settingsUnknown is true if Env could not be read. settingsMayBeLost is true for a
	// trace from an earlier gcview version, which recorded an empty Env, without a
	// warning, if the process had set its title.
	settingsUnknown, settingsMayBeLost bool
	// continuesAfterEnd is true if the process may run for longer than was recorded.
	continuesAfterEnd bool
	// transientHeapBytes is the resident size of Ruby's transient heap at the end.
	transientHeapBytes snapshot.Optional[int64]
}

// NewRecording builds a recording from the last heap of run.
func NewRecording(run *analysis.Run) (*Recording, error) { return newRecording(run, true) }

// newRecording is like [NewRecording]. Unless includesBoot is true, the collections before
// the first record are excluded, however few they are.
func newRecording(run *analysis.Run, includesBoot bool) (*Recording, error) {
	first, last := run.First, run.Last
	if last.Source.Simulated {
		return nil, errors.New("the source is the simulator, not a real Ruby; record a program with `gcview record -o FILE -- CMD`")
	}
	policy, err := collector.LookupPolicy(cmp.Or(last.Source.Release, last.Source.Ruby))
	if err != nil {
		return nil, err
	}
	records := filterValidRecords(selectLastHeapRecords(run.Records), last)
	r := &Recording{
		RubyVersion: policy.RubyVersion, Env: policy.FilterAcceptedSettings(last.Source.Settings), LastGC: last.Cycle, DurationSeconds: last.Time,
		policy: policy, switches: first.Switches | last.Switches, hasCompacted: last.Stat.Get("compact_count").Value > 0,
		settingsUnknown: last.Source.SettingsUnknown, settingsMayBeLost: last.Source.Release == "" && len(last.Source.Settings) == 0,
	}
	r.FirstGC, r.RunMetrics = computeMetrics(records, last, includesBoot)
	r.transientHeapBytes, r.continuesAfterEnd = getTransientHeapBytes(last), last.Exit == nil && !last.Source.StartedAt.IsZero()
	if peak := last.Usage.PeakRSS; peak.Known && (r.RSS == nil || peak.Value >= *r.RSS) {
		r.RSS, r.rssAtEnd = new(peak.Value), true
	}
	if log := last.Pauses; log != nil {
		var pauses pauseDistribution
		pauses.addLog(log)
		r.PauseP99, r.PauseMax = pauses.summarize()
	}
	if r.GCCount > 0 && last.Stat.Get("time").Known && !run.HasGCTime() { // GC.measure_total_time was false, so only the GC::Profiler records contain times.
		r.GCTime = sumProfilerTimes(records, last)
	}
	if r.GCTime != nil {
		r.LongestGC = findLongestGC(records, last)
	}

	if r.FirstGC > 1 && len(records) > 0 {
		r.DurationSeconds -= records[0].InvokeTime.Value
	}

	end := last.Stat.Get("total_allocated_objects").Value
	start := slices.IndexFunc(records, func(record snapshot.Record) bool {
		return hasSurvivorStats(record) && last.Cycle-record.GC < maxCycles && end-record.GenerationStats.TotalAllocated.Value < maxAllocations
	})
	if start < 0 {
		return r, nil
	}
	if r.isComplete = includesBoot && r.FirstGC == 1 && records[start].GC <= maxBootCycles && end < maxAllocations; r.isComplete {
		start = 0
	} else if i := slices.IndexFunc(records[start:], isMajorWithStats); i > 0 && 2*i < len(records)-start {
		start += i // Only a major collection gives an exact live count.
	}
	r.records = records[start:]
	for !hasSurvivorStats(r.records[len(r.records)-1]) {
		r.records = r.records[:len(r.records)-1]
	}
	r.trailingAllocations = max(0, end-r.records[len(r.records)-1].GenerationStats.TotalAllocated.Value)
	r.modelledMetrics = r.RunMetrics
	if !r.isComplete {
		_, r.modelledMetrics = computeMetricsAfter(records[start].GC, records[start+1:], last)
		r.initialHeap = r.estimateInitialHeap(first, last)
		r.continuesAfterEnd = true
	}
	return r, nil
}

// selectLastHeapRecords drops the records before the last exec, which reset the GC
// count.
func selectLastHeapRecords(records []snapshot.Record) []snapshot.Record {
	for i := len(records) - 1; i > 0; i-- {
		if records[i].GC <= records[i-1].GC {
			return records[i:]
		}
	}
	return records
}

// filterValidRecords drops the records, and the generation statistics, that are
// inconsistent with the snapshot last.
func filterValidRecords(records []snapshot.Record, last *snapshot.Snapshot) (valid []snapshot.Record) {
	end := last.Stat.Get("total_allocated_objects").Value
	for _, r := range records {
		if r.GenerationStats != nil && slices.ContainsFunc(
			[]int64{r.GenerationStats.TotalAllocated.Value, r.MarkedSlots.Value, r.OldObjects.Value, r.RememberedShadyObjects.Value},
			func(n int64) bool { return n < 0 || n > end },
		) {
			r.GenerationStats = nil
		}
		if r.GC > 0 && r.GC <= last.Cycle {
			valid = append(valid, r)
		}
	}
	return valid
}

// hasSurvivorStats reports whether TotalAllocated, MarkedSlots and OldObjects are
// known in r.
func hasSurvivorStats(r snapshot.Record) bool {
	return r.GenerationStats != nil && r.GenerationStats.TotalAllocated.Known && r.MarkedSlots.Known && r.OldObjects.Known
}

// findFirstDetailedGC returns the number of the first modelled collection that has survivor
// statistics. r must have passed validate.
func (r *Recording) findFirstDetailedGC() int64 {
	return r.records[slices.IndexFunc(r.records, hasSurvivorStats)].GC
}

func isMajorWithStats(r snapshot.Record) bool { return hasSurvivorStats(r) && r.Reason.IsMajor() }

// computeMetrics summarizes a run from its start if that was recorded, or else from
// its first record.
func computeMetrics(records []snapshot.Record, last *snapshot.Snapshot, includesBoot bool) (firstGC int64, f RunMetrics) {
	before := last.Cycle
	if len(records) > 0 {
		before = records[0].GC - records[0].CycleCount
	}
	if before >= maxBootCycles || !includesBoot {
		return computeMetricsAfter(before, records, last)
	}
	_, f = computeMetricsAfter(0, records, last)
	f.MajorCount = last.Stat.Get("major_gc_count").Value
	if total := last.Profile.Get("total_time"); total.Known && total.Value > 0 {
		f.GCTime = new(float64(total.Value) / 1e6)
	}
	return 1, f
}

// computeMetricsAfter summarizes the collections after number gc.
func computeMetricsAfter(gc int64, records []snapshot.Record, last *snapshot.Snapshot) (firstGC int64, f RunMetrics) {
	f = RunMetrics{GCCount: last.Cycle - gc, PeakPages: last.Stat.Get("heap_allocated_pages").Value}
	pageSlots := int64(last.PageSize / snapshot.BaseSlotSize)
	var seconds float64
	var timedCount int64
	for _, r := range records {
		f.MajorCount += r.MajorCount
		if r.HeapUsePages.Known {
			f.PeakPages = max(f.PeakPages, r.HeapUsePages.Value)
		} else {
			f.PeakPages = max(f.PeakPages, r.HeapTotalObjects.Value/max(1, pageSlots))
		}
		if r.GCTime.Known {
			seconds, timedCount = seconds+r.GCTime.Value, timedCount+r.CycleCount
		}
		if r.GenerationStats != nil && r.GenerationStats.PeakRSS.Known {
			f.RSS = new(r.GenerationStats.PeakRSS.Value)
		}
	}
	if f.GCCount == 0 || 2*timedCount > f.GCCount { // The untimed collections are the initial collections, which are short, and the last collection.
		f.GCTime = &seconds
	}
	return gc + 1, f
}

// findLongestGC returns the maximum GC time in seconds of records and of the collection
// in progress in last. A merged record contributes its mean. It returns nil if a collection
// has ended, but none has a time.
func findLongestGC(records []snapshot.Record, last *snapshot.Snapshot) *float64 {
	longest, isKnown := 0.0, len(records) == 0
	for _, r := range records {
		longest, isKnown = max(longest, r.GCTime.Value/float64(max(1, r.CycleCount))), isKnown || r.GCTime.Known
	}
	if start := last.ValuesAtCycleStart.Get("time"); start.Known && last.Phase != snapshot.PhaseMutator {
		longest, isKnown = max(longest, float64(last.Stat.Get("time").Value-start.Value)/1e3), true
	}
	if !isKnown {
		return nil
	}
	return &longest
}

// maxUntimedRecords is the maximum number of records without a GC::Profiler time:
// the collection during Ruby's boot, the collection in progress when the profiler
// was enabled, and an unfinished last collection.
const maxUntimedRecords = 3

// sumProfilerTimes returns the GC time of records in seconds, or nil unless
// GC::Profiler was enabled throughout. last is the final snapshot.
func sumProfilerTimes(records []snapshot.Record, last *snapshot.Snapshot) *float64 {
	seconds, untimedCount := 0.0, 0
	for _, record := range records {
		if seconds += record.GCTime.Value; !record.GCTime.Known {
			untimedCount++
		}
	}
	if last.Switches&snapshot.SwitchProfiler == 0 || untimedCount > maxUntimedRecords || 2*untimedCount >= len(records) {
		return nil
	}
	return &seconds
}

// validate returns an error if the recording is insufficient to fit a model.
func (r *Recording) validate() error {
	n := 0
	for _, record := range r.records {
		if hasSurvivorStats(record) {
			n++
		}
	}
	if n < minCycleCount {
		return fmt.Errorf("%w: %d have survivor statistics, and the model requires %d", ErrTooFewCycles, n, minCycleCount)
	}
	return nil
}
