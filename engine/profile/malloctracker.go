package profile

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"gcview/engine/cruby/layout"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/proc/mallocprobe"
	"gcview/engine/profile/liveblocks"
	"gcview/engine/profile/stacks"
)

// maxCycleIncrement bounds a valid increase of GC.count between two reads. An exiting
// Ruby frees rb_objspace, whose counters are then arbitrary.
const maxCycleIncrement = 1 << 20

// A mallocTracker stores the sampled blocks of one process until they are freed. Its
// methods may be called concurrently.
type mallocTracker struct {
	probes *mallocprobe.Probes
	// text is the allocator's code.
	text proc.Range
	// interval is the sampling interval in bytes. Only the sampler uses it.
	interval int64

	// mu guards the following fields. Session.mu must not be locked while mu is held.
	mu     sync.Mutex
	blocks *liveblocks.Set
	totals mallocTotals
	// startCPUTime and startCycleCount are the values when the probes were attached.
	startCPUTime    time.Duration
	startCycleCount int64
}

// newMallocTracker loads the probes, but does not attach them.
func (t *target) newMallocTracker() (*mallocTracker, error) {
	allocator, err := mallocprobe.FindAllocator(t.ruby.Process, t.ruby.Image)
	if err != nil {
		return nil, err
	}
	probes, err := mallocprobe.Load(t.ruby.Process, allocator)
	if err != nil {
		return nil, err
	}
	k := &mallocTracker{probes: probes, text: allocator.Text.Range, interval: cmp.Or(t.options.Interval, initialMallocInterval), blocks: liveblocks.NewSet()}
	k.readCycles(t.ruby)
	k.startCycleCount = k.blocks.Started.All
	k.startCPUTime, _ = proc.ReadCPUClock(t.ruby.PID) // The sampler detects process exit.
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mallocTrackers = append(t.mallocTrackers, k)
	return k, nil
}

// readCycles updates the collection counts of k.blocks. k.mu must be locked.
func (k *mallocTracker) readCycles(ruby *live.Ruby) {
	state, err := ruby.ReadGCState()
	previous := k.blocks.Started
	if increment := state.GCCount - previous.All; err != nil || increment < 0 || increment > maxCycleIncrement && previous.All != 0 {
		return // The sampler detects process exit.
	}
	started := liveblocks.Cycles{All: state.GCCount, Major: state.MajorCount}
	completed := started
	if state.Flags.Mode() != layout.ModeNone || state.Flags&layout.FlagDuringGC != 0 {
		// The flags do not identify a major cycle while it sweeps, so the last major is
		// complete only once a later cycle has started or the collector is idle.
		completed = liveblocks.Cycles{All: started.All - 1, Major: max(k.blocks.Completed.Major, started.Major-1)}
		if started.All > previous.All && started.Major == previous.Major {
			completed.Major = started.Major
		}
	}
	k.blocks.Started, k.blocks.Completed = started, completed
}

// removeFreedBlocks applies the queue of frees to k.blocks. k.mu must be locked.
func (k *mallocTracker) removeFreedBlocks(ruby *live.Ruby) {
	k.readCycles(ruby)
	for address, ok := k.probes.PopFreedBlock(); ok; address, ok = k.probes.PopFreedBlock() {
		k.blocks.Remove(address)
	}
}

// update removes the freed blocks and updates k.totals. It returns the cumulative
// duration of the stops.
func (k *mallocTracker) update(ruby *live.Ruby) (stopTime time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.removeFreedBlocks(ruby)
	if cpuTime, err := proc.ReadCPUClock(ruby.PID); err == nil {
		k.totals.cpuTime = cpuTime - k.startCPUTime
		k.totals.Stats, _ = k.probes.ReadStats() // The lookup of an array's only element cannot fail.
	}
	return k.totals.stopTime
}

func (k *mallocTracker) recordEntry() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.totals.entryCount++
}

// recordStopTime records that the thread of call is about to be resumed.
func (k *mallocTracker) recordStopTime(call mallocprobe.Call) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// A longer time is a sampling gap, during which the tracer resumed the thread.
	if elapsed := call.MeasureElapsedTime(); elapsed > 0 && elapsed < minGap {
		k.totals.stopTime += elapsed
	}
}

// addBlock tracks block, which its thread must not be able to free during the call.
func (k *mallocTracker) addBlock(ruby *live.Ruby, block *liveblocks.Block) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	// The queue may contain an earlier block at the same address.
	if k.removeFreedBlocks(ruby); k.blocks.Len() == mallocprobe.MaxTrackedBlocks {
		for _, address := range k.blocks.Downsample() {
			k.probes.Untrack(address)
		}
	}
	k.blocks.Add(block)
	k.totals.sampleCount++
	k.totals.allocatedBytes += block.Weight
	return k.probes.Track(block.Address)
}

func (k *mallocTracker) discardBlock(block *liveblocks.Block) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.probes.Untrack(block.Address)
	k.blocks.Remove(block.Address)
}

func (k *mallocTracker) setStack(block *liveblocks.Block, stack []stacks.FrameID, siteDepth int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.blocks.SetStack(block, stack, siteDepth)
}

// closeMallocTracker removes the probes, and adds the remaining blocks to the
// session's builder.
func (t *target) closeMallocTracker() {
	k := t.malloc
	k.update(t.ruby)
	k.probes.Close()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mallocTrackers = slices.DeleteFunc(t.mallocTrackers, func(other *mallocTracker) bool { return other == k })
	k.addToProfile(t.builder, &t.mallocTotals)
}

// addToProfile adds the live blocks to builder, and the counts of k to totals.
func (k *mallocTracker) addToProfile(builder *stacks.Builder, totals *mallocTotals) {
	k.mu.Lock()
	defer k.mu.Unlock()
	liveBlocks, collectable := k.blocks.Partition()
	for _, block := range liveBlocks {
		builder.Add(block.Time, block.Thread, block.Stack, block.Weight)
		totals.liveBytes += block.Weight
	}
	own := k.totals
	own.lacksCycle = k.blocks.Completed.All <= k.startCycleCount
	totals.add(own)
	for _, block := range collectable {
		totals.addCollectable(builder, block)
	}
}
