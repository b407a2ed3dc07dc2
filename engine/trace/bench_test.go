package trace

import (
	"context"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
)

// recordFrames records frameCount frames of the default workload, and returns the
// trace path and the uncompressed size of its snapshots.
func recordFrames(b *testing.B, frameCount int, granularity engine.Granularity) (path string, rawBytes int64) {
	b.Helper()
	path = filepath.Join(b.TempDir(), "bench.trace")
	file, err := os.Create(path)
	requireNoError(b, err)
	src, w := startSimulator(b, sim.Config{}), NewWriter(file)
	for range frameCount {
		rawBytes += computeRawSize(src.Snapshot())
		requireNoError(b, w.Write(src.Snapshot()))
		requireNoError(b, src.Next(b.Context(), granularity))
	}
	requireNoError(b, w.Close())
	requireNoError(b, file.Close())
	return path, rawBytes
}

func measureLiveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkTrace measures traces of 100,000 frames, and one of 10,000 frames to
// show which costs depend on length. At the default of one frame per phase, 100,000
// frames cover 20,000 collections.
func BenchmarkTrace(b *testing.B) {
	for _, c := range []struct {
		name        string
		frames      int
		granularity engine.Granularity
	}{
		{"10k_phases", 10_000, engine.GranularityPhase},
		{"100k_phases", 100_000, engine.GranularityPhase},
		{"1k_cycles", 1000, engine.GranularityCycle},
		{"100k_steps", 100_000, engine.GranularityStep},
	} {
		b.Run(c.name, func(b *testing.B) {
			path, rawBytes := recordFrames(b, c.frames, c.granularity)
			b.Run("open", func(b *testing.B) { benchmarkOpen(b, path, rawBytes) })
			for _, m := range seekOperations {
				b.Run(m.name, func(b *testing.B) { benchmarkSeek(b, path, m.seek) })
			}
			b.Run("skim", func(b *testing.B) {
				for b.Loop() {
					r, err := Open(path)
					requireNoError(b, err)
					r.ScanRecords(b.Context(), func(*snapshot.Snapshot) {})
					requireNoError(b, r.Close())
				}
			})
		})
	}
}

func benchmarkOpen(b *testing.B, path string, rawBytes int64) {
	for b.Loop() {
		r, err := Open(path)
		requireNoError(b, err)
		requireNoError(b, r.Close())
	}
	before := measureLiveBytes()
	r, err := Open(path)
	requireNoError(b, err)
	r.ScanRecords(b.Context(), func(*snapshot.Snapshot) {})
	b.ReportMetric((measureLiveBytes()-before)/(1<<20), "MiB-at-end")
	b.ReportMetric(float64(r.store.size)/(1<<20), "MiB-file")
	b.ReportMetric(float64(r.store.size)/float64(rawBytes)*100, "%-of-raw")
	requireNoError(b, r.Close())
}

// A seek may have no target; the benchmark ignores that error.
var seekOperations = []struct {
	name string
	seek func(r *Replay, random *rand.Rand) error
}{
	{"seek_frame", func(r *Replay, random *rand.Rand) error {
		return r.SeekFrame(context.Background(), random.Int64N(r.Position().Last))
	}},
	{"seek_gc", func(r *Replay, random *rand.Rand) error {
		return r.SeekGC(context.Background(), random.Int64N(r.index.lastBlock.Cycle+1))
	}},
	{"back_cycle", func(r *Replay, _ *rand.Rand) error { return r.StepBack(context.Background(), engine.GranularityCycle) }},
	{"next_cycle", func(r *Replay, _ *rand.Rand) error { return r.Next(context.Background(), engine.GranularityCycle) }},
	{"next_major", func(r *Replay, _ *rand.Rand) error { return r.SeekToTarget(context.Background(), engine.NextMajor) }},
	{"longest", func(r *Replay, _ *rand.Rand) error { return r.SeekToTarget(context.Background(), engine.LongestGC) }},
}

// benchmarkSeek runs seek from random frames, and also reports the maximum
// duration.
func benchmarkSeek(b *testing.B, path string, seek func(*Replay, *rand.Rand) error) {
	r, err := Open(path)
	requireNoError(b, err)
	random := rand.New(rand.NewPCG(1, 1))
	var maxDuration time.Duration
	for b.Loop() {
		b.StopTimer()
		requireNoError(b, r.SeekFrame(context.Background(), random.Int64N(r.Position().Last)))
		b.StartTimer()
		start := time.Now()
		_ = seek(r, random)
		maxDuration = max(maxDuration, time.Since(start))
	}
	b.ReportMetric(maxDuration.Seconds()*1000, "worst-ms")
	requireNoError(b, r.Close())
}

// BenchmarkWrite measures the cost of writing one phase-granularity frame, as a
// recorder or a history does.
func BenchmarkWrite(b *testing.B) {
	var snapshots []*snapshot.Snapshot
	requireNoError(b, Follow(b.Context(), startSimulator(b, sim.Config{}), Options{Granularity: engine.GranularityPhase, MaxCycleCount: 40},
		func(s *snapshot.Snapshot) error { snapshots = append(snapshots, s); return nil }))
	for b.Loop() {
		w := NewWriter(io.Discard)
		for _, s := range snapshots {
			requireNoError(b, w.Write(s))
		}
		requireNoError(b, w.Close())
	}
	b.ReportMetric(b.Elapsed().Seconds()*1e6/float64(b.N*len(snapshots)), "µs/frame")
}
