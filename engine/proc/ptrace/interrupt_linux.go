//go:build amd64 || arm64

package ptrace

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// resumableSyscalls lists the system calls that resume transparently after a ptrace
// stop. Others may fail with EINTR, as epoll_wait does, or return a partial result.
var resumableSyscalls = append([]int{
	noSyscall, unix.SYS_FUTEX, unix.SYS_PPOLL, unix.SYS_PSELECT6,
	unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_WAIT4, unix.SYS_WAITID,
	unix.SYS_RT_SIGSUSPEND, unix.SYS_RESTART_SYSCALL,
	// On a socket with a timeout, these require restartSyscall.
	unix.SYS_READ, unix.SYS_READV, unix.SYS_ACCEPT, unix.SYS_ACCEPT4,
}, legacyResumableSyscalls...)

// Interrupt sends PTRACE_INTERRUPT to thread tid, unless it is blocked in a system
// call that would then fail. The thread has stopped or exited once
// [Tracer.HasPendingStops] is false.
func (t *Tracer) Interrupt(tid int) {
	th := t.threads[tid]
	if th == nil || th.state != threadActive {
		return
	}
	if call, isRunning := readCurrentCall(tid); isRunning {
		t.lastRunningTID = tid
		th.interrupt()
	} else if slices.Contains(resumableSyscalls, call.number) || !strings.HasPrefix(t.readThreadStatus(tid)["State"], "S") {
		t.scanThread(th)
		th.interrupt()
	}
}

// SuspendAll interrupts every thread, starting with the one most likely to be
// running, and suspends new threads until [Tracer.Resume].
func (t *Tracer) SuspendAll() {
	t.suspendingAll = true
	t.Interrupt(t.lastRunningTID)
	for tid := range t.threads {
		t.Interrupt(tid)
	}
}

// HasPendingStops reports whether an interrupted thread has not stopped yet.
func (t *Tracer) HasPendingStops() bool {
	for _, th := range t.threads {
		if th.state == threadStopping {
			return true
		}
	}
	return false
}

// IsSuspendingAll reports whether SuspendAll was called since the last Resume.
func (t *Tracer) IsSuspendingAll() bool { return t.suspendingAll }

// IsSuspended reports whether the tracer has suspended thread tid.
func (t *Tracer) IsSuspended(tid int) bool {
	th := t.threads[tid]
	return th != nil && th.state == threadSuspended
}

func (th *thread) interrupt() {
	if callPtrace(unix.PTRACE_INTERRUPT, th.tid, 0) == nil {
		th.state = threadStopping
	}
}
