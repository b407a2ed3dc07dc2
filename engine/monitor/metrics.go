package monitor

import (
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"gcview/engine/group"
	"gcview/engine/snapshot"
)

// A metricFamily is a metric with a pid label.
type metricFamily struct {
	description *prometheus.Desc
	valueType   prometheus.ValueType
}

func newFamily(name, help string, labels ...string) metricFamily {
	valueType := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		valueType = prometheus.CounterValue
	}
	return metricFamily{prometheus.NewDesc(name, help, append([]string{"pid"}, labels...), nil), valueType}
}

var (
	infoFamily      = newFamily("ruby_process_info", "Always 1; the labels describe the process.", "name", "ruby_version", "role", "master_pid")
	readableFamily  = newFamily("ruby_process_readable", "1 if the collector's state is current, and 0 if it cannot be read.")
	startTimeFamily = newFamily("ruby_process_start_time_seconds", "Unix time at which the process was forked.")

	residentFamily     = newFamily("ruby_resident_memory_bytes", "Resident set size.")
	peakResidentFamily = newFamily("ruby_peak_resident_memory_bytes", "Maximum resident set size.")
	proportionalFamily = newFamily("ruby_proportional_memory_bytes", "Proportional set size, which can be summed over processes.")
	privateFamily      = newFamily("ruby_private_memory_bytes", "Resident memory that no other process shares.")
	cgroupLimitFamily  = newFamily("ruby_cgroup_memory_limit_bytes", "Memory limit of the process's cgroup.")
	cgroupUsageFamily  = newFamily("ruby_cgroup_memory_usage_bytes", "Memory usage of all processes in that cgroup, without inactive page cache.")

	breakdownFamily     = newFamily("ruby_memory_bytes", "Resident memory by category, at ruby_memory_breakdown_timestamp_seconds.", "category")
	breakdownTimeFamily = newFamily("ruby_memory_breakdown_timestamp_seconds", "Unix time at which ruby_memory_bytes was measured.")

	gcTimeFamily      = newFamily("ruby_gc_time_seconds_total", "CPU time of the collector, as GC.total_time.")
	markedSlotsFamily = newFamily("ruby_marked_slots", "Slots that survived the last completed marking phase.")
	collectionsFamily = newFamily("ruby_gc_collections_total", "Collections that have started.", "kind")
	slotsFamily       = newFamily("ruby_heap_slots", "Slots of the heap by state. Live slots include uncollected garbage.", "state")
)

// statSeries maps the keys of GC.stat to series.
var statSeries = []struct {
	key    string
	family metricFamily
	labels []string
}{
	{"minor_gc_count", collectionsFamily, []string{"minor"}},
	{"major_gc_count", collectionsFamily, []string{"major"}},
	{"heap_live_slots", slotsFamily, []string{"live"}},
	{"heap_free_slots", slotsFamily, []string{"free"}},
	{"heap_final_slots", slotsFamily, []string{"final"}},
	{"compact_count", newFamily("ruby_gc_compactions_total", "Compactions."), nil},
	{"total_allocated_objects", newFamily("ruby_allocated_objects_total", "Objects allocated."), nil},
	{"total_freed_objects", newFamily("ruby_freed_objects_total", "Objects freed."), nil},
	{"heap_allocated_pages", newFamily("ruby_heap_pages", "Pages of the heap."), nil},
	{"malloc_increase_bytes", newFamily("ruby_malloc_increase_bytes", "Net bytes that Ruby has allocated with malloc since the last collection."), nil},
}

var oldObjectsFamily = newFamily("ruby_old_objects", "Old objects after the last completed marking phase.")

// A memberCollector exports the published states of a group. A scrape reads no process,
// so it neither blocks nor adds to the CPU budget.
type memberCollector struct{ listMembers func() []*group.Member }

// Describe sends nothing, which makes the collector unchecked: its series depend on the
// Ruby version.
func (memberCollector) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (c memberCollector) Collect(out chan<- prometheus.Metric) {
	members := c.listMembers()
	isMaster := map[int]bool{}
	for _, m := range members {
		isMaster[getMasterPID(m)] = true
	}
	for _, m := range members {
		w := seriesWriter{out, strconv.Itoa(m.PID)}
		w.writeProcess(m, isMaster[m.PID])
		if m.IsStale {
			continue
		}
		w.write(residentFamily, float64(m.RSS))
		w.write(peakResidentFamily, float64(m.PeakRSS))
		w.writeIfKnown(proportionalFamily, m.PSS)
		w.writeIfKnown(privateFamily, m.Private)
		if m.Frame != nil {
			w.writeFrame(m.Frame)
		}
	}
}

