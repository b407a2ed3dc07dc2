package tune

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"gcview/engine/subprocess"
)

// finalistCount is the number of explored settings that are compared with the baseline.
const finalistCount = 2

// A Trial tunes a command by running it.
type Trial struct {
	Command []string
	// If LoadCommand, a shell command, is not empty, Command is a server, and is measured
	// while LoadCommand runs. ReadyURL is "" or has passed [ValidateReadyURL].
	LoadCommand, ReadyURL string
	// Output receives the commands' stdout and stderr. They have no stdin.
	Output *os.File
	// RunCount is the number of runs of the baseline and of each finalist. Timeout limits
	// one run or, for a server, its startup and the load separately.
	RunCount int
	Timeout  time.Duration
	// OnRunStart is called with a description of each run as it starts.
	OnRunStart func(run string)
}

// computeMaxExplorationRuns returns the maximum number of settings that are run once. It
// keeps MaxRunCount within a third of the runs of a grid of 30 settings.
func (t *Trial) computeMaxExplorationRuns() int { return min(5*t.RunCount, 20) - 1 }

// MaxRunCount returns the maximum number of times that [Trial.Run] runs the
// command.
func (t *Trial) MaxRunCount(o Options) int {
	const recording, baseline, rerun = 1, 1, 2
	if len(o.FixedSettings) > 0 {
		return recording + (baseline+1+rerun)*t.RunCount
	}
	return recording + t.computeMaxExplorationRuns() + (baseline+finalistCount+rerun)*t.RunCount
}

// Run records the command, explores settings, and measures the best ones against the
// baseline. It stops at the first run that fails.
func (t *Trial) Run(ctx context.Context, o Options) (_ *Result, err error) {
	profiler, err := subprocess.NewScript("profiler", []byte(profilerScript))
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, profiler.Remove()) }()
	r := &runner{Trial: t, measuresPauses: o.Goal == GoalPause, profiler: profiler}
	return t.tuneProgram(ctx, o, r.runOnce)
}

// A tuner is the state of one call of [Trial.Run].
type tuner struct {
	*Trial
	options    Options
	runProgram runFunc
	// minRSSMargin is the minimum margin below the cap, as a fraction of peak RSS.
	minRSSMargin float64

	result *Result
	// model is nil if no search is possible or worthwhile.
	model *Model
	space *searchSpace
	// costs is fitted to costSamples, the collections of all explored settings.
	costs       unitCosts
	costSamples []costSample

	baseline *sample
	// samples contains the explored settings.
	samples []*sample
	// headroomRunCount is the number of settings that findLargerHeap has selected.
	headroomRunCount int
	// arenaEnv is added to each explored setting. It is nil unless the arena limit saved memory.
	arenaEnv      Env
	isArenaTested bool
	// notes contains the distinct notes of all runs.
	notes []string
}

// tuneProgram is [Trial.Run] for the program that runProgram runs.
func (t *Trial) tuneProgram(ctx context.Context, o Options, runProgram runFunc) (*Result, error) {
	state := &tuner{Trial: t, options: o, runProgram: runProgram, minRSSMargin: minCommandRSSMargin, result: &Result{}, baseline: &sample{}}
	if t.LoadCommand != "" {
		state.minRSSMargin = minServerRSSMargin
	}
	if err := state.findRecommendation(ctx); err != nil {
		return nil, err
	}
	return state.result, nil
}

func (t *tuner) findRecommendation(ctx context.Context) error {
	first, err := t.runSample(ctx, t.baseline, "recording")
	if err != nil {
		return err
	}
	if t.result, t.model, err = newResult(ctx, first.Recording, t.options); err != nil {
		return err
	}
	t.result.RunCount, t.costSamples = 1, collectCostSamples(first.records)
	t.costs = fitUnitCosts(t.costSamples)

	var finalists []*sample
	if len(t.options.FixedSettings) > 0 {
		finalists = []*sample{{env: t.options.FixedSettings}}
	} else if t.model != nil {
		if err := t.simulateSettings(ctx); err != nil {
			return err
		}
		if err := t.exploreSettings(ctx); err != nil {
			return err
		}
		ranked := t.rankSamples()
		finalists = ranked[:min(len(ranked), finalistCount)]
		slices.SortStableFunc(finalists, func(a, b *sample) int { return cmp.Compare(*a.runs[0].RSS, *b.runs[0].RSS) })
	}
	t.result.Candidates = nil
	if len(finalists) > 0 {
		if err := t.confirmFinalists(ctx, finalists); err != nil {
			return err
		}
	}
	t.result.recommendFromMeasurements(first.Recording, t.model)
	t.result.Advice = append(t.notes, t.result.Advice...)
	return nil
}

// runSample runs the settings of s once, and adds the run to s.
func (t *tuner) runSample(ctx context.Context, s *sample, description string) (*measurement, error) {
	t.OnRunStart(description)
	run, err := t.runProgram(ctx, s.env)
	if err != nil {
		return nil, err
	}
	t.addNote(run.note)
	if run.hasUnfilledHeap && s != t.baseline {
		t.addNote("With some settings a worker never collected, so they could not be judged. A longer load would measure them.")
	}
	t.result.RunCount++
	s.runs = append(s.runs, run)
	return run, nil
}

