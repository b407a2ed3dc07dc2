package perf

import (
	"math"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// MeasureTrapCost returns the duration of a write to a watched word: about 1 µs on
// bare metal and 10 µs in a virtual machine.
func MeasureTrapCost() time.Duration {
	return measureWithWatchpoint(func(word *atomic.Uint32) { word.Add(1) })
}

// MeasureSlowdown returns the duration of operation, which writes to no watched word,
// without and with a watchpoint on its thread.
func MeasureSlowdown(operation func()) (normal, watched time.Duration) {
	return measureMinDuration(operation), measureWithWatchpoint(func(*atomic.Uint32) { operation() })
}

// measureWithWatchpoint returns the duration of operation while word is watched, or 0 if
// watchpoints are unavailable.
func measureWithWatchpoint(operation func(word *atomic.Uint32)) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var pinner runtime.Pinner
	defer pinner.Unpin()
	word := new(atomic.Uint32)
	pinner.Pin(word)
	event, err := Open(NewWatchpointAttr(proc.Address(uintptr(unsafe.Pointer(word))), 1<<30), unix.Gettid())
	if err != nil {
		return 0 // The target's watchpoints will also fail, and report the error.
	}
	defer event.Close() //nolint:errcheck // Close releases the descriptor even on error.
	return measureMinDuration(func() { operation(word) })
}

func measureMinDuration(operation func()) time.Duration {
	minDuration := time.Duration(math.MaxInt64)
	for range 31 {
		start := time.Now()
		operation()
		minDuration = min(minDuration, time.Since(start))
	}
	return minDuration
}
