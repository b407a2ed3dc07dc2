package ptrace

import (
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// This file and kernel_linux_arm64.go define the same names.

const syscallInstructionSize = 2

// The system calls that only this architecture has.
var (
	legacyResumableSyscalls = []int{unix.SYS_POLL, unix.SYS_SELECT, unix.SYS_PAUSE}
	legacyEpollSyscalls     = []int{unix.SYS_EPOLL_WAIT}
	legacySelectSyscalls    = map[int]remainingTimeSpec{unix.SYS_SELECT: {4, time.Microsecond}}
)

func checkKernel() error { return nil }

// restartState is empty, because the registers contain the whole state of a call.
type restartState struct{}

func (*Tracer) readRestartState(int) restartState { return restartState{} }

// readTracedCall returns the call of th at a system call entry or exit stop.
func readTracedCall(th *thread) (stoppedCall, error) {
	var r unix.PtraceRegs
	err := unix.PtraceGetRegs(th.tid, &r)
	site := callSite{int(r.Orig_rax), proc.Address(r.Rsp), proc.Address(r.Rip)}
	return stoppedCall{systemCall{site, [6]uint64{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9}}, r.Rax}, err
}

// readInterruptedCall returns the call of th at a stop on the signal delivery path.
func (*Tracer) readInterruptedCall(th *thread) (stoppedCall, error) { return readTracedCall(th) }

// writeInterruptedCall is the inverse of readInterruptedCall.
func (*Tracer) writeInterruptedCall(th *thread, call stoppedCall) {
	var r unix.PtraceRegs
	if unix.PtraceGetRegs(th.tid, &r) != nil {
		return // The thread was killed.
	}
	r.Orig_rax, r.Rip, r.Rax = uint64(call.number), uint64(call.pc), call.result
	for index, register := range [...]*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9} {
		*register = call.arguments[index]
	}
	_ = unix.PtraceSetRegs(th.tid, &r) // fails only if the thread was killed
}

// prepareDelivery does nothing, because the kernel makes a restarted call fail for a handler.
func (*Tracer) prepareDelivery(*thread, unix.Signal) {}

// prepareResume is called before th resumes. The kernel never single-steps a thread for a
// perf event.
func (*Tracer) prepareResume(*thread) (isKernelStepping bool) { return false }

// findPendingStoreEnd returns 0, because a watchpoint traps after the store.
func (*Tracer) findPendingStoreEnd([]uint64) proc.Address { return 0 }
