package collector_test

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gcview/engine/collector"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

var (
	stringSpec = collector.ObjectSpec{Type: snapshot.TString}
	arraySpec  = collector.ObjectSpec{Type: snapshot.TArray}
)

func mustLoadPolicy(t *testing.T, ruby string) *collector.Policy {
	t.Helper()
	p, err := collector.LookupPolicy(ruby)
	if err != nil {
		t.Fatal(err)
	}
	return &p
}

// newHeapWithArray returns a heap whose only root references an empty array.
func newHeapWithArray(t *testing.T, ruby string) (*collector.Heap, *collector.Ref) {
	t.Helper()
	h, err := collector.New(collector.Options{Policy: *mustLoadPolicy(t, ruby)})
	if err != nil {
		t.Fatal(err)
	}
	root := h.AddRoot("$list")
	*root = h.Allocate(arraySpec)
	return h, root
}

// assertStats compares the statistics, counters and profile totals of h with
// expected, by name.
func assertStats(t *testing.T, h *collector.Heap, expected map[string]int64) {
	t.Helper()
	s := h.Snapshot()
	all := slices.Concat(s.Stat, s.Counters, s.Profile)
	for name, n := range expected {
		if got := all.Get(name); got != snapshot.Known(n) {
			t.Errorf("%s = %+v, expected %d", name, got, n)
		}
	}
}

func TestChildOfOldObjectIsPromotedPerVersionPolicy(t *testing.T) {
	for ruby, cycles := range map[string]int{"3.2": 1, "3.3": 3} {
		h, root := newHeapWithArray(t, ruby)
		for range snapshot.OldAge {
			h.Collect(snapshot.FullMark)
		}
		h.Append(*root, h.Allocate(stringSpec))
		for range cycles {
			assertStats(t, h, map[string]int64{"old_objects": 1})
			h.Collect(0)
		}
		assertStats(t, h, map[string]int64{"old_objects": 2, "obj_promote": 2, "promoted_types.T_STRING": 1})
	}
}

func TestZombieOccupiesSlotUntilFinalized(t *testing.T) {
	h, _ := newHeapWithArray(t, "3.4")
	h.Allocate(collector.ObjectSpec{Type: snapshot.TData, HasFinalizer: true, MallocBytes: 64})
	h.Toggle(snapshot.SwitchStress)
	h.Allocate(stringSpec)
	assertStats(t, h, map[string]int64{"heap_final_slots": 1, "total_freed_objects": 0, "obj_data_zombie": 1, "heap_xfree": 1})
	h.RunFinalizers()
	assertStats(t, h, map[string]int64{"heap_final_slots": 0, "total_freed_objects": 1, "gc_enter_finalizer": 1})
}

func TestOnlyExactMachineStackPointerRetainsObject(t *testing.T) {
	h, _ := newHeapWithArray(t, "3.4")
	wideSpec := collector.ObjectSpec{Type: snapshot.TString, PoolIndex: 1}
	h.PushRoot(h.Allocate(wideSpec))
	unreachable := h.Address(h.Allocate(wideSpec))
	for _, word := range []snapshot.Address{7, unreachable + 8, unreachable + 40} {
		h.PushWord(word)
	}
	h.Collect(snapshot.FullMark)
	assertStats(t, h, map[string]int64{
		"heap_live_slots": 2, "obj_str_embed": 1,
		"gc_isptr_trial": 4, "gc_isptr_range": 3, "gc_isptr_align": 2, "gc_isptr_maybe": 1,
	})
}

func TestMarkStackGrowsAndShrinksInChunks(t *testing.T) {
	h, root := newHeapWithArray(t, "3.1")
	for range 3200 {
		h.Append(*root, h.Allocate(stringSpec))
	}
	var chunks int64
	h.Meter.Budget, h.Meter.Pause = 0, func() {
		if last := h.Meter.LastWork(); last.Kind == snapshot.WorkScan && last.Count > 0 {
			chunks = h.Snapshot().MarkStack.Chunks.Value
		}
	}
	h.Collect(snapshot.FullMark)
	stack := h.Snapshot().MarkStack
	if chunks != 7 || stack.Peak.Value != 3200 || stack.Chunks.Value != 1 || stack.Depths[0] != 3200 || len(stack.Depths) > snapshot.DepthSamples {
		t.Errorf("%d chunks at the peak, and then %+v", chunks, stack)
	}
}

