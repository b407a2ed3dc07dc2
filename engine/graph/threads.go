package graph

import (
	"cmp"
	"slices"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// The values of [Kind.Detail] for Thread and Fiber, and their subclasses.
const threadStruct, fiberStruct = "VM/thread", "fiber"

// hasStack reports whether k is a Thread or a Fiber.
func (k Kind) hasStack() bool {
	return k.Type == snapshot.TData && (k.Detail == threadStruct || k.Detail == fiberStruct)
}

// findFiber returns the Fiber object of the Thread id. It returns Root if Ruby has
// not allocated the Fiber, or if id is not a Thread.
func (g *Graph) findFiber(id ID) ID {
	if g.Kinds[g.Objects[id].Kind].Detail == threadStruct {
		for _, to := range g.References(id) {
			if g.isFiber(to) && slices.Contains(g.References(to), id) {
				return to
			}
		}
	}
	return Root
}

func (g *Graph) isFiber(id ID) bool { return g.Kinds[g.Objects[id].Kind].Detail == fiberStruct }

// getStackBytes returns the part of an object's Bytes that is a thread's VM stack.
// ObjectSpace.memsize_of omits the stack once the thread has a Fiber object.
func (g *Graph) getStackBytes(id ID) int64 {
	// Excluding the stack, a Thread uses less than pageBytes plus its table of
	// fiber-local variables.
	const minStackBytes, pageBytes, maxBytesPerVariable = 64 << 10, 4 << 10, 64
	o := &g.Objects[id]
	if o.Bytes < minStackBytes || g.Kinds[o.Kind].Detail != threadStruct ||
		o.Bytes < maxBytesPerVariable*int64(len(g.References(id))) || g.findFiber(id) != Root {
		return 0
	}
	return o.Bytes &^ (pageBytes - 1)
}

// getBytesWithoutStack returns the Bytes of id minus [Graph.getStackBytes].
func (g *Graph) getBytesWithoutStack(id ID) int64 { return g.Objects[id].Bytes - g.getStackBytes(id) }

// subtractStacks removes the VM stacks of threads from the weights of the tree.
func (t *DominatorTree) subtractStacks(threads []ID) {
	threads = slices.SortedFunc(slices.Values(threads), func(a, b ID) int { return cmp.Compare(t.positions[a], t.positions[b]) })
	var stackBytes int64
	for i, id := range threads {
		stackBytes += t.g.getStackBytes(id)
		end := len(t.prefixBytes)
		if i+1 < len(threads) {
			end = int(t.positions[threads[i+1]]) + 1
		}
		for p := int(t.positions[id]) + 1; p < end; p++ {
			t.prefixBytes[p] -= stackBytes
		}
	}
}

func sumStackBytes(g *Graph, threads []ID) (bytes int64) {
	for _, id := range threads {
		bytes += g.getStackBytes(id)
	}
	return bytes
}

func describeStacks(threads []ID) RetainerDetails {
	return RetainerDetails{Objects: threads, Notes: []string{
		"The VM stacks of " + units.FormatQuantity(len(threads), "thread") + ". Only the pages in use are resident.",
	}}
}

// compareStacks returns the growth of the threads' VM stacks, and appends any
// decrease to Diff.Released.
func (c *comparison) compareStacks() Growth {
	before := c.before.Select(func(a ID, _ *Object) bool { return c.before.getStackBytes(a) > 0 && c.oldOwners.parent[a] != noID })
	after := c.after.Select(func(b ID, _ *Object) bool { return c.after.getStackBytes(b) > 0 && c.tree.IsReachable(b) })
	var uncountedBytes int64
	for _, a := range before {
		b := c.before.matches[a]
		if b != Root && c.after.findFiber(b) != Root {
			uncountedBytes += c.before.getStackBytes(a)
		}
	}
	if uncountedBytes > 0 {
		const note = "Not freed: Ruby stops reporting a thread's stack once the thread has a Fiber object."
		release := Growth{Path: threadStacksLabel, Bytes: -uncountedBytes, Notes: []string{note}}
		c.diff.Released = append(c.diff.Released, release)
	}

	change := Growth{Path: threadStacksLabel, Bytes: sumStackBytes(c.after.Graph, after) - sumStackBytes(c.before.Graph, before) + uncountedBytes}
	if change.Bytes < 0 {
		c.diff.Released = append(c.diff.Released, change)
		return Growth{}
	}
	change.Added = slices.DeleteFunc(after, func(b ID) bool { return c.after.matches[b] != Root })
	change.RetainerDetails = describeStacks(change.Added)
	return change
}
