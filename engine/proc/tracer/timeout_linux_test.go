//go:build amd64 || arm64

package tracer_test

import (
	"fmt"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"gcview/engine/proc/tracer/tracertest"
)

// An interruption after half of callTimeout would lengthen the call by more than
// timeoutTolerance, which allows for a busy machine.
const (
	callTimeout      = 1200 * time.Millisecond
	timeoutTolerance = 350 * time.Millisecond
)

func (s *tracee) startBlockingCall(name string) {
	s.tb.Helper()
	s.assertEval(fmt.Sprintf("time_call(:%s, 1); 1", name), "1")
	s.SendLine(fmt.Sprintf("time_call(:%s, %d)", name, callTimeout.Milliseconds()))
}

func (s *tracee) expectTimeout() {
	s.tb.Helper()
	line := s.ReadLine()
	milliseconds, err := strconv.Atoi(line)
	// Socket timeouts are in jiffies, of up to 10 ms.
	if overrun := time.Duration(milliseconds)*time.Millisecond - callTimeout; err != nil || overrun < -10*time.Millisecond || overrun > timeoutTolerance {
		s.tb.Errorf("a call with a timeout of %v took %s ms", callTimeout, line)
	}
}

// runConcurrently runs test as a subtest for each of names. The subtests mostly
// sleep, so they are not limited by -parallel.
func runConcurrently(t *testing.T, test func(t *testing.T, name string), names ...string) {
	t.Helper()
	t.Parallel()
	var subtests sync.WaitGroup
	defer subtests.Wait()
	for _, name := range names {
		subtests.Go(func() { t.Run(name, func(t *testing.T) { test(t, name) }) })
	}
}

func TestIgnoredSignalsPreserveDeadline(t *testing.T) {
	runConcurrently(t, func(t *testing.T, name string) {
		s := startTracee(t).attachTracer(false)
		s.startBlockingCall(name)
		for range 3 {
			time.Sleep(callTimeout / 4)
			requireNoError(t, s.Signal(syscall.SIGWINCH))
		}
		s.expectTimeout()
	}, "epoll_wait", "sigtimedwait", "read")
}

func TestDeadlineIsPreservedForCallStartedBeforeAttach(t *testing.T) {
	t.Parallel()
	s := startTracee(t)
	s.startBlockingCall("epoll_wait")
	time.Sleep(callTimeout / 2)
	requireNoError(t, s.attachTracer(false).Signal(syscall.SIGWINCH))
	s.expectTimeout()
}

func TestDeadlineIsPreservedAfterDetach(t *testing.T) {
	runConcurrently(t, func(t *testing.T, name string) {
		s := startTracee(t).attachTracer(false)
		s.startBlockingCall(name)
		time.Sleep(callTimeout / 2)
		requireNoError(t, s.Signal(syscall.SIGWINCH))
		time.Sleep(callTimeout / 10)
		s.Close()
		s.expectTimeout()
	}, "epoll_wait", "sigtimedwait")
}

func TestSuspendedTimeIsDeductedFromTimeout(t *testing.T) {
	runConcurrently(t, func(t *testing.T, name string) {
		s := startTracee(t).attachTracer(false)
		s.startBlockingCall(name)
		time.Sleep(callTimeout / 4)
		requireNoError(t, s.SuspendAll())
		time.Sleep(callTimeout / 2)
		requireNoError(t, s.Resume())
		s.expectTimeout()
	}, "ppoll", "select", "read")
}

func TestHandledSignalInterruptsARestartedCall(t *testing.T) {
	t.Parallel()
	s := startTracee(t).attachTracer(false)
	s.assertEval(`trap("USR1") {}; 1`, "1")
	s.startBlockingCall("epoll_wait")
	for _, sig := range []syscall.Signal{syscall.SIGWINCH, syscall.SIGUSR1} {
		time.Sleep(callTimeout / 4)
		requireNoError(t, s.Signal(sig))
	}
	s.ExpectLine(":failed")
	// The deadline of the failed call must not apply to the next call.
	s.startBlockingCall("epoll_wait")
	s.expectTimeout()
}

// The kernel skips the suspended main thread, and selects a thread in epoll_wait as
// the signal's recipient.
func TestSuspensionDoesNotChangeSignalRecipient(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	t.Parallel()
	s := startTracee(t).attachTracer(true)
	s.assertEval(fmt.Sprintf(`trap("USR1") { $handled = true }; `+
		`$sleepers = 2.times.map { Thread.new { time_call(:epoll_wait, %d) } }; Thread.pass until $sleepers.all?(&:stop?); 1`, callTimeout.Milliseconds()), "1")
	s.suspendAtWrite()
	for range 3 {
		requireNoError(t, s.Signal(syscall.SIGUSR1))
		time.Sleep(callTimeout / 20)
	}
	requireNoError(t, s.Resume())
	s.ExpectLine(":stored")
	s.assertEval("[$sleepers.map(&:value).grep(Symbol), $handled]", "[[], true]")
}
