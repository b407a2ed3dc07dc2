// Package tracer suspends another process and guarantees that it is resumed.
//
// A subprocess does the tracing: the same executable in its own session, isolated
// from the terminal and from job control. The kernel resumes a tracee when its
// tracer exits, so safety depends only on terminating the subprocess:
//
//   - If gcview exits, panics or is killed, the heartbeat pipe closes.
//   - If gcview is stopped, the heartbeat stops and the lease expires.
//   - If the subprocess is itself stopped or hung, a kernel timer that each
//     heartbeat resets sends it SIGKILL.
//
// The subprocess also detaches from a suspended process that receives a termination
// signal, which that process could not otherwise handle.
package tracer

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/exitstop"
	"gcview/engine/proc/ptrace"
	"gcview/engine/task"
)

// The process is resumed at most killTimeout after the last heartbeat. A shorter
// leaseDuration would end suspensions whenever a loaded machine delays gcview.
const (
	heartbeatInterval = 100 * time.Millisecond
	leaseDuration     = 1000 * time.Millisecond
	killTimeout       = 1300 * time.Millisecond
)

// Aliases of types documented in package ptrace.
type (
	// A Trigger is a condition that stops the process.
	Trigger = ptrace.Trigger
	// A Hit identifies the trigger that stopped the process.
	Hit = ptrace.Hit
)

// MaxWatchpoints is the maximum number of addresses that [Tracer.Watch] accepts.
const MaxWatchpoints = ptrace.MaxWatchpoints

// Sentinel errors. After any except ErrNoWatchpoints, the process is no longer
// traced and the Tracer is unusable.
var (
	ErrExited        = ptrace.ErrExited
	ErrExec          = ptrace.ErrExec
	ErrNoWatchpoints = ptrace.ErrNoWatchpoints
	ErrDetached      = errors.New("the process was detached")
)

// A Tracer traces one process. It is not safe for concurrent use.
type Tracer struct {
	requests *gob.Encoder
	replies  *gob.Decoder
	// repliesFD is the descriptor that replies reads.
	repliesFD uintptr
	// stopHeartbeat stops the heartbeat. done is closed when the subprocess has exited.
	stopHeartbeat func()
	done          chan struct{}
	pipes         []io.Closer
	// hitTID is the thread of the last hit, and nextRequest is the pending opNext
	// request.
	hitTID      int
	nextRequest request
}

// Start attaches with PTRACE_SEIZE to all current and future threads of process
// pid, without stopping them.
func Start(pid int) (*Tracer, error) {
	exitstop.RemoveBreakpoints(pid) // The exitstop breakpoints occupy two of the four debug registers.
	h, err := spawnTracer(pid)
	if err != nil {
		return nil, err
	}
	if _, err := h.receiveReply(); err != nil {
		return nil, err
	}
	return h, nil
}

// Watch replaces the triggers of all current and future threads with perf events. A
// hardware watchpoint stops the writing thread immediately after the write.
func (h *Tracer) Watch(triggers []Trigger) error {
	_, err := h.sendRequest(request{Op: opWatch, Triggers: triggers})
	return err
}

// UpdateTriggers replaces the triggers of the last hit's thread only. The change is
// sent with the next call to Next or NextWithin, so it needs no extra message.
func (h *Tracer) UpdateTriggers(triggers []Trigger) {
	h.nextRequest = request{UpdatesTriggers: true, TID: h.hitTID, Triggers: triggers}
}

// Poll is the fallback when Watch fails. Any change of a trigger's word stops the
// whole process, but after a delay, so changes can be missed. Hit.TID is not set.
func (h *Tracer) Poll(triggers []Trigger) error {
	_, err := h.sendRequest(request{Op: opPoll, Triggers: triggers})
	return err
}

// Next resumes the suspended threads and waits for a hit. If ctx is done first, the
// Tracer is closed.
func (h *Tracer) Next(ctx context.Context) (Hit, error) {
	defer context.AfterFunc(ctx, h.stopHeartbeat)()
	r, err := h.waitForHit(0)
	if ctx.Err() != nil {
		h.Close()
		return Hit{}, ctx.Err()
	}
	return r.Hit, err
}

// NextWithin is like Next with timeout d. On timeout, ok is false and the triggers
// are unchanged.
func (h *Tracer) NextWithin(d time.Duration) (hit Hit, ok bool, err error) {
	r, err := h.waitForHit(max(d, 1))
	return r.Hit, r.IsSuspended, err
}

func (h *Tracer) waitForHit(timeout time.Duration) (reply, error) {
	h.nextRequest.Op, h.nextRequest.Timeout = opNext, timeout
	r, err := h.sendRequest(h.nextRequest)
	h.nextRequest, h.hitTID = request{}, r.Hit.TID
	return r, err
}

// Interrupt suspends thread tid at its current instruction. It returns false if the
// thread has exited, is stopped by job control, or is blocked in a system call that
// an interrupt would make fail.
func (h *Tracer) Interrupt(tid int) (suspended bool, err error) {
	r, err := h.sendRequest(request{Op: opInterrupt, TID: tid})
	return r.IsSuspended, err
}

// SuspendAll suspends every thread that Interrupt can suspend.
func (h *Tracer) SuspendAll() error {
	_, err := h.sendRequest(request{Op: opSuspendAll})
	return err
}

// SuspendForCopy suspends more threads than SuspendAll, including threads in
// epoll_wait, and returns their states by thread ID. A thread is skipped only if a
// stop would change the result or the timeout of its system call. The caller may
// then call only Resume and Close.
func (h *Tracer) SuspendForCopy() (map[int]proc.ThreadState, error) {
	r, err := h.sendRequest(request{Op: opSuspendForCopy})
	return r.Threads, err
}

// Resume resumes the suspended threads.
func (h *Tracer) Resume() error {
	_, err := h.sendRequest(request{Op: opResume})
	return err
}

// IsAttached reports whether the process is still traced.
func (h *Tracer) IsAttached() bool { return !task.IsClosed(h.done) }

// Close returns once the process is running and no longer traced.
func (h *Tracer) Close() {
	h.stopHeartbeat()
	<-h.done
	for _, pipe := range h.pipes {
		_ = pipe.Close() // fails only on a second Close
	}
}

func (h *Tracer) sendRequest(q request) (reply, error) {
	// If the subprocess has exited, its last reply contains the cause.
	_ = h.requests.Encode(q)
	return h.receiveReply()
}

func (h *Tracer) receiveReply() (reply, error) {
	var r reply
	err := ErrDetached
	if h.replies.Decode(&r) == nil {
		err = r.Failure.toError()
	}
	if err != nil && !errors.Is(err, ErrNoWatchpoints) {
		h.Close()
	}
	return r, err
}
