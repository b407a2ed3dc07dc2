package workload

import (
	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

// A bootProfile describes the objects that `ruby --disable-gems` has allocated when
// a script starts.
type bootProfile struct {
	// allocationCounts is the number of allocated objects in each pool.
	allocationCounts []int
	// survivorCounts is, for each pool, the number of survivors in each 64 KiB of
	// objects in allocation order. The core classes are allocated first and the
	// parser's garbage last, which determines the progress of the first sweep steps.
	survivorCounts [][]int
	// shadyCount is the number of survivors without a write barrier.
	shadyCount int
	// mallocBytes is malloc_increase_bytes.
	mallocBytes uint32
}

var ruby31BootProfile = bootProfile{[]int{7296}, [][]int{{1575, 1540, 1588, 1344, 430}}, 112, 2_471_000}

// bootProfiles were measured with GC.stat, GC.stat_heap and ObjectSpace.dump_all.
// 3.0 is assumed to equal 3.1.
var bootProfiles = map[string]bootProfile{
	"2.7": {[]int{8076}, [][]int{{1129, 1263, 1215, 1283, 790}}, 142, 2_258_000},
	"3.0": ruby31BootProfile,
	"3.1": ruby31BootProfile,
	"3.2": {[]int{7745, 560, 640, 1}, [][]int{{1500, 1607, 1574, 762, 277}, {470}, {407, 208}, {}}, 115, 2_605_000},
	"3.3": {[]int{9343, 947, 647, 16, 7}, [][]int{{1500, 1604, 1574, 989, 309, 264}, {751, 82}, {406, 214}, {1}, {}}, 9, 2_928_000},
	"3.4": {[]int{9421, 1042, 651, 15, 11}, [][]int{{1500, 1603, 1570, 1001, 320, 316}, {741, 175}, {407, 222}, {}, {}}, 9, 2_964_000},
	"4.0": {[]int{8920, 849, 1209, 36, 51}, [][]int{{1378, 1570, 1564, 1127, 813, 428}, {737, 28}, {406, 243, 14}, {1}, {}}, 9, 2_561_000},
}

// bootTypes is the approximate type distribution of a class and the objects that it
// owns.
var bootTypes = [...]snapshot.Type{
	snapshot.TClass, snapshot.TString, snapshot.TImemo, snapshot.TString, snapshot.TImemo, snapshot.TString,
	snapshot.TImemo, snapshot.TArray, snapshot.TString, snapshot.TImemo, snapshot.TString, snapshot.TImemo,
}

// allocateBootObjects allocates the interpreter's objects: classes, their methods
// and names, and parser garbage.
func (v *vm) allocateBootObjects() {
	p := bootProfiles[v.Policy().RubyVersion]
	classes := v.allocateGlobal("vm", collector.ObjectSpec{Type: snapshot.TArray})
	var class collector.Ref
	retainedCount := 0
	for pool, allocationCount := range p.allocationCounts {
		for i := range allocationCount {
			s := collector.ObjectSpec{Type: snapshot.TString, PoolIndex: uint8(pool)}
			if !p.isSurvivor(pool, i) {
				v.Allocate(s)
				continue
			}
			owner, member := retainedCount/len(bootTypes), retainedCount%len(bootTypes)
			retainedCount++
			if s.Type = bootTypes[member]; member == 1 && owner%3 == 0 && owner/3 < p.shadyCount {
				s.Type, s.Shady = snapshot.TData, true
			}
			if r := v.Allocate(s); member == 0 {
				class = r
				v.Append(*classes, r)
			} else {
				v.Append(class, r)
			}
		}
	}
	v.Realloc(*classes, p.mallocBytes)
}

// isSurvivor reports whether object i of pool survives. Survivors are distributed
// evenly within each 64 KiB.
func (p bootProfile) isSurvivor(pool, i int) bool {
	perPage := snapshot.LargePageSize / (snapshot.BaseSlotSize << pool)
	page := i / perPage
	if page >= len(p.survivorCounts[pool]) {
		return false
	}
	survivorCount, allocationCount := p.survivorCounts[pool][page], min(perPage, p.allocationCounts[pool]-page*perPage)
	i %= perPage
	return (i+1)*survivorCount/allocationCount > i*survivorCount/allocationCount
}

// loadLibraries allocates permanently reachable rows. Without them the heap is so
// small that a difference of one page determines the collection frequency.
func (v *vm) loadLibraries() {
	const rowCount = 5000
	loaded := v.allocateGlobal("$loaded", v.newArraySpec(0))
	for range rowCount {
		v.pushElement(*loaded, v.allocatePair(v.newArraySpec(2), v.newStringSpec(10), v.newStringSpec(50)))
	}
}
