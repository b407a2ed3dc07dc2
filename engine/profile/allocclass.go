package profile

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
	"gcview/engine/profile/stacks"
)

// maxSampledSlots is the number of slots at the head of a page's freelist among which
// the sampled object is chosen. The first slot alone would alias with a periodic
// allocation pattern; 60 is a multiple of most short periods. A larger value makes it
// more likely that another thread allocates the slot.
const maxSampledSlots = 60

// unknownClassName names the class of an object that may have been freed before it
// was read.
const unknownClassName = "[unknown class]"

// A pendingObject is the object that represents a sampled refill. It is not yet
// allocated at the refill, so a watchpoint on its slot stops the thread again, which
// gives the sample's stack and class. If the thread next stops for another reason, the
// sample keeps the refill's stack and has the class of the object that caused the refill.
type pendingObject struct {
	// watchedWord is the address of the watchpoint, or 0 if no object is pending.
	watchedWord proc.Address
	// firstSlot is the head of the freelist, and firstClassName is empty until that
	// slot has been read.
	slot, firstSlot proc.Address
	firstClassName  string
	pool            int
	// estimatedSlots is the estimated usage of the page, or 0 if the usage is measured.
	estimatedSlots float64
}

// selectObject selects a slot of freelist at random, or none if it is empty.
func selectObject(pool int, freelist []proc.Address) pendingObject {
	if len(freelist) == 0 {
		return pendingObject{pool: pool}
	}
	slot := freelist[rand.N(len(freelist))]
	return pendingObject{watchedWord: slot.Add(layout.ObjectClass), slot: slot, firstSlot: freelist[0], pool: pool}
}

// readFirstClasses reads the first object of each pending refill. Any thread's stop
// is used, because a blocked thread may not stop again before the object is freed.
// isReclaiming is true if the collector is stopped at the reclaim of a page.
func (a *allocSampler) readFirstClasses(isReclaiming bool) {
	for _, t := range a.threads {
		if o := &t.object; o.watchedWord != 0 && o.firstClassName == "" {
			lastCycle := t.pools[o.pool].cycle
			if isReclaiming { // A cycle reclaims the allocator's pages before it sweeps any page.
				lastCycle++
			}
			o.firstClassName = a.readClassName(o.firstSlot, lastCycle)
		}
	}
}

// readClassName returns the class of the object at slot. It returns "" if the slot is
// free, or if GC.count exceeds lastCycle, after which the slot may have been reused.
func (a *allocSampler) readClassName(slot proc.Address, lastCycle int64) (name string) {
	// The other fields may be uninitialised.
	o := object.Object{Address: slot, Struct: make(proc.Struct, layout.MinSlotSize)}
	if a.classes.Refresh() == nil && a.ruby.Read(o.Struct[:layout.ObjectBody], slot) == nil {
		name, _ = a.classes.ResolveObject(o)
	}
	if state, err := a.ruby.ReadGCState(); err != nil || state.GCCount > lastCycle {
		return ""
	}
	return name
}

// handleObjectWrite handles a write by thread tid to the slot of t.object.
func (a *allocSampler) handleObjectWrite(tid int, t *allocThread) error {
	o := &t.object
	if o.watchedWord == 0 {
		return nil
	}
	r := &t.pools[o.pool].refill
	name := a.readClassName(o.slot, r.cycle)
	if name == "" && o.watchedWord != o.slot { // The class may be stored before the flags.
		o.watchedWord = o.slot
		return nil
	}
	var err error
	if name != "" {
		var thread stacks.Thread
		if thread, err = a.walkHitThread(tid); err == nil {
			a.saveSample(&r.pendingSample, thread)
			a.finishObject(t, name)
			return nil
		}
	}
	a.readFirstClasses(false)
	a.finishFirstObject(t)
	return err
}

// finishFirstObject completes the sample of t.object, if any, with the object that
// caused the refill.
func (a *allocSampler) finishFirstObject(t *allocThread) {
	if o := &t.object; o.watchedWord != 0 {
		a.finishObject(t, cmp.Or(o.firstClassName, unknownClassName))
	}
}

// finishObject adds className as the leaf frame of the sample of t.object, and emits
// the sample if its weight is known.
func (a *allocSampler) finishObject(t *allocThread, className string) {
	o := &t.object
	r := &t.pools[o.pool].refill
	a.mu.Lock()
	r.stack = slices.Insert(r.stack, 0, a.builder.InternFrame(stacks.Frame{Kind: stacks.Class, Name: className}))
	a.mu.Unlock()
	if o.watchedWord = 0; o.estimatedSlots > 0 {
		a.emitSamples(o.pool, r, o.estimatedSlots)
	}
}
