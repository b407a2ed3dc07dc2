package ptrace

import (
	"fmt"
	"maps"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file recovers the first argument of a system call that has failed with EINTR.
//
// The kernel keeps it in pt_regs.orig_x0 until the thread's next system call. That call can
// be rt_sigreturn, which restores the registers of the failed call. The EINTR is then due to
// a handler and must remain, and orig_x0 is unrelated. So the tracer records each call that a
// handler interrupts, until the thread has returned to it and entered another call.

// seccompStopCode is the si_code of a PTRACE_EVENT_SECCOMP stop.
const seccompStopCode = int32(unix.SIGTRAP) | unix.PTRACE_EVENT_SECCOMP<<8

// syscallInfo is struct ptrace_syscall_info at a seccomp stop, up to the first argument.
type syscallInfo struct {
	operation uint8
	// The architecture, PC, SP and system call number precede firstArgument.
	_             [31]byte
	firstArgument uint64
}

// checkKernel refuses a kernel without PTRACE_GET_SYSCALL_INFO, on which tracing would make
// blocking calls of the process fail.
func checkKernel() error {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	release := unix.ByteSliceToString(system.Release[:])
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major < 5 || major == 5 && minor < 3 {
		return fmt.Errorf("tracing a process on arm64 needs Linux 5.3 or later, and this is %s", release)
	}
	return nil
}

// hasFailedWithEINTR reports whether call, which was decoded from registers, is one of
// retryableSyscalls and has the result EINTR.
func (t *Tracer) hasFailedWithEINTR(call stoppedCall) bool {
	_, isRetryable := retryableSyscalls[call.number]
	return isRetryable && call.result == encodeErrno(unix.EINTR) && t.isSyscallInstruction(call.pc.Add(-syscallInstructionSize))
}

// recoverFirstArgument sets the first argument of call, which has failed with EINTR. It
// returns false if the argument is unknown or a handler may have caused the failure.
func (t *Tracer) recoverFirstArgument(th *thread, call *systemCall) (ok bool) {
	if _, isHandled := th.handledSites[call.callSite]; isHandled {
		return false
	}
	if call.arguments[0], ok = readOriginalX0(th.tid); !ok {
		return false
	}
	if th.seizeMask == 0 || th.seizeMask&^t.readThreadStatus(th.tid).Mask("SigBlk") == 0 {
		return true
	}
	// th may just have returned from a handler that began before it was seized.
	th.seizeMask = 0
	if th.enteredAt.IsZero() && !t.isBlockedSinceScan(th, *call) {
		th.setHandledSite(call.callSite, true)
		return false
	}
	return true
}

// readOriginalX0 returns orig_x0 of thread tid, which is stopped on the signal delivery path.
//
// No register set has orig_x0. /proc/TID/syscall needs the call's number, and recent kernels
// overwrite orig_x0 when a tracer restores that. PTRACE_GET_SYSCALL_INFO returns it at a
// seccomp stop, which it recognizes by si_code alone, so si_code is replaced meanwhile. No
// handler is about to receive that siginfo_t: see prepareDelivery.
func readOriginalX0(tid int) (value uint64, ok bool) {
	var original unix.Siginfo
	if accessSiginfo(unix.PTRACE_GETSIGINFO, tid, &original) != nil {
		return 0, false
	}
	replacement := original
	replacement.Code = seccompStopCode
	if accessSiginfo(unix.PTRACE_SETSIGINFO, tid, &replacement) != nil {
		return 0, false
	}
	var info syscallInfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(tid), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	_ = accessSiginfo(unix.PTRACE_SETSIGINFO, tid, &original) // fails only if the thread was killed
	// EINTR is no valid descriptor or address. It would be the current x0.
	return info.firstArgument, errno == 0 && info.operation == unix.PTRACE_SYSCALL_INFO_SECCOMP && info.firstArgument != encodeErrno(unix.EINTR)
}

func (s *restartState) setHandledSite(site callSite, hasReturned bool) {
	if s.handledSites == nil {
		s.handledSites = map[callSite]bool{}
	}
	s.handledSites[site] = hasReturned
}

// recordHandlerReturn is called at the exit from rt_sigreturn, which has restored site.
func (s *restartState) recordHandlerReturn(site callSite) {
	if _, isHandled := s.handledSites[site]; isHandled {
		s.handledSites[site] = true
	}
}

// removeHandledSites is called at the entry to the call at enteredSite. It removes that site
// and those whose handler has returned.
func (s *restartState) removeHandledSites(enteredSite callSite) {
	maps.DeleteFunc(s.handledSites, func(site callSite, hasReturned bool) bool { return hasReturned || site == enteredSite })
}
