package proc

import (
	"os"
	"strconv"
)

// A WaitStatus is the status of a terminated process, as Linux's wait returns it.
type WaitStatus int

// GetSignal returns the signal that terminated the process, or 0 if it called exit.
func (s WaitStatus) GetSignal() int { return int(s & 0x7f) }

// GetCode returns the argument of exit. It is valid if GetSignal returns 0.
func (s WaitStatus) GetCode() int { return int(s >> 8 & 0xff) }

// An ExitWatcher reads the exit status of a process that need not be a child.
type ExitWatcher struct {
	pid        int
	startTicks string
	// pidfd is nil if the kernel has no pidfd_open.
	pidfd *os.File
}

// NewExitWatcher must be called while process pid is running. The caller must close
// the result.
func NewExitWatcher(pid int) *ExitWatcher {
	return &ExitWatcher{pid, ReadStartTicks(pid), openPidfd(pid)}
}

// ReadExit reports whether the process has begun to exit, as opposed to calling exec.
// status is nil if the parent has already reaped the process and the kernel is older
// than 6.15.
func (w *ExitWatcher) ReadExit() (hasExited bool, status *WaitStatus) {
	const exitingFlag = 0x4 // PF_EXITING, which is set before the address space is released
	stat, _ := os.ReadFile(Path(w.pid, "stat"))
	if len(stat) == 0 || statStartTime.Extract(stat) != w.startTicks {
		return true, readPidfdStatus(w.pidfd)
	}
	if flags, _ := strconv.ParseUint(statFlags.Extract(stat), 10, 64); flags&exitingFlag == 0 {
		return false, nil
	}
	// The kernel shows this field to a caller that may read the process's memory.
	if code, err := strconv.Atoi(statExitCode.Extract(stat)); err == nil {
		return true, new(WaitStatus(code))
	}
	return true, readPidfdStatus(w.pidfd)
}

// Close releases the pidfd.
func (w *ExitWatcher) Close() error {
	if w.pidfd == nil {
		return nil
	}
	return w.pidfd.Close()
}
