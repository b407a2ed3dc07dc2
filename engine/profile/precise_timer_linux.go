package profile

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

const (
	// minSleepDuration is long enough for the sleeping thread to be descheduled.
	minSleepDuration = 50 * time.Microsecond
	// wakeupJitter is the variation of the context switch latency, in addition to the
	// part proportional to that latency.
	wakeupJitter = 20 * time.Microsecond
)

// A preciseTimer wakes its goroutine with low latency. Go's timers round a short
// sleep up to a millisecond, and then wait in the run queue of a loaded CPU.
type preciseTimer struct {
	ctx context.Context
	// cancelWriter is closed when ctx is done, which raises POLLHUP on cancelReader.
	cancelReader, cancelWriter *os.File
	stop                       func() bool
	// minWakeupLatency is the minimum observed overrun of a sleep: the latency of an
	// immediate context switch on this machine.
	minWakeupLatency time.Duration
}

// newPreciseTimer returns a timer and permanently locks the goroutine to its OS
// thread.
func newPreciseTimer(ctx context.Context) (*preciseTimer, error) {
	cancelReader, cancelWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	proc.ReduceWakeupLatency()
	closeWriter := func() { _ = cancelWriter.Close() } // The pipe has no data to flush.
	return &preciseTimer{ctx, cancelReader, cancelWriter, context.AfterFunc(ctx, closeWriter), time.Second}, nil
}

func (a *preciseTimer) sleepUntil(due time.Time) (tick, error) {
	t, files := tick{due: due}, []unix.PollFd{{Fd: int32(a.cancelReader.Fd())}}
	for wait := time.Until(due); wait > 0 && a.ctx.Err() == nil; {
		_, err := unix.Ppoll(files, new(unix.NsecToTimespec(int64(wait))), nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return t, os.NewSyscallError("ppoll", err)
		}
		slept := wait
		if wait = time.Until(due); wait <= 0 && err == nil {
			if slept > minSleepDuration {
				a.minWakeupLatency = min(a.minWakeupLatency, -wait)
			}
			t.lowLatency, t.cpu = -wait <= 2*a.minWakeupLatency+wakeupJitter, readCurrentCPU()
		}
	}
	return t, a.ctx.Err()
}

func readCurrentCPU() string {
	var core uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0) // getcpu fails only on an invalid pointer.
	return strconv.Itoa(int(core))
}

func (a *preciseTimer) close() {
	a.stop()
	_, _ = a.cancelReader.Close(), a.cancelWriter.Close() // The pipe has no data to flush.
}
