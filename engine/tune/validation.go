package tune

import (
	"fmt"
	"math"

	"gcview/engine/collector"
	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// A replay is inaccurate if its GC count or peak page count differs from the
// recording by more than the fraction replayTolerance, and by more than 2. Real
// runs vary by up to 10%.
const replayTolerance = 0.15

// SummarizeReplay returns the model's results under the recorded settings, without
// bias correction.
func (m *Model) SummarizeReplay() *RunSummary {
	var runs []RunMetrics
	for _, f := range m.fits {
		runs = append(runs, m.scaleMetrics(float64(f.replay.gcCount), float64(f.replay.majorCount), float64(f.replay.peakPages)))
	}
	return summarizeRuns(runs)
}

// ValidationWarnings describes the replay's deviation from the recording and its
// possible causes. It returns nil if the model is valid.
func (m *Model) ValidationWarnings() (warnings []string) {
	replay := m.SummarizeReplay()
	exceedsTolerance := func(predicted, actual int64) bool {
		return math.Abs(float64(predicted-actual)) > max(2, replayTolerance*float64(actual))
	}
	isInaccurate := exceedsTolerance(replay.GCCount, m.GCCount) || exceedsTolerance(replay.PeakPages, m.modelledMetrics.PeakPages)
	if isInaccurate {
		warnings = append(warnings, fmt.Sprintf("Simulating the recorded settings gave %s and %s, but the recorded run had %s and %s.",
			units.FormatQuantity(replay.GCCount, "collection"), units.FormatQuantity(replay.PeakPages, "page"),
			units.FormatCount(m.GCCount), units.FormatCount(m.modelledMetrics.PeakPages)))
	}
	switch {
	case m.switches&(snapshot.SwitchDisabled|snapshot.SwitchStress) != 0:
		return append(warnings, "The program uses GC.disable or GC.stress, which the model does not simulate.")
	case m.switches&snapshot.SwitchMajorsOff != 0:
		return append(warnings, "The program disables major GCs with GC.config(rgengc_allow_full_mark: false), which the model does not simulate.")
	case m.settingsUnknown:
		return append(warnings, "The RUBY_GC_* variables of the process could not be read, so the model assumes the defaults.")
	}
	if !isInaccurate {
		return nil
	}

	detailedCount := 0
	for _, r := range m.records {
		if hasSurvivorStats(r) {
			detailedCount++
		}
	}
	warnIf := func(applies bool, format string, args ...any) {
		if applies {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	byMalloc := m.computeCycleFraction(snapshot.ByMalloc)
	warnIf(2*int64(detailedCount) < m.modelledMetrics.GCCount, "Collections were more frequent than the sampling rate: only %d of %d have survivor statistics.", detailedCount, m.modelledMetrics.GCCount)
	warnIf(!m.isComplete, "The model starts at GC %d, and the heap size depends on earlier allocations that were not recorded.", m.records[0].GC)
	warnIf(m.hasCompacted, "The program compacts its heap, and the model does not know which objects are pinned.")
	warnIf(byMalloc >= 0.25, "malloc triggers %s of the collections, and the malloc rate is estimated from samples.", units.FormatPercent(byMalloc))
	warnIf(m.policy.HasTrait(collector.PromotesChildren), "Ruby %s promotes every object that an old object references, and a recording contains no references.", m.RubyVersion)
	warnIf(len(warnings) == 1, "Either the heap size is near a growth threshold, where a small model error changes the result, "+
		"or the program has behaviour that is not recorded, such as temporarily disabling GC or running Ractors.")
	warnIf(m.settingsMayBeLost, "The trace lists no RUBY_GC_* variables, and the gcview that recorded it lost them if the process had set its title.")
	return warnings
}

// computeCycleFraction returns the fraction of records whose reason includes any of
// flags.
func (m *Model) computeCycleFraction(flags snapshot.Reason) float64 {
	n := 0
	for _, r := range m.records {
		if r.Reason&flags != 0 {
			n++
		}
	}
	return float64(n) / float64(len(m.records))
}
