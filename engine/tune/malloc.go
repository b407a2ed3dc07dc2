package tune

import "gcview/engine/snapshot"

// maxCycleMallocBytes limits the estimated bytes malloced between two collections.
const maxCycleMallocBytes = 2 << 30

// startupCycleCount is the approximate number of collections during Ruby's startup,
// which mallocs far more per object than a program does.
const startupCycleCount = 6

// estimateMallocRates estimates the bytes malloced per object. Allocations during a
// sweep are assumed to have the same rate as nearby allocations outside sweeps.
func estimateMallocRates(records []*snapshot.Record, times series) series {
	// Prefix sums allow a window of any width around each interval.
	bytes, objects := make(series, len(times)+1), make(series, len(times)+1)
	for k, r := range records {
		bytes[k+1], objects[k+1] = bytes[k], objects[k]
		if r != nil {
			bytes[k+1] += float64(r.GenerationStats.NonSweepMallocBytes.Value)
			objects[k+1] += float64(r.GenerationStats.NonSweepAllocationCount.Value)
		}
	}
	rates := make(series, len(times))
	for k := 1; k < len(times); k++ {
		allocated := max(1, times[k]-times[k-1])
		from, to := k, k+1
		for objects[to]-objects[from] < allocated/2 && (from > min(k, startupCycleCount) || to < len(times)) {
			from, to = max(min(k, startupCycleCount), from-1), min(len(times), to+1)
		}
		nearbyRate := max(0, bytes[to]-bytes[from]) / max(allocated/10, objects[to]-objects[from])
		unobservedBytes := nearbyRate * max(0, allocated-(objects[k+1]-objects[k]))
		if r := records[k]; r != nil {
			unobservedBytes = max(unobservedBytes, float64(r.GenerationStats.SweepMallocBytes.Value))
		}
		rates[k] = min(max(0, bytes[k+1]-bytes[k]+unobservedBytes), maxCycleMallocBytes) / allocated
	}
	return rates
}
