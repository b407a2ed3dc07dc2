package analysis

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"gcview/engine/collector"
	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// This file contains the rules for memory leaks and bloat.

// firstRubyWithWarmup is the version that added Process.warmup.
const firstRubyWithWarmup = "3.3"

// checkHeapGrowth requires steady growth that continues to the end of the run.
func checkHeapGrowth(r *Run, s *Summary) (message, evidence string) {
	if s.LateSlope.MajorCount == 0 {
		return "", ""
	}
	later, slope, increaseCount := selectSecondHalf(filterMajors(r.currentHeapRecords())), s.LateSlope, 0
	peak := slope.FirstLiveSlots
	for i := 1; i < len(later); i++ {
		peak = max(peak, getSurvivorCount(later[i]).Value)
		if getSurvivorCount(later[i]).Value > getSurvivorCount(later[i-1]).Value {
			increaseCount++
		}
	}
	isSteady := increaseCount*4 >= (len(later)-1)*3 && float64(slope.LastLiveSlots) >= float64(peak)*(1-leakGrowthFraction)
	// One step, as when the application loads, is followed by noise that may also be positive.
	middle := (len(later) - 1) / 2
	lateRise, totalRise := slope.LastLiveSlots-getSurvivorCount(later[middle]).Value, slope.LastLiveSlots-slope.FirstLiveSlots
	hasSlowed := slowdownFactor*lateRise*int64(len(later)-1) < totalRise*int64(len(later)-1-middle)
	if !isSteady || hasSlowed || float64(slope.LastLiveSlots) < float64(slope.FirstLiveSlots)*(1+leakGrowthFraction) {
		return "", ""
	}
	evidence = fmt.Sprintf("live slots rose from %s to %s over the last %d major GCs",
		units.FormatCount(slope.FirstLiveSlots), units.FormatCount(slope.LastLiveSlots), slope.MajorCount)
	if slope.PerSecond.Known {
		evidence += fmt.Sprintf(", %s a second", units.FormatCount(int64(slope.PerSecond.Value)))
	}
	return "Possible memory leak: the heap keeps growing, and major GCs do not free the growth. A cache that is still " +
		"filling looks the same. " + formatNextStep(r.Last, "To find the retainers", DiffCommand), evidence
}

// checkSparseHeap uses heap_marked_slots, because the free slot count depends on
// the point in the cycle at which the run ended.
func checkSparseHeap(r *Run, _ *Summary) (message, evidence string) {
	s := r.Last
	settings := listHeapSizeSettings(&s.Source)
	live := s.Stat.Get("heap_marked_slots")
	if !s.Source.Simulated {
		live = snapshot.GetMarkedSlots(s.Source.Ruby, s.Stat)
	}
	// In these cases most of the live objects can be newer than the last GC.
	if !live.Known || s.Switches&snapshot.SwitchDisabled != 0 || len(settings) > 0 {
		live = s.Stat.Get("heap_live_slots")
	}
	if live.Value == 0 || s.Phase.State() == "marking" {
		return "", ""
	}
	slots, size := s.Stat.Get("heap_available_slots").Value, s.Stat.Get("heap_allocated_pages").Value*int64(s.PageSize)
	if len(s.Pools) > 1 && s.PageCount() == 0 { // Without pages, the size of the live slots is unknown.
		return "", ""
	}
	markedBytes, occupiedBytes := measureMarkedPages(s)
	// Slot sizes differ, so a small fraction of the slots can be most of the bytes.
	freeFraction := 1 - max(float64(live.Value)/float64(max(1, slots)), float64(markedBytes)/float64(max(1, size)))
	if freeFraction < highFreeSlotFraction || freeFraction*float64(size) < minWastedBytes {
		return "", ""
	}
	message = "Heap bloat: Ruby's heap is far larger than its live objects."
	evidence = fmt.Sprintf("at most %s of %s slots were live at GC %d, in %s of heap pages",
		units.FormatCount(live.Value), units.FormatCount(slots), s.Cycle, units.FormatBytes(size))
	switch {
	case len(settings) > 0:
		message += " These settings reserve free slots: " + strings.Join(settings, ", ") + "."
	case occupiedBytes-markedBytes >= size/2:
		message += " The heap is fragmented: a few survivors keep most pages in use. " +
			formatCompactionAdvice(s, "To estimate how many GC.compact would free")
		evidence += ", of which " + units.FormatBytes(occupiedBytes) + " contain a survivor"
	}
	return message, evidence
}