func TestTotalTimeAccumulatesOnlyWhileProfilerIsEnabled(t *testing.T) {
	h, _ := newHeapWithArray(t, "3.1")
	getTotalTime := func() int64 { return h.Snapshot().Profile.Get("total_time").Value }
	for h.Phase() != snapshot.PhaseSweep {
		h.Allocate(stringSpec)
	}
	atFirstStep := getTotalTime()
	for h.Phase() == snapshot.PhaseSweep {
		h.Allocate(stringSpec)
	}
	atEnd := getTotalTime()
	if recorded := int64(h.Snapshot().Records[0].GCTime.Value * 1e6); atEnd <= atFirstStep || atEnd != recorded {
		t.Errorf("total_time changed from %d to %d during lazy sweeping; recorded GCTime = %d", atFirstStep, atEnd, recorded)
	}
	h.ClearProfile()
	h.Toggle(snapshot.SwitchProfiler)
	h.Collect(0)
	if records := h.Snapshot().Records; getTotalTime() != atEnd || len(records) != 0 {
		t.Errorf("with the profiler cleared and disabled, total_time changed from %d to %d with %d records", atEnd, getTotalTime(), len(records))
	}
}

func TestDisabledCollectorRunsOnlyOnExplicitRequest(t *testing.T) {
	for _, ruby := range snapshot.Versions {
		h, _ := newHeapWithArray(t, ruby)
		h.Toggle(snapshot.SwitchDisabled | snapshot.SwitchStress)
		for range 30_000 {
			h.Allocate(collector.ObjectSpec{Type: snapshot.TString, MallocBytes: 4096})
		}
		assertStats(t, h, map[string]int64{"count": 0, "heap_live_slots": 30_001})
		h.Collect(0)
		assertStats(t, h, map[string]int64{"gc_minor_method": 1, "heap_live_slots": 1, "malloc_increase_bytes": 0})
	}
}

func TestCompactionEmptiesSparsePages(t *testing.T) {
	for _, ruby := range snapshot.Versions {
		h, root := newHeapWithArray(t, ruby)
		h.Toggle(snapshot.SwitchDisabled)
		for i := range 20_000 {
			if r := h.Allocate(stringSpec); i%100 == 0 {
				h.Append(*root, r)
			}
		}
		countOccupiedAfter := func(reason snapshot.Reason) (n int) {
			h.Collect(reason)
			for _, page := range h.Snapshot().Pools[0].Pages {
				if page.FreeCount < page.SlotCount {
					n++
				}
			}
			return n
		}
		if before, after := countOccupiedAfter(snapshot.FullMark), countOccupiedAfter(snapshot.FullMark|snapshot.Compact); before < 13 || after != 1 {
			t.Errorf("Ruby %s: %d of %d pages are still occupied", ruby, after, before)
		}
	}
}

func TestSnapshotsShareUnchangedPages(t *testing.T) {
	h, _ := newHeapWithArray(t, "3.1")
	before := h.Snapshot().Pools[0].Pages
	h.Allocate(stringSpec)
	changed := 0
	for i, page := range h.Snapshot().Pools[0].Pages {
		if page != before[i] {
			changed++
		}
	}
	if changed != 1 {
		t.Errorf("one allocation changed %d of %d pages", changed, len(before))
	}
}

