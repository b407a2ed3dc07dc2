package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// This file contains the rules for the course of the RSS, and for a process's exit.

const (
	// warmUpSeconds is the age below which steady growth may be warm-up.
	warmUpSeconds = 300
	// vmStackBytes is the default of RUBY_THREAD_VM_STACK_SIZE.
	vmStackBytes = 1 << 20
	// minPastSpikeBytes is the smallest excess of the peak over the RSS that is reported.
	minPastSpikeBytes = 64 << 20
	// firstRubyWithMappedShapes is the first version that reserves the memory of shapes with mmap.
	firstRubyWithMappedShapes = "3.3"
)

// The names of the causes that another rule reports too.
const (
	causeObjects    = "Ruby objects"
	causeNative     = "native malloc"
	causeMalloc     = "malloc"
	causeMallocFree = "free memory in malloc"
	causeStacks     = "stacks"
)

// A growthCause is a part of the RSS whose growth has one remedy.
type growthCause struct {
	name string
	// rate is in bytes per second.
	rate float64
	// explain returns the diagnosis with the next step, and further evidence.
	explain func(*MemoryGrowth, *snapshot.Snapshot) (message, evidence string)
}

// listCauses partitions the growth of the RSS, fastest cause first. It is empty if the
// breakdowns do not cover the growth.
func (g *MemoryGrowth) listCauses() []growthCause {
	if g.isNativeOnly {
		return []growthCause{{causeNative, g.Rate, explainNativeGrowth}}
	}
	if g.sumRates(snapshot.KeyRSS) < g.Rate/4 {
		return nil
	}
	usedRate, freeRate := g.computeMallocUsedRate(), g.sumRates("malloc_free_resident", "malloc_metadata")
	nativePart := g.computeNativeRate()
	var objectRate, nativeRate, unattributedRate float64
	switch unwalkedRate := g.sumRates("malloc_unwalked"); {
	case max(unwalkedRate, -unwalkedRate) > g.Rate/4:
		// Object buffers are summed from the slots, so an incomplete walk does not affect them.
		mallocRate := usedRate + freeRate + unwalkedRate
		objectRate = max(0, min(g.sumRates("malloc_objects"), mallocRate))
		unattributedRate, freeRate = mallocRate-objectRate, 0
	case nativePart.Known:
		objectRate, nativeRate = usedRate-nativePart.Value, nativePart.Value
	default:
		unattributedRate = usedRate
	}
	stackRate, explainStacks := g.sumRates("stacks"), explainStackGrowth
	if classes := g.listGrowingSizeClasses(); stackRate > nativeRate/10 && len(classes) > 0 && classes[0].maxSize >= vmStackBytes && classes[0].maxSize <= vmStackBytes*5/4 {
		// Ruby allocates each thread's VM stack with malloc.
		stackRate, nativeRate = stackRate+nativeRate, 0
		const maxResidentBytesPerThread = 256 << 10 // More is probably the stacks of fibers.
		if stackRate <= classes[0].blocksPerSecond*maxResidentBytesPerThread {
			explainStacks = explainThreadGrowth
		}
	}
	causes := []growthCause{
		{causeObjects, g.sumRates("ruby_pages") + objectRate, explainObjectGrowth},
		{causeNative, nativeRate, explainNativeGrowth},
		{causeMalloc, unattributedRate, explainMallocGrowth},
		{causeMallocFree, freeRate, explainFreeGrowth},
		{causeStacks, stackRate, explainStacks},
		{"files", g.sumRates("files"), explainFileGrowth},
		{"unexplained", g.sumRates("other") - g.sumRates("other_transient"), explainOtherGrowth},
	}
	slices.SortStableFunc(causes, func(a, b growthCause) int { return cmp.Compare(b.rate, a.rate) })
	return causes
}

