package live

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// heapScenarios produce heaps in which every statistic is non-zero.
var heapScenarios = []struct{ name, code string }{
	{"populated", "populate"},
	{"shrunk", "$big = Array.new(300_000) { +'' }; $big.clear; 4.times { GC.start }"},
	{"with zombies", "5000.times { ObjectSpace.define_finalizer(Object.new, $final ||= proc {}) }; churn(2, 1e3)"},
	{"compacted", "$kept.select! { rand < 0.5 }; GC.compact"},
}

func TestStatsMatchGCStat(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		source := w.attach()
		for _, scenario := range heapScenarios {
			var frame *snapshot.Snapshot
			expected := w.runAndPause("GC.enable; "+scenario.code, func() { frame = mustReadFrame(t, source) })
			got := reportedStats{Stat: convertToMap(frame.Stat), Pools: []map[string]int64{}}
			for _, pool := range frame.Pools {
				if pool.Stat != nil {
					got.Pools = append(got.Pools, convertToMap(pool.Stat))
				}
			}
			if diff := cmp.Diff(expected, got); diff != "" {
				t.Errorf("%s (-Ruby +gcview):\n%s", scenario.name, diff)
			}
		}
	})
}

// A dumpedObject is an object record written by dump_all.
type dumpedObject struct {
	Address, Type string
	Flags         struct {
		WBProtected                                 bool `json:"wb_protected"`
		Old, Uncollectible, Marking, Marked, Pinned bool
	}
}

func TestBitmapsMatchDumpAll(t *testing.T) {
	rubytest.SkipIfShort(t, "parses several heap dumps")
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		source := w.attach()
		for _, scenario := range heapScenarios {
			path := filepath.Join(t.TempDir(), "dump.json")
			dump := fmt.Sprintf("File.open(%q, 'w') { |f| ObjectSpace.dump_all(output: f) }", path)
			// Code that runs for the first time after a collection triggers write barriers.
			w.runAndPause("GC.enable; "+scenario.code+"; GC.disable; "+dump, func() {})
			var frame *snapshot.Snapshot
			w.runAndPause(dump, func() {
				for frame = mustReadFrame(t, source); source.hasMissingTypes; {
					frame = mustReadFrame(t, source)
				}
			})
			compareWithDump(t, scenario.name, frame, mustSucceed(os.ReadFile(path))(t))
		}
	})
}

func compareWithDump(t *testing.T, name string, frame *snapshot.Snapshot, dump []byte) {
	t.Helper()
	pages := map[snapshot.Address]*snapshot.Page{}
	var marked, old int
	for _, pool := range frame.Pools {
		for _, page := range pool.Pages {
			pages[page.Start/snapshot.Address(frame.PageSize)] = page
			marked, old = marked+int(page.BitCounts[snapshot.PlaneMark]), old+int(page.BitCounts[snapshot.PlaneUncollectible])
		}
	}
	objectCount, mismatchCount := 0, 0
	for line := range bytes.Lines(dump) {
		var expected dumpedObject
		// Ruby writes string escapes that are invalid in JSON.
		if json.Unmarshal(line, &expected) != nil || expected.Address == "" || expected.Type == "SHAPE" {
			continue
		}
		address := snapshot.Address(mustSucceed(strconv.ParseUint(expected.Address, 0, 64))(t))
		page := pages[address/snapshot.Address(frame.PageSize)]
		slot, _ := page.SlotAt(address)
		age, _ := page.Age(slot)
		got := dumpedObject{Address: expected.Address, Type: page.Types[slot].String()[len("T_"):]}
		got.Flags.WBProtected, got.Flags.Old = !page.HasBit(snapshot.PlaneWBUnprotected, slot), age == snapshot.OldAge
		got.Flags.Uncollectible, got.Flags.Marking = page.HasBit(snapshot.PlaneUncollectible, slot), page.HasBit(snapshot.PlaneMarking, slot)
		got.Flags.Marked, got.Flags.Pinned = page.HasBit(snapshot.PlaneMark, slot), page.HasBit(snapshot.PlanePinned, slot)
		if objectCount++; got != expected || !page.HasBit(snapshot.PlaneUsed, slot) {
			if mismatchCount++; mismatchCount <= 5 {
				t.Errorf("%s: read %+v for %s", name, got, line)
			}
		}
		if expected.Flags.Marked {
			marked--
		}
		if expected.Flags.Uncollectible {
			old--
		}
	}
	if objectCount < 10_000 || mismatchCount > 0 || marked != 0 || old != 0 {
		t.Errorf("%s: %d of %d objects differ; %d mark bits and %d uncollectible bits belong to none", name, mismatchCount, objectCount, marked, old)
	}
}
