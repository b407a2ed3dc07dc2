// Package snapshot defines the data model of gcview. The simulator, a running Ruby
// process, a trace and a heap dump each produce a [Snapshot], and views only
// consume it.
//
// A published snapshot and all data that it references are immutable, so snapshots
// share unchanged data and are passed between goroutines without locks. Data that a
// source cannot provide is represented by an empty [Optional], a name missing from
// [Values] or a nil [Bitmap], never by zero.
package snapshot

import (
	"strconv"
	"strings"
)

// A Snapshot is the state of a heap and its collector at one point in time.
type Snapshot struct {
	Source Source
	// Time is the number of seconds since the source started.
	Time float64

	// Cycle is GC.count: the number of the collection in progress or, between
	// collections, of the last collection.
	Cycle int64
	// Reason is the trigger of collection Cycle, as in GC.latest_gc_info.
	Reason Reason
	// NeedMajor contains the reason flags that make the next collection major.
	NeedMajor Reason
	Phase     Phase
	// Progress is the completed fraction of the phase, in [0, 1].
	Progress Optional[float64]
	// InGC is true while the collector is running. During incremental marking and lazy
	// sweeping, it alternates with the mutator.
	InGC bool
	// Work is the most recent unit of work.
	Work     Work
	Switches Switches

	// PageSize is the alignment of a page in bytes: 16 or 64 KiB.
	PageSize  int
	Pools     []Pool
	MarkStack MarkStack
	Step      StepDetails
	// Classes is the class histogram, or nil if it is unknown.
	Classes *ClassTable

	// Stat contains the GC.stat values of this Ruby version.
	Stat Values
	// Counters contains the counters of debug_counter.h.
	Counters Values
	// ValuesAtCycleStart contains the values of Stat and Counters immediately before
	// Cycle started.
	ValuesAtCycleStart Values
	// Profile contains total_time in microseconds and the RGENGC_PROFILE totals. A
	// per-type count is named TABLE.TYPE, as in "promoted_types.T_STRING". A process
	// source adds [UnprotectedCountKey] and [UnprotectedTypePrefix].
	Profile Values
	// Memory is the RSS breakdown of a process, in bytes.
	Memory Values
	Usage  Usage
	// UsageSeries is the history of [KeyRSS] and of the other Key constants.
	// MemorySeries is the history of Memory, as built by [NewMemoryPoint].
	UsageSeries, MemorySeries Series
	// Exit is nil unless the process has terminated.
	Exit *Exit
	// HasCalledExec is true in the last frame of a Ruby whose process now runs another program.
	HasCalledExec bool
	// WorkerCPUFraction is the part of the CPU time of the process and its child or sibling Rubies,
	// forked or started, that the children have used. It is unknown if none was seen.
	WorkerCPUFraction Optional[float64]
	// MallocSizeClasses is the histogram of malloc's used blocks, without Ruby's pages,
	// from the same reading as Memory. It lists non-empty classes in ascending order.
	MallocSizeClasses []SizeClass
	// Sharing is nil unless the sharing layer or a report has requested it.
	Sharing *Sharing

	// Records contains at most [RecordWindow] of the most recent completed collections,
	// oldest first.
	Records []Record
	// Pauses contains every pause so far. It is nil if pauses were never measured.
	Pauses *PauseLog
	// TornFrameCount counts the frames that were dropped because the target changed
	// while they were read.
	TornFrameCount int64
}

// The keys in [Snapshot.Profile] for the WB-unprotected objects that survived a
// collection. UnprotectedCountKey is their count. UnprotectedTypePrefix plus the
// most frequent C type name is an estimated lower bound on the count of that type.
const (
	UnprotectedCountKey   = "wb_unprotected_survivors"
	UnprotectedTypePrefix = "wb_unprotected_survivor_types."
)

// PageCount returns the total number of pages in all pools.
func (s *Snapshot) PageCount() (n int) {
	for _, pool := range s.Pools {
		n += len(pool.Pages)
	}
	return n
}

// HasGCTime reports whether total_time and the times in Stat include every
// collection. It is false before Ruby 3.1, and after GC.measure_total_time has been
// false.
func (s *Snapshot) HasGCTime() bool { return s.Profile.Get("total_time").Known }

// CompletedGCCount returns the number of completed collections.
func (s *Snapshot) CompletedGCCount() int64 {
	if s.Phase == PhaseMutator {
		return s.Cycle
	}
	return s.Cycle - 1
}

// Source describes the origin of a snapshot.
type Source struct {
	Kind SourceKind `json:"kind"`
	// Ruby is the minor version whose GC policy applies, such as "3.4".
	Ruby string `json:"ruby"`
	// Release is RUBY_VERSION of a process, such as "3.4.8", or "" if unknown.
	Release string `json:"release,omitempty"`
	// Allocator names the malloc implementation of a process, or is "" if unknown. It
	// may be a library's file name, which is untrusted text.
	Allocator string `json:"allocator,omitempty"`
	// RubyInferred is true if Ruby was inferred from a dump's format.
	RubyInferred bool `json:"ruby_inferred"`
	// Simulated is true if times are computed from a cost model rather than measured.
	Simulated bool `json:"modelled"`
	// Name identifies the source within its kind: a workload and seed, a pid or a file
	// name. It may contain untrusted text.
	Name string `json:"name,omitempty"`
	// Description describes the GC behavior that the workload demonstrates.
	Description string `json:"-"`
	// Settings contains the RUBY_GC_* variables in effect.
	Settings map[string]string `json:"settings,omitempty"`
	// SettingsUnknown is true if the process's environment could not be read, in which
	// case an empty Settings does not imply the default values.
	SettingsUnknown bool `json:"settings_unknown,omitzero"`
	Process
}

// ParsePatchVersion returns the patch number of Release: 8 for "3.4.8".
func (s *Source) ParsePatchVersion() Optional[int64] {
	patch, err := strconv.ParseInt(strings.TrimPrefix(s.Release, s.Ruby+"."), 10, 64)
	if err != nil {
		return Optional[int64]{}
	}
	return Known(patch)
}

// Switches is a bit set of the collector modes that a program can enable and
// disable.
type Switches uint8

// The switches, corresponding to GC::Profiler.enable, GC.disable and GC.stress=.
const (
	SwitchProfiler Switches = 1 << iota
	SwitchDisabled
	SwitchStress
	// SwitchTimingOff is GC.measure_total_time = false.
	SwitchTimingOff
	// SwitchMajorsOff is GC.config(rgengc_allow_full_mark: false).
	SwitchMajorsOff
)

// A Pool contains all pages of one slot size.
type Pool struct {
	SlotSize int
	// Pages lists the eden pages and then the tomb pages, in an order that is stable
	// across snapshots.
	Pages []*Page
	// Stat contains the GC.stat_heap values of this Ruby version; it is empty before
	// 3.2.
	Stat Values
	// SweepCursor and CompactCursor are the Start addresses of the next page to sweep
	// and to compact, or 0.
	SweepCursor, CompactCursor Address
}

// MarkStack describes the stack of grey objects.
type MarkStack struct {
	Depth Optional[int64]
	// Peak is the maximum depth observed in this cycle.
	Peak Optional[int64]
	// Chunks counts the chunks in use, and CachedChunks those cached for reuse.
	Chunks, CachedChunks Optional[int64]
	// Depths contains at most [DepthSamples] depth samples from this cycle.
	Depths []uint32
}

// DepthSamples is the maximum length of [MarkStack.Depths].
const DepthSamples = 128
