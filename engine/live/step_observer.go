package live

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"gcview/engine"
	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/object"
	"gcview/engine/cruby/vm"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// These limits make the cost of reading classes independent of the size of the heap.
// Each covers a whole step of [engine.GranularityStep] with watchpoints.
const (
	// maxMarkedSampleSize is the number of marked objects whose class is read.
	maxMarkedSampleSize = 2 * maxObjectsPerStep
	// maxGarbageBytes is the size of the unswept pages that are read.
	maxGarbageBytes = 8 << 20
)

// classCounts counts objects by class name.
type classCounts map[string]int64

// summarize returns c as the objects that were read from a set of at least minTotal.
func (c classCounts) summarize(minTotal int64) snapshot.ObjectCounts {
	var result snapshot.ObjectCounts
	for name, count := range c {
		result.Classes, result.ReadCount = append(result.Classes, snapshot.Value{Name: name, Count: count}), result.ReadCount+count
	}
	slices.SortFunc(result.Classes, func(a, b snapshot.Value) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name))
	})
	result.Classes, result.Total = result.Classes[:min(len(result.Classes), snapshot.MaxStepClasses)], max(minTotal, result.ReadCount)
	return result
}

// A stepObserver finds the classes of the objects that one step marks and frees. It reads
// only while the process is stopped.
//
// The marked objects are the difference between the mark bitmaps of two frames, the
// second no later than the start of the sweep. A freed slot has no class, so the garbage
// is read before the sweep, and is counted if the sweep then passes its page.
type stepObserver struct {
	source      *Source
	granularity engine.Granularity
	start       *sample
	// startFrame is nil if the process was running at the start of the step.
	startFrame *snapshot.Snapshot

	marked snapshot.ObjectCounts
	// garbage is keyed by the Start of an unswept page of the cycle garbageCycle.
	garbage      map[snapshot.Address]classCounts
	garbageCycle int64
}

// newStepObserver begins a step at start. isSuspended is false if the process is running.
func newStepObserver(s *Source, start *sample, granularity engine.Granularity, isSuspended bool) *stepObserver {
	o := &stepObserver{source: s, granularity: granularity, start: start}
	// Between collections, another thread may have run since the frame was read.
	if isSuspended && (s.framePosition.sample.Equal(start.Sample) || s.refreshWithLimit(0) == nil) {
		o.startFrame = s.frame
		o.readGarbage(start)
	}
	return o
}

// observeStop is called at a stop that does not end the step. The first stop of a sweep
// is the last at which the marks and the garbage can be read.
func (o *stepObserver) observeStop(current *sample) {
	if o.garbage == nil && !o.start.IsSweeping() && current.IsSweeping() && !current.IsMoving() &&
		o.source.refreshWithLimit(0) == nil {
		o.readMarkedClasses(current)
		o.readGarbage(current)
	}
}

// finishStep returns the details of the step that ended in the source's current frame.
func (o *stepObserver) finishStep() snapshot.StepDetails {
	frame, end := o.source.frame, o.source.framePosition.sample
	if o.marked.Total == 0 {
		o.readMarkedClasses(end)
	}
	if end.GCCount() == o.garbageCycle {
		for _, pool := range frame.Pools {
			for _, page := range listUnsweptPages(pool) {
				delete(o.garbage, page.Start)
			}
		}
	}
	freed := classCounts{}
	for _, counts := range o.garbage {
		for name, count := range counts {
			freed[name] += count
		}
	}
	details := snapshot.StepDetails{Marked: o.marked, Freed: freed.summarize(countSweptObjects(end) - countSweptObjects(o.start))}
	if classes := o.getClassResolver(end); classes != nil && end.IsMarking() {
		entryCount := 0
		for address := range gc.StackEntries(o.source.ruby, end.Sample) {
			name, _ := classes.ResolveAddress(address)
			details.AppendStackEntry(name)
			if entryCount++; entryCount == snapshot.MaxStackTopEntries {
				break
			}
		}
	}
	return details
}

// countSweptObjects returns the number of objects that all sweeps have freed or turned into
// zombies. total_freed_objects alone counts a zombie only when it is finalized.
func countSweptObjects(s *sample) int64 {
	return s.FieldValue("total_freed_objects").Value + s.FieldValue("heap_final_slots").Value
}

// getClassResolver returns nil if class pointers cannot be followed at current.
func (o *stepObserver) getClassResolver(current *sample) *vm.ClassResolver {
	if current.IsMoving() {
		return nil
	}
	return o.source.inspector.refreshClassResolver(o.source.ruby)
}

// listUnsweptPages returns the pages that the current sweep has yet to process, in order.
func listUnsweptPages(pool snapshot.Pool) []*snapshot.Page {
	first := slices.IndexFunc(pool.Pages, func(p *snapshot.Page) bool { return p.Start == pool.SweepCursor })
	if first < 0 {
		return nil
	}
	pages := pool.Pages[first:]
	if tomb := slices.IndexFunc(pages, func(p *snapshot.Page) bool { return p.Flags&snapshot.PageInTomb != 0 }); tomb >= 0 {
		return pages[:tomb]
	}
	return pages
}

