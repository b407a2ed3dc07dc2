package tune

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gcview/engine/snapshot"
)

// A fakeRunner runs a syntheticProgram in place of Ruby.
type fakeRunner struct {
	t *testing.T
	// adjust changes a run in ways that the model cannot predict.
	adjust   func(env Env, run *measurement)
	runCount int
	cache    map[string]measurement
}

func (f *fakeRunner) runOnce(_ context.Context, env Env) (*measurement, error) {
	key := env.SelectGCVariables().canonicalKey()
	if _, isCached := f.cache[key]; !isCached {
		p := serverProgram
		p.allocationCount = 400_000
		run := p.simulateRun(f.t, env.SelectGCVariables())
		r := mustNewRecording(f.t, run)
		work := measureWork(run.Records, r.RunMetrics, run.Last.Stat.Get("total_freed_objects").Value)
		r.GCTime, r.CPUTime, r.DurationSeconds = new(10*syntheticUnitCosts.estimateSeconds(work)), new(1.0), 1
		r.RSS = new(20<<20 + r.PeakPages<<16)
		f.cache[key] = measurement{Recording: r, work: work}
	}
	run := f.cache[key]
	run.Recording = new(*run.Recording)
	f.runCount++
	f.adjust(env, &run)
	return &run, nil
}

func tuneFakeProgram(t *testing.T, o Options, adjust func(Env, *measurement)) (*Result, *fakeRunner) {
	t.Helper()
	fake := &fakeRunner{t: t, adjust: adjust, cache: map[string]measurement{}}
	trial := Trial{RunCount: 3, OnRunStart: func(string) {}}
	o.Progress = ignoreProgress
	result, err := trial.tuneProgram(t.Context(), o, fake.runOnce)
	if err != nil {
		t.Fatal(err)
	}
	if result.RunCount != fake.runCount || result.RunCount > trial.MaxRunCount(o) {
		t.Errorf("RunCount = %d after %d runs, expected at most %d", result.RunCount, fake.runCount, trial.MaxRunCount(o))
	}
	return result, fake
}

func TestMaxRunCountIsAThirdOfTheGrid(t *testing.T) {
	for runCount := 3; runCount < 50; runCount++ {
		if got := (&Trial{RunCount: runCount}).MaxRunCount(Options{}); 3*got > len(buildSearchGrid("3.4"))*runCount {
			t.Errorf("MaxRunCount() = %d for RunCount %d", got, runCount)
		}
	}
}

func TestSearchCorrectsUnderpredictedMemory(t *testing.T) {
	t.Parallel()
	const maxRSS = 48 << 20
	result, fake := tuneFakeProgram(t, Options{MaxRSS: maxRSS}, func(_ Env, run *measurement) { run.RSS = new(*run.RSS + 3*max(0, run.PeakPages-130)<<16) })
	if result.Recommended == nil || !slices.ContainsFunc(result.Explored, func(c *Candidate) bool { return *c.Measured.RSS > maxRSS }) {
		t.Fatalf("expected a run above the cap and a recommendation, but the verdict is %q", result.Conclusion)
	}
	recommended, _ := fake.runOnce(t.Context(), result.Recommended)
	if float64(*recommended.RSS)*(1+minCommandRSSMargin) > maxRSS {
		t.Errorf("RSS = %d, expected a margin below %d", *recommended.RSS, maxRSS)
	}
	for _, setting := range buildSearchGrid("3.4")[:12] { // The other heaps exceed the cap.
		if run, _ := fake.runOnce(t.Context(), setting.env); *run.RSS <= maxRSS && *run.GCTime < *recommended.GCTime-0.05**result.Baseline.GCTime {
			t.Errorf("GC time = %g, but %g with %s", *recommended.GCTime, *run.GCTime, setting.name)
		}
	}
}

