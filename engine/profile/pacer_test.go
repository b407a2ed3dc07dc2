package profile

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// For any refill rate and stop cost, the overhead stays under 10%, the pacer
// estimates it correctly, and the sample weights sum to the refill count.
func TestPacerOverheadStaysWithinBudget(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		refillInterval := time.Duration(rapid.IntRange(3_000, 3_000_000).Draw(t, "nanoseconds between refills"))
		trap := time.Duration(rapid.IntRange(500, 12_000).Draw(t, "trap"))
		stop := time.Duration(rapid.IntRange(20_000, 800_000).Draw(t, "stop"))
		p, s := &pacer{budget: defaultBudget, trapCost: trap}, firstInterval
		var runTime, cost time.Duration
		var estimate float64
		for runTime < 30*time.Second {
			if s.kind == intervalWindow {
				period := p.samplingPeriod()
				at := time.Duration(rand.Int64N(int64(period) * int64(refillInterval)))
				for ; at < s.duration; at += time.Duration(period) * refillInterval {
					estimate += s.scale * float64(period)
					cost += stop
					p.recordSchedTimes(schedTimes{runTime: min(time.Duration(period)*refillInterval, s.duration)})
					p.recordSample(period)
					p.recordStop(stop/2, false)
					period = p.samplingPeriod()
				}
				cost += s.duration * trap / refillInterval
			}
			runTime, cost = runTime+s.duration, cost+stop
			p.advanceInterval(&s, probeDuration+stop/2)
			p.recordStop(stop/2, true)
		}
		overhead := float64(cost) / float64(runTime)
		if overhead > 0.1 || p.estimateOverhead() < overhead*0.8 || p.estimateOverhead() > overhead*1.2 {
			t.Errorf("the actual overhead is %.3f, and the estimate is %.3f", overhead, p.estimateOverhead())
		}
		if ratio := estimate / float64(runTime/refillInterval); ratio < 0.85 || ratio > 1.15 {
			t.Errorf("the estimate is %.2f of the refills", ratio)
		}
	})
}

// A threadSimulation accumulates results, in seconds, for threads with the same
// lifetime: the estimated duration of their first and second halves, and the actual
// time in windows.
type threadSimulation struct {
	lifetime                          time.Duration
	firstHalf, secondHalf, windowTime float64
}

const refillTime, trapTime = 50 * time.Microsecond, 20 * time.Microsecond

// simulateThread simulates one thread that allocates at a constant rate for its
// whole lifetime.
func (l *threadSimulation) simulateThread(p *pacer) {
	for at, s := time.Duration(0), p.selectInitialInterval(); ; p.recordStop(500*time.Microsecond, true) {
		end := min(at+s.remainingTime(), l.lifetime)
		if s.kind == intervalWindow {
			early := max(0, min(end, l.lifetime/2)-at)
			l.firstHalf += s.scale * early.Seconds()
			l.secondHalf += s.scale * (end - at - early).Seconds()
			l.windowTime += (end - at).Seconds()
			p.recordSample(uint64((end - at) / refillTime))
		}
		if at = end; at == l.lifetime {
			return
		}
		p.advanceInterval(&s, probeDuration)
	}
}

func TestPacerIsUnbiasedForShortThreadsAndPrograms(t *testing.T) {
	if testing.Short() {
		t.Skip("is a long computation on one goroutine")
	}
	t.Parallel()
	const total = 3 * time.Hour
	for _, length := range []time.Duration{5 * time.Millisecond, 50 * time.Millisecond, 500 * time.Millisecond} {
		threads, programs := threadSimulation{lifetime: length}, threadSimulation{lifetime: length}
		server := &pacer{budget: defaultBudget, trapCost: trapTime}
		for range total / length {
			threads.simulateThread(server)
			programs.simulateThread(&pacer{budget: defaultBudget, trapCost: trapTime})
		}
		for name, l := range map[string]threadSimulation{"threads": threads, "programs": programs} {
			assertNear(t, fmt.Sprint("the first halves of ", name, " of ", length), l.firstHalf/total.Seconds(), 0.5, 4)
			assertNear(t, fmt.Sprint("the second halves of ", name, " of ", length), l.secondHalf/total.Seconds(), 0.5, 4)
		}
		assertNear(t, "the cost of traps", threads.windowTime*float64(trapTime)/float64(refillTime)/total.Seconds(), defaultBudget.traps, 1)
	}
}
