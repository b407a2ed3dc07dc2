package extract

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"gcview/engine/cruby/heapwalk"
	"gcview/engine/heap"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/proc/capture"
	"gcview/engine/task"
)

// A ProcessCopy is a snapshot of a Ruby's memory, whose objects can be read
// repeatedly. It is not safe for concurrent use.
type ProcessCopy struct {
	// Pause is the duration for which the process was stopped.
	Pause time.Duration

	memory *capture.Capture
	// source references the storage of memory, so MoveToDisk sets it to nil.
	source *heapwalk.Heap
}

// CopyProcess copies the memory of the Ruby process pid, which is stopped only
// during the copy. The caller must close the result.
func CopyProcess(ctx context.Context, pid int, options Options) (*ProcessCopy, error) {
	var ruby *live.Ruby
	find := live.NewPIDFinder(pid)
	if err := live.RetryWhileStarting(ctx, func() (err error) { ruby, err = find(); return err }); err != nil {
		return nil, err
	}
	defer ruby.Close() //nolint:errcheck // The memory file is read-only.
	// An unsupported build is rejected before the process is stopped.
	if _, err := ruby.OpenVM(); err != nil && proc.ReadAge(pid) > time.Second {
		return nil, err
	}
	captureOptions, err := newCaptureOptions(ruby.Ruby, options)
	if err != nil {
		return nil, fmt.Errorf("pid %d: %w", pid, err)
	}

	// If the analysis outgrows the memory that was reserved for it, the OOM killer
	// must select gcview, not the target. Only Linux has the file.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)

	var result *ProcessCopy
	var longestPause time.Duration
	backoff := task.Backoff{Delay: 50 * time.Millisecond, Timeout: time.Nanosecond, MinAttempts: maxCopyAttempts}
	err = task.Retry(ctx, backoff, func() (shouldRetry bool, err error) {
		options.reportProgress("copying memory", 0, 0)
		memory, err := capture.Take(ctx, pid, captureOptions)
		if errors.Is(err, capture.ErrNotReady) {
			return false, fmt.Errorf("pid %d was compacting its heap at every attempt: %w", pid, err)
		} else if err != nil {
			return false, err
		}
		longestPause = max(longestPause, memory.Pause)
		source, err := heapwalk.Open(ctx, memory.Copy)
		if err != nil {
			return !errors.Is(err, proc.ErrExited), errors.Join(fmt.Errorf("pid %d: %w", pid, err), memory.Close())
		}
		result = &ProcessCopy{Pause: longestPause, memory: memory, source: source}
		return false, nil
	})
	return result, err
}

// Read reads the objects of the copy into the outputs selected by options.
func (c *ProcessCopy) Read(ctx context.Context, options Options) (*Result, error) {
	source, err := c.openSource(ctx)
	if err != nil {
		return nil, err
	}
	result, err := walkHeap(ctx, source, func() error { return nil }, c.memory.IsApproximate, options)
	if err != nil {
		return nil, err
	}
	result.Pause = c.Pause
	return result, nil
}

// ReadWithHiddenKeys returns a heap that includes string values, but whose paths
// print only non-sensitive hash keys. It calls releaseMemory after the last read of
// the copy, so that finishing the graph does not increase peak memory usage.
func (c *ProcessCopy) ReadWithHiddenKeys(ctx context.Context, progress task.ProgressFunc, releaseMemory func()) (*heap.Heap, error) {
	source, err := c.openSource(ctx)
	if err != nil {
		return nil, err
	}
	options := Options{KeepValues: true, Progress: progress}
	result, err := walkHeap(ctx, source, func() error { releaseMemory(); return nil }, c.memory.IsApproximate, options)
	if err != nil {
		return nil, err
	}
	return result.Heap, nil
}

func (c *ProcessCopy) openSource(ctx context.Context) (*heapwalk.Heap, error) {
	if c.source != nil {
		return c.source, nil
	}
	return heapwalk.Open(ctx, c.memory.Copy)
}

// MoveToDisk moves the copy to an unlinked file and frees its memory.
func (c *ProcessCopy) MoveToDisk(ctx context.Context) error {
	c.source = nil
	return c.memory.MoveToDisk(ctx)
}

// Close releases the copy.
func (c *ProcessCopy) Close() error { return c.memory.Close() }
