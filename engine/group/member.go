package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A Member is the immutable state of one Ruby heap. An exec ends a member; if the
// new program is a Ruby, it is a new member with the same pid.
type Member struct {
	// ProcessInfo.Err is set if the process cannot be read. Frame is then nil, and only
	// RSS and, if permitted, PSS are measured. Depth is set only by [Group.Members].
	live.ProcessInfo
	// ID is unique among all members of this program.
	ID        int64
	Identity  proc.Identity
	ParentPID int
	// Name is the kernel's name for the process, which contains no arguments unless the
	// program has set it. It is untrusted text.
	Name string
	// StartTime is when the process was forked, and AttachTime when it became a member.
	StartTime, AttachTime time.Time

	// SampleTime is when RSS and Frame were read.
	SampleTime time.Time
	// IsStale is true if the process has not been read in the last staleTimeout,
	// although it was requested: a read is blocked, or the heap stays inconsistent.
	IsStale bool
	// Frame has counters and records, but no pages. See [live.Probe].
	Frame *snapshot.Snapshot
	// PauseFailure is the reason why Frame has no pauses despite Options.MeasuresPauses, or "".
	PauseFailure string
	// PeakRSS is in bytes.
	PeakRSS int64
	// PSS and Private are in bytes, and were read at SharingTime.
	PSS, Private snapshot.Optional[int64]
	SharingTime  time.Time
	// Stacks is nil until it has been read, and without Options.ReadsStacks.
	Stacks *Stacks

	// History contains the points of at most the last [HistoryDuration], oldest first.
	// It excludes the current state if the last point is recent; see [Member.GetPoint].
	History []Point
	// HasEnded is true in the state passed to [Observer.Close] if the process has
	// exited or called exec.
	HasEnded bool
}

// Attach opens the process as a complete source, with pages and stepping,
// independently of the group and its budget. The caller must close the result.
func (m *Member) Attach(ctx context.Context) (*live.Source, error) {
	exitError := fmt.Errorf("pid %d: %w", m.PID, proc.ErrExited)
	if !m.Identity.IsRunning() {
		return nil, exitError
	}
	source, err := live.Attach(ctx, m.PID)
	if err == nil && !m.Identity.IsRunning() {
		return nil, errors.Join(exitError, source.Close())
	}
	return source, err
}

const (
	// HistoryDuration is the maximum age of a point in [Member.History].
	HistoryDuration = 10 * time.Minute
	// historyInterval is the minimum interval between points.
	historyInterval = 2 * time.Second
)

// A Point contains the sizes and cumulative counters of a member at one time.
type Point struct {
	// Time is in seconds since Member.AttachTime.
	Time float64
	// RSS is in bytes.
	RSS int64
	// GCTime is in microseconds.
	GCCount, MajorCount, GCTime, AllocatedObjects snapshot.Optional[int64]
}

// GetPoint returns the current state as a point.
func (m *Member) GetPoint() Point {
	p := Point{Time: m.SampleTime.Sub(m.AttachTime).Seconds(), RSS: m.RSS}
	if f := m.Frame; f != nil {
		p.GCCount, p.MajorCount, p.GCTime = snapshot.Known(f.Cycle), f.Stat.Get("major_gc_count"), f.Profile.Get("total_time")
		p.AllocatedObjects = f.Stat.Get("total_allocated_objects")
	}
	return p
}

// appendPoint writes only past the end of history, so earlier states are unchanged.
func appendPoint(history []Point, p Point) []Point {
	if len(history) > 0 && p.Time-history[len(history)-1].Time < historyInterval.Seconds() {
		return history
	}
	for len(history) > 0 && p.Time-history[0].Time > HistoryDuration.Seconds() {
		history = history[1:]
	}
	return append(history, p)
}

// Rates contains the mean rates of change between two points.
type Rates struct {
	// Duration is the interval in seconds. All rates are unknown if it is 0.
	Duration float64
	// RSSGrowth is in bytes per second.
	RSSGrowth snapshot.Optional[float64]
	// GCFraction is GC time divided by Duration.
	GCFraction snapshot.Optional[float64]
	// AllocationRate, GCRate and MajorRate are per second.
	AllocationRate, GCRate, MajorRate snapshot.Optional[float64]
}

// ComputeRates returns the rates from the point from to the later point to.
func ComputeRates(from, to Point) Rates {
	duration := to.Time - from.Time
	if duration <= 0 {
		return Rates{}
	}
	computeRate := func(from, to snapshot.Optional[int64], unit float64) snapshot.Optional[float64] {
		if !from.Known || !to.Known {
			return snapshot.Optional[float64]{}
		}
		return snapshot.Known(float64(to.Value-from.Value) * unit / duration)
	}
	return Rates{
		Duration: duration, RSSGrowth: snapshot.Known(float64(to.RSS-from.RSS) / duration),
		GCFraction: computeRate(from.GCTime, to.GCTime, 1e-6), AllocationRate: computeRate(from.AllocatedObjects, to.AllocatedObjects, 1),
		GCRate: computeRate(from.GCCount, to.GCCount, 1), MajorRate: computeRate(from.MajorCount, to.MajorCount, 1),
	}
}

// ComputeRecentRates returns the rates over the shortest available interval of at
// least window, or over the whole history if that is shorter.
func (m *Member) ComputeRecentRates(window time.Duration) Rates {
	if len(m.History) == 0 {
		return Rates{}
	}
	current, index := m.GetPoint(), len(m.History)-1
	for index > 0 && current.Time-m.History[index].Time < window.Seconds() {
		index--
	}
	return ComputeRates(m.History[index], current)
}
