package analysis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gcview/engine/collector"
	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// This file contains the rules for GC frequency and GC time.

const explicitReasons = snapshot.ByMethod | snapshot.ByCAPI

func checkGCSwitches(r *Run, _ *Summary) (message, evidence string) {
	switch location := fmt.Sprintf("at GC %d", r.Last.Cycle); {
	case r.Last.Switches&snapshot.SwitchDisabled != 0:
		return "GC is disabled, so no garbage is freed until GC.enable or GC.start is called.", "GC.disable was in force " + location
	case r.Last.Switches&snapshot.SwitchStress != 0:
		return "GC.stress is on, so every allocation triggers a GC.", "GC.stress was true " + location
	case r.Last.Switches&snapshot.SwitchMajorsOff != 0:
		evidence = "GC.config had rgengc_allow_full_mark: false " + location
		if cause := r.Last.NeedMajor.MajorBy(); cause != "" {
			evidence += ", and a major GC was pending (" + cause + ")"
		}
		return "Automatic major GCs are off. Old garbage stays until the program calls GC.start, and no object " +
			"is promoted, so every minor GC marks all the live objects that are not old yet.", evidence
	}
	return "", ""
}

// hasStress reports whether GC.stress triggers the GCs, so that no setting has an effect.
func (r *Run) hasStress() bool { return (r.First.Switches|r.Last.Switches)&snapshot.SwitchStress != 0 }

// getExplicitTimeFraction returns the fraction of the recorded GC time spent in
// explicitly requested GCs.
func (r *Run) getExplicitTimeFraction() snapshot.Optional[float64] {
	var explicitTime, totalTime float64
	for _, record := range r.observedRecords() {
		if totalTime += record.GCTime.Value; record.Reason&explicitReasons != 0 {
			explicitTime += record.GCTime.Value
		}
	}
	return computeRatio(snapshot.Known(explicitTime), snapshot.Known(totalTime))
}

func checkGCOverhead(r *Run, s *Summary) (message, evidence string) {
	count := r.Last.CompletedGCCount() - r.First.CompletedGCCount()
	if s.GCTimeFraction.Value < highGCTimeFraction || count < minCycleCount {
		return "", ""
	}
	message = "GC overhead is high."
	switch explicit := r.getExplicitTimeFraction(); {
	case r.hasStress():
		message += " GC.stress causes it."
	case explicit.Value > 0.5:
		message += " Most of it is in GCs that the program requests. " + formatNextStep(r.Last, "For the callers", gcProfileCommand)
	case explicit.Known:
		message += " Allocation triggers these GCs. " + formatNextStep(r.Last, "For the allocation sites", allocProfileCommand) +
			" " + formatTuneStep(r.Last, "RUBY_GC_* settings would help")
	}
	return message, fmt.Sprintf("%s of CPU time in %s, %s, over %s", units.FormatSeconds(s.GCTime.Value), units.FormatSeconds(s.DurationSeconds),
		units.FormatPercent(s.GCTimeFraction.Value), units.FormatQuantity(count, "GC"))
}

func (s *Summary) countExplicitGCs() int64 {
	return s.GCBy.Get("method").Value + s.GCBy.Get("capi").Value
}

func checkExplicitGC(r *Run, s *Summary) (message, evidence string) {
	fraction, description := s.computeCycleFraction(s.countExplicitGCs())
	if fraction < highExplicitGCFraction {
		return "", ""
	}
	var majorCount int64
	for i := range r.Records {
		if reason := r.Records[i].Reason; reason&explicitReasons != 0 && reason.IsMajor() {
			majorCount++
		}
	}
	return "The program triggers GCs explicitly. " + formatNextStep(r.Last, "To see what calls GC.start, GC.compact or rb_gc", gcProfileCommand),
		fmt.Sprintf("%s were explicit, %s of them major", description, units.FormatCount(majorCount))
}

