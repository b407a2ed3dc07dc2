package live

import (
	"slices"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
	"gcview/engine/trace"
)

// A describedObject is an object as ObjectSpace.dump and memsize_of describe it.
type describedObject struct {
	Address    snapshot.Address
	Class      string
	Bytes      int64
	References []snapshot.Address
}

// expectedReferences maps a sample to the class of the target of each reference name.
var expectedReferences = map[string]map[string]string{
	"order":      {".@customer": "String", ".@items": "Array"},
	"wide":       {".@v0": "String", ".@v39": "String"},
	"point":      {".x": "String", ".y": "Array"},
	"array":      {"[0]": "Object", "[199]": "Object"},
	"small_hash": {"[:name]": "String", "[…]": "Array", ".{key}": "String"},
	"module":     {"::LIMIT": "String"},
}

func checkSamples(t *testing.T, source *Source, samples map[string]describedObject) {
	t.Helper()
	for name, expected := range samples {
		got, ok := source.Inspect(t.Context(), expected.Address)
		if !ok || got.Class != expected.Class || got.Bytes != snapshot.Known(expected.Bytes) || got.IsGarbage || got.UnknownCause != "" ||
			got.ReferenceCount != snapshot.Known(int64(len(expected.References))) {
			t.Errorf("%s: got %+v, %v; expected %+v", name, got, ok, expected)
			continue
		}
		var targets []snapshot.Address
		classesByName := map[string]string{}
		for _, reference := range got.References {
			targets, classesByName[reference.Name] = append(targets, reference.Address), reference.Class
		}
		listed := expected.References[:min(len(expected.References), snapshot.MaxListedReferences)]
		if !slices.Equal(slices.Sorted(slices.Values(targets)), slices.Sorted(slices.Values(listed))) {
			t.Errorf("%s references %v, expected %v", name, targets, listed)
		}
		for referenceName, class := range expectedReferences[name] {
			if classesByName[referenceName] != class {
				t.Errorf("%s%s is a %q, expected %s, in %+v", name, referenceName, classesByName[referenceName], class, got.References)
			}
		}
	}
}

func TestInspectorMatchesObjectSpace(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		fixture := startFixture(t, ruby)
		// The first description fills the method caches, and the collections empty the
		// transient heap.
		fixture.runCode(`load "./testdata/inspected.rb"; describe_samples; 4.times { GC.start }; GC.disable`)
		samples := fixture.evalCode[map[string]describedObject]("describe_samples")
		source := fixture.attach()
		checkSamples(t, source, samples)
		if got, ok := source.Inspect(t.Context(), samples["order"].Address+8); ok {
			t.Errorf("an address inside a slot is the object %+v", got)
		}

		// The same objects are read at every phase of a collection.
		fixture.sendCode("loop { GC.start; sleep 0.005 }")
		for range 4 {
			if err := source.stepper.SuspendAt(t.Context(), engine.GranularityPhase); err != nil {
				t.Fatal(err)
			}
			if source.frame.Phase != snapshot.PhaseSweep || source.stepper.usesWatchpoints {
				checkSamples(t, source, samples)
			}
		}
	})
}

func TestInspectorListsPrefixOfOversizedArray(t *testing.T) {
	t.Parallel()
	fixture := startFixture(t, rubytest.RequireNewest(t))
	expected := fixture.evalCode[describedObject](`$array = []; address = JSON.parse(ObjectSpace.dump($array))["address"].hex
		$array.fill(+"x", 0, 3_000_000); { address: address, bytes: ObjectSpace.memsize_of($array) }`)
	got, ok := fixture.attach().Inspect(t.Context(), expected.Address)
	if !ok || got.Bytes != snapshot.Known(expected.Bytes) || got.ReferenceCount.Known || got.UnknownCause != causeUnreadable ||
		len(got.References) != snapshot.MaxListedReferences || got.References[1].Name != "[1]" {
		t.Errorf("got %+v, %v; expected %d bytes and an unknown count", got, ok, expected.Bytes)
	}
}

// findSlots returns the addresses of the slots of T_OBJECTs in pages that are in state.
func findSlots(pages []*snapshot.Page, state snapshot.MarkState) (addresses []snapshot.Address) {
	for _, page := range pages {
		for slot, slotType := range page.Types {
			if slotType == snapshot.TObject && page.State(slot) == state {
				addresses = append(addresses, page.Address(slot))
			}
		}
	}
	return addresses
}

