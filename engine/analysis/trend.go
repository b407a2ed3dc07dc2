package analysis

import (
	"math"
	"slices"
	"sort"

	"gcview/engine/snapshot"
)

// A curve is a quantity over time, linear between its points. x is in seconds, and
// ascends.
type curve []point

// extractCurve returns the points of series at which key is known.
func extractCurve(series snapshot.Series, key string) (c curve) {
	for _, p := range series {
		if value := p.Values.Get(key); value.Known {
			c = append(c, point{p.Time, float64(value.Value)})
		}
	}
	return c
}

func (c curve) getEnd() float64 { return c[len(c)-1].x }

func (c curve) getDuration() float64 {
	if len(c) == 0 {
		return 0
	}
	return c.getEnd() - c[0].x
}

// searchTime returns the index of the first point at or after seconds, or len(c).
func (c curve) searchTime(seconds float64) int {
	return sort.Search(len(c), func(i int) bool { return c[i].x >= seconds })
}

// interpolateValue returns the value at seconds. c is constant beyond its ends.
func (c curve) interpolateValue(seconds float64) float64 {
	i := c.searchTime(seconds)
	if i == 0 || i == len(c) {
		return c[min(i, len(c)-1)].y
	}
	before, after := c[i-1], c[i]
	return before.y + (after.y-before.y)*(seconds-before.x)/(after.x-before.x)
}

func (c curve) computeRise(start, end float64) float64 {
	return c.interpolateValue(end) - c.interpolateValue(start)
}

// findMax returns the highest value, or -Inf if c is empty.
func (c curve) findMax() float64 {
	highest := math.Inf(-1)
	for _, p := range c {
		highest = max(highest, p.y)
	}
	return highest
}

// computeFloor returns the lower envelope of c: at each time, the lowest value from then
// on. It never descends, and excludes spikes and garbage that were later released.
func (c curve) computeFloor() curve {
	floor := slices.Clone(c)
	for i := len(floor) - 2; i >= 0; i-- {
		floor[i].y = min(floor[i].y, floor[i+1].y)
	}
	return floor
}

// findCrossingTime returns the first time at which the non-descending c reaches value.
func (c curve) findCrossingTime(value float64) float64 {
	i := sort.Search(len(c), func(i int) bool { return c[i].y >= value })
	if i == 0 || i == len(c) {
		return c[min(i, len(c)-1)].x
	}
	before, after := c[i-1], c[i]
	return before.x + (after.x-before.x)*(value-before.y)/(after.y-before.y)
}

const (
	// MinTrendSeconds is the shortest observation that has a trend.
	MinTrendSeconds = 4
	// minRecentTrendSeconds is the shortest growth that counts if it covers less than half
	// of the observation. A shorter one is a spike.
	minRecentTrendSeconds = 10
	minTrendPoints        = 8
	// settledFraction is the leading fraction of an interval in which the floor is
	// reliable. The rest may contain garbage that is yet to be released.
	settledFraction = 0.8
	// Steady growth deviates from a straight line by at most maxLineDeviation of its rise,
	// and its second half has at least minRateRatio of the rate of its first.
	maxLineDeviation = 0.3
	minRateRatio     = 0.7
)

// findSteadyGrowth returns the longest interval up to the end of c in which the size c
// rises steadily and significantly, and the rate of that growth. The interval contains at
// least minPointCount points.
func (c curve) findSteadyGrowth(minPointCount int) (start, rate float64, ok bool) {
	total := c.getDuration()
	if total < MinTrendSeconds {
		return 0, 0, false
	}
	floor, end := c.computeFloor(), c.getEnd()
	// Successive intervals differ by 2^(1/3), so the fourth is half of the observation.
	for step := 0.0; ; step++ {
		duration, isRecent := total*math.Exp2(-step/3), step > 3
		start = end - duration
		firstIndex := c.searchTime(start)
		if duration < MinTrendSeconds || isRecent && duration < minRecentTrendSeconds || len(c)-firstIndex < minPointCount {
			return 0, 0, false
		}
		rate, ok = floor.measureSteadyRate(start, end)
		rise := rate * duration
		// The last ramp of a sawtooth does not exceed the earlier maxima.
		exceedsEarlierMax := step < 2 || c[len(c)-1].y-c[:firstIndex].findMax() >= rise/2
		// A short enough part of a slowing curve is straight, so it is compared with the time
		// before it.
		earlierDuration := min(3*duration, total-duration)
		isSlowing := isRecent && rate*earlierDuration < minRateRatio*floor.computeRise(start-earlierDuration, start)
		if ok && rise >= computeMinGrowth(floor.interpolateValue(start)) && exceedsEarlierMax && !isSlowing {
			return start, rate, true
		}
	}
}

