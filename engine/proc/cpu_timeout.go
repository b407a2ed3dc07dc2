package proc

import (
	"context"
	"os"
	"time"

	"gcview/engine/task"
)

// maxTimeoutFactor limits the wall-clock time of [WithCPUTimeout], because a read that waits
// for swap uses no CPU time.
const maxTimeoutFactor = 4

// WithCPUTimeout is like [context.WithTimeout], but extends timeout until gcview has used that
// much CPU time, so that a loaded host does not truncate work that is cheap.
func WithCPUTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return withClockTimeout(ctx, timeout, func() time.Duration {
		now, _ := ReadCPUClock(os.Getpid()) // A process can always read its own clock.
		return now
	})
}

func withClockTimeout(ctx context.Context, timeout time.Duration, readClock func() time.Duration) (context.Context, context.CancelFunc) {
	const minDelay = 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, maxTimeoutFactor*timeout)
	deadline := readClock() + timeout
	go func() {
		defer cancel()
		for remaining := timeout; remaining > 0 && task.Sleep(ctx, max(remaining, minDelay)) == nil; {
			remaining = deadline - readClock()
		}
	}()
	return ctx, cancel
}
