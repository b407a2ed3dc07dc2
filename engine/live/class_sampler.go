package live

import (
	"errors"
	"math"
	"time"

	"gcview/engine"
	"gcview/engine/cruby/gc"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

const (
	// frameScanTime limits the time for which one frame reads pages for the histogram.
	frameScanTime = 8 * time.Millisecond
	// initialScanTime is that limit when sampling begins, and
	// reportScanTime for [engine.ClassSamplingReport].
	initialScanTime, reportScanTime = 100 * time.Millisecond, 3 * time.Second
	// minRoundInterval is the minimum interval between two passes over the heap.
	minRoundInterval = 500 * time.Millisecond
	// backgroundBuildInterval is the minimum interval between the tables of a recording.
	backgroundBuildInterval = 4 * time.Second
	// maxPriorityPages is the largest number of visible pages that are read in every frame.
	maxPriorityPages = 128
)

// A classSampler schedules a [gc.ClassScanner] within CPU budgets. Its zero value is off.
type classSampler struct {
	mode                                engine.ClassSampling
	backgroundBudgets, displayedBudgets classBudgets
	classScan
}

// classBudgets are in seconds of CPU time. They are separate, so that neither task
// starves the other.
type classBudgets struct{ histogram, promotions tokenBucket }

// A classScan is the part of a classSampler that belongs to one Ruby process.
type classScan struct {
	heap     *heapReader
	resolver *lazyClassResolver
	scanner  *gc.ClassScanner

	nextRoundTime time.Time
	// hasNewReadings is true if table is older than the scanner's state.
	hasNewReadings bool
	table          *snapshot.ClassTable
	nextBuildTime  time.Time
	// oldestTime is the snapshot time at which the least recently read page of table was
	// last known to be unchanged.
	oldestTime float64
}

// SetClassSampling implements [engine.ClassSampler].
func (s *Source) SetClassSampling(mode engine.ClassSampling) {
	c := &s.classSampler
	if c.backgroundBudgets == (classBudgets{}) {
		c.backgroundBudgets = classBudgets{tokenBucket{perSecond: 0.0005, burst: 0.03}, tokenBucket{perSecond: 0.001, burst: 0.1}}
		c.displayedBudgets = classBudgets{tokenBucket{perSecond: 0.04, burst: 0.05}, tokenBucket{perSecond: 0.01, burst: 0.05}}
	}
	previous := c.mode
	switch c.mode = mode; {
	case mode == engine.ClassSamplingReport:
		s.readClasses(reportScanTime)
	case mode > previous:
		s.readClasses(initialScanTime)
	}
	s.frame = new(*s.frame)
	s.populateClasses()
}

// readClasses updates the promotions and starts a new pass over the heap, which runs for
// up to timeLimit regardless of the budgets.
func (s *Source) readClasses(timeLimit time.Duration) {
	c := &s.classSampler
	if !s.prepareClassScanner() {
		return
	}
	c.resolver.expireBackoff()
	isRoundStarted := false
	// An attempt fails if it overlaps a step of the collector, which a suspended process never leaves.
	for deadline := time.Now().Add(timeLimit); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		err := s.samplePromotions()
		if !isRoundStarted {
			isRoundStarted = s.startClassRound() == nil
		}
		err = errors.Join(err, s.scanClassesUntil(deadline))
		if err == nil && isRoundStarted || errors.Is(err, errNoClassNames) || s.stepper.IsSuspended() || s.HasExited() {
			break
		}
	}
	c.hasNewReadings = true
	c.expireTable()
}

// prepareClassScanner creates the scanner of the current Ruby if necessary. It returns
// false if sampling is off.
func (s *Source) prepareClassScanner() bool {
	c := &s.classSampler
	if c.mode == engine.ClassSamplingOff {
		return false
	}
	if c.heap != s.heap {
		resolver := &lazyClassResolver{ruby: s.ruby}
		c.classScan = classScan{heap: s.heap, resolver: resolver, scanner: gc.NewClassScanner(s.heap.HeapReader, resolver)}
	}
	c.scanner.KeepsSlots, c.scanner.IsStopped = c.mode == engine.ClassSamplingDisplayed, s.stepper.IsSuspended()
	return true
}

// samplePromotions counts the new promotions, unless sampling is off.
func (s *Source) samplePromotions() error {
	if !s.prepareClassScanner() {
		return nil
	}
	now, err := s.poller.poll()
	if err != nil || !s.classSampler.scanner.HasUncountedPromotions(now.Sample) {
		return err
	}
	s.classSampler.hasNewReadings = true
	return s.classSampler.scanner.SamplePromotions(now.Sample)
}

// sampleFinalPromotions is like samplePromotions, for the last frame of an exiting Ruby.
func (s *Source) sampleFinalPromotions() {
	_ = s.samplePromotions() // On error the promotions since the last comparison are missed.
	s.classSampler.expireTable()
}

// expireTable makes the next frame include every reading so far.
func (c *classSampler) expireTable() { c.nextBuildTime = time.Time{} }

func (s *Source) startClassRound() error {
	now, err := s.poller.poll()
	if err != nil {
		return err
	}
	return s.classSampler.scanner.StartRound(now.Sample)
}

