package trace

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/workload"
)

func startSimulator(tb testing.TB, config sim.Config) engine.Source {
	tb.Helper()
	src, err := sim.New(config)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := src.Close(); err != nil {
			tb.Error(err)
		}
	})
	return src
}

func drawConfig(t *rapid.T) sim.Config {
	return sim.Config{
		Workload: rapid.SampledFrom(workload.ListNames()).Draw(t, "workload"),
		Ruby:     rapid.SampledFrom(snapshot.Versions).Draw(t, "ruby"),
		Seed:     rapid.Uint64().Draw(t, "seed"),
	}
}

func TestSimulatorSnapshotsRoundTrip(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		src := startSimulator(t, drawConfig(rt))
		snapshots := []*snapshot.Snapshot{src.Snapshot()}
		for _, operation := range rapid.SliceOfN(rapid.IntRange(0, 9), 10, 25).Draw(rt, "moves") {
			var err error
			switch {
			case operation < 4:
				err = src.Next(t.Context(), engine.GranularityStep)
			case operation < 8:
				err = src.Next(t.Context(), engine.GranularityPhase)
			case operation < 9:
				err = src.Next(t.Context(), engine.GranularityCycle)
			default:
				err = src.Capabilities().Collector.Collect(t.Context(), engine.CollectCompact)
			}
			if err != nil {
				rt.Fatal(err)
			}
			snapshots = append(snapshots, src.Snapshot())
		}
		file := encodeTrace(t, snapshots, 5)
		checkRandomSeeks(rt, mustOpen(t, file), snapshots)

		var reported analysis.Run
		mustOpen(t, file).ScanRecords(t.Context(), reported.Add)
		if last := snapshots[len(snapshots)-1]; !slices.Equal(reported.Records, last.Records) || diffSnapshots(last, reported.Last) != "" {
			rt.Fatal("the replayed records or last snapshot differ from the recorded ones")
		}
	})
}

func TestTraceContainsAllRecords(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates hundreds of collections")
	}
	// The cycle count exceeds RecordWindow, and the expected run uses a coarser
	// granularity than the trace.
	const cycles = snapshot.RecordWindow + 50
	config := sim.Config{Workload: "churn", Ruby: "3.1"}
	var expected, got analysis.Run
	err := Follow(t.Context(), startSimulator(t, config), Options{Granularity: engine.GranularityCycle, MaxCycleCount: cycles},
		func(s *snapshot.Snapshot) error { expected.Add(s); return nil })
	if err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	span, err := Record(t.Context(), &file, startSimulator(t, config), Options{Granularity: engine.GranularityPhase, MaxCycleCount: cycles})
	if err != nil || span.FirstGC != 0 || span.LastGC != cycles {
		t.Fatalf("recorded %+v, %v", span, err)
	}

	mustOpen(t, file.Bytes()).ScanRecords(t.Context(), got.Add)
	if len(got.Records) != cycles || !slices.Equal(got.Records, expected.Records) {
		t.Errorf("the %d replayed records differ from the %d expected records", len(got.Records), len(expected.Records))
	}
	if d := diffSnapshots(expected.Last, got.Last); d != "" {
		t.Errorf("the last snapshot differs:\n%s", d)
	}
}

// computeRawSize returns the size in bytes of the bitmaps, slot types and numbers
// of s, excluding names, pointers, padding and records.
func computeRawSize(s *snapshot.Snapshot) int64 {
	size := 8*len(stateFields) + 4*len(s.MarkStack.Depths)
	for _, values := range getValueLists(s) {
		size += 8 * len(*values)
	}
	for _, pool := range s.Pools {
		size += 8 * (len(poolFields) + len(pool.Stat))
		for _, page := range pool.Pages {
			size += 15 + len(page.Types)
			for _, plane := range page.Planes {
				size += 8 * len(plane)
			}
		}
	}
	return int64(size)
}

// countingWriter counts the bytes written to it.
type countingWriter int64

func (c *countingWriter) Write(p []byte) (int, error) {
	*c += countingWriter(len(p))
	return len(p), nil
}

func TestTraceSizeIsAtMostTwoPercentOfRawSize(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates hundreds of collections")
	}
	for _, name := range workload.ListNames() {
		for _, ruby := range []string{"3.1", "3.4"} {
			var stored countingWriter
			var raw int64
			w := NewWriter(&stored)
			err := Follow(t.Context(), startSimulator(t, sim.Config{Workload: name, Ruby: ruby}), Options{Granularity: engine.GranularityPhase, MaxCycleCount: 40},
				func(s *snapshot.Snapshot) error { raw += computeRawSize(s); return w.Write(s) })
			if err != nil || w.Close() != nil {
				t.Fatal(err, w.Close())
			}
			ratio := float64(stored) / float64(raw)
			if t.Logf("%s on %s: %d bytes, %.2f%%", name, ruby, stored, ratio*100); ratio > 0.02 {
				t.Errorf("%s on %s: trace size exceeds 2%% of the raw size", name, ruby)
			}
		}
	}
}
