package compare

import (
	"fmt"
	"strings"
	"testing"

	"gcview/engine/graph"
)

func TestHeapsOfDifferentProgramsHaveACaveat(t *testing.T) {
	t.Parallel()
	// newHeap returns 600 core classes, and classCount classes in namespace.
	newHeap := func(namespace string, classCount int) *graph.Graph {
		g := &graph.Graph{Modules: map[graph.ID]string{}}
		for i := range 600 {
			g.Modules[graph.ID(i)] = fmt.Sprint("Core", i)
		}
		for i := range classCount {
			g.Modules[graph.ID(600+i)] = fmt.Sprint(namespace, "::Class", i)
		}
		return g
	}
	for name, test := range map[string]struct {
		before, after *graph.Graph
		expected      string
	}{
		"more code is loaded":     {newHeap("Shop", 0), newHeap("Shop", 900), ""},
		"a script and a server":   {newHeap("Shop", 0), newHeap("Shop", 3000), "they have 600 and 3,600"},
		"a few classes are gone":  {newHeap("Shop", 900), newHeap("Shop", 890), ""},
		"anonymous classes":       {newHeap("#<Module:0x10>", 900), newHeap("#<Module:0x20>", 900), ""},
		"a different application": {newHeap("Shop", 100), newHeap("Blog", 100), "100 of the 700 named classes and modules of the earlier heap, such as Shop::Class0,"},
	} {
		if caveats := strings.Join(ListHeapCaveats(test.before, test.after), ""); (caveats == "") != (test.expected == "") || !strings.Contains(caveats, test.expected) {
			t.Errorf("%s: got %q, expected %q", name, caveats, test.expected)
		}
	}
}
