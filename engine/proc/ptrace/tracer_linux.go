//go:build amd64 || arm64

package ptrace

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// A Tracer traces every thread of one process. Only the goroutine that created it
// may use it. It consumes the wait statuses of all children of the calling process.
type Tracer struct {
	pid     int
	memory  proc.Memory
	threads map[int]*thread
	// wakeFD is an eventfd that becomes readable at each SIGCHLD.
	wakeFD int

	// watchedTriggers are armed on each new thread. polledTriggers are read by
	// FindChangedTrigger.
	watchedTriggers, polledTriggers []Trigger
	// lastValues contains the most recently read value of each masked word.
	lastValues map[maskedWord]uint32
	// eventFDs is the set of all descriptor numbers ever used by trigger events,
	// because a signal can arrive after its event was closed.
	eventFDs map[int]bool
	// pendingHits are the hits of suspended threads that have not been returned to the
	// caller.
	pendingHits []Hit
	// threadSetup accumulates until the next hit.
	threadSetup ThreadSetup
	// lastRunningTID is the thread that SuspendAll last found running.
	lastRunningTID int
	suspendingAll  bool
	// forwardedSignals is the set of signals forwarded since the last call to
	// HasReceivedSignal.
	forwardedSignals map[unix.Signal]bool
	// nextScan is the earliest time of the next scan by scanBlockedCalls.
	nextScan time.Time
	// detaching is true once PrepareDetach has been called.
	detaching bool
}

type thread struct {
	tid    int
	state  threadState
	events []triggerEvent
	// suspendedAt is the time at which state last became threadSuspended.
	suspendedAt time.Time
	// blocked is the last retryable system call in which the thread was observed
	// sleeping.
	blocked blockedCall
	restartState
	// pendingStore is the zero value unless a hit waits for its store to be executed.
	pendingStore pendingStore
	// restarted is nil unless the tracer enforces the deadline of the thread's system
	// call.
	restarted *restartedCall
	// remainingTracedCalls is the number of further system calls at which the thread
	// stops. enteredAt is the entry time of the current retryable call if the thread
	// stopped at that entry, and otherwise zero.
	remainingTracedCalls int
	enteredAt            time.Time
	// redirectedInfo contains, by signal number, the original siginfo_t of each signal
	// that was redirected to the thread and is still pending.
	redirectedInfo [32]*unix.Siginfo
	// handlingMask has bit N set from the delivery of signal N to rt_sigreturn.
	handlingMask uint32
	// expectsStop is true if the thread's next stop can be a system call entry, or
	// follows an EINTR that has not been undone yet.
	expectsStop bool
}

type threadState uint8

const (
	threadActive   threadState = iota // running, sleeping, or stopped by job control
	threadStopping                    // interrupted, and not stopped yet
	threadSuspended
)

// Seize starts tracing process pid and permanently locks the goroutine to its OS
// thread. The process is traced until the calling process exits.
func Seize(pid int) (*Tracer, error) {
	if err := checkKernel(); err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	// SIGCHLD usually interrupts WaitForEvents directly. The eventfd covers the other
	// cases.
	childSignals := make(chan os.Signal, 1)
	signal.Notify(childSignals, unix.SIGCHLD)
	go func() {
		for range childSignals {
			signalEventFD(wake)
		}
	}()

	t := &Tracer{
		pid: pid, wakeFD: wake, lastRunningTID: pid,
		threads: map[int]*thread{}, lastValues: map[maskedWord]uint32{}, eventFDs: map[int]bool{}, forwardedSignals: map[unix.Signal]bool{},
	}
	// A thread that is not seized yet may create another thread.
	for added := true; added; {
		if added, err = t.seizeThreads(); err != nil {
			return nil, err
		}
	}
	if len(t.threads) == 0 {
		return nil, ErrExited
	}
	if t.memory, err = proc.Open(pid); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Tracer) seizeThreads() (added bool, err error) {
	tids, _ := proc.ListThreads(t.pid) // an exited process has no threads
	for _, tid := range tids {
		if t.threads[tid] != nil {
			continue
		}
		th := &thread{tid: tid}
		t.scanThread(th) // A signal can wake th as soon as it is seized.
		if err := callPtrace(unix.PTRACE_SEIZE, tid, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACEEXEC|unix.PTRACE_O_TRACESYSGOOD); err != nil {
			if status := t.readThreadStatus(tid); status == nil || status.Int("TracerPid") == unix.Gettid() {
				continue // exited, or attached automatically through its parent thread
			}
			return false, proc.DiagnosePtraceError(t.pid)
		}
		th.restartState = t.readRestartState(tid)
		t.threads[tid] = th
		added = true
	}
	return added, nil
}

