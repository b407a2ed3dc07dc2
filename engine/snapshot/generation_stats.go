package snapshot

import "fmt"

// MaxPools is the number of slot sizes from Ruby 3.2 on.
const MaxPools = 5

// GenerationStats contains the allocation and survivor counts of one collection, in
// the detail required to predict other collections. Ruby does not record them, so
// they are sampled externally.
type GenerationStats struct {
	// TotalAllocated is total_allocated_objects at the start of the collection.
	TotalAllocated Optional[int64]
	// Sweeping masks mallocs because it decrements the same counter. Since the previous
	// sample, malloc_increase_bytes increased by NonSweepMallocBytes in intervals
	// without sweeping, in which NonSweepAllocationCount objects were allocated, and by
	// SweepMallocBytes in the other intervals.
	NonSweepMallocBytes, NonSweepAllocationCount, SweepMallocBytes Optional[int64]
	// PeakRSS is the maximum resident set size so far, in bytes.
	PeakRSS Optional[int64]
	Pools   [MaxPools]PoolStats
}

// PoolStats counts the objects in one pool. The program runs during sampling, so
// the ratios between pools are more accurate than the totals.
type PoolStats struct {
	// AllocationCount is the number of objects allocated since the previous sample.
	AllocationCount Optional[int64]
	// OldCount and YoungCount count the survivors by generation. Age2Count counts the
	// young survivors of age 2.
	OldCount, YoungCount, Age2Count Optional[int64]
	// After a major collection, SurvivedOneMajor counts the old objects that were also
	// old after the previous major collection, and SurvivedTwoMajors those that were
	// old after the previous two.
	SurvivedOneMajor, SurvivedTwoMajors Optional[int64]
}

// A GenerationStatsField is a numeric field of [GenerationStats] and its name in a
// trace.
type GenerationStatsField struct {
	Name    string
	Pointer func(*GenerationStats) *Optional[int64]
}

// GenerationStatsFields lists every numeric field of [GenerationStats].
var GenerationStatsFields = func() []GenerationStatsField {
	fields := []GenerationStatsField{
		{"census_allocated", func(c *GenerationStats) *Optional[int64] { return &c.TotalAllocated }},
		{"census_quiet_bytes", func(c *GenerationStats) *Optional[int64] { return &c.NonSweepMallocBytes }},
		{"census_quiet_objects", func(c *GenerationStats) *Optional[int64] { return &c.NonSweepAllocationCount }},
		{"census_busy_bytes", func(c *GenerationStats) *Optional[int64] { return &c.SweepMallocBytes }},
		{"census_peak_rss", func(c *GenerationStats) *Optional[int64] { return &c.PeakRSS }},
	}
	for i := range MaxPools {
		prefix := fmt.Sprintf("census_%d_", i)
		fields = append(fields,
			GenerationStatsField{prefix + "births", func(c *GenerationStats) *Optional[int64] { return &c.Pools[i].AllocationCount }},
			GenerationStatsField{prefix + "old", func(c *GenerationStats) *Optional[int64] { return &c.Pools[i].OldCount }},
			GenerationStatsField{prefix + "young", func(c *GenerationStats) *Optional[int64] { return &c.Pools[i].YoungCount }},
			GenerationStatsField{prefix + "aging", func(c *GenerationStats) *Optional[int64] { return &c.Pools[i].Age2Count }},
			GenerationStatsField{prefix + "veterans", func(c *GenerationStats) *Optional[int64] { return &c.Pools[i].SurvivedOneMajor }},
			GenerationStatsField{prefix + "elders", func(c *GenerationStats) *Optional[int64] { return &c.Pools[i].SurvivedTwoMajors }},
		)
	}
	return fields
}()
