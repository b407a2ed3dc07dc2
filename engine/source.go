// Package engine runs a source of snapshots on a dedicated goroutine. It receives
// commands and publishes snapshots; neither it nor its subpackages depend on a
// terminal.
package engine

import (
	"context"
	"time"

	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// Granularity is the size of one step.
type Granularity uint8

// The granularities, from finest to coarsest.
const (
	GranularityStep  Granularity = iota // one unit of work, or one frame of a trace
	GranularityPhase                    // to the next change of phase
	GranularityCycle                    // to the end of a collection
)

// A Source produces snapshots of a heap that changes over time. A Source and its
// Capabilities are not safe for concurrent use.
type Source interface {
	// Snapshot returns the current state. It returns the same pointer until the state
	// changes.
	Snapshot() *snapshot.Snapshot
	// Next blocks until the next state at the given granularity. It never suspends a
	// running process, and returns io.EOF after the last state.
	Next(ctx context.Context, granularity Granularity) error
	// Play advances by the playback duration d at normal speed. It does not block on a
	// state that is not yet available, and returns nil early when ctx is canceled. It
	// returns io.EOF after the last state.
	Play(ctx context.Context, d time.Duration) error
	// Capabilities returns the optional interfaces that the source implements. The
	// result is constant.
	Capabilities() Capabilities
	// Close releases the source's resources.
	Close() error
}

// Capabilities lists the optional interfaces of a source. Unsupported ones are nil.
type Capabilities struct {
	Collector          Collector
	Inspector          Inspector
	Seeker             Seeker
	PauseReader        PauseReader
	Saver              Saver
	Recorder           Recorder
	Suspender          Suspender
	ExitDetector       ExitDetector
	VisiblePagesSetter VisiblePagesSetter
	RSSSampler         RSSSampler
	PauseMeter         PauseMeter
	ClassSampler       ClassSampler
	SharingSampler     SharingSampler
	WarningReporter    WarningReporter
}

// CollectionKind is a kind of collection that a user can request.
type CollectionKind uint8

// The collection kinds, corresponding to GC.start(full_mark: false), GC.start and
// GC.compact.
const (
	CollectMinor CollectionKind = iota
	CollectMajor
	CollectCompact
)

// A Collector implements the operations of Ruby's GC module.
type Collector interface {
	// Collect finishes any cycle in progress, starts a collection of kind c and stops
	// at its first step.
	Collect(ctx context.Context, c CollectionKind) error
	// Toggle inverts the switches in s.
	Toggle(s snapshot.Switches)
	// ClearProfile deletes the profiler records, like GC::Profiler.clear.
	ClearProfile()
}

// An Inspector looks up objects and their references.
type Inspector interface {
	// Inspect returns the object at address a; ok is false if the slot contains no
	// object.
	Inspect(ctx context.Context, a snapshot.Address) (object snapshot.Object, ok bool)
}

// Position is the current frame index and the range of stored frames: First <=
// Frame <= Last.
type Position struct{ First, Frame, Last int64 }

// SeekTarget selects a collection to seek to.
type SeekTarget uint8

// The seek targets.
const (
	NextMajor SeekTarget = iota
	LongestGC
)

// A Seeker seeks within stored frames. A failed seek returns a user-facing error.
// If ctx is canceled, the position is unchanged.
type Seeker interface {
	Position() Position
	// StepBack is the reverse of Source.Next.
	StepBack(ctx context.Context, granularity Granularity) error
	// SeekFrame seeks to the stored frame nearest to frame.
	SeekFrame(ctx context.Context, frame int64) error
	// SeekGC seeks to the first frame of collection gc.
	SeekGC(ctx context.Context, gc int64) error
	SeekToTarget(ctx context.Context, target SeekTarget) error
}

// TraceSpan is the range of a run that a trace contains.
type TraceSpan struct {
	FrameCount      int64
	FirstGC, LastGC int64
	DurationSeconds float64
}

// A Saver writes its recorded history to a trace file.
type Saver interface {
	// Save writes the recorded history to a new file at path, and appends later frames
	// to it until the source is closed.
	Save(path string) (TraceSpan, error)
}

// A Recorder records the history of a heap that may change while it is not
// displayed.
type Recorder interface {
	// RecordCurrentFrame records the live state without displaying it.
	RecordCurrentFrame(ctx context.Context)
}

// A Suspender suspends a running process inside its collector.
type Suspender interface {
	// SuspendAt runs the process to the next state at the given granularity and
	// suspends it. If ctx is canceled first, the process continues running.
	SuspendAt(ctx context.Context, granularity Granularity) error
	// Resume resumes the suspended process.
	Resume() error
	// IsSuspended reports whether the process is currently suspended. It may have been
	// resumed without a call to Resume.
	IsSuspended() bool
}

// An ExitDetector detects the exit of its process without advancing the source.
type ExitDetector interface {
	// HasExited reports whether the process has exited. Play then produces its last
	// state, and returns io.EOF unless another process replaces it.
	HasExited() bool
}

// A VisiblePagesSetter reads slot types only for the visible pages.
type VisiblePagesSetter interface {
	// SetVisiblePages sets the visible pages, identified by their Start addresses.
	SetVisiblePages(pages []snapshot.Address)
}

// An RSSSampler measures the RSS breakdown of a process.
type RSSSampler interface {
	// SetRSSSampling enables or disables updates of [snapshot.Snapshot.Memory].
	SetRSSSampling(enabled bool)
}

// A WarningReporter reports warnings about corrupt input.
type WarningReporter interface {
	// Warnings returns a warning for each part of the input skipped so far.
	Warnings() []task.Warning
}
