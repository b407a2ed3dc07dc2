// Package capture takes a snapshot of the memory of a running process.
//
// It stops the threads, copies the pages that exist only in that process, and
// resumes the threads. No code runs in the target, no copy-on-write page is
// unshared, and no unpopulated page is faulted in. The target resumes if this
// program exits or is stopped, because the tracer is a subprocess with a lease.
package capture

import (
	"errors"
	"io"
	"time"

	"gcview/engine/proc"
)

// DefaultMaxPause applies if [Options.MaxPause] is 0.
const DefaultMaxPause = 2 * time.Second

// Options configures [Take].
type Options struct {
	// MaxPause limits how long the target is stopped. 0 means [DefaultMaxPause].
	MaxPause time.Duration
	// NoPause copies the target while it runs, without ptrace.
	NoPause bool
	// ExtraBytes is the memory that the caller will need in addition to the copy.
	ExtraBytes int64
	// IsReady, unless nil, reports whether the target's state is suitable for copying.
	// It is called before the stop and again during the stop; with NoPause, before and
	// after the copy. If it returns false, Take retries until retryTimeout.
	IsReady func(proc.Memory) (bool, error)
}

// A Capture is a copy of a process, outside the Go heap. With
// [Options.NoPause], Threads omits the threads that were running.
type Capture struct {
	*proc.Copy
	// Pause is the duration for which the target was stopped, or the maximum duration
	// if there were retries.
	Pause time.Duration
	// IsSpilled is true if the copy is stored in an unlinked file because memory was
	// insufficient.
	IsSpilled bool

	resources []io.Closer
}

// Close releases the memory and files of the copy. Any slice of it, such as a
// result of [proc.Copy.View], is invalid afterwards.
func (c *Capture) Close() error {
	var err error
	for _, resource := range c.resources {
		err = errors.Join(err, resource.Close())
	}
	c.Mappings, c.Segments, c.resources = nil, nil, nil
	return err
}
