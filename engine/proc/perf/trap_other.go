//go:build !linux

package perf

import "time"

// MeasureTrapCost returns 0, because only Linux has perf events.
func MeasureTrapCost() time.Duration { return 0 }

// MeasureSlowdown returns 0 and 0, because only Linux has perf events.
func MeasureSlowdown(func()) (normal, watched time.Duration) { return 0, 0 }