// measureSteadyRate returns the growth per second of the floor c from start to end, and
// whether that growth is steady and continues to end.
func (c curve) measureSteadyRate(start, end float64) (rate float64, ok bool) {
	const stepCount = 20
	duration := settledFraction * (end - start)
	rise := c.computeRise(start, start+duration)
	if rise <= 0 {
		return 0, false
	}
	if firstHalf := c.computeRise(start, start+duration/2); rise-firstHalf < minRateRatio*firstHalf {
		return 0, false
	}
	// longestPlateau is the longest time that the floor took to rise by one step.
	longestPlateau, previousTime := 0.0, start
	for step := 1.0; step <= stepCount; step++ {
		fraction := step / stepCount
		if math.Abs(c.computeRise(start, start+fraction*duration)/rise-fraction) > maxLineDeviation {
			return 0, false
		}
		crossingTime := c.findCrossingTime(c.interpolateValue(start) + fraction*rise)
		longestPlateau, previousTime = max(longestPlateau, crossingTime-previousTime), crossingTime
	}
	finalPlateau := end - c.findCrossingTime(c.interpolateValue(end)-rise/stepCount)
	return rise / duration, finalPlateau <= max(2*longestPlateau, (end-start)/8) && longestPlateau <= 0.4*(end-start)
}

// A Spike is a sudden rise of the RSS from a stable baseline.
type Spike struct {
	// The RSS rose from BaselineBytes at Start to PeakBytes at PeakTime.
	Start, PeakTime          float64
	BaselineBytes, PeakBytes int64
	// Count is how often the RSS was above the midpoint of this rise.
	Count int
}

// findSpike returns the largest spike in the RSS curve c that starts after minStart. A
// rise that is later undone may be slow.
func (c curve) findSpike(minStart float64) (spike Spike, ok bool) {
	// A short limit comes first, because it separates a spike from the start-up before it.
	const maxSpikeSeconds = 30
	for _, maxDuration := range []float64{max(MinTrendSeconds, c.getDuration()/5), maxSpikeSeconds} {
		if spike, ok = c.findSpikeWithin(maxDuration, minStart); ok {
			return spike, true
		}
	}
	spike, ok = c.findSpikeWithin(c.getDuration(), minStart)
	return spike, ok && spike.isUndoneAt(c[len(c)-1].y)
}

// isUndoneAt reports whether an RSS of rssBytes has under a quarter of the spike's rise.
func (s Spike) isUndoneAt(rssBytes float64) bool {
	return int64(rssBytes)-s.BaselineBytes < (s.PeakBytes-s.BaselineBytes)/4
}

// findSpikeWithin is like findSpike, for a rise that takes at most maxDuration.
func (c curve) findSpikeWithin(maxDuration, minStart float64) (spike Spike, ok bool) {
	const (
		// A spike doubles the RSS or adds largeSpikeBytes. In any case it adds a quarter, and
		// minSpikeBytes.
		minSpikeBytes, largeSpikeBytes = 32 << 20, 128 << 20
		// edgeFraction is the part of the rise at either end that does not count for its duration.
		edgeFraction = 0.03
	)
	for len(c) > 1 {
		low, high := c.findLargestRise(maxDuration)
		baseline, peak := c[low].y, c[high].y
		rise := peak - baseline
		if rise < max(minSpikeBytes, min(baseline, largeSpikeBytes), baseline/4) {
			break
		}
		top := low + slices.IndexFunc(c[low:], func(p point) bool { return p.y >= peak-edgeFraction*rise })
		onset := top
		for c[onset].y > baseline+edgeFraction*rise {
			onset--
		}
		spike = Spike{c[onset].x, c[top].x, int64(baseline), int64(peak), c.countExcursions(baseline+rise/4, baseline+rise/2)}
		// Start-up has no stable baseline before it, and a longer rise has no plateau after it.
		margin := max(1, (spike.PeakTime-spike.Start)/2)
		if spike.isUndoneAt(c[len(c)-1].y) {
			margin = max(1, margin/3)
		}
		hasBaseline := spike.Start >= max(minStart, c[0].x+margin) && c.computeRise(spike.Start-margin, spike.Start) <= rise/10
		if hasBaseline && c.computeRise(c[high].x, c[high].x+margin) <= rise/4 {
			return spike, true
		}
		c = c[high:]
	}
	return Spike{}, false
}

// findLargestRise returns the indexes of the two points, at most maxDuration apart or
// adjacent, between which c rises most.
func (c curve) findLargestRise(maxDuration float64) (low, high int) {
	for i := range c {
		for j := i + 1; j < len(c) && (j == i+1 || c[j].x-c[i].x <= maxDuration); j++ {
			if c[j].y-c[i].y > c[high].y-c[low].y {
				low, high = i, j
			}
		}
	}
	return low, high
}

// countExcursions returns how often c exceeds high, having been below low in between.
func (c curve) countExcursions(low, high float64) (count int) {
	isAbove := false
	for _, p := range c {
		if !isAbove && p.y > high {
			count++
		}
		isAbove = p.y > high || isAbove && p.y >= low
	}
	return count
}
