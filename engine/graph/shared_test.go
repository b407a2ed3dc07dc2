package graph

import (
	"slices"
	"testing"

	"gcview/engine/snapshot"
)

// Each Array is the first referrer of half of the shared objects, so the sharing
// is found from both sides.
func TestCoRetainersAreListedOnce(t *testing.T) {
	t.Parallel()
	h := newRecordHeap()
	first, second := h.addRoot(globalRoots, "$first", h.addArray(200)), h.addRoot(globalRoots, "$second", h.addArray(200))
	for _, pair := range [][2]*testRecord{{first, second}, {second, first}} {
		for _, edge := range pair[0].edges[:200] {
			pair[1].addEdge("", h.addRecord(snapshot.TArray, "Array", "")).addEdge("", edge.to)
		}
	}
	expected := map[string][]string{"$first": {"$second"}, "$second": {"$first"}}
	for _, retainer := range summarizeGraph(h.buildGraph(t, false)).Retainers {
		if paths, ok := expected[retainer.Path]; ok && !slices.Equal(retainer.SharedWith, paths) {
			t.Errorf("%s shares with %q, expected %q", retainer.Path, retainer.SharedWith, paths)
		}
		delete(expected, retainer.Path)
	}
	if len(expected) > 0 {
		t.Errorf("retainers are missing: %v", expected)
	}
}