// scanClassesUntil scans one batch even after deadline, so that a scheduling delay does not
// leave the only frame of a trace without classes.
func (s *Source) scanClassesUntil(deadline time.Time) error {
	for c, hasTime := &s.classSampler, true; hasTime && c.scanner.IsInRound(); hasTime = time.Now().Before(deadline) {
		if err := c.scanner.ScanBatch(time.Since(s.startTime).Seconds()); err != nil {
			return err
		}
		c.hasNewReadings = true
	}
	return nil
}

func (c *classSampler) getBudgets() *classBudgets {
	if c.mode == engine.ClassSamplingDisplayed {
		return &c.displayedBudgets
	}
	return &c.backgroundBudgets
}

// measureCPUTime returns an upper bound on the CPU time of work. The process's clock
// includes other goroutines, and the elapsed time includes scheduling delays.
func measureCPUTime(work func()) time.Duration {
	start := time.Now()
	return min(proc.MeasureProcessCPUTime(work), time.Since(start))
}

// runWithClassBudget calls work, and charges its cost to budget. While the classes are
// displayed, it is also charged to the UI's frames, so that their total is unchanged.
func (s *Source) runWithClassBudget(budget *tokenBucket, work func()) time.Duration {
	cost := measureCPUTime(work)
	if budget.consume(time.Now(), cost.Seconds()); s.classSampler.mode == engine.ClassSamplingDisplayed {
		s.limiter.displayBudget.consume(time.Now(), cost.Seconds())
	}
	return cost
}

// getPromotionDelay returns the time until a frame would count new promotions.
func (s *Source) getPromotionDelay() time.Duration {
	c := &s.classSampler
	if !s.prepareClassScanner() || !c.scanner.HasUncountedPromotions(s.poller.getLastSample()) {
		return math.MaxInt64
	}
	return c.getBudgets().promotions.waitDuration(time.Now())
}

func (p *poller) getLastSample() *gc.Sample {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.history.lastSample.Sample
}

// canScanClasses reports whether a frame would read pages for the histogram.
func (s *Source) canScanClasses() bool {
	c, now := &s.classSampler, time.Now()
	return s.prepareClassScanner() && c.getBudgets().histogram.waitDuration(now) == 0 &&
		(c.scanner.IsInRound() || now.After(c.nextRoundTime) && !c.scanner.IsCurrent(s.poller.getLastSample()))
}

// hasClassesToDisplay reports whether the UI needs a frame only to read more classes.
func (s *Source) hasClassesToDisplay() bool {
	return s.classSampler.mode == engine.ClassSamplingDisplayed && s.canScanClasses()
}

// sampleClasses does the work that the budgets allow. A failed read is retried in a later
// frame.
func (s *Source) sampleClasses() {
	c := &s.classSampler
	if s.getPromotionDelay() == 0 {
		s.runWithClassBudget(&c.getBudgets().promotions, func() { _ = s.samplePromotions() })
	}
	if s.canScanClasses() {
		s.runWithClassBudget(&c.getBudgets().histogram, s.scanClasses)
	}
}

func (s *Source) scanClasses() {
	c, start := &s.classSampler, time.Now()
	if !c.scanner.IsInRound() {
		if s.startClassRound() != nil {
			return
		}
		c.nextRoundTime = start.Add(minRoundInterval)
	} else if c.scanner.KeepsSlots && len(s.visiblePages) <= maxPriorityPages {
		_ = c.scanner.ScanPagesAt(s.visiblePages, start.Sub(s.startTime).Seconds())
	}
	_ = s.scanClassesUntil(time.Now().Add(frameScanTime))
}

// populateClasses adds the class table to s.frame, which must not be published yet.
func (s *Source) populateClasses() {
	// A table is rebuilt at most once in buildIntervalFactor times its cost.
	const buildIntervalFactor = 100
	c := &s.classSampler
	if s.frame.Classes = nil; !s.prepareClassScanner() {
		return
	}
	last, start, isDisplayed := s.poller.getLastSample(), time.Now(), c.mode == engine.ClassSamplingDisplayed
	now := s.poller.now().Sub(s.startTime).Seconds()
	if c.hasNewReadings && (start.After(c.nextBuildTime) || isDisplayed && !c.scanner.IsInRound()) {
		cost := s.runWithClassBudget(&c.getBudgets().histogram, func() { c.table, c.oldestTime = c.scanner.BuildTable(last, now) })
		c.hasNewReadings, c.nextBuildTime = false, start.Add(buildIntervalFactor*cost)
		// Tables take at most half of the budget, which leaves the rest for reading pages.
		if !isDisplayed && len(c.table.Rows) > 0 {
			c.nextBuildTime = start.Add(max(backgroundBuildInterval, 2*c.backgroundBudgets.histogram.refillDuration(cost.Seconds())))
		}
	}
	if c.table == nil || len(c.table.Rows) == 0 {
		return
	}
	if !c.hasNewReadings && c.scanner.IsCurrent(last) {
		c.oldestTime = now
	}
	table := *c.table
	if table.Age = max(0, now-c.oldestTime); isDisplayed {
		cost := measureCPUTime(func() { s.frame.Pools, table.Names = c.scanner.AnnotatePages(s.frame.Pools) })
		s.limiter.displayBudget.consume(start, cost.Seconds())
	}
	s.frame.Classes = &table
}
