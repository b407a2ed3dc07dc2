//go:build amd64 || arm64

package tracer

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/ptrace"
)

const heartbeatFD = 3

// pollInterval is the delay between two reads of polled triggers. Sleeping uses
// less CPU than spinning, and the scheduler of a loaded machine prioritises threads
// that sleep.
const pollInterval = 50 * time.Microsecond

// A server is the subprocess side of a Tracer.
type server struct {
	tracer        *ptrace.Tracer
	timer         killTimer
	lastHeartbeat time.Time
	polling       bool
	// suspended is true from a reply with IsSuspended set until the next resume.
	suspended bool
	// copying is true after opSuspendForCopy.
	copying bool
}

func runServer(pid int) {
	replies := gob.NewEncoder(os.Stdout)
	err := serveRequests(pid, gob.NewDecoder(os.Stdin), replies)
	_ = replies.Encode(reply{Failure: encodeError(err)}) // the parent may have closed the pipe
}

func serveRequests(pid int, requests *gob.Decoder, replies *gob.Encoder) (err error) {
	// A write to a closed reply pipe must not kill this process before cleanup.
	signal.Ignore(unix.SIGPIPE)
	_ = os.WriteFile("/proc/self/comm", []byte(proc.TracerName), 0) // for ps and proc.DiagnosePtraceError
	s := &server{lastHeartbeat: time.Now()}
	if s.timer, err = newKillTimer(); err != nil {
		return err
	}
	if s.tracer, err = ptrace.Seize(pid); err != nil {
		return err
	}
	defer func() {
		if s.copying { // PrepareDetach can wait, which must not prolong the pause.
			s.resume()
		}
		s.tracer.PrepareDetach()
	}()
	proc.ReduceWakeupLatency()

	for r := (reply{}); ; {
		if err := replies.Encode(r); err != nil {
			return err
		}
		var q request
		if err := s.waitForRequest(); err != nil {
			return err
		}
		if err := requests.Decode(&q); err != nil {
			return err
		}
		if r, err = s.handleRequest(q); errors.Is(err, ErrNoWatchpoints) {
			r.Failure = encodeError(err)
		} else if err != nil {
			return err
		}
	}
}

func (s *server) handleRequest(q request) (r reply, err error) {
	switch q.Op {
	case opWatch:
		s.polling = false
		err = s.tracer.Watch(q.Triggers)
	case opPoll:
		s.polling = true
		s.tracer.Poll(q.Triggers)
	case opNext:
		if q.UpdatesTriggers {
			if err := s.tracer.UpdateTriggers(q.TID, q.Triggers); err != nil {
				return r, err
			}
		}
		s.resume()
		r.Hit, r.IsSuspended, err = s.waitForHit(q.Timeout)
	case opInterrupt:
		s.tracer.Interrupt(q.TID)
		err = s.waitForStops()
		r.IsSuspended = s.tracer.IsSuspended(q.TID)
	case opSuspendAll:
		r.IsSuspended, err = true, s.suspendAll()
	case opSuspendForCopy:
		r.IsSuspended = true
		r.Threads, err = s.suspendForCopy()
	case opResume:
		s.resume()
	}
	s.suspended = s.suspended || r.IsSuspended
	return r, err
}

func (s *server) resume() {
	s.suspended = false
	if s.copying {
		s.tracer.ResumeForDetach()
	} else {
		s.tracer.Resume()
	}
}

func (s *server) suspendAll() error {
	s.tracer.SuspendAll()
	return s.waitForStops()
}

func (s *server) suspendForCopy() (map[int]proc.ThreadState, error) {
	s.copying = true
	s.tracer.SuspendForCopy()
	for s.tracer.HasPendingStops() || s.tracer.HasStartingThreads() {
		if _, err := s.waitForEvents(leaseDuration); err != nil {
			return nil, err
		}
	}
	return s.tracer.ReadSuspendedThreads(), nil
}

func (s *server) waitForRequest() error {
	for {
		if ready, err := s.waitForEvents(leaseDuration); ready || err != nil {
			return err
		}
	}
}

func (s *server) waitForStops() error {
	for s.tracer.HasPendingStops() {
		if _, err := s.waitForEvents(leaseDuration); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) waitForHit(timeout time.Duration) (Hit, bool, error) {
	for start := time.Now(); ; {
		delay := leaseDuration
		if s.polling {
			if i, ok := s.tracer.FindChangedTrigger(); ok {
				return Hit{Trigger: i}, true, s.suspendAll()
			}
			delay = pollInterval
		} else if hit, ok := s.tracer.PopHit(); ok {
			return hit, true, nil
		}
		if timeout > 0 {
			if delay = min(delay, timeout-time.Since(start)); delay <= 0 {
				return Hit{}, false, nil
			}
		}
		if _, err := s.waitForEvents(delay); err != nil {
			return Hit{}, false, err
		}
	}
}

// waitForEvents blocks for at most d and reports whether a request is readable. It
// is the server's only blocking call, so ptrace events are handled and the lease is
// checked in every state.
func (s *server) waitForEvents(d time.Duration) (request bool, err error) {
	files := []unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}, {Fd: heartbeatFD, Events: unix.POLLIN}}
	if err := s.tracer.WaitForEvents(min(d, leaseDuration-time.Since(s.lastHeartbeat)), files); err != nil {
		return false, err
	}
	if files[1].Revents != 0 {
		err = s.handleHeartbeat()
	} else if time.Since(s.lastHeartbeat) >= leaseDuration {
		err = fmt.Errorf("%w: gcview was stopped", ErrDetached)
	}
	return files[0].Revents != 0, err
}

func (s *server) handleHeartbeat() error {
	if n, _ := unix.Read(heartbeatFD, make([]byte, 64)); n <= 0 {
		return ErrDetached
	}
	s.lastHeartbeat = time.Now()
	if s.tracer.HasReceivedSignal(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT) && s.suspended {
		return fmt.Errorf("%w: it received a termination signal", ErrDetached)
	}
	if s.tracer.IsSuspendingAll() && !s.copying {
		s.tracer.SuspendAll() // threads skipped in a blocking system call may be running again
	}
	return s.timer.reset()
}

// A killTimer is a POSIX timer that sends SIGKILL to this process unless it is
// reset within killTimeout. Only SIGKILL terminates a stopped process.
type killTimer int32

func newKillTimer() (killTimer, error) {
	var timer killTimer
	event := struct { // struct sigevent, for SIGEV_SIGNAL
		_      int64
		signal int32
		_      [52]byte
	}{signal: int32(unix.SIGKILL)}
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer))); errno != 0 {
		return 0, fmt.Errorf("creating the tracer's kill timer: %w", errno)
	}
	return timer, timer.reset()
}

func (t killTimer) reset() error {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(killTimeout.Nanoseconds())}
	if _, _, errno := unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(t), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0); errno != 0 {
		return fmt.Errorf("setting the tracer's kill timer: %w", errno)
	}
	return nil
}