// WaitForEvents blocks until a thread changes state, one of files is ready, or d
// elapses, and then handles the pending wait statuses. The process's signals and
// new threads are delayed until the next call.
func (t *Tracer) WaitForEvents(d time.Duration, files []unix.PollFd) error {
	t.scanBlockedCalls()
	d = t.expireCalls(min(d, time.Until(t.nextScan)))
	all := append([]unix.PollFd{{Fd: int32(t.wakeFD), Events: unix.POLLIN}}, files...)
	timeout := unix.NsecToTimespec(max(0, d.Nanoseconds()))
	if _, err := unix.Ppoll(all, &timeout, nil); err != nil && !errors.Is(err, unix.EINTR) {
		return err
	}
	copy(files, all[1:])
	if all[0].Revents != 0 {
		_, _ = unix.Read(t.wakeFD, make([]byte, 8)) // only resets the eventfd counter
	}
	return t.handleEvents()
}

// Resume resumes the suspended threads, except those with an unreported hit.
func (t *Tracer) Resume() {
	t.suspendingAll = false
	for _, th := range t.threads {
		if th.state == threadStopping {
			th.state = threadActive // the pending stop will be ignored
		} else if th.state == threadSuspended && !t.hasPendingHit(th.tid) {
			t.deductSuspendedTime(th)
			t.interruptWokenThreads(th)
			t.resume(th, 0)
		}
	}
}

func (t *Tracer) resume(th *thread, sig unix.Signal) {
	th.state = threadActive
	operation := unix.PTRACE_CONT
	switch {
	case t.prepareResume(th):
		operation = unix.PTRACE_SINGLESTEP
	case th.restarted != nil:
		operation, th.restarted.expiring = unix.PTRACE_SYSCALL, false
	case !t.detaching && (th.remainingTracedCalls > 0 || !th.enteredAt.IsZero()):
		operation = unix.PTRACE_SYSCALL
	}
	th.expectsStop = operation == unix.PTRACE_SYSCALL
	_ = callPtrace(operation, th.tid, uintptr(sig)) // fails only if the thread is not stopped
}

// HasReceivedSignal reports whether one of signals was sent to the process since
// the last call, or is still pending.
func (t *Tracer) HasReceivedSignal(signals ...unix.Signal) bool {
	defer clear(t.forwardedSignals)
	status := t.readThreadStatus(t.pid)
	return slices.ContainsFunc(signals, func(sig unix.Signal) bool {
		return t.forwardedSignals[sig] || hasSignal(status, "ShdPnd", sig) && !hasSignal(status, "SigBlk", sig)
	})
}

// PrepareDetach prepares for this program's exit. It removes the watchpoints and
// discards the signals that they have raised. The timeout of each restarted call is
// set to its remaining time.
func (t *Tracer) PrepareDetach() {
	t.disarmTriggers()
	t.suspendingAll, t.detaching = false, true
	for _, th := range t.threads {
		if th.state == threadSuspended { // The tracer's exit resumes th.
			t.deductSuspendedTime(th)
			t.restartCall(th)
		}
	}
	for deadline := time.Now().Add(250 * time.Millisecond); (t.hasPendingSignal() || t.hasUnsafeDetach()) && time.Now().Before(deadline); {
		if t.WaitForEvents(time.Millisecond, nil) != nil {
			return
		}
	}
	_ = t.handleEvents() // an exit or exec is irrelevant at this point
}

// readThreadStatus returns the status of thread tid, or nil if it has exited or
// belongs to another process.
func (t *Tracer) readThreadStatus(tid int) proc.Status {
	status, _ := proc.ReadStatus(tid)
	if state, _, _ := strings.Cut(status["State"], " "); state == "Z" || state == "X" || status.Int("Tgid") != t.pid {
		return nil
	}
	return status
}

// hasSignal reports whether the signal mask named set in status contains sig.
func hasSignal(status proc.Status, set string, sig unix.Signal) bool {
	return status.HasBit(set, int(sig)-1)
}

func callPtrace(op, tid int, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(op), uintptr(tid), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