// The model predicts no gain from any heap size, and each level adds 10 MiB to a baseline of 100.
func TestLargerHeapsAreSelectedByMeasuredRSS(t *testing.T) {
	for name, c := range map[string]struct {
		realMiBPerLevel, firstUnfilledLevel, expectedLevel int
	}{
		"accurate model":     {10, math.MaxInt, 19},
		"RSS overpredicted":  {7, math.MaxInt, 27},
		"RSS underpredicted": {15, math.MaxInt, 12},
		"short load":         {10, 13, 12},
	} {
		state := &tuner{result: &Result{MaxRSS: 302 << 20}, minRSSMargin: minCommandRSSMargin, space: &searchSpace{}, costs: defaultUnitCosts}
		for level := range maxInitialSlotsLevel + 1 {
			size := 100 + 10*level
			state.space.points = append(state.space.points, Point{
				RelativeTime: 1, MemoryBytes: int64(size) << 20, levels: parameterLevels{initialSlots: int8(level)},
				simulation: simulationResult{peakPages: size, peakBytes: size << 20},
			})
		}
		measureLevel := func(level int) *sample {
			run := &measurement{Recording: &Recording{RSS: new(int64(100+c.realMiBPerLevel*level) << 20)}, hasUnfilledHeap: level >= c.firstUnfilledLevel}
			return &sample{pointIndex: level, runs: []*measurement{run}}
		}
		state.baseline = measureLevel(0)
		for index := state.findLargerHeap(); index >= 0 && len(state.samples) < maxHeadroomRuns; index = state.findLargerHeap() {
			state.samples = append(state.samples, measureLevel(index))
		}
		const resolution = 20 // Three bisections divide 19 levels into steps of two.
		expectedPages := 100 + 10*c.expectedLevel
		if pages, _ := state.computeHeapBounds(); pages > expectedPages || pages < expectedPages-resolution {
			t.Errorf("%s: the largest heap has %d pages after %d runs, expected nearly %d", name, pages, len(state.samples), expectedPages)
		}
	}
}

func TestVariablesWithoutEffectAreNotRecommended(t *testing.T) {
	// The malloc limit prevents no collection, but its run appears faster.
	newSample := func(env Env, seconds float64, gcCount int64) *sample {
		recording := &Recording{GCCount: gcCount, GCTime: &seconds, RSS: new(int64(1))}
		return &sample{env: env, runs: []*measurement{{Recording: recording, work: workCounts{workCycles: float64(gcCount)}}}}
	}
	slots := Env{envPrefix + "HEAP_INIT_SLOTS": "100000"}
	simple, noisy := newSample(slots, 0.5, 10), newSample(slots.With(candidateValues[mallocLimit][0]), 0.3, 10)
	state := &tuner{result: &Result{MaxRSS: 100}, costs: defaultUnitCosts, baseline: newSample(nil, 1, 40), samples: []*sample{noisy, simple}}
	if ranked := state.rankSamples(); !slices.Equal(ranked, []*sample{simple}) {
		t.Errorf("ranked %d settings with %v first, expected only %v", len(ranked), ranked[0].env, slots)
	}
}

func TestArenaLimitIsKeptOnlyIfItSavesMemory(t *testing.T) {
	t.Parallel()
	for _, arenaBytes := range []int64{0, 6 << 20} {
		result, _ := tuneFakeProgram(t, Options{MaxRSS: 42 << 20}, func(env Env, run *measurement) {
			if run.hasExtraArenas = true; env[ArenaMaxVariable] == "" {
				run.RSS = new(*run.RSS + arenaBytes)
			}
		})
		isTried := slices.ContainsFunc(result.Explored, func(c *Candidate) bool { return c.Env[ArenaMaxVariable] == "2" })
		if !isTried || result.Recommended == nil || (result.Recommended[ArenaMaxVariable] == "2") != (arenaBytes > 0) {
			t.Errorf("with arenas of %d bytes: tried = %t, recommended = %v", arenaBytes, isTried, result.Recommended)
		}
	}
}

func TestPauseGoalMinimizesTheP99(t *testing.T) {
	t.Parallel()
	result, _ := tuneFakeProgram(t, Options{MaxRSS: 60 << 20, Goal: GoalPause}, func(_ Env, run *measurement) {
		run.PauseP99, run.PauseMax = new(1/float64(run.PeakPages)), new(0.001*float64(run.PeakPages))
		run.GCTime = new(0.001 * float64(run.PeakPages)) // GC time rises, and must not prevent the recommendation.
	})
	if result.Recommended == nil || !strings.Contains(result.Conclusion, "reduced the p99 pause") || !strings.Contains(result.Conclusion, "The longest pause went from") {
		t.Errorf("verdict = %q", result.Conclusion)
	}
}

func TestUnsafeSettingsAreRejected(t *testing.T) {
	t.Parallel()
	settings := buildSearchGrid("3.4")[12].env
	for expected, adjust := range map[string]func(runIndex int, run *measurement){
		"":                 func(_ int, run *measurement) { run.RSS = new(int64(90 << 20)) },
		reasonNearMaxRSS:   func(runIndex int, run *measurement) { run.RSS = new(int64(80+5*runIndex) << 20) },
		reasonUnfilledHeap: func(_ int, run *measurement) { run.hasUnfilledHeap = true },
	} {
		runIndex := 0
		result, _ := tuneFakeProgram(t, Options{MaxRSS: 100 << 20, FixedSettings: settings}, func(env Env, run *measurement) {
			if len(env) > 0 {
				adjust(runIndex, run)
				runIndex++
			}
		})
		if reason := result.Candidates[0].RejectionReason; reason != expected || (result.Recommended != nil) != (expected == "") {
			t.Errorf("reason = %q and recommended = %v, expected %q", reason, result.Recommended, expected)
		}
	}
}

