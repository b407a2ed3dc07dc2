//go:build amd64 || arm64

package ptrace

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"

	"gcview/engine/proc/arch"
	"gcview/engine/proc/perf"
)

// A triggerEvent is the perf event of a trigger on one thread.
type triggerEvent struct {
	Trigger
	// event is nil until the trigger is first enabled.
	event *perf.Event
	// inFirstPeriod is true while the event is in a shortened first period.
	inFirstPeriod bool
}

// A pendingStore is a write to a watchpoint that has trapped before its execution.
type pendingStore struct {
	// breakpoint is at the next instruction.
	breakpoint   triggerEvent
	triggerIndex int
}

// Values of the randomize parameter: whether a clock's first period is shortened at
// random. That makes a thread's expected tick count proportional to its CPU time,
// even if it exits within one period.
const (
	randomFirstPeriod = true
	fullFirstPeriod   = false
)

// Watch replaces the triggers of all current and future threads. A trigger that is
// unchanged and at the same index keeps its count.
func (t *Tracer) Watch(triggers []Trigger) error {
	if len(triggers) > 0 && len(t.eventFDs) == 0 {
		if err := t.checkSignal(); err != nil {
			return err
		}
	}
	t.watchedTriggers, t.pendingHits = triggers, nil
	t.recordInitialValues(triggers)
	for _, th := range t.threads {
		if err := t.armTriggers(th, triggers, randomFirstPeriod); err != nil {
			return err
		}
	}
	return nil
}

// UpdateTriggers replaces the triggers of thread tid.
func (t *Tracer) UpdateTriggers(tid int, triggers []Trigger) error {
	if th := t.threads[tid]; th != nil {
		return t.armTriggers(th, triggers, fullFirstPeriod)
	}
	return nil
}

// checkSignal returns an error unless SIGURG is deliverable and has no handler, so
// that a spurious SIGURG has no effect.
func (t *Tracer) checkSignal() error {
	for tid := range t.threads {
		status := t.readThreadStatus(tid)
		// A thread that also blocks SIGSEGV is a library's helper thread, or blocks all
		// signals briefly, as in pthread_create.
		isHelperThread := hasSignal(status, "SigBlk", unix.SIGSEGV)
		if hasSignal(status, "SigCgt", unix.SIGURG) || hasSignal(status, "SigBlk", unix.SIGURG) && !isHelperThread {
			return fmt.Errorf("%w: the process handles or blocks SIGURG", ErrNoWatchpoints)
		}
	}
	return nil
}

// armTriggers updates the events of th to match triggers. On error it removes the
// events of all threads.
func (t *Tracer) armTriggers(th *thread, triggers []Trigger, randomize bool) error {
	th.resizeEvents(len(triggers))
	for i, trigger := range triggers {
		a := &th.events[i]
		err := a.setTrigger(th.tid, trigger, randomize)
		if a.event != nil {
			t.eventFDs[a.event.FD()] = true
		}
		if err != nil && !errors.Is(err, unix.ESRCH) {
			t.disarmTriggers()
			return fmt.Errorf("%w: %w", ErrNoWatchpoints, err)
		}
	}
	return nil
}

func (t *Tracer) disarmTriggers() {
	t.watchedTriggers, t.pendingHits = nil, nil
	for _, th := range t.threads {
		th.resizeEvents(0)
	}
}

// resizeEvents closes or appends events until len(th.events) is n, and discards a deferred hit.
func (th *thread) resizeEvents(n int) {
	th.pendingStore.breakpoint.close()
	for i := n; i < len(th.events); i++ {
		th.events[i].close()
	}
	th.events = append(th.events, make([]triggerEvent, n)...)[:n]
}

func (a *triggerEvent) setTrigger(tid int, trigger Trigger, randomize bool) error {
	// An open watchpoint would keep its old period until the next overflow.
	if a.Kind != trigger.Kind || a.Addr != trigger.Addr || a.Addr != 0 && a.Period != trigger.Period {
		a.close()
	}
	before := a.Trigger
	a.Trigger = trigger
	if a.event == nil {
		return a.open(tid, randomize)
	}
	var err error
	if a.Period != before.Period {
		a.inFirstPeriod, err = false, a.event.SetPeriod(a.Period)
	}
	if a.Off != before.Off && err == nil {
		err = a.event.SetEnabled(!a.Off)
	}
	return err
}

