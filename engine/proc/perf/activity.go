package perf

import (
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// WatchOptions configures [WatchProcess].
type WatchOptions struct {
	Watchpoints []Watchpoint
	// ClockPeriod is the CPU time of a thread between two of its [ActivityClockSample].
	ClockPeriod time.Duration
	// MaxRingBytes is the maximum size of each CPU's ring buffer, a power of two.
	MaxRingBytes int
	// StartTime is the origin of [Activity.Time].
	StartTime time.Time
}

// A Watchpoint is an aligned range of 1, 2, 4 or 8 bytes whose writes are sampled.
type Watchpoint struct {
	proc.Range
	// WakesReader is true if each write ends [ProcessWatcher.Wait], which costs the
	// writing thread an interrupt.
	WakesReader bool
}

// An ActivityKind identifies the event that an [Activity] records.
type ActivityKind uint8

// The kinds of activity.
const (
	// ActivityWrite is a write to a watchpoint.
	ActivityWrite ActivityKind = iota
	// ActivityClockSample is a periodic sample of a thread that runs user code.
	ActivityClockSample
	// ActivitySwitchIn, ActivityPreempted and ActivityBlocked are context switches. A
	// thread that a signal or a tracer stops is blocked.
	ActivitySwitchIn
	ActivityPreempted
	ActivityBlocked
	// ActivityOverflow indicates that activities may be missing from its Time until the
	// [ProcessWatcher.Drain] that reports it returns.
	ActivityOverflow
)

// An Activity is one event in a watched process.
type Activity struct {
	Kind ActivityKind
	// TID is in gcview's PID namespace.
	TID int32
	// Time is relative to [WatchOptions.StartTime]. The thread executes no further
	// instruction before Time.
	Time time.Duration
	// Address is the start of the watchpoint. It and Registers are set for ActivityWrite,
	// and Registers also for ActivityClockSample.
	Address   proc.Address
	Registers [maxRegisterCount]uint64
}

// GetPC returns the sampled program counter.
func (a *Activity) GetPC() proc.Address {
	return proc.Address(a.Registers[arch.Host.SampleRegisters.PC])
}
