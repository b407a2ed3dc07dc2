package live

import (
	"context"
	"slices"
	"time"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

const (
	// The average delay after a walk of malloc's heaps is its CPU time times one of these
	// factors.
	interactiveDelayFactor, recordingDelayFactor = 30, 300
	minRSSSampleDelay, maxRSSSampleDelay         = 2 * time.Second, 5 * time.Minute
	// While the RSS changes, a walk may start up to maxRSSSampleAdvance before its delay
	// has elapsed. Later delays make up for it.
	maxRSSSampleAdvance = 30 * time.Second
	// A walk starts regardless of its delay if the RSS exceeds that of every breakdown by
	// this factor. The costs of such walks form a geometric series.
	urgentGrowthFactor = 1.5
	// slowWalkDuration is the wall-clock time above which growth during a walk is corrected for.
	slowWalkDuration = 500 * time.Millisecond
	// minChangeBytes is the smallest change of the RSS, or of malloc's used bytes, that
	// justifies extra work.
	minChangeBytes = 1 << 20
	// maxBaselinePageBytes is the size of the largest heap whose object buffers are summed
	// before malloc has grown.
	maxBaselinePageBytes = 64 << 20
)

// An rssSampler updates the RSS breakdown in the background, so that frames are not
// delayed.
type rssSampler struct {
	enabled   bool
	breakdown rssBreakdown
	series    snapshot.Series
	// lastSample is the result of the most recent walk. Its durations are zero once they
	// have been charged to budget.
	lastSample rssSample
	// budget is in seconds of delay.
	budget tokenBucket
	// baselineMallocBytes is the lowest malloc_used_resident since object buffers were last summed.
	baselineMallocBytes int64
	// maxRSS is the highest RSS at the end of any walk.
	maxRSS int64
	// During a walk, result receives its sample and cancel aborts it.
	result chan rssSample
	cancel context.CancelFunc
}

// An rssSample is the result of a walk. breakdown is empty if the process exited.
type rssSample struct {
	breakdown rssBreakdown
	// scan is nil if it was skipped or failed.
	scan *bufferScan
	// time is the end of the walk of malloc's heaps.
	time time.Time
	// scanDuration is for the sum of the object buffers. Both are CPU times: wall-clock
	// time would suppress breakdowns on an overloaded machine.
	walkDuration, scanDuration time.Duration
}

func (a *rssSampler) startWalk(ruby *Ruby, frame *snapshot.Snapshot) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan rssSample, 1)
	a.result, a.cancel = result, cancel
	isFirst, baselineBytes := len(a.series) == 0, a.baselineMallocBytes
	go func() {
		defer cancel()
		var sample rssSample
		start := time.Now()
		sample.walkDuration = proc.MeasureCPUTime(func() {
			sample.breakdown, _ = ruby.measureRSSBreakdown(ctx, frame) // The poller detects process exit.
		})
		sample.time = time.Now()
		if !isFirst && sample.time.Sub(start) > slowWalkDuration {
			sample.excludeLateGrowth(frame)
		}
		// Object buffers explain malloc's growth, so they are summed only while it grows.
		used := sample.breakdown.values.Get("malloc_used_resident")
		if used.Known && (isFirst && frame.PageCount()*frame.PageSize <= maxBaselinePageBytes || !isFirst && used.Value >= baselineBytes+minChangeBytes) {
			sample.scanDuration = proc.MeasureCPUTime(func() { sample.scan = ruby.scanObjectBuffers(ctx, frame) })
		}
		result <- sample
	}()
}

// excludeLateGrowth removes the growth since frame from the unexplained memory and the
// total. The total is read last, so no category has what was allocated during the walk.
func (s *rssSample) excludeLateGrowth(frame *snapshot.Snapshot) {
	values := s.breakdown.values
	lateBytes := min(values.Get(snapshot.KeyRSS).Value-frame.Usage.RSS.Value, values.Get("other").Value-frame.Memory.Get("other").Value)
	for i, value := range values {
		if value.Name == snapshot.KeyRSS || value.Name == "other" {
			values[i].Count -= max(0, lateBytes)
		}
	}
}

func (s *Source) storeRSSSample(sample rssSample) {
	a := &s.rssSampler
	sample.walkDuration, sample.scanDuration = sample.walkDuration+a.lastSample.walkDuration, sample.scanDuration+a.lastSample.scanDuration
	a.result, a.lastSample = nil, sample
	a.maxRSS = max(a.maxRSS, s.frame.Usage.RSS.Value)
	values := sample.breakdown.values
	if values == nil {
		return
	}
	if used := values.Get("malloc_used_resident").Value; len(a.series) == 0 || used < a.baselineMallocBytes || sample.scan != nil {
		a.baselineMallocBytes = used
	}
	a.breakdown = sample.breakdown
	point := snapshot.NewMemoryPoint(sample.time.Sub(s.startTime).Seconds(), values, sample.breakdown.sizeClasses)
	if scan := sample.scan; scan != nil {
		buffers := snapshot.Value{Name: "malloc_objects", Count: scan.bufferBytes}
		a.breakdown.values = append(a.breakdown.values, buffers)
		point.Values = slices.Concat(point.Values, snapshot.Values{buffers}, scan.buildSeriesValues())
	}
	a.series = a.series.AppendPoint(point, snapshot.MaxMemoryPoints)
}