// explainMajors returns the clause that completes "Major GCs run because", with its remedy.
// cause is a :major_by value other than force, which [checkExplicitGC] reports.
func (r *Run) explainMajors(s *Summary, cause string) string {
	// A heap that malloc collects before it is full never grows, so it keeps requesting major
	// GCs by nofree. Removing either cause of majors then only exposes the other.
	knownCount := s.MinorCount + s.MajorCount - s.GCBy.Get(UnknownCause).Value
	if mallocCount := s.GCBy.Get("malloc").Value; mallocCount > 0 && float64(mallocCount) >= highMallocGCFraction*float64(knownCount) && (cause == "nofree" || cause == "oldmalloc") {
		return "the program keeps reaching Ruby's malloc limits, through large strings, arrays and hashes or a C extension. A higher RUBY_GC_MALLOC_LIMIT " +
			"and RUBY_GC_OLDMALLOC_LIMIT, each with its _MAX, make them less frequent, at a cost in memory. " +
			formatNextStep(r.Last, "For the code that triggers them", gcProfileCommand)
	}
	switch cause {
	case "nofree":
		policy, _ := collector.LookupPolicy(r.Last.Source.Ruby) // An unknown version yields the default policy.
		variable := policy.InitSlotsVariable(0)
		if variable != policy.InitSlotsVariable(1) {
			variable = "RUBY_GC_HEAP_n_INIT_SLOTS"
		}
		return "minor GCs free too few slots. " + formatTuneStep(r.Last, "a larger heap ("+variable+") would help")
	case "oldgen":
		return "the old generation keeps reaching old_objects_limit. A higher RUBY_GC_HEAP_OLDOBJECT_LIMIT_FACTOR " +
			"makes them less frequent, at a cost in memory."
	case "shady":
		return "old objects keep gaining references to WB-unprotected objects. A higher " +
			"RUBY_GC_HEAP_OLDOBJECT_LIMIT_FACTOR makes them less frequent, at a cost in memory."
	default:
		return "malloc'd memory keeps reaching the oldmalloc limit. A higher RUBY_GC_OLDMALLOC_LIMIT and " +
			"RUBY_GC_OLDMALLOC_LIMIT_MAX make them less frequent, at a cost in memory."
	}
}

func checkMajorFrequency(r *Run, s *Summary) (message, evidence string) {
	// An explicit GC inherits the :major_by of any pending request, so explicit GCs are
	// identified by :gc_by.
	var causes snapshot.Values
	var count int64
	for i := range r.Records {
		if reason := r.Records[i].Reason; reason.IsMajor() && reason&explicitReasons == 0 && reason.MajorBy() != "force" {
			causes, count = addCount(causes, reason.MajorBy(), 1), count+1
		}
	}
	if count == 0 || r.hasStress() {
		return "", ""
	}
	if count == s.MajorCount-s.MajorBy.Get(UnknownCause).Value {
		count = s.MajorCount // No explicit major GC was recorded, so the merged major GCs count as automatic.
	}
	fraction, description := s.computeCycleFraction(count)
	if fraction < highMajorFraction {
		return "", ""
	}
	cause := slices.MaxFunc(causes, func(a, b snapshot.Value) int { return cmp.Compare(a.Count, b.Count) })
	return "Major GCs are frequent, because " + r.explainMajors(s, cause.Name),
		fmt.Sprintf("%s were automatic major GCs, %s of them by %s", description, units.FormatCount(cause.Count), cause.Name)
}

func checkMallocPressure(r *Run, s *Summary) (message, evidence string) {
	fraction, description := s.computeCycleFraction(s.GCBy.Get("malloc").Value)
	if fraction < highMallocGCFraction || r.hasStress() {
		return "", ""
	}
	evidence = description + " were triggered by malloc"
	if limit := r.Last.Stat.Get("malloc_increase_bytes_limit"); limit.Known {
		evidence += ", whose limit is " + units.FormatBytes(limit.Value)
	}
	message = "Malloc pressure triggers most GCs, so more heap slots would not help. The memory is allocated for " +
		"large strings, arrays and hashes, or by C extensions"
	if s.GCTimeFraction.Known && s.GCTimeFraction.Value < lowGCOverhead {
		return message + ". GC overhead is low all the same.", evidence
	}
	return message + ". A higher RUBY_GC_MALLOC_LIMIT and RUBY_GC_MALLOC_LIMIT_MAX make these GCs less frequent, at a cost in memory. " +
		formatNextStep(r.Last, "For the code that triggers them", gcProfileCommand), evidence
}

// checkLongGC must not report a cycle's total time as a pause: incremental marking
// and lazy sweeping split a cycle into many pauses.
func checkLongGC(r *Run, _ *Summary) (message, evidence string) {
	t := ComputePercentiles(r.Records)
	if t.Max < longGCSeconds {
		return "", ""
	}
	longest := &r.Records[slices.IndexFunc(r.Records, func(r snapshot.Record) bool { return MeanCycleTime(&r).Value == t.Max })]
	evidence = fmt.Sprintf("GC %d used %s of CPU time in total", t.MaxGC, units.FormatSeconds(t.Max))
	if longest.CycleCount > 1 {
		evidence = fmt.Sprintf("the %d GCs up to GC %d used %s of CPU time on average", longest.CycleCount, t.MaxGC, units.FormatSeconds(t.Max))
	}
	evidence += "; the median is " + units.FormatSeconds(t.P50)
	message = "A GC cycle uses a lot of CPU time. This is the sum of its marking and sweeping steps, not the " +
		"length of a GC pause, which can be far shorter."

	sweep := computeRatio(longest.SweepTime, longest.GCTime)
	if sweep.Known {
		evidence += "; sweeping was " + units.FormatPercent(sweep.Value) + " of it"
	}
	switch {
	case longest.MovedObjects.Value > 0 || longest.Reason&snapshot.Compact != 0:
		message += " The cycle included compaction."
	case !sweep.Known:
	case sweep.Value <= 0.5:
		message += " Most of it is marking, whose cost is proportional to the live objects that it visits."
	case longest.RemovingObjects.Known && longest.RemovingObjects.Value < longest.MarkedSlots.Value:
		message += " Most of it is sweeping, which visits every heap page."
	default:
		message += " Most of it is sweeping the objects that died. " + formatNextStep(r.Last, "For their allocation sites", allocProfileCommand)
	}
	advice, pauseEvidence := r.describeCyclePauses(longest.GC)
	return message + advice, evidence + pauseEvidence
}

