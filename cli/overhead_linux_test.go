package cli_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/cruby/layout"
)

// usageCounters are the cumulative counters of a server and its recorder. Times are
// in seconds.
type usageCounters [counterCount]float64

const (
	counterWallSeconds = iota
	counterCPUSeconds
	counterRecorderCPUSeconds
	counterGCSeconds
	counterAllocations
	counterMinorGCs
	counterMajorGCs
	counterCount
)

// addDelta adds the element-wise difference to[i] - from[i] to t[i].
func (t *usageCounters) addDelta(from, to usageCounters) {
	for i := range t {
		t[i] += to[i] - from[i]
	}
}

// readCounters reads the counters between two collections, so that no collection
// spans two measurement intervals.
func (r *recordFixture) readCounters(b *testing.B) usageCounters {
	b.Helper()
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if progress, err := r.ruby.ReadGCState(); err != nil || progress.Flags&layout.FlagDuringGC == 0 {
			break
		}
	}
	stat, err := r.ruby.ReadStat()
	now := time.Now()
	gcTime, timeErr := r.ruby.ReadGCTime()
	if err := cmp.Or(err, timeErr); err != nil {
		b.Fatal(err)
	}
	recorderPID := os.Getpid()
	if r.recorder != nil {
		recorderPID = r.recorder.Process.Pid
	}
	count := func(key string) float64 { return float64(stat.Get(key).Value) }
	return usageCounters{
		counterWallSeconds: float64(now.UnixMicro()) / 1e6, counterGCSeconds: gcTime.Value,
		counterCPUSeconds: readCPUSeconds(b, r.ruby.PID), counterRecorderCPUSeconds: readCPUSeconds(b, recorderPID),
		counterAllocations: count("total_allocated_objects"), counterMinorGCs: count("minor_gc_count"), counterMajorGCs: count("major_gc_count"),
	}
}

func readCPUSeconds(b *testing.B, pid int) float64 {
	b.Helper()
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &t); err != nil { // The clock ID encoding of clock_getcpuclockid.
		b.Fatal(err)
	}
	return float64(t.Nano()) / 1e9
}

// A measurementRound is two intervals with the recorder stopped and two with it
// running.
type measurementRound struct{ baseline, recorded usageCounters }

// fitWorkModel returns a function that estimates the work in an interval: the
// allocation and collection counts, each weighted by its mean cost over all rounds.
// The ratios of these counts are asymptotically constant, so any fixed weights give
// the same overhead. The measured weights remove the variance caused by the
// distribution of collections among intervals.
func fitWorkModel(rounds []measurementRound) func(usageCounters) float64 {
	var all, minorOnly usageCounters
	for _, r := range rounds {
		for _, t := range []usageCounters{r.baseline, r.recorded} {
			if all.addDelta(usageCounters{}, t); t[counterMajorGCs] == 0 {
				minorOnly.addDelta(usageCounters{}, t)
			}
		}
	}
	object := (all[counterCPUSeconds] - all[counterGCSeconds]) / all[counterAllocations]
	minor := minorOnly[counterGCSeconds] / max(1, minorOnly[counterMinorGCs])
	major := (all[counterGCSeconds] - minor*all[counterMinorGCs]) / max(1, all[counterMajorGCs])
	return func(t usageCounters) float64 {
		return object*t[counterAllocations] + minor*t[counterMinorGCs] + major*t[counterMajorGCs]
	}
}

// estimateOverhead returns the relative decrease in server throughput, timed by the
// counter at index clock, and the half-width of its 95% confidence interval.
func estimateOverhead(rounds []measurementRound, clock int) (overhead, interval float64) {
	work := fitWorkModel(rounds)
	var off, on usageCounters
	for _, r := range rounds {
		off.addDelta(usageCounters{}, r.baseline)
		on.addDelta(usageCounters{}, r.recorded)
	}
	// Intervals differ in length, so the rates are computed from the totals.
	baselineRate, recordedRate := work(off)/off[clock], work(on)/on[clock]
	var squares float64
	for _, r := range rounds {
		residual := (work(r.baseline)-baselineRate*r.baseline[clock])/off[clock] - (work(r.recorded)-recordedRate*r.recorded[clock])/on[clock]
		squares += residual * residual
	}
	return 1 - recordedRate/baselineRate, 1.96 * math.Sqrt(squares) / baselineRate
}