func TestInspectorShowsOnlyClassOfGarbage(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		s := startPlantedFixture(t, ruby, true, "1000")
		s.mustStep(engine.GranularityCycle)
		frame := s.stepUntil(engine.GranularityPhase, "sweeping", newPhaseCondition(snapshot.PhaseSweep))
		garbage := findSlots(frame.Pools[0].Pages, snapshot.StateUnmarked)
		if len(garbage) < 2990 {
			t.Fatalf("the frame has %d unmarked objects", len(garbage))
		}
		got, ok := s.source.Inspect(t.Context(), garbage[1500])
		if !ok || got.Class != "Dropped" || !got.IsGarbage || got.Bytes.Known || got.ReferenceCount.Known {
			t.Errorf("before the sweep got %+v, %v", got, ok)
		}
		s.mustStep(engine.GranularityCycle)
		if got, ok := s.source.Inspect(t.Context(), garbage[1500]); ok {
			t.Errorf("after the sweep got %+v", got)
		}
	})
}

func TestStoredFrameHasStepDetailsButNoObjects(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	s := startPlantedFixture(t, rubytest.RequireNewest(t), true, "5000")
	history := trace.WithHistory(s.source, trace.DefaultHistoryBytes)
	capabilities := history.Capabilities()
	step := func() {
		if err := capabilities.Suspender.SuspendAt(t.Context(), engine.GranularityStep); err != nil {
			t.Fatal(err)
		}
	}
	for range 1000 {
		if step(); history.Snapshot().Step.StackTop.Get("Kept").Known {
			break
		}
	}
	past := history.Snapshot()
	address := findSlots(past.Pools[0].Pages, snapshot.StateGrey)[0]
	step()
	if err := capabilities.Seeker.StepBack(t.Context(), engine.GranularityStep); err != nil {
		t.Fatal(err)
	}
	if got := history.Snapshot().Step; !slices.Equal(got.StackTop, past.Step.StackTop) || !slices.Equal(got.Marked.Classes, past.Step.Marked.Classes) {
		t.Errorf("the stored frame has %+v, expected %+v", got, past.Step)
	}
	if got, ok := capabilities.Inspector.Inspect(t.Context(), address); ok {
		t.Errorf("the stored frame has the object %+v", got)
	}
	if step(); history.Snapshot() != s.source.Snapshot() {
		t.Fatal("the step did not return to the newest frame")
	}
	if _, ok := capabilities.Inspector.Inspect(t.Context(), address); !ok {
		t.Error("the newest frame has no object")
	}
}

// A result may be incomplete while the collector runs, but what it has must be right.
func TestInspectorIsNeverWrongDuringCollections(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		fixture := startFixture(t, ruby)
		fixture.runCode(`load "./testdata/inspected.rb"; 4.times { GC.start }`)
		expected := fixture.evalCode[map[string]describedObject]("describe_samples")["order"]
		source := fixture.attach()
		fixture.sendCode(`loop { 2000.times { Order.new }; GC.start(immediate_sweep: GC.count.odd?); sleep 0.005 }`)
		completeCount, firstCycle := 0, source.frame.Cycle
		waitUntil(t, "20 complete results over 5 collections", func() bool {
			source.inspector.lastReadTime = time.Time{}
			got, ok := source.Inspect(t.Context(), expected.Address)
			if got.IsGarbage || ok && got.Class != "Order" || got.ReferenceCount.Known && len(got.References) != len(expected.References) {
				t.Fatalf("got %+v, expected %+v", got, expected)
			}
			if got.ReferenceCount.Known {
				completeCount++
			}
			return completeCount >= 20 && source.poller.position().completedCount >= firstCycle+5
		})
	})
}

func TestInspectorFollowsNoPointersDuringCompaction(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		s := startStepFixture(t, ruby, true, 0)
		s.mustStep(engine.GranularityCycle)
		s.SendLine("GC.compact")
		frame := s.stepUntil(engine.GranularityPhase, "compaction", newPhaseCondition(snapshot.PhaseCompact))
		inspectedCount := 0
		for _, page := range frame.Pools[0].Pages {
			got, ok := s.source.Inspect(t.Context(), page.Start)
			if !ok {
				continue
			}
			if inspectedCount++; got.UnknownCause != causeMoving || got.Class != "" || got.References != nil || got.Bytes.Known {
				t.Fatalf("got %+v", got)
			}
		}
		if inspectedCount == 0 {
			t.Error("no page begins with an object")
		}
	}, "3.2", "3.3", "3.4", "4.0")
}