// readGarbage sets o.garbage from the source's frame, which shows current.
func (o *stepObserver) readGarbage(current *sample) {
	if !current.IsSweeping() {
		return
	}
	classes := o.getClassResolver(current)
	if classes == nil {
		return
	}
	resolver, buffer := newGarbageResolver(o.source.ruby, classes, current.Sample), make(proc.Struct, o.source.frame.PageSize)
	o.garbage, o.garbageCycle = map[snapshot.Address]classCounts{}, current.GCCount()
	for _, page := range o.selectGarbagePages() {
		body := buffer[:int(page.SlotCount)*int(page.SlotSize)]
		if o.source.ruby.Read(body, proc.Address(page.Start)) != nil {
			continue
		}
		counts := classCounts{}
		for slot := range int(page.SlotCount) {
			candidate := object.Object{Address: proc.Address(page.Address(slot)), Struct: body[slot*int(page.SlotSize):][:page.SlotSize]}
			if t := candidate.Type(); t != snapshot.TNone && t != snapshot.TZombie && t != snapshot.TMoved && !page.HasBit(snapshot.PlaneMark, slot) {
				counts[resolver.resolveClass(candidate)]++
			}
		}
		o.garbage[page.Start] = counts
	}
}

// selectGarbagePages returns the unswept pages to read: the next ones of each pool for a
// short step, and a uniform sample for a step to the end of the sweep.
func (o *stepObserver) selectGarbagePages() (selected []*snapshot.Page) {
	frame, usesWatchpoints := o.source.frame, o.source.stepper.usesWatchpoints
	maxPageCount := maxGarbageBytes / frame.PageSize
	pagesPerPool := maxPageCount / len(frame.Pools)
	if usesWatchpoints {
		pagesPerPool = pagesPerStep
	}
	for _, pool := range frame.Pools {
		pages := listUnsweptPages(pool)
		// Polling can stop the sweep of a page after its mark bits have been reset.
		if len(pages) > 0 && frame.InGC && !usesWatchpoints {
			pages = pages[1:]
		}
		if o.granularity == engine.GranularityStep {
			pages = pages[:min(len(pages), pagesPerPool)]
		}
		selected = append(selected, pages...)
	}
	rand.Shuffle(len(selected), func(i, j int) { selected[i], selected[j] = selected[j], selected[i] })
	return selected[:min(len(selected), maxPageCount)]
}

// findMarkBaseline returns the plane of o.startFrame that has the objects that the marking
// at current did not mark in this step. plane is NumPlanes if there are none. ok is false
// if the step marked nothing, or if its marks are unknown.
func (o *stepObserver) findMarkBaseline(current *sample) (plane snapshot.Plane, ok bool) {
	if o.startFrame == nil || !current.IsMarking() && !current.IsSweeping() {
		return 0, false
	}
	switch cycleCount := current.GCCount() - o.start.GCCount(); {
	case cycleCount == 0 && o.start.IsMarking() && hasScannedRoots(o.startFrame):
		return snapshot.PlaneMark, true
	case current.IsMarking() && !hasScannedRoots(o.source.frame):
		return 0, false
	case cycleCount == 0 && o.start.IsMarking(), cycleCount == 1 && !o.start.IsMarking():
		if current.Reason().IsMajor() {
			return snapshot.NumPlanes, true
		}
		return snapshot.PlaneUncollectible, true
	default:
		return 0, false
	}
}

// hasScannedRoots reports whether the marking in frame has begun. Before that, the bitmaps
// of a major collection may still mark the old objects of the previous one.
func hasScannedRoots(frame *snapshot.Snapshot) bool {
	hasYoungMarks := func(p *snapshot.Page) bool { return p.StateCounts[snapshot.StateMarked] > 0 }
	return frame.MarkStack.Peak.Value > 0 ||
		slices.ContainsFunc(frame.Pools, func(pool snapshot.Pool) bool { return slices.ContainsFunc(pool.Pages, hasYoungMarks) })
}

// readMarkedClasses sets o.marked from the source's frame, which shows current.
func (o *stepObserver) readMarkedClasses(current *sample) {
	plane, ok := o.findMarkBaseline(current)
	if !ok {
		return
	}
	baseline, baselineCount := map[snapshot.Address]snapshot.Bitmap{}, int64(0)
	for _, pool := range o.startFrame.Pools {
		for _, page := range pool.Pages {
			if plane != snapshot.NumPlanes && page.BitCounts[plane] > 0 {
				baseline[page.Start], baselineCount = page.Planes[plane], baselineCount+int64(page.BitCounts[plane])
			}
		}
	}
	var marks gc.ObjectSet
	for _, pool := range o.source.frame.Pools {
		for _, page := range pool.Pages {
			marks.AddDifference(page, page.Planes[snapshot.PlaneMark], baseline[page.Start])
		}
	}
	counts := classCounts{}
	if classes := o.getClassResolver(current); classes != nil {
		for _, address := range marks.SampleAddresses(maxMarkedSampleSize, rand.New(rand.NewPCG(rand.Uint64(), 0))) {
			if name, ok := classes.ResolveAddress(address); ok {
				counts[name]++
			}
		}
	}
	total := int64(marks.Count)
	if current.IsSweeping() { // A swept page has lost the marks of its young objects.
		total = max(total, current.MarkedSlotCount()-baselineCount)
	}
	o.marked = counts.summarize(total)
}
