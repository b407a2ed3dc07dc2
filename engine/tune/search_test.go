package tune

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"gcview/engine/rubytest"

	"gcview/engine/snapshot"
)

func TestSearchOutperformsGridWithinMemoryLimit(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates millions of allocations")
	}
	p := serverProgram
	p.allocationCount = 600_000
	baseline := mustNewRecording(t, p.simulateRun(t, nil))
	// The cap allows a predicted RSS of 25% above the baseline.
	maxRSS := addPredictionMargin(*baseline.RSS*5/4, *baseline.RSS)
	result, err := Predict(t.Context(), baseline, Options{MaxRSS: maxRSS, Progress: ignoreProgress})
	if err != nil || result.Recommended == nil || len(result.EvaluatedPoints) != maxEvaluations {
		t.Fatalf("%+v, %v", result, err)
	}
	measureCost := func(env Env) (seconds float64, rss int64) {
		run := p.simulateRun(t, env)
		for _, r := range run.Records {
			seconds += r.GCTime.Value
		}
		return seconds, 20<<20 + mustNewRecording(t, run).PeakPages<<16
	}
	recommendedSeconds, rss := measureCost(result.Recommended)
	if rss > result.MaxRSS {
		t.Errorf("%v exceeds MaxRSS", result.Recommended)
	}
	for _, setting := range buildSettingsGrid(p.ruby) {
		if gridSeconds, rss := measureCost(setting.env); addPredictionMargin(rss, *baseline.RSS) <= result.MaxRSS && gridSeconds < 0.9*recommendedSeconds {
			t.Errorf("%v takes %g s, but %s only %g s", result.Recommended, recommendedSeconds, setting.name, gridSeconds)
		}
	}
	for name := range result.Recommended {
		if strings.Contains(name, "MALLOC") || strings.Contains(name, "HEAP_4") {
			t.Errorf("%s is recommended but has no effect on this program", name)
		}
	}
}

func TestRubyAcceptsEveryParameter(t *testing.T) {
	p := serverProgram
	p.allocationCount = 200_000
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		p.ruby = ruby.Version
		m := mustFitModel(t, p.simulateRun(t, nil))
		s := parameterLevels{initialSlots: 20}
		for k, candidates := range candidateValues {
			s[k] = int8(len(candidates))
		}
		env := m.buildEnv(s)
		// With -w, Ruby prints each variable that it reads, and reports ignored ones.
		cmd := ruby.Command(t.Context(), "-w", "-e", "")
		cmd.Env = env.FormatAssignments()
		out, err := cmd.CombinedOutput()
		for name := range maps.Keys(env) {
			if err != nil || !strings.Contains(string(out), name+"=") || strings.Contains(string(out), "ignored") {
				t.Fatalf("%s: %v\n%s", name, err, out)
			}
		}
	})
}

func TestRejectionReasonsForMeasurements(t *testing.T) {
	m := mustFitModel(t, serverProgram.simulateRun(t, nil))
	newSummary := func(rss int64, cpu float64, times ...float64) *RunSummary {
		var all []RunMetrics
		for _, time := range times {
			all = append(all, RunMetrics{GCTime: &time, RSS: &rss, CPUTime: &cpu})
		}
		return summarizeRuns(all)
	}
	for reason, measured := range map[string]*RunSummary{
		"":                            newSummary(120, 4.5, 0.5, 0.6, 0.7),
		"over the memory cap":         newSummary(126, 4.5, 0.5, 0.6, 0.7),
		"too close to the memory cap": newSummary(124, 4.5, 0.5, 0.6, 0.7),
		"too little gain":             newSummary(100, 5, 0.95, 0.95, 0.95),
		"the gain is within the spread of the runs": newSummary(100, 4.5, 0.3, 0.6, 0.95),
		"the program as a whole got slower":         newSummary(100, 6, 0.5, 0.6, 0.7),
	} {
		c := &Candidate{Env: Env{"A": "1"}, Measured: measured}
		result := Result{Baseline: newSummary(100, 5, 0.9, 1, 1.1), MaxRSS: 125, Candidates: []*Candidate{c}}
		c.RSSBound = addVariationMargin([]int64{*measured.RSS}, minCommandRSSMargin)
		c.RejectionReason = result.findRejectionReason(c, false)
		result.recommendFromMeasurements(m.Recording, m)
		if c.RejectionReason != reason || (result.Recommended != nil) != (reason == "") {
			t.Errorf("got %q and %v, expected %q", c.RejectionReason, result.Recommended, reason)
		}
	}
}

