package profile

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/profile/stacks"
	"gcview/engine/task"
)

// counterPollInterval is the polling interval of the allocation counters. It bounds
// the allocations that are uncounted at process exit, after which the counters
// cannot be read.
const counterPollInterval = 5 * time.Millisecond

// The maximum number of pools, and size of a page, over all supported Rubies.
const (
	maxPoolCount = 5
	maxPageBytes = 64 << 10
)

// The marker frames for allocations that have no sample.
var (
	// otherRactorsFrame is for non-main Ractors, which trigger no watchpoint.
	otherRactorsFrame = stacks.Frame{Kind: stacks.Marker, Name: "[other Ractors]"}
	// unsampledFrame is for the pools in which no refill was sampled.
	unsampledFrame = stacks.Frame{Kind: stacks.Marker, Name: "[not sampled]"}
)

// poolBytes contains a number of slot bytes for each pool.
type poolBytes [maxPoolCount]float64

// allocTotals compares the allocation totals estimated from alloc samples with
// Ruby's total_allocated_objects. It is safe for concurrent use.
type allocTotals struct {
	mu sync.Mutex
	// estimated is the sum of estimatedByTrace, which is keyed by trace index.
	estimated        poolBytes
	estimatedByTrace map[int]poolBytes
	// counted is the size of the counted objects whose pool is known.
	// unsizedObjectCount is the object count from a Ruby that has one counter for all
	// pools.
	counted            poolBytes
	unsizedObjectCount int64
	// hasOtherRactors is true if the counters include objects allocated by non-main
	// Ractors, which are not sampled.
	hasOtherRactors bool
}

func (a *allocTotals) addEstimate(trace, pool int, bytes float64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.estimatedByTrace == nil {
		a.estimatedByTrace = map[int]poolBytes{}
	}
	traceBytes := a.estimatedByTrace[trace]
	traceBytes[pool] += bytes
	a.estimated[pool] += bytes
	a.estimatedByTrace[trace] = traceBytes
}

func (a *allocTotals) markOtherRactors() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hasOtherRactors = true
}

// sum returns the total size of b, and its number of slots.
func (b poolBytes) sum() (bytes, objectCount float64) {
	for pool, size := range b {
		bytes += size
		objectCount += size / float64(layout.SlotSize(pool))
	}
	return bytes, objectCount
}

// buildProfile returns the samples of builder, scaled so that each pool's total equals
// Ruby's count. A pool is scaled separately, so that its sampling error does not affect
// the others. The counted bytes without a sample are one more trace.
func (a *allocTotals) buildProfile(builder *stacks.Builder) *stacks.Profile {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := builder.ScaledProfile(a.computeScale)
	frame, bytes := a.computeRemainder()
	if bytes <= 0 {
		return p
	}
	sampleCount := int64(1)
	if p.Interval > 0 {
		sampleCount = max(1, bytes/p.Interval)
	}
	extended := stacks.NewBuilderFrom(p, math.MaxInt)
	extended.AddTotal([]stacks.FrameID{extended.InternFrame(frame)}, sampleCount, bytes)
	bufferUsage := p.BufferUsage
	p = extended.Profile()
	p.BufferUsage = bufferUsage
	return p
}

// computeScale returns the ratio of Ruby's allocation count to the estimate, averaged
// over the pools of trace. It is 1 if either is 0 or hasOtherRactors is true.
func (a *allocTotals) computeScale(trace int) float64 {
	traceBytes := a.estimatedByTrace[trace]
	total, _ := traceBytes.sum()
	countedBytes, _ := a.counted.sum()
	if a.hasOtherRactors || total == 0 || countedBytes == 0 && a.unsizedObjectCount == 0 {
		return 1
	}
	_, estimatedObjectCount := a.estimated.sum()
	scale := float64(a.unsizedObjectCount) / estimatedObjectCount
	for pool, bytes := range traceBytes {
		if bytes > 0 {
			scale += bytes / total * a.counted[pool] / a.estimated[pool]
		}
	}
	return scale
}

