package live

import (
	"context"
	"reflect"
	"slices"
	"time"

	"gcview/engine/classname"
	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/heapwalk"
	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/cruby/vm"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// maxInspectAttempts is the maximum number of reads of one object of a running process.
const maxInspectAttempts = 4

// minInspectInterval is the minimum time between two inspections of an unchanged slot
// of a running process. Each takes milliseconds, and the driver requests one per frame.
const minInspectInterval = 500 * time.Millisecond

// The values of [snapshot.Object.UnknownCause].
const (
	causeGarbage    = "what garbage references may already be freed"
	causeMoving     = "the heap is being compacted"
	causeChanging   = "it keeps changing; a step suspends the process"
	causeUnreadable = "it is too large, or its mark function cannot be emulated"
)

// An inspector reads single objects and their classes. Its readers are opened on first
// use, so that a process that is only monitored does not pay for them.
type inspector struct {
	// ruby is the process that the other fields describe.
	ruby    *Ruby
	classes *vm.ClassResolver
	objects *heapwalk.ObjectReader

	// lastObject was read from a running process at lastReadTime, when its slot contained
	// lastSlot.
	lastObject   snapshot.Object
	lastSlot     proc.Struct
	lastReadTime time.Time
}

// refreshClassResolver returns the refreshed class resolver of ruby, or nil if this
// build's classes cannot be read.
func (in *inspector) refreshClassResolver(ruby *Ruby) *vm.ClassResolver {
	if in.ruby != ruby {
		machine, err := ruby.OpenVM()
		if err != nil {
			return nil
		}
		objects, err := heapwalk.NewObjectReader(ruby.Ruby)
		if err != nil {
			return nil
		}
		*in = inspector{ruby: ruby, classes: machine.NewClassResolver(), objects: objects}
	}
	if in.classes.Refresh() != nil {
		return nil
	}
	return in.classes
}

// Inspect implements [engine.Inspector]. It reads the current object, so it fails if the
// type of that object differs from the type in the frame.
func (s *Source) Inspect(ctx context.Context, address snapshot.Address) (snapshot.Object, bool) {
	var previous snapshot.Object
	for range maxInspectAttempts {
		isSuspended := s.stepper.IsSuspended()
		slot, ok := s.readSlot(address)
		if !ok {
			return snapshot.Object{}, false
		}
		in := &s.inspector
		if !isSuspended && time.Since(in.lastReadTime) < minInspectInterval && in.lastObject.Address == address && slices.Equal(in.lastSlot, slot.Struct) {
			return in.lastObject, true
		}
		current, ok := s.readObject(ctx, slot)
		// A suspended collector changes nothing, but between its runs another thread may.
		isStopped := isSuspended && slot.state.Flags()&layout.FlagDuringGC != 0
		if ok && (isStopped || reflect.DeepEqual(current, previous)) {
			in.lastObject, in.lastSlot, in.lastReadTime = current, slot.Struct, time.Now()
			return current, true
		}
		if ok {
			previous = current
		}
	}
	return snapshot.Object{Address: address, Class: previous.Class, UnknownCause: causeChanging}, previous.Class != ""
}

// A slotReading is the contents of a used slot, with the collector's state before the
// read.
type slotReading struct {
	object.Object
	state    *gc.Sample
	page     *snapshot.Page
	isMarked bool
}

// readSlot returns false if address is not that of an object of the frame's type.
func (s *Source) readSlot(address snapshot.Address) (slot slotReading, ok bool) {
	var err error
	if slot.state, err = s.ruby.ReadObjspace(); err != nil {
		return slot, false
	}
	slot.Address = proc.Address(address)
	if slot.page, err = s.ruby.ReadPageAt(slot.Address, slot.state); err != nil {
		return slot, false
	}
	index, _ := slot.page.SlotAt(address)
	slot.isMarked = slot.page.HasBit(snapshot.PlaneMark, index)
	if slot.Struct, err = proc.ReadStruct(s.ruby, slot.Address, int(slot.page.SlotSize)); err != nil || slot.page.Address(index) != address {
		return slot, false
	}
	for _, pool := range s.frame.Pools {
		if i := slices.IndexFunc(pool.Pages, func(p *snapshot.Page) bool { return p.Start == slot.page.Start }); i >= 0 {
			types := pool.Pages[i].Types
			return slot, slot.Type() != snapshot.TNone && (index >= len(types) || types[index] == slot.Type())
		}
	}
	return slot, false
}

// readObject returns false if the result may be inconsistent.
func (s *Source) readObject(ctx context.Context, slot slotReading) (result snapshot.Object, ok bool) {
	classes := s.inspector.refreshClassResolver(s.ruby)
	result.Address = snapshot.Address(slot.Address)
	isUnswept, isKnown := s.isUnswept(slot)
	switch {
	case classes == nil || !slot.isMarked && !isKnown:
		return result, false
	case slot.state.IsMoving():
		result.UnknownCause = causeMoving
		return result, true
	case slot.Type() == snapshot.TZombie || !slot.isMarked && isUnswept:
		result.Class = newGarbageResolver(s.ruby, classes, slot.state).resolveClass(slot.Object)
		result.IsGarbage, result.UnknownCause = true, causeGarbage
		return result, s.isSameCollectorStage(slot.state)
	}
	result, err := s.inspector.objects.ReadObject(ctx, slot.Object, slot.state)
	if !result.Bytes.Known || !result.ReferenceCount.Known {
		result.UnknownCause = causeUnreadable
	}
	result.Class, _ = classes.ResolveObject(slot.Object)
	for i := range result.References {
		result.References[i].Class, _ = classes.ResolveAddress(proc.Address(result.References[i].Address))
	}
	return result, err == nil && s.isSameCollectorStage(slot.state)
}

// isUnswept reports whether the current sweep has yet to process the page of slot.
// isKnown is false if the collector may be sweeping that page now, because it then resets
// the mark bits.
func (s *Source) isUnswept(slot slotReading) (isUnswept, isKnown bool) {
	if !slot.state.IsSweeping() || slot.state.IsMoving() {
		return false, true
	}
	if slot.state.Flags()&layout.FlagDuringGC == 0 { // Only a lazy sweep sets the flag of a page.
		return slot.page.Flags&snapshot.PageBeforeSweep != 0, true
	}
	if !s.stepper.IsSuspended() {
		return false, false
	}
	for _, pool := range s.frame.Pools {
		if i := slices.IndexFunc(listUnsweptPages(pool), func(p *snapshot.Page) bool { return p.Start == slot.page.Start }); i >= 0 {
			return true, i > 0 || s.stepper.usesWatchpoints
		}
	}
	return false, true
}

// isSameCollectorStage reports whether the collector is still in the cycle and the mode
// of before. If so, no object that was live at before has been freed or moved.
func (s *Source) isSameCollectorStage(before *gc.Sample) bool {
	now, err := s.ruby.ReadGCState()
	const mask = layout.ModeMask | layout.FlagCompacting
	return err == nil && now.GCCount == before.GCCount() && now.Flags&mask == before.Flags()&mask
}

// A garbageResolver names the classes of unswept garbage.
type garbageResolver struct {
	ruby    *Ruby
	classes *vm.ClassResolver
	state   *gc.Sample
	// isLiveClass caches the result of hasSurvived.
	isLiveClass map[proc.Address]bool
}

func newGarbageResolver(ruby *Ruby, classes *vm.ClassResolver, state *gc.Sample) *garbageResolver {
	return &garbageResolver{ruby: ruby, classes: classes, state: state, isLiveClass: map[proc.Address]bool{}}
}

// resolveClass returns the class name of o. If the class is garbage too, its slot or its
// name may have been reused, so the result is the name of the type of o.
func (r *garbageResolver) resolveClass(o object.Object) string {
	class, t := o.Pointer(layout.ObjectClass), o.Type()
	if class == 0 || t == snapshot.TImemo || t == snapshot.TZombie || classname.GetByType(t) != "" || r.hasSurvived(class) {
		if name, ok := r.classes.ResolveObject(o); ok {
			return name
		}
	}
	return t.String()
}

// hasSurvived reports whether class was marked in this cycle. The sweep keeps the mark
// bits only of old objects, but a class becomes old in its first collection.
func (r *garbageResolver) hasSurvived(class proc.Address) bool {
	isLive, ok := r.isLiveClass[class]
	if !ok {
		if page, err := r.ruby.ReadPageAt(class, r.state); err == nil {
			slot, _ := page.SlotAt(snapshot.Address(class))
			isLive = page.HasBit(snapshot.PlaneMark, slot)
		}
		r.isLiveClass[class] = isLive
	}
	return isLive
}
