package perf

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// Bits of perf_event_attr from Linux 5.13, which package unix does not define.
const (
	bitInheritThread = 1 << 35
	BitRemoveOnExec  = 1 << 36
)

// An Event counts or samples one thread.
type Event struct{ fd, tid int }

// NewWatchpointAttr describes an event that overflows at every period-th write by
// user code to the four bytes at addr, which must be aligned. The thread traps
// at each write, whatever the period.
func NewWatchpointAttr(addr proc.Address, period uint64) unix.PerfEventAttr {
	const breakpointWrite = 2 // HW_BREAKPOINT_W
	return unix.PerfEventAttr{
		Type:    unix.PERF_TYPE_BREAKPOINT,
		Bits:    unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
		Sample:  max(period, 1),
		Bp_type: breakpointWrite,
		Ext1:    uint64(addr),
		Ext2:    4,
	}
}

// NewClockAttr describes an event that overflows after every period nanoseconds of
// a thread's CPU time, unless the thread is in kernel mode at that time.
func NewClockAttr(period uint64) unix.PerfEventAttr {
	return unix.PerfEventAttr{
		Type:   unix.PERF_TYPE_SOFTWARE,
		Config: unix.PERF_COUNT_SW_CPU_CLOCK,
		Bits:   unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
		Sample: max(period, 1),
	}
}

// Open starts an event on thread tid without stopping it. If the thread has exited,
// the error is [unix.ESRCH].
func Open(attr unix.PerfEventAttr, tid int) (*Event, error) { return openOnCPU(attr, tid, -1) }

// openOnCPU is like Open, but the event is active only while tid runs on cpu. -1
// means every CPU.
func openOnCPU(attr unix.PerfEventAttr, tid, cpu int) (*Event, error) {
	attr.Size = uint32(unsafe.Sizeof(attr))
	fd, err := unix.PerfEventOpen(&attr, tid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if errors.Is(err, unix.ESRCH) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: %s (%w)", ErrUnavailable, describeOpenError(err), err)
	}
	return &Event{fd: fd, tid: tid}, nil
}

func describeOpenError(err error) string {
	switch {
	case errors.Is(err, unix.EACCES):
		level, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
		return fmt.Sprintf("kernel.perf_event_paranoid is %s; lower it with sysctl, or run as root", strings.TrimSpace(string(level)))
	case errors.Is(err, unix.EPERM):
		return "a security policy forbids them; give a container --cap-add PERFMON"
	case errors.Is(err, unix.ENOSPC):
		return "the thread's debug registers are all in use, by a debugger or by another gcview with --pauses or a profile"
	case errors.Is(err, unix.EMFILE):
		return "each thread needs its own descriptors; raise ulimit -n"
	case errors.Is(err, unix.EINVAL):
		return "this kernel lacks an attribute of the event; Linux 5.13 has all of them"
	default:
		return "this kernel or machine lacks the event"
	}
}

// FD returns the event's file descriptor. The Event retains ownership of it.
func (e *Event) FD() int { return e.fd }

// SetOverflowSignal makes each overflow send sig to the event's thread, with the code
// POLL_IN and the number of [Event.FD].
func (e *Event) SetOverflowSignal(sig unix.Signal) error {
	const ownerTID = 0 // F_OWNER_TID
	owner := struct{ kind, tid int32 }{ownerTID, int32(e.tid)}
	if _, _, errno := unix.Syscall(unix.SYS_FCNTL, uintptr(e.fd), unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner))); errno != 0 {
		return errno
	}
	// Set the signal before O_ASYNC: the default, SIGIO, terminates the process.
	if _, err := unix.FcntlInt(uintptr(e.fd), unix.F_SETSIG, int(sig)); err != nil {
		return err
	}
	_, err := unix.FcntlInt(uintptr(e.fd), unix.F_SETFL, unix.O_ASYNC)
	return err
}

// SetEnabled enables or disables the event.
func (e *Event) SetEnabled(enabled bool) error {
	if enabled {
		return unix.IoctlSetInt(e.fd, unix.PERF_EVENT_IOC_ENABLE, 0)
	}
	return unix.IoctlSetInt(e.fd, unix.PERF_EVENT_IOC_DISABLE, 0)
}

// SetPeriod sets the sampling period and restarts the count.
func (e *Event) SetPeriod(period uint64) error {
	period = max(period, 1)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(e.fd), unix.PERF_EVENT_IOC_PERIOD, uintptr(unsafe.Pointer(&period))); errno != 0 {
		return errno
	}
	return nil
}

// Close removes the event.
func (e *Event) Close() error { return unix.Close(e.fd) }
