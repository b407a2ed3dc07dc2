package profile

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"gcview/engine/proc"
	"gcview/engine/proc/mallocprobe"
	"gcview/engine/proc/ptrace"
	"gcview/engine/proc/tracer"
	"gcview/engine/profile/liveblocks"
	"gcview/engine/profile/native"
	"gcview/engine/task"
)

const (
	// The adaptive sampling interval starts at initialMallocInterval. Both are in bytes.
	initialMallocInterval = 64 << 10
	minMallocInterval     = 1 << 10
	// mallocStopBudget is the fraction of wall-clock time for which samples may stop threads.
	mallocStopBudget = 0.15
	// mallocPollInterval is the time between two adjustments of the sampling interval.
	mallocPollInterval = 100 * time.Millisecond
	// maxEntryFrameSize is the stack space, in bytes, that an allocator function can have
	// used when the signal from its entry is delivered.
	maxEntryFrameSize = 1 << 10
)

// The indexes of the malloc event's triggers.
const (
	triggerEntry = iota
	triggerReturn
)

// A mallocSampler stops a thread twice for each call that [mallocprobe.Probes] selects:
// at the entry, to set a breakpoint at the return address, and there, to read the
// block's address and the stacks.
type mallocSampler struct {
	*target
	stackBuffer proc.Struct
	backlog     chan mallocSample
	// calls contains, by thread id, the sampled calls that have not returned.
	calls map[int]openCall
}

// An openCall is a sampled call, and the PC and the SP of its thread once it has returned.
type openCall struct {
	mallocprobe.Call
	returnPC, returnSP proc.Address
}

// A mallocSample is a block whose native frames have not been unwound.
type mallocSample struct {
	rawSample
	block *liveblocks.Block
}

func (t *target) armMalloc() (_ sampler, err error) {
	isRestart := t.malloc != nil
	if !isRestart { // The probes outlive the tracer, so that no free is missed during a gap.
		if t.malloc, err = t.newMallocTracker(); err != nil {
			return nil, err
		}
	}
	// A breakpoint that is never executed verifies that a debug register is available.
	triggers := buildMallocTriggers(t.ruby.Image.Mapping.Start, true)
	if err := t.startTracer(triggers...); err != nil {
		return nil, err
	}
	if err := t.tracer.Watch(buildMallocTriggers(0, false)); err != nil {
		return nil, err
	}
	if !isRestart && !t.isDryRun {
		if err := t.malloc.probes.Attach(); err != nil {
			return nil, err
		}
	}
	m := &mallocSampler{target: t, stackBuffer: make(proc.Struct, maxStackCopySize), backlog: make(chan mallocSample, maxBacklog), calls: map[int]openCall{}}
	return m.run, t.malloc.probes.SetInterval(t.malloc.interval)
}

func buildMallocTriggers(returnAddress proc.Address, isInCall bool) []tracer.Trigger {
	return []tracer.Trigger{
		triggerEntry:  {Kind: ptrace.OnKernelSignal},
		triggerReturn: {Kind: ptrace.OnExecute, Addr: returnAddress, Off: !isInCall},
	}
}

func (m *mallocSampler) run(ctx context.Context) error {
	var unwinding sync.WaitGroup
	scanner := ownerScanner{m.target, m.vm.NewDecoder()}
	defer scanner.scanHeap(context.WithoutCancel(ctx))
	defer unwinding.Wait()
	defer close(m.backlog)
	unwinding.Go(m.unwindSamples)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return m.forEachHit(ctx, m.handleHit) })
	group.Go(func() error { return m.pollProbes(ctx) })
	group.Go(func() error { return scanner.run(ctx) })
	return group.Wait()
}

