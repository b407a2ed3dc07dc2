package extract_test

import (
	"fmt"
	"testing"

	"gcview/engine/extract"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
)

// blockedSweepProgram blocks in the middle of the sweep of a page that has young survivors
// and garbage. The garbage is created by a thread, whose stack then retains none of it.
const blockedSweepProgram = `class Kept; end; class Dropped < Array; end; GC.disable; $kept = []
	Thread.new { 20_000.times { |i| $kept << Kept.new; Dropped.new(i %% 9, "x"); allocate_blocker if i == 10_000 }; nil }.join
	GC.enable; GC.start(immediate_sweep: %t); GC.start`

func TestGraphDuringSweepOmitsGarbage(t *testing.T) {
	t.Parallel()
	extension := rubytest.BuildLibrary(t, "testdata/blocking_free.c")
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		for _, isImmediate := range []bool{true, false} {
			program := tracertest.Start(t, ruby.Command(t.Context(), "--disable-gems", "-r", extension, "-e", fmt.Sprintf(blockedSweepProgram, isImmediate)))
			program.ExpectLine("sweeping")
			result, err := extract.FromProcess(t.Context(), program.Pid, extract.Options{})
			requireNoError(t, err)
			counts, g := map[string]int{}, result.Heap.Graph
			for id := range g.All() {
				counts[g.Class(id)]++
			}
			// A stale word of a machine stack may retain an object.
			if counts["Kept"] != 20_000 || counts["Dropped"] > 2 || len(result.Warnings) > 0 {
				t.Errorf("with immediate_sweep %t the graph has %d Kept and %d Dropped objects, expected 20000 and 0; warnings: %v",
					isImmediate, counts["Kept"], counts["Dropped"], result.Warnings)
			}
		}
	})
}
