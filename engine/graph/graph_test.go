package graph

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"gcview/engine/snapshot"
)

// Indexes into testKinds.
const (
	kindNode = iota
	kindArray
	kindString
	kindModule
	kindCache
)

// A heapBuilder builds a graph for tests. Its roots are the references of [Root].
type heapBuilder struct {
	objects    []Object
	references [][]ID
	modules    map[ID]string
}

var testKinds = []Kind{
	{Type: snapshot.TObject, Class: "Node"},
	{Type: snapshot.TArray, Class: "Array"},
	{Type: snapshot.TString, Class: "String"},
	{Type: snapshot.TModule, Class: "Module"},
	{Type: snapshot.TImemo, Class: "(constcache)"},
}

func newHeapBuilder() *heapBuilder {
	return &heapBuilder{objects: make([]Object, 1), references: make([][]ID, 1), modules: map[ID]string{}}
}

func (h *heapBuilder) add(kind uint32, bytes int64, references ...ID) ID {
	id := ID(len(h.objects))
	h.objects = append(h.objects, Object{Bytes: bytes, Kind: kind, Type: testKinds[kind].Type, SlotSize: 40})
	h.references = append(h.references, references)
	return id
}

func (h *heapBuilder) addObjects(n int, kind uint32, bytes int64) []ID {
	ids := make([]ID, n)
	for i := range ids {
		ids[i] = h.add(kind, bytes)
	}
	return ids
}

func (h *heapBuilder) addReferences(from ID, to ...ID) {
	h.references[from] = append(h.references[from], to...)
}

func (h *heapBuilder) addModule(name string, references ...ID) {
	id := h.add(kindModule, 40, references...)
	h.modules[id] = name
	h.addReferences(Root, id)
}

func (h *heapBuilder) buildGraph() *Graph {
	g := &Graph{
		Objects: h.objects, FirstEdge: []uint32{0}, Roots: []RootGroup{{Name: "vm", Objects: h.references[Root]}}, Kinds: testKinds,
		Sites: []Site{{}}, Regions: []snapshot.Address{0}, PageSize: RegionSize, Modules: h.modules, referrerIndex: new(reverseIndex),
	}
	for _, references := range h.references {
		g.Edges = append(g.Edges, references...)
		g.FirstEdge = append(g.FirstEdge, uint32(len(g.Edges)))
	}
	return g
}

func generateRandomGraph(t *rapid.T) *Graph {
	h := newHeapBuilder()
	n := rapid.IntRange(1, 40).Draw(t, "objects")
	for range n {
		h.add(rapid.Uint32Range(0, kindCache).Draw(t, "kind"), rapid.Int64Range(40, 1e5).Draw(t, "bytes"))
	}
	for from := range h.objects {
		// Nearby targets produce long paths, which a uniform distribution would not.
		near := rapid.IntRange(max(1, from-2), min(n, from+3))
		for _, to := range rapid.SliceOfN(rapid.OneOf(near, near, rapid.IntRange(1, n)), 0, 4).Draw(t, "references") {
			h.addReferences(ID(from), ID(to))
		}
	}
	return h.buildGraph()
}

// computeDistances runs a breadth-first search that skips the objects for which
// removed is true.
func computeDistances(g *Graph, removed func(ID) bool) map[ID]int {
	found := map[ID]int{Root: 0}
	for queue := []ID{Root}; len(queue) > 0; queue = queue[1:] {
		for _, to := range g.References(queue[0]) {
			if _, seen := found[to]; !seen && !removed(to) {
				found[to], queue = found[queue[0]]+1, append(queue, to)
			}
		}
	}
	return found
}

// findFreedObjects returns the objects that become unreachable when those selected
// by isRemoved are removed, including the removed ones.
func findFreedObjects(g *Graph, isRemoved func(ID) bool) (ids []ID, bytes int64) {
	alive, stillReachable := computeDistances(g, func(ID) bool { return false }), computeDistances(g, isRemoved)
	ids = g.Select(func(id ID, _ *Object) bool { return alive[id] > 0 && stillReachable[id] == 0 })
	for _, id := range ids {
		bytes += g.Objects[id].Bytes
	}
	return ids, bytes
}

func TestRetainedSetMatchesBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := generateRandomGraph(t)
		tree := g.ComputeDominators()
		byClass, counted := map[string]int64{}, map[string][]ID{}
		for id := range g.All() {
			expected, expectedBytes := findFreedObjects(g, func(other ID) bool { return other == id })
			got := g.Select(func(other ID, _ *Object) bool { return tree.Contains(id, other) })
			if count, bytes := tree.RetainedSize(id); !slices.Equal(got, expected) || count != int64(len(expected)) || bytes != expectedBytes {
				t.Fatalf("%d retains %v, %d objects and %d bytes; expected %v and %d bytes", id, got, count, bytes, expected, expectedBytes)
			}
			for _, other := range expected {
				if class := g.Class(id); !slices.Contains(counted[class], other) {
					byClass[class], counted[class] = byClass[class]+g.Objects[other].Bytes, append(counted[class], other)
				}
			}
		}
		for _, class := range summarizeGraph(g).Classes.Totals {
			if class.RetainedBytes != byClass[class.Name] {
				t.Fatalf("%s retains %d, expected %d", class.Name, class.RetainedBytes, byClass[class.Name])
			}
		}
	})
}

func TestPathStepsAreReferences(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := generateRandomGraph(t)
		shortest, owners, expected := g.ComputeShortestPaths(), g.ComputeOwnerPaths(), computeDistances(g, func(ID) bool { return false })
		for id := range g.All() {
			if len(shortest.PathTo(id)) != expected[id] || (owners.PathTo(id) != nil) != (expected[id] > 0) {
				t.Fatalf("%d is %d steps away, but has the paths %v and %v", id, expected[id], shortest.PathTo(id), owners.PathTo(id))
			}
			for _, path := range [][]ID{shortest.PathTo(id), owners.PathTo(id)} {
				for i := 1; i < len(path); i++ {
					if !slices.Contains(g.FindReferrers(path[i]), path[i-1]) {
						t.Fatalf("the path %v takes a step that is no reference", path)
					}
				}
			}
		}
	})
}

func TestReferrersAreInverseOfReferences(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := generateRandomGraph(t)
		for id := range g.All() {
			expected := g.Select(func(from ID, _ *Object) bool { return slices.Contains(g.References(from), id) })
			if got := g.FindReferrers(id); !slices.Equal(got, expected) {
				t.Fatalf("%d has the referrers %v, expected %v", id, got, expected)
			}
		}
	})
}

func TestRelocatedHeapHasEmptyDiff(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before := generateRandomGraph(t)
		after := *before
		after.Regions = []snapshot.Address{RegionSize}
		if diff := Compare(before, &after); len(diff.Retainers)+len(diff.Released)+len(diff.Classes) > 0 {
			t.Fatalf("%+v", diff)
		}
	})
}