func checkRSSGrowth(r *Run, summary *Summary) (message, evidence string) {
	s, g := r.Last, summary.Memory
	if g == nil || g.Trend != TrendGrowing {
		return "", ""
	}
	message = "The RSS grows steadily by " + units.FormatByteRate(g.Rate)
	if g.isNativeOnly {
		message = "Memory in use grows steadily by " + units.FormatByteRate(g.Rate)
	}
	evidence = fmt.Sprintf("the RSS went from %s to %s in %s", units.FormatBytes(g.StartBytes), units.FormatBytes(g.EndBytes), units.FormatInterval(g.End-g.Start))
	if seconds := g.computeSecondsToLimit(s); seconds.Known && s.Exit == nil {
		message += fmt.Sprintf(", which would reach the cgroup's limit of %s in %s", units.FormatBytes(s.Usage.CgroupLimit.Value), units.FormatInterval(seconds.Value))
	}
	causes := g.listCauses()
	if len(causes) == 0 {
		return message + ". Too few RSS breakdowns cover this time to say which part grows. " +
			formatNextStep(s, "For a breakdown at both ends", GrowthCommand), evidence
	}
	for _, cause := range causes {
		if cause.rate >= causes[0].rate/10 {
			evidence += fmt.Sprintf("; %s +%s", cause.name, units.FormatByteRate(cause.rate))
		}
	}
	diagnosis, causeEvidence := causes[0].explain(g, s)
	message += ". " + diagnosis
	if age := s.Source.ComputeProcessAge(g.End); age.Known && age.Value < warmUpSeconds {
		message += " The process is only " + units.FormatInterval(age.Value) + " old, so a long warm-up is not ruled out."
	}
	return message, evidence + causeEvidence
}

// describeLiveSlots returns evidence about the live slots since g.Start, or "".
func (g *MemoryGrowth) describeLiveSlots(s *snapshot.Snapshot) string {
	if g.computeSeriesRise(s, snapshot.KeyGCCount).Value < 2 { // Only a marking counts them.
		return ""
	}
	return g.computeSeriesRise(s, snapshot.KeyLiveSlots).FormatOr(func(rise float64) string {
		return "; live slots changed by " + units.FormatSigned(int64(rise), units.FormatCount)
	}, "")
}

// describeSizeClasses returns evidence about the size classes that grow most, or "".
func (g *MemoryGrowth) describeSizeClasses() (evidence string) {
	const maxClassCount = 3
	classes := g.listGrowingSizeClasses()
	for _, class := range classes[:min(len(classes), maxClassCount)] {
		// Under glibc the blocks of a class differ in size, so the mean is more specific.
		meanSize := min(class.maxSize, int64(class.bytesPerSecond/class.blocksPerSecond+0.5))
		evidence += fmt.Sprintf("; blocks of about %s B +%s", units.FormatCount(meanSize), units.FormatByteRate(class.bytesPerSecond))
	}
	return evidence
}

func explainObjectGrowth(g *MemoryGrowth, s *snapshot.Snapshot) (message, evidence string) {
	pageRate := g.sumRates("ruby_pages")
	switch {
	case g.computeNativeRate().Known && pageRate < g.computeMallocUsedRate()-g.computeNativeRate().Value:
		message = "The growth is in the contents of Ruby's strings, arrays and hashes."
	case g.sumRates("ruby_free") > 0.75*pageRate && g.computeSeriesRise(s, snapshot.KeyLiveSlots).Value*snapshot.BaseSlotSize < pageRate*(g.End-g.Start)/10:
		return "The growth is in free slots of Ruby's heap pages: the heap expands although its live objects do not. " +
			formatCompactionAdvice(s, "To see what compaction would free"), g.describeLiveSlots(s)
	default:
		message = "The growth is in Ruby's objects."
	}
	message += " It is a leak or a cache that is filling"
	if majors := extractCurve(s.UsageSeries, snapshot.KeyMajorCount); len(majors) > 0 {
		// Old garbage stays until a major GC.
		if seconds := g.End - g.findLastGCTime(majors); seconds > (g.End-g.Start)/4 {
			message += ", or else garbage: no major GC has run for " + units.FormatInterval(seconds)
		}
	}
	message += ". "
	if s.Switches&snapshot.SwitchMajorsOff != 0 {
		message += "While GC.config turns major GCs off, Ruby can also expand a heap that retains nothing. "
	}
	return message + formatNextStep(s, "To find the retainers", DiffCommand), g.describeLiveSlots(s)
}