// computeMaxEarlierPromotions returns an upper bound on the run's promotions of objects
// that predate it. Those were young at its start, and a survivor is promoted by its
// third collection.
func (r *Run) computeMaxEarlierPromotions() float64 {
	const promotionAge = 3 // RVALUE_OLD_AGE
	old := r.First.Stat.Get("old_objects").Value
	youngCount := max(0, r.First.Stat.Get("heap_live_slots").Value-old)
	var promotedCount, cycleCount int64
	for _, record := range r.observedRecords() {
		if r.DroppedCount > 0 || !record.OldObjects.Known {
			break
		}
		promotedCount, old = promotedCount+max(0, record.OldObjects.Value-old), record.OldObjects.Value
		// The first collection may have been marking when the objects were allocated.
		if cycleCount += record.CycleCount; cycleCount > promotionAge {
			return float64(min(youngCount, promotedCount))
		}
	}
	return float64(youngCount)
}

func checkPromotionRate(r *Run, s *Summary) (message, evidence string) {
	// The two counts are not read at the same instant, so the first can exceed the second.
	count := min(s.PromotionCount.Value-r.computeMaxEarlierPromotions(), s.AllocationCount.Value)
	fraction := computeRatio(snapshot.Known(count), s.AllocationCount)
	if fraction.Value < highPromotionFraction || s.MinorCount+s.MajorCount < minCycleCount {
		return "", ""
	}
	message = "The promotion rate is high: many objects reach the old generation, which only a major GC frees."
	evidence = fmt.Sprintf("at least %s of %s new objects were promoted, %s", units.FormatCount(int64(count)),
		units.FormatCount(int64(s.AllocationCount.Value)), units.FormatPercent(fraction.Value))
	if freed := r.countFreedOldObjects(); float64(freed) >= s.PromotionCount.Value/2 && s.countExplicitGCs() < (s.MinorCount+s.MajorCount)/2 {
		message += " Most of them are temporary. " + formatTuneStep(r.Last, "fewer GCs would let them die young")
		evidence += ", and major GCs freed at least " + units.FormatQuantity(freed, "old object")
	}
	return message + r.describePromotedClasses(), evidence
}

// countFreedOldObjects returns the sum of the decreases of old_objects, which is a
// lower bound on the number of freed old objects.
func (r *Run) countFreedOldObjects() (freed int64) {
	var previous int64
	for _, record := range r.observedRecords() {
		if old := record.OldObjects; old.Known {
			freed, previous = freed+max(0, previous-old.Value), old.Value
		}
	}
	return freed
}

// countUnprotectedObjects returns the number of WB-unprotected objects that survived
// the last collection, or 0 if it is unknown, and the number of old objects.
func (r *Run) countUnprotectedObjects() (unprotectedCount int64, old snapshot.Optional[int64]) {
	// From Ruby 3.3, remembered_wb_unprotected_objects omits nearly all WB-unprotected
	// objects.
	count := cmp.Or(r.Last.Profile.Get(snapshot.UnprotectedCountKey), r.Last.Stat.Get("remembered_wb_unprotected_objects"))
	old = r.Last.Stat.Get("old_objects")
	// Major marking recounts old_objects from zero.
	if records := r.currentHeapRecords(); r.Last.Phase.State() == "marking" && len(records) > 0 {
		old.Value = max(old.Value, records[len(records)-1].OldObjects.Value)
	}
	return count.Value, old
}

func checkShadyObjects(r *Run, _ *Summary) (message, evidence string) {
	count, old := r.countUnprotectedObjects()
	if count < minUnprotectedCount || !old.Known || float64(count) < highShadyFraction*float64(old.Value) {
		return "", ""
	}
	message = "Many long-lived objects are WB-unprotected: they have no write barrier, so they never become old " +
		"and every minor GC marks them. "
	evidence = fmt.Sprintf("%s WB-unprotected objects survived the last GC, beside %s old objects", units.FormatCount(count), units.FormatCount(old.Value))
	for _, value := range r.Last.Profile {
		if name, ok := strings.CutPrefix(value.Name, snapshot.UnprotectedTypePrefix); ok {
			return message + "Most have the C type " + name + ".", evidence
		}
	}
	return message + formatNextStep(r.Last, "For their classes", objectsCommand), evidence
}
