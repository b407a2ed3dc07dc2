package profile

import (
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/vm"
	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
)

const (
	// The clock trigger is followed by the watchpoint of the pendingObject, and then by
	// those of the pools.
	triggerObject    = triggerClock + 1
	triggerFirstPool = triggerObject + 1
	// maxSamplesPerRefill limits the work that a very small interval causes.
	maxSamplesPerRefill = 64
)

// An allocSampler sets a watchpoint on each pool's using_page variable, and stops a
// thread at a subset of the writes that switch to another page. The object that
// triggers such a refill is an unbiased sample of all allocations, so the slots
// then allocated from the page are attributed to its stack. A [pacer] selects the
// refills that stop the thread and sets their weights. A [pendingObject] adds the class.
type allocSampler struct {
	*target
	usingPages []proc.Address
	// sharedRegister is the index of the last pool watchpoint, which is multiplexed among
	// the pools without a dedicated one.
	sharedRegister int
	classes        *vm.ClassResolver
	// threadTemplate is the watch state of a thread until its first stop.
	threads        map[int]*allocThread
	threadTemplate allocThread
	utilization    []slotUtilization
	// postWritePCs is the set of instructions that follow a watched write. A tick
	// during a trap is deferred to such an instruction, and is dropped like a tick in
	// kernel mode.
	postWritePCs map[proc.Address]bool
	// unsampledBytes is the estimate of allocated bytes not yet attributed to a sample.
	unsampledBytes float64
	pageBody       proc.Struct
	counter        *allocCounter
}

type allocThread struct {
	tickInterval
	pools []poolWatch
	// sharedPool is the pool currently assigned to sharedRegister.
	sharedPool int
	// lastTimes are the scheduler times at the thread's last tick.
	lastTimes schedTimes
	object    pendingObject
}

// A poolWatch tracks one thread's refills of one pool.
type poolWatch struct {
	// writesUntilSample counts down to the next sample. That sample represents a block
	// of blockSize writes, of which writesAfterSample follow it.
	writesUntilSample, blockSize, writesAfterSample uint64
	// While page is nonzero, the refill is pending: the next write determines its
	// weight.
	refill
}

type refill struct {
	pendingSample
	page proc.Address
	// freeSlots is the page's free slot count at the refill. scale is the number of
	// refills that the sampled refill represents.
	freeSlots, scale float64
	cycle            int64
}

// A slotUtilization counts the free slots of a pool's recent pages (freeSlots) and
// the subset that was then allocated (usedSlots). Each collection reclaims the
// current page, so a rarely used pool has low utilization.
type slotUtilization struct {
	freeSlots, usedSlots float64
	// idle is true if only writes by the collector have been observed.
	idle bool
}

func (y slotUtilization) usedFraction() float64 { return (y.usedSlots + 1) / (y.freeSlots + 2) }

func (t *target) armAlloc() (sampler, error) {
	usingPages, err := t.vm.FindUsingPageAddresses()
	if err != nil {
		return nil, err
	}
	a := &allocSampler{
		sharedRegister: min(len(usingPages), tracer.MaxWatchpoints-1-t.busyRegisterCount) - 1, classes: t.vm.NewClassResolver(),
		target: t, usingPages: usingPages, threads: map[int]*allocThread{}, utilization: make([]slotUtilization, len(usingPages)),
		postWritePCs:   map[proc.Address]bool{},
		unsampledBytes: rand.Float64() * float64(t.options.Interval), pageBody: make(proc.Struct, t.ruby.Layout.Page.BodySize),
	}
	a.threadTemplate = allocThread{
		tickInterval: firstInterval, pools: slices.Repeat([]poolWatch{{writesUntilSample: 1, blockSize: 1}}, len(usingPages)),
		sharedPool: a.sharedRegister + rand.N(a.sharedPoolCount()),
	}
	if err = t.startTracer(a.buildTriggers(&a.threadTemplate)...); a.releaseRegister(err) {
		return t.armAlloc()
	}
	t.pacer.isMultiplexed.Store(a.sharedPoolCount() > 1)
	a.counter = newAllocCounter(t)
	return a.run, err
}

// releaseRegister reports whether err may be caused by another user of the debug
// registers, such as --pauses, and sampling can be restarted with one register less.
func (a *allocSampler) releaseRegister(err error) bool {
	if !errors.Is(err, tracer.ErrNoWatchpoints) || a.sharedRegister == 0 {
		return false
	}
	a.busyRegisterCount++
	return true
}

func (a *allocSampler) sharedPoolCount() int { return max(1, len(a.usingPages)-a.sharedRegister) }