const mallocProfileNote = " That needs root, and slows the process severalfold while it runs."

func explainNativeGrowth(g *MemoryGrowth, s *snapshot.Snapshot) (message, evidence string) {
	// A few T_DATA objects are suspect if each would own at most maxBlocksPerObject blocks. From
	// sufficientObjectCount there is no limit, because a parsed document has thousands.
	const minObjectCount, maxBlocksPerObject, sufficientObjectCount = 4, 100, 20
	const maxOrdinaryGapSeconds = 10 // between two collections of a healthy process
	var blockRate float64
	for _, class := range g.listGrowingSizeClasses() {
		blockRate += class.blocksPerSecond
	}
	message = "The growth is outside Ruby's heap, in malloc'd memory that strings, arrays and hashes do not account for"
	evidence = g.describeSizeClasses() + g.describeLiveSlots(s)
	gapSeconds, hasGCGap := g.findGCGap(s)
	if hasGCGap && (gapSeconds >= maxOrdinaryGapSeconds || g.Rate*gapSeconds >= sufficientGrowthBytes) {
		return message + ". No GC has run for " + units.FormatInterval(gapSeconds) + ", so garbage may own it: an object that wraps native memory " +
			"without reporting it to Ruby triggers no GC, and keeps the memory until one runs. Otherwise it is a native leak. " +
			formatNextStep(s, "To tell garbage from a leak, and for the code that allocates it", MallocProfileCommand) + mallocProfileNote, evidence
	}
	ownerSteps := formatNextStep(s, "To find their retainers", DiffCommand) + " " + formatNextStep(s, "If they do not account for it", MallocProfileCommand)
	// The later half excludes objects that were created while libraries were loaded.
	dataObjects := extractCurve(g.breakdowns, snapshot.KeyDataObjects)
	dataObjects = dataObjects[max(0, len(dataObjects)-1)/2:]
	rate := fitSlope(dataObjects).Value
	if count := rate * dataObjects.getDuration(); (count >= sufficientObjectCount || count >= minObjectCount && rate >= blockRate/maxBlocksPerObject) &&
		!hasStoppedGrowing(dataObjects, s, minObjectCount) {
		return message + ". Objects that wrap native memory (T_DATA) accumulate too, so either they own it or it is a native leak. " + ownerSteps,
			evidence + fmt.Sprintf("; T_DATA objects +%s a minute", units.FormatCount(int64(60*rate)))
	}
	if g.doLiveSlotsMatchBlocks(s, blockRate) {
		return message + ". Ruby objects accumulate too, so either they cause it (instance variables, code, symbols, big integers) or it is a native leak. " + ownerSteps, evidence
	}
	message += ": probably a native leak in a C extension or library"
	if hasGCGap {
		message += ", or else garbage: no GC has run for " + units.FormatInterval(gapSeconds)
	}
	return message + ". " + formatNextStep(s, "For the code that allocates it", MallocProfileCommand) + mallocProfileNote, evidence
}

// findGCGap returns the seconds since the last collection. ok is true if they cover most
// of the growth, so that no collection has failed to free it.
func (g *MemoryGrowth) findGCGap(s *snapshot.Snapshot) (seconds float64, ok bool) {
	gcCounts := extractCurve(s.UsageSeries, snapshot.KeyGCCount)
	if len(gcCounts) == 0 {
		return 0, false
	}
	seconds = g.End - g.findLastGCTime(gcCounts)
	return seconds, seconds > 0.75*(g.End-g.Start)
}

// hasStoppedGrowing reports whether counts, a number of old objects, rose by less than
// minRise in its last interval of at least [snapshot.OldAge] collections. Its slope is then
// that of a single step, as when the objects of a library are promoted.
func hasStoppedGrowing(counts curve, s *snapshot.Snapshot, minRise float64) bool {
	gcCounts := extractCurve(s.UsageSeries, snapshot.KeyGCCount)
	for _, p := range slices.Backward(counts) {
		if len(gcCounts) > 0 && p.x <= counts.getEnd()-counts.getDuration()/3 && gcCounts.computeRise(p.x, counts.getEnd()) >= snapshot.OldAge {
			return counts.computeRise(p.x, counts.getEnd()) < minRise
		}
	}
	return false
}

