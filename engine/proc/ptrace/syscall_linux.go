//go:build amd64 || arm64

package ptrace

import (
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// noSyscall is the number of a systemCall if the thread is not in one.
const noSyscall = -1

// A callSite distinguishes a restarted call from a call made by a signal handler.
type callSite struct {
	number int
	// pc is the address after the system call instruction.
	sp, pc proc.Address
}

// A systemCall identifies a call and its arguments.
type systemCall struct {
	callSite
	arguments [6]uint64
}

// A stoppedCall is the system call of a stopped thread.
type stoppedCall struct {
	systemCall
	// result is -ENOSYS at the entry. -ERESTARTNOHAND means that the call is restarted
	// unless a signal handler runs.
	result uint64
}

// encodeErrno returns the result of a call that fails with errno.
func encodeErrno(errno unix.Errno) uint64 { return -uint64(errno) }

// isInterrupted reports whether the result is EINTR or ERESTARTNOHAND.
func (c *stoppedCall) isInterrupted() bool {
	return c.result == encodeErrno(unix.EINTR) || c.result == encodeErrno(errRestartNoHandler)
}

// readCurrentCall parses /proc/TID/syscall. The number is noSyscall if the thread is
// running, has exited, or is blocked outside a system call.
func readCurrentCall(tid int) (call systemCall, isRunning bool) {
	text, _ := os.ReadFile(proc.Path(tid, "syscall")) // A thread that has exited is in no system call.
	return parseSyscallLine(string(text))
}

// parseSyscallLine parses "NUMBER ARGUMENTS SP PC", "-1 SP PC" or "running".
func parseSyscallLine(line string) (call systemCall, isRunning bool) {
	var values [9]uint64
	fields := strings.Fields(line)
	if len(fields) != len(values) {
		return systemCall{number: noSyscall}, len(fields) == 1
	}
	for index, field := range fields {
		values[index], _ = strconv.ParseUint(field, 0, 64) // The kernel prints only valid numbers.
	}
	return systemCall{callSite{int(values[0]), proc.Address(values[7]), proc.Address(values[8])}, [6]uint64(values[1:7])}, false
}

// readRegisters returns the registers of a stopped thread, in the order of
// [arch.Architecture.StatusRegisters].
func readRegisters(tid int) ([]uint64, error) {
	regs := new(unix.PtraceRegs)
	return unsafe.Slice((*uint64)(unsafe.Pointer(regs)), arch.Host.StatusRegisters.Count), unix.PtraceGetRegs(tid, regs)
}
