package tune

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"gcview/engine/snapshot"
)

// A parameter is one dimension of the search. Level 0 leaves the recorded settings
// unchanged.
type parameter int

const (
	// initialSlots sets each pool's initial slots: its live objects plus its fraction
	// of a common allocation count, so that all pools fill at the same time.
	initialSlots parameter = iota
	freeSlotRatios
	mallocLimit
	oldmallocLimit
	oldObjectFactor
	growthFactor
	minFreeSlots
	// poolSkew and the next four parameters each scale the extra initial slots of one
	// pool.
	poolSkew
	parameterCount = poolSkew + snapshot.MaxPools
)

// parameterLevels contains a level for each parameter.
type parameterLevels [parameterCount]int8

// Each level multiplies the extra initial slots by initialSlotsStep, and each skew
// level by its square.
const (
	initialSlotsStep     = 1.2
	maxInitialSlotsLevel = 30
	maxSkewLevel         = 3 // in each direction
)

// candidateValues contains the variables of the parameters with fixed values,
// starting at level 1.
var candidateValues = map[parameter][]Env{
	freeSlotRatios: {
		newFreeRatioEnv(0.25, 0.45), newFreeRatioEnv(0.3, 0.5), newFreeRatioEnv(0.35, 0.55), newFreeRatioEnv(0.4, 0.6),
		newFreeRatioEnv(0.45, 0.65), newFreeRatioEnv(0.5, 0.7), newFreeRatioEnv(0.6, 0.75),
	},
	mallocLimit:     newLimitCandidates("MALLOC_LIMIT", 32, 24, 32, 40, 48, 64, 96, 128, 256),
	oldmallocLimit:  newLimitCandidates("OLDMALLOC_LIMIT", 128, 32, 64, 128, 256),
	oldObjectFactor: newValueCandidates("HEAP_OLDOBJECT_LIMIT_FACTOR", "3", "5"),
	growthFactor:    newValueCandidates("HEAP_GROWTH_FACTOR", "1.5", "1.25", "1.1"),
	minFreeSlots:    newValueCandidates("HEAP_FREE_SLOTS", "25000", "50000", "100000", "200000", "400000", "800000"),
}

func newValueCandidates(name string, texts ...string) (candidates []Env) {
	for _, text := range texts {
		candidates = append(candidates, Env{envPrefix + name: text})
	}
	return candidates
}

// freeRatioPrefix is the common prefix of the three free slot ratio variables.
const freeRatioPrefix = envPrefix + "HEAP_FREE_SLOTS_"

// newFreeRatioEnv sets the three ratios, with the default difference between
// GOAL_RATIO and MAX_RATIO.
func newFreeRatioEnv(minRatio, goalRatio float64) Env {
	return Env{
		freeRatioPrefix + "MIN_RATIO": fmt.Sprint(minRatio), freeRatioPrefix + "GOAL_RATIO": fmt.Sprint(goalRatio),
		freeRatioPrefix + "MAX_RATIO": fmt.Sprintf("%.2g", min(goalRatio+0.25, 0.95)),
	}
}

// newLimitCandidates returns settings that raise the malloc limit name, and also
// its _MAX variable, which Ruby does not raise automatically. Sizes are in MiB.
func newLimitCandidates(name string, defaultMaxMiB int, limitsMiB ...int) (candidates []Env) {
	for _, limitMiB := range limitsMiB {
		env := Env{envPrefix + name: strconv.Itoa(limitMiB << 20)}
		if limitMiB > defaultMaxMiB {
			env[envPrefix+name+"_MAX"] = env[envPrefix+name]
		}
		candidates = append(candidates, env)
	}
	return candidates
}

// adjustLevel returns s with parameter k changed by delta, and whether the new
// level is in range.
func (s parameterLevels) adjustLevel(k parameter, delta int) (_ parameterLevels, ok bool) {
	minLevel, maxLevel := 0, len(candidateValues[k])
	switch {
	case k == initialSlots:
		maxLevel = maxInitialSlotsLevel
	case k >= poolSkew && s[initialSlots] > 0:
		minLevel, maxLevel = -maxSkewLevel, maxSkewLevel
	}
	level := int(s[k]) + delta
	s[k] = int8(level)
	return s, minLevel <= level && level <= maxLevel
}

// A poolDemand describes a program's use of each pool.
type poolDemand struct {
	// maxLiveCounts is the maximum survivor count of a major collection, and
	// allocationFractions is the pool's fraction of all allocations.
	maxLiveCounts, allocationFractions [snapshot.MaxPools]float64
}

func (t *timeline) computeDemand() (d poolDemand) {
	last := len(t.times) - 1
	anyMajor := slices.Contains(t.isMajor[t.warmupCount:], true)
	for _, class := range t.classes {
		live := 0.0
		for k := max(1, t.warmupCount); k <= last; k++ {
			d.allocationFractions[class.pool] += class.allocationFraction[k] * divideOr(t.times[k]-t.times[k-1], t.times[last]-t.times[max(1, t.warmupCount)-1], 0)
			if t.isMajor[k] || !anyMajor {
				live = max(live, class.old[k]+class.young[k])
			}
		}
		d.maxLiveCounts[class.pool] += live
	}
	return d
}

// buildEnv returns the environment variables for s.
func (m *Model) buildEnv(s parameterLevels) Env {
	env := Env{}
	for k, candidates := range candidateValues {
		if s[k] > 0 {
			env = env.With(candidates[s[k]-1])
		}
	}
	if s[initialSlots] == 0 {
		return env
	}
	allocations := 0.0
	for _, live := range m.demand.maxLiveCounts {
		allocations += live / 5 * math.Pow(initialSlotsStep, float64(s[initialSlots]))
	}
	defaults, slotsByName := m.policy.ResolveValues(nil), map[string]float64{}
	for pool := range m.policy.PoolCount() {
		name := m.policy.InitSlotsVariable(pool)
		extraSlots := allocations * m.demand.allocationFractions[pool] * math.Pow(initialSlotsStep, 2*float64(s[poolSkew+parameter(pool)]))
		slotsByName[name] = max(slotsByName[name], m.demand.maxLiveCounts[pool]+extraSlots)
	}
	for name, slots := range slotsByName {
		if slots > defaults[name] {
			unit := math.Pow(10, math.Floor(math.Log10(slots))-1) // Round to two significant digits, the precision of the estimate.
			env[name] = strconv.Itoa(int(math.Round(slots/unit) * unit))
		}
	}
	return env
}

// canonicalKey returns a string that is equal for equal environments.
func (e Env) canonicalKey() string { return strings.Join(e.FormatAssignments(), " ") }
