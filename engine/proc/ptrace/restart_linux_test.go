//go:build amd64 || arm64

package ptrace_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/ptrace"
	"gcview/engine/proc/reexec"
	"gcview/engine/proc/tracer"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
)

// No test is parallel, because a Tracer consumes the wait statuses of all children.
func TestMain(m *testing.M) {
	reexec.Dispatch(tracer.AllowPtraceEntryPoint)
	m.Run()
}

// syscallNumbers has the keys of CALLS in testdata/blocking_call.rb. The kernel itself
// restarts recv without a timeout.
var syscallNumbers = map[string]int{
	"epoll_pwait": unix.SYS_EPOLL_PWAIT, "sigtimedwait": unix.SYS_RT_SIGTIMEDWAIT,
	"recv": unix.SYS_RECVFROM, "recv_with_timeout": unix.SYS_RECVFROM,
}

// A tracee is a process that runs testdata/blocking_call.rb.
type tracee struct {
	*tracertest.Target
	t *testing.T
	// tracerMutex is locked while the tracer scans threads or handles events.
	tracerMutex sync.Mutex
}

func startTracee(t *testing.T) *tracee {
	t.Helper()
	target := tracertest.Start(t, rubytest.RequireNewest(t).Command(t.Context(), "--enable-gems", "-W0", "testdata/blocking_call.rb"))
	target.ExpectLine("ready")
	return &tracee{Target: target, t: t}
}

// attachTracer traces s until the test ends.
func (s *tracee) attachTracer() {
	s.t.Helper()
	results := make(chan error)
	go func() {
		defer close(results)
		processTracer, err := ptrace.Seize(s.Pid)
		results <- err
		for err == nil {
			s.tracerMutex.Lock()
			err = processTracer.WaitForEvents(time.Millisecond, nil)
			s.tracerMutex.Unlock()
		}
		results <- err
	}()
	s.t.Cleanup(func() {
		_ = s.Kill() // The test's context may have killed it.
		if err := <-results; !errors.Is(err, ptrace.ErrExited) {
			s.t.Errorf("tracing ended with %v, expected %v", err, ptrace.ErrExited)
		}
	})
	if err := <-results; err != nil {
		s.t.Fatal(err)
	}
}

func (s *tracee) signalMainThread(sig unix.Signal) {
	s.t.Helper()
	if err := unix.Tgkill(s.Pid, s.Pid, sig); err != nil {
		s.t.Fatal(err)
	}
}

// waitUntilBlocked waits until the main thread sleeps in a call whose line in
// /proc/PID/syscall starts with prefix, and returns that line.
func (s *tracee) waitUntilBlocked(prefix string) (line string) {
	s.t.Helper()
	tracertest.WaitUntil(s.t, fmt.Sprintf("the main thread blocks in %q", prefix), func() bool {
		// After an error, line and status are empty.
		text, _ := os.ReadFile(proc.Path(s.Pid, "syscall"))
		status, _ := proc.ReadStatus(s.Pid)
		line = string(text)
		return strings.HasPrefix(line, prefix) && strings.HasPrefix(status["State"], "S")
	})
	return line
}

func (s *tracee) startCall(name string) (syscallLine string) {
	s.t.Helper()
	s.SendLine(name)
	return s.waitUntilBlocked(fmt.Sprint(syscallNumbers[name], " "))
}

// sendIgnoredSignal returns once the signal has stopped the main thread. The tracer must be paused.
func (s *tracee) sendIgnoredSignal() {
	s.t.Helper()
	s.signalMainThread(unix.SIGWINCH)
	tracertest.WaitUntil(s.t, "the signal stops the main thread", func() bool { return tracertest.IsSuspended(s.Pid) })
}

// pauseTracer calls action while the tracer neither scans threads nor handles events.
func (s *tracee) pauseTracer(action func()) {
	s.tracerMutex.Lock()
	defer s.tracerMutex.Unlock()
	action()
}

func TestUnobservedCallIsRestartedWithItsArguments(t *testing.T) {
	for name := range syscallNumbers {
		t.Run(name, func(t *testing.T) {
			s := startTracee(t)
			s.attachTracer()
			var syscallLine string
			s.pauseTracer(func() {
				syscallLine = s.startCall(name)
				s.sendIgnoredSignal()
			})
			s.waitUntilBlocked(syscallLine)
		})
	}
}

// The handler blocks the ignored signal, which therefore stops the thread when rt_sigreturn has
// restored the registers of the failed call.
func TestCallIsNotRestartedAfterItsHandlerReturns(t *testing.T) {
	for _, testCase := range []struct {
		name                  string
		attachesDuringHandler bool
	}{{"epoll_pwait", false}, {"epoll_pwait", true}, {"recv", false}} {
		t.Run(fmt.Sprintf("%s_attachesDuringHandler=%t", testCase.name, testCase.attachesDuringHandler), func(t *testing.T) {
			s := startTracee(t)
			if !testCase.attachesDuringHandler {
				s.attachTracer()
			}
			s.startCall(testCase.name)
			s.signalMainThread(unix.SIGHUP)
			s.waitUntilBlocked(fmt.Sprint(unix.SYS_READ, " "))
			if testCase.attachesDuringHandler {
				s.attachTracer()
			}
			s.signalMainThread(unix.SIGWINCH)
			s.SendLine("")
			s.ExpectLine(fmt.Sprint(int(unix.EINTR)))

			// The next call has the same PC and SP, and must be restarted.
			syscallLine := s.startCall(testCase.name)
			s.pauseTracer(s.sendIgnoredSignal)
			s.waitUntilBlocked(syscallLine)
		})
	}
}
