package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// This file contains the rules for measured pauses.

const (
	// longPauseTime is about the response time of a fast request.
	longPauseTime = 20 * time.Millisecond
	// maxUnprotectedScanTime is a generous cost of marking one WB-unprotected object. The
	// objects are not named as the cause of a pause that they cannot account for.
	maxUnprotectedScanTime = 500 * time.Nanosecond
)

// findRecord returns the record that includes collection gc of the last heap, or nil.
func (r *Run) findRecord(gc int64) *snapshot.Record {
	records := r.currentHeapRecords()
	i, _ := slices.BinarySearchFunc(records, gc, func(record snapshot.Record, gc int64) int { return cmp.Compare(record.GC, gc) })
	if i == len(records) || records[i].GC-records[i].CycleCount >= gc {
		return nil
	}
	return &records[i]
}

// computeMaxCPUTime returns p.CPUTime or, if that is unknown, an upper bound.
func (r *Run) computeMaxCPUTime(p *snapshot.Pause) time.Duration {
	return r.computeCPUTime(p, func(a, b float64) float64 { return a + b })
}

// estimateCPUTime returns p.CPUTime or, if that is unknown, a value that does not exceed the
// CPU time of one collection.
func (r *Run) estimateCPUTime(p *snapshot.Pause) time.Duration {
	return r.computeCPUTime(p, math.Max)
}

// computeCPUTime returns p.CPUTime or, if that is unknown, the combined GC times of p's
// collection and the adjacent ones, to which polling can attribute its time.
func (r *Run) computeCPUTime(p *snapshot.Pause, combine func(a, b float64) float64) time.Duration {
	if p.CPUTime != snapshot.UnknownCPUTime {
		return p.CPUTime
	}
	var seconds float64
	var previous *snapshot.Record
	for gc := p.GC - 1; gc <= p.GC+1; gc++ {
		record := r.findRecord(gc)
		if record == nil || !record.GCTime.Known {
			return p.Duration
		}
		if record != previous {
			seconds, previous = combine(seconds, record.GCTime.Value), record
		}
	}
	return min(p.Duration, snapshot.ConvertSeconds(seconds))
}

// selectLongPauses returns those of the longest pauses for which getTime is at least
// longPauseTime, by descending getTime.
func (r *Run) selectLongPauses(getTime func(*snapshot.Pause) time.Duration) []snapshot.Pause {
	if r.Last.Pauses == nil {
		return nil
	}
	pauses := slices.DeleteFunc(slices.Clone(r.Last.Pauses.Longest), func(p snapshot.Pause) bool { return getTime(&p) < longPauseTime })
	slices.SortStableFunc(pauses, func(a, b snapshot.Pause) int { return cmp.Compare(getTime(&b), getTime(&a)) })
	return pauses
}

// formatPauseCount describes count of the longest pauses. It is a lower bound if
// further long pauses are not listed.
func (r *Run) formatPauseCount(count int) string {
	if longest := r.Last.Pauses.Longest; len(longest) == snapshot.LongestPauseCount && longest[len(longest)-1].Duration >= longPauseTime {
		return "at least " + units.FormatQuantity(count, "pause")
	}
	return units.FormatQuantity(count, "pause")
}

// describePauseEvent returns a clause such as "GC 7 paused the program for 31 ms at
// 12:00:01.250".
func (r *Run) describePauseEvent(p *snapshot.Pause) string {
	subject := "the GC"
	if p.GC != 0 {
		subject = fmt.Sprintf("GC %d", p.GC)
	}
	text := subject + " paused the program for " + units.FormatDuration(p.Duration)
	if clockTime, ok := r.Last.Source.ComputeClockTime(p.Start.Seconds()); ok {
		text += " at " + clockTime.Local().Format("15:04:05.000")
	}
	return text
}

func checkPreemptedPauses(r *Run, _ *Summary) (message, evidence string) {
	// Most of the pause must be off the CPU, or the collector is its main cause.
	pauses := r.selectLongPauses(func(p *snapshot.Pause) time.Duration {
		if 2*r.computeMaxCPUTime(p) >= p.Duration {
			return 0
		}
		return p.Duration
	})
	if len(pauses) == 0 {
		return "", ""
	}
	cpuTime := units.FormatDuration(r.computeMaxCPUTime(&pauses[0]))
	if pauses[0].CPUTime == snapshot.UnknownCPUTime {
		cpuTime = "at most " + cpuTime
	}
	return "GC pauses are long because the collecting thread is off the CPU: it is preempted, throttled by a CPU limit, " +
			"waiting for the kernel, or stopped. That time is not the collector's own work, so check the host's load and " +
			"the container's CPU limit before any GC setting.",
		fmt.Sprintf("%s, and used %s of CPU time; %s of %d ms or more ran off the CPU for most of the time",
			r.describePauseEvent(&pauses[0]), cpuTime, r.formatPauseCount(len(pauses)), longPauseTime.Milliseconds())
}