func getMasterPID(m *group.Member) int {
	if m.Frame == nil {
		return 0
	}
	return m.Frame.Source.MasterPID
}

// A seriesWriter sends the series of one process.
type seriesWriter struct {
	out chan<- prometheus.Metric
	pid string
}

func (w seriesWriter) write(family metricFamily, value float64, labels ...string) {
	w.out <- prometheus.MustNewConstMetric(family.description, family.valueType, value, append([]string{w.pid}, labels...)...)
}

func (w seriesWriter) writeIfKnown(family metricFamily, value snapshot.Optional[int64], labels ...string) {
	if value.Known {
		w.write(family, float64(value.Value), labels...)
	}
}

func convertToUnixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1e3 }

func (w seriesWriter) writeProcess(m *group.Member, isMaster bool) {
	role, masterPID := "standalone", ""
	if pid := getMasterPID(m); pid != 0 {
		role, masterPID = "worker", strconv.Itoa(pid)
	} else if isMaster {
		role = "master"
	}
	// A label must be valid UTF-8, and the kernel truncates a name at any byte.
	w.write(infoFamily, 1, strings.ToValidUTF8(m.Name, "\uFFFD"), strings.ToValidUTF8(m.Release, "\uFFFD"), role, masterPID)
	w.write(startTimeFamily, convertToUnixSeconds(m.StartTime))
	if m.Frame != nil && !m.IsStale {
		w.write(readableFamily, 1)
	} else {
		w.write(readableFamily, 0)
	}
}

func (w seriesWriter) writeFrame(frame *snapshot.Snapshot) {
	for _, series := range statSeries {
		w.writeIfKnown(series.family, frame.Stat.Get(series.key), series.labels...)
	}
	if microseconds := frame.Profile.Get("total_time"); microseconds.Known {
		w.write(gcTimeFamily, float64(microseconds.Value)/1e6)
	}
	w.writeIfKnown(markedSlotsFamily, findLatestValue(frame.UsageSeries, snapshot.KeyLiveSlots))
	w.writeIfKnown(oldObjectsFamily, findLatestValue(frame.UsageSeries, snapshot.KeyOldObjects))
	w.writeIfKnown(cgroupLimitFamily, frame.Usage.CgroupLimit)
	w.writeIfKnown(cgroupUsageFamily, frame.Usage.CgroupUsage)
	if age := frame.ComputeMemoryAge(); age.Known {
		measuredAt, _ := frame.Source.ComputeClockTime(frame.Time - age.Value) // A process has a start time.
		w.write(breakdownTimeFamily, convertToUnixSeconds(measuredAt))
		for _, category := range snapshot.RSSCategories {
			w.writeIfKnown(breakdownFamily, frame.Memory.Get(category), category)
		}
	}
}

// findLatestValue returns the value of key in the last point that has it. A point taken
// during marking omits the counts that are partial in GC.stat.
func findLatestValue(series snapshot.Series, key string) (value snapshot.Optional[int64]) {
	for i := len(series) - 1; i >= 0 && !value.Known; i-- {
		value = series[i].Values.Get(key)
	}
	return value
}

// eventMetrics contains the metrics that accumulate between scrapes.
type eventMetrics struct {
	pauses *prometheus.HistogramVec
	exits  *prometheus.CounterVec
}

func newEventMetrics(registry *prometheus.Registry) *eventMetrics {
	pauses := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "ruby_gc_pause_seconds", Help: "Wall-clock duration of each stop-the-world pause.",
		Buckets: []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5},
	}, []string{"pid"})
	registry.MustRegister(pauses)
	return &eventMetrics{pauses, registerCounters(registry, "gcview_process_exits_total", "Exits of the followed processes.",
		"cause", causeExit, causeSignal, causeOOMKill, causeUnknown)}
}

// registerCounters creates a series for each of values, because Prometheus sees no
// increase in a series that first appears with the value 1.
func registerCounters(registry *prometheus.Registry, name, help, label string, values ...string) *prometheus.CounterVec {
	counters := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		counters.WithLabelValues(value)
	}
	registry.MustRegister(counters)
	return counters
}

func registerStoreMetrics(registry *prometheus.Registry, s *store) {
	registry.MustRegister(
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "gcview_recorder_size_bytes", Help: "Size of the flight recorder's files."},
			func() float64 { return float64(s.size.Load()) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "gcview_recorder_errors_total", Help: "Failed writes of the flight recorder."},
			func() float64 { return float64(s.errorCount.Load()) }),
	)
}