func TestInspectFindsShortestPath(t *testing.T) {
	h, root := newHeapWithArray(t, "3.4")
	tail := *root
	for range 100 {
		next := h.Allocate(arraySpec)
		h.Append(tail, next)
		tail = next
	}
	tailObject, _ := h.Inspect(t.Context(), h.Address(tail))
	if len(tailObject.RetentionPath) != 14 || tailObject.RetentionPath[0] != "$list" || tailObject.RetentionPath[7] != "(88 more)" {
		t.Errorf("RetentionPath of the list tail = %q", tailObject.RetentionPath)
	}
	if object, ok := h.Inspect(t.Context(), h.Address(tail)+8); ok {
		t.Errorf("Inspect of an interior pointer returned %+v", object)
	}
}

func TestInvalidSettingErrorListsValidValues(t *testing.T) {
	for _, c := range []struct{ ruby, name, value, expected string }{
		{"3.4", "RUBY_GC_HEAP_INIT_SLOTS", "1", "the nearest is RUBY_GC_HEAP_0_INIT_SLOTS"},
		{"3.1", "RUBY_GC_HEAP_0_INIT_SLOTS", "1", "the nearest is RUBY_GC_HEAP_INIT_SLOTS"},
		{"3.4", "malloc_limit", "1", "the nearest is RUBY_GC_MALLOC_LIMIT"},
		{"3.4", "RUBY_GC_HEAP_GROWTH_FACTOR", "1", "a number above 1"},
		{"3.4", "RUBY_GC_HEAP_GROWTH_FACTOR", "NaN", "a number above 1"},
		{"3.4", "RUBY_GC_HEAP_FREE_SLOTS_GOAL_RATIO", "0.7", "above 0.2 and at most 0.65, or 0"},
		{"3.4", "RUBY_GC_MALLOC_LIMIT", "1.5m", "a whole number"},
		{"3.4", "RUBY_GC_MALLOC_LIMIT", "1_000", "a whole number"},
	} {
		err := mustLoadPolicy(t, c.ruby).ValidateSettings(map[string]string{c.name: c.value})
		if err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s=%s on %s: got %v, expected %q", c.name, c.value, c.ruby, err, c.expected)
		}
	}
}

// With -w, Ruby prints each accepted variable and its default value.
func TestVariableNamesAndDefaultsMatchRuby(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		for name, defaultValue := range mustLoadPolicy(t, ruby.Version).ResolveValues(nil) {
			cmd := ruby.Command(t.Context(), "-w", "-e", "")
			cmd.Env = append(cmd.Env, name+"=1")
			out, _ := cmd.CombinedOutput()
			found := regexp.MustCompile(name + `=.*default value: ([\d.]+)`).FindSubmatch(out)
			if found == nil {
				t.Errorf("Ruby does not read %s: %s", name, out)
			} else if got, _ := strconv.ParseFloat(string(found[1]), 64); got != defaultValue {
				t.Errorf("%s defaults to %v in Ruby, and to %v here", name, got, defaultValue)
			}
		}
	})
}

func TestAcceptedSettingsMatchRuby(t *testing.T) {
	const name = "RUBY_GC_HEAP_FREE_SLOTS_"
	// GOAL_RATIO is valid with the default MIN_RATIO, but is below the MIN_RATIO set
	// here.
	settings := map[string]string{
		name + "MIN_RATIO": "0.5", name + "GOAL_RATIO": "0.45", name + "MAX_RATIO": "0.9",
		"RUBY_GC_HEAP_INIT_SLOTS": "50000", "RUBY_GC_MALLOC_LIMIT": "lots", "RUBY_GC_OLDMALLOC_LIMIT": "20m",
	}
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		cmd := ruby.Command(t.Context(), "-w", "-e", "")
		for name, value := range settings {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		out, _ := cmd.CombinedOutput()
		expected := map[string]string{}
		for _, found := range regexp.MustCompile(`(?m)^(\w+)=\S+ \(default value: [\d.]+\)$`).FindAllSubmatch(out, -1) {
			expected[string(found[1])] = settings[string(found[1])]
		}
		if got := mustLoadPolicy(t, ruby.Version).FilterAcceptedSettings(settings); len(expected) < 3 || !maps.Equal(got, expected) {
			t.Errorf("accepted settings = %v, but Ruby printed:\n%s", got, out)
		}
	})
}
