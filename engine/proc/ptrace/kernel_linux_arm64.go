package ptrace

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// This file and kernel_linux_amd64.go define the same names. The arm64 kernel differs in
// two ways.
//
// It decides whether to restart a system call before it stops the thread for the tracer,
// and then discards the call's number. So the tracer restarts a call by moving the PC back
// to the svc instruction and restoring x0, which contains the first argument and then the
// result. eintr_linux_arm64.go recovers that argument.
//
// A watchpoint traps before the store. The kernel then disables the thread's watchpoints,
// single-steps the store and enables them again, and does the same for a breakpoint. A
// stop can occur before that step, and PTRACE_CONT would cancel it, which leaves every
// watchpoint of the thread disabled. PTRACE_SINGLESTEP leaves the kernel's step as it is,
// and that step raises no SIGTRAP, even after the tracer has exited.

const (
	instructionSize        = 4
	syscallInstructionSize = instructionSize
	syscallInstruction     = 0xd4000001 // svc #0
	// numberRegister contains the system call number. At a system call stop, the kernel sets
	// directionRegister to 0 for the entry and to 1 for the exit.
	numberRegister, directionRegister = 8, 7
	// stepPendingBit is PSTATE.SS: a single step has not executed its instruction yet.
	stepPendingBit = 1 << 21
	// pstateIndex is the index of PSTATE in the result of readRegisters.
	pstateIndex = 33
)

// arm64 has only the successors of poll, select, pause and epoll_wait.
var (
	legacyResumableSyscalls, legacyEpollSyscalls []int
	legacySelectSyscalls                         map[int]remainingTimeSpec
)

// restartState is the part of a thread's system call that the registers do not show.
type restartState struct {
	// rewoundSite is the call that the tracer has restarted, until the thread enters it.
	rewoundSite callSite
	// handledSites contains the calls that a signal handler may have made fail. The value is
	// true once the handler has returned. The thread's system calls are traced while there are any.
	handledSites map[callSite]bool
	// seizeMask contains the handled signals that the thread blocked when it was seized, as
	// it does in a handler. It is 0 once one of them has been found unblocked.
	seizeMask uint64
}

// readRestartState returns the state of thread tid, which has just been seized.
func (t *Tracer) readRestartState(tid int) restartState {
	status := t.readThreadStatus(tid)
	return restartState{seizeMask: status.Mask("SigBlk") & status.Mask("SigCgt")}
}

func decodeCall(r *unix.PtraceRegs, number int) stoppedCall {
	return stoppedCall{systemCall{callSite{number, proc.Address(r.Sp), proc.Address(r.Pc)}, [6]uint64(r.Regs[:6])}, r.Regs[0]}
}

func (t *Tracer) isSyscallInstruction(address proc.Address) bool {
	instruction, err := proc.ReadStruct(t.memory, address, syscallInstructionSize)
	return err == nil && instruction.Uint32(0) == syscallInstruction
}

// readTracedCall returns the call of th at a system call entry or exit stop. At the exit,
// the first argument is not valid.
func readTracedCall(th *thread) (stoppedCall, error) {
	var r unix.PtraceRegs
	var number int32
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(&number)), Len: uint64(unsafe.Sizeof(number))}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(th.tid), unix.NT_ARM_SYSTEM_CALL, uintptr(unsafe.Pointer(&vector)), 0, 0)
	if errno != 0 {
		return stoppedCall{}, errno
	}
	err := unix.PtraceGetRegs(th.tid, &r)
	call := decodeCall(&r, int(number))
	if th.rewoundSite = (callSite{}); r.Regs[directionRegister] == 0 {
		call.result = encodeErrno(unix.ENOSYS)
		th.removeHandledSites(call.callSite)
	} else if call.number == noSyscall {
		th.recordHandlerReturn(decodeCall(&r, int(r.Regs[numberRegister])).callSite)
	}
	return call, err
}

// readInterruptedCall returns the call of th at a stop on the signal delivery path. The
// number is noSyscall unless the call has been interrupted, and no handler has run since.
func (t *Tracer) readInterruptedCall(th *thread) (stoppedCall, error) {
	var r unix.PtraceRegs
	err := unix.PtraceGetRegs(th.tid, &r)
	call := decodeCall(&r, int(r.Regs[numberRegister]))
	rewound := call
	rewound.pc, rewound.result = call.pc.Add(syscallInstructionSize), encodeErrno(errRestartNoHandler)
	_, hasRemainingTime := remainingTimeSyscalls[call.number]
	// The kernel has already moved the PC back for a call that returns ERESTARTNOHAND itself.
	returnsRestartError := hasRemainingTime || call.number == unix.SYS_IO_PGETEVENTS
	if rewound.callSite == th.rewoundSite || returnsRestartError && t.isSyscallInstruction(call.pc) {
		return rewound, err
	}
	if t.hasFailedWithEINTR(call) && t.recoverFirstArgument(th, &call.systemCall) {
		return call, err
	}
	return decodeCall(&r, noSyscall), err
}

