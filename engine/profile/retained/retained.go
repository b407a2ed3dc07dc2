// Package retained converts a heap into a profile of its live objects, by retention
// path or by allocation site.
package retained

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/profile/stacks"
)

// ListEvents returns the events that h supports. The first is the default.
func ListEvents(h *heap.Heap) []stacks.Event {
	if h.Graph.HasAllocationSites() {
		return []stacks.Event{stacks.Sites, stacks.Retained}
	}
	return []stacks.Event{stacks.Retained}
}

// BuildProfile returns the profile of h for event, which is [stacks.Retained] or
// [stacks.Sites]. Each reachable object is counted once, with its shallow size.
// Unreachable objects are counted as dropped samples.
func BuildProfile(h *heap.Heap, event stacks.Event) (*stacks.Profile, error) {
	b := stacks.NewBuilder(stacks.Info{Event: event, Notes: h.ListCaveats()}, math.MaxInt)
	if event == stacks.Retained {
		addRetentionPaths(b, h.Graph)
	} else if err := addAllocationSites(b, h.Graph); err != nil {
		return nil, err
	}
	return b.Profile(), nil
}

const unreachableReason = "unreachable"

// addRetentionPaths adds a stack to b for each merged retention path and class. The
// stack's frames are the path's steps, and its leaf frame is the class.
func addRetentionPaths(b *stacks.Builder, g *graph.Graph) {
	type leaf struct {
		path  graph.PathID
		class uint32
	}
	structure, classes := g.ComputeStructure(), g.GroupByClass()
	tree, totals := structure.Owners.NewTree(), map[leaf]graph.PathTotal{}
	for id, object := range g.All() {
		if !structure.Dominators.IsReachable(id) {
			b.CountDroppedSamples(unreachableReason, 1)
			continue
		}
		key := leaf{tree.AddObject(id), classes.GroupOf(object)}
		total := totals[key]
		total.Add(graph.PathTotal{Count: 1, Bytes: object.Bytes})
		totals[key] = total
	}

	frames := map[graph.PathID]stacks.FrameID{}
	var stack []stacks.FrameID
	for _, key := range slices.SortedFunc(maps.Keys(totals), func(a, b leaf) int {
		return cmp.Or(cmp.Compare(a.path, b.path), cmp.Compare(classes.Names[a.class], classes.Names[b.class]))
	}) {
		stack = append(stack[:0], b.InternFrame(stacks.Frame{Kind: stacks.Class, Name: classes.Names[key.class]}))
		for path := key.path; path != 0; path = tree.GetParent(path) {
			frame, ok := frames[path]
			if !ok {
				frame = b.InternFrame(newStepFrame(tree, path))
				frames[path] = frame
			}
			stack = append(stack, frame)
		}
		b.AddTotal(stack, totals[key].Count, totals[key].Bytes)
	}
}

func newStepFrame(tree *graph.PathTree, path graph.PathID) stacks.Frame {
	frame := stacks.Frame{Kind: stacks.Reference, Name: tree.FormatLastStep(path)}
	if tree.GetParent(path) == 0 {
		frame.Kind = stacks.Root
	}
	return frame
}
