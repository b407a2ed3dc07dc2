package overview

import (
	"cmp"
	"math"
	"slices"
	"time"

	"gcview/engine/analysis"
)

// A Deviation is a metric in which a worker exceeds its siblings.
type Deviation struct {
	Metric Metric  `json:"metric"`
	Value  float64 `json:"value"`
	// Median is that of the SiblingCount siblings with which the worker was compared.
	Median       float64 `json:"sibling_median"`
	SiblingCount int     `json:"sibling_count"`
}

const (
	// warmupDuration is the age from which a sibling is comparable with any older worker.
	warmupDuration = 10 * time.Minute
	// fenceFactor is the distance of Tukey's outer fence from the third quartile, in
	// interquartile ranges. Siblings that vary widely therefore have no outlier.
	fenceFactor = 3
	// minGrowthExcess is the bytes by which a growing worker's RSS must exceed the median.
	// A replacement that is warming up grows too, but stays below its siblings.
	minGrowthExcess = 16 << 20
	// minCollectionCount keeps a single major GC in a short interval from deciding the GC share.
	minCollectionCount = 10
	// A worker's majors count if it had minMajorCount, and they were minMajorFraction of
	// its collections.
	minMajorCount, minMajorFraction = 5, 0.25
)

// A deviationRule matches a value that is at least minRatio times the siblings' median,
// and at least minExcess above it.
type deviationRule struct {
	metric              Metric
	minRatio, minExcess float64
	// confirm, unless nil, is a further condition.
	confirm func(worker *Process, siblings []*Process) bool
}

// The allocation rate and private memory have no rule: both follow the load, which
// servers distribute unevenly.
var deviationRules = []deviationRule{
	{MetricRSS, 1.5, 32 << 20, nil},
	{MetricRSSGrowth, 4, (1 << 20) / 60.0, isGrowingBeyondSiblings},
	{MetricGCFraction, 3, 0.10, hasEnoughCollections},
	{MetricMajorRate, 4, 1 / 60.0, hasFrequentMajors},
}

func isGrowingBeyondSiblings(worker *Process, siblings []*Process) bool {
	smallerCount := 0
	for _, sibling := range siblings {
		if worker.RSS-sibling.RSS >= minGrowthExcess {
			smallerCount++
		}
	}
	if 2*smallerCount < len(siblings) {
		return false
	}
	growth := analysis.ComputeMemoryGrowth(worker.Frame)
	return growth != nil && growth.Trend == analysis.TrendGrowing
}

func hasEnoughCollections(worker *Process, _ []*Process) bool {
	return math.Round(worker.Rates.GCRate.Value*worker.Rates.Duration) >= minCollectionCount
}

func hasFrequentMajors(worker *Process, _ []*Process) bool {
	rates := &worker.Rates
	return math.Round(rates.MajorRate.Value*rates.Duration) >= minMajorCount && rates.MajorRate.Value >= minMajorFraction*rates.GCRate.Value
}

// findDeviations sets the Deviations of workers, which have one master.
func findDeviations(workers []*Process) {
	for _, rule := range deviationRules {
		sorted := slices.DeleteFunc(slices.Clone(workers), func(p *Process) bool { return p.IsStale || !p.GetValue(rule.metric).Known })
		slices.SortFunc(sorted, func(a, b *Process) int { return cmp.Compare(rule.getValue(a), rule.getValue(b)) })
		ages := make([]time.Duration, len(sorted))
		for i, p := range sorted {
			ages[i] = p.SampleTime.Sub(p.StartTime)
		}
		siblings := make([]*Process, 0, len(sorted))
		for i := len(sorted) - 1; i > 0 && rule.isExceeded(rule.getValue(sorted[i]), rule.getValue(sorted[0])); i-- {
			// A much younger sibling is smaller only because it has not warmed up.
			minAge := min(ages[i]/2, warmupDuration)
			siblings = siblings[:0]
			for j, p := range sorted {
				if j != i && ages[j] >= minAge {
					siblings = append(siblings, p)
				}
			}
			rule.checkWorker(sorted[i], siblings)
		}
	}
}

func (r *deviationRule) getValue(p *Process) float64 { return p.GetValue(r.metric).Value }

// isExceeded treats a negative baseline as 0: a worker does not grow because its siblings shrink.
func (r *deviationRule) isExceeded(value, baseline float64) bool {
	return value >= r.minRatio*baseline && value-max(0, baseline) >= r.minExcess
}

// checkWorker adds a deviation to worker if the rule matches. siblings is sorted by r.metric.
func (r *deviationRule) checkWorker(worker *Process, siblings []*Process) {
	if len(siblings) == 0 {
		return
	}
	getQuartile := func(index int) float64 { return r.getValue(siblings[(len(siblings)-1)*index/4]) }
	value, median := r.getValue(worker), getQuartile(2)
	fence := getQuartile(3) + fenceFactor*(getQuartile(3)-getQuartile(1))
	if r.isExceeded(value, median) && value > fence && (r.confirm == nil || r.confirm(worker, siblings)) {
		worker.Deviations = append(worker.Deviations, Deviation{r.metric, value, median, len(siblings)})
	}
}
