package collector

import "gcview/engine/snapshot"

// A debugCounter identifies a debug_counter.h counter that is incremented directly
// rather than derived.
type debugCounter uint8

const (
	gcEnterStart debugCounter = iota
	gcEnterMarkContinue
	gcEnterSweepContinue
	gcEnterRest
	gcEnterFinalizer
	gcIsptrTrial
	gcIsptrRange
	gcIsptrAlign
	gcIsptrMaybe
	objNewobjSlowpath
	objWBUnprotect
	objDataZombie
	heapXmalloc
	heapXrealloc
	heapXfree
	numCounters
)

// A typeTable identifies one of the per-type count tables of RGENGC_PROFILE.
type typeTable uint8

const (
	generatedNormal typeTable = iota
	generatedShady
	shadeOperations
	promoted
	rememberedNormal
	rememberedShady
	numTables
)

var tableNames = [numTables]struct{ total, byType string }{
	{"total_generated_normal_object_count", "generated_normal_object_count_types"},
	{"total_generated_shady_object_count", "generated_shady_object_count_types"},
	{"total_shade_operation_count", "shade_operation_count_types"},
	{"total_promoted_count", "promoted_types"},
	{"total_remembered_normal_object_count", "remembered_normal_object_count_types"},
	{"total_remembered_shady_object_count", "remembered_shady_object_count_types"},
}

// heapMetrics contains the counters that the allocator and collector increment as
// they run.
type heapMetrics struct {
	counters [numCounters]int
	byType   [numTables][snapshot.NumTypes]int
	// causeCounts counts the started major and minor cycles by reason flag.
	causeCounts map[snapshot.Reason]int
	// Freed objects are counted by type, separately for objects without and with malloc
	// memory.
	embeddedFreeCounts, ptrFreeCounts [snapshot.NumTypes]int
	// hashFreeCounts is indexed by entry count; index 9 includes all larger hashes.
	hashFreeCounts [10]int

	allocatedPageCount, freedPageCount, peakPageCount int
	compactionCount, movedCount                       int
	finalizedCount                                    int
	minorScanCount, majorScanCount                    int
	mallocBytes, peakMallocBytes                      int
	// markTime and sweepTime are in simulated nanoseconds.
	markTime, sweepTime int
}

func (t *heapMetrics) gcTime() int { return t.markTime + t.sweepTime }

func (h *Heap) countType(t typeTable, r Ref) {
	h.metrics.byType[t][h.object(r).typ%snapshot.NumTypes]++
}

func (t *heapMetrics) countStart(reason snapshot.Reason) {
	candidates := snapshot.StartCauses
	if reason.IsMajor() {
		candidates = snapshot.MajorCauses
	}
	if t.causeCounts == nil {
		t.causeCounts = map[snapshot.Reason]int{}
	}
	for _, c := range candidates {
		if reason&c.Flag != 0 {
			t.causeCounts[c.Flag]++
		}
	}
}

func (t *heapMetrics) countFreedObject(o *object) {
	if o.mallocBytes == 0 {
		t.embeddedFreeCounts[o.typ%snapshot.NumTypes]++
	} else {
		t.ptrFreeCounts[o.typ%snapshot.NumTypes]++
	}
	switch {
	case o.typ == snapshot.THash:
		t.hashFreeCounts[min((o.refCount+1)/2, 9)]++ // two references per entry: key and value
	case o.typ == snapshot.TData && o.flags&hasFinalizer != 0:
		t.counters[objDataZombie]++
	}
}

// freeCounterNames lists the freed-object counter names of each type: embedded for
// objects without malloc memory and ptr for objects with it. If embedded is empty,
// ptr counts both.
var freeCounterNames = []struct {
	typ           snapshot.Type
	embedded, ptr string
}{
	{snapshot.TObject, "obj_obj_embed", "obj_obj_ptr"},
	{snapshot.TString, "obj_str_embed", "obj_str_ptr"},
	{snapshot.TArray, "obj_ary_embed", "obj_ary_ptr"},
	{snapshot.TStruct, "obj_struct_embed", "obj_struct_ptr"},
	{snapshot.TBignum, "obj_bignum_embed", "obj_bignum_ptr"},
	{typ: snapshot.TMatch, ptr: "obj_match_ptr"},
	{typ: snapshot.TIclass, ptr: "obj_iclass_ptr"},
	{typ: snapshot.TClass, ptr: "obj_class_ptr"},
	{typ: snapshot.TModule, ptr: "obj_module_ptr"},
	{typ: snapshot.TFloat, ptr: "obj_float"},
	{typ: snapshot.TComplex, ptr: "obj_complex"},
	{typ: snapshot.TRational, ptr: "obj_rational"},
	{typ: snapshot.TRegexp, ptr: "obj_regexp_ptr"},
	{typ: snapshot.TFile, ptr: "obj_file_ptr"},
	{typ: snapshot.TSymbol, ptr: "obj_symbol"},
}

