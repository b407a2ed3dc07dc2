package workload

import "gcview/engine/snapshot"

// The workloads in this file have Ruby reference implementations under testdata,
// with identical allocation sequences. Keep the two in sync.

// newGarbageAllocator returns a function that allocates n rows of three short-lived
// objects.
func (v *vm) newGarbageAllocator() func(n int) {
	row, key, text := v.newArraySpec(2), v.newStringSpec(10), v.newStringSpec(50)
	return func(n int) {
		for range n {
			v.allocatePair(row, key, text)
		}
	}
}

func setUpChurn(v *vm) func(int) {
	allocateGarbage := v.newGarbageAllocator()
	return func(int) { allocateGarbage(20) }
}

func setUpLeak(v *vm) func(int) {
	// At maxRowCount rows the array is replaced, simulating a worker restart.
	const maxRowCount = 100_000
	allocateGarbage, row, key, text := v.newGarbageAllocator(), v.newArraySpec(2), v.newStringSpec(10), v.newStringSpec(50)
	leakedRows := v.allocateGlobal("$trail", v.newArraySpec(0))
	return func(int) {
		allocateGarbage(29)
		v.pushElement(*leakedRows, v.allocatePair(row, key, text))
		if v.RefCount(*leakedRows) >= maxRowCount {
			*leakedRows = v.Allocate(v.newArraySpec(0))
		}
	}
}

func setUpSpike(v *vm) func(int) {
	// In each period, the steps from burstStart to burstStart+burstLength retain their
	// rows.
	const period, burstStart, burstLength, survivorStride = 60_000, 400, 2000, 50
	allocateGarbage, row, key, text := v.newGarbageAllocator(), v.newArraySpec(2), v.newStringSpec(10), v.newStringSpec(50)
	rows := v.allocateGlobal("$rows", v.newArraySpec(0))
	return func(i int) {
		switch burstStep := i%period - burstStart; {
		case burstStep < 0 || burstStep > burstLength:
			allocateGarbage(20)
		case burstStep < burstLength:
			for range 20 {
				v.pushElement(*rows, v.allocatePair(row, key, text))
			}
		default:
			survivors := v.allocateLocal(v.newArraySpec(0))
			for j := 0; j < v.RefCount(*rows); j += survivorStride {
				v.pushElement(survivors, v.RefAt(*rows, j))
			}
			*rows = survivors
			v.Collect(snapshot.FullMark)
		}
	}
}

func setUpMallocPressure(v *vm) func(int) {
	// One buffer in 16 is retained in a ring buffer long enough to be promoted.
	const ringSize, retainStride = 256, 16
	allocateGarbage := v.newGarbageAllocator()
	buffers := v.allocateGlobal("$buffers", v.newArraySpec(ringSize))
	return func(i int) {
		kib := 8 + i/500%7*8 // the size cycles from 8 to 56 KiB
		if r := v.Allocate(v.newStringSpec(kib << 10)); i%retainStride == 0 {
			v.Store(*buffers, i/retainStride%ringSize, r)
		}
		allocateGarbage(1)
	}
}
