package tune

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"

	"gcview/engine/snapshot"
)

const (
	// measuredVariablePenalty is the fraction of the baseline's objective that each variable
	// must save in a real run.
	measuredVariablePenalty = 0.003
	// The exploration ends when no run is expected to save minExpectedGain of the baseline's
	// objective, but not before minExplorationRuns, or twice as many if the model failed validation.
	minExpectedGain    = 0.004
	minExplorationRuns = 6
	// counterRunCount is the number of timed runs that weigh as much as a setting's counters,
	// which are far less noisy but omit effects such as cache misses.
	counterRunCount = 1.5
	// arenaLimit is the value of [ArenaMaxVariable] that is tried. It is kept if it saves
	// minArenaSaving of peak RSS.
	arenaLimit     = 2
	minArenaSaving = 0.02
	// equalSizeTolerance is the relative difference up to which two heap sizes count as equal.
	equalSizeTolerance = 0.02
)

// A sample is one setting and all of its real runs.
type sample struct {
	env Env
	// pointIndex is the index of its simulation in the search space.
	pointIndex int
	runs       []*measurement
}

func (s *sample) listPeakRSS() (sizes []int64) {
	for _, run := range s.runs {
		sizes = append(sizes, *run.RSS)
	}
	return sizes
}

func (s *sample) hasUnfilledHeap() bool {
	return slices.ContainsFunc(s.runs, func(run *measurement) bool { return run.hasUnfilledHeap })
}

// predictsOutcome reports whether a run of other would repeat the runs of s, whose point is
// own. That is assumed if their simulations are nearly equal, unless malloc triggered real
// collections that the different limits of other could prevent.
func (s *sample) predictsOutcome(own, other *Point) bool {
	a, b := own.simulation, other.simulation
	if a.gcCount != b.gcCount || a.majorCount != b.majorCount || math.Abs(computeRelativeError(int64(a.peakBytes), int64(b.peakBytes))) > equalSizeTolerance {
		return false
	}
	hasEqualLimits := own.levels[mallocLimit] == other.levels[mallocLimit] && own.levels[oldmallocLimit] == other.levels[oldmallocLimit]
	return hasEqualLimits || !slices.ContainsFunc(s.runs[0].records, func(r snapshot.Record) bool {
		return r.Reason&(snapshot.ByMalloc|snapshot.MajorByOldmalloc) != 0
	})
}

// hasEqualCounters reports whether the first runs of s and other had the same collections and
// nearly the same heap. Their GC times then differ only by noise.
func (s *sample) hasEqualCounters(other *sample) bool {
	a, b := s.runs[0], other.runs[0]
	return a.GCCount == b.GCCount && a.MajorCount == b.MajorCount && math.Abs(computeRelativeError(a.PeakPages, b.PeakPages)) <= equalSizeTolerance
}

// computeObjective returns the median of the goal's metric over the runs of s, as a
// fraction of the baseline's.
func (t *tuner) computeObjective(s *sample) float64 {
	timingWeight := float64(len(s.runs)) / (float64(len(s.runs)) + counterRunCount)
	computeMedian := func(s *sample) float64 {
		var values []float64
		for _, run := range s.runs {
			values = append(values, t.estimateSeconds(run, timingWeight))
		}
		median, _ := computeMedianAndRange(values)
		return median
	}
	return divideOr(computeMedian(s), computeMedian(t.baseline), 1)
}

// estimateSeconds returns the goal's metric for run. GC time is a geometric mean of the
// measured time, with the weight timingWeight, and the time that the counters imply.
func (t *tuner) estimateSeconds(run *measurement, timingWeight float64) float64 {
	fromCounters := t.costs.estimateSeconds(run.work)
	switch {
	case t.result.Goal == GoalPause && run.PauseP99 != nil:
		return *run.PauseP99
	case t.result.Goal == GoalPause:
		return 0
	case run.GCTime == nil:
		return fromCounters
	}
	return math.Pow(fromCounters, 1-timingWeight) * math.Pow(*run.GCTime, timingWeight)
}

