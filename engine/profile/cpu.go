package profile

import (
	"context"
	"math/rand/v2"
	"sync"

	"golang.org/x/sync/errgroup"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
	"gcview/engine/profile/native"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
)

// A cpuSampler stops a thread at ticks of the thread's CPU clock. Without the stop,
// the Ruby stack would be read later than the registers, when a GC step may have
// finished and other code is running.
type cpuSampler struct {
	*target
	stackBuffer proc.Struct
	backlog     chan rawSample
}

func (t *target) armCPU() (sampler, error) {
	u := &unwinder{Session: t.Session, space: native.NewAddressSpace(t.ruby.Process)}
	hasSymbols := u.space.PreloadLibrary(t.ruby.Image.Mapping)
	c := &cpuSampler{target: t, stackBuffer: make(proc.Struct, maxStackCopySize), backlog: make(chan rawSample, maxBacklog)}
	samplers, err := c.armSamplers()
	if err != nil {
		return nil, err
	}
	if samplers == nil {
		return t.armTimer(stacks.ITimer)
	}
	if !hasSymbols {
		t.addNote("This Ruby is stripped: install its debug symbols to name its C functions, or rank Ruby methods with itimer.")
	}
	return func(ctx context.Context) error {
		var unwinding sync.WaitGroup
		defer unwinding.Wait()
		defer close(c.backlog)
		unwinding.Go(func() {
			for sample := range c.backlog {
				u.addSample(u.unwindSample(sample), u.options.Interval)
			}
		})
		group, ctx := errgroup.WithContext(ctx)
		for _, sample := range samplers {
			group.Go(func() error { return sample(ctx) })
		}
		return group.Wait()
	}, nil
}

// armSamplers returns a sampler for each of user mode and kernel mode that is
// requested and permitted, or nil if the event must fall back to itimer.
func (c *cpuSampler) armSamplers() ([]sampler, error) {
	if c.options.Ring == options.RingKernel {
		kernel, err := c.armKernel()
		return []sampler{kernel}, err
	}
	if err := c.startTracer(c.newClockTrigger()); isProcessExit(err) {
		return nil, err
	} else if err != nil {
		c.addNote("The cpu event fell back to itimer, which has no native frames: " + err.Error() + ".")
		c.mu.Lock()
		defer c.mu.Unlock()
		c.builder.Event = stacks.ITimer
		return nil, nil
	}
	samplers := []sampler{func(ctx context.Context) error { return c.forEachHit(ctx, c.handleTick) }}
	if c.options.Ring == options.RingUser {
		return samplers, nil
	}
	kernel, err := c.armKernel()
	if err != nil {
		c.addNote("Time in the kernel is left out: " + err.Error() + ".")
		return samplers, nil
	}
	return append(samplers, kernel), nil
}

// newClockTrigger returns a clock trigger with a jittered interval, to avoid
// aliasing with periodic behaviour of the program.
func (c *cpuSampler) newClockTrigger() tracer.Trigger {
	interval := uint64(c.options.Interval)
	return tracer.Trigger{Period: interval - interval/8 + rand.Uint64N(interval/4)}
}

func (c *cpuSampler) handleTick(hit tracer.Hit) error {
	c.tracer.UpdateTriggers([]tracer.Trigger{c.newClockTrigger()})
	thread, err := c.walkHitThread(hit.TID)
	if err != nil {
		return err
	}
	stack := c.copyMachineStack(hit.SP, c.stackBuffer)
	c.submitSample(rawSample{thread: thread, user: hit.FrameRegisters, stack: stack})
	return nil
}

// submitSample queues sample for the unwinder, with the most recently walked Ruby
// stack.
func (c *cpuSampler) submitSample(sample rawSample) {
	select {
	case c.backlog <- c.cloneSample(sample):
	default:
		c.countDroppedSamples(reasonSamplerLate, 1)
	}
}