func TestFewLongCollectionsAreNotNegligible(t *testing.T) {
	for seconds, expected := range map[float64]string{0.002: "overhead is negligible", 0.8: "too few collections"} {
		var result Result
		result.explainNoRecommendation(&Recording{FirstGC: 1, GCCount: 2, GCTime: &seconds, DurationSeconds: 1}, nil)
		if !strings.Contains(result.Conclusion, expected) {
			t.Errorf("for %v s of GC in 1 s: %s", seconds, result.Conclusion)
		}
	}
}

func TestUnknownGCTimeIsNotReportedAsNegligible(t *testing.T) {
	t.Parallel()
	p := serverProgram
	p.allocationCount = 400_000
	run := p.simulateRun(t, nil)
	// The first two collections, during boot, are timed before the program sets
	// GC.measure_total_time to false.
	for i := 2; i < len(run.Records); i++ {
		run.Records[i].GCTime = snapshot.Optional[float64]{}
	}
	run.Last.Time = 1000
	result, err := Predict(t.Context(), mustNewRecording(t, run), Options{FixedSettings: buildSettingsGrid("3.4")[2].env, MaxRSS: 1 << 30, Progress: ignoreProgress})
	if err != nil {
		t.Fatal(err)
	}
	if result.Baseline.GCTime != nil || result.Recommended == nil || !strings.Contains(result.Conclusion, "GC time is unknown") {
		t.Errorf("GC time = %v and verdict = %q, expected a relative gain and no time", result.Baseline.GCTime, result.Conclusion)
	}
}

func TestLateRecordingGivesNoVerdictOnHeapGrowth(t *testing.T) {
	t.Parallel()
	p := serverProgram
	p.allocationCount = 600_000
	run := p.simulateRun(t, nil)
	predict := func(includesBoot bool, settings Env) *Result {
		recording, err := newRecording(run, includesBoot)
		if err != nil {
			t.Fatal(err)
		}
		result, err := Predict(t.Context(), recording, Options{FixedSettings: settings, MaxRSS: 1 << 30, Progress: ignoreProgress})
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
	ratios := newFreeRatioEnv(0.4, 0.6)
	if r := predict(true, ratios); r.Recommended == nil {
		t.Errorf("for a complete recording, verdict = %q, expected a recommendation", r.Conclusion)
	}
	run.Records = run.Records[2*startupCycleCount:]
	for _, includesBoot := range []bool{true, false} {
		r := predict(includesBoot, ratios)
		if c := r.Candidates[0]; r.Recommended != nil || c.Predicted.RSS != nil || c.RSSBound != 0 || c.RejectionReason != reasonUnpredictable || !strings.HasPrefix(r.Conclusion, "No verdict") {
			t.Errorf("verdict = %q and candidate = %+v, expected no verdict and no RSS", r.Conclusion, c)
		}
	}
	if c := predict(false, newFreeRatioEnv(0.2, 0.4)).Candidates[0]; c.Predicted.RSS == nil {
		t.Error("the default ratios have no predicted RSS")
	}
}

func TestLowMemoryLimitProducesMaxRSSAdvice(t *testing.T) {
	p := serverProgram
	p.allocationCount = 400_000
	result, err := Predict(t.Context(), mustNewRecording(t, p.simulateRun(t, nil)), Options{MaxRSS: 20 << 20, Progress: ignoreProgress})
	if err != nil || result.Recommended != nil || !strings.Contains(strings.Join(result.Advice, " "), "with --max-rss ") {
		t.Errorf("%+v, %v", result, err)
	}
}

// BenchmarkSearch fits a model to a program, searches 200 settings, and predicts
// the finalists with ranges.
func BenchmarkSearch(b *testing.B) {
	for _, millions := range []int{3, 30} {
		b.Run(fmt.Sprint(millions, "M_allocations"), func(b *testing.B) {
			p := serverProgram
			p.allocationCount, p.mallocBytes = millions*1e6, 20
			r := mustNewRecording(b, p.simulateRun(b, nil))
			for b.Loop() {
				result, err := Predict(b.Context(), r, Options{Progress: ignoreProgress})
				if err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(float64(len(result.EvaluatedPoints)), "settings")
			}
		})
	}
}
