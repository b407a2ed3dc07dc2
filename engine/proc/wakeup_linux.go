package proc

import (
	"time"

	"golang.org/x/sys/unix"
)

// ReduceWakeupLatency minimises the calling thread's timer slack and scheduler time
// slice, so that it runs as soon as a sleep ends. If the kernel rejects either
// call, sleeps are only less precise. The caller must be locked to its OS thread.
func ReduceWakeupLatency() {
	const minTimeSlice = 100 * time.Microsecond // A thread with a shorter time slice preempts one with a longer slice.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	if attr, err := unix.SchedGetAttr(0, 0); err == nil {
		attr.Runtime = uint64(minTimeSlice)
		_ = unix.SchedSetAttr(0, attr, 0)
	}
}
