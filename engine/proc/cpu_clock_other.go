//go:build !linux

package proc

import (
	"errors"
	"time"
)

// ReadCPUClock is supported only on Linux.
func ReadCPUClock(int) (time.Duration, error) { return 0, errors.ErrUnsupported }

// MeasureCPUTime calls run. Its CPU time is measured only on Linux.
func MeasureCPUTime(run func()) time.Duration {
	run()
	return 0
}
