package graph

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// buildWithStackRoots returns the graph of h with ids as its [MachineRoots].
func (h *heapBuilder) buildWithStackRoots(ids ...ID) *Graph {
	vm := slices.Clone(h.references[Root])
	h.addReferences(Root, ids...)
	for id := range h.objects {
		h.objects[id].Address = CompressedAddress(id)
	}
	g := h.buildGraph()
	g.Roots = []RootGroup{{Name: MachineRoots, Objects: ids}, {Name: vmRoots, Objects: vm}}
	return g
}

func TestStackPointersDoNotReduceRetainedSize(t *testing.T) {
	t.Parallel()
	h := newHeapBuilder()
	entries := h.addObjects(1000, kindString, 100)
	leak, staleCopy := h.add(kindArray, 40, entries...), h.add(kindArray, 40, entries...)
	h.addModule("App", leak)
	s, structure := h.buildWithStackRoots(staleCopy, entries[0], leak).Summarize(SummaryTasks{})
	if first := s.Retainers[0]; first.Path != "App > #<Array>" || first.RetainedBytes != 100_040 || first.SharedBytes != 0 {
		t.Errorf("the first retainer is %+v", first)
	}
	if path := s.ComputeShortestPaths().PathTo(entries[0]); len(path) != 3 || path[1] != leak {
		t.Errorf("the shortest path is %v, expected one through %d", path, leak)
	}
	if count, _ := structure.Dominators.RetainedSize(staleCopy); count != 1 || s.Garbage.Count != 0 {
		t.Errorf("the copy retains %d objects and %d are garbage, expected 1 and 0", count, s.Garbage.Count)
	}
}

func TestStaleStackReferenceIsNotReportedAsGrowth(t *testing.T) {
	t.Parallel()
	build := func(isReleased bool) *Graph {
		h := newHeapBuilder()
		cache := h.add(kindArray, 40, h.addObjects(1000, kindString, 100)...)
		if isReleased {
			h.addModule("App")
			return h.buildWithStackRoots(cache)
		}
		h.addModule("App", cache)
		return h.buildWithStackRoots()
	}
	if diff := Compare(build(false), build(true)); len(diff.Retainers) > 0 || diff.GrowthBytes != 0 {
		t.Errorf("expected no growth, got %+v", diff)
	}
}

// removeStackEdges returns g as [Graph.ComputeDominators] describes it, without labels or
// [MachineRoots]. The references of Root in g must not include stackRoots.
func removeStackEdges(g *Graph, stackRoots []ID) *Graph {
	copyEdges := func(isKept func(from ID, index int) bool) *heapBuilder {
		h := &heapBuilder{objects: g.Objects, references: make([][]ID, len(g.Objects))}
		for from := range ID(len(g.Objects)) {
			for i, to := range g.References(from) {
				if isKept(from, i) {
					h.addReferences(from, to)
				}
			}
		}
		return h
	}
	isStack := func(from ID, index int) bool { return g.GetLabel(from, index).isStack() }
	distances := computeDistances(copyEdges(func(from ID, i int) bool { return !isStack(from, i) }).buildGraph(), func(ID) bool { return false })
	hasOtherRoot := func(id ID) bool { return id == Root || distances[id] > 0 }
	h := copyEdges(func(from ID, i int) bool {
		if !hasOtherRoot(from) {
			return !hasOtherRoot(g.References(from)[i])
		}
		if isStack(from, i) {
			stackRoots = append(stackRoots, g.References(from)[i])
		}
		return !isStack(from, i)
	})
	h.addReferences(Root, slices.DeleteFunc(stackRoots, hasOtherRoot)...)
	return h.buildGraph()
}

func TestRetainedSetWithStackEdgesMatchesBruteForce(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		g := generateRandomGraph(t)
		g.EdgeLabels = make([]Label, len(g.Edges))
		for edge := int(g.FirstEdge[1]); edge < len(g.Edges); edge++ {
			g.EdgeLabels[edge] = rapid.SampledFrom([]Label{NoLabel, NoLabel, NoLabel, LabelMachineStack}).Draw(t, "label")
		}
		stackRoots := rapid.SliceOfN(rapid.Map(rapid.IntRange(1, g.Len()), func(id int) ID { return ID(id) }), 0, 3).Draw(t, "stack roots")
		reference := removeStackEdges(g, slices.Clone(stackRoots))
		g.Roots = append([]RootGroup{{Name: MachineRoots, Objects: stackRoots}}, g.Roots...)
		tree := g.ComputeDominators()
		for id := range g.All() {
			expected, _ := findFreedObjects(reference, func(other ID) bool { return other == id })
			if actual := g.Select(func(other ID, _ *Object) bool { return tree.Contains(id, other) }); !slices.Equal(actual, expected) {
				t.Fatalf("%d retains %v, expected %v", id, actual, expected)
			}
		}
	})
}