// A pauseCause explains why the collector worked for long in one pause.
type pauseCause struct {
	// label completes "3 pauses by ...".
	label, explanation string
}

func checkLongPauses(r *Run, summary *Summary) (message, evidence string) {
	pauses := r.selectLongPauses(r.estimateCPUTime)
	if len(pauses) == 0 {
		return "", ""
	}
	var causes []pauseCause
	totals := map[string]snapshot.PauseTotals{}
	for i := range pauses {
		cause := r.findPauseCause(pauses[i])
		total, ok := totals[cause.label]
		if !ok {
			causes = append(causes, cause)
		}
		total.Add(pauses[i].GetTotals())
		totals[cause.label] = total
	}

	longest := &pauses[0]
	message, evidence = "The GC causes long pauses. "+causes[0].explanation, r.describePauseEvent(longest)
	// The cost of marking follows the live objects, so the remedy is to run fewer major GCs.
	if reason := r.findPauseReason(longest); reason.IsMajor() && reason&(explicitReasons|snapshot.ByStress|snapshot.MajorByForce) == 0 {
		message += " Major GCs run because " + r.explainMajors(summary, reason.MajorBy())
	}
	if longest.CPUTime == snapshot.UnknownCPUTime {
		evidence += ", which may include time off the CPU"
	} else if !r.Last.Source.Simulated {
		evidence += ", " + units.FormatDuration(longest.CPUTime) + " of it on the CPU"
	}
	if longest.Stack != nil && len(longest.Stack.Frames) > 0 {
		evidence += ", in " + strings.Join(longest.Stack.Frames[:min(len(longest.Stack.Frames), 2)], " from ")
	}
	var groups []string
	for _, cause := range causes {
		total := totals[cause.label]
		groups = append(groups, fmt.Sprintf("%s by %s, up to %s", r.formatPauseCount(int(total.Count)), cause.label, units.FormatDuration(total.Max)))
	}
	return message, fmt.Sprintf("%s; of %d ms or more: %s", evidence, longPauseTime.Milliseconds(), strings.Join(groups, "; "))
}

// findPauseRecord returns the record of p's collection. It is zero if that was merged with
// others or is missing.
func (r *Run) findPauseRecord(p *snapshot.Pause) snapshot.Record {
	if found := r.findRecord(p.GC); found != nil && found.CycleCount == 1 {
		return *found
	}
	return snapshot.Record{}
}

func (r *Run) findPauseReason(p *snapshot.Pause) snapshot.Reason {
	return cmp.Or(p.Reason, r.findPauseRecord(p).Reason)
}

func (r *Run) findPauseCause(p snapshot.Pause) pauseCause {
	record := r.findPauseRecord(&p)
	p.Reason = r.findPauseReason(&p)
	cpuTime, kind := r.computeMaxCPUTime(&p), p.Work.Kind()
	isStart := p.Work&snapshot.PauseStart != 0
	switch {
	case p.Reason&snapshot.Compact != 0 && p.Reason&explicitReasons != 0:
		method := "GC.compact"
		if r.Last.Source.Ruby >= firstRubyWithWarmup {
			method += " or Process.warmup"
		}
		return pauseCause{method, "The cause is compaction: " + method + " marks, moves and updates the whole heap in one pause. " +
			"Call it only where no request waits, such as before a fork."}
	case kind == snapshot.PauseKindCompact:
		return pauseCause{"compaction", "The cause is compaction, which moves objects and updates every reference without letting the program run. " +
			"GC.auto_compact = true makes each major GC compact."}
	case isStart && p.Reason&explicitReasons != 0:
		return pauseCause{"GC.start", "The cause is a forced GC: GC.start or rb_gc does in one pause what the collector would split into steps. " +
			formatNextStep(r.Last, "For all callers", gcProfileCommand)}
	case isStart && p.Reason&snapshot.ByStress != 0:
		return pauseCause{"GC.stress", "The cause is GC.stress, which runs a whole collection in each pause."}
	case p.Work&(snapshot.PauseStart|snapshot.PauseSweep) == snapshot.PauseSweep && p.Work&snapshot.PauseFinish == 0,
		p.Work&snapshot.PauseSweep != 0 && record.MarkTime.Known && 2*snapshot.ConvertSeconds(record.MarkTime.Value) < cpuTime &&
			p.CPUTime != snapshot.UnknownCPUTime:
		return pauseCause{"sweeping", "The cause is sweeping: one step goes on until it finds free slots, it frees each dead object's " +
			"memory, and an unfinished sweep ends at once when the next GC is due."}
	case p.Work&snapshot.PauseFinish != 0:
		return r.findMarkingCause(&p, &record, cpuTime)
	case isStart:
		return pauseCause{"the start of a major GC", "The cause is the start of a major GC, which clears every page's marks and scans the roots in one pause."}
	case kind == snapshot.PauseKindMark:
		return pauseCause{"incremental marking", "The cause is a step of incremental marking. A step is longer when few slots are free, " +
			"and it scans a large array or hash whole."}
	}
	return pauseCause{"unknown work", "What the collector did in the longest pause is unknown."}
}

