package analysis

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"gcview/engine/snapshot"
)

// A Trend classifies the course of the RSS.
type Trend string

// The trends. They are also the values of rss_trend in a JSON report.
const (
	// TrendUnknown means that the observation is shorter than [MinTrendSeconds].
	TrendUnknown Trend = ""
	// TrendFlat means that there is no lasting growth. The RSS may oscillate or fall.
	TrendFlat Trend = "flat"
	// TrendGrowing is steady growth that continues to the end of the observation.
	TrendGrowing Trend = "growing"
	// TrendLevelled is growth that has stopped, and TrendSlowing growth that continues at
	// a falling rate. Both are typical of warm-up.
	TrendLevelled Trend = "levelled"
	TrendSlowing  Trend = "slowing"
	// TrendBounded is steady growth that Ruby limits: garbage that major collections free,
	// or the transient heap.
	TrendBounded Trend = "bounded"
	// TrendUnconfirmed is a small steady growth of Ruby objects that no major collection
	// has yet shown to be live.
	TrendUnconfirmed Trend = "unconfirmed"
	// TrendUneven is growth that is neither steady nor slowing.
	TrendUneven Trend = "uneven"
	TrendSpike  Trend = "spike"
)

// MemoryGrowth describes how the memory of a process changed up to a snapshot.
type MemoryGrowth struct {
	Trend Trend
	// Start and End are snapshot times. They bound the steady growth, if any, and otherwise
	// the whole observation. StartBytes and EndBytes are the RSS at those times.
	Start, End           float64
	StartBytes, EndBytes int64
	// Rate is the growth of the RSS in bytes per second, for TrendGrowing. LateRate is the
	// change over the last quarter of the observation.
	Rate, LateRate float64
	// isNativeOnly is true if only malloc'd memory outside Ruby's objects grows steadily,
	// by Rate. Garbage or reused free memory then masks its growth in the RSS.
	isNativeOnly bool
	// LevelTime is when the growth of TrendLevelled stopped.
	LevelTime float64
	// Spike is valid for TrendSpike.
	Spike Spike
	// Rates contains the bytes per second of each key of [snapshot.Snapshot.Memory] that
	// at least two breakdowns since Start measured.
	Rates []Rate

	// breakdowns contains the points from which Rates are fitted.
	breakdowns snapshot.Series
}

// A Rate is the least-squares slope of one key of a breakdown.
type Rate struct {
	Name           string
	BytesPerSecond float64
}

// Growth is significant if it is minGrowthFraction of the RSS, within these limits.
const (
	minGrowthFraction                     = 0.05
	minGrowthBytes, sufficientGrowthBytes = 4 << 20, 32 << 20
)

// computeMinGrowth returns the smallest significant growth of an RSS of startBytes.
func computeMinGrowth(startBytes float64) float64 {
	return min(max(minGrowthFraction*startBytes, minGrowthBytes), sufficientGrowthBytes)
}

// ComputeMemoryGrowth analyses the series in s. The result is nil if s has none.
func ComputeMemoryGrowth(s *snapshot.Snapshot) *MemoryGrowth {
	rss := extractCurve(s.UsageSeries, snapshot.KeyRSS)
	if len(rss) == 0 {
		return nil
	}
	if s.Usage.RSS.Known && s.Time > rss.getEnd() {
		rss = append(rss, point{s.Time, float64(s.Usage.RSS.Value)})
	}
	g := &MemoryGrowth{Start: rss[0].x, End: rss.getEnd()}
	g.classifyTrend(rss, &s.Source.Process)
	g.fitRates(s)
	if g.Trend == TrendGrowing {
		g.Trend = g.reclassifySteadyGrowth(s, rss.interpolateValue(g.Start))
	}
	if g.Trend != TrendGrowing && g.Trend != TrendSpike {
		g = cmp.Or(findNativeGrowth(s, g.End), g)
	}
	g.StartBytes, g.EndBytes = int64(rss.interpolateValue(g.Start)), int64(rss.interpolateValue(g.End))
	return g
}