// measureMarkedPages returns the total size of the marked slots, and of the pages
// that contain a marked slot. After a sweep only the old objects are still marked.
func measureMarkedPages(s *snapshot.Snapshot) (slotBytes, pageBytes int64) {
	for _, pool := range s.Pools {
		for _, page := range pool.Pages {
			if count := int64(page.BitCounts[snapshot.PlaneMark]); count > 0 {
				slotBytes, pageBytes = slotBytes+count*int64(page.SlotSize), pageBytes+int64(s.PageSize)
			}
		}
	}
	return slotBytes, pageBytes
}

// listHeapSizeSettings returns the names in source.Settings whose values reserve
// enough free slots to cause a sparse heap.
func listHeapSizeSettings(source *snapshot.Source) (names []string) {
	policy, _ := collector.LookupPolicy(source.Ruby) // An unknown version yields the default policy.
	values, defaults := policy.ResolveValues(source.Settings), policy.ResolveValues(nil)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		var threshold float64
		switch {
		case strings.HasSuffix(name, "_INIT_SLOTS"), name == "RUBY_GC_HEAP_FREE_SLOTS":
			threshold = minWastedBytes / snapshot.BaseSlotSize / 4
		case strings.HasPrefix(name, "RUBY_GC_HEAP_FREE_SLOTS_"):
			threshold = highFreeSlotFraction
		default:
			continue
		}
		if values[name] >= threshold && values[name] > defaults[name] {
			names = append(names, name)
		}
	}
	return names
}

func computeRSSFraction(memory snapshot.Values, size int64) float64 {
	return computeRatio(snapshot.Known(float64(size)), snapshot.Known(float64(memory.Get(snapshot.KeyRSS).Value))).Value
}

// isGrowthCause reports whether the finding rss_grows already names one of causeNames.
func (s *Summary) isGrowthCause(causeNames ...string) bool {
	if s.Memory == nil || s.Memory.Trend != TrendGrowing {
		return false
	}
	causes := s.Memory.listCauses()
	return len(causes) > 0 && slices.Contains(causeNames, causes[0].name)
}

func checkMallocFree(r *Run, summary *Summary) (message, evidence string) {
	memory := r.Last.Memory
	free := memory.Get("malloc_free_resident").Value
	if free < minWastedBytes || computeRSSFraction(memory, free) < highMallocFreeFraction || summary.isGrowthCause(causeMallocFree) || isFreeMemoryReused(r.Last) {
		return "", ""
	}
	remedy, remedyEvidence := describeMallocRemedy(r.Last)
	return "Memory bloat from malloc fragmentation: much of the RSS is free memory that malloc has not returned to the OS." + remedy,
		fmt.Sprintf("malloc holds %s free, of %s RSS", units.FormatBytes(free), units.FormatBytes(memory.Get(snapshot.KeyRSS).Value)) + remedyEvidence
}

// isFreeMemoryReused reports whether, in the later half of the observation, most of
// malloc's free memory was allocated again. It is then the trough of a sawtooth.
func isFreeMemoryReused(s *snapshot.Snapshot) bool {
	free, used := extractCurve(s.MemorySeries, "malloc_free_resident"), extractCurve(s.MemorySeries, "malloc_used_resident")
	if len(free) == 0 || len(free) != len(used) {
		return false
	}
	minChange, highestIndex := free[len(free)-1].y/2, 0
	for i, p := range free {
		isReused := min(free[highestIndex].y-p.y, used[i].y-used[highestIndex].y) >= minChange
		if isReused && p.x >= free.getEnd()-free.getDuration()/2 {
			return true
		}
		if isReused || p.y >= free[highestIndex].y {
			highestIndex = i
		}
	}
	return false
}