// computeRemainder returns the bytes that Ruby counted and the scaled samples do not
// include, and the frame that represents them.
func (a *allocTotals) computeRemainder() (stacks.Frame, int64) {
	estimatedBytes, estimatedObjectCount := a.estimated.sum()
	if a.hasOtherRactors {
		meanSlotSize := float64(layout.SlotSize(0))
		if estimatedObjectCount > 0 {
			meanSlotSize = estimatedBytes / estimatedObjectCount
		}
		countedBytes, _ := a.counted.sum()
		return otherRactorsFrame, int64(countedBytes + float64(a.unsizedObjectCount)*meanSlotSize - estimatedBytes)
	}
	var bytes float64
	for pool, counted := range a.counted {
		// Less than a page can be allocated without any refill.
		if a.estimated[pool] == 0 && counted > maxPageBytes {
			bytes += counted
		}
	}
	return unsampledFrame, int64(bytes)
}

// An allocCounter adds the increments of one Ruby's allocation counters to allocTotals.
type allocCounter struct {
	*target
	// offsets contains the byte offsets of the counters in rb_objspace: one per pool,
	// or a single heap-wide counter.
	offsets []int
	// counts contains the counter values at lastRead.
	counts   []int64
	lastRead time.Time
}

// newAllocCounter returns an allocCounter whose baseline is the current counter
// values of t.
func newAllocCounter(t *target) *allocCounter {
	const key = "total_allocated_objects"
	c, ruby := &allocCounter{target: t}, t.ruby
	if offset, ok := ruby.Layout.FieldOffsets[key]; ok {
		c.offsets = []int{offset}
	} else {
		for pool := range ruby.Layout.Pool.Count {
			c.offsets = append(c.offsets, ruby.Layout.Pool.Offset(pool)+ruby.Layout.Pool.FieldOffsets[key])
		}
	}
	c.counts = make([]int64, len(c.offsets))
	c.poll()
	return c
}

// run calls poll every counterPollInterval, and a final time when ctx is done.
func (c *allocCounter) run(ctx context.Context) {
	for running := true; running; c.poll() {
		running = task.Sleep(ctx, counterPollInterval) == nil
	}
}

// poll adds the counter increments since lastRead to allocTotals. It excludes
// allocations during a sampling gap, because no sample represents them.
func (c *allocCounter) poll() {
	readStart := time.Now() // A gap just after the read must also span the next increment.
	objspace, err := proc.ReadStruct(c.ruby, c.ruby.Objspace, slices.Max(c.offsets)+8)
	if err != nil {
		return // The sampler detects process exit.
	}
	elapsed := time.Since(c.lastRead)
	c.lastRead = readStart
	// A native thread does not identify a Ractor: since 3.3 Ractors share native threads.
	if c.vm.HasOtherRactors() {
		c.allocTotals.markOtherRactors()
		c.addNote("Only the main Ractor's stacks are sampled. " + otherRactorsFrame.Name + " is the rest of Ruby's allocation count.")
	}
	c.allocTotals.mu.Lock()
	defer c.allocTotals.mu.Unlock()
	for pool, offset := range c.offsets {
		increment := objspace.Int64(offset) - c.counts[pool]
		c.counts[pool] += increment
		switch {
		// Discard an increment that spans a gap, is negative or exceeds 1 object per
		// nanosecond. Invalid values occur because an exiting Ruby frees rb_objspace.
		case elapsed >= minGap || increment < 0 || increment > (elapsed+counterPollInterval).Nanoseconds():
		case len(c.offsets) == c.ruby.Layout.Pool.Count:
			c.allocTotals.counted[pool] += float64(increment * int64(layout.SlotSize(pool)))
		default:
			c.allocTotals.unsizedObjectCount += increment
		}
	}
}
