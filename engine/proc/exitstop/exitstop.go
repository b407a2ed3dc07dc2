// Package exitstop stops a process briefly before it exits, so that its final
// memory state can be read.
//
// A perf hardware breakpoint on the main thread sends SIGSTOP when the thread
// executes one of the given functions. Until then the process is not traced,
// receives no signal and runs no gcview code. A subprocess in its own session owns
// the breakpoints and sends the SIGCONT, so the process exits even if gcview is
// stopped or killed. If the subprocess is killed, the kernel removes the
// breakpoints.
package exitstop

import (
	"io"

	"gcview/engine/task"
)

// A Stop is a set of breakpoints in one process.
type Stop struct {
	// reached is closed when the process has hit a breakpoint.
	reached chan struct{}
	// releasePipe is the subprocess's standard input. EOF makes it resume the process.
	releasePipe io.Closer
}

// Reached returns a channel that is closed when the process has hit a breakpoint.
func (s *Stop) Reached() <-chan struct{} { return s.reached }

// IsReached reports whether the process has hit a breakpoint.
func (s *Stop) IsReached() bool { return task.IsClosed(s.reached) }

// Release removes the breakpoints, and resumes the process if it has hit one. It
// may be called more than once.
func (s *Stop) Release() {
	_ = s.releasePipe.Close() // A pipe has nothing to flush.
}