func (a *triggerEvent) open(tid int, randomize bool) (err error) {
	if a.Off || a.Kind == OnKernelSignal {
		return nil
	}
	attr := perf.NewWatchpointAttr(a.Addr, a.Period)
	if a.Kind == OnExecute {
		attr = perf.NewExecuteAttr(a.Addr)
	} else if a.Addr == 0 {
		attr = perf.NewClockAttr(a.Period)
		if a.inFirstPeriod = randomize; randomize {
			attr.Sample = 1 + rand.Uint64N(attr.Sample)
		}
	}
	if a.event, err = perf.Open(attr, tid); err != nil {
		return err
	}
	return a.event.SetOverflowSignal(unix.SIGURG)
}

func (a *triggerEvent) close() {
	if a.event != nil {
		_ = a.event.Close() // the descriptor is released even on error
	}
	*a = triggerEvent{}
}

// queueHit reports whether the signal described by info is a hit, and if so appends it
// to pendingHits.
func (t *Tracer) queueHit(th *thread, info *pollInfo) bool {
	isAfterStore := th.pendingStore.breakpoint.hasRaised(info)
	i := th.pendingStore.triggerIndex
	if isAfterStore {
		th.pendingStore.breakpoint.close()
	} else if i = slices.IndexFunc(th.events, func(a triggerEvent) bool { return a.hasRaised(info) }); i < 0 {
		return false
	}
	a := &th.events[i]
	if a.inFirstPeriod {
		a.inFirstPeriod = a.event.SetPeriod(a.Period) != nil
	}
	if arch.Host.TrapsBeforeStore && !isAfterStore && a.Kind == OnWriteOrClock && a.Addr != 0 && t.deferHit(th, i) {
		return false
	}
	if a.Mask != 0 && !t.hasChanged(a.Trigger) {
		return false
	}
	registers, err := readRegisters(th.tid)
	if err != nil {
		return false
	}
	t.pendingHits = append(t.pendingHits, Hit{
		TID: th.tid, Trigger: i,
		FrameRegisters: arch.Host.StatusRegisters.GetFrameRegisters(registers), Result: registers[arch.Host.ResultRegister],
	})
	return true
}

// hasRaised reports whether a is the source of the signal described by info.
func (a *triggerEvent) hasRaised(info *pollInfo) bool {
	if info.code == codeKernel {
		return a.Kind == OnKernelSignal
	}
	return info.code == codePollIn && a.event != nil && a.event.FD() == int(info.fd)
}

// deferHit sets a breakpoint after the store at which a watchpoint has stopped th, and
// reports whether it did. A single step by the tracer would end in a SIGTRAP, which is
// fatal if the tracer is killed meanwhile.
func (t *Tracer) deferHit(th *thread, triggerIndex int) bool {
	registers, err := readRegisters(th.tid)
	if err != nil {
		return false
	}
	end := t.findPendingStoreEnd(registers)
	if end == 0 {
		return false
	}
	th.pendingStore.triggerIndex = triggerIndex
	breakpoint := &th.pendingStore.breakpoint
	if breakpoint.setTrigger(th.tid, Trigger{Kind: OnExecute, Addr: end}, fullFirstPeriod) != nil {
		breakpoint.close()
		return false
	}
	t.eventFDs[breakpoint.event.FD()] = true
	return true
}

// PopHit removes and returns the oldest pending hit. Its thread stays suspended
// until [Tracer.Resume].
func (t *Tracer) PopHit() (hit Hit, ok bool) {
	if len(t.pendingHits) == 0 {
		return Hit{}, false
	}
	hit, t.pendingHits = t.pendingHits[0], t.pendingHits[1:]
	hit.ThreadSetup, t.threadSetup = t.threadSetup, ThreadSetup{}
	return hit, true
}

func (t *Tracer) hasPendingHit(tid int) bool {
	return slices.ContainsFunc(t.pendingHits, func(h Hit) bool { return h.TID == tid })
}

// hasPendingSignal reports whether a thread has a pending, unblocked SIGURG.
func (t *Tracer) hasPendingSignal() bool {
	for tid := range t.threads {
		if status := t.readThreadStatus(tid); hasSignal(status, "SigPnd", unix.SIGURG) && !hasSignal(status, "SigBlk", unix.SIGURG) {
			return true
		}
	}
	return false
}
