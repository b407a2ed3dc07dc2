package workload

import (
	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

func setUpWebRequests(v *vm) func(int) {
	const sessionCount, routeCount = 2500, 3000
	routes := v.allocateGlobal("Routes::TABLE", v.newArraySpec(routeCount))
	for i := range routeCount {
		v.Store(*routes, i, v.allocatePair(v.newObjectSpec(4), v.newStringSpec(12), v.newStringSpec(20+i%40)))
	}
	sessions := v.allocateGlobal("$sessions", v.newArraySpec(sessionCount))
	return func(int) {
		params := v.allocateLocal(v.newHashSpec(4))
		for i := range v.RefCount(params) {
			v.Store(params, i, v.Allocate(v.newStringSpec(4+v.random.IntN(24))))
		}
		records := v.allocateLocal(v.newArraySpec(0))
		for range 5 + v.random.IntN(40) {
			// Lengths are approximately log-uniform, from short names to long texts.
			text := v.newStringSpec(16 + v.random.IntN(32<<v.random.IntN(6)))
			v.pushElement(records, v.allocatePair(v.newObjectSpec(3), v.newStringSpec(10), text))
		}
		body := v.allocateLocal(v.newStringSpec(2000))
		v.Realloc(body, computeUsableSize(v.RefCount(records)*1000))
		for range 1 + v.random.IntN(4) {
			session := v.allocatePair(v.newObjectSpec(2), v.newStringSpec(32), v.newHashSpec(2))
			v.Store(*sessions, v.random.IntN(sessionCount), session)
		}
	}
}

func setUpShadyObjects(v *vm) func(int) {
	const handleCount, tableCount = 6000, 500
	handle := collector.ObjectSpec{Type: snapshot.TData, Shady: true, RefCount: 2, MallocBytes: computeUsableSize(64)}
	allocateGarbage, text := v.newGarbageAllocator(), v.newStringSpec(10)
	handles, tables := v.allocateGlobal("$handles", v.newArraySpec(handleCount)), v.allocateGlobal("$tables", v.newArraySpec(tableCount))
	return func(i int) {
		allocateGarbage(15)
		v.Store(*handles, v.random.IntN(handleCount), v.allocatePair(handle, text, text))
		// An extension obtains a raw pointer into an old array.
		if tableIndex := i / 4 % tableCount; i%4 == 0 {
			if table := v.RefAt(*tables, tableIndex); table != 0 && v.random.IntN(4) != 0 {
				v.Unprotect(table)
			} else {
				v.Store(*tables, tableIndex, v.allocatePair(v.newArraySpec(2), text, text))
			}
		}
	}
}

func setUpFinalizers(v *vm) func(int) {
	const openCount = 300
	file := collector.ObjectSpec{Type: snapshot.TFile, Shady: true, HasFinalizer: true, RefCount: 2, MallocBytes: computeUsableSize(200)}
	native := collector.ObjectSpec{Type: snapshot.TData, HasFinalizer: true, MallocBytes: computeUsableSize(96)}
	allocateGarbage, path := v.newGarbageAllocator(), v.newStringSpec(14)
	open := v.allocateGlobal("$open_files", v.newArraySpec(openCount))
	return func(i int) {
		for range 8 {
			allocateGarbage(2)
			v.Allocate(native)
		}
		v.Store(*open, i%openCount, v.allocatePair(file, path, path))
	}
}

func setUpDeepList(v *vm) func(int) {
	// The list and the array become unreachable every resetPeriod steps.
	const resetPeriod, nodesPerStep = 1500, 20
	allocateGarbage, node, key := v.newGarbageAllocator(), v.newObjectSpec(1), v.newStringSpec(10)
	head, index := v.AddRoot("$head"), v.allocateGlobal("$index", v.newArraySpec(0))
	return func(i int) {
		if i%resetPeriod == 0 {
			*head, *index = 0, v.Allocate(v.newArraySpec(0))
		}
		for range nodesPerStep {
			next := v.Allocate(node)
			v.Store(next, 0, *head)
			*head = next
		}
		for range 4 {
			v.pushElement(*index, v.Allocate(key))
		}
		allocateGarbage(10)
	}
}
