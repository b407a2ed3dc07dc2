package profile

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"gcview/engine/cruby/vm"
	"gcview/engine/profile/stacks"
)

// waitFrames maps a waiting thread's state to the leaf frame that names the lock.
var waitFrames = map[vm.State]stacks.Frame{
	vm.StateWaitingForGVL:   {Kind: stacks.Marker, Name: "[GVL]"},
	vm.StateWaitingForMutex: {Kind: stacks.Marker, Name: "[Mutex]"},
}

// A timerSampler samples threads on its own timer, and requires only read access to
// memory.
type timerSampler struct {
	*target
	event    stacks.Event
	interval time.Duration
	threads  []vm.Thread
	// selectedCount is the number of threads sampled at the last tick, used as the
	// number of samples dropped per missed tick.
	selectedCount int64
	clocks        threadClocks
	// gcTime is Ruby's total GC time in seconds, as read at gcTimeReadAt.
	gcTime       float64
	gcTimeReadAt time.Time
}

func (t *target) armTimer(event stacks.Event) (sampler, error) {
	// A thread that waits for a lock is already blocked.
	if t.options.SyncWalk && event != stacks.Lock {
		if err := t.startTracer(); err != nil {
			return nil, err
		}
	}
	t.walkBuffer.Confirm = t.tracer == nil
	interval := time.Duration(t.options.Interval)
	clocks := threadClocks{pid: t.ruby.PID, interval: interval, addSample: t.addSample, clocks: map[int]*threadClock{}}
	return (&timerSampler{target: t, event: event, interval: interval, clocks: clocks}).run, nil
}

// run samples once per interval, at a random offset, to avoid aliasing with
// periodic behaviour of the program.
func (t *timerSampler) run(ctx context.Context) error {
	defer t.clocks.close()
	wakeup, err := newPreciseTimer(ctx)
	if err != nil {
		return err
	}
	defer wakeup.close()
	defer t.recordGCTime()
	interval := t.interval
	for slot := time.Now(); ; slot = slot.Add(interval) {
		at, err := wakeup.sleepUntil(slot.Add(rand.N(interval)))
		if err == nil {
			err = t.handleTick(at)
		}
		if err != nil {
			return err
		}
		// Ticks delayed by up to maxLag are still taken.
		if missed := (time.Since(slot) - maxLag) / interval; missed > 1 {
			slot = slot.Add(missed * interval)
			t.countDroppedSamples(reasonSamplerLate, int64(missed)*max(t.selectedCount, 1))
		}
	}
}

// maxLag is the maximum tolerated delay of a tick on a loaded machine: a few time
// slices.
const maxLag = 10 * time.Millisecond

func (t *timerSampler) handleTick(at tick) (err error) {
	if t.threads, err = t.vm.ListThreads(t.threads[:0]); errors.Is(err, vm.ErrTorn) {
		t.countDroppedSamples(reasonTornThreadList, 1)
		return nil
	} else if err != nil {
		return err
	}
	defer t.clocks.endTick()
	if time.Since(t.gcTimeReadAt) >= batchCPUTime {
		t.recordGCTime()
	}
	t.selectedCount = 0
	for _, thread := range t.threads {
		if !t.shouldSample(thread, at) {
			continue
		}
		t.selectedCount++
		if err := t.sampleThread(thread); errors.Is(err, vm.ErrTorn) {
			t.countDroppedSamples(reasonTornStack, 1)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// recordGCTime adds the increase in Ruby's GC time since gcTimeReadAt to
// rubyGCTime, unless that interval contains a sampling gap.
func (t *timerSampler) recordGCTime() {
	if t.event != stacks.ITimer {
		return
	}
	readStart := time.Now() // A gap just after the read must also span the next increase.
	total, err := t.ruby.ReadGCTime()
	if err != nil {
		return // The next tick detects process exit.
	}
	if !total.Known {
		t.uncertainty.isGCTimeUnknown.Store(true)
	} else if time.Since(t.gcTimeReadAt) < 2*t.interval+minGap {
		t.uncertainty.rubyGCTime.Add(int64(max(0, convertToDuration(total.Value-t.gcTime))))
	}
	t.gcTime, t.gcTimeReadAt = total.Value, readStart
}

// shouldSample reports whether the event samples thread at this tick.
func (t *timerSampler) shouldSample(thread vm.Thread, at tick) bool {
	switch t.event {
	case stacks.Lock:
		return thread.State == vm.StateWaitingForGVL || thread.State == vm.StateWaitingForMutex
	case stacks.ITimer: // isRunning comes first, because it must also poll sleeping threads.
		return t.clocks.isRunning(thread.ID, at) && (thread.State == vm.StateOwnsGVL || thread.State == vm.StateWithoutGVL)
	default:
		return true
	}
}

func (t *timerSampler) sampleThread(thread vm.Thread) error {
	if err := t.walkStackSuspended(thread); err != nil {
		return err
	}
	// Skip the check for a thread that the tracer suspended, which is always switched
	// out.
	if t.event == stacks.ITimer && t.tracer == nil && !t.clocks.hasStayedOnCPU(thread.ID) {
		return nil
	}
	if wait, ok := waitFrames[thread.State]; ok {
		t.leafFrames = append(t.leafFrames, wait)
	}
	t.addGCFrames()
	if t.uncertainty.timerSampleCount.Add(1); t.stack.Unconfirmed {
		t.uncertainty.unconfirmedStackCount.Add(1)
	}
	if sample := t.internSample(stacks.Thread(thread.Identity)); t.event == stacks.ITimer {
		if t.stack.Collecting && !t.clocks.clocks[thread.ID].onCPU {
			t.uncertainty.offCPUSampleCount.Add(1)
		}
		t.clocks.bufferSample(sample)
	} else {
		t.addSample(sample, t.options.Interval)
	}
	return nil
}

// walkStackSuspended walks the stack of thread, and suspends it for the walk if
// SyncWalk is set. Only the GVL owner can modify its stack.
func (t *timerSampler) walkStackSuspended(thread vm.Thread) error {
	if t.tracer == nil {
		return t.walkStack(thread)
	}
	if thread.State != vm.StateOwnsGVL {
		// The thread may have acquired the GVL since the threads were listed.
		walkErr := t.walkStack(thread)
		if now, err := t.vm.FindThread(thread.ID); err != nil || now.State != vm.StateOwnsGVL {
			return walkErr
		}
	}
	if _, err := t.tracer.Interrupt(thread.ID); err != nil {
		return err
	}
	// The thread may have switched to another fiber before it stopped.
	if stopped, err := t.vm.FindThread(thread.ID); err == nil {
		thread = stopped
	}
	walkErr := t.walkStack(thread)
	if err := t.tracer.Resume(); err != nil {
		return err
	}
	return walkErr
}
