package snapshot

import (
	"math"
	"strings"
	"time"
)

// A Pause is one interval from gc_enter to gc_exit, during which no Ruby code runs.
type Pause struct {
	// Start is on the clock of [Snapshot.Time]. Duration is wall time.
	Start, Duration time.Duration
	// CPUTime is the part of Duration for which Thread was on a CPU, or
	// [UnknownCPUTime].
	CPUTime time.Duration
	// GC is the number of the collection, or 0 if it is unknown. A pause that ends one
	// collection and starts the next belongs to the next.
	GC int64
	// Stack is the Ruby stack that the pause interrupted, or nil.
	Stack *PauseStack
	// Thread is the ID of the native thread that ran the collector, or 0 if it is
	// unknown.
	Thread int32
	// Reason is the trigger of collection GC, or 0 if it is unknown.
	Reason Reason
	Work   PauseWork
}

// UnknownCPUTime is the value of [Pause.CPUTime] if it was not measured.
const UnknownCPUTime time.Duration = -1

// End returns the time of gc_exit.
func (p *Pause) End() time.Duration { return p.Start + p.Duration }

// ConvertSeconds converts a value of [Snapshot.Time] to the unit of [Pause.Start].
func ConvertSeconds(seconds float64) time.Duration {
	return time.Duration(math.Round(seconds * float64(time.Second)))
}

// A PauseStack is a Ruby backtrace. Pauses may share one.
type PauseStack struct {
	// Frames has at most [MaxPauseStackDepth] entries, innermost first, such as
	// "Post#render app/post.rb:12". They may contain untrusted text.
	Frames []string
}

// MaxPauseStackDepth is the maximum length of [PauseStack.Frames].
const MaxPauseStackDepth = 64

// PauseWork is the set of operations that the collector performed in one pause. It
// is 0 if they are unknown, or if there were none.
type PauseWork uint8

// The operations. Traces store these values.
const (
	// PauseStart starts a collection and marks from the roots.
	PauseStart PauseWork = 1 << iota
	// PauseMark drains the mark stack, or a part of it.
	PauseMark
	// PauseFinish ends marking. Without PauseStart it is the final marking of an
	// incremental major collection.
	PauseFinish
	PauseSweep
	PauseCompact
)

var pauseWorkNames = [...]string{"start", "mark", "finish", "sweep", "compact"}

// String lists the operations in the order of a cycle, such as "mark+finish+sweep".
func (w PauseWork) String() string {
	var names []string
	for bit, name := range pauseWorkNames {
		if w&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "+")
}

// A PauseKind classifies a pause by its most significant operation.
type PauseKind uint8

// The kinds, in the order of a cycle.
const (
	PauseKindStart PauseKind = iota
	PauseKindMark
	PauseKindFinish
	PauseKindSweep
	PauseKindCompact
	PauseKindUnknown
	NumPauseKinds
)

// Kind returns the most significant operation in w.
func (w PauseWork) Kind() PauseKind {
	for _, kind := range [...]PauseKind{PauseKindCompact, PauseKindStart, PauseKindFinish, PauseKindMark, PauseKindSweep} {
		if w&(1<<kind) != 0 {
			return kind
		}
	}
	return PauseKindUnknown
}

// String returns "start", "mark", "finish", "sweep", "compact", or "" for
// PauseKindUnknown.
func (k PauseKind) String() string { return PauseWork(1 << k).String() }

// A PauseMethod identifies how pauses were obtained.
type PauseMethod uint8

// The methods, from most to least complete. Traces store these numbers.
const (
	// PauseMethodModel computes every pause from the simulator's cost model.
	PauseMethodModel PauseMethod = iota
	// PauseMethodWatchpoint observes every gc_enter and gc_exit.
	PauseMethodWatchpoint
	// PauseMethodPolling observes only the long pauses and the total time, so the count
	// and the distribution of pauses are unknown.
	PauseMethodPolling
	NumPauseMethods
)

func (m PauseMethod) String() string {
	return [NumPauseMethods]string{"model", "watchpoint", "polling"}[m]
}

// A PauseInterval is a range of time in which pauses were measured.
type PauseInterval struct {
	// Start and End are on the clock of [Snapshot.Time]. End is [OpenEnd] while the
	// measurement continues.
	Start, End time.Duration
	Method     PauseMethod
}

// OpenEnd is the value of [PauseInterval.End] until the measurement stops.
const OpenEnd time.Duration = math.MaxInt64

// PauseMeasurement describes the coverage and the cost of a [PauseLog]. Its counts
// are cumulative.
type PauseMeasurement struct {
	// Intervals contains at most [MaxPauseIntervals] of the most recent intervals,
	// oldest first. DroppedDuration is the total length of the earlier ones.
	Intervals       []PauseInterval
	DroppedDuration time.Duration
	// LostRecordCount counts the perf records that the kernel dropped. Pauses are
	// missing from the log if it is not 0.
	LostRecordCount int64
	// UnlistedTime is the estimated total of the pauses that polling observed but that
	// were too short to be listed.
	UnlistedTime time.Duration
	// Overhead is the estimated fraction of the target's CPU time that the measurement
	// costs it.
	Overhead Optional[float64]
	// PollingCause is why perf was unavailable, or "".
	PollingCause string
}

// MaxPauseIntervals is the maximum length of [PauseMeasurement.Intervals].
const MaxPauseIntervals = 256

// Method returns the least complete method of any interval.
func (m *PauseMeasurement) Method() (method PauseMethod) {
	for _, interval := range m.Intervals {
		method = max(method, interval.Method)
	}
	return method
}

// IsActive reports whether the last interval is open.
func (m *PauseMeasurement) IsActive() bool {
	return len(m.Intervals) > 0 && m.Intervals[len(m.Intervals)-1].End == OpenEnd
}

// SumDuration returns the total length of all intervals up to now.
func (m *PauseMeasurement) SumDuration(now time.Duration) time.Duration {
	return m.DroppedDuration + m.SumOverlap(math.MinInt64, now)
}

// SumOverlap returns how much of the range from start to end Intervals cover.
func (m *PauseMeasurement) SumOverlap(start, end time.Duration) (overlap time.Duration) {
	for _, interval := range m.Intervals {
		overlap += max(0, min(end, interval.End)-max(start, interval.Start))
	}
	return overlap
}