func TestFindRetainers(t *testing.T) {
	for name, c := range map[string]struct {
		build    func(h *heapBuilder)
		expected []string
	}{
		"wrappers are skipped": {func(h *heapBuilder) {
			h.addModule("App", h.add(kindNode, 40, h.add(kindArray, 40, h.add(kindArray, 40, h.addObjects(1000, kindString, 100)...))))
		}, []string{"App > #<Node> > #<Array> > #<Array> 100040"}},
		"large entries stay in their array": {func(h *heapBuilder) {
			h.addModule("App", h.add(kindArray, 40, h.addObjects(5, kindString, 1e5)...))
		}, []string{"App > #<Array> 500040"}},
		"two retainers in one object": {func(h *heapBuilder) {
			h.addModule("App", h.add(kindNode, 40, h.add(kindString, 1e5), h.add(kindArray, 40, h.addObjects(1000, kindString, 200)...)))
		}, []string{"App > #<Node> > #<Array> 200040", "App > #<Node> > #<String> 100000"}},
		"a list of arrays is one retainer": {func(h *heapBuilder) {
			head := h.add(kindArray, 40)
			for range 999 {
				head = h.add(kindArray, 40, head)
			}
			h.addModule("App", head)
		}, []string{"App > #<Array> 40000"}},
		"a tree is one retainer": {func(h *heapBuilder) {
			nodes := h.addObjects(1023, kindNode, 40)
			for i := range 511 {
				h.addReferences(nodes[i], nodes[2*i+1], nodes[2*i+2])
			}
			h.addModule("App", nodes[0])
		}, []string{"App > #<Node> 40920"}},
		"a name is preferred to a shorter path": {func(h *heapBuilder) {
			array := h.add(kindArray, 40, h.addObjects(1000, kindString, 100)...)
			h.addModule("A", h.add(kindCache, 40, array))
			h.addModule("B", h.add(kindNode, 40, h.add(kindNode, 40, array)))
			h.addReferences(Root, array)
		}, []string{"B > #<Node> > #<Node> > #<Array> 100040"}},
		"a module with many small constants and much code": {func(h *heapBuilder) {
			h.addModule("App", append(h.addObjects(1000, kindString, 100), h.addObjects(1000, kindCache, 100)...)...)
		}, []string{"App 200040"}},
		"a list referenced at both ends": {func(h *heapBuilder) {
			links := h.addObjects(1002, kindNode, 40)
			for i := 1; i < len(links); i++ {
				h.addReferences(links[i-1], links[i])
				h.addReferences(links[i], links[i-1])
			}
			h.addModule("Head", links[0])
			h.addModule("Tail", links[len(links)-1])
		}, []string{"Head > #<Node> 40 and 20000", "Tail > #<Node> 40 and 20000"}},
		"entries that two arrays share": {func(h *heapBuilder) {
			entries := h.addObjects(1000, kindString, 100)
			h.addModule("A", h.add(kindArray, 40, entries...))
			h.addModule("B", h.add(kindArray, 40, entries...))
		}, []string{"A > #<Array> 40 and 100000"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHeapBuilder()
			c.build(h)
			var got []string
			for _, retainer := range summarizeGraph(h.buildGraph()).Retainers {
				text := fmt.Sprint(retainer.Path, " ", retainer.RetainedBytes)
				if retainer.SharedBytes > 0 {
					text += fmt.Sprint(" and ", retainer.SharedBytes)
				}
				got = append(got, text)
			}
			if diff := cmp.Diff(c.expected, got); diff != "" {
				t.Errorf("(-expected +got):\n%s", diff)
			}
		})
	}
}

// The objects at the end of the list are also referenced by the root, which would
// make unmodified semi-NCA quadratic.
func TestLinkedListOfFiveMillionNodes(t *testing.T) {
	if testing.Short() {
		t.Skip("analyses five million objects")
	}
	const depth = 5_000_000
	h := newHeapBuilder()
	shared := h.addObjects(100_000, kindString, 40)
	tail := h.add(kindNode, 40, shared...)
	head := tail
	for range depth - 1 {
		head = h.add(kindNode, 40, head)
	}
	h.addModule("App", head)
	h.addReferences(Root, shared...)

	s, structure := h.buildGraph().Summarize(SummaryTasks{})
	if retainer := s.Retainers[0]; retainer.Path != "App > #<Node>" || retainer.Count != depth || s.Classes.Totals[0].RetainedBytes != 40*depth {
		t.Errorf("retainer = %+v, class totals = %+v", retainer, s.Classes.Totals)
	}
	if path := structure.Owners.Describe(tail); path != "App > #<Node> x5,000,000" {
		t.Errorf("the path to the tail is %q", path)
	}
}

func TestParseGemName(t *testing.T) {
	for file, expected := range map[string]string{
		"/usr/lib/ruby/gems/3.4.0/gems/net-http-0.4.1/lib/net/http.rb":        "net-http-0.4.1",
		"/app/vendor/bundle/ruby/3.4.0/bundler/gems/rails-1a2b3c4d5e6f/a.rb":  "rails-1a2b3c4d5e6f",
		`C:\Ruby34\lib\ruby\gems\3.4.0\gems\ffi-1.17.0-x64-mingw-ucrt\ffi.rb`: "ffi-1.17.0-x64-mingw-ucrt",
		"/usr/lib/ruby/3.4.0/set.rb":                                          "(Ruby)",
		"<internal:array>":                                                    "(Ruby)",
		"/app/gems/billing/lib/billing.rb":                                    "(application)",
	} {
		if got := parseGemName(file); got != expected {
			t.Errorf("%s is in %s, expected %s", file, got, expected)
		}
	}
}

func summarizeGraph(g *Graph) *Summary {
	s, _ := g.Summarize(SummaryTasks{})
	return s
}
