package capture

import (
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// The errors of a capture whose retries all failed.
var (
	ErrNotReady = errors.New("the process was never in a state that can be copied")
	// ErrThreadRan indicates that an unstopped thread ran during the copy. Such a
	// thread is left in its system call, because a stop would make the call fail or
	// return a partial result.
	ErrThreadRan        = errors.New("a thread that cannot be stopped safely ran during the copy")
	ErrCapacityExceeded = errors.New("the resident memory of the process exceeded the capacity of its copy")
)

// A PauseError indicates that the predicted or actual pause exceeds
// [Options.MaxPause].
type PauseError struct {
	PID int
	// Size is the number of bytes to copy.
	Size             int64
	Predicted, Limit time.Duration
	// IsAbandoned is true if the target was stopped, and then resumed at Limit.
	IsAbandoned bool
}

func (e *PauseError) Error() string {
	if e.IsAbandoned {
		return fmt.Sprintf("pid %d was resumed at the pause limit of %v, before its %s were copied", e.PID, e.Limit, formatBytes(e.Size))
	}
	return fmt.Sprintf("copying %s would pause pid %d for about %v, over the limit of %v",
		formatBytes(e.Size), e.PID, e.Predicted.Round(100*time.Microsecond), e.Limit)
}

// A MemoryError indicates that a capture would risk an OOM kill.
type MemoryError struct {
	PID int
	// Size is the number of bytes to copy, and ExtraBytes is [Options.ExtraBytes].
	Size, ExtraBytes int64
	// AvailableBytes is the available memory in bytes of this program's cgroups or of the
	// system, and Budget is the part that the capture may use.
	AvailableBytes, Budget int64
	// SpillError is the reason that no spill file could be created. It is nil if
	// spilling would not reduce memory usage enough.
	SpillError error
}

func (e *MemoryError) Error() string {
	text := fmt.Sprintf("pid %d needs %s for its copy and %s for the analysis, but only %s of the %s of free memory can be used without risking an OOM kill",
		e.PID, formatBytes(e.Size), formatBytes(e.ExtraBytes), formatBytes(e.Budget), formatBytes(e.AvailableBytes))
	if e.SpillError != nil {
		return fmt.Sprintf("%s, and the copy cannot spill to disk (%v); set TMPDIR to a directory on a disk with enough space", text, e.SpillError)
	}
	return text + "; raise the memory limit, or run gcview outside the container"
}

func formatBytes(size int64) string { return humanize.IBytes(uint64(max(0, size))) }
