package tune

import (
	"fmt"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// A candidate is recommended only if its savings reach all of these thresholds.
const (
	minRelativeGain = 0.10  // of the goal's metric
	minRunTimeGain  = 0.005 // of the run's duration
	minSavedSeconds = 0.010 // seconds
)

// The rejection reasons.
const (
	reasonExceedsMaxRSS    = "over the memory cap"
	reasonNearMaxRSS       = "too close to the memory cap"
	reasonUnfilledHeap     = "the load is too short to fill the heap"
	reasonSlowerProgram    = "the program as a whole got slower"
	reasonInsufficientGain = "too little gain"
	reasonWithinVariance   = "the gain is within the spread of the runs"
	reasonUnpredictable    = "its peak RSS cannot be predicted"
	reasonUnknownGCTime    = "GC time is unknown"
)

// isSignificantGain reports whether saved, in seconds of GC time, reaches all
// thresholds.
func isSignificantGain(saved, gcTime, runTime float64) bool {
	return saved >= max(minRelativeGain*gcTime, minRunTimeGain*runTime, minSavedSeconds)
}

// isSignificantRelativeGain reports whether saving the fraction gain of r.GCTime
// reaches all thresholds. If r.GCTime is nil, only minRelativeGain applies.
func (r *Recording) isSignificantRelativeGain(gain float64) bool {
	if r.GCTime == nil {
		return gain >= minRelativeGain
	}
	return isSignificantGain(gain**r.GCTime, *r.GCTime, r.DurationSeconds)
}

// isNegligibleGCTime reports whether even halving gcTime would not be a significant gain.
func isNegligibleGCTime(gcTime, runTime float64) bool {
	return !isSignificantGain(gcTime/2, gcTime, runTime)
}

func (r *Recording) hasNegligibleGCTime() bool {
	return r.GCTime != nil && isNegligibleGCTime(*r.GCTime, r.DurationSeconds)
}

// hasLowGCActivity reports whether a recording has too few collections for a model
// because the program rarely collects.
func (r *Recording) hasLowGCActivity() bool {
	if r.GCTime == nil {
		return r.FirstGC <= 1 && r.GCCount < minCycleCount
	}
	return r.FirstGC <= 1 && r.GCCount < maxBootCycles && isNegligibleGCTime(*r.GCTime, r.DurationSeconds)
}

// measurementAdvice is given with each result that has no real runs.
const measurementAdvice = "`gcview tune -- CMD` measures settings on the real program, and `gcview tune --load 'CMD' -- SERVER` on a server."

// recommendFromPredictions selects a candidate using only the model's predictions.
func (r *Result) recommendFromPredictions(recording *Recording, m *Model) {
	for _, c := range r.Candidates {
		if name := recording.findUnpredictableVariable(c.Env); name != "" {
			c.RejectionReason, c.Predicted.RSS, c.Predicted.Ranges.RSS = reasonUnpredictable, nil, nil
			r.Conclusion = fmt.Sprintf("No verdict: the model starts at GC %d, and %s also changes how the heap grew before that.", recording.findFirstDetailedGC(), name)
			r.Advice = []string{measurementAdvice + " Both take --set."}
			return
		}
	}
	if m != nil && !r.IsValidated {
		r.Conclusion = "No verdict: the model failed validation against the recording."
		r.Advice = []string{measurementAdvice}
		return
	}
	for _, c := range r.Candidates {
		if rss := c.Predicted.Ranges.RSS; rss != nil {
			c.RSSBound = addPredictionMargin(rss[1], *r.Baseline.RSS)
		}
		switch {
		case c.Point.MemoryBytes > r.MemoryLimit:
			c.RejectionReason = reasonExceedsMaxRSS
		case !recording.isSignificantRelativeGain(1 - c.Point.RelativeTime):
			c.RejectionReason = reasonInsufficientGain
		case c.RSSBound > r.MaxRSS:
			c.RejectionReason = reasonNearMaxRSS
		}
	}
	selected := r.findFastest("")
	if selected == nil {
		r.explainNoRecommendation(recording, m)
		return
	}
	r.Recommended = selected.Env
	r.Conclusion = fmt.Sprintf("Candidate %d is predicted to reduce GC time by %s.", slices.Index(r.Candidates, selected)+1, units.FormatPercent(1-selected.Point.RelativeTime))
	if selected.RSSBound > 0 {
		r.Conclusion += " With the prediction error added, its peak RSS is " + units.FormatBytes(selected.RSSBound) + "."
	}
	r.Conclusion += describeLongestPause(r.Baseline, selected.Predicted, "is predicted to go")
	r.Advice = []string{"This is a prediction. " + measurementAdvice}
	if recording.GCTime == nil {
		r.Conclusion += " The recorded GC time is unknown, so the saving in seconds is unknown too."
	}
}

// describeLongestPause returns a sentence with a leading space that compares the longest
// pause or else collection of two runs, or "" if neither is known.
func describeLongestPause(before, after *RunSummary, verb string) string {
	name, from, to := "pause", before.PauseMax, after.PauseMax
	if from == nil || to == nil {
		name, from, to = "collection", before.LongestGC, after.LongestGC
	}
	if from == nil || to == nil {
		return ""
	}
	return fmt.Sprintf(" The longest %s %s from %s to %s.", name, verb, units.FormatSeconds(*from), units.FormatSeconds(*to))
}

// findRejectionReason returns the reason to reject the measured candidate c, or "".
// hasLessWork is true if the GC counters of all its runs show a significant gain.
func (r *Result) findRejectionReason(c *Candidate, hasLessWork bool) string {
	base, run := r.Baseline, c.Measured
	before, beforeRange := r.Goal.selectMetric(base)
	after, afterRange := r.Goal.selectMetric(run)
	minimizesGCTime := r.Goal != GoalPause
	switch {
	case run.Ranges.RSS[1] > r.MaxRSS:
		return reasonExceedsMaxRSS
	case c.RSSBound > r.MaxRSS:
		return reasonNearMaxRSS
	case before == nil || after == nil:
		return reasonUnknownGCTime
	case *after > (1-minRelativeGain)**before, *before == 0, minimizesGCTime && !isSignificantGain(*before-*after, *before, *base.CPUTime):
		return reasonInsufficientGain
	case afterRange[1] >= beforeRange[0] && *before-*after <= max(computeRangeWidth(beforeRange), computeRangeWidth(afterRange)) && (!minimizesGCTime || !hasLessWork):
		return reasonWithinVariance
	case minimizesGCTime && run.Ranges.CPUTime[0] > base.Ranges.CPUTime[1]:
		return reasonSlowerProgram
	default:
		return ""
	}
}

// recommendFromMeasurements selects a candidate using the measurements of real
// runs.
func (r *Result) recommendFromMeasurements(recording *Recording, m *Model) {
	base, selected := r.Baseline, r.findFastest("")
	if selected == nil {
		r.explainNoRecommendation(recording, m)
		return
	}
	run := selected.Measured
	r.Recommended = selected.Env
	r.Conclusion = fmt.Sprintf("Candidate %d reduced %s", slices.Index(r.Candidates, selected)+1, r.Goal.FormatMetricName())
	if r.Goal == GoalPause {
		r.Conclusion += fmt.Sprintf(" from %s to %s,", units.FormatSeconds(*base.PauseP99), units.FormatSeconds(*run.PauseP99))
	} else {
		saved := *base.GCTime - *run.GCTime
		r.Conclusion += fmt.Sprintf(" by %s, which is %s of the program's CPU time,", units.FormatPercent(saved / *base.GCTime), units.FormatPercent(saved / *base.CPUTime))
	}
	r.Conclusion += fmt.Sprintf(" and changed peak RSS from %s to %s.", units.FormatBytes(*base.RSS), units.FormatBytes(*run.RSS))
	if r.Goal == GoalPause && base.GCTime != nil && run.GCTime != nil {
		r.Conclusion += fmt.Sprintf(" GC time went from %s to %s.", units.FormatSeconds(*base.GCTime), units.FormatSeconds(*run.GCTime))
	}
	if base.PSS != nil && run.PSS != nil {
		r.Conclusion += fmt.Sprintf(" Total PSS went from %s to %s.", units.FormatBytes(*base.PSS), units.FormatBytes(*run.PSS))
	}
	r.Conclusion += describeLongestPause(base, run, "went")
}

// hasRejection reports whether any candidate was rejected for reason.
func (r *Result) hasRejection(reason string) bool {
	return slices.ContainsFunc(r.Candidates, func(c *Candidate) bool { return c.RejectionReason == reason })
}

func computeRangeWidth(bounds *[2]float64) float64 { return bounds[1] - bounds[0] }

// findFastest returns the fastest candidate whose RejectionReason equals reason. A
// candidate that uses more memory must save a further variablePenalty of the baseline's time.
func (r *Result) findFastest(reason string) (selected *Candidate) {
	for _, c := range r.Candidates {
		if c.RejectionReason == reason && (selected == nil || c.Point.RelativeTime < selected.Point.RelativeTime-variablePenalty) {
			selected = c
		}
	}
	return selected
}

// explainNoRecommendation sets Conclusion and Advice for a result without a
// recommendation.
func (r *Result) explainNoRecommendation(recording *Recording, m *Model) {
	switch {
	case recording.validate() != nil && !recording.hasLowGCActivity():
		r.Conclusion = "No recommendation: the recording has too few collections."
		r.Advice = []string{"Record for longer, while the program is under load."}
		if r.RunCount > 0 {
			r.Advice = []string{"Give the command more work, or the server a longer load."}
		}
		return
	case m == nil || r.Goal != GoalPause && m.hasNegligibleGCTime():
		r.Conclusion = "Tuning will not help: the GC overhead is negligible (" + units.FormatQuantity(recording.GCCount, "collection")
		if recording.GCTime != nil {
			r.Conclusion += ", " + units.FormatSeconds(*recording.GCTime)
		}
		r.Conclusion += " in " + units.FormatSeconds(recording.DurationSeconds)
		if recording.CPUTime != nil {
			r.Conclusion += " of CPU time"
		}
		r.Conclusion += ")."
		r.Advice = []string{"`gcview profile -- CMD` shows where the program spends its time."}
		return
	case r.hasRejection(reasonUnknownGCTime):
		r.Conclusion = "No recommendation: the GC time of the runs is unknown."
		r.Advice = []string{"The program must leave GC.measure_total_time (from Ruby 3.1) or GC::Profiler enabled."}
		return
	case r.EvaluatedPoints == nil:
		r.Conclusion = "These settings are not recommended: " + r.Candidates[0].RejectionReason + "."
		r.Advice = []string{"Without --set, tune searches for better ones."}
		return
	}
	if r.RunCount > 0 {
		r.Conclusion = fmt.Sprintf("No recommendation: of %s measured, none reduced %s significantly within the memory cap.",
			units.FormatQuantity(len(r.Explored), "setting"), r.Goal.FormatMetricName())
	} else {
		r.Conclusion = "No recommendation: no setting is predicted to reduce GC time significantly and to fit the memory cap with the prediction error added."
		r.Advice = append(r.Advice, measurementAdvice)
	}
	if r.hasRejection(reasonWithinVariance) {
		r.Advice = append(r.Advice, "Less load on the machine or a longer run would reduce the variance between runs, and might show a gain.")
	}
	if requested := m.computeCycleFraction(snapshot.ByMethod | snapshot.ByCAPI); requested >= 0.1 {
		r.Advice = append(r.Advice, fmt.Sprintf("The program explicitly triggers %s of the collections, which no setting prevents. "+
			"`gcview profile -e gc -- CMD` finds the calls to GC.start.", units.FormatPercent(requested)))
	}
	if best := findBestPoint(r.EvaluatedPoints, 2*r.MemoryLimit); r.IsValidated && r.Goal != GoalPause && r.MaxRSS > 0 && best.RelativeTime < 1-2*minRelativeGain {
		if limit := addPredictionMargin(best.MemoryBytes, *recording.RSS); limit > r.MaxRSS {
			r.Advice = append(r.Advice, fmt.Sprintf("More memory would help: with --max-rss %dm, GC time is predicted to fall by %s.",
				limit>>20+1, units.FormatPercent(1-best.RelativeTime)))
		}
	}
	r.Advice = append(r.Advice, "Allocating fewer objects would help. `gcview profile -e alloc -- CMD` shows the allocation sites.")
}

// formatAsSentence capitalizes the error message text and appends a period.
func formatAsSentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }
