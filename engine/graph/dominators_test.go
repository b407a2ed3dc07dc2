package graph

import (
	"math/rand/v2"
	"testing"
)

// buildRandomGraph returns a graph whose objects have edgeCount references each, to
// objects at most maxDistance IDs away.
func buildRandomGraph(seed uint64, objectCount, edgeCount, maxDistance int) *Graph {
	h, random := newHeapBuilder(), rand.New(rand.NewPCG(seed, 0))
	ids := h.addObjects(objectCount, 0, 40)
	for i, id := range ids {
		for range edgeCount {
			h.addReferences(id, ids[(i+objectCount+random.IntN(2*maxDistance)-maxDistance*3/4)%objectCount])
		}
	}
	for range 5 {
		h.addReferences(Root, ids[random.IntN(objectCount)])
	}
	return h.buildGraph()
}

// countRetainedObjects counts the objects that are unreachable without removed, including it.
func countRetainedObjects(g *Graph, reachableCount int, removed ID) int64 {
	isVisited, queue := make([]bool, len(g.Objects)), []ID{Root}
	isVisited[removed] = true
	for i := 0; i < len(queue); i++ {
		for _, to := range g.References(queue[i]) {
			if !isVisited[to] {
				isVisited[to], queue = true, append(queue, to)
			}
		}
	}
	return int64(reachableCount - len(queue))
}

// The graphs exceed every batch size, and have search paths of over cachedVertexCount.
func TestDominatorsOfLargeGraphsMatchBruteForce(t *testing.T) {
	t.Parallel()
	const objectCount = 2500
	for seed, shape := range []struct{ edgeCount, maxDistance int }{{2, objectCount}, {3, objectCount}, {2, 30}, {3, 4}, {4, 6}} {
		g := buildRandomGraph(uint64(seed), objectCount, shape.edgeCount, shape.maxDistance)
		tree, reachableCount := g.ComputeDominators(), len(computeDistances(g, func(ID) bool { return false }))
		for id := range g.All() {
			actual, _ := tree.RetainedSize(id)
			if expected := countRetainedObjects(g, reachableCount, id); actual != expected {
				t.Fatalf("%+v: object %d retains %d objects, expected %d", shape, id, actual, expected)
			}
		}
	}
}

func TestSemidominatorStepsAreLinearOnRandomGraphs(t *testing.T) {
	t.Parallel()
	// Without balanced linking an edge takes 5 steps at 250,000 objects, and more at larger sizes.
	const maxStepsPerEdge = 2.5
	for _, objectCount := range []int{2500, 25_000, 250_000} {
		s := buildRandomGraph(1, objectCount, 4, objectCount).searchDepthFirst()
		s.buildReverseEdges()
		if steps := float64(s.computeSemidominators().stepCount) / float64(len(s.laterPredecessors)); steps > maxStepsPerEdge {
			t.Errorf("%d objects: %.2f steps for an edge, expected at most %v", objectCount, steps, maxStepsPerEdge)
		}
	}
}