// doLiveSlotsMatchBlocks reports whether the live slots grow at a rate at which they could
// own malloc blocks that accumulate at blocksPerSecond.
func (g *MemoryGrowth) doLiveSlotsMatchBlocks(s *snapshot.Snapshot, blocksPerSecond float64) bool {
	const minSlotCount, maxBlocksPerSlot, maxSlotsPerBlock = 500, 8, 20
	live := extractCurve(s.UsageSeries, snapshot.KeyLiveSlots)
	if len(live) == 0 {
		return false
	}
	// The first collection of the interval also counts objects that were created before it.
	start := g.Start + (g.End-g.Start)/3
	slotCount, blockCount := live.computeFloor().computeRise(start, g.End), blocksPerSecond*(g.End-start)
	// A smaller change is significant only if there is about one slot for each block.
	const minPairCount, pairTolerance = 100, 0.25
	if slotCount >= minPairCount && math.Abs(slotCount-blockCount) <= pairTolerance*blockCount {
		return true
	}
	// Many objects can share a few large blocks, as symbols share the VM's tables.
	const maxBytesPerSlot = 1 << 10
	return slotCount >= max(minSlotCount, blockCount/maxBlocksPerSlot) &&
		(slotCount <= maxSlotsPerBlock*blockCount || g.Rate*(g.End-start) <= maxBytesPerSlot*slotCount)
}

func explainMallocGrowth(g *MemoryGrowth, s *snapshot.Snapshot) (message, evidence string) {
	return "The growth is outside Ruby's heap pages, in malloc. Whether Ruby objects own it is unknown. " + formatNextStep(s, "To find out", DiffCommand) +
		" " + formatNextStep(s, "If no retainer grows", MallocProfileCommand), g.describeSizeClasses() + g.describeLiveSlots(s)
}

func explainFreeGrowth(_ *MemoryGrowth, s *snapshot.Snapshot) (message, evidence string) {
	remedy, evidence := describeMallocRemedy(s)
	return "The growth is free memory that malloc has not returned to the OS: fragmentation, not a leak." + remedy, evidence
}

func explainStackGrowth(_ *MemoryGrowth, s *snapshot.Snapshot) (message, evidence string) {
	return fmt.Sprintf("The growth is in the stacks of fibers or threads, which are %s of the RSS. %s",
		units.FormatPercent(computeRSSFraction(s.Memory, s.Memory.Get("stacks").Value)), formatStackAdvice(s)), ""
}

func explainThreadGrowth(_ *MemoryGrowth, s *snapshot.Snapshot) (message, evidence string) {
	return "The growth is in the stacks of threads that do not exit. " + formatNextStep(s, "For the blocks that they run", DiffCommand), ""
}

func formatStackAdvice(s *snapshot.Snapshot) string {
	return "A suspended fiber or a sleeping thread keeps its stack. " + formatNextStep(s, "To see what retains the fibers", "gcview report PID --class Fiber") +
		" For the threads, give --class Thread."
}

func explainFileGrowth(*MemoryGrowth, *snapshot.Snapshot) (message, evidence string) {
	return "The growth is in mapped files or shared memory, outside Ruby's heap and malloc. The kernel can reclaim the pages of a file on disk.", ""
}

func explainOtherGrowth(g *MemoryGrowth, s *snapshot.Snapshot) (message, evidence string) {
	if !s.Memory.Get("malloc_used").Known {
		return "The growth is outside Ruby's heap pages, probably in malloc, whose heaps gcview cannot read in this process. " +
			formatNextStep(s, "To see whether Ruby objects own it", DiffCommand), g.describeLiveSlots(s)
	}
	message = "The growth is outside Ruby's heap and malloc, in anonymous mappings: JIT code, or a library that calls mmap itself. "
	if s.Source.Ruby >= firstRubyWithMappedShapes {
		message += "Ruby's object shapes are there too, and grow with each new name or order of instance variables. "
	}
	return message + formatNextStep(s, "To list the mappings", "pmap -x PID"), g.describeLiveSlots(s)
}

