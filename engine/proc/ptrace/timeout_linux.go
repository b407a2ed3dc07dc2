//go:build amd64 || arm64

package ptrace

import (
	"maps"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// A timeoutSource identifies where the timeout of a system call is stored.
type timeoutSource uint8

const (
	_ timeoutSource = iota // The call has no timeout.
	// The argument is an int of milliseconds, or points to a struct timespec.
	millisecondsArgument
	timespecArgument
	// The argument points to a struct io_uring_getevents_arg.
	uringArgument
	// The argument is a socket, with SO_RCVTIMEO or SO_SNDTIMEO.
	receiveOption
	sendOption
)

// A timeoutSpec describes the timeout of one system call.
type timeoutSpec struct {
	source timeoutSource
	// argumentIndex is the zero-based index of the argument that source describes.
	argumentIndex int
	// expiryErrno is the errno of the call when its timeout expires, or 0 if the call
	// then returns 0.
	expiryErrno unix.Errno
}

// retryableSyscalls lists the system calls that fail with EINTR even if no signal
// handler runs, and that have had no side effect in that case.
var retryableSyscalls = map[int]timeoutSpec{
	unix.SYS_EPOLL_PWAIT:     {millisecondsArgument, 3, 0},
	unix.SYS_EPOLL_PWAIT2:    {timespecArgument, 3, 0},
	unix.SYS_RT_SIGTIMEDWAIT: {timespecArgument, 2, unix.EAGAIN},
	unix.SYS_SEMOP:           {},
	unix.SYS_SEMTIMEDOP:      {timespecArgument, 3, unix.EAGAIN},
	unix.SYS_IO_GETEVENTS:    {timespecArgument, 4, 0},
	unix.SYS_IO_PGETEVENTS:   {timespecArgument, 4, 0},
	unix.SYS_IO_URING_ENTER:  {uringArgument, 4, unix.ETIME},
	unix.SYS_READ:            {receiveOption, 0, unix.EAGAIN},
	unix.SYS_READV:           {receiveOption, 0, unix.EAGAIN},
	unix.SYS_RECVFROM:        {receiveOption, 0, unix.EAGAIN},
	unix.SYS_RECVMSG:         {receiveOption, 0, unix.EAGAIN},
	unix.SYS_RECVMMSG:        {receiveOption, 0, unix.EAGAIN},
	unix.SYS_ACCEPT:          {receiveOption, 0, unix.EAGAIN},
	unix.SYS_ACCEPT4:         {receiveOption, 0, unix.EAGAIN},
	unix.SYS_WRITE:           {sendOption, 0, unix.EAGAIN},
	unix.SYS_WRITEV:          {sendOption, 0, unix.EAGAIN},
	unix.SYS_SENDTO:          {sendOption, 0, unix.EAGAIN},
	unix.SYS_SENDMSG:         {sendOption, 0, unix.EAGAIN},
	unix.SYS_SENDMMSG:        {sendOption, 0, unix.EAGAIN},
	unix.SYS_SENDFILE:        {sendOption, 0, unix.EAGAIN},
	unix.SYS_CONNECT:         {sendOption, 0, unix.EINPROGRESS},
}

// A remainingTimeSpec describes a struct timespec or timeval to which the kernel writes the
// remaining time of an interrupted call.
type remainingTimeSpec struct {
	argumentIndex int
	fractionUnit  time.Duration
}

// remainingTimeSyscalls lists the system calls that have a remainingTimeSpec.
var remainingTimeSyscalls = map[int]remainingTimeSpec{unix.SYS_PSELECT6: {4, time.Nanosecond}, unix.SYS_PPOLL: {2, time.Nanosecond}}

func init() {
	maps.Copy(remainingTimeSyscalls, legacySelectSyscalls)
	for _, number := range legacyEpollSyscalls {
		retryableSyscalls[number] = retryableSyscalls[unix.SYS_EPOLL_PWAIT]
	}
}

// readTimeout returns the relative timeout of call, or 0 if it has
// none, and the errno with which the call expires.
func (t *Tracer) readTimeout(call systemCall, spec timeoutSpec) (time.Duration, unix.Errno) {
	argument := call.arguments[spec.argumentIndex]
	var timeout time.Duration
	switch spec.source {
	case millisecondsArgument:
		timeout = max(0, time.Duration(int32(argument))*time.Millisecond)
	case timespecArgument:
		timeout = t.readDuration(proc.Address(argument), time.Nanosecond)
	case uringArgument:
		// The timeout is relative only if IORING_ENTER_EXT_ARG is set, and
		// IORING_ENTER_ABS_TIMER and IORING_ENTER_EXT_ARG_REG are clear.
		const extendedArgument, timeoutFlags, timespecOffset = 0x08, 0x68, 16
		if call.arguments[3]&timeoutFlags == extendedArgument {
			address, _ := proc.ReadPointer(t.memory, proc.Address(argument).Add(timespecOffset)) // a null address means no timeout
			timeout = t.readDuration(address, time.Nanosecond)
		}
	case receiveOption, sendOption:
		return t.readSocketTimeout(int(int32(argument)), spec)
	}
	return timeout, spec.expiryErrno
}

// readDuration reads a struct timespec or timeval, whose second field counts
// fractionUnit. It returns 0 for a null address, or for a value that overflows.
func (t *Tracer) readDuration(address proc.Address, fractionUnit time.Duration) time.Duration {
	fields, err := proc.ReadStruct(t.memory, address, 16)
	if err != nil || fields.Uint64(0) > math.MaxInt32 {
		return 0
	}
	return time.Duration(fields.Int64(0))*time.Second + time.Duration(fields.Int64(8))*fractionUnit
}

// readSocketTimeout is readTimeout for descriptor fd of the process.
func (t *Tracer) readSocketTimeout(fd int, spec timeoutSpec) (time.Duration, unix.Errno) {
	pidfd, err := unix.PidfdOpen(t.pid, 0)
	if err != nil {
		return 0, 0
	}
	defer unix.Close(pidfd) //nolint:errcheck // The descriptor has no buffered writes.
	socket, err := unix.PidfdGetfd(pidfd, fd, 0)
	if err != nil {
		return 0, 0
	}
	defer unix.Close(socket) //nolint:errcheck // The descriptor has no buffered writes.
	option := unix.SO_RCVTIMEO
	if spec.source == sendOption {
		option = unix.SO_SNDTIMEO
	}
	timeout, err := unix.GetsockoptTimeval(socket, unix.SOL_SOCKET, option)
	if err != nil || timeout.Sec > math.MaxInt32 {
		return 0, 0
	}
	if domain, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_UNIX {
		return time.Duration(timeout.Nano()), unix.EAGAIN // On an AF_UNIX socket, connect also fails with EAGAIN.
	}
	return time.Duration(timeout.Nano()), spec.expiryErrno
}
