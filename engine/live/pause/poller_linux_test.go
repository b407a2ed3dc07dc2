package pause

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// pollingAccuracy compares polled pauses with the expected ones.
type pollingAccuracy struct {
	// longCount counts the expected pauses of 2 ms or more, and seenCount those of them
	// that were measured within 1 ms.
	longCount, seenCount         int
	expectedTotal, measuredTotal time.Duration
}

// joinAdjacentPauses returns pauses, and each pair of one collection with almost no time in
// between, which polling cannot always tell from a single pause.
func joinAdjacentPauses(pauses []expectedPause) []expectedPause {
	joined := slices.Clone(pauses)
	for i := 1; i < len(pauses); i++ {
		if first, second := pauses[i-1], pauses[i]; first.GC == second.GC && second.Start-first.End < 50*time.Microsecond {
			first.End = second.End
			joined = append(joined, first)
		}
	}
	return joined
}

// measurePollingAccuracy runs roundCount rounds of long pauses and of short steps. It fails
// if a listed pause is not an expected one.
func measurePollingAccuracy(tb testing.TB, ruby rubytest.Ruby, roundCount int) (accuracy pollingAccuracy) {
	tb.Helper()
	tracertest.DenyPerf(tb)
	f := startFixture(tb, ruby, "GC_EVENTS_OMIT_CPU_TIME=1")
	f.runCode("GC.disable; $large = Array.new(120_000) { [nil] }; GC.start")
	meter := f.startMeter(Limits{})
	var expected []expectedPause
	for range roundCount {
		expected = append(expected, f.runCode("8.times { GC.start; allocate(2000) }; 2.times { GC.start }; collect_incrementally")...)
	}
	meter.Stop()
	measured, log := f.listMeasuredPauses(meter), f.log.Load()
	if log.Method() != snapshot.PauseMethodPolling || !strings.Contains(log.PollingCause, "security policy") {
		tb.Fatalf("measurement %+v", log.PauseMeasurement)
	}
	accuracy.measuredTotal = log.UnlistedTime
	isMatch := func(p *snapshot.Pause, e expectedPause, tolerance time.Duration) bool {
		return p.GC == e.GC && (p.Start-e.Start).Abs() <= tolerance && (p.Duration-(e.End-e.Start)).Abs() <= tolerance
	}
	observable := joinAdjacentPauses(expected)
	for _, p := range measured {
		accuracy.measuredTotal += p.Duration
		tolerance := max(maxListedError, p.Duration/listedErrorDivisor) + pollInterval
		if !slices.ContainsFunc(observable, func(e expectedPause) bool { return isMatch(p, e, tolerance) }) {
			tb.Errorf("listed pause %+v did not occur", *p)
		}
	}
	for _, e := range expected {
		if accuracy.expectedTotal += log.SumOverlap(e.Start, e.End); e.End-e.Start < 2*time.Millisecond {
			continue
		}
		accuracy.longCount++
		if slices.ContainsFunc(measured, func(p *snapshot.Pause) bool { return isMatch(p, e, time.Millisecond) }) {
			accuracy.seenCount++
		}
	}
	return accuracy
}

// The share of pauses that polling sees depends on the load, so BenchmarkPollingAccuracy
// measures it.
func TestPollerListsOnlyRealPauses(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		accuracy := measurePollingAccuracy(t, ruby, 3)
		t.Logf("%+v", accuracy)
		if accuracy.seenCount == 0 || (accuracy.measuredTotal-accuracy.expectedTotal).Abs() > accuracy.expectedTotal/4 {
			t.Errorf("accuracy %+v", accuracy)
		}
	})
}

// BenchmarkPollingAccuracy reports the share of pauses of 2 ms or more that polling measures
// within 1 ms, and the error of the total.
func BenchmarkPollingAccuracy(b *testing.B) {
	for _, ruby := range rubytest.RequireAll(b) {
		b.Run(ruby.Version, func(b *testing.B) {
			var accuracy pollingAccuracy
			for b.Loop() {
				accuracy = measurePollingAccuracy(b, ruby, 20)
			}
			b.ReportMetric(float64(accuracy.longCount), "long-pauses")
			b.ReportMetric(100*float64(accuracy.seenCount)/float64(accuracy.longCount), "%seen")
			b.ReportMetric(100*(float64(accuracy.measuredTotal)/float64(accuracy.expectedTotal)-1), "%total-error")
		})
	}
}
