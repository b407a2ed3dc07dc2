package tune

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"

	"gcview/engine/analysis"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

var studyFlag = flag.Bool("study", false, "measure how well real programs are predicted and tuned, which takes minutes")

// heldOutPrograms lists the programs that were not used to design the model.
var heldOutPrograms = []string{"routes", "yaml"}

// errorStats accumulates the relative errors of many predictions.
type errorStats struct {
	gcCountErrors, pageErrors, timeErrors, rssErrors []float64
	passCount                                        int
}

func (s *errorStats) add(predicted, actual RunMetrics) {
	count, pages := math.Abs(computeRelativeError(predicted.GCCount, actual.GCCount)), math.Abs(computeRelativeError(predicted.PeakPages, actual.PeakPages))
	s.gcCountErrors, s.pageErrors = append(s.gcCountErrors, count), append(s.pageErrors, pages)
	s.timeErrors = append(s.timeErrors, math.Abs(computeRelativeError(*predicted.GCTime, *actual.GCTime)))
	s.rssErrors = append(s.rssErrors, math.Abs(computeRelativeError(*predicted.RSS, *actual.RSS)))
	if count <= 0.1 && pages <= 0.1 {
		s.passCount++
	}
}

// String formats the median and 90th percentile of each error, and passCount.
func (s *errorStats) String() (row string) {
	for _, errors := range [][]float64{s.gcCountErrors, s.pageErrors, s.timeErrors, s.rssErrors} {
		median, _ := computeMedianAndRange(errors)
		row += fmt.Sprintf("%.1f / %.0f | ", 100*median, 100*errors[len(errors)*9/10])
	}
	return row + fmt.Sprintf("%d of %d", s.passCount, len(s.gcCountErrors))
}

// TestStudyAccuracy logs the accuracy of the model on short programs.
func TestStudyAccuracy(t *testing.T) {
	if !*studyFlag {
		t.Skip("needs -study")
	}
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		var all, heldOutStats, unchanged, perturbed errorStats
		for _, s := range listCorpusPrograms(t, ruby, "programs") {
			var programStats errorStats
			settings := buildSettingsGrid(ruby.Version)
			m, baseline := mustFitModel(t, s.recordRun(t, settings[0])), s.measureGroundTruth(t, settings[0])
			for _, setting := range settings[1:] {
				predicted, _, err := m.Predict(t.Context(), setting.env)
				if err != nil {
					t.Fatal(err)
				}
				// System load varies between runs, so times are normalized to the default settings.
				*predicted.GCTime *= *baseline.GCTime / *m.GCTime
				actual := s.measureGroundTruth(t, setting).RunMetrics
				all.add(predicted.RunMetrics, actual)
				programStats.add(predicted.RunMetrics, actual)
				unchanged.add(baseline.RunMetrics, actual)
				perturbed.add(s.measurePerturbedRun(t, setting), actual)
				if slices.Contains(heldOutPrograms, s.name) {
					heldOutStats.add(predicted.RunMetrics, actual)
				}
			}
			t.Logf("| %s | %v | trusted: %t", s.name, &programStats, m.ValidationWarnings() == nil)
		}
		t.Logf("| held out | %v |", &heldOutStats)
		t.Logf("| %s | %v |", ruby.Version, &all)
		t.Logf("| %s, nothing changes | %v |", ruby.Version, &unchanged)
		t.Logf("| %s, Ruby itself | %v |", ruby.Version, &perturbed)
		if all.passCount <= unchanged.passCount {
			t.Error("the model is no more accurate than predicting the baseline")
		}
	})
}

// TestStudyServers logs the accuracy for recordings that omit the first half of a
// run. The ground truth is one recording per setting.
func TestStudyServers(t *testing.T) {
	if !*studyFlag {
		t.Skip("needs -study")
	}
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		var all, unchanged errorStats
		for _, s := range listCorpusPrograms(t, ruby, "servers") {
			var programStats errorStats
			settings := buildSettingsGrid(ruby.Version)
			m := mustFitModel(t, selectSecondHalf(s.recordRun(t, settings[0])))
			for _, setting := range settings[1:] {
				predicted, _, err := m.Predict(t.Context(), setting.env)
				if err != nil {
					t.Fatal(err)
				}
				run := selectSecondHalf(s.recordRun(t, setting))
				_, actual := computeMetricsAfter(run.Records[0].GC-1, run.Records, run.Last)
				all.add(predicted.RunMetrics, actual)
				programStats.add(predicted.RunMetrics, actual)
				unchanged.add(m.RunMetrics, actual)
			}
			t.Logf("| %s | %v | trusted: %t", s.name, &programStats, m.ValidationWarnings() == nil)
		}
		t.Logf("| %s | %v |", ruby.Version, &all)
		t.Logf("| %s, nothing changes | %v |", ruby.Version, &unchanged)
		if all.passCount <= unchanged.passCount {
			t.Error("the model is no more accurate than predicting the baseline")
		}
	})
}

// selectSecondHalf drops the records from the first half of the run's allocations.
func selectSecondHalf(run *analysis.Run) *analysis.Run {
	half := run.Last.Stat.Get("total_allocated_objects").Value / 2
	first := slices.IndexFunc(run.Records, func(r snapshot.Record) bool {
		return hasSurvivorStats(r) && r.GenerationStats.TotalAllocated.Value >= half
	})
	return &analysis.Run{First: run.Last, Last: run.Last, Records: run.Records[first:]}
}
