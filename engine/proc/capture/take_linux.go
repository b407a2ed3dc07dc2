//go:build amd64 || arm64

package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
	"gcview/engine/task"
)

const (
	retryTimeout  = 5 * time.Second
	minRetryDelay = time.Millisecond
	maxRetryDelay = 100 * time.Millisecond
	// maxCopyCount limits the attempts that pause the target for a complete copy.
	maxCopyCount = 5
)

// A session is the state of one call of Take.
type session struct {
	Options
	process *proc.Process
	pagemap *os.File
	// readAvailableMemory returns the number of bytes that this program can still allocate.
	readAvailableMemory func() int64
	retryTimeout        time.Duration

	// prepareStorage sets storage, estimatedSize and canPin before the target is
	// stopped.
	storage       storage
	estimatedSize int64
	canPin        bool

	longestPause time.Duration
}

// Take copies the process pid. The caller must close the result.
func Take(ctx context.Context, pid int, options Options) (*Capture, error) {
	return newSession(options).captureProcess(ctx, pid)
}

func newSession(options Options) *session {
	options.MaxPause = cmp.Or(options.MaxPause, DefaultMaxPause)
	// The copy is charged to this program's cgroups, which include any that it shares with the target.
	return &session{Options: options, retryTimeout: retryTimeout, readAvailableMemory: func() int64 { return proc.AvailableMemory(os.Getpid()) }}
}

func (s *session) captureProcess(ctx context.Context, pid int) (_ *Capture, err error) {
	if s.process, err = proc.Open(pid); err != nil {
		return nil, err
	}
	files := newFileReader(s.process)
	defer func() {
		if err != nil {
			_ = files.Close() // The files are read-only.
			s.releaseStorage()
		}
	}()
	if s.pagemap, err = os.Open(proc.Path(pid, "pagemap")); err != nil {
		return nil, err
	}
	defer s.pagemap.Close() //nolint:errcheck // The file is read-only.

	result, layout, err := s.copyWithRetries(ctx)
	if err != nil {
		return nil, err
	}
	files.openFiles(result.Mappings)
	data, err := s.storage.finish(layout.size)
	if err != nil {
		return nil, err
	}
	result.Segments, result.Files = layout.buildSegments(data), files
	_, isSpilled := s.storage.(*spillFile)
	result.IsApproximate = s.NoPause
	return &Capture{
		Copy: result, Pause: s.longestPause, IsSpilled: isSpilled,
		resources: []io.Closer{s.storage, files},
	}, nil
}

func (s *session) releaseStorage() {
	if s.storage != nil {
		_ = s.storage.Close() // The storage's contents are discarded.
		s.storage = nil
	}
}

func (s *session) copyWithRetries(ctx context.Context) (result *proc.Copy, layout *layout, err error) {
	var deadline time.Time
	copyCount := 0
	err = task.Retry(ctx, task.Backoff{Delay: minRetryDelay, Growth: 1, MaxDelay: maxRetryDelay}, func() (shouldRetry bool, err error) {
		// Sleeping as long as the longest pause lets the target run at least half of the time.
		if err := task.Sleep(ctx, s.longestPause); err != nil {
			return false, err
		}
		result, layout, err = s.attemptCopy(ctx)
		if deadline.IsZero() { // The first attempt also allocates the storage.
			deadline = time.Now().Add(s.retryTimeout)
		}
		switch {
		case err == nil:
			return false, nil
		case ctx.Err() != nil:
			return false, ctx.Err()
		case errors.Is(err, ErrCapacityExceeded):
			s.releaseStorage()
			copyCount++
		case errors.Is(err, ErrThreadRan):
			copyCount++
		case !errors.Is(err, ErrNotReady):
			return false, err
		}
		if copyCount == maxCopyCount {
			return false, fmt.Errorf("pid %d: failed after %d attempts: %w", s.process.PID, copyCount, err)
		}
		return time.Now().Before(deadline), fmt.Errorf("pid %d: failed after %v: %w", s.process.PID, s.retryTimeout, err)
	})
	return result, layout, err
}