func (g *MemoryGrowth) classifyTrend(rss curve, process *snapshot.Process) {
	const (
		minSpikeAge = 1.5 // seconds; a younger process is starting up
		// minRecurringSpikeBytes exceeds the sawtooth that Ruby's default malloc limits allow.
		minRecurringSpikeBytes = 256 << 20
	)
	floor, duration := rss.computeFloor(), rss.getDuration()
	minGrowth := computeMinGrowth(floor[0].y)
	if start, rate, ok := rss.findSteadyGrowth(minTrendPoints); ok {
		g.Trend, g.Start, g.Rate = TrendGrowing, start, rate
		return
	}
	minSpikeStart := g.Start
	if age := process.ComputeProcessAge(g.Start); age.Known {
		minSpikeStart += minSpikeAge - age.Value
	}
	if spike, ok := rss.findSpike(minSpikeStart); ok && (spike.Count == 1 || spike.PeakBytes-spike.BaselineBytes >= minRecurringSpikeBytes) {
		g.Trend, g.Spike = TrendSpike, spike
		return
	}
	if duration < MinTrendSeconds {
		return
	}
	lateStart := g.End - duration/4
	g.LateRate = rss.computeRise(lateStart, g.End) / (duration / 4)
	rise := floor.computeRise(g.Start, g.Start+settledFraction*duration)
	// A new maximum distinguishes late growth from the last ramp of a sawtooth.
	lateRise := rss[len(rss)-1].y - rss[:max(1, rss.searchTime(lateStart))].findMax()
	switch {
	case rise < minGrowth && lateRise < minGrowth:
		g.Trend = TrendFlat
	case lateRise < min(rise/20, minGrowth/2):
		g.Trend, g.LevelTime = TrendLevelled, floor.findCrossingTime(floor[0].y+0.95*rise)
	case lateRise < minRateRatio*rise/4:
		g.Trend = TrendSlowing
	default:
		g.Trend = TrendUneven
	}
}

// findNativeGrowth returns the steady growth, up to end, of the malloc'd memory outside
// Ruby's objects, or nil.
func findNativeGrowth(s *snapshot.Snapshot, end float64) *MemoryGrowth {
	const minBreakdownCount = 4
	var native curve
	for _, p := range s.MemorySeries {
		if objects := p.Values.Get("malloc_objects"); objects.Known {
			native = append(native, point{p.Time, float64(p.Values.Get("malloc_used").Value - objects.Value)})
		}
	}
	start, rate, ok := native.findSteadyGrowth(minBreakdownCount)
	// Object buffers are not summed once malloc has stopped growing.
	if !ok || end-native.getEnd() > (end-start)/4 {
		return nil
	}
	g := &MemoryGrowth{Trend: TrendGrowing, Start: start, End: end, isNativeOnly: true}
	g.fitRates(s)
	// The allocated memory may not be resident, or be the rounding of growing buffers.
	if g.Rate = min(rate, g.computeNativeRate().Value); g.Rate*(end-start) < minGrowthBytes {
		return nil
	}
	return g
}

// fitRates sets g.Rates, unless the breakdowns span less than a quarter of g's interval.
func (g *MemoryGrowth) fitRates(s *snapshot.Snapshot) {
	const minSpanSeconds = 1
	duration, series := g.End-g.Start, s.MemorySeries
	// A breakdown shortly before g.Start is usable, and so is any if only one follows it.
	first := slices.IndexFunc(series, func(p snapshot.Point) bool { return p.Time >= g.Start-duration/10 })
	if first < 0 || len(series) < 2 {
		return
	}
	series = series[min(first, len(series)-2):]
	if series[len(series)-1].Time-max(g.Start, series[0].Time) < max(duration/4, minSpanSeconds) {
		return
	}
	g.breakdowns = series
	for _, value := range s.Memory {
		if slope := fitSlope(extractCurve(series, value.Name)); slope.Known {
			g.Rates = append(g.Rates, Rate{value.Name, slope.Value})
		}
	}
}

// GetRate returns the bytes per second of a key of the breakdown.
func (g *MemoryGrowth) GetRate(key string) snapshot.Optional[float64] {
	if i := slices.IndexFunc(g.Rates, func(r Rate) bool { return r.Name == key }); i >= 0 {
		return snapshot.Known(g.Rates[i].BytesPerSecond)
	}
	return unknownValue
}

// sumRates returns the sum of the known rates of keys.
func (g *MemoryGrowth) sumRates(keys ...string) (sum float64) {
	for _, key := range keys {
		sum += g.GetRate(key).Value
	}
	return sum
}

// computeNativeRate returns the part of the growth of malloc's resident used memory that
// is not in the buffers of Ruby objects, in bytes per second.
func (g *MemoryGrowth) computeNativeRate() snapshot.Optional[float64] {
	// maxRoundingFactor bounds the ratio of a block's size to the size that was requested.
	const maxRoundingFactor = 1.25
	scanned := slices.DeleteFunc(slices.Clone(g.breakdowns), func(p snapshot.Point) bool { return !p.Values.Get("malloc_objects").Known })
	if len(scanned) == 0 {
		return unknownValue
	}
	first, last := g.breakdowns[0], scanned[len(scanned)-1]
	residentRate, seconds := max(0, g.computeMallocUsedRate()), last.Time-first.Time
	if seconds < (g.End-g.Start)/4 {
		return unknownValue
	}
	// The buffers cannot have grown by more than their total size, and the rest cannot either.
	bufferBytes := float64(last.Values.Get("malloc_objects").Value)
	minRate := max(0, residentRate-maxRoundingFactor*bufferBytes/seconds)
	maxRate := min(residentRate, max(minRate, (float64(last.Values.Get("malloc_used_resident").Value)-bufferBytes)/seconds))
	// Capacities are compared with capacities: a buffer becomes resident as it is filled.
	if bufferRate := fitSlope(extractCurve(scanned, "malloc_objects")); bufferRate.Known {
		usedRate := fitSlope(extractCurve(scanned, "malloc_used")).Value
		return snapshot.Known(min(max(usedRate-max(bufferRate.Value, maxRoundingFactor*bufferRate.Value), minRate), residentRate))
	}
	// With one scan the rate is known only if its bounds agree on the larger part.
	return snapshot.Optional[float64]{Value: (minRate + maxRate) / 2, Known: minRate > residentRate/2 || maxRate < residentRate/2}
}