// listMeasuredSamples returns the baseline and the explored settings.
func (t *tuner) listMeasuredSamples() []*sample { return append([]*sample{t.baseline}, t.samples...) }

// computeRSSBound returns the peak RSS of s with its margin. A run may rarely cross a growth
// threshold that the runs of s did not, so the margin is at least the widest relative range
// of any setting.
func (t *tuner) computeRSSBound(s *sample) int64 {
	minMargin := t.minRSSMargin
	for _, other := range t.listMeasuredSamples() {
		sizes := other.listPeakRSS()
		minMargin = max(minMargin, computeRelativeError(slices.Max(sizes), slices.Min(sizes)))
	}
	return addVariationMargin(s.listPeakRSS(), minMargin)
}

// rankSamples returns the explored settings that are within the memory cap and improve on
// the baseline, best first. Of settings with equal counters, it keeps those with the fewest variables.
func (t *tuner) rankSamples() []*sample {
	eligible := slices.DeleteFunc(slices.Clone(t.samples), func(s *sample) bool {
		return s.hasUnfilledHeap() || t.computeRSSBound(s) > t.result.MaxRSS || t.computeCost(s) >= 1
	})
	ranked := slices.DeleteFunc(slices.Clone(eligible), func(s *sample) bool {
		return slices.ContainsFunc(eligible, func(other *sample) bool { return len(other.env) < len(s.env) && s.hasEqualCounters(other) })
	})
	slices.SortStableFunc(ranked, func(a, b *sample) int { return cmp.Compare(t.computeCost(a), t.computeCost(b)) })
	return ranked
}

func (t *tuner) computeCost(s *sample) float64 {
	return t.computeObjective(s) + measuredVariablePenalty*float64(len(s.env))
}

// simulateSettings creates the search space of the exploration.
func (t *tuner) simulateSettings(ctx context.Context) (err error) {
	t.model.hasRealRuns = true
	// Predicted RSS is approximate, so one limit is above the cap.
	limits := interpolateLimits(t.model.predictBaselineRSS(), t.result.MaxRSS, 0.9, 1.3, 0.6)
	if t.space, err = t.model.searchSettings(ctx, limits, t.options.Progress); err != nil {
		return err
	}
	t.space.enqueueHeapSizes()
	_, t.isArenaTested = os.LookupEnv(ArenaMaxVariable)
	return nil
}

// exploreSettings runs settings once each, until no gain is expected or the runs are used up.
// After each run it corrects the model, and selects the next setting. A later call resumes.
func (t *tuner) exploreSettings(ctx context.Context) error {
	maxRunCount := t.computeMaxExplorationRuns()
	for len(t.result.Explored) < maxRunCount {
		index, err := t.selectNextPoint(ctx)
		if err != nil {
			return err
		}
		if index < 0 {
			break
		}
		next, err := t.exploreSetting(ctx, t.space.points[index].env.With(t.arenaEnv), index)
		if err != nil {
			return err
		}
		// The arenas are tested with the first setting, because their effect grows with the heap.
		if !t.isArenaTested && next.runs[0].hasExtraArenas && len(t.result.Explored) < maxRunCount {
			t.isArenaTested, t.arenaEnv = true, Env{ArenaMaxVariable: strconv.Itoa(arenaLimit)}
			limited, err := t.exploreSetting(ctx, next.env.With(t.arenaEnv), index)
			if err != nil {
				return err
			}
			if float64(*limited.runs[0].RSS) < (1-minArenaSaving)*float64(*next.runs[0].RSS) {
				next = limited
			} else {
				t.arenaEnv = nil
			}
		}
		t.samples = append(t.samples, next)
	}
	t.result.EvaluatedPoints = t.space.points
	return nil
}

