//go:build amd64 || arm64

package ptrace

import (
	"encoding/binary"
	"path"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

const (
	// errRestartNoHandler is ERESTARTNOHAND, which never reaches user code.
	errRestartNoHandler unix.Errno = 514
	// syscallStopSignal identifies a system call stop under PTRACE_O_TRACESYSGOOD. It
	// is not a valid signal, so nothing is delivered if the tracer exits during that
	// stop.
	syscallStopSignal = unix.SIGTRAP | 0x80
	// tracedCallCount is the number of a thread's system calls that are traced after a
	// signal. In a burst of signals another thread can dequeue the signal that woke the
	// thread, and then the EINTR can be undone only at the system call exit stop.
	tracedCallCount = 16
)

// A restartedCall is a system call whose timeout the kernel has restarted. The
// tracer traces the call with PTRACE_SYSCALL, and interrupts it at its original
// deadline.
type restartedCall struct {
	site        callSite
	deadline    time.Time
	expiryErrno unix.Errno
	// expiring is true if the thread has been interrupted since it last resumed.
	expiring bool
}

// restartCall restarts a system call that failed with EINTR only because of
// tracing: an interrupt during system call entry, or a signal that the kernel would
// have discarded. If a signal handler runs, the call still fails.
func (t *Tracer) restartCall(th *thread) {
	defer func() { th.enteredAt = time.Time{} }()
	call, err := t.readInterruptedCall(th)
	if r := th.restarted; r != nil && call.sp == r.site.sp && call.pc == r.site.pc-syscallInstructionSize {
		// The kernel has reset the PC to the syscall instruction, and the thread has not
		// re-entered the call yet.
		call.callSite, call.result = r.site, encodeErrno(unix.EINTR)
	}
	spec, isRepeatable := retryableSyscalls[call.number]
	if err != nil || !isRepeatable || !call.isInterrupted() {
		th.restarted = nil
		return
	}
	th.remainingTracedCalls = tracedCallCount
	if th.restarted == nil || th.restarted.site != call.callSite {
		th.restarted = nil
		if timeout, errno := t.readTimeout(call.systemCall, spec); timeout > 0 {
			remaining := timeout - t.measureBlockedTime(th, call.systemCall)
			th.restarted = &restartedCall{site: call.callSite, deadline: time.Now().Add(remaining), expiryErrno: errno}
		}
	}
	call.result = encodeErrno(errRestartNoHandler)
	if r := th.restarted; r != nil {
		if remaining := time.Until(r.deadline); remaining <= 0 {
			call.result, th.restarted = encodeErrno(r.expiryErrno), nil
		} else if t.detaching {
			t.shortenTimeout(th.tid, &call.systemCall, spec, remaining)
			th.restarted = nil
		}
	}
	t.writeInterruptedCall(th, call)
}

// shortenTimeout sets the timeout argument of call to remaining, so
// that the call expires at its deadline after the tracer has detached. The argument
// register retains the new value, so this is done only inside libc, whose wrappers
// do not read the register again.
func (t *Tracer) shortenTimeout(tid int, call *systemCall, spec timeoutSpec, remaining time.Duration) {
	if !t.isInLibc(call.pc) {
		return
	}
	switch argument := &call.arguments[spec.argumentIndex]; spec.source {
	case millisecondsArgument:
		*argument = uint64((remaining + time.Millisecond - 1) / time.Millisecond)
	case timespecArgument:
		// The caller's timespec is const. A signal frame would overwrite this address too.
		address := call.sp.Add(-arch.Host.RedZoneSize - int(unsafe.Sizeof(unix.Timespec{})))
		if writeDuration(tid, address, remaining, time.Nanosecond) == nil {
			*argument = uint64(address)
		}
	}
}

func (t *Tracer) isInLibc(pc proc.Address) bool {
	mappings, _ := proc.ReadMaps(t.pid) // A process that has exited has no mappings.
	return slices.ContainsFunc(mappings, func(m proc.Mapping) bool {
		name := path.Base(m.Path)
		return m.Contains(pc) && (strings.HasPrefix(name, "libc.") || strings.HasPrefix(name, "libc-") || strings.HasPrefix(name, "ld-musl-"))
	})
}

// writeDuration is the inverse of [Tracer.readDuration], for a stopped thread.
func writeDuration(tid int, address proc.Address, d, fractionUnit time.Duration) error {
	fields := binary.LittleEndian.AppendUint64(nil, uint64(d/time.Second))
	_, err := unix.PtracePokeData(tid, uintptr(address), binary.LittleEndian.AppendUint64(fields, uint64(d%time.Second/fractionUnit)))
	return err
}

// deductSuspendedTime subtracts the duration of a suspension from the timeout of
// select, pselect6 or ppoll. The kernel wrote the remaining time to the timeout
// argument when it interrupted the call, and would restart the call with that full
// value.
func (t *Tracer) deductSuspendedTime(th *thread) {
	suspendedTime := time.Since(th.suspendedAt)
	if suspendedTime < time.Millisecond {
		return
	}
	call, err := t.readInterruptedCall(th)
	spec, hasRemainingTime := remainingTimeSyscalls[call.number]
	if err != nil || !hasRemainingTime || call.result != encodeErrno(errRestartNoHandler) {
		return
	}
	address := proc.Address(call.arguments[spec.argumentIndex])
	if remaining := t.readDuration(address, spec.fractionUnit); remaining > 0 {
		_ = writeDuration(th.tid, address, max(0, remaining-suspendedTime), spec.fractionUnit) // fails only if the thread was killed
	}
}

// handleSyscallStop handles a system call entry or exit stop of th.
func (t *Tracer) handleSyscallStop(th *thread) {
	call, _ := readTracedCall(th) // fails only if the thread was killed
	_, isRepeatable := retryableSyscalls[call.number]
	entering, state := call.result == encodeErrno(unix.ENOSYS), th.state
	interrupted := isRepeatable && call.isInterrupted()
	if th.restarted != nil && (th.restarted.site != call.callSite || !entering && !interrupted) {
		th.restarted = nil
	}
	if entering {
		th.remainingTracedCalls = max(0, th.remainingTracedCalls-1)
	}
	// The exit from rt_sigreturn has no number.
	if call.number == noSyscall || th.remainingTracedCalls == 0 {
		if th.handlingMask = 0; th.tid == t.pid { // The main thread was traced only during its signal handler.
			th.remainingTracedCalls = 0
		}
	}
	if entering && isRepeatable {
		th.enteredAt = time.Now()
	} else if !interrupted {
		th.enteredAt = time.Time{}
	}
	// This stop has cleared any pending interrupt. The kernel restarts a call only on
	// its signal delivery path, so an interrupted call requires another stop on that
	// path.
	if state == threadStopping || interrupted {
		_ = callPtrace(unix.PTRACE_INTERRUPT, th.tid, 0) // fails only if the thread was killed
	}
	t.resume(th, 0)
	th.state, th.expectsStop = state, interrupted || th.expectsStop && !entering
}

// expireCalls interrupts the restarted calls whose deadline has passed, or all
// restarted calls if t.detaching is true. It returns the minimum of limit and the
// time to the next deadline.
func (t *Tracer) expireCalls(limit time.Duration) time.Duration {
	for _, th := range t.threads {
		call := th.restarted
		if call == nil || call.expiring || th.state == threadSuspended {
			continue
		}
		if remaining := time.Until(call.deadline); remaining > 0 && !t.detaching {
			limit = min(limit, remaining)
		} else {
			call.expiring = true
			_ = callPtrace(unix.PTRACE_INTERRUPT, th.tid, 0) // fails only if the thread was killed
		}
	}
	return limit
}

// hasUnsafeDetach reports whether the tracer's exit could change a timeout or cause
// an EINTR. The kernel resumes a thread from a stop as if a signal were pending, so
// epoll_wait fails if that stop is its entry.
func (t *Tracer) hasUnsafeDetach() bool {
	for _, th := range t.threads {
		if th.restarted != nil || th.state == threadStopping || th.state == threadActive && th.expectsStop {
			return true
		}
	}
	return false
}

// interruptWokenThreads interrupts the running threads if a signal is pending for
// the process. It is called before stopped resumes. The signal has woken another
// thread from its system call, and if stopped dequeued the signal first, that
// thread would return EINTR without a ptrace stop in which to restart the call.
func (t *Tracer) interruptWokenThreads(stopped *thread) {
	var info unix.Siginfo
	peek := struct { // struct ptrace_peeksiginfo_args
		offset       uint64
		flags, count uint32
	}{flags: unix.PTRACE_PEEKSIGINFO_SHARED, count: 1}
	pendingCount, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_PEEKSIGINFO, uintptr(stopped.tid),
		uintptr(unsafe.Pointer(&peek)), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 || pendingCount == 0 {
		return
	}
	for _, th := range t.threads {
		if _, isRunning := readCurrentCall(th.tid); isRunning {
			_ = callPtrace(unix.PTRACE_INTERRUPT, th.tid, 0) // fails only if the thread was killed
		}
	}
}