func checkRSSSpike(r *Run, summary *Summary) (message, evidence string) {
	s, g := r.Last, summary.Memory
	if g == nil || g.Trend != TrendSpike {
		return "", ""
	}
	spike := g.Spike
	rise := spike.PeakBytes - spike.BaselineBytes
	message = fmt.Sprintf("One spike: the RSS rose by %s in %s", units.FormatBytes(rise), units.FormatInterval(spike.PeakTime-spike.Start))
	if spike.Count > 1 {
		message = fmt.Sprintf("%d spikes: the RSS rose by up to %s in %s", spike.Count, units.FormatBytes(rise), units.FormatInterval(spike.PeakTime-spike.Start))
	}
	message += ", starting " + FormatTime(&s.Source, spike.Start)
	switch {
	case spike.isUndoneAt(float64(g.EndBytes)):
		message += ", and has fallen again. That is not a leak, but the peak sets the memory that the process needs."
	case g.End-spike.PeakTime < max(1, (spike.PeakTime-spike.Start)/2) && s.Exit != nil:
		message += ", and the process ended at its peak."
	case g.End-spike.PeakTime < max(1, (spike.PeakTime-spike.Start)/2):
		message += ". The observation ends at its peak, so whether it continues is unknown."
	default:
		message += ". It has not grown since, but " + units.FormatBytes(g.EndBytes-spike.BaselineBytes) + " of it remain."
	}
	if category := findSpikeCategory(s, spike); category != "" {
		message += " " + category
	}
	message += " Look for a request or job that loaded much data at that time."
	return message, fmt.Sprintf("the RSS was %s before and %s at the peak, and ends at %s",
		units.FormatBytes(spike.BaselineBytes), units.FormatBytes(spike.PeakBytes), units.FormatBytes(g.EndBytes))
}

// findSpikeCategory returns a sentence that names the category with most of spike, in the
// newest breakdown that has a quarter of it. It returns "" if there is none.
func findSpikeCategory(s *snapshot.Snapshot, spike Spike) string {
	var before, after snapshot.Point
	for _, p := range s.MemorySeries {
		if p.Time <= spike.Start {
			before = p
		} else if p.Values.Get(snapshot.KeyRSS).Value >= spike.BaselineBytes+(spike.PeakBytes-spike.BaselineBytes)/4 {
			after = p
		}
	}
	if before.Values == nil || after.Values == nil {
		return ""
	}
	computeRise := func(key string) int64 { return after.Values.Get(key).Value - before.Values.Get(key).Value }
	for _, category := range []struct{ key, name string }{
		{"malloc_objects", "the contents of strings, arrays and hashes"},
		{"malloc_used_resident", "malloc'd memory in use"},
		{"malloc_free_resident", "free memory that malloc keeps"},
		{"ruby_pages", "Ruby's heap pages"},
		{"stacks", "stacks of fibers or threads"},
		{"files", "mapped files"},
	} {
		if before.Values.Get(category.key).Known && computeRise(category.key) > computeRise(snapshot.KeyRSS)/2 {
			return fmt.Sprintf("When measured %s, most of it was %s.", FormatTime(&s.Source, after.Time), category.name)
		}
	}
	return ""
}

// checkPastSpike reports a peak that the series does not contain.
func checkPastSpike(r *Run, summary *Summary) (message, evidence string) {
	s := r.Last
	peak, highest := s.Usage.PeakRSS.Value, max(float64(s.Usage.RSS.Value), extractCurve(s.UsageSeries, snapshot.KeyRSS).findMax())
	if excess := float64(peak) - highest; excess < max(minPastSpikeBytes, highest) || summary.Memory == nil || summary.Memory.Trend == TrendSpike {
		return "", ""
	}
	return fmt.Sprintf("A past spike: the RSS was once %s, and has fallen since. That is not a leak, but the peak sets the memory that the process needs. "+
			"It happened before the observation, or between two samples.", units.FormatBytes(peak)),
		fmt.Sprintf("the kernel reports a peak RSS of %s, and the highest sample is %s", units.FormatBytes(peak), units.FormatBytes(int64(highest)))
}