// exploreSetting runs env once, and refits the unit costs.
func (t *tuner) exploreSetting(ctx context.Context, env Env, pointIndex int) (*sample, error) {
	s, number := &sample{env: env, pointIndex: pointIndex}, len(t.result.Explored)+1
	run, err := t.runSample(ctx, s, fmt.Sprintf("search %d of at most %d", number, t.computeMaxExplorationRuns()))
	if err != nil {
		return nil, fmt.Errorf("with %s: %w", env.canonicalKey(), err)
	}
	t.result.Explored = append(t.result.Explored, &Candidate{Env: env, Measured: summarizeRuns([]RunMetrics{run.RunMetrics})})
	t.costSamples = append(t.costSamples, collectCostSamples(run.records)...)
	t.costs = fitUnitCosts(t.costSamples)
	return s, nil
}

// selectNextPoint returns the index of the point to run next, or -1 to end the exploration.
// That is a larger heap while there is headroom, and otherwise the point with the highest
// expected gain. It first simulates the neighbors of the best settings so far.
func (t *tuner) selectNextPoint(ctx context.Context) (int, error) {
	t.model.costs = t.costs
	for i := range t.space.points {
		p := &t.space.points[i]
		p.RelativeTime = t.model.computeObjective(t.model.fits[0], p.simulation)
	}
	best := t.baseline
	if ranked := t.rankSamples(); len(ranked) > 0 {
		best = ranked[0]
	}
	t.space.enqueueNeighbors(t.space.points[best.pointIndex].levels)
	if index, _ := t.findHighestExpectedGain(best); index >= 0 {
		t.space.enqueueNeighbors(t.space.points[index].levels)
	}
	t.options.Progress("correcting the model", 0, 0)
	if err := t.space.evaluateQueue(ctx, func() {}); err != nil {
		return -1, err
	}
	if len(t.samples)+1 >= firstHeadroomRun && t.headroomRunCount < maxHeadroomRuns {
		if index := t.findLargerHeap(); index >= 0 {
			t.headroomRunCount++
			return index, nil
		}
	}
	index, gain := t.findHighestExpectedGain(best)
	minRunCount := minExplorationRuns
	if !t.result.IsValidated {
		minRunCount *= 2
	}
	if gain < minExpectedGain && len(t.samples) >= minRunCount {
		return -1, nil
	}
	return index, nil
}

// fitCorrection returns the correction for the runs so far.
func (t *tuner) fitCorrection() *correction {
	c := newCorrection(t.result.Goal, t.space.points[0].MemoryBytes, t.result.MaxRSS, t.minRSSMargin)
	for _, s := range t.listMeasuredSamples() {
		// A run that never filled its heap shows neither its peak RSS nor its GC time.
		if !s.hasUnfilledHeap() {
			c.addMeasurement(&t.space.points[s.pointIndex], t.computeObjective(s), slices.Max(s.listPeakRSS()))
		}
	}
	return c
}

// isRedundant reports whether a run of p would repeat one that was measured.
func (t *tuner) isRedundant(p *Point) bool {
	return slices.ContainsFunc(t.listMeasuredSamples(), func(s *sample) bool { return s.predictsOutcome(&t.space.points[s.pointIndex], p) })
}

// findHighestExpectedGain returns the index of the point with the highest expected gain over
// best, or -1 if all are redundant.
func (t *tuner) findHighestExpectedGain(best *sample) (index int, gain float64) {
	c, bestCost := t.fitCorrection(), t.computeCost(best)
	// A heap that is predicted to collect more rarely than any that was filled may stay unfilled.
	minCycleRate := math.Inf(1)
	for _, s := range t.listMeasuredSamples() {
		if !s.hasUnfilledHeap() {
			minCycleRate = min(minCycleRate, t.space.points[s.pointIndex].simulation.work[workCycles])
		}
	}
	index, gain = -1, -1
	for i := range t.space.points {
		p := &t.space.points[i]
		mayStayUnfilled := t.model.continuesAfterEnd && p.simulation.gcCount == 0 && p.simulation.work[workCycles] < minCycleRate
		if mayStayUnfilled || t.isRedundant(p) {
			continue
		}
		if expected := c.computeExpectedGain(p, bestCost-measuredVariablePenalty*float64(len(p.env))); expected > gain {
			index, gain = i, expected
		}
	}
	return index, gain
}
