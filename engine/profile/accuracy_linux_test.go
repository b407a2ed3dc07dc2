package profile

import (
	"fmt"
	"testing"
	"time"

	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
)

const shortInterval = int64(500 * time.Microsecond)

// forEachRuby runs a test that requires perf events on all Ruby versions in
// parallel.
func forEachRuby(t *testing.T, test func(*testing.T, rubytest.Ruby), versions ...string) {
	t.Helper()
	tracertest.RequireWatchpoints(t)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		test(t, ruby)
	}, versions...)
}

func TestCPUAttributesTimeToMethod(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		p, f := startProgram(t, ruby, "lopsided(9000)").profileUntil(newSamplingOptions(stacks.CPU, shortInterval), hasSamples(1500))
		assertNear(t, "makes_much", stackFraction(p, "makes_much"), f.Much/f.CPU, 3)
	})
}

func TestCPUMatchesGCStat(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		p, f := startProgram(t, ruby, "collecting").profileUntil(newSamplingOptions(stacks.CPU, shortInterval), hasSamples(6500))
		assertNear(t, "the collector", stackFraction(p, "[gc]"), f.Collector/f.CPU, 3)
		assertNear(t, "the collector under code that allocates nothing", stackFraction(p, "[gc]", "computes"), 0, 0.1)
		if stackFraction(p, "churns", "[marking]") == 0 || stackFraction(p, "churns", "[sweeping]") == 0 {
			t.Errorf("a phase is missing from %v", sumByStack(p))
		}
	})
}

// raisedBudget is over ten times defaultBudget, which shortens a test.
var raisedBudget = overheadBudget{traps: 0.3, ticks: 0.1, samples: 0.3}

// hasStopCount returns a condition that sets budget, and is true after n stops of the
// alloc event.
func hasStopCount(n float64, budget overheadBudget) func(*Session) bool {
	return func(s *Session) bool {
		s.pacer.mu.Lock()
		defer s.pacer.mu.Unlock()
		s.pacer.budget = budget
		return s.pacer.total.sampleCount >= n
	}
}

// hasEffectiveSampleSize returns a condition that sets budget, and is true once the profile
// has the variance of n equally weighted samples. The pacer's weights are unequal, so
// that can take twice as many stops.
func hasEffectiveSampleSize(n float64, budget overheadBudget) func(*Session) bool {
	hasStops := hasStopCount(n, budget)
	return func(s *Session) bool {
		if !hasStops(s) {
			return false
		}
		var sum, sumOfSquares float64
		for _, sample := range s.Profile().Timeline {
			weight := float64(sample.Weight)
			sum, sumOfSquares = sum+weight, sumOfSquares+weight*weight/float64(1+sample.MergedCount)
		}
		return sum*sum/sumOfSquares >= n
	}
}

// checkAllocAttribution profiles two methods that alternate after burstSize objects.
// The tolerance is 6 standard deviations of independent samples; those of one window
// are correlated.
func checkAllocAttribution(t *testing.T, ruby rubytest.Ruby, burstSize int) {
	t.Helper()
	p, f := startProgram(t, ruby, fmt.Sprintf("lopsided(%d, vary: true)", burstSize)).profileUntil(newSamplingOptions(stacks.Alloc, 0), hasEffectiveSampleSize(3600, raisedBudget))
	assertNear(t, "makes_much", stackFraction(p, "makes_much"), 0.9, 3)
	_, bytes := p.Sum()
	assertNear(t, "the estimate of all bytes", float64(bytes)/float64(40*f.Objects), 1, 2)
}

func TestAllocAttributesMillisecondBursts(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) { checkAllocAttribution(t, ruby, 9000) })
}

func TestAllocAttributesMicrosecondBursts(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	checkAllocAttribution(t, rubytest.RequireNewest(t), 180)
}

// A loop that only allocates would run several times slower if every write were
// watched.
func TestAllocUsesWindowsForTightLoop(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	var stats overheadStats
	var trap time.Duration
	p, f := startProgram(t, rubytest.RequireNewest(t), "tight").profileUntil(newSamplingOptions(stacks.Alloc, 0), func(s *Session) bool {
		s.pacer.mu.Lock()
		defer s.pacer.mu.Unlock()
		// This test measures budget.traps. A larger budget.samples shortens the test, which
		// must still run longer than the first window, in which every write traps.
		s.pacer.budget.samples = 0.3
		stats, trap = s.pacer.total, s.pacer.trapCost
		return stats.sampleCount >= 600 && stats.cpuTime() >= float64(2*time.Second)
	})
	_, bytes := p.Sum()
	assertNear(t, "the estimate of all bytes", float64(bytes)/float64(40*f.Objects), 1, 2)
	assertNear(t, "the cost of traps", stats.writeCount*float64(trap)/stats.cpuTime(), 0, 6)
}

func TestAllocWeightsPoolsByBytes(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		const interval = 32 << 10
		p, _ := startProgram(t, ruby, "sizes").profileUntil(newSamplingOptions(stacks.Alloc, interval), hasStopCount(1500, raisedBudget))
		samples, bytes := p.Sum()
		assertNear(t, "samples times the interval", float64(samples*interval)/float64(bytes), 1, 25)
		for _, method := range []string{"small_strings", "medium_strings", "huge_strings"} {
			assertNear(t, method, stackFraction(p, method), 1.0/3, 8)
		}
		assertNear(t, "rare_string", stackFraction(p, "rare_string"), 0, 1)
	}, "3.2", "3.3", "3.4", "4.0")
}

func TestGCEventMatchesCycleCountAndTime(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		p, f := startProgram(t, ruby, "explicit").profileUntil(newSamplingOptions(stacks.GC, 0), func(s *Session) bool {
			_, total := s.Profile().Sum()
			return time.Duration(total) > 600*time.Millisecond
		})
		cycles, total := p.Sum()
		if cycles != f.Cycles {
			t.Errorf("%d collections, but GC.count grew by %d", cycles, f.Cycles)
		}
		assertNear(t, "majors", stackFraction(p, "majors"), f.Much/f.Collector, 12)
		assertNear(t, "the total relative to Ruby's GC time", time.Duration(total).Seconds()/f.Collector, 1, 15)
	})
}