// writeInterruptedCall is the inverse of readInterruptedCall.
func (t *Tracer) writeInterruptedCall(th *thread, call stoppedCall) {
	var r unix.PtraceRegs
	if unix.PtraceGetRegs(th.tid, &r) != nil {
		return // The thread was killed.
	}
	// After the tracer's exit, prepareDelivery cannot make the call fail for a handler.
	if call.result == encodeErrno(errRestartNoHandler) && t.detaching && t.hasPendingHandler(th) {
		call.result = encodeErrno(unix.EINTR)
	}
	copy(r.Regs[:], call.arguments[:])
	if call.result == encodeErrno(errRestartNoHandler) {
		r.Pc, th.rewoundSite = uint64(call.pc-syscallInstructionSize), call.callSite
	} else {
		r.Pc, r.Regs[0], th.rewoundSite = uint64(call.pc), call.result, callSite{}
	}
	_ = unix.PtraceSetRegs(th.tid, &r) // fails only if the thread was killed
}

// hasPendingHandler reports whether th will run a signal handler as soon as it resumes.
func (t *Tracer) hasPendingHandler(th *thread) bool {
	status := t.readThreadStatus(th.tid)
	pendingMask := status.Mask("SigPnd")
	if th.tid == t.pid {
		pendingMask |= status.Mask("ShdPnd")
	}
	return pendingMask&status.Mask("SigCgt")&^status.Mask("SigBlk") != 0
}

// prepareDelivery is called before th is resumed with sig, which may be 0. If sig has a
// handler, it makes a restarted call fail, and prevents the restart of a failed call.
func (t *Tracer) prepareDelivery(th *thread, sig unix.Signal) {
	var r unix.PtraceRegs
	if sig == 0 || unix.PtraceGetRegs(th.tid, &r) != nil {
		return
	}
	call := decodeCall(&r, int(r.Regs[numberRegister]))
	if t.isSyscallInstruction(call.pc) { // The kernel or the tracer may have moved the PC back.
		call.pc, call.result = call.pc.Add(syscallInstructionSize), encodeErrno(unix.EINTR)
	}
	if !t.hasFailedWithEINTR(call) || !hasSignal(t.readThreadStatus(th.tid), "SigCgt", sig) {
		return
	}
	th.setHandledSite(call.callSite, false)
	if call.callSite == th.rewoundSite {
		t.writeInterruptedCall(th, call)
	}
}

// prepareResume is called before th resumes. It reports whether the kernel is
// single-stepping th for a perf event.
func (t *Tracer) prepareResume(th *thread) (isKernelStepping bool) {
	if len(th.handledSites) > 0 {
		th.remainingTracedCalls = max(1, th.remainingTracedCalls)
	}
	var r unix.PtraceRegs
	if unix.PtraceGetRegs(th.tid, &r) != nil {
		return false
	}
	// A single step of a system call would raise SIGTRAP, and in a system call there is no step.
	pc := proc.Address(r.Pc)
	return !t.isSyscallInstruction(pc) && !t.isSyscallInstruction(pc.Add(-syscallInstructionSize)) && isBeingStepped(th.tid, &r)
}

// isBeingStepped writes the registers r back, which sets PSTATE.SS if, and only if, the
// thread is being stepped. The bit is clear in r if the step was interrupted between its
// instruction and its exception; the step then includes one more instruction.
func isBeingStepped(tid int, r *unix.PtraceRegs) bool {
	return unix.PtraceSetRegs(tid, r) == nil && unix.PtraceGetRegs(tid, r) == nil && r.Pstate&stepPendingBit != 0
}

// findPendingStoreEnd returns the address after the store at which a watchpoint has stopped
// a thread, or 0 if the signal arrived after the store or no breakpoint may be set there.
func (t *Tracer) findPendingStoreEnd(registers []uint64) proc.Address {
	end := arch.Host.StatusRegisters.GetFrameRegisters(registers).PC.Add(instructionSize)
	if registers[pstateIndex]&stepPendingBit == 0 || t.isSyscallInstruction(end) {
		return 0
	}
	return end
}