func (a *allocSampler) run(ctx context.Context) error {
	var counting sync.WaitGroup
	defer counting.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	counting.Go(func() { a.counter.run(ctx) })
	defer a.removeExitedThreads(nil)
	defer a.readFirstClasses(false)
	resumeTime := time.Now()
	err := a.forEachHit(ctx, func(hit tracer.Hit) (err error) {
		stopTime, isTick := time.Now(), hit.Trigger == triggerClock
		a.pacer.recordThreadSetup(hit.ThreadSetup)
		t, known := a.threads[hit.TID]
		if !known {
			t = a.registerThread(hit)
		}
		if isTick || !known {
			a.recordSchedTimes(hit.TID, t)
		}
		switch hit.Trigger {
		case triggerClock:
			// The tick may precede the allocation of the first object.
			if a.readFirstClasses(false); t.object.firstClassName != "" {
				a.finishFirstObject(t)
			}
			if known && !a.postWritePCs[hit.PC] {
				a.handleTick(t, stopTime.Sub(resumeTime))
			}
		case triggerObject:
			a.postWritePCs[hit.PC] = true
			err = a.handleObjectWrite(hit.TID, t)
		default:
			a.postWritePCs[hit.PC] = true
			err = a.handleWrite(hit.TID, t, a.getPoolIndex(t, hit.Trigger))
		}
		a.tracer.UpdateTriggers(a.buildTriggers(t))
		resumeTime = time.Now()
		if a.tracer.IsHitThreadSuspended() { // Otherwise gcview was suspended, and the tracer has already resumed the thread.
			a.pacer.recordStop(resumeTime.Sub(stopTime), isTick || !known && t.kind == intervalGap)
		}
		return err
	})
	if a.releaseRegister(err) {
		return errRestart
	}
	return err
}

// registerThread creates the pacing state of a thread at its first write or tick.
func (a *allocSampler) registerThread(hit tracer.Hit) *allocThread {
	if len(a.threads)%256 == 255 {
		liveTIDs, _ := proc.ListThreads(a.ruby.PID) // An exited process has no threads.
		a.removeExitedThreads(liveTIDs)
	}
	t := new(a.threadTemplate)
	t.tickInterval, t.pools = a.pacer.selectInitialInterval(), slices.Clone(t.pools)
	if hit.Trigger == triggerClock || a.getPoolIndex(t, hit.Trigger) != t.sharedPool {
		t.sharedPool = a.sharedRegister + rand.N(a.sharedPoolCount())
	}
	for pool := range t.pools {
		if hit.Trigger == triggerClock || pool != a.getPoolIndex(t, hit.Trigger) {
			a.scheduleSample(pool, &t.pools[pool], 0)
		}
	}
	a.threads[hit.TID] = t
	return t
}

// scheduleSample selects the next sample uniformly from a block of writes that
// starts after skip writes. A fixed stride could alias with periodic behaviour of
// the program.
func (a *allocSampler) scheduleSample(pool int, watch *poolWatch, skip uint64) {
	watch.blockSize = a.pacer.samplingPeriod()
	if a.utilization[pool].idle { // Leave more of the budget to the other pools.
		watch.blockSize *= 8
	}
	watch.writesAfterSample = rand.N(watch.blockSize)
	watch.writesUntilSample = skip + watch.blockSize - watch.writesAfterSample
}

// recordSchedTimes reports the thread's run time and queue time since its last tick
// to the pacer.
func (a *allocSampler) recordSchedTimes(tid int, t *allocThread) {
	text, _ := os.ReadFile(taskFilePath(a.ruby.PID, tid, "schedstat")) // Without schedstat, the pacer uses the tick intervals.
	now := parseSchedstat(text)
	if t.lastTimes.runTime != 0 && now.runTime >= t.lastTimes.runTime {
		a.pacer.recordSchedTimes(schedTimes{runTime: now.runTime - t.lastTimes.runTime, queueTime: now.queueTime - t.lastTimes.queueTime})
	}
	t.lastTimes = now
}

// removeExitedThreads removes the threads that are not in liveTIDs, and finishes
// their pending refills.
func (a *allocSampler) removeExitedThreads(liveTIDs []int) {
	maps.DeleteFunc(a.threads, func(tid int, t *allocThread) bool {
		if slices.Contains(liveTIDs, tid) {
			return false
		}
		a.finishFirstObject(t)
		for pool := range t.pools {
			a.finishRefill(pool, &t.pools[pool].refill, false)
		}
		return true
	})
}

// getPoolIndex returns the pool that t watches with the trigger at the given index.
func (a *allocSampler) getPoolIndex(t *allocThread, trigger int) int {
	if register := trigger - triggerFirstPool; register != a.sharedRegister {
		return register
	}
	return t.sharedPool
}

