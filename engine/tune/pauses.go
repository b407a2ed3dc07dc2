package tune

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"gcview/engine/snapshot"
)

// A pauseDistribution is the histogram of the pauses of one or more processes.
type pauseDistribution struct {
	countsByDuration map[time.Duration]int64
	longest          time.Duration
	// isPartial is true if only the long pauses were observed.
	isPartial bool
}

// addLog adds the pauses of one process.
func (d *pauseDistribution) addLog(log *snapshot.PauseLog) {
	if d.countsByDuration == nil {
		d.countsByDuration = map[time.Duration]int64{}
	}
	stats := log.ComputeStats()
	for mean, count := range stats.Buckets {
		d.countsByDuration[mean.Round(time.Microsecond)] += count
	}
	d.longest, d.isPartial = max(d.longest, stats.Max), d.isPartial || log.Method() == snapshot.PauseMethodPolling
}

// summarize returns the nearest-rank p99 and the maximum in seconds. Each is nil if unknown.
func (d *pauseDistribution) summarize() (p99, longest *float64) {
	if d.countsByDuration == nil {
		return nil, nil
	}
	if d.isPartial {
		return nil, new(d.longest.Seconds())
	}
	var totalCount, longerCount int64
	for _, count := range d.countsByDuration {
		totalCount += count
	}
	var percentile time.Duration
	for _, duration := range slices.Backward(slices.Sorted(maps.Keys(d.countsByDuration))) {
		if longerCount > totalCount/100 {
			break
		}
		percentile, longerCount = duration, longerCount+d.countsByDuration[duration]
	}
	return new(min(percentile, d.longest).Seconds()), new(d.longest.Seconds())
}

// estimateTailPause returns the mean of the longest 2% of the pauses of s, in seconds. Unlike
// the p99 it changes continuously with the settings, so it can guide a search.
func (p *unitCosts) estimateTailPause(s simulationResult) float64 {
	const (
		tailFraction = 0.02
		// objectsPerStep is the approximate work of one lazy sweep or incremental marking step.
		objectsPerStep = 2048
	)
	type pauseClass struct{ count, seconds float64 }
	cycleCount := s.work[workCycles]
	classes := []pauseClass{
		{cycleCount, p[workCycles] + p[workMinorMarks]*divideOr(s.work[workMinorMarks], cycleCount, 0)},
		{float64(s.majorCount), p[workMajorMarks] * divideOr(s.work[workMajorMarks], 2*float64(s.majorCount), 0)},
		{s.work[workFreedObjects] / objectsPerStep, p[workFreedObjects] * objectsPerStep},
	}
	slices.SortFunc(classes, func(a, b pauseClass) int { return cmp.Compare(b.seconds, a.seconds) })
	tailCount := tailFraction * (classes[0].count + classes[1].count + classes[2].count)
	remainingCount, seconds := tailCount, 0.0
	for _, class := range classes {
		count := min(class.count, remainingCount)
		remainingCount, seconds = remainingCount-count, seconds+count*class.seconds
	}
	return divideOr(seconds, tailCount, 0)
}