// buildDebugCounters returns the debug_counter.h counters that the simulator
// implements.
func (h *Heap) buildDebugCounters() snapshot.Values {
	t, c := &h.metrics, &h.metrics.counters
	vs := make(valuesBuilder, 0, 64)
	vs.add("gc_count", h.gcCount)
	for _, cause := range snapshot.StartCauses {
		vs.add("gc_minor_"+cause.Name, t.causeCounts[cause.Flag])
	}
	for _, cause := range snapshot.MajorCauses {
		vs.add("gc_major_"+cause.Name, t.causeCounts[cause.Flag])
	}
	if h.hasTrait(hasEnterCounters) {
		vs.add("gc_enter_start", c[gcEnterStart])
		if h.hasTrait(mergesContinueCounters) {
			vs.add("gc_enter_continue", c[gcEnterMarkContinue]+c[gcEnterSweepContinue])
		} else {
			vs.add("gc_enter_mark_continue", c[gcEnterMarkContinue])
			vs.add("gc_enter_sweep_continue", c[gcEnterSweepContinue])
		}
		vs.add("gc_enter_rest", c[gcEnterRest])
		vs.add("gc_enter_finalizer", c[gcEnterFinalizer])
	}
	vs.add("gc_isptr_trial", c[gcIsptrTrial])
	vs.add("gc_isptr_range", c[gcIsptrRange])
	vs.add("gc_isptr_align", c[gcIsptrAlign])
	vs.add("gc_isptr_maybe", c[gcIsptrMaybe])

	shadyAllocations := sumInts(t.byType[generatedShady][:])
	vs.add("obj_newobj", sumInts(t.byType[generatedNormal][:])+shadyAllocations)
	vs.add("obj_newobj_slowpath", c[objNewobjSlowpath]+shadyAllocations)
	vs.add("obj_newobj_wb_unprotected", shadyAllocations)
	vs.add("obj_free", sumInts(t.embeddedFreeCounts[:])+sumInts(t.ptrFreeCounts[:]))
	vs.add("obj_promote", sumInts(t.byType[promoted][:]))
	vs.add("obj_wb_unprotect", c[objWBUnprotect])
	for _, kind := range freeCounterNames {
		embedded, ptr := t.embeddedFreeCounts[kind.typ], t.ptrFreeCounts[kind.typ]
		if kind.embedded == "" {
			ptr += embedded
		} else {
			vs.add(kind.embedded, embedded)
		}
		vs.add(kind.ptr, ptr)
	}
	for entries, name := range []string{"obj_hash_empty", "obj_hash_1", "obj_hash_2", "obj_hash_3", "obj_hash_4"} {
		vs.add(name, t.hashFreeCounts[entries])
	}
	vs.add("obj_hash_5_8", sumInts(t.hashFreeCounts[5:9]))
	vs.add("obj_hash_g8", t.hashFreeCounts[9])
	vs.add("obj_data_imm_free", t.embeddedFreeCounts[snapshot.TData]+t.ptrFreeCounts[snapshot.TData]-c[objDataZombie])
	vs.add("obj_data_zombie", c[objDataZombie])

	vs.add("heap_xmalloc", c[heapXmalloc])
	vs.add("heap_xrealloc", c[heapXrealloc])
	vs.add("heap_xfree", c[heapXfree])
	return snapshot.Values(vs)
}

type valuesBuilder snapshot.Values

func (vs *valuesBuilder) add(name string, n int) {
	*vs = append(*vs, snapshot.Value{Name: name, Count: int64(n)})
}

func sumInts(ns []int) (total int) {
	for _, n := range ns {
		total += n
	}
	return total
}