// describeMallocRemedy returns the sentences that say how to release malloc's free memory
// under the allocator of s, and their evidence. Each starts with its separator, or is "".
func describeMallocRemedy(s *snapshot.Snapshot) (message, evidence string) {
	free, trimmable := s.Memory.Get("malloc_free_resident").Value, s.Memory.Get("malloc_trim")
	isSignificant := func(size int64) bool { return size > 0 && size >= min(minWastedBytes, free/2) }
	if s.Source.Allocator == snapshot.AllocatorJemalloc {
		switch background := s.Memory.Get("malloc_trim_background").Value; {
		case isSignificant(background):
			message = " jemalloc releases dirty pages only while the process allocates; MALLOC_CONF=background_thread:true would release " +
				units.FormatBytes(background) + " when it is idle"
			if s.Source.MasterPID != 0 {
				message += ", but a forked worker must enable background_thread itself, through mallctl"
			}
			message += "."
		case isSignificant(trimmable.Value):
			message = " A purge, mallctl(\"arena.4096.purge\"), would release " + units.FormatBytes(trimmable.Value) + " at once."
		}
		if slabs := s.Memory.Get("malloc_free_slabs").Value; isSignificant(slabs) {
			message += " No setting releases the " + units.FormatBytes(slabs) + " between live blocks in jemalloc's slabs: only blocks of the same sizes reuse it. " +
				"Lower the peak that left it, or restart the process."
		}
		return message, ""
	}
	switch {
	case isSignificant(trimmable.Value):
		message = " malloc_trim would release " + units.FormatBytes(trimmable.Value)
		if s.Source.Ruby >= firstRubyWithWarmup && !isWorker(s) { // Process.warmup also compacts.
			message += "; Process.warmup calls it"
		}
		message += "."
	case trimmable.Known && !isSignificant(trimmable.Value+s.Memory.Get("malloc_unwalked").Value):
		message = " Most of it cannot be released: it shares pages with live allocations or with a forked process."
	}
	if extra := s.Memory.Get("malloc_free_extra_arenas").Value; extra > 0 && extra >= free/4 {
		message += " Threads spread it over many arenas, which MALLOC_ARENA_MAX=2 limits."
		evidence = ", " + units.FormatBytes(extra) + " of it in arenas beyond two"
	}
	return message, evidence
}

func checkMallocUsed(r *Run, summary *Summary) (message, evidence string) {
	memory := r.Last.Memory
	used := memory.Get("malloc_used_resident").Value - memory.Get("malloc_transient").Value
	if used < minMallocUsedBytes || computeRSSFraction(memory, used) < highMallocUsedFraction || summary.isGrowthCause(causeObjects, causeNative, causeMalloc) {
		return "", ""
	}
	message = "Most of the RSS is malloc'd memory outside Ruby's heap pages"
	evidence = fmt.Sprintf("malloc has %s in use, of %s RSS", units.FormatBytes(used), units.FormatBytes(memory.Get(snapshot.KeyRSS).Value))
	objects := memory.Get("malloc_objects")
	switch {
	case !objects.Known:
		message += ": the contents of large strings, arrays and hashes, or native memory of a C extension. "
	case objects.Value >= used/2:
		message += ", mostly the contents of strings, arrays and hashes. "
	default:
		message += ", mostly not the contents of strings, arrays and hashes: code, or native memory of a C extension. " +
			"That can be garbage: objects that wrap native memory without reporting it to Ruby trigger no GC. " +
			formatNextStep(r.Last, "For the code that allocates it now, with the part that a GC may free", MallocProfileCommand) + mallocProfileNote + " "
	}
	if objects.Known {
		evidence += "; strings, arrays and hashes have " + units.FormatBytes(objects.Value)
	}
	return message + formatNextStep(r.Last, "For the part that Ruby objects retain", objectsCommand), evidence
}

func checkStacks(r *Run, summary *Summary) (message, evidence string) {
	const minStackBytes, highStackFraction = 32 << 20, 0.4
	memory := r.Last.Memory
	stacks := memory.Get("stacks").Value
	if stacks < minStackBytes || computeRSSFraction(memory, stacks) < highStackFraction || summary.isGrowthCause(causeStacks) {
		return "", ""
	}
	return "Much of the RSS is stacks of fibers or threads. " + formatStackAdvice(r.Last),
		fmt.Sprintf("stacks have %s, of %s RSS", units.FormatBytes(stacks), units.FormatBytes(memory.Get(snapshot.KeyRSS).Value))
}
