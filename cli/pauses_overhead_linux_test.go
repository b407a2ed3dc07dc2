package cli_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"gcview/engine/live/pause"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/snapshot"
)

// BenchmarkPausesOverhead compares a server's throughput with and without the watchpoints
// of --pauses, as [BenchmarkRecordOverhead] does for the recorder. It also reports the
// estimate that gcview shows.
func BenchmarkPausesOverhead(b *testing.B) {
	const intervalLength, measurementDuration = 100 * time.Millisecond, 45 * time.Second
	// A new meter locates the VM's structures, which a long measurement does only once.
	const warmupDuration = 30 * time.Millisecond
	tracertest.RequireWatchpoints(b)
	r := &recordFixture{ruby: startBusyServer(b)}
	log := pause.NewLog(time.Now(), pause.Limits{})
	measureInterval := func(sum *usageCounters) {
		time.Sleep(warmupDuration)
		start := r.readCounters(b)
		time.Sleep(intervalLength)
		sum.addDelta(start, r.readCounters(b))
	}

	var rounds []measurementRound
	var recordedTotal usageCounters
	random := rand.New(rand.NewPCG(1, 1))
	for b.Loop() {
		for start := time.Now(); time.Since(start) < measurementDuration; {
			var round measurementRound
			first := random.IntN(2) == 0
			for _, isEnabled := range []bool{first, !first, !first, first} { // The ABBA order cancels linear drift.
				if !isEnabled {
					measureInterval(&round.baseline)
					continue
				}
				meter, err := r.ruby.StartPauseMeter(log)
				if err != nil {
					b.Fatal(err)
				}
				measureInterval(&round.recorded)
				meter.Stop()
			}
			rounds = append(rounds, round)
			recordedTotal.addDelta(usageCounters{}, round.recorded)
		}
	}

	pauses := log.Load()
	if pauses.PollingCause != "" {
		b.Fatal(pauses.PollingCause)
	}
	b.ReportMetric(float64(pauses.Count())/pauses.SumDuration(snapshot.OpenEnd).Seconds(), "pauses/s")
	b.ReportMetric(100*recordedTotal[counterRecorderCPUSeconds]/recordedTotal[counterWallSeconds], "%core")
	b.ReportMetric(100*recordedTotal[counterCPUSeconds]/recordedTotal[counterWallSeconds], "%core-server")
	b.ReportMetric(100*pauses.Overhead.Value, "%estimated")
	for unit, clock := range map[string]int{"wall": counterWallSeconds, "cpu": counterCPUSeconds} {
		overhead, interval := estimateOverhead(rounds, clock)
		b.ReportMetric(100*overhead, "%slower-"+unit)
		b.ReportMetric(100*interval, "±%-"+unit)
	}
}
