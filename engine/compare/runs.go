package compare

import (
	"fmt"
	"strings"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// A summarizedRun is one side of a comparison of runs.
type summarizedRun struct {
	*analysis.Run
	analysis.Summary
}

type optionalFloat = snapshot.Optional[float64]

// runDefinitions uses the names of a report's "summary", "memory" and "pauses".
var runDefinitions = []definition[*summarizedRun]{
	{"allocated_objects", "Allocated objects", Count, func(r *summarizedRun) optionalFloat { return r.AllocationCount }},
	{"allocation_rate", "Allocated objects a second", Count, func(r *summarizedRun) optionalFloat { return r.AllocationRate }},
	{"promoted_objects", "Promoted objects", Count, func(r *summarizedRun) optionalFloat { return r.PromotionCount }},
	{"promotion_rate", "Promoted objects a second", Count, func(r *summarizedRun) optionalFloat { return r.PromotionRate }},
	{"minor", "Minor GCs", Count, func(r *summarizedRun) optionalFloat { return newKnownCount(r.MinorCount) }},
	{"major", "Major GCs", Count, func(r *summarizedRun) optionalFloat { return newKnownCount(r.MajorCount) }},
	{"gc_time", "GC time", Seconds, func(r *summarizedRun) optionalFloat { return r.GCTime }},
	{"gc_share", "GC overhead", Fraction, func(r *summarizedRun) optionalFloat { return r.GCTimeFraction }},
	{"gc_time_max", "GC time of the longest collection", Seconds, func(r *summarizedRun) optionalFloat {
		return optionalFloat{Value: r.CycleTimes.Max, Known: r.CycleTimes.CycleCount > 0}
	}},
	{"pause_count", "GC pauses", Count, func(r *summarizedRun) optionalFloat {
		return r.getPauseStatistic(true, func(s *snapshot.PauseStats) float64 { return float64(s.Count) })
	}},
	{"pause_total", "Total pause time", Seconds, func(r *summarizedRun) optionalFloat {
		return r.getPauseStatistic(false, func(s *snapshot.PauseStats) float64 { return (s.Total + r.Last.Pauses.UnlistedTime).Seconds() })
	}},
	{"pause_p50", "Median pause", Seconds, func(r *summarizedRun) optionalFloat { return r.getPausePercentile(50) }},
	{"pause_p99", "p99 pause", Seconds, func(r *summarizedRun) optionalFloat { return r.getPausePercentile(99) }},
	{"pause_max", "Longest pause", Seconds, func(r *summarizedRun) optionalFloat {
		return r.getPauseStatistic(false, func(s *snapshot.PauseStats) float64 { return s.Max.Seconds() })
	}},
	{"rss_peak", "Peak RSS", Bytes, func(r *summarizedRun) optionalFloat { return convertToFloat(r.Last.Usage.PeakRSS) }},
	{"duration", "Duration", Seconds, func(r *summarizedRun) optionalFloat { return snapshot.Known(r.DurationSeconds) }},
}

// getPauseStatistic is unknown if pauses were not measured or, with needsAllPauses,
// if only the long ones were.
func (r *summarizedRun) getPauseStatistic(needsAllPauses bool, getValue func(*snapshot.PauseStats) float64) optionalFloat {
	if log := r.Last.Pauses; log == nil || needsAllPauses && log.Method() == snapshot.PauseMethodPolling {
		return optionalFloat{}
	}
	return snapshot.Known(getValue(r.Last.Pauses.ComputeStats()))
}

func (r *summarizedRun) getPausePercentile(percent float64) optionalFloat {
	if r.Last.Pauses.Count() == 0 {
		return optionalFloat{}
	}
	return r.getPauseStatistic(true, func(s *snapshot.PauseStats) float64 { return s.ComputePercentile(percent).Seconds() })
}

// ListRunMetrics returns the metrics of [ComputeRunMetrics], without values.
func ListRunMetrics() []Metric { return listTemplates(runDefinitions) }

// ComputeRunMetrics returns the metrics of two runs, and a caveat for each difference between the
// runs that limits their comparison.
func ComputeRunMetrics(before, after *analysis.Run) (metrics []Metric, caveats []string) {
	sides := [2]*summarizedRun{{before, before.Summarize()}, {after, after.Summarize()}}
	metrics = computeMetrics(runDefinitions, sides[0], sides[1])
	if reason := describeDifferentCoverage(sides); reason != "" {
		markIncomparable(metrics, reason, "allocated_objects", "promoted_objects", "minor", "major", "gc_time", "pause_count", "pause_total")
	}
	for _, side := range sides {
		if reason := describeMissingPauses(side); reason != "" {
			markIncomparable(metrics, reason, "pause_count", "pause_total", "pause_max")
		}
	}
	return metrics, listRunCaveats(sides)
}

// describeMissingPauses returns the reason why the measured pauses of r are not all of its
// pauses, or "".
func describeMissingPauses(r *summarizedRun) string {
	// The measurement starts shortly after the trace.
	const maxUnmeasuredSeconds, maxUnmeasuredFraction = 1, 0.1
	switch pauses := analysis.SummarizePauses(r.Last.Pauses, r.Last.Time); {
	case pauses == nil:
	case pauses.LostRecordCount > 0:
		return "the pause measurement of one trace lost " + units.FormatQuantity(pauses.LostRecordCount, "record")
	case r.DurationSeconds-pauses.MeasuredTime.Seconds() > max(maxUnmeasuredSeconds, maxUnmeasuredFraction*r.DurationSeconds):
		return fmt.Sprintf("one trace has the pauses of only %s of its %s", units.FormatDuration(pauses.MeasuredTime), units.FormatSeconds(r.DurationSeconds))
	}
	return ""
}

// describeDifferentCoverage returns the reason why the totals of one side may include
// less work than those of the other, or "".
func describeDifferentCoverage(sides [2]*summarizedRun) string {
	switch hasExit := sides[0].Last.Exit != nil; {
	case hasExit != (sides[1].Last.Exit != nil):
		return "only one trace ends with the exit of its process, so compare rates rather than totals"
	case !hasExit && haveDifferentDurations(sides[0].DurationSeconds, sides[1].DurationSeconds):
		return fmt.Sprintf("the traces cover %s and %s, so compare rates rather than totals",
			units.FormatSeconds(sides[0].DurationSeconds), units.FormatSeconds(sides[1].DurationSeconds))
	}
	return ""
}

func listRunCaveats(sides [2]*summarizedRun) (caveats []string) {
	before, after := sides[0].Last, sides[1].Last
	if difference := describeProgramDifference(before, after); difference != "" {
		caveats = append(caveats, "The traces may be of different programs: "+difference+".")
	}
	if before.Source.Simulated != after.Source.Simulated {
		caveats = append(caveats, "One run is simulated, so its times are modelled and the other's are measured.")
	}
	if before.Source.Ruby != after.Source.Ruby {
		caveats = append(caveats, fmt.Sprintf("The Ruby version changed from %s to %s.", before.Source.Ruby, after.Source.Ruby))
	}
	if beforeHost, afterHost := before.Source.Host, after.Source.Host; beforeHost != afterHost && beforeHost != "" && afterHost != "" {
		caveats = append(caveats, "The runs were on different hosts, which affects times.")
	}
	if (before.Pauses == nil) != (after.Pauses == nil) {
		caveats = append(caveats, "Only one run measured pauses, which costs a few percent of CPU time.")
	}
	if reason := describeDifferentCoverage(sides); reason != "" {
		caveats = append(caveats, strings.ToUpper(reason[:1])+reason[1:]+".")
	}
	for index, side := range sides {
		if reason := DescribeMissingTotals(side.Run); reason != "" {
			caveats = append(caveats, "The "+[...]string{"earlier", "later"}[index]+" "+reason+".")
		}
		if reason := describeMissingPauses(side); reason != "" {
			caveats = append(caveats, "Pauses are missing: "+reason+".")
		}
		if side.RestartCount > 0 {
			caveats = append(caveats, fmt.Sprintf("The %s run followed %d Rubies in sequence, and its allocations, pauses and peak RSS are those of the last.",
				[...]string{"earlier", "later"}[index], side.RestartCount+1))
		}
	}
	return caveats
}

// describeProgramDifference returns evidence that before and after are different programs, or
// "". A trace stores no command line.
func describeProgramDifference(before, after *snapshot.Snapshot) string {
	// A change to a program does not multiply its code, and sampling errors are smaller too.
	const maxCodeRatio = 3
	_, beforeName, _ := strings.Cut(before.Source.Name, " (")
	_, afterName, _ := strings.Cut(after.Source.Name, " (")
	if before.Source.PID != 0 && after.Source.PID != 0 && beforeName != afterName {
		return fmt.Sprintf("they are of %s and %s", before.Source.Name, after.Source.Name)
	}
	beforeCount, afterCount := estimateISeqCount(before.Classes), estimateISeqCount(after.Classes)
	if low := min(beforeCount, afterCount); low > 0 && max(beforeCount, afterCount) > maxCodeRatio*low {
		return fmt.Sprintf("they had loaded about %s and %s methods and blocks", units.FormatCount(beforeCount), units.FormatCount(afterCount))
	}
	return ""
}

// estimateISeqCount returns 0 unless table counts at least half of the heap's pages.
func estimateISeqCount(table *snapshot.ClassTable) int64 {
	if table == nil || table.ReadPageCount == 0 || 2*table.ReadPageCount < table.PageCount {
		return 0
	}
	for _, row := range table.Rows {
		if row.Name == "(iseq)" {
			return row.Count * table.PageCount / table.ReadPageCount
		}
	}
	return 0
}

// DescribeMissingTotals returns the reason why the totals of run may be lower than
// those of the complete program, or "" if there is none.
func DescribeMissingTotals(run *analysis.Run) string {
	switch exit := run.Last.Exit; {
	case exit == nil:
		return ""
	case exit.Signal.Known && !exit.HasFinalTotals:
		return "process was killed by " + exit.FormatSignal()
	case exit.Code.Value != 0:
		return fmt.Sprintf("process failed with exit code %d", exit.Code.Value)
	}
	return ""
}

func haveDifferentDurations[T float64 | time.Duration](before, after T) bool {
	const maxRatio = 1.1
	return float64(max(before, after)) > maxRatio*float64(min(before, after))
}
