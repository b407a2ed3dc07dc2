package proc

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// ReadCPUClock returns CLOCK_PROCESS_CPUTIME_ID of process pid.
func ReadCPUClock(pid int) (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &now) // The clock ID encoding of clock_getcpuclockid.
	return time.Duration(now.Nano()), err
}

// MeasureCPUTime calls run, which must start no goroutine, and returns the CPU time that
// it took.
func MeasureCPUTime(run func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := ReadThreadCPUClock()
	run()
	return ReadThreadCPUClock() - start
}

// ReadThreadCPUClock returns the CPU time of the calling thread.
func ReadThreadCPUClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // It fails only on a bad pointer.
	return time.Duration(now.Nano())
}
