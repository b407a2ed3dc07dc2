package profile

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gcview/engine/proc/ptrace"
	"gcview/engine/units"
)

// An overheadBudget is the fraction of a thread's running time that each kind of
// overhead may add.
type overheadBudget struct {
	// traps is the budget for watched writes that do not stop the thread.
	traps float64
	// ticks is the budget for the stops that start and end windows. samples is the
	// budget for stops at writes, which also receive the unused trap budget.
	ticks, samples float64
}

// defaultBudget keeps the overhead under 10%. Waking an idle CPU and refilling its
// caches, which the pacer cannot measure, can double the budgeted overhead.
var defaultBudget = overheadBudget{traps: 0.018, ticks: 0.005, samples: 0.015}

const (
	// decayTimeConstant is the time constant of the exponential decay of pacer.recent.
	decayTimeConstant = time.Second
	// minPeriod and maxPeriod bound the combined duration of a window and its gap.
	minPeriod = 2 * time.Millisecond
	maxPeriod = 200 * time.Millisecond

	// probeDuration is too short for the thread to block within a probe.
	probeDuration   = 20 * time.Microsecond
	windowsPerProbe = 4
	// With minWindowCount windows, the share of a phase that is longer than a window has a
	// standard error of at most five points.
	minWindowCount = 100
)

// A pacer keeps the overhead of watching refills within a budget, without sampling
// bias.
//
// Each watched write traps, and a stop costs twenty times as much in addition, so
// only one write in N stops the thread. If the traps alone exceed the budget, the
// thread's running time is divided into windows, in which writes are watched, and
// gaps, in which they are not.
//
// Traps slow down the code that allocates most, so a window of fixed wall-clock
// time would undersample it. Windows therefore start and end at ticks of the
// thread's CPU clock, and a tick during a trap, a stop or kernel mode is dropped.
// The remaining ticks are uniformly distributed over the program's uninstrumented
// time, so every refill has the same probability of being watched.
type pacer struct {
	// mu allows the samplers of a server's workers to share one pacer.
	mu       sync.Mutex
	budget   overheadBudget
	trapCost time.Duration
	// recent decays exponentially; total is cumulative.
	recent, total overheadStats
	// probeLatencies contains the latest measurements of the part of a stop before the
	// sampler receives the hit and after it replies. stopLatency is their median.
	probeLatencies []time.Duration
	stopLatency    time.Duration
	windowCount    int
	// isMultiplexed is true if some pools are watched only in turns, one window each.
	isMultiplexed atomic.Bool
	// threadSetup is cumulative. It is reported but has no budget, because a lower
	// sampling rate would not reduce it.
	threadSetup ptrace.ThreadSetup
}

// overheadStats accumulates times and costs in nanoseconds. writeCount is an
// estimate.
type overheadStats struct {
	// tickTime is the threads' CPU time as measured by ticks, and watchedTime is the
	// part within windows. runTime and queueTime are from schedstat.
	tickTime, watchedTime, runTime, queueTime float64
	writeCount, sampleCount, tickCount        float64
	sampleCost, tickCost                      float64
}

// cpuTime returns the denominator of the trap overhead.
func (l overheadStats) cpuTime() float64 { return max(l.tickTime, l.runTime, float64(minPeriod)) }

// runnableTime returns the denominator of the stop overhead. It includes queueTime:
// on a loaded machine a stop lasts longer, but the thread would also have waited
// for a CPU.
func (l overheadStats) runnableTime() float64 { return l.cpuTime() + l.queueTime }

// A tickInterval is the time between two consecutive ticks of a thread.
type tickInterval struct {
	kind     intervalKind
	duration time.Duration
	// startOffset is the part of duration that had elapsed when the thread started.
	// overheadStats includes it, to compensate for the intervals in which other threads
	// exit.
	startOffset time.Duration
	// These fields describe the current or next window. It represents scale times
	// windowDuration, of which trailingGap follows the window.
	windowDuration, trailingGap time.Duration
	scale                       float64
}

type intervalKind uint8

const (
	intervalWindow intervalKind = iota
	intervalGap
	intervalProbe
)

// firstInterval watches every write, because no statistics exist yet.
var firstInterval = tickInterval{kind: intervalWindow, duration: 20 * time.Millisecond, scale: 1}

// selectInitialInterval starts a new thread at a random offset in a window or gap.
// With a fixed start, part of the lifetime of short-lived threads would be
// undersampled.
func (p *pacer) selectInitialInterval() tickInterval {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.recent.watchedTime == 0 {
		s := firstInterval
		s.startOffset = rand.N(s.duration)
		return s
	}
	for { // Rejection sampling: an interval's probability is proportional to its duration.
		s := p.planGap(p.planGap(0).trailingGap)
		if s.startOffset = rand.N(3 * maxPeriod); s.startOffset >= s.duration {
			s.kind, s.duration, s.startOffset = intervalWindow, s.windowDuration, s.startOffset-s.duration
		}
		if s.startOffset < s.duration {
			return s
		}
	}
}

// planGap returns the gap before the next window, with zero duration if all writes
// can be watched. The window is at a random offset in the period that it
// represents, which starts after previousGap. A fixed offset would leave parts of a
// program unsampled.
func (p *pacer) planGap(previousGap time.Duration) tickInterval {
	l := p.recent
	period := 2 * l.tickCost / (l.tickCount + 0.01) / p.budget.ticks * l.cpuTime() / l.runnableTime()
	halfRunTime := p.total.cpuTime() / 2 // A short-lived program also needs several windows.
	period = max(min(period, halfRunTime, float64(maxPeriod)), float64(minPeriod)) * (0.75 + rand.Float64()/2)
	s := tickInterval{kind: intervalGap, scale: max(1, l.writeCount*float64(p.trapCost)/l.watchedTime/p.budget.traps)}
	s.windowDuration = max(probeDuration, time.Duration(period/s.scale))
	unwatched := time.Duration((s.scale - 1) * float64(s.windowDuration))
	s.trailingGap = time.Duration(rand.Float64() * float64(unwatched))
	s.duration = previousGap + unwatched - s.trailingGap
	return s
}

