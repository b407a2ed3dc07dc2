package profile

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"gcview/engine/cruby"
	"gcview/engine/cruby/vm"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
	"gcview/engine/profile/stacks"
	"gcview/engine/task"
)

// startupBackoff is the retry policy while a Ruby initialises its threads.
var startupBackoff = task.Backoff{Delay: 2 * time.Millisecond, Timeout: 2 * time.Second, MinAttempts: 20}

// maxTracerStartCount limits the attempts to start a tracer, each of which fails if
// gcview is suspended for longer than the tracer's lease.
const maxTracerStartCount = 3

// The reasons for dropped samples.
const (
	reasonTornStack      = "stack changed while read"
	reasonTornThreadList = "threads changed while read"
	reasonSamplerLate    = "sampler ran late"
	reasonBufferFull     = "perf buffer full"
	reasonSamplingGap    = "in a sampling gap"
)

// A target is one Ruby that a session samples.
type target struct {
	sampleBuilder
	ruby *live.Ruby
	vm   *vm.VM
	// walkBuffer is reused by each stack walk.
	walkBuffer vm.Stack
	sample     sampler
	// tracer is nil unless the sampler stops threads.
	tracer *tracer.Tracer
	// malloc is nil except for the malloc event.
	malloc *mallocTracker
	// busyRegisterCount is the number of debug registers that were found to be in use.
	busyRegisterCount int

	// readMu guards vm and the sampleBuilder, which the two cpu samplers share.
	readMu sync.Mutex
}

// attachTarget takes ownership of ruby and arms a sampler for it. On error it
// closes ruby.
func (s *Session) attachTarget(ctx context.Context, ruby *live.Ruby) (*target, error) {
	t := &target{Session: s, ruby: ruby}
	err := task.Retry(ctx, startupBackoff, func() (_ bool, err error) {
		t.vm, err = ruby.OpenVM()
		return errors.Is(err, cruby.ErrUnsupported), err
	})
	if err == nil {
		err = t.armSampler()
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// errRestart is returned by a sampler that must be armed again.
var errRestart = errors.New("the sampler must be restarted")

// sampleUntilExit runs the sampler and restarts it whenever the tracer detaches, as
// it does while gcview is suspended. It closes t.
func (t *target) sampleUntilExit(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	defer t.close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	workers.Go(func() { t.watchChildren(ctx) })
	for {
		err := t.sample(ctx)
		if ctx.Err() != nil {
			return err
		}
		isDetached := errors.Is(err, tracer.ErrDetached)
		if !isDetached && !errors.Is(err, errRestart) {
			return cmp.Or(t.detectExit(), err)
		}
		if isDetached && !t.gaps.hasJustResumed() { // Otherwise t.gaps adds a note with the gap's duration.
			t.addNote("Sampling has a gap: " + err.Error() + ".")
		}
		t.closeTracer()
		if err := t.armSampler(); err != nil {
			return err
		}
	}
}

// triggerClock is the index of the clock trigger in the trigger list of a sampler that has one.
const triggerClock = 0

// startTracer attaches to the process and sets triggers, each of which stops a
// thread.
func (t *target) startTracer(triggers ...tracer.Trigger) (err error) {
	for range maxTracerStartCount {
		if t.tracer, err = tracer.Start(t.ruby.PID); err == nil {
			err = t.tracer.Watch(triggers)
		}
		// The tracer does not report an exec that preceded its start.
		if err = cmp.Or(t.detectExit(), err); err != nil {
			t.closeTracer()
		}
		if !errors.Is(err, tracer.ErrDetached) {
			break
		}
	}
	return err
}

// detectExit returns [proc.ErrExited] if the process has exited or called exec, and
// otherwise nil. Either event can make any other operation fail with an unrelated error.
func (t *target) detectExit() error {
	if _, err := t.ruby.ReadGCState(); errors.Is(err, proc.ErrExited) {
		return err
	}
	return nil
}

func (t *target) closeTracer() {
	if t.tracer != nil {
		t.tracer.Close()
		t.tracer = nil
	}
}

func (t *target) close() {
	if t.closeTracer(); t.malloc != nil {
		t.closeMallocTracker()
	}
	_ = t.ruby.Close() // The process was opened read-only.
}

// forEachHit calls handle, with readMu locked, for each thread that a trigger
// stops. The thread stays suspended until handle returns.
func (t *target) forEachHit(ctx context.Context, handle func(tracer.Hit) error) error {
	for {
		hit, err := t.tracer.Next(ctx)
		if err == nil && t.tracer.IsHitThreadSuspended() { // Otherwise the next call to tracer.Next returns the error.
			err = t.runLocked(func() error { return handle(hit) })
		}
		if err != nil {
			return err
		}
	}
}

// runLocked calls takeSample with readMu locked. A torn stack counts as a dropped
// sample, not as an error.
func (t *target) runLocked(takeSample func() error) error {
	t.readMu.Lock()
	err := takeSample()
	t.readMu.Unlock() // A suspended thread may be waiting for readMu, so mu is locked only afterwards.
	if errors.Is(err, vm.ErrTorn) {
		t.countDroppedSamples(reasonTornStack, 1)
		return nil
	}
	if errors.Is(err, errStaleHit) {
		return nil
	}
	return err
}

// errStaleHit indicates that the thread of a hit was resumed before its state was
// read.
var errStaleHit = errors.New("the thread of the hit is no longer suspended")

// walkHitThread calls walkNativeThread for tid, the thread of the last hit. It
// returns errStaleHit if that thread is no longer suspended.
func (t *target) walkHitThread(tid int) (stacks.Thread, error) {
	thread, err := t.walkNativeThread(tid)
	if !t.tracer.IsHitThreadSuspended() {
		return thread, errStaleHit
	}
	return thread, err
}

// walkStack starts a new sample with the Ruby stack of thread.
func (t *target) walkStack(thread vm.Thread) error {
	t.leafFrames = t.leafFrames[:0]
	err := t.vm.WalkStack(thread, t.options.Depth, &t.walkBuffer)
	t.stack.copyFrom(&t.walkBuffer)
	return err
}

// walkNativeThread is like walkStack for native thread tid, which need not be a
// Ruby thread.
func (t *target) walkNativeThread(tid int) (stacks.Thread, error) {
	thread, err := t.vm.FindThread(tid)
	if errors.Is(err, vm.ErrNoThread) {
		t.stack, t.leafFrames = rubyStack{Frames: t.stack.Frames[:0]}, t.leafFrames[:0]
		return stacks.Thread{ID: tid}, nil
	} else if err != nil {
		return stacks.Thread{}, err
	}
	return stacks.Thread(thread.Identity), t.walkStack(thread)
}
