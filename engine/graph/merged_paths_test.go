package graph

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"gcview/engine/snapshot"
)

func (h *recordHeap) addInstance() *testRecord { return h.addRecord(snapshot.TObject, "Registry", "") }

// mergeInstances returns the count, retained bytes and text of each path to the
// instances of Registry.
func (h *recordHeap) mergeInstances(t *testing.T, isDumpAll bool) (rows []string, merged *MergedPaths) {
	t.Helper()
	g := h.buildGraph(t, isDumpAll)
	instances, err := g.SelectInstances("Registry")
	if err != nil {
		t.Fatal(err)
	}
	merged = g.ComputeStructure().MergePaths(instances)
	for _, path := range merged.Paths {
		rows = append(rows, fmt.Sprint(path.Count, " ", path.RetainedBytes, " ", path.Path))
	}
	return rows, merged
}

func TestMergePaths(t *testing.T) {
	t.Parallel()
	h := newRecordHeap()
	object := h.classes["Object"]
	node := object.addEdge("::LIST", h.addInstance())
	for range 500 {
		node = node.addEdge(".@next", h.addInstance())
	}
	node = h.classes["Registry"].addEdge(".@root", h.addInstance())
	for i := range 100 {
		node = node.addEdge(".@children", h.addArray(0)).addEdge(fmt.Sprintf("[%d]", i), h.addInstance())
	}
	cache := object.addEdge("::CACHE", h.addRecord(snapshot.THash, "Hash", ""))
	for range 3 {
		cache.addEdge("[…]", h.addRecord(snapshot.THash, "Hash", "")).addEdge("[…]", h.addInstance()).addEdge(".@rows", h.addArray(1))
	}
	proc, env := h.addProc("app.rb:12")
	h.addRoot(globalRoots, "$hooks", h.addArray(0)).addEdge("[7]", proc)
	env.addEdge(".{local user}", h.addInstance()).Bytes = 80
	h.addInstance()

	rows, merged := h.mergeInstances(t, false)
	expected := []string{
		"500 20000 LIST(.@next)+", "100 7960 Registry.@root(.@children[*])+", "3 3240 CACHE[…][…]",
		"1 80 $hooks[*](#<Proc app.rb:12>).{local user}", "1 80 Registry.@root", "1 40 LIST",
	}
	if !slices.Equal(rows, expected) || merged.Unreachable != (PathTotal{Count: 1, Bytes: 40}) {
		t.Errorf("got %q and %+v unreachable, expected %q and 1", rows, merged.Unreachable, expected)
	}
	rows, _ = h.mergeInstances(t, true)
	if expected := "501 20040 Object > (#<Registry>)+"; rows[0] != expected {
		t.Errorf("without labels got %q, expected %q first", rows, expected)
	}
}

func TestMergePathsLimitsDepth(t *testing.T) {
	t.Parallel()
	h := newRecordHeap()
	node := h.classes["Object"].addEdge("::LIST", h.addInstance())
	for i := range 999 {
		node = node.addEdge(fmt.Sprintf(".@field%d", i), h.addInstance())
	}
	rows, merged := h.mergeInstances(t, false)
	if len(rows) != maxMergedSteps+1 || !strings.HasSuffix(rows[0], truncatedStepsLabel) || merged.Reachable.RetainedBytes != 40_000 {
		t.Errorf("got %d paths that retain %d bytes, first %q", len(rows), merged.Reachable.RetainedBytes, rows[0])
	}
}

func TestSelectInstancesSuggestsNames(t *testing.T) {
	t.Parallel()
	g := newRecordHeap().buildGraph(t, false)
	for _, name := range []string{"Regsitry", "registry", "App::Registry"} {
		if _, err := g.SelectInstances(name); err == nil || !strings.HasSuffix(err.Error(), "did you mean Registry?") {
			t.Errorf("the error for %s is %v", name, err)
		}
	}
	if instances, err := g.SelectInstances("::Registry"); err != nil || len(instances) > 0 {
		t.Errorf("got %v, %v for a class without instances", instances, err)
	}
}
