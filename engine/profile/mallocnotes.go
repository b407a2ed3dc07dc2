package profile

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"gcview/engine/proc/mallocprobe"
	"gcview/engine/profile/liveblocks"
	"gcview/engine/profile/stacks"
	"gcview/engine/units"
)

// MallocWarning states the cost of the malloc event before any overhead is measured.
const MallocWarning = "Every call of malloc and free is probed, which can make the program several times slower."

// maxPendingSignals is the number of sampled calls whose stop may be pending, or
// cancelled by the end of sampling, before a note reports them as lost.
const maxPendingSignals = 8

// mallocTotals contains the counts for the notes of a malloc profile.
type mallocTotals struct {
	mallocprobe.Stats
	// entryCount counts the stops at an entry, and sampleCount the blocks that were tracked.
	entryCount, sampleCount int64
	allocatedBytes          int64
	// liveBytes is the total of the blocks in the profile.
	liveBytes int64
	// cpuTime is that of the process, including the probes.
	cpuTime, stopTime time.Duration
	// lacksCycle is true if a process completed no collection, and lacksOwners if its
	// last heap scan failed.
	lacksCycle, lacksOwners bool
	// collectableBytes is keyed by the innermost Ruby frame, without its location.
	collectableBytes map[string]int64
}

func (m *mallocTotals) add(other mallocTotals) {
	m.CallCount += other.CallCount
	m.SampledCount += other.SampledCount
	m.MinCost += other.MinCost
	m.entryCount += other.entryCount
	m.sampleCount += other.sampleCount
	m.allocatedBytes += other.allocatedBytes
	m.cpuTime += other.cpuTime
	m.stopTime += other.stopTime
	m.lacksCycle = m.lacksCycle || other.lacksCycle && other.sampleCount > 0
	m.lacksOwners = m.lacksOwners || other.lacksOwners
}

func (m *mallocTotals) addCollectable(builder *stacks.Builder, block *liveblocks.Block) {
	if m.collectableBytes == nil {
		m.collectableBytes = map[string]int64{}
	}
	label := "native code"
	if index := slices.IndexFunc(block.Stack, func(id stacks.FrameID) bool { return builder.GetFrame(id).Kind.IsRubyMethod() }); index >= 0 {
		label = builder.GetFrame(block.Stack[index]).Label(0)
	}
	m.collectableBytes[label] += block.Weight
}

// buildMallocProfile returns the blocks that are live now. s.mu must be locked.
func (s *Session) buildMallocProfile() *stacks.Profile {
	builder, totals := stacks.NewBuilderFrom(s.builder.Profile(), s.options.FrameBuffer), s.mallocTotals
	totals.collectableBytes = maps.Clone(totals.collectableBytes)
	for _, k := range s.mallocTrackers {
		k.addToProfile(builder, &totals)
	}
	builder.Notes = append(builder.Notes, totals.formatNotes()...)
	return builder.Profile()
}

func (m *mallocTotals) formatNotes() (notes []string) {
	if lostCount := m.SampledCount - m.entryCount; lostCount > maxPendingSignals {
		notes = append(notes, fmt.Sprintf("Lost %s of %s, in threads that block SIGURG or while gcview was suspended. Their blocks are missing.",
			units.FormatCount(lostCount), units.FormatQuantity(m.SampledCount, "sample")))
	}
	if m.sampleCount == 0 {
		return append(notes, "No allocation has been sampled.", MallocWarning)
	}
	// Three times the mean interval contains no sample with a probability of 5%.
	notes = append(notes, fmt.Sprintf("Sizes are estimates: these are the live ones of %s of about %s allocated. A leak under %s may be missed.",
		units.FormatQuantity(m.sampleCount, "sample"), units.FormatBytes(m.allocatedBytes), units.FormatBytes(3*m.allocatedBytes/m.sampleCount)))
	if len(m.collectableBytes) > 0 {
		var total int64
		for _, bytes := range m.collectableBytes {
			total += bytes
		}
		largest := slices.MaxFunc(slices.Sorted(maps.Keys(m.collectableBytes)), func(a, b string) int {
			return cmp.Compare(m.collectableBytes[a], m.collectableBytes[b])
		})
		notes = append(notes, fmt.Sprintf("Excluded: about %s that garbage collection may yet free, of which %s from %s. -e retained shows what Ruby objects retain.",
			units.FormatBytes(total), units.FormatBytes(m.collectableBytes[largest]), largest))
		// With the default settings, this much memory triggers a collection if it is reported to Ruby.
		const defaultMallocLimitMax, minLiveFactor = 32 << 20, 10
		if m.collectableBytes[largest] > max(defaultMallocLimitMax, minLiveFactor*m.liveBytes) {
			notes = slices.Insert(notes, 0, fmt.Sprintf("Most memory is not in the stacks below: %s from %s belongs to Ruby objects that no GC has freed yet. "+
				"If they are garbage that wraps native memory, release it explicitly, or have the extension call rb_gc_adjust_memory_usage.",
				units.FormatBytes(m.collectableBytes[largest]), largest))
		}
	}
	if m.lacksOwners {
		notes = append(notes, "The heap could not be scanned, so the stacks may include blocks of unreachable Ruby objects.")
	} else if m.lacksCycle {
		notes = append(notes, "No garbage collection completed, so the stacks may include C structures of unreachable Ruby objects.")
	}
	return append(notes, fmt.Sprintf("Probing %s slowed the program: its CPU time grew by a factor of at least %.1f, and samples stopped its threads for %s. "+
		"The factor omits indirect costs, which can be larger.",
		units.FormatQuantity(m.CallCount, "call"), math.Floor(10*m.computeMinCPUFactor())/10, units.FormatSeconds(m.stopTime.Seconds())))
}

// computeMinCPUFactor returns a lower bound of the CPU time with the probes, divided by
// the CPU time without them. It is 1 if cpuTime and MinCost are inconsistent.
func (m *mallocTotals) computeMinCPUFactor() float64 {
	if m.cpuTime <= m.MinCost {
		return 1
	}
	return float64(m.cpuTime) / float64(m.cpuTime-m.MinCost)
}
