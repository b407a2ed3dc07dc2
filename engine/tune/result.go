package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"gcview/engine/task"
	"gcview/engine/units"
)

// defaultRSSIncrease is the default allowed memory increase, as a fraction of the
// baseline.
const defaultRSSIncrease = 0.25

// A Goal is the metric that tuning minimizes.
type Goal string

// The goals. GoalPause minimizes the p99 pause, and requires real runs.
const (
	GoalGCTime Goal = "gc-time"
	GoalPause  Goal = "pause"
)

// FormatMetricName returns the name of the metric that g minimizes.
func (g Goal) FormatMetricName() string {
	if g == GoalPause {
		return "the p99 pause"
	}
	return "GC time"
}

// selectMetric returns the median and the range of the metric that g minimizes, in seconds.
// Both are nil if it is unknown.
func (g Goal) selectMetric(s *RunSummary) (*float64, *[2]float64) {
	if g == GoalPause {
		return s.PauseP99, s.Ranges.PauseP99
	}
	return s.GCTime, s.Ranges.GCTime
}

// Options configure tuning.
type Options struct {
	// FixedSettings, if not empty, is evaluated instead of running a search.
	FixedSettings Env
	// MaxRSS is in bytes, or 0 for 25% above the baseline.
	MaxRSS int64
	// Goal is [GoalGCTime] if it is empty.
	Goal     Goal
	Progress task.ProgressFunc
}

// ParseMaxRSS parses a size for [Options.MaxRSS].
func ParseMaxRSS(text string) (int64, error) {
	size, err := units.ParseBytes(text)
	if err == nil && size < 1<<20 {
		err = fmt.Errorf("%s is below the minimum RSS limit of 1 MiB; give a unit, as in 512m", units.FormatBytes(size))
	}
	return size, err
}

// A Result contains the output of tuning.
type Result struct {
	Ruby string `json:"ruby"`
	Goal Goal   `json:"goal"`
	// RunCount is the number of real runs.
	RunCount int `json:"run_count,omitzero"`
	// Env contains the baseline's variables. Each [Candidate.Env] overrides them.
	Env Env `json:"env"`
	// FirstGC and LastGC are the range of recorded collections.
	FirstGC int64 `json:"first_gc"`
	LastGC  int64 `json:"last_gc"`
	// Baseline summarizes the recording, or the measured baseline runs.
	Baseline *RunSummary `json:"baseline"`
	// Replay is the model's simulation of the recording, or nil if there is no model.
	Replay *RunSummary `json:"replay,omitzero"`
	// If IsValidated is false, ValidationWarnings lists why the predictions are
	// unreliable.
	IsValidated        bool     `json:"trusted"`
	ValidationWarnings []string `json:"doubts,omitempty"`
	// MaxRSS is 0 if RSS is unknown.
	MaxRSS int64 `json:"max_rss,omitzero"`
	// EvaluatedPoints contains the points of the search, baseline first. MemoryLimit is
	// the limit on [Point.MemoryBytes].
	EvaluatedPoints []Point `json:"-"`
	MemoryLimit     int64   `json:"-"`
	// Candidates is sorted by ascending memory, except that a replacement for rejected
	// finalists comes last.
	Candidates []*Candidate `json:"candidates"`
	// Explored contains the settings that the search ran once, in that order.
	Explored []*Candidate `json:"explored,omitempty"`
	// Recommended is nil if no candidate is recommended.
	Recommended Env `json:"recommended"`
	// Conclusion explains the recommendation, and Advice lists other remedies.
	Conclusion string   `json:"verdict"`
	Advice     []string `json:"advice,omitempty"`
}

// A Candidate is a set of GC variables with its predicted and measured results.
type Candidate struct {
	Env       Env         `json:"env"`
	Predicted *RunSummary `json:"predicted,omitzero"`
	Measured  *RunSummary `json:"measured,omitzero"`
	// RSSBound is the peak RSS in bytes with the margin for prediction error or run-to-run
	// variation. It is 0 if RSS is unknown.
	RSSBound int64 `json:"rss_bound,omitzero"`
	// RejectionReason is the reason that the candidate is not recommended, or "".
	RejectionReason string `json:"objection,omitempty"`
	// Point is the prediction as a search point.
	Point Point `json:"-"`
}

// IsRecommended reports whether c is the recommended candidate.
func (r *Result) IsRecommended(c *Candidate) bool {
	return r.Recommended.canonicalKey() == c.Env.canonicalKey()
}

// An InvalidOptionError reports a setting that the recorded Ruby version would
// reject.
type InvalidOptionError struct{ error }