// BenchmarkRecordOverhead compares a server's throughput with the recorder running
// and stopped, in short intervals of random order. It measures by wall-clock time,
// which requires an idle machine, and by the server's CPU time.
//
// The recorder compensates for being stopped, so while it runs it uses "dose" times
// its steady-state CPU fraction. The overheads are divided by that factor, except
// for the "raw" metrics.
func BenchmarkRecordOverhead(b *testing.B) {
	const intervalLength, measurementDuration = 40 * time.Millisecond, 90 * time.Second
	r := startRecording(b)
	time.Sleep(10 * time.Second) // Wait until the rate limiters' initial bursts are used up.
	var steadyState, recordedTotal usageCounters
	last := r.readCounters(b)
	time.Sleep(15 * time.Second)
	steadyState.addDelta(last, r.readCounters(b))

	var rounds []measurementRound
	random := rand.New(rand.NewPCG(1, 1))
	for b.Loop() {
		last = r.readCounters(b)
		for start := time.Now(); time.Since(start) < measurementDuration; {
			var next measurementRound
			first := random.IntN(2) == 0
			for _, on := range []bool{first, !first, !first, first} { // The ABBA order cancels linear drift.
				signal, sum := syscall.SIGSTOP, &next.baseline
				if on {
					signal, sum = syscall.SIGCONT, &next.recorded
				}
				if err := r.recorder.Process.Signal(signal); err != nil {
					b.Fatal(err)
				}
				time.Sleep(intervalLength)
				now := r.readCounters(b)
				sum.addDelta(last, now)
				last = now
			}
			rounds = append(rounds, next)
			recordedTotal.addDelta(usageCounters{}, next.recorded)
		}
	}

	coreFraction := func(t usageCounters) float64 { return t[counterRecorderCPUSeconds] / t[counterWallSeconds] }
	intensity := max(1, coreFraction(recordedTotal)/coreFraction(steadyState))
	b.ReportMetric(100*coreFraction(steadyState), "%core")
	b.ReportMetric(intensity, "dose")
	for unit, clock := range map[string]int{"wall": counterWallSeconds, "cpu": counterCPUSeconds} {
		overhead, interval := estimateOverhead(rounds, clock)
		b.ReportMetric(100*overhead, "%raw-"+unit)
		b.ReportMetric(100*overhead/intensity, "%slower-"+unit)
		b.ReportMetric(100*interval/intensity, "±%-"+unit)
	}
}

// The benchmark depends on estimateOverhead, so it is tested on synthetic data with
// a known overhead.
func TestEstimateOverheadRecoversKnownValue(t *testing.T) {
	const expected = 0.01
	random := rand.New(rand.NewPCG(1, 2))
	simulateInterval := func(speed float64) usageCounters {
		objects, minors, majors := 1e5*(1+random.Float64()), float64(random.IntN(4)), float64(random.IntN(20)/19)
		gcTime := (0.005*minors + 0.08*majors) / speed
		wall := gcTime + objects*4e-7*(1+0.05*random.NormFloat64())/speed
		return usageCounters{counterWallSeconds: wall, counterCPUSeconds: wall, counterGCSeconds: gcTime, counterAllocations: objects, counterMinorGCs: minors, counterMajorGCs: majors}
	}
	rounds := make([]measurementRound, 2000)
	for i := range rounds {
		rounds[i] = measurementRound{baseline: simulateInterval(1), recorded: simulateInterval(1 - expected)}
	}
	if overhead, interval := estimateOverhead(rounds, counterWallSeconds); math.Abs(overhead-expected) > interval || interval > expected/3 {
		t.Errorf("true overhead %v, estimated %v ± %v", expected, overhead, interval)
	}
}