func (a *allocSampler) buildTriggers(t *allocThread) []tracer.Trigger {
	triggers := []tracer.Trigger{
		triggerClock:  {Period: uint64(t.remainingTime())},
		triggerObject: {Addr: t.object.watchedWord, Period: 1, Off: t.object.watchedWord == 0},
	}
	for range a.sharedRegister + 1 {
		pool := a.getPoolIndex(t, len(triggers))
		trigger := tracer.Trigger{Addr: a.usingPages[pool]}
		switch watch := &t.pools[pool]; {
		case watch.page != 0:
			trigger.Period = 1
		case t.kind == intervalWindow:
			trigger.Period = watch.writesUntilSample
		default:
			trigger.Off = true
		}
		triggers = append(triggers, trigger)
	}
	return triggers
}

// handleTick starts the next tickInterval of t.
func (a *allocSampler) handleTick(t *allocThread, waitTime time.Duration) {
	wasOpen := t.kind == intervalWindow
	if a.pacer.advanceInterval(&t.tickInterval, waitTime); t.kind != intervalWindow {
		return
	}
	t.sharedPool = a.sharedRegister + (t.sharedPool-a.sharedRegister+1)%a.sharedPoolCount()
	for pool := range t.pools {
		if !wasOpen || pool == t.sharedPool {
			a.scheduleSample(pool, &t.pools[pool], 0)
		}
	}
}

// handleWrite handles a write to a pool's using_page: a new page, or NULL when the
// collector reclaims the page.
func (a *allocSampler) handleWrite(tid int, t *allocThread, pool int) error {
	page, err := proc.ReadPointer(a.ruby, a.usingPages[pool])
	if err != nil {
		return err
	}
	a.readFirstClasses(page == 0)
	a.finishFirstObject(t)
	watch := &t.pools[pool]
	hadPendingRefill := watch.page != 0
	a.finishRefill(pool, &watch.refill, page == 0)
	if t.kind != intervalWindow {
		return nil
	}
	if watch.writesUntilSample--; hadPendingRefill && watch.writesUntilSample > 0 {
		return nil
	}
	scale := t.scale * float64(watch.blockSize)
	if pool >= a.sharedRegister {
		scale *= float64(a.sharedPoolCount())
	}
	a.pacer.recordSample(watch.blockSize)
	a.utilization[pool].idle = page == 0 && a.utilization[pool].freeSlots == 0
	if a.scheduleSample(pool, watch, watch.writesAfterSample); page == 0 {
		return nil
	}

	free, freelist, err := a.ruby.ReadFreelist(page, pool, maxSampledSlots, a.pageBody)
	if err != nil {
		return err
	}
	thread, err := a.walkHitThread(tid)
	if err != nil {
		return err
	}
	a.saveSample(&watch.pendingSample, thread)
	watch.page, watch.freeSlots, watch.scale, watch.cycle = page, float64(free), scale, a.stack.Collector.GCCount
	t.object = selectObject(pool, freelist)
	// Measuring the page's final usage needs another stop, which is usually skipped for
	// a pool with high utilization.
	if fraction := a.utilization[pool].usedFraction(); fraction > 0.9 && rand.N(16) > 0 {
		watch.page, t.object.estimatedSlots = 0, fraction*watch.freeSlots
	}
	if len(freelist) == 0 {
		a.finishObject(t, unknownClassName)
	}
	return nil
}

// finishRefill emits r, if it is pending, weighted by the slots allocated from its
// page. reclaimed is true if the collector has just reclaimed the page.
func (a *allocSampler) finishRefill(pool int, r *refill, reclaimed bool) {
	if r.page == 0 {
		return
	}
	y := &a.utilization[pool]
	gcState, err := a.ruby.ReadGCState()
	swept := gcState.GCCount > r.cycle+1 || gcState.GCCount > r.cycle && !reclaimed
	var remainingSlots int
	if err == nil && !swept {
		remainingSlots, _, err = a.ruby.ReadFreelist(r.page, pool, 0, a.pageBody)
	}
	if err != nil || swept { // The page's final usage is unknown, so estimate it.
		a.emitSamples(pool, r, y.usedFraction()*r.freeSlots)
		return
	}
	const decayFactor = 0.9
	used := max(0, r.freeSlots-float64(remainingSlots))
	y.freeSlots, y.usedSlots = decayFactor*y.freeSlots+r.freeSlots, decayFactor*y.usedSlots+used
	a.emitSamples(pool, r, used)
}

// emitSamples records r as one sample or, if Interval is set, as one sample per
// Interval bytes accumulated.
func (a *allocSampler) emitSamples(pool int, r *refill, slots float64) {
	r.page = 0
	bytes, samples := slots*r.scale*float64(layout.SlotSize(pool)), 1.0
	if interval := float64(a.options.Interval); interval > 0 {
		a.unsampledBytes += bytes
		due := math.Floor(a.unsampledBytes / interval)
		bytes, samples = due*interval, min(due, maxSamplesPerRefill)
		a.unsampledBytes -= bytes
	}
	for range int(samples) {
		a.allocTotals.addEstimate(a.addToTrace(r.pendingSample, int64(bytes/samples)), pool, bytes/samples)
	}
}