// pollProbes updates the tracker, and adapts the interval unless the user has set it. It
// stops sampling when ctx is done.
func (m *mallocSampler) pollProbes(ctx context.Context) error {
	defer m.malloc.probes.SetInterval(0) //nolint:errcheck // Without a tracer, the process ignores the signals anyway.
	for lastStopTime := m.malloc.update(m.ruby); ; {
		start := time.Now()
		if err := task.Sleep(ctx, mallocPollInterval); err != nil {
			return err
		}
		stopTime := m.malloc.update(m.ruby)
		fraction := float64(stopTime-lastStopTime) / float64(time.Since(start))
		if lastStopTime = stopTime; m.options.Interval > 0 {
			continue
		}
		factor := min(max(fraction/mallocStopBudget, 0.5), 4)
		m.malloc.interval = min(max(int64(float64(m.malloc.interval)*factor), minMallocInterval), mallocprobe.MaxInterval)
		if err := m.malloc.probes.SetInterval(m.malloc.interval); err != nil {
			return err
		}
	}
}

func (m *mallocSampler) handleHit(hit tracer.Hit) error {
	call, isSampled := m.malloc.probes.ReadCall(hit.TID)
	enteredCall, hasEntered := m.calls[hit.TID]
	delete(m.calls, hit.TID)
	if hit.Trigger == triggerReturn {
		m.tracer.UpdateTriggers(buildMallocTriggers(hit.PC, false))
		switch {
		case !isSampled || !hasEntered || call != enteredCall.Call:
			// The allocator has called another probed function, which replaces the call.
		case hit.PC != enteredCall.returnPC:
			m.countDroppedSamples(reasonSamplerLate, 1) // On arm64, the signal can arrive after the result was overwritten.
		case hit.SP == enteredCall.returnSP:
			return m.handleReturn(hit, call)
		}
		return nil
	}
	// A thread that blocked the signal receives it after the call has returned.
	if !isSampled || !m.malloc.text.Contains(hit.PC) || hit.SP > call.SP || call.SP-hit.SP > maxEntryFrameSize {
		return nil
	}
	returnPC, returnSP, err := call.ReadReturnState(m.ruby)
	if err != nil {
		return err
	}
	m.calls[hit.TID] = openCall{call, returnPC, returnSP}
	m.malloc.recordEntry()
	m.tracer.UpdateTriggers(buildMallocTriggers(returnPC, true))
	return nil
}

func (m *mallocSampler) handleReturn(hit tracer.Hit, call mallocprobe.Call) (err error) {
	defer m.malloc.recordStopTime(call)
	address := proc.Address(hit.Result)
	if call.Result != 0 {
		if errno := uint32(hit.Result); errno != 0 {
			return nil
		}
		address, err = proc.ReadPointer(m.ruby, call.Result)
	}
	if address == 0 || err != nil {
		return err
	}
	thread, err := m.walkHitThread(hit.TID)
	if err != nil {
		return err
	}
	// PC-1 is in the call instruction, which may be the last of its function.
	sample := m.cloneSample(rawSample{thread: thread, user: native.Registers{PC: hit.PC - 1, SP: hit.SP, BP: hit.BP}, stack: m.copyMachineStack(hit.SP, m.stackBuffer)})
	block := &liveblocks.Block{Address: address, Weight: call.Weight(), Time: sample.timestamp, Thread: thread}
	if err := m.malloc.addBlock(m.ruby, block); err != nil {
		return err
	}
	if !m.tracer.IsHitThreadSuspended() { // The thread may have freed the block before it was tracked.
		m.malloc.discardBlock(block)
		return nil
	}
	select {
	case m.backlog <- mallocSample{sample, block}:
	default:
		m.malloc.discardBlock(block)
		m.countDroppedSamples(reasonSamplerLate, 1)
	}
	return nil
}

// unwindSamples completes the stacks of the backlog until it is closed.
func (m *mallocSampler) unwindSamples() {
	u := &unwinder{Session: m.Session, space: native.NewAddressSpace(m.ruby.Process)}
	for sample := range m.backlog {
		stack := slices.Clone(u.unwindSample(sample.rawSample).stack)
		// An allocation site consists of the native frames and the innermost Ruby frame.
		m.malloc.setStack(sample.block, stack, len(u.leafFrames)+1)
	}
}