// Predict tunes a recording by simulation only, without running the program.
func Predict(ctx context.Context, r *Recording, o Options) (*Result, error) {
	if o.Goal == GoalPause {
		return nil, InvalidOptionError{errors.New("--goal pause requires real runs, because a trace does not predict the p99 pause: give a command after --")}
	}
	if _, isSet := o.FixedSettings[ArenaMaxVariable]; isSet {
		return nil, InvalidOptionError{errors.New(ArenaMaxVariable + " requires real runs, because the model does not simulate it: give a command after --")}
	}
	result, m, err := newResult(ctx, r, o)
	switch {
	case err != nil:
		return nil, err
	case len(o.FixedSettings) > 0 && m == nil:
		return nil, r.validate()
	case len(o.FixedSettings) == 0 && m != nil:
		if err := result.searchCandidates(ctx, m, o.Progress); err != nil {
			return nil, err
		}
	}
	if err := predictCandidates(ctx, m, result.Candidates); err != nil {
		return nil, err
	}
	slices.SortStableFunc(result.Candidates, func(a, b *Candidate) int { return cmp.Compare(a.Point.MemoryBytes, b.Point.MemoryBytes) })
	result.recommendFromPredictions(r, m)
	return result, nil
}

// newResult returns a result that has the baseline and any fixed settings, and fits a
// model. The model is nil if the recording has too few collections, or if a search cannot
// save a significant amount of GC time.
func newResult(ctx context.Context, r *Recording, o Options) (*Result, *Model, error) {
	if err := r.policy.ValidateSettings(r.Env.With(o.FixedSettings).SelectGCVariables()); err != nil {
		return nil, nil, InvalidOptionError{err}
	}
	result := &Result{
		Ruby: r.RubyVersion, Goal: cmp.Or(o.Goal, GoalGCTime), Env: r.Env, FirstGC: r.FirstGC, LastGC: r.LastGC,
		Baseline: summarizeRuns([]RunMetrics{r.RunMetrics}),
	}
	if r.RSS != nil {
		result.MaxRSS = computeMemoryLimit(*r.RSS, o)
	} else if o.MaxRSS > 0 {
		return nil, nil, errors.New("the recording has no RSS measurement, so --max-rss cannot be applied")
	}
	if len(o.FixedSettings) > 0 {
		result.Candidates = append(result.Candidates, &Candidate{Env: o.FixedSettings})
	}
	if err := r.validate(); err != nil {
		result.ValidationWarnings = []string{formatAsSentence(err.Error())}
		return result, nil, nil
	}
	if len(o.FixedSettings) == 0 && result.Goal == GoalGCTime && r.hasNegligibleGCTime() {
		return result, nil, nil
	}

	o.Progress("fitting a model", 0, 0)
	m, err := Fit(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	m.goal = result.Goal
	result.Replay, result.ValidationWarnings = m.SummarizeReplay(), m.ValidationWarnings()
	result.IsValidated = len(result.ValidationWarnings) == 0
	result.MemoryLimit = cmp.Or(result.MaxRSS, computeMemoryLimit(m.predictBaselineRSS(), o))
	return result, m, nil
}

func computeMemoryLimit(baseline int64, o Options) int64 {
	return cmp.Or(o.MaxRSS, baseline+int64(defaultRSSIncrease*float64(baseline)))
}

// predictCandidates sets the prediction of each of candidates, unless m is nil.
func predictCandidates(ctx context.Context, m *Model, candidates []*Candidate) (err error) {
	for i := 0; m != nil && err == nil && i < len(candidates); i++ {
		candidates[i].Predicted, candidates[i].Point, err = m.Predict(ctx, candidates[i].Env)
	}
	return err
}

// searchCandidates adds the best settings for several fractions of the memory increase
// that leaves the margin for prediction error.
func (r *Result) searchCandidates(ctx context.Context, m *Model, progress task.ProgressFunc) error {
	baseline, maxPrediction := m.predictBaselineRSS(), r.MemoryLimit
	if r.MaxRSS > 0 {
		maxPrediction = subtractPredictionMargin(r.MaxRSS, baseline)
	}
	limits := interpolateLimits(baseline, maxPrediction, 1, 0.8, 0.55, 0.3)
	space, err := m.searchSettings(ctx, limits, progress)
	if err != nil {
		return err
	}
	r.EvaluatedPoints = space.points
	for i, limit := range limits {
		progress("checking the best settings", int64(i), int64(len(limits)))
		env, err := m.refineSettings(ctx, r.EvaluatedPoints, limit)
		if err != nil {
			return err
		}
		if len(env) > 0 && !slices.ContainsFunc(r.Candidates, func(c *Candidate) bool { return c.Env.canonicalKey() == env.canonicalKey() }) {
			r.Candidates = append(r.Candidates, &Candidate{Env: env})
		}
	}
	return nil
}