// addNote adds note to the result's advice, unless it is "" or already present.
func (t *tuner) addNote(note string) {
	if note != "" && !slices.Contains(t.notes, note) {
		t.notes = append(t.notes, note)
	}
}

// A finalist is a candidate and its runs.
type finalist struct {
	*Candidate
	*sample
	name string
}

// addFinalists adds a candidate to the result for each of samples.
func (t *tuner) addFinalists(ctx context.Context, samples ...*sample) (finalists []finalist, _ error) {
	first := len(t.result.Candidates)
	for _, s := range samples {
		c := &Candidate{Env: s.env}
		t.result.Candidates = append(t.result.Candidates, c)
		finalists = append(finalists, finalist{c, s, fmt.Sprint("candidate ", len(t.result.Candidates))})
	}
	return finalists, predictCandidates(ctx, t.model, t.result.Candidates[first:])
}

// confirmFinalists compares samples with the baseline. If none can be recommended, it
// repeats an inconclusive comparison, or else resumes the exploration, whose best result is
// now ruled out, and tries the best setting that uses less memory.
func (t *tuner) confirmFinalists(ctx context.Context, samples []*sample) error {
	finalists, err := t.addFinalists(ctx, samples...)
	if err != nil {
		return err
	}
	if err := t.compareFinalists(ctx, "round", finalists); err != nil || t.result.findFastest("") != nil {
		return err
	}
	// One outlier can make the range exceed any gain.
	if c := t.result.findFastest(reasonWithinVariance); c != nil {
		return t.compareFinalists(ctx, "rerun", []finalist{finalists[slices.Index(t.result.Candidates, c)]})
	}
	if len(t.options.FixedSettings) > 0 {
		return nil
	}
	if err := t.exploreSettings(ctx); err != nil {
		return err
	}
	for _, s := range t.rankSamples() {
		if !slices.Contains(samples, s) && *s.runs[0].RSS < *samples[0].runs[0].RSS && t.computeObjective(s) < 1-minRelativeGain {
			if finalists, err = t.addFinalists(ctx, s); err != nil {
				return err
			}
			return t.compareFinalists(ctx, "rerun", finalists)
		}
	}
	return nil
}

// compareFinalists runs the baseline and finalists in interleaved rounds, so that changes in
// system load affect all equally. It then sets each finalist's results from these runs, and
// its RSS bound from all of its runs.
func (t *tuner) compareFinalists(ctx context.Context, title string, finalists []finalist) error {
	entries := append([]finalist{{nil, t.baseline, "baseline"}}, finalists...)
	runs := make([][]*measurement, len(entries))
	for round := range t.RunCount {
		for offset := range entries {
			i := (offset + round) % len(entries)
			// A finalist that exceeded MaxRSS is rejected, and is not run again.
			if i > 0 && round > 0 && len(t.options.FixedSettings) == 0 && slices.Max(entries[i].listPeakRSS()) > t.result.MaxRSS {
				continue
			}
			run, err := t.runSample(ctx, entries[i].sample, fmt.Sprintf("%s %d of %d: %s", title, round+1, t.RunCount, entries[i].name))
			if err != nil {
				return fmt.Errorf("%s: %w", entries[i].name, err)
			}
			runs[i] = append(runs[i], run)
		}
	}
	var baselineWork [2]float64
	t.result.Baseline, baselineWork = t.summarizeMeasurements(runs[0])
	for i, f := range finalists {
		var work [2]float64
		f.Measured, work = t.summarizeMeasurements(runs[i+1])
		f.RSSBound, f.Point.RelativeTime = t.computeRSSBound(f.sample), t.computeObjective(f.sample)
		if f.RejectionReason = t.result.findRejectionReason(f.Candidate, work[1] < (1-minRelativeGain)*baselineWork[0]); f.RejectionReason == "" && f.hasUnfilledHeap() {
			f.RejectionReason = reasonUnfilledHeap
		}
		if f.RejectionReason == "" && f.runs[0].hasFewCollections {
			t.addNote(fmt.Sprintf("With %s, a worker collected fewer than %d times. A longer load may show a smaller gain and a higher peak RSS.", f.name, steadyStateGCCount))
		}
	}
	return nil
}

// summarizeMeasurements also returns the range of the GC time that the counters of runs imply.
func (t *tuner) summarizeMeasurements(runs []*measurement) (_ *RunSummary, workRange [2]float64) {
	metrics, seconds := make([]RunMetrics, len(runs)), make([]float64, len(runs))
	for i, run := range runs {
		metrics[i], seconds[i] = run.RunMetrics, t.costs.estimateSeconds(run.work)
	}
	_, workRange = computeMedianAndRange(seconds)
	return summarizeRuns(metrics), workRange
}
