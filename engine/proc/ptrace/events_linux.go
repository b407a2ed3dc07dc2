//go:build amd64 || arm64

package ptrace

import (
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// childInfo is siginfo_t as returned by waitid.
type childInfo struct {
	_, _, code, _  int32
	tid, _, status int32
	_              [100]byte
}

// pollInfo is siginfo_t for a signal raised by a file descriptor.
type pollInfo struct {
	_, _, code, _ int32
	_             int64
	fd            int32
	_             [100]byte
}

// Values of si_code.
const (
	codeTrapped = 4    // CLD_TRAPPED
	codePollIn  = 1    // POLL_IN
	codeKernel  = 0x80 // SI_KERNEL
)

func pollWaitStatus(idType, id, options int) (childInfo, error) {
	var info childInfo
	err := unix.Waitid(idType, id, (*unix.Siginfo)(unsafe.Pointer(&info)), options|unix.WALL|unix.WNOHANG, nil)
	return info, err
}

// maxRepeatedEvents limits the wait statuses that handleEvents handles beyond one per thread.
// A resumed thread can preempt the tracer and stop again before every poll, indefinitely.
const maxRepeatedEvents = 256

// handleEvents handles the pending wait statuses. If it leaves any, the next
// [Tracer.WaitForEvents] does not block.
func (t *Tracer) handleEvents() error {
	for range len(t.threads) + maxRepeatedEvents {
		// Consuming the wait status of a signal stop would discard the signal if the tracer
		// died before forwarding it, so WNOWAIT is used here.
		info, err := pollWaitStatus(unix.P_ALL, 0, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT)
		tid := int(info.tid)
		switch {
		case errors.Is(err, unix.ECHILD):
			return ErrExited
		case err != nil || tid == 0:
			return err
		case info.code != codeTrapped:
			t.removeThread(tid)
			if _, err := pollWaitStatus(unix.P_PID, tid, unix.WEXITED); err != nil {
				return err
			}
		default:
			if err := t.handleStop(tid, unix.Signal(info.status&0xff), int(info.status>>8)); err != nil {
				return err
			}
		}
	}
	signalEventFD(t.wakeFD)
	return nil
}

func signalEventFD(fd int) {
	_, _ = unix.Write(fd, []byte{0: 1, 7: 0}) // fails only if already readable
}

func (t *Tracer) handleStop(tid int, sig unix.Signal, event int) error {
	if event == unix.PTRACE_EVENT_EXEC {
		// exec invalidates the watched addresses.
		t.disarmTriggers()
		return ErrExec
	}
	th := t.threads[tid]
	if th == nil {
		start := time.Now()
		if t.readThreadStatus(tid) == nil {
			_ = callPtrace(unix.PTRACE_DETACH, tid, 0) // a clone that is not a thread, or has exited
			return nil
		}
		th = &thread{tid: tid}
		t.threads[tid] = th
		if err := t.armTriggers(th, t.watchedTriggers, randomFirstPeriod); err != nil {
			return err
		}
		t.threadSetup.StartCount++
		t.threadSetup.Duration += time.Since(start)
	}

	switch {
	case event == unix.PTRACE_EVENT_STOP && sig != unix.SIGTRAP:
		// This is a job control stop, which only SIGCONT may end.
		th.state = threadActive
		_ = callPtrace(unix.PTRACE_LISTEN, tid, 0) // fails only if the thread was killed
	case event == unix.PTRACE_EVENT_STOP && (th.state == threadStopping || t.suspendingAll):
		t.restartCall(th)
		th.markSuspended()
	case event != 0:
		t.resumeWithSignal(th, 0)
	case sig == syscallStopSignal:
		t.handleSyscallStop(th)
	case sig == unix.SIGURG:
		t.handleSIGURG(th)
	default:
		t.forwardedSignals[sig] = true
		t.resumeWithSignal(th, t.routeSignal(th, sig))
	}
	return nil
}

// markSuspended marks th as suspended and consumes its wait status, including any
// signal that caused the stop.
func (th *thread) markSuspended() {
	th.state, th.suspendedAt = threadSuspended, time.Now()
	_, _ = pollWaitStatus(unix.P_PID, th.tid, unix.WSTOPPED) // fails only if the thread was killed
}

// resumeWithSignal resumes th from a stop that the tracer did not request, and
// delivers sig if it is nonzero.
func (t *Tracer) resumeWithSignal(th *thread, sig unix.Signal) {
	// Any stop clears a pending interrupt, so the interrupt is sent again.
	wasStopping := th.state == threadStopping
	if wasStopping {
		th.interrupt()
	}
	t.prepareDelivery(th, sig)
	t.restartCall(th)
	t.interruptWokenThreads(th)
	t.resume(th, sig)
	if wasStopping {
		th.state = threadStopping
	}
}

// handleSIGURG distinguishes a watchpoint's SIGURG from the process's own.
func (t *Tracer) handleSIGURG(th *thread) {
	var info pollInfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(th.tid), 0, uintptr(unsafe.Pointer(&info)), 0, 0)
	switch {
	case errno != 0: // the thread was killed
	case t.queueHit(th, &info):
		th.markSuspended()
	case info.code != codePollIn || !t.eventFDs[int(info.fd)]:
		t.resumeWithSignal(th, unix.SIGURG)
	default:
		t.resumeWithSignal(th, 0)
	}
}

func (t *Tracer) removeThread(tid int) {
	if th := t.threads[tid]; th != nil {
		start := time.Now()
		th.resizeEvents(0)
		t.threadSetup.Duration += time.Since(start)
		delete(t.threads, tid)
	}
}
