package layout

import (
	"math"
	"slices"

	"gcview/engine/collector"
)

// SettingPrefix is the prefix of the environment variables that configure the
// collector.
const SettingPrefix = "RUBY_GC_"

// A GCParam is one 8-byte field of ruby_gc_params_t.
type GCParam struct {
	Name     string
	IsDouble bool
	// MinValue and MaxValue bound the plausible values that Ruby accepts.
	MinValue, MaxValue float64
}

// ListGCParams returns the fields of a version's ruby_gc_params_t in order.
func ListGCParams(policy *collector.Policy) (params []GCParam) {
	const maxSize, maxFactor = 1 << 44, 1e9
	size := func(name string) GCParam { return GCParam{SettingPrefix + name, false, 0, maxSize} }
	limit := func(name string) GCParam { return GCParam{SettingPrefix + name, false, 1, math.MaxUint64} }
	ratio := func(name string) GCParam { return GCParam{SettingPrefix + name, true, 0, 1} }
	factor := func(name string, minValue float64) GCParam {
		return GCParam{SettingPrefix + name, true, minValue, maxFactor}
	}

	for pool := range policy.PoolCount() {
		params = append(params, GCParam{policy.InitSlotsVariable(pool), false, 1, maxSize})
	}
	params = append(slices.Compact(params),
		size("HEAP_FREE_SLOTS"), factor("HEAP_GROWTH_FACTOR", 1), size("HEAP_GROWTH_MAX_SLOTS"),
		ratio("HEAP_FREE_SLOTS_MIN_RATIO"), ratio("HEAP_FREE_SLOTS_GOAL_RATIO"), ratio("HEAP_FREE_SLOTS_MAX_RATIO"))
	unprotectedRatio := factor("HEAP_REMEMBERED_WB_UNPROTECTED_OBJECTS_LIMIT_RATIO", 0)
	if _, ok := policy.ResolveValues(nil)[unprotectedRatio.Name]; ok {
		params = append(params, unprotectedRatio)
	}
	return append(params, factor("HEAP_OLDOBJECT_LIMIT_FACTOR", 0),
		limit("MALLOC_LIMIT"), limit("MALLOC_LIMIT_MAX"), factor("MALLOC_LIMIT_GROWTH_FACTOR", 1),
		limit("OLDMALLOC_LIMIT"), limit("OLDMALLOC_LIMIT_MAX"), factor("OLDMALLOC_LIMIT_GROWTH_FACTOR", 1))
}