// pollRSSSampler starts a malloc heap walk if one is due, and reports whether a walk
// has finished. No walk starts while the pages are stale.
func (s *Source) pollRSSSampler(delayFactor time.Duration) bool {
	a := &s.rssSampler
	select {
	case sample := <-a.result:
		s.storeRSSSample(sample)
		return true
	default:
	}
	last := &a.lastSample
	delay := min(delayFactor*last.walkDuration, maxRSSSampleDelay) + delayFactor*last.scanDuration
	a.budget.perSecond, a.budget.burst = 1, 0
	a.budget.consume(last.time, delay.Seconds())
	last.walkDuration, last.scanDuration = 0, 0
	if hasRSSChanged(a.breakdown.values.Get(snapshot.KeyRSS), s.frame.Usage.RSS) {
		a.budget.burst = maxRSSSampleAdvance.Seconds()
	}
	isUrgent := a.maxRSS > 0 && float64(s.frame.Usage.RSS.Value) > urgentGrowthFactor*float64(a.maxRSS)
	isDue := isUrgent || time.Since(last.time) > minRSSSampleDelay && a.budget.waitDuration(time.Now()) == 0
	if frame := s.getFrameWithCurrentPages(); a.enabled && a.result == nil && isDue && frame != nil {
		a.startWalk(s.ruby, frame)
	}
	return false
}

func hasRSSChanged(before, after snapshot.Optional[int64]) bool {
	return max(after.Value-before.Value, before.Value-after.Value) >= minChangeBytes
}

// notifyOnIdleCheck returns a channel that receives when [Source.hasMemoryChanged] is
// next due. It is nil while sampling is disabled.
func (a *rssSampler) notifyOnIdleCheck() <-chan time.Time {
	if !a.enabled {
		return nil
	}
	return time.After(maxIdleFrameDelay)
}

// hasMemoryChanged reports whether a new frame would have another RSS or breakdown. A
// native leak need not trigger any collection.
func (s *Source) hasMemoryChanged() bool {
	s.poller.mu.Lock()
	defer s.poller.mu.Unlock()
	return len(s.rssSampler.result) > 0 || hasRSSChanged(s.frame.Usage.RSS, s.poller.usage.usage.RSS) ||
		hasRSSChanged(s.frame.Memory.Get(snapshot.KeyRSS), s.frame.Usage.RSS)
}

func (a *rssSampler) populateFrame(frame *snapshot.Snapshot) {
	frame.Memory, frame.MallocSizeClasses, frame.MemorySeries = a.breakdown.values, a.breakdown.sizeClasses, a.series
}

// cancelWalk aborts any walk in progress, and discards its result.
func (a *rssSampler) cancelWalk() {
	if a.result != nil {
		a.cancel()
		<-a.result
		a.result = nil
	}
}

// reset discards the breakdowns and cancels any walk in progress.
func (a *rssSampler) reset(enabled bool) {
	a.cancelWalk()
	*a = rssSampler{enabled: enabled}
}

// SetRSSSampling implements [engine.RSSSampler]. If enabled is true, it blocks
// until a new breakdown is available. Earlier breakdowns are kept in either case.
func (s *Source) SetRSSSampling(enabled bool) {
	s.rssSampler.cancelWalk()
	if s.rssSampler.enabled = enabled; !enabled {
		return
	}
	s.publishPendingChanges()
	if s.getFrameWithCurrentPages() == nil {
		_ = s.refreshFrame() // On error, the pages of the last frame are used.
	}
	s.rssSampler.startWalk(s.ruby, s.frame)
	s.storeRSSSample(<-s.rssSampler.result)
	s.publishRSSBreakdown()
}

// getFrameWithCurrentPages returns the newest frame, or nil if its pages are stale.
// Stale pages would produce incorrect values for ruby_live and ruby_free.
func (s *Source) getFrameWithCurrentPages() *snapshot.Snapshot {
	// A busy process may start another collection during every read of its pages.
	const maxPageAge = time.Second
	if from := s.heap.BitmapSample; from == nil || from.GCCount() != s.frame.Cycle && s.lastPublished.Sub(s.heap.bitmapTime) > maxPageAge {
		return nil
	}
	return s.frame
}

func (s *Source) publishRSSBreakdown() {
	s.frame = new(*s.frame)
	s.rssSampler.populateFrame(s.frame)
	// The breakdown is newer than the frame's totals, unless its walk failed.
	if rss := s.rssSampler.lastSample.breakdown.values.Get(snapshot.KeyRSS); rss.Known {
		s.frame.Usage.RSS, s.frame.Usage.PeakRSS = rss, snapshot.Known(max(rss.Value, s.frame.Usage.PeakRSS.Value))
	}
}
