package analysis

import "gcview/engine/snapshot"

// This file tells steady growth that Ruby bounds by itself from a leak. Old garbage stays
// until a major collection, and Ruby raises the limits that trigger one, so garbage alone
// can make the RSS grow for minutes.

// reclassifySteadyGrowth returns the trend of g, whose RSS grows steadily.
func (g *MemoryGrowth) reclassifySteadyGrowth(s *snapshot.Snapshot, startBytes float64) Trend {
	if g.isTransientHeapGrowth() {
		return TrendBounded
	}
	causes, majors := g.listCauses(), extractCurve(s.UsageSeries, snapshot.KeyMajorCount)
	if len(causes) == 0 || causes[0].name != causeObjects || len(majors) == 0 {
		return TrendGrowing
	}
	duration, confirmedSeconds := g.End-g.Start, g.findLastGCTime(majors)-g.Start
	switch inPages := g.sumRates("ruby_pages") > g.Rate/2; {
	case inPages && g.areSlotsFreedByMajor(s, majors), !inPages && g.areBuffersFreedByMajor(majors):
		return TrendBounded
	case confirmedSeconds < 0.75*duration && g.Rate*confirmedSeconds < minGrowthBytes && g.Rate*duration < max(minWastedBytes, startBytes/10):
		return TrendUnconfirmed
	default:
		return TrendGrowing
	}
}

// isTransientHeapGrowth reports whether most of the steady growth is in Ruby's transient
// heap, which fills once, or the rest is insignificant.
func (g *MemoryGrowth) isTransientHeapGrowth() bool {
	rate := g.sumRates("malloc_transient", "other_transient")
	return rate > g.Rate/2 || rate > g.Rate/4 && (g.Rate-rate)*(g.End-g.Start) < minGrowthBytes
}

// findLastGCTime returns the time of the last collection in the cumulative counts, but at
// least g.Start.
func (g *MemoryGrowth) findLastGCTime(counts curve) float64 {
	return max(g.Start, counts.findCrossingTime(counts[len(counts)-1].y))
}

// areSlotsFreedByMajor reports whether the live slots rose, and the last major collection
// freed three quarters of that rise.
func (g *MemoryGrowth) areSlotsFreedByMajor(s *snapshot.Snapshot, majors curve) bool {
	const maxSlotSize = 640
	live, majorTime := extractCurve(s.UsageSeries, snapshot.KeyLiveSlots), g.findLastGCTime(majors)
	if len(live) == 0 || majorTime < g.Start+(g.End-g.Start)/4 || majorTime > live.getEnd() {
		return false
	}
	peakRise := live[live.searchTime(g.Start):live.searchTime(majorTime)].findMax() - live.computeFloor().interpolateValue(g.Start)
	return peakRise*maxSlotSize >= g.Rate*(majorTime-g.Start)/4 && live.computeFloor().computeRise(g.Start, majorTime) < peakRise/4
}

// areBuffersFreedByMajor reports whether the object buffers that survive major
// collections grow at under a quarter of g.Rate.
func (g *MemoryGrowth) areBuffersFreedByMajor(majors curve) bool {
	survivors, majorCounts := extractCurve(g.breakdowns, snapshot.KeySurvivorBuffers), extractCurve(g.breakdowns, snapshot.KeyMajorCount)
	if len(survivors) != len(majorCounts) {
		return false
	}
	last := len(survivors) - 1
	findMajorTime := func(i int) float64 { return max(g.Start, majors.findCrossingTime(majorCounts[i].y)) }
	for i := last - 1; i >= 0; i-- {
		if seconds := findMajorTime(last) - findMajorTime(i); seconds >= (g.End-g.Start)/5 {
			return survivors[last].y-survivors[i].y < g.Rate*seconds/4
		}
	}
	return false
}