// computeMallocUsedRate excludes Ruby's transient heap.
func (g *MemoryGrowth) computeMallocUsedRate() float64 {
	return g.sumRates("malloc_used_resident") - g.sumRates("malloc_transient")
}

// A sizeClassRate is the growth of one of malloc's size classes.
type sizeClassRate struct {
	maxSize                         int64
	bytesPerSecond, blocksPerSecond float64
}

// listGrowingSizeClasses returns the size classes that each have a tenth of malloc's
// growth, fastest first.
func (g *MemoryGrowth) listGrowingSizeClasses() (classes []sizeClassRate) {
	if len(g.breakdowns) == 0 {
		return nil
	}
	first, last := g.breakdowns[0], g.breakdowns[len(g.breakdowns)-1]
	firstClasses := slices.DeleteFunc(slices.Clone(first.Values), func(v snapshot.Value) bool { return !strings.HasPrefix(v.Name, snapshot.SizeClassBytesPrefix) })
	if len(firstClasses) == 0 {
		return nil
	}
	// maxOmittedBytes bounds the initial size of a class that first omits.
	var maxOmittedBytes int64
	if len(firstClasses) == snapshot.MaxPointSizeClasses {
		maxOmittedBytes = slices.MinFunc(firstClasses, func(a, b snapshot.Value) int { return cmp.Compare(a.Count, b.Count) }).Count
	}
	for _, value := range last.Values {
		sizeText, isClass := strings.CutPrefix(value.Name, snapshot.SizeClassBytesPrefix)
		countKey := snapshot.SizeClassCountPrefix + sizeText
		if !isClass || value.Count <= 0 {
			continue
		}
		bytes, count := float64(value.Count), float64(last.Values.Get(countKey).Value)
		if initial := first.Values.Get(value.Name); initial.Known {
			bytes, count = bytes-float64(initial.Value), count-float64(first.Values.Get(countKey).Value)
		} else {
			bytes, count = bytes-float64(maxOmittedBytes), count*(1-float64(maxOmittedBytes)/bytes)
		}
		maxSize, err := strconv.ParseInt(sizeText, 10, 64)
		if seconds := last.Time - first.Time; err == nil && count > 0 && bytes/seconds >= g.sumRates("malloc_used")/10 {
			classes = append(classes, sizeClassRate{maxSize, bytes / seconds, count / seconds})
		}
	}
	slices.SortFunc(classes, func(a, b sizeClassRate) int { return cmp.Compare(b.bytesPerSecond, a.bytesPerSecond) })
	return classes
}

// findSeriesGrowth returns the rate of key in s.UsageSeries if it has risen steadily by
// minRise since g.Start.
func (g *MemoryGrowth) findSeriesGrowth(s *snapshot.Snapshot, key string, minRise float64) snapshot.Optional[float64] {
	c := extractCurve(s.UsageSeries, key)
	if len(c) < minTrendPoints {
		return unknownValue
	}
	rate, ok := c.computeFloor().measureSteadyRate(max(g.Start, c[0].x), g.End)
	return snapshot.Optional[float64]{Value: rate, Known: ok && rate*(g.End-g.Start) >= minRise}
}

// computeSecondsToLimit returns when steady growth would reach the cgroup's limit. Other
// processes of the cgroup count if they make it grow faster than this process.
func (g *MemoryGrowth) computeSecondsToLimit(s *snapshot.Snapshot) snapshot.Optional[float64] {
	rate := g.Rate
	if cgroupRate := g.findSeriesGrowth(s, snapshot.KeyCgroupUsage, 1.5*g.Rate*(g.End-g.Start)); cgroupRate.Known {
		rate = cgroupRate.Value
	}
	remainingBytes := max(0, s.Usage.CgroupLimit.Value-s.Usage.CgroupUsage.Value)
	return computeRatio(snapshot.Optional[float64]{Value: float64(remainingBytes), Known: s.Usage.CgroupLimit.Known && s.Usage.CgroupUsage.Known}, snapshot.Known(rate))
}

// computeSeriesRise returns the change of key in s.UsageSeries since g.Start.
func (g *MemoryGrowth) computeSeriesRise(s *snapshot.Snapshot, key string) snapshot.Optional[float64] {
	c := extractCurve(s.UsageSeries, key)
	if len(c) < 2 {
		return unknownValue
	}
	return snapshot.Known(c.computeRise(g.Start, g.End))
}
