package perf

import (
	"fmt"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// convertToEventClock returns t on the clock of perf records, which is the
// CLOCK_MONOTONIC of the initial time namespace, whatever the namespaces of gcview
// and of the target.
func convertToEventClock(t time.Time) time.Duration {
	var converted time.Duration
	// The fastest of several readings is the one that was not preempted.
	for bestWidth, i := time.Duration(math.MaxInt64), 0; i < 8; i++ {
		var now unix.Timespec
		before := time.Since(t)
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It fails only for an invalid clock.
		if width := time.Since(t) - before; width < bestWidth {
			bestWidth, converted = width, time.Duration(now.Nano())-before-width/2
		}
	}
	// The file is absent from a kernel without time namespaces, where the offset is 0.
	text, _ := os.ReadFile("/proc/self/timens_offsets")
	var seconds, nanoseconds time.Duration
	_, _ = fmt.Sscanf(string(text), "monotonic %d %d", &seconds, &nanoseconds)
	return converted - seconds*time.Second - nanoseconds
}