func TestWorkerThatNeverCollectsIsDetected(t *testing.T) {
	t.Parallel()
	// newRun returns a process that collects only if isCollecting is true.
	newRun := func(allocationCount int, isCollecting bool) *processRun {
		p := serverProgram
		p.allocationCount = 1
		first := p.simulateRun(t, nil).Last
		env := Env{}
		for pool := 0; !isCollecting && pool < snapshot.MaxPools; pool++ {
			env[fmt.Sprintf("%sHEAP_%d_INIT_SLOTS", envPrefix, pool)] = "200000"
		}
		p.allocationCount = allocationCount
		run := p.simulateRun(t, env)
		run.First = first
		return &processRun{Run: *run}
	}
	c := newClusterMonitor(nil, nil, nil)
	defer c.stopFollowers()
	c.addGCMetrics(newRun(100_000, true))
	if c.addGCMetrics(newRun(1000, false)); c.hasBusyWorkerBelow(1) {
		t.Error("an idle master counts as a busy worker")
	}
	if c.addGCMetrics(newRun(80_000, false)); !c.hasBusyWorkerBelow(1) {
		t.Error("a second worker without collections is not detected")
	}
}

func TestCostsAreScaledToTheReferenceLoad(t *testing.T) {
	run := measurement{Recording: &Recording{GCTime: new(2.0), CPUTime: new(10.0)}, work: workCounts{workCycles: 40}}
	if run.scaleCosts(0.5); *run.GCTime != 1 || *run.CPUTime != 5 || run.work[workCycles] != 20 || run.note == "" {
		t.Errorf("GCTime = %g, CPUTime = %g, work = %v, note = %q", *run.GCTime, *run.CPUTime, run.work, run.note)
	}
}

func TestPredictionMarginIsInvertible(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		baseline, limit := rapid.Int64Range(1<<20, 1<<36).Draw(t, "baseline"), rapid.Int64Range(1<<20, 1<<36).Draw(t, "limit")
		if bound := addPredictionMargin(subtractPredictionMargin(limit, baseline), baseline); bound > limit+2 || bound < limit-4 {
			t.Errorf("bound = %d, expected %d", bound, limit)
		}
	})
}

func TestPauseDistributionMatchesSortedPauses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var distribution pauseDistribution
		var durations []float64
		for range 2 {
			var recorder snapshot.PauseRecorder
			recorder.StartInterval(0, snapshot.PauseMethodWatchpoint)
			for i, microseconds := range rapid.SliceOfN(rapid.IntRange(100, 500_000), 1, 400).Draw(t, "durations") {
				recorder.Append(snapshot.Pause{Start: time.Duration(i) * time.Second, Duration: time.Duration(microseconds) * time.Microsecond})
				durations = append(durations, float64(microseconds)/1e6)
			}
			distribution.addLog(recorder.Log())
		}
		slices.Sort(durations)
		p99, longest := distribution.summarize()
		if expected := durations[len(durations)-1-len(durations)/100]; math.Abs(computeRelativeError(*p99, expected)) > 0.04 || math.Abs(*longest-slices.Max(durations)) > 1e-9 {
			t.Errorf("p99 = %g and longest = %g, expected %g and %g", *p99, *longest, expected, slices.Max(durations))
		}
	})
}

// On Ruby 3.1, a heap of 2 million slots fills the transient heap of 32 MiB.
func TestPredictedRSSIncludesTheTransientHeap(t *testing.T) {
	t.Parallel()
	p := serverProgram
	p.ruby, p.allocationCount = "3.1", 300_000
	run := p.simulateRun(t, nil)
	run.Last.Source.StartedAt = time.Unix(1, 0) // The process is still running.
	m := mustFitModel(t, run)
	predicted, _, err := m.Predict(t.Context(), Env{envPrefix + "HEAP_INIT_SLOTS": "2000000"})
	if err != nil {
		t.Fatal(err)
	}
	if beyondPages := *predicted.RSS - *m.RSS - (predicted.PeakPages-m.PeakPages)<<14; beyondPages < 32<<20 {
		t.Errorf("RSS beyond the pages grows by %d bytes, expected at least 32 MiB", beyondPages)
	}
}