func checkOOMKill(r *Run, _ *Summary) (message, evidence string) {
	s := r.Last
	if s.Exit == nil || s.Exit.OOMKilled.Value == 0 {
		return "", ""
	}
	evidence = "the cgroup's oom_kill counter rose, and the peak RSS was " + s.Usage.PeakRSS.FormatOr(units.FormatBytes, "unknown")
	if limit := s.Usage.CgroupLimit; limit.Known {
		evidence += ", with a limit of " + units.FormatBytes(limit.Value)
	}
	return "The kernel's OOM killer terminated the process " + FormatTime(&s.Source, s.Exit.Time) + ".", evidence
}

// FormatTime formats a snapshot time as "at 15:04:05 UTC", or as "after 12 s" if source
// has no clock time.
func FormatTime(source *snapshot.Source, seconds float64) string {
	if clockTime, ok := source.ComputeClockTime(seconds); ok {
		return "at " + clockTime.Local().Format("15:04:05 MST")
	}
	return "after " + units.FormatInterval(seconds)
}

// isRisingSlightly reports whether the RSS still rises at the end, by too little to have a trend.
func (g *MemoryGrowth) isRisingSlightly() bool {
	const minRiseBytes = 1 << 20
	rise := float64(g.EndBytes - g.StartBytes)
	return g.Trend == TrendFlat && g.LateRate > 0 && rise >= minRiseBytes && rise < 2*computeMinGrowth(float64(g.StartBytes))
}

// FormatTrendStep returns the next step for growth that has no finding but may be a leak,
// or "". g is the growth of s.
func (g *MemoryGrowth) FormatTrendStep(s *snapshot.Snapshot) string {
	if !slices.Contains([]Trend{TrendUnconfirmed, TrendUneven, TrendSlowing}, g.Trend) && !g.isRisingSlightly() {
		return ""
	}
	return formatNextStep(s, "To see whether reachable objects accumulate", DiffCommand)
}

// DescribeTrend returns one or two sentences about g.Trend, for a reader who sees no finding.
func (g *MemoryGrowth) DescribeTrend() string {
	duration := units.FormatInterval(g.End - g.Start)
	change := fmt.Sprintf("from %s to %s in %s", units.FormatBytes(g.StartBytes), units.FormatBytes(g.EndBytes), duration)
	switch g.Trend {
	case TrendFlat:
		text := "The RSS shows no lasting growth: " + change
		if g.isRisingSlightly() {
			text = "The RSS rose " + change + ", too little to tell a leak from garbage or warm-up"
		}
		return text + ". A leak of under " +
			units.FormatByteRate(computeMinGrowth(float64(g.StartBytes))/(g.End-g.Start)) + " takes longer to detect."
	case TrendGrowing:
		return "Memory grows steadily: the RSS went " + change + "."
	case TrendLevelled:
		return "The RSS went " + change + ", and has been level for the last " + units.FormatInterval(g.End-g.LevelTime) + ", as after warm-up."
	case TrendSlowing:
		return "The RSS rose " + change + ", and has slowed to " + units.FormatByteRate(g.LateRate) + ", as in warm-up. A longer observation shows whether it stops."
	case TrendBounded:
		if g.isTransientHeapGrowth() {
			return "The RSS rose " + change + " as Ruby's transient heap filled, which stops at 32 MiB."
		}
		return "The RSS rose " + change + ", but the growth is garbage: the last major GC freed it."
	case TrendUnconfirmed:
		return "The RSS rose steadily " + change + ", in Ruby's objects. Whether they are garbage or a leak is unknown until a major GC runs."
	case TrendUneven:
		return "The RSS rose " + change + ", but not steadily enough to tell a leak from warm-up. A longer observation does."
	case TrendSpike:
		return fmt.Sprintf("The RSS went %s, with %s of up to %s.", change, units.FormatQuantity(g.Spike.Count, "spike"), units.FormatBytes(g.Spike.PeakBytes))
	default:
		return fmt.Sprintf("Whether the RSS grows is unknown: that takes %d s, and it went %s.", MinTrendSeconds, change)
	}
}
