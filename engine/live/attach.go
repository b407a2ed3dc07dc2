package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"gcview/engine/cruby"
	"gcview/engine/proc"
	"gcview/engine/task"
)

const (
	// startupTimeout is the maximum time for a Ruby to start, or to remain
	// inconsistent, before it is rejected.
	startupTimeout = 2 * time.Second
	retryInterval  = 2 * time.Millisecond
	// minAttempts prevents a CPU-starved gcview from rejecting a supported Ruby.
	minAttempts = 20
)

// A FindFunc opens the next Ruby to monitor. It returns [cruby.ErrStarting] if the caller
// should retry, and [io.EOF] when there are no more processes.
type FindFunc func() (*Ruby, error)

// Attach monitors process pid, and reattaches after an exec.
func Attach(ctx context.Context, pid int) (*Source, error) { return Watch(ctx, NewPIDFinder(pid)) }

// NewPIDFinder returns a FindFunc that opens process pid, and reopens it after an
// exec.
func NewPIDFinder(pid int) FindFunc {
	var deadline time.Time
	opened := false
	return func() (*Ruby, error) {
		ruby, err := Open(pid)
		if err == nil {
			opened, deadline = true, time.Time{}
			return ruby, nil
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(startupTimeout)
		}
		// Before Ruby is initialized, the process may be a shell, env, or have a partially
		// loaded libruby, which can cause any error.
		isTransient := !errors.Is(err, proc.ErrNoProcess) &&
			(opened || errors.Is(err, cruby.ErrStarting) || errors.Is(err, proc.ErrExited) || proc.ReadAge(pid) < startupTimeout)
		switch {
		case isTransient && time.Now().Before(deadline):
			return nil, cruby.ErrStarting
		case opened:
			return nil, io.EOF
		case errors.Is(err, cruby.ErrStarting):
			return nil, fmt.Errorf("pid %d has loaded Ruby but has no heap; try again once it runs Ruby code", pid)
		default:
			return nil, err
		}
	}
}

// Watch waits for the first Ruby that find returns, and monitors it. When that
// process exits, the source attaches to the next Ruby that find returns, and the GC
// count restarts.
func Watch(ctx context.Context, find FindFunc) (*Source, error) {
	startTime := time.Now()
	s := &Source{find: find, startTime: startTime, limiter: newRateLimiter(startTime)}
	s.stepper.source = s
	if err := s.waitForRuby(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Source) waitForRuby(ctx context.Context) error {
	return RetryWhileStarting(ctx, func() error { return s.attachNextRuby(ctx) })
}

// RetryWhileStarting calls try, with increasing backoff, while it returns
// [cruby.ErrStarting].
func RetryWhileStarting(ctx context.Context, try func() error) error {
	return task.Retry(ctx, task.Backoff{Delay: retryInterval, Growth: 0.02, MaxDelay: maxPollInterval}, func() (bool, error) {
		err := try()
		return errors.Is(err, cruby.ErrStarting), err
	})
}

// attachNextRuby calls find once, and accepts the Ruby if a complete frame
// satisfies the invariants of its layout.
func (s *Source) attachNextRuby(ctx context.Context) error {
	if s.findErr != nil {
		return s.findErr
	}
	ruby, err := s.find()
	if err != nil {
		if !errors.Is(err, cruby.ErrStarting) {
			s.findErr = err
		}
		return err
	}
	err = task.Retry(ctx, task.Backoff{Delay: retryInterval, Timeout: startupTimeout, MinAttempts: minAttempts}, func() (bool, error) {
		err := s.switchToRuby(ruby)
		return err != nil && !errors.Is(err, proc.ErrExited), err
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, proc.ErrExited):
		err = cruby.ErrStarting
	case !errors.Is(err, ctx.Err()):
		err = fmt.Errorf("pid %d: %w", ruby.PID, ruby.NewLayoutError(err))
		s.findErr = err
	}
	return errors.Join(err, ruby.Close())
}
