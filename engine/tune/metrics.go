package tune

import (
	"maps"
	"slices"
)

// envPrefix is the common prefix of all GC environment variables.
const envPrefix = "RUBY_GC_"

// ArenaMaxVariable limits the number of glibc's malloc arenas. The model does not
// simulate it, so only real runs show its effect.
const ArenaMaxVariable = "MALLOC_ARENA_MAX"

// An Env contains RUBY_GC_* variables, and perhaps [ArenaMaxVariable].
type Env map[string]string

// FormatAssignments returns NAME=VALUE for each variable, sorted by name.
func (e Env) FormatAssignments() (assignments []string) {
	for _, name := range slices.Sorted(maps.Keys(e)) {
		assignments = append(assignments, name+"="+e[name])
	}
	return assignments
}

// With returns a copy of e with changes applied.
func (e Env) With(changes Env) Env {
	env := Env{}
	maps.Copy(env, e)
	maps.Copy(env, changes)
	return env
}

// SelectGCVariables returns a copy of e without [ArenaMaxVariable].
func (e Env) SelectGCVariables() Env {
	env := e.With(nil)
	delete(env, ArenaMaxVariable)
	return env
}

// RunMetrics contains the metrics of one run, real or simulated. Those of a server
// cover the load: counts, times and PSS are sums over its processes, and peaks are maxima.
type RunMetrics struct {
	GCCount    int64 `json:"count"`
	MajorCount int64 `json:"major_gc_count"`
	PeakPages  int64 `json:"peak_pages"`
	// GCTime is in seconds, and nil if unknown.
	GCTime *float64 `json:"gc_time,omitzero"`
	// RSS is the peak in bytes, and nil if unknown.
	RSS *int64 `json:"rss,omitzero"`
	// CPUTime is in seconds, and nil unless gcview ran the command.
	CPUTime *float64 `json:"cpu_time,omitzero"`
	// LongestGC is the maximum GC time of one collection in seconds, and nil if unknown.
	LongestGC *float64 `json:"longest_gc,omitzero"`
	// PauseP99 and PauseMax are in seconds, and nil unless pauses were measured.
	PauseP99 *float64 `json:"pause_p99,omitzero"`
	PauseMax *float64 `json:"pause_max,omitzero"`
	// PSS is in bytes at the end of the load, and nil except for a server.
	PSS *int64 `json:"pss,omitzero"`
}

// A RunSummary contains the median and range of each metric over several runs.
type RunSummary struct {
	RunMetrics
	Ranges MetricRanges `json:"range"`
}

// MetricRanges contains the minimum and maximum of each of the [RunMetrics].
type MetricRanges struct {
	GCCount    [2]int64    `json:"count"`
	MajorCount [2]int64    `json:"major_gc_count"`
	PeakPages  [2]int64    `json:"peak_pages"`
	GCTime     *[2]float64 `json:"gc_time,omitzero"`
	RSS        *[2]int64   `json:"rss,omitzero"`
	CPUTime    *[2]float64 `json:"cpu_time,omitzero"`
	LongestGC  *[2]float64 `json:"longest_gc,omitzero"`
	PauseP99   *[2]float64 `json:"pause_p99,omitzero"`
	PauseMax   *[2]float64 `json:"pause_max,omitzero"`
	PSS        *[2]int64   `json:"pss,omitzero"`
}

// summarizeRuns returns the median and range of each metric in runs, which must not
// be empty. A metric is known only if it is known for all runs.
func summarizeRuns(runs []RunMetrics) *RunSummary {
	var o RunSummary
	summarizeCount := func(selectMetric func(*RunMetrics) *int64) (int64, [2]int64) {
		median, bounds := summarizeMetric(runs, selectMetric)
		return *median, *bounds
	}
	o.GCCount, o.Ranges.GCCount = summarizeCount(func(f *RunMetrics) *int64 { return &f.GCCount })
	o.MajorCount, o.Ranges.MajorCount = summarizeCount(func(f *RunMetrics) *int64 { return &f.MajorCount })
	o.PeakPages, o.Ranges.PeakPages = summarizeCount(func(f *RunMetrics) *int64 { return &f.PeakPages })
	o.GCTime, o.Ranges.GCTime = summarizeMetric(runs, func(f *RunMetrics) *float64 { return f.GCTime })
	o.RSS, o.Ranges.RSS = summarizeMetric(runs, func(f *RunMetrics) *int64 { return f.RSS })
	o.CPUTime, o.Ranges.CPUTime = summarizeMetric(runs, func(f *RunMetrics) *float64 { return f.CPUTime })
	o.LongestGC, o.Ranges.LongestGC = summarizeMetric(runs, func(f *RunMetrics) *float64 { return f.LongestGC })
	o.PauseP99, o.Ranges.PauseP99 = summarizeMetric(runs, func(f *RunMetrics) *float64 { return f.PauseP99 })
	o.PauseMax, o.Ranges.PauseMax = summarizeMetric(runs, func(f *RunMetrics) *float64 { return f.PauseMax })
	o.PSS, o.Ranges.PSS = summarizeMetric(runs, func(f *RunMetrics) *int64 { return f.PSS })
	return &o
}

func summarizeMetric[T int64 | float64](runs []RunMetrics, selectMetric func(*RunMetrics) *T) (*T, *[2]T) {
	var values []T
	for i := range runs {
		value := selectMetric(&runs[i])
		if value == nil {
			return nil, nil
		}
		values = append(values, *value)
	}
	median, bounds := computeMedianAndRange(values)
	return &median, &bounds
}

// computeMedianAndRange sorts values, and returns their median, minimum and
// maximum.
func computeMedianAndRange[T int64 | float64](values []T) (median T, bounds [2]T) {
	slices.Sort(values)
	last := len(values) - 1
	return (values[last/2] + values[len(values)/2]) / 2, [2]T{values[0], values[last]}
}
