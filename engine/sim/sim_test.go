package sim_test

import (
	"errors"
	"io"
	"reflect"
	"slices"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/collector"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/workload"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openSource(t testing.TB, c sim.Config) *sim.Source {
	t.Helper()
	src, err := sim.New(c)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, src.Close()) })
	return src
}

func TestPhaseOrder(t *testing.T) {
	src := openSource(t, sim.Config{})
	requireNoError(t, src.Collect(t.Context(), engine.CollectCompact))
	var got []string
	for range 6 {
		got = append(got, src.Snapshot().Phase.String())
		requireNoError(t, src.Next(t.Context(), engine.GranularityPhase))
	}
	if expected := []string{"roots", "mark", "finish", "sweep", "compact", "mutator"}; !slices.Equal(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

func TestAllGranularitiesProduceEqualHeaps(t *testing.T) {
	var finalSnapshots []*snapshot.Snapshot
	for _, granularity := range []engine.Granularity{engine.GranularityStep, engine.GranularityPhase, engine.GranularityCycle} {
		src := openSource(t, sim.Config{Seed: 7})
		if granularity == engine.GranularityStep {
			requireNoError(t, src.Play(t.Context(), 5*time.Second))
			for range 1000 {
				requireNoError(t, src.Next(t.Context(), granularity))
			}
			granularity = engine.GranularityPhase
		}
		for src.Snapshot().CompletedGCCount() < 5 {
			requireNoError(t, src.Next(t.Context(), granularity))
		}
		finalSnapshots = append(finalSnapshots, src.Snapshot())
	}
	if !reflect.DeepEqual(finalSnapshots[0], finalSnapshots[1]) || !reflect.DeepEqual(finalSnapshots[1], finalSnapshots[2]) {
		t.Error("final snapshots differ between step granularities")
	}
}

func TestPlaybackDurationOfMarkAndSweepPhases(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates many collections on one goroutine")
	}
	const frame = 33 * time.Millisecond
	for _, w := range workload.ListNames() {
		src := openSource(t, sim.Config{Workload: w})
		var phaseDurations [snapshot.NumPhases]time.Duration
		for src.Snapshot().CompletedGCCount() < 6 {
			requireNoError(t, src.Play(t.Context(), frame))
			phaseDurations[src.Snapshot().Phase] += frame / 6
		}
		for _, phase := range []snapshot.Phase{snapshot.PhaseMark, snapshot.PhaseSweep} {
			if phaseDurations[phase] < 400*time.Millisecond || phaseDurations[phase] > 6*time.Second {
				t.Errorf("%s: phase %v plays for %v per cycle, expected 400 ms to 6 s", w, phase, phaseDurations[phase])
			}
		}
	}
}

// Each workload must trigger the GC behavior stated in its Description.
func TestWorkloadsIncrementExpectedCounters(t *testing.T) {
	for w, expectedCounter := range map[string]struct{ ruby, name string }{
		"web-requests": {"3.4", "remembered_normal_object_count_types.T_ARRAY"},
		"churn":        {"3.4", "gc_minor_newobj"},
		"leak":         {"3.4", "gc_major_nofree"},
		"spike":        {"3.4", "gc_major_force"},
		"malloc":       {"3.4", "gc_major_oldmalloc"},
		"shady":        {"3.1", "gc_major_shady"},
		"finalizers":   {"3.4", "obj_data_zombie"},
		"deep-list":    {"3.4", "promoted_types.T_OBJECT"},
	} {
		src := openSource(t, sim.Config{Workload: w, Ruby: expectedCounter.ruby})
		for range 40 {
			requireNoError(t, src.Next(t.Context(), engine.GranularityCycle))
		}
		if s := src.Snapshot(); slices.Concat(s.Counters, s.Profile).Get(expectedCounter.name).Value == 0 {
			t.Errorf("%s: no %s in 40 cycles", w, expectedCounter.name)
		}
	}
}

func TestNextFailsWhileCollectorIsDisabled(t *testing.T) {
	src := openSource(t, sim.Config{})
	src.Toggle(snapshot.SwitchDisabled)
	if err := src.Next(t.Context(), engine.GranularityCycle); err == nil {
		t.Error("Next returned nil with GC disabled, expected an error")
	}
	requireNoError(t, src.Collect(t.Context(), engine.CollectMinor))
	requireNoError(t, src.Next(t.Context(), engine.GranularityCycle))
}

func TestLoadedHeapAdvancesOnlyDuringCollection(t *testing.T) {
	// Object 0 is a root and references object 1. Object 2 is unreachable.
	const first = 0x7f0000010000 + 40 - 0x7f0000010000%40
	image := collector.Image{
		ObjectCount: 3,
		Object: func(i int, o *collector.ImageObject) {
			*o = collector.ImageObject{Address: snapshot.Address(first + 40*i), SlotSize: 40, Type: snapshot.TObject}
		},
		AppendReferences: func(dst []uint32, i int) []uint32 { return append(dst, [][]uint32{{1}, nil, {0}}[i]...) },
		Roots:            []collector.ImageRoots{{Name: "vm", Objects: []uint32{0}}},
		Label:            func(int) string { return "User" },
	}
	src, err := sim.Load(image, sim.Config{}, snapshot.Source{Kind: snapshot.KindDump})
	requireNoError(t, err)
	if o, _ := src.Inspect(t.Context(), first+40); !slices.Equal(o.RetentionPath, []string{"vm", "User"}) {
		t.Errorf("RetentionPath of object 1 = %q", o.RetentionPath)
	}
	for _, live := range []int64{3, 2} {
		if err := src.Next(t.Context(), engine.GranularityStep); !errors.Is(err, io.EOF) {
			t.Errorf("Next on an idle heap returned %v, expected io.EOF", err)
		}
		if stat := src.Snapshot().Stat; stat.Get("heap_live_slots").Value != live || stat.Get("total_allocated_objects").Known {
			t.Errorf("expected %d live slots and no total_allocated_objects, got %v", live, stat)
		}
		requireNoError(t, src.Collect(t.Context(), engine.CollectMajor))
		requireNoError(t, src.Next(t.Context(), engine.GranularityCycle))
	}
	requireNoError(t, src.Collect(t.Context(), engine.CollectMajor))
	requireNoError(t, src.Close())
}
