package proc

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestCPUTimeoutFollowsCPUShare(t *testing.T) {
	t.Parallel()
	for cpuShare, expected := range map[float64]time.Duration{2: time.Second, 1: time.Second, 0.5: 2 * time.Second, 0: maxTimeoutFactor * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			ctx, cancel := withClockTimeout(t.Context(), time.Second, func() time.Duration { return time.Duration(cpuShare * float64(time.Since(start))) })
			defer cancel()
			<-ctx.Done()
			if elapsed := time.Since(start); elapsed < expected || elapsed > expected+10*time.Millisecond {
				t.Errorf("with %v cores the context ended after %v, expected %v", cpuShare, elapsed, expected)
			}
		})
	}
}
