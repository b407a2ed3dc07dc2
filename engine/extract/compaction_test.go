package extract_test

import (
	"bufio"
	"bytes"
	"flag"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gcview/engine/dump"
	"gcview/engine/extract"
	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

var (
	fragmentModes = flag.String("fragment.modes", "garbage,finalizer,queue,young,identity", "the modes of testdata/fragment.rb")
	fragmentCount = flag.Int("fragment.count", 40_000, "the number of objects that testdata/fragment.rb allocates")
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// countLivePages counts the pages of g that contain a reachable object.
func countLivePages(g *graph.Graph) int64 {
	pages, dominators := map[snapshot.Address]bool{}, g.ComputeDominators()
	for id, o := range g.All() {
		if dominators.IsReachable(id) {
			pages[g.PageAddress(g.DecompressAddress(o.Address))] = true
		}
	}
	return int64(len(pages))
}

// extractAroundCompaction returns the heap of testdata/fragment.rb before and after
// GC.compact, and a dump of the heap before it.
func extractAroundCompaction(t *testing.T, ruby rubytest.Ruby, mode string) (before, after *heap.Heap, file *bytes.Buffer) {
	t.Helper()
	cmd := ruby.Command(t.Context(), "--disable-gems", "testdata/fragment.rb", mode, strconv.Itoa(*fragmentCount))
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	requireNoError(t, err)
	output, err := cmd.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // Cancellation of the test's context kills the process.
	lines := bufio.NewReader(output)
	extractAfterLine := func(options extract.Options) *heap.Heap {
		_, err := lines.ReadString('\n')
		requireNoError(t, err)
		result, err := extract.FromProcess(t.Context(), cmd.Process.Pid, options)
		requireNoError(t, err)
		return result.Heap
	}
	file = new(bytes.Buffer)
	before = extractAfterLine(extract.Options{Dump: file})
	_, err = input.Write([]byte{0})
	requireNoError(t, err)
	return before, extractAfterLine(extract.Options{}), file
}

// checkPinnedObjectsUnmoved fails the test if an object pinned by a reachable
// referrer has moved. Pins from stacks are ignored, because stacks differ between
// before and after.
func checkPinnedObjectsUnmoved(t *testing.T, before, after *graph.Graph) {
	t.Helper()
	types, dominators := map[snapshot.Address]snapshot.Type{}, before.ComputeDominators()
	for _, o := range after.All() {
		types[after.DecompressAddress(o.Address)] = o.Type
	}
	for i, referrer := range before.Pins.Referrers {
		o := &before.Objects[before.Pins.Targets[i]]
		detail := before.Kinds[before.Objects[referrer].Kind].Detail
		isStable := referrer != graph.Root && dominators.IsReachable(referrer) && detail != "VM/thread" && detail != "fiber"
		if isStable && types[before.DecompressAddress(o.Address)] != o.Type {
			t.Fatalf("%s moved, although %s pins it", before.FormatLabel(before.Pins.Targets[i]), before.FormatLabel(referrer))
		}
	}
}

func checkCompactionEstimate(t *testing.T, ruby rubytest.Ruby, mode string) {
	t.Helper()
	before, after, file := extractAroundCompaction(t, ruby, mode)
	for _, id := range before.Graph.Pins.UnknownReferrers {
		t.Errorf("the pins of %s are unknown", before.Graph.FormatLabel(id))
	}
	checkPinnedObjectsUnmoved(t, before.Graph, after.Graph)

	analysis, _, err := before.Analyze(t.Context(), "")
	requireNoError(t, err)
	bounds, pageCount := *analysis.ReclaimableRange, countLivePages(before.Graph)
	emptiedCount := max(0, pageCount-countLivePages(after.Graph))
	t.Logf("of %d pages Ruby emptied %d; range %v, estimate %v", pageCount, emptiedCount, bounds, analysis.ReclaimablePages)
	if emptiedCount < bounds.Min || emptiedCount > bounds.Max {
		t.Errorf("Ruby emptied %d pages, outside the range %v", emptiedCount, bounds)
	}
	// In each of the five pools, the pages at the cursors widen the range. Ruby 2.7
	// moves a young object only if marking promotes it.
	if maxWidth := max(20, pageCount/10); bounds.Max-bounds.Min > maxWidth && (mode != "young" || ruby.Version != "2.7") {
		t.Errorf("the range %v is wider than %d pages", bounds, maxWidth)
	}

	loaded, err := dump.Read(t.Context(), file, dump.Options{})
	requireNoError(t, err)
	if !reflect.DeepEqual(loaded.Graph.Pins, before.Graph.Pins) || len(loaded.Warnings) > 0 {
		t.Errorf("the dump has other pins than the process; warnings: %v", loaded.Warnings)
	}

	// Simulate the failure of every emulation.
	pins := loaded.Graph.Pins
	pins.UnknownReferrers, pins.Referrers, pins.Targets = slices.Compact(pins.Referrers), nil, nil
	analysis, _, err = loaded.Analyze(t.Context(), "")
	requireNoError(t, err)
	if r := *analysis.ReclaimableRange; r.Min > bounds.Min || r.Max < bounds.Max {
		t.Errorf("the range %v with unknown pins does not contain the range %v", r, bounds)
	}
}

func TestCompactionEstimate(t *testing.T) {
	t.Parallel()
	if err := proc.CheckPlatform(); err != nil {
		t.Skip(err)
	}
	for mode := range strings.SplitSeq(*fragmentModes, ",") {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
				t.Parallel()
				checkCompactionEstimate(t, ruby, mode)
			})
		})
	}
}
