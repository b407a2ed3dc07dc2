package pause

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// lockLowLatencyThread permanently locks the goroutine to an OS thread that runs as soon
// as it is woken.
func lockLowLatencyThread() {
	runtime.LockOSThread()
	proc.ReduceWakeupLatency()
}

// sleepPrecisely blocks the OS thread for d. Go's timers would round d up to a millisecond.
func sleepPrecisely(d time.Duration) {
	_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(d))), nil) // EINTR only ends the sleep early.
}
