package trace

import (
	"math/rand/v2"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/snapshot"
)

// generateProcessHistory returns frames whose series reach their maximum lengths, with an
// exit in the middle and at the end.
func generateProcessHistory(frameCount int) (frames []*snapshot.Snapshot) {
	random := rand.New(rand.NewPCG(3, 4))
	startedAt := time.Date(2026, 5, 4, 12, 0, 0, 123456000, time.UTC)
	var current snapshot.Snapshot
	current.Source = snapshot.Source{
		Kind: snapshot.KindProcess, Host: "web-1", PID: 42, MasterPID: 41, StartedAt: startedAt, ForkedAt: startedAt.Add(-time.Hour),
	}
	for i := range frameCount {
		current.Time, current.Exit = current.Time+random.Float64(), nil
		current.HasCalledExec, current.WorkerCPUFraction = i%7 == 0, snapshot.Optional[float64]{Value: float64(i%3) / 4, Known: i%3 > 0}
		rss := snapshot.Values{{Name: snapshot.KeyRSS, Count: random.Int64N(1 << 40)}}
		current.Usage = snapshot.Usage{RSS: snapshot.Known(rss[0].Count), CgroupLimit: snapshot.Optional[int64]{Value: int64(i % 2), Known: i%2 == 1}}
		for range random.IntN(4) {
			current.UsageSeries = current.UsageSeries.AppendPoint(snapshot.Point{Time: current.Time, Values: rss}, snapshot.MaxUsagePoints)
		}
		classes := []snapshot.SizeClass{{MaxSize: 16 << random.IntN(5), Count: 1, Bytes: random.Int64N(1000)}}
		current.MemorySeries = current.MemorySeries.AppendPoint(snapshot.NewMemoryPoint(current.Time, rss, classes), snapshot.MaxMemoryPoints)
		if i == frameCount/2 || i == frameCount-1 {
			current.Exit = &snapshot.Exit{Time: current.Time, Signal: snapshot.Known[int64](9), OOMKilled: snapshot.Known[int64](1)}
		}
		frames = append(frames, new(current))
	}
	return frames
}

func TestProcessSectionsRoundTrip(t *testing.T) {
	t.Parallel()
	frames := generateProcessHistory(220)
	replay := mustOpen(t, encodeTrace(t, frames, 20))
	for i := 1; i < len(frames); i++ {
		if err := replay.Next(t.Context(), engine.GranularityStep); err != nil {
			t.Fatal(err)
		}
		if i%10 != 0 && i != len(frames)/2+1 && i != len(frames)-1 {
			continue
		}
		if diff := diffSnapshots(frames[i], replay.Snapshot()); diff != "" {
			t.Fatalf("frame %d differs:\n%s", i, diff)
		}
	}
	assertWarning(t, replay, "the totals are not final: pid 42")
}

func FuzzSeries(f *testing.F) {
	series := generateProcessHistory(10)[9].MemorySeries
	f.Add(appendSeries(nil, &valueSeries{}, series[:5], series[2:]))
	f.Fuzz(func(t *testing.T, data []byte) {
		w := &wireReader{data: data}
		decoded := readSeries(w, &valueSeries{}, series[:5], snapshot.MaxMemoryPoints)
		for i := 1; w.err == nil && i < len(decoded); i++ {
			if i >= snapshot.MaxMemoryPoints || decoded[i].Time < decoded[i-1].Time {
				t.Fatalf("point %d of %v is invalid", i, decoded)
			}
		}
	})
}
