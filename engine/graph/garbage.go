package graph

import (
	"runtime"
	"runtime/debug"
)

// minCollectedObjects is the size of the smallest graph whose analyses leave enough
// garbage to justify a forced collection.
const minCollectedObjects = 50_000

// collectGarbage lets the next stage of an analysis of g reuse the memory of the previous
// one. Go would not collect, because the graph's reserved capacity counts as live memory.
// No large allocation contains pointers, so a collection takes only 1 to 2 ms.
func (g *Graph) collectGarbage() {
	if g.Len() >= minCollectedObjects {
		runtime.GC()
	}
}

// freeOSMemory is like [Graph.collectGarbage], but returns the memory to the system.
func (g *Graph) freeOSMemory() {
	if g.Len() >= minCollectedObjects {
		debug.FreeOSMemory()
	}
}
