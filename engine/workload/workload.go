// Package workload contains programs that allocate and mutate objects on a
// [collector.Heap]. Each demonstrates one collector behavior, and can run
// indefinitely in bounded memory.
package workload

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

// A Workload is a named program and its description.
type Workload struct {
	Name string
	// Description describes the GC behavior that the workload demonstrates.
	Description string
	// setUp initializes the program and returns its step function. Between steps, a
	// program references objects only through roots, because they may move.
	setUp func(*vm) (step func(i int))
}

// Workloads lists the workloads, the default first.
var Workloads = []Workload{
	{"web-requests", "Most objects die with their request, so minor GCs are cheap. Sessions grow old, and only a major GC frees them.", setUpWebRequests},
	{"churn", "Nothing survives. The heap stays small, and each minor GC marks almost nothing and sweeps almost everything.", setUpChurn},
	{"leak", "A global array keeps a little from every step. Watch old objects climb, each doubling bring a major GC, and the heap grow.", setUpLeak},
	{"spike", "A burst grows the heap, and 1 row in 50 outlives it. Even after GC.start the pages stay, nearly empty, until you compact.", setUpSpike},
	{"malloc", "Few objects own large buffers. Slots are plentiful, so the malloc and oldmalloc limits start the GCs.", setUpMallocPressure},
	{"shady", "Objects with no write barrier never grow old. See them in the wb_unprotected layer: every minor GC scans them again.", setUpShadyObjects},
	{"finalizers", "A dead object with a finalizer becomes a zombie, and keeps its slot until the finalizer has run. Watch heap_final_slots.", setUpFinalizers},
	{"deep-list", "Marking a long linked list needs a mark stack of 1. The wide array beside it fills the stack with chunks.", setUpDeepList},
}

// ListNames returns the names of [Workloads].
func ListNames() []string {
	var names []string
	for _, w := range Workloads {
		names = append(names, w.Name)
	}
	return names
}

// Lookup returns the workload with the given name.
func Lookup(name string) (Workload, error) {
	for _, w := range Workloads {
		if w.Name == name {
			return w, nil
		}
	}
	return Workload{}, fmt.Errorf("unknown workload %q: choose one of %s", name, strings.Join(ListNames(), ", "))
}

// Start boots Ruby on an empty heap and returns a function that runs one short
// step of the program. Between steps, the heap may be collected or compacted.
func (w Workload) Start(h *collector.Heap, seed uint64) (step func()) {
	v := &vm{Heap: h, random: rand.New(rand.NewPCG(seed, 0))}
	// Like many servers, the program initializes with GC disabled.
	v.Toggle(snapshot.SwitchDisabled)
	v.allocateBootObjects()
	v.loadLibraries()
	run := w.setUp(v)
	v.Toggle(snapshot.SwitchDisabled)
	v.TruncateStack(0)
	v.pushNonReferenceWords()
	depth, i := v.StackDepth(), 0
	return func() {
		run(i)
		i++
		v.TruncateStack(depth)
		v.RunFinalizers()
	}
}
