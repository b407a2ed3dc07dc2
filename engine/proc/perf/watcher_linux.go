package perf

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// A ProcessWatcher reads the activities of a process, in order of time. Wait and
// Interrupt may run concurrently with Drain.
type ProcessWatcher struct {
	events []*Event
	// reservedCount is this watcher's part of reservedEventCount.
	reservedCount int
	rings         []cpuRing
	// origin is [WatchOptions.StartTime] on the clock of the records.
	origin time.Duration
	// pending contains the activities that were read but not yet visited.
	pending []Activity
	// interruptFD is an eventfd. It is the first of pollFDs.
	interruptFD int
	pollFDs     []unix.PollFd
}

type cpuRing struct {
	*Ring
	cpu   int
	owner *Event
	// lastTime is the time of the last activity that was read. isOverflowReported is
	// true if an ActivityOverflow follows that activity.
	lastTime           time.Duration
	isOverflowReported bool
}

// Drain visits the activities up to end, which must not be in the future, and returns
// the number of records that the kernel has reported lost since the last call.
//
// The kernel commits a record before its thread continues, so an activity is never
// visited after one that it caused, even on another CPU.
func (w *ProcessWatcher) Drain(end time.Duration, visit func(*Activity)) (lostCount int64) {
	for i := range w.rings {
		lostCount += w.readRing(&w.rings[i])
	}
	slices.SortStableFunc(w.pending, func(a, b Activity) int { return cmp.Compare(a.Time, b.Time) })
	count := 0
	for ; count < len(w.pending) && w.pending[count].Time <= end; count++ {
		visit(&w.pending[count])
	}
	w.pending = slices.Delete(w.pending, 0, count)
	return lostCount
}

func (w *ProcessWatcher) readRing(ring *cpuRing) (lostCount int64) {
	for record, ok := ring.ReadRecord(); ok; record, ok = ring.ReadRecord() {
		isLost := record.Type == unix.PERF_RECORD_LOST
		if isLost {
			lostCount += record.GetLostCount()
		} else if activity, ok := parseActivity(record); ok {
			activity.Time -= w.origin
			w.pending, ring.lastTime, ring.isOverflowReported = append(w.pending, activity), activity.Time, false
		}
		if (isLost || record.FilledRing) && !ring.isOverflowReported {
			w.pending, ring.isOverflowReported = append(w.pending, Activity{Kind: ActivityOverflow, Time: ring.lastTime}), true
		}
	}
	return lostCount
}

// parseActivity decodes a sample or a context switch. Both start with the pid, the
// tid and the time. A sample continues with the address, the ABI and the registers.
func parseActivity(record Record) (activity Activity, ok bool) {
	const addressOffset, registersOffset = 16, 32
	body := record.Body
	switch {
	case record.Type == unix.PERF_RECORD_SAMPLE && len(body) >= registersOffset:
		if activity.Address = proc.Address(body.Uint64(addressOffset)); activity.Address == 0 {
			activity.Kind = ActivityClockSample
		}
		for i := range min((len(body)-registersOffset)/8, len(activity.Registers)) {
			activity.Registers[i] = body.Uint64(registersOffset + 8*i)
		}
	case record.Type != unix.PERF_RECORD_SWITCH || len(body) < addressOffset:
		return Activity{}, false
	case record.Misc&unix.PERF_RECORD_MISC_SWITCH_OUT == 0:
		activity.Kind = ActivitySwitchIn
	case record.Misc&unix.PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0:
		activity.Kind = ActivityPreempted
	default:
		activity.Kind = ActivityBlocked
	}
	activity.TID, activity.Time = int32(body.Uint32(4)), time.Duration(body.Int64(8))
	return activity, true
}

// Wait blocks for at most timeout. It returns early if a ring buffer is half full,
// after a write to a watchpoint with WakesReader, or after Interrupt.
func (w *ProcessWatcher) Wait(timeout time.Duration) {
	if w.pollFDs == nil {
		w.pollFDs = []unix.PollFd{{Fd: int32(w.interruptFD), Events: unix.POLLIN}}
		for i := range w.rings {
			w.pollFDs = append(w.pollFDs, unix.PollFd{Fd: int32(w.rings[i].owner.fd), Events: unix.POLLIN})
		}
	}
	_, _ = unix.Ppoll(w.pollFDs, new(unix.NsecToTimespec(int64(timeout))), nil) // EINTR only ends the wait early.
	for i := range w.pollFDs {
		if w.pollFDs[i].Revents&unix.POLLHUP != 0 {
			w.pollFDs[i].Fd = -1 // The event of an exited thread is always ready.
		}
	}
}

// Interrupt makes the current and every later Wait return immediately.
func (w *ProcessWatcher) Interrupt() {
	_, _ = unix.Write(w.interruptFD, []byte{1, 7: 0}) // It fails only if the counter overflows.
}

// Close removes the events from every thread.
func (w *ProcessWatcher) Close() {
	w.unmapRings()
	for _, event := range w.events {
		_ = event.Close() // The descriptor is released even on error.
	}
	_ = unix.Close(w.interruptFD)
	reservedEventCount.Add(-int64(w.reservedCount))
}
