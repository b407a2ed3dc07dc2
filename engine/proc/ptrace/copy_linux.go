//go:build amd64 || arm64

package ptrace

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// maxSignalWait bounds how long the other threads wait for the main thread to dequeue a signal.
const maxSignalWait = 100 * time.Millisecond

// waitSyscalls lists the retryableSyscalls that never return a partial result.
var waitSyscalls = append([]int{
	unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2,
	unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP,
}, legacyEpollSyscalls...)

// SuspendForCopy interrupts every thread whose system call can be restarted with
// its original deadline even if the tracer exits immediately afterwards. That
// includes epoll_wait, which [Tracer.Interrupt] skips. New threads are also
// suspended.
func (t *Tracer) SuspendForCopy() {
	t.suspendingAll = true
	for _, th := range t.threads {
		if th.state == threadActive && t.canRestartExactly(th) {
			th.interrupt()
		}
	}
}

func (t *Tracer) canRestartExactly(th *thread) bool {
	call, _ := readCurrentCall(th.tid)
	if call.number == noSyscall {
		return true
	}
	isAtomic := slices.Contains(resumableSyscalls, call.number) || slices.Contains(waitSyscalls, call.number) ||
		call.number == unix.SYS_RECVFROM && call.arguments[3]&unix.MSG_WAITALL == 0 ||
		call.number == unix.SYS_RECVMSG && call.arguments[2]&unix.MSG_WAITALL == 0
	if !isAtomic { // PTRACE_INTERRUPT aborts only an interruptible sleep.
		return !strings.HasPrefix(t.readThreadStatus(th.tid)["State"], "S")
	}
	spec := retryableSyscalls[call.number]
	if timeout, _ := t.readTimeout(call, spec); timeout == 0 {
		return true
	}
	// These are the conditions of shortenTimeout.
	if spec.source == receiveOption || !t.isInLibc(call.pc) {
		return false
	}
	t.scanThread(th)
	return true
}

// HasStartingThreads reports whether a new thread has yet to reach its first stop.
func (t *Tracer) HasStartingThreads() bool {
	tids, _ := proc.ListThreads(t.pid) // A process that has exited has no threads.
	return slices.ContainsFunc(tids, func(tid int) bool {
		return t.threads[tid] == nil && t.readThreadStatus(tid).Int("TracerPid") == unix.Gettid()
	})
}

// ReadSuspendedThreads returns the registers of the threads that the tracer has
// stopped, by thread ID.
func (t *Tracer) ReadSuspendedThreads() map[int]proc.ThreadState {
	states := map[int]proc.ThreadState{}
	for tid, th := range t.threads {
		if th.state != threadSuspended {
			continue
		}
		if registers, err := readRegisters(tid); err == nil {
			states[tid] = arch.Host.StatusRegisters.GetThreadState(registers)
		}
	}
	return states
}

// ResumeForDetach resumes the suspended threads when the tracer is about to exit.
// The timeout of each restarted call is set to its remaining time, so no call is
// traced with PTRACE_SYSCALL.
func (t *Tracer) ResumeForDetach() {
	t.suspendingAll, t.detaching = false, true
	resumeThread := func(th *thread) {
		if th != nil && th.state == threadSuspended {
			t.deductSuspendedTime(th)
			t.restartCall(th)
			t.resume(th, 0)
		}
	}
	// Without the stop, the main thread would have handled the signals that arrived
	// during it. Another thread that ran a handler would get EINTR.
	resumeThread(t.threads[t.pid])
	for deadline := time.Now().Add(maxSignalWait); t.hasSignalForMainThread() && time.Now().Before(deadline); {
		if t.WaitForEvents(time.Millisecond, nil) != nil {
			break
		}
	}
	for _, th := range t.threads {
		resumeThread(th)
	}
}

func (t *Tracer) hasSignalForMainThread() bool {
	status := t.readThreadStatus(t.pid)
	return slices.ContainsFunc(processSignals, func(sig unix.Signal) bool {
		return hasSignal(status, "ShdPnd", sig) && !hasSignal(status, "SigBlk", sig)
	})
}