// remainingTime returns the thread's CPU time until its next tick.
func (s tickInterval) remainingTime() time.Duration {
	return max(probeDuration, s.duration-s.startOffset)
}

// advanceInterval ends s at its tick and replaces it with the next interval.
// waitTime is the time since a thread was last resumed.
func (p *pacer) advanceInterval(s *tickInterval, waitTime time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recordCost(s.duration, func(l *overheadStats) {
		if l.tickTime += float64(s.duration); s.kind == intervalWindow {
			l.watchedTime += float64(s.duration)
		}
	})
	switch s.startOffset = 0; s.kind {
	case intervalProbe:
		p.probeLatencies = append(p.probeLatencies[max(0, len(p.probeLatencies)-14):], max(0, waitTime-probeDuration))
		p.stopLatency = slices.Sorted(slices.Values(p.probeLatencies))[len(p.probeLatencies)/2]
	case intervalWindow:
		if *s = p.planGap(s.trailingGap); s.duration > 0 {
			return
		}
	}
	if s.kind != intervalProbe && (p.windowCount%windowsPerProbe == 0 || len(p.probeLatencies) < 3) {
		s.kind, s.duration = intervalProbe, probeDuration
		return
	}
	p.windowCount++
	s.kind, s.duration = intervalWindow, s.windowDuration
}

// samplingPeriod returns the number of watched writes that the next sample should
// represent.
func (p *pacer) samplingPeriod() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.recent
	allowed := p.budget.samples + max(0, p.budget.traps-l.writeCount*float64(p.trapCost)/l.cpuTime())
	// Limit the weight of one sample, in case one of the first few stops is slow.
	const maxSampleFraction = 1.0 / 8
	return 1 + uint64(l.writeCount*min(l.sampleCost/(l.sampleCount+0.01)/l.runnableTime()/allowed, maxSampleFraction))
}

// recordSchedTimes records a thread's run time and queue time between two ticks.
func (p *pacer) recordSchedTimes(t schedTimes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recordCost(0, func(l *overheadStats) {
		l.runTime, l.queueTime = l.runTime+float64(t.runTime), l.queueTime+float64(t.queueTime)
	})
}

// recordSample records a stop at a write and the number of writes that it
// represents.
func (p *pacer) recordSample(writes uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recordCost(time.Duration(writes)*p.trapCost, func(l *overheadStats) { l.writeCount, l.sampleCount = l.writeCount+float64(writes), l.sampleCount+1 })
}

// recordStop records the cost of a stop: handlerTime, spent in the sampler, plus
// stopLatency.
func (p *pacer) recordStop(handlerTime time.Duration, tick bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	cost := handlerTime + p.stopLatency
	p.recordCost(cost, func(l *overheadStats) {
		if tick {
			l.tickCost, l.tickCount = l.tickCost+float64(cost), l.tickCount+1
		} else {
			l.sampleCost += float64(cost)
		}
	})
}

// recordThreadSetup records the cost of threads that have started or exited.
func (p *pacer) recordThreadSetup(setup ptrace.ThreadSetup) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.threadSetup.StartCount += setup.StartCount
	p.threadSetup.Duration += setup.Duration
}

// recordCost decays p.recent by elapsed, then applies update to p.recent and
// p.total.
func (p *pacer) recordCost(elapsed time.Duration, update func(*overheadStats)) {
	decayFactor, l := math.Exp(-float64(elapsed)/float64(decayTimeConstant)), &p.recent
	for _, field := range []*float64{&l.tickTime, &l.watchedTime, &l.runTime, &l.queueTime, &l.writeCount, &l.sampleCount, &l.tickCount, &l.sampleCost, &l.tickCost} {
		*field *= decayFactor
	}
	update(&p.recent)
	update(&p.total)
}

// estimateOverhead returns the measured costs of traps, stops and thread setup as a
// fraction of the threads' running time.
func (p *pacer) estimateOverhead() float64 {
	l := p.total
	// The two stops of a thread start involve only the tracer, so their combined
	// context switch count equals the count of one stop that involves the sampler.
	setupCost := float64(p.threadSetup.Duration + time.Duration(p.threadSetup.StartCount)*p.stopLatency)
	return l.writeCount*float64(p.trapCost)/l.cpuTime() + (l.sampleCost+l.tickCost+setupCost)/l.runnableTime()
}

// formatNotes returns notes on the overhead and the precision, or nil if there are no
// samples.
func (p *pacer) formatNotes() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.total.sampleCount == 0 {
		return nil
	}
	minOverhead := p.estimateOverhead()
	notes := []string{"Sampling slowed the program by " + units.FormatPercent(minOverhead) + " to " + units.FormatPercent(2*minOverhead) + ". The shares are estimates."}
	hasGaps := p.isMultiplexed.Load() || p.total.watchedTime < 0.9*p.total.tickTime
	if hasGaps && p.windowCount < minWindowCount {
		notes = append(notes, "The samples come from only "+units.FormatQuantity(p.windowCount+1, "time window")+
			", so a phase of the program may be missed or overstated. Profile for longer.")
	}
	return notes
}
