// Package ptrace stops the threads of another process without changing its state,
// even if the tracer is killed at any point.
//
// Threads are attached with PTRACE_SEIZE, so attaching neither stops nor signals
// them.
//
// A watchpoint is a perf event that raises SIGURG. The kernel removes it when the
// tracer exits, and a pending SIGURG is ignored. Debug registers set through
// ptrace, breakpoints and single steps would cause a fatal SIGTRAP after the
// tracer's exit. On arm64 the kernel steps over a watched store itself, without a signal.
//
// The process's own signals are forwarded, and their wait statuses are not consumed
// until then, so that the kernel delivers them if the tracer exits first.
//
// A signal that the process ignores wakes a traced thread from its system call. The
// call is restarted, and still expires at its original deadline.
//
// A handled signal that is delivered to a different thread because of a stop is
// redirected to the original thread.
//
// The tracer detaches by exiting. PTRACE_DETACH would require every thread to stop,
// which makes some blocked calls fail.
//
// A tracer that is itself stopped blocks the process, so use this package through
// gcview/engine/proc/tracer, which isolates it from job control.
package ptrace

import (
	"errors"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// Sentinel errors.
var (
	ErrExited = errors.New("the process has exited")
	ErrExec   = errors.New("the process has replaced its program")
	// ErrNoWatchpoints indicates that the host denies watchpoints, or that the process
	// uses SIGURG itself.
	ErrNoWatchpoints = errors.New("watchpoints cannot be used")
)

// MaxWatchpoints is the number of debug registers of an x86-64 thread, and of most arm64
// processors. A clock trigger uses none.
const MaxWatchpoints = 4

// A TriggerKind is the condition of a Trigger.
type TriggerKind uint8

// The values of TriggerKind.
const (
	// OnWriteOrClock stops a thread after it has written the word at Addr or, if Addr is 0,
	// after an interval of CPU time.
	OnWriteOrClock TriggerKind = iota
	// OnExecute stops a thread before it executes the instruction at Addr.
	OnExecute
	// OnKernelSignal stops a thread that receives SIGURG from the kernel, as from a BPF
	// program. It uses no debug register.
	OnKernelSignal
)

// A Trigger is a condition that stops a thread.
type Trigger struct {
	Kind TriggerKind
	// Addr is the word's address, a multiple of four, or 0 for the clock.
	Addr proc.Address
	// Period is the number of writes by each thread per stop. For the clock it is
	// nanoseconds of CPU time, and a tick in kernel mode is dropped.
	Period uint64
	// Mask, if nonzero, selects only the stops at which these bits of the word have
	// changed since the previous stop.
	Mask uint32
	// Off disables the trigger, which is faster than removing it.
	Off bool
}

// A Hit identifies a thread that a trigger has stopped.
type Hit struct {
	TID int
	// Trigger is an index into the list of triggers.
	Trigger int
	arch.FrameRegisters
	// Result is the register of a function's result.
	Result uint64
	// ThreadSetup is the overhead accumulated by all threads of the process since the
	// previous hit.
	ThreadSetup ThreadSetup
}

// ThreadSetup is the overhead of tracing threads that start and exit.
type ThreadSetup struct {
	// StartCount is the number of new threads. Each new thread and its parent thread
	// stop once.
	StartCount int
	// Duration is the time spent opening and closing their perf events.
	Duration time.Duration
}
