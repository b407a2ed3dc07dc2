package pause

import (
	"errors"
	"math"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// overheadWorkloads are dominated by each cost of a watchpoint, or by none.
var overheadWorkloads = map[string]string{
	"computation":      "i = 0; i += 1 while i < 10_000_000",
	"copies":           `a, b = "a" * 100_000, +""; 5000.times { b.clear << a << "b" }`,
	"context switches": "a, b = Queue.new, Queue.new; t = Thread.new { b << 1 while a.pop }; 10_000.times { a << 1; b.pop }; a.close; t.join",
	"reads":            `s = +""; File.open("/dev/zero") { |f| 12_000.times { f.sysread(100_000, s) } }`,
	"writes":           "30_000.times { GC.disable; GC.enable }",
}

// measureOverhead returns the estimated fraction of the CPU time of code that the meter
// causes, and the actual one.
func measureOverhead(tb testing.TB, code string) (estimated, actual float64) {
	tb.Helper()
	tracertest.RequireWatchpoints(tb)
	f := startFixture(tb, rubytest.RequireNewest(tb))
	readCPUClock := func() time.Duration {
		now, err := proc.ReadCPUClock(f.target.PID)
		requireNoError(tb, err)
		return now
	}
	// measureCPUTime returns the mean of enough runs for the overhead to be known.
	measureCPUTime := func() time.Duration {
		start := readCPUClock()
		for runCount := time.Duration(1); ; runCount++ {
			if f.runCode(code); readCPUClock()-start > 2*minOverheadCPUTime {
				return (readCPUClock() - start) / runCount
			}
		}
	}
	baseline := measureCPUTime()
	meter := f.startMeter(largeRings)
	measured := measureCPUTime()
	meter.Stop()
	return f.log.Load().Overhead.Value, 1 - float64(baseline)/float64(measured)
}

func TestOverheadEstimateFollowsActualOverhead(t *testing.T) {
	for _, name := range []string{"copies", "writes"} {
		t.Run(name, func(t *testing.T) {
			estimated, actual := measureOverhead(t, overheadWorkloads[name])
			t.Logf("estimated overhead %.2f, actual %.2f", estimated, actual)
			if math.Abs(estimated-actual) > 0.3 {
				t.Errorf("estimated overhead %.2f, actual %.2f", estimated, actual)
			}
		})
	}
}

func TestClockSamplesCorrectCostOfWrites(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		costs    overheadCosts
		expected float64
	}{
		"many samples":        {overheadCosts{cpuTime: 100 * time.Second, minWrites: time.Second, sampledWrites: 3 * time.Second}, 0.03},
		"no samples":          {overheadCosts{cpuTime: 100 * time.Second, minWrites: time.Second}, 0.01},
		"one chance sample":   {overheadCosts{cpuTime: minOverheadCPUTime, minWrites: 100 * time.Microsecond, sampledWrites: clockSamplePeriod}, 0.001},
		"switches and copies": {overheadCosts{cpuTime: 100 * time.Second, switches: time.Second, copies: time.Second}, 0.02},
	} {
		if fraction := test.costs.computeFraction(); math.Abs(fraction-test.expected) > 0.001 {
			t.Errorf("%s: overhead %.4f, expected %.4f", name, fraction, test.expected)
		}
	}
}

func TestSlowCopiesEndTheWatcher(t *testing.T) {
	t.Parallel()
	var estimator overheadEstimator
	for range 100 {
		requireNoError(t, estimator.checkCopyCost(400*time.Millisecond, time.Second))
	}
	requireNoError(t, estimator.checkCopyCost(2*time.Second, 2*time.Second))
	if err := estimator.checkCopyCost(time.Second, time.Second); !errors.Is(err, errSlowCopies) {
		t.Errorf("error %v after 3 s of slow copies, expected errSlowCopies", err)
	}
}

func TestPollingReplacesFailedWatcher(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	f := startFixture(t, rubytest.RequireNewest(t))
	meter := f.startMeter(Limits{})
	meter.mu.Lock()
	meter.err = errSlowCopies
	meter.mu.Unlock()
	tracertest.WaitUntil(t, "polling starts", func() bool { return f.log.Load().Method() == snapshot.PauseMethodPolling })
	if log := f.log.Load(); log.PollingCause != errSlowCopies.Error() || log.Intervals[0].Method != snapshot.PauseMethodWatchpoint {
		t.Errorf("measurement %+v", log.PauseMeasurement)
	}
}

// BenchmarkOverheadEstimate reports the estimated and the actual overhead of extreme workloads.
func BenchmarkOverheadEstimate(b *testing.B) {
	for name, code := range overheadWorkloads {
		b.Run(name, func(b *testing.B) {
			var estimated, actual float64
			for b.Loop() {
				estimated, actual = measureOverhead(b, code)
			}
			b.ReportMetric(100*estimated, "%estimated")
			b.ReportMetric(100*actual, "%actual")
		})
	}
}