func (s *session) attemptCopy(ctx context.Context) (*proc.Copy, *layout, error) {
	if s.storage == nil {
		if err := s.prepareStorage(ctx); err != nil {
			return nil, nil, err
		}
	}
	if err := s.checkReady(); err != nil {
		return nil, nil, err
	}
	if !s.NoPause {
		return s.copyStoppedTarget(ctx)
	}
	result, layout, err := s.copyMemory(workerPool{checkCanceled: ctx.Err})
	if err != nil {
		return nil, nil, err
	}
	result.Threads = readBlockedThreads(s.process.PID)
	return result, layout, s.checkReady()
}

// prepareStorage checks the limits and allocates the storage, while the target runs.
func (s *session) prepareStorage(ctx context.Context) error {
	start := time.Now()
	_, layout, err := s.scanMemory(workerPool{checkCanceled: ctx.Err})
	if err != nil {
		return err
	}
	scanTime := time.Since(start)
	// A running target can fork between the scan and the copy, which makes every page shared.
	s.canPin = !s.NoPause && isExclusiveBitReliable(s.process.PID)
	s.estimatedSize = layout.size

	// Concurrent captures must not budget the same free memory.
	allocationMutex.Lock()
	defer allocationMutex.Unlock()
	plan, err := planStorage(s.process.PID, layout, s.ExtraBytes, s.readAvailableMemory())
	if err != nil {
		return err
	}
	if predicted := scanTime + predictCopyTime(layout, plan, s.canPin); !s.NoPause && predicted > s.MaxPause {
		return &PauseError{PID: s.process.PID, Size: layout.size, Predicted: predicted, Limit: s.MaxPause}
	}
	s.storage, err = plan.allocate(ctx)
	return err
}

func (s *session) checkReady() error {
	if s.IsReady == nil {
		return nil
	}
	isReady, err := s.IsReady(s.process)
	if err == nil && !isReady {
		return ErrNotReady
	}
	return err
}

// copyStoppedTarget stops the target, copies it and resumes it.
func (s *session) copyStoppedTarget(ctx context.Context) (*proc.Copy, *layout, error) {
	pid := s.process.PID
	attachment, err := tracer.Start(pid)
	if err != nil {
		return nil, nil, err
	}
	defer attachment.Close()
	if err := s.checkReady(); err != nil { // The state may have changed during the milliseconds of tracer startup.
		return nil, nil, err
	}

	ctx, cancel := context.WithTimeoutCause(ctx, s.MaxPause, &PauseError{PID: pid, Size: s.estimatedSize, Limit: s.MaxPause, IsAbandoned: true})
	defer cancel()
	// Closing attachment resumes the target even if a read blocks on swap, or a thread
	// never stops.
	defer context.AfterFunc(ctx, attachment.Close)()
	defer raisePriority()()
	start := time.Now()
	result, layout, err := s.stopAndCopy(attachment, workerPool{isTargetStopped: true, checkCanceled: func() error {
		if !attachment.IsAttached() {
			return tracer.ErrDetached
		}
		return ctx.Err()
	}})
	// A successful Resume confirms that the lease did not expire during the copy.
	resumeErr := attachment.Resume()
	s.longestPause = max(s.longestPause, time.Since(start))
	switch {
	case err == nil && resumeErr == nil:
		return result, layout, nil
	case ctx.Err() != nil:
		return nil, nil, context.Cause(ctx)
	case resumeErr != nil:
		return nil, nil, fmt.Errorf("pid %d: the copy is incomplete: %w", pid, resumeErr)
	}
	return nil, nil, err
}

func (s *session) stopAndCopy(attachment *tracer.Tracer, pool workerPool) (*proc.Copy, *layout, error) {
	threads, blockedThreads, err := stopThreads(attachment, s.process.PID)
	if err != nil {
		return nil, nil, err
	}
	if err := s.checkReady(); err != nil {
		return nil, nil, err
	}
	result, layout, err := s.copyMemory(pool)
	if err != nil {
		return nil, nil, err
	}
	result.Threads = threads
	return result, layout, checkStillBlocked(blockedThreads)
}

// copyMemory fills the storage. The result has only its Mappings set.
func (s *session) copyMemory(pool workerPool) (*proc.Copy, *layout, error) {
	mappings, layout, err := s.scanMemory(pool)
	if err != nil {
		return nil, nil, err
	}
	if layout.size > s.storage.capacity() {
		return nil, nil, ErrCapacityExceeded
	}
	return &proc.Copy{Mappings: mappings}, layout, s.copyPages(layout, pool)
}
