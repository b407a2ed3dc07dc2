package task

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestRetryTimesMatchBackoffSchedule(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		backoff        Backoff
		contextTimeout time.Duration
		expectedTimes  []time.Duration
		expectedErr    error
	}{
		"constant delay":      {Backoff{Delay: 2}, time.Hour, []time.Duration{0, 2, 4, 6, 8, 10}, nil},
		"doubling with a cap": {Backoff{Delay: 1, Growth: 1, MaxDelay: 5}, time.Hour, []time.Duration{0, 1, 3, 7, 12, 17}, nil},
		"timeout":             {Backoff{Delay: 2, Timeout: 3}, time.Hour, []time.Duration{0, 2, 4}, io.EOF},
		"minimum attempts":    {Backoff{Delay: 2, Timeout: 1, MinAttempts: 4}, time.Hour, []time.Duration{0, 2, 4, 6}, io.EOF},
		"canceled context":    {Backoff{Delay: 2}, 3, []time.Duration{0, 2}, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.contextTimeout)
				defer cancel()
				startTime := time.Now()
				var times []time.Duration
				err := Retry(ctx, c.backoff, func() (bool, error) {
					if times = append(times, time.Since(startTime)); len(times) < 6 {
						return true, io.EOF
					}
					return false, nil
				})
				if !slices.Equal(times, c.expectedTimes) || !errors.Is(err, c.expectedErr) {
					t.Errorf("attempts at %v with error %v, expected %v with %v", times, err, c.expectedTimes, c.expectedErr)
				}
			})
		})
	}
}
