package overview

import "gcview/engine/snapshot"

// A Metric is a numeric column. Its value is the name in flags and in JSON.
type Metric string

// The metrics. Sizes are in bytes, and rates are per second.
const (
	MetricPID            Metric = "pid"
	MetricRSS            Metric = "rss"
	MetricPSS            Metric = "pss"
	MetricPrivate        Metric = "private"
	MetricRSSGrowth      Metric = "rss_growth"
	MetricGCFraction     Metric = "gc_share"
	MetricAllocationRate Metric = "allocation_rate"
	MetricMajorRate      Metric = "major_rate"
)

// Metrics lists the metrics in the order of the columns.
var Metrics = []Metric{MetricPID, MetricRSS, MetricPSS, MetricPrivate, MetricRSSGrowth, MetricGCFraction, MetricAllocationRate, MetricMajorRate}

// GetValue returns the value of metric.
func (p *Process) GetValue(metric Metric) snapshot.Optional[float64] {
	switch metric {
	case MetricRSS:
		return snapshot.Optional[float64]{Value: float64(p.RSS), Known: p.RSS > 0}
	case MetricPSS:
		return snapshot.Optional[float64]{Value: float64(p.PSS.Value), Known: p.PSS.Known}
	case MetricPrivate:
		return snapshot.Optional[float64]{Value: float64(p.Private.Value), Known: p.Private.Known}
	case MetricRSSGrowth:
		return p.Rates.RSSGrowth
	case MetricGCFraction:
		return p.Rates.GCFraction
	case MetricAllocationRate:
		return p.Rates.AllocationRate
	case MetricMajorRate:
		return p.Rates.MajorRate
	}
	return snapshot.Known(float64(p.PID))
}
