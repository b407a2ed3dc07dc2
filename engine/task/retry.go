package task

import (
	"context"
	"time"
)

// A Backoff is the schedule of a [Retry] loop.
type Backoff struct {
	// Delay is the initial delay between attempts.
	Delay time.Duration
	// Growth is the fraction of the elapsed time that is added to Delay, up to
	// MaxDelay. 0 gives a constant delay, and 1 doubles it after each attempt.
	Growth   float64
	MaxDelay time.Duration
	// Timeout is the elapsed time after which no attempt is retried, or 0 for no limit.
	Timeout time.Duration
	// MinAttempts is the number of attempts that are made regardless of Timeout, so
	// that CPU starvation does not cause a failure.
	MinAttempts int
}

func (b Backoff) computeDelay(elapsed time.Duration) time.Duration {
	return max(b.Delay, min(b.Delay+time.Duration(b.Growth*float64(elapsed)), b.MaxDelay))
}

// Retry calls attempt until it returns shouldRetry false or b.Timeout expires, and
// returns the error of the last call. If ctx is canceled between calls, it returns
// ctx.Err(). attempt is called at least once.
func Retry(ctx context.Context, b Backoff, attempt func() (shouldRetry bool, err error)) error {
	for startTime, attemptCount := time.Now(), 1; ; attemptCount++ {
		shouldRetry, err := attempt()
		elapsed := time.Since(startTime)
		if !shouldRetry || b.Timeout > 0 && elapsed >= b.Timeout && attemptCount >= b.MinAttempts {
			return err
		}
		if err := Sleep(ctx, b.computeDelay(elapsed)); err != nil {
			return err
		}
	}
}