// findMarkingCause explains a pause in which marking ended.
func (r *Run) findMarkingCause(p *snapshot.Pause, record *snapshot.Record, cpuTime time.Duration) pauseCause {
	isFinalMarking := p.Work&snapshot.PauseStart == 0
	unprotectedCount, oldCount := r.countUnprotectedObjects()
	// The pause's other objects are the young ones in a minor GC. In a major GC they may
	// be all the old ones.
	otherCount := oldCount.Value
	if record.MarkedSlots.Known && record.OldObjects.Known && !record.Reason.IsMajor() {
		otherCount = record.MarkedSlots.Value - record.OldObjects.Value - unprotectedCount
	}
	isUnprotectedCause := unprotectedCount >= max(minUnprotectedCount, otherCount) && 2*time.Duration(unprotectedCount)*maxUnprotectedScanTime >= cpuTime
	switch {
	case isUnprotectedCause && (isFinalMarking || p.Reason != 0 && !p.Reason.IsMajor()):
		return pauseCause{"WB-unprotected objects", fmt.Sprintf("The cause is %s WB-unprotected objects. They have no write barrier, so every minor GC "+
			"and each major GC's final marking scans them all in one pause. %s", units.FormatCount(unprotectedCount), formatNextStep(r.Last, "For their classes", objectsCommand))}
	case isFinalMarking:
		return pauseCause{"a major GC's final marking", "The cause is a major GC's final marking, which is not incremental. It rescans the roots and the " +
			"WB-unprotected objects, and marks all that is left if free slots run out or another GC is due."}
	case p.Reason.IsMajor():
		return pauseCause{"a non-incremental major GC", "The cause is a major GC that marked the whole heap in one pause, rather than in steps."}
	case p.Reason != 0:
		return pauseCause{"minor marking", "The cause is a minor GC's marking, which is never incremental. It visits the young objects that survive, " +
			"and all of each old object that has gained a reference to one."}
	}
	return pauseCause{"marking", "The cause is marking, which started and ended in one pause."}
}

// describeCyclePauses returns the next step or, if pauses were measured, the evidence
// about the pauses of collection gc, whose summed time is long.
func (r *Run) describeCyclePauses(gc int64) (advice, evidence string) {
	if r.Last.Pauses == nil {
		if r.Last.Source.Simulated {
			return "", ""
		}
		return " " + formatNextStep(r.Last, "To measure each pause", pausesCommand), ""
	}
	// Collection numbers are ambiguous if the run has several heaps.
	if cycle, ok := r.MapCyclePauses()[gc]; ok && r.RestartCount == 0 {
		return "", fmt.Sprintf("; it ran in %s, the longest %s", units.FormatQuantity(cycle.Count, "pause"), units.FormatDuration(cycle.Max))
	}
	return "", ""
}

// DescribePauseBound returns a sentence that limits the latency for which the GC can be
// responsible. It is "" unless a process's pauses were all measured, and none was long.
func DescribePauseBound(s *snapshot.Snapshot) string {
	pauses := SummarizePauses(s.Pauses, s.Time)
	if pauses == nil || s.Source.Simulated || pauses.Stats == nil || pauses.LostRecordCount > 0 || pauses.Stats.Max >= longPauseTime {
		return ""
	}
	if pauses.Stats.Count == 0 {
		return "No GC pause occurred in " + units.FormatDuration(pauses.MeasuredTime) + "."
	}
	return fmt.Sprintf("No GC pause was long: the longest in %s took %s.", units.FormatDuration(pauses.MeasuredTime), units.FormatDuration(pauses.Stats.Max))
}
