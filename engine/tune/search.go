package tune

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync/atomic"

	"gcview/engine/task"
)

const (
	// maxEvaluations is the maximum number of settings that a search evaluates.
	maxEvaluations = 200
	// variablePenalty is the fraction of the recorded GC time that each variable must
	// save. It also prevents overfitting to heap growth thresholds.
	variablePenalty = 0.015
	// pruningFitCount is the number of populations averaged to decide whether a
	// variable has an effect.
	pruningFitCount = 3
)

// A Point is a set of variables and its estimated GC time and memory.
type Point struct {
	// RelativeTime is GC time, or the p99 pause for [GoalPause], as a fraction of the
	// baseline's. MemoryBytes is peak RSS or, if the recording has no RSS, the peak of page
	// and malloc memory.
	RelativeTime float64
	MemoryBytes  int64

	env    Env
	levels parameterLevels
	// simulation is the result for the last population that was evaluated.
	simulation simulationResult
}

// computeCost returns the objective that the search minimizes. Any point above
// limit costs more than every point within it.
func (p Point) computeCost(limit int64) float64 {
	if p.MemoryBytes > limit {
		return 1e6 * float64(p.MemoryBytes) / float64(max(1, limit))
	}
	return p.RelativeTime + variablePenalty*float64(len(p.env))
}

// findBestPoint returns the first point with the minimum cost.
func findBestPoint(points []Point, limit int64) Point {
	return slices.MinFunc(points, func(a, b Point) int { return cmp.Compare(a.computeCost(limit), b.computeCost(limit)) })
}

// evaluatePoints sets each point's estimates to the mean over the model's first
// fitCount populations.
func (m *Model) evaluatePoints(ctx context.Context, points []Point, fitCount int, onEvaluated func()) error {
	return runParallel(ctx, len(points), func(ctx context.Context, i int) error {
		defer onEvaluated()
		p := &points[i]
		p.RelativeTime, p.MemoryBytes = 0, 0
		for _, f := range m.fits[:fitCount] {
			s, err := m.simulate(ctx, f, p.env)
			if err != nil {
				return err
			}
			p.simulation = s
			p.RelativeTime, p.MemoryBytes = p.RelativeTime+m.computeObjective(f, s)/float64(fitCount), p.MemoryBytes+m.predictPeakRSS(f, s)/int64(fitCount)
		}
		return nil
	})
}

// A searchSpace contains the distinct settings that have been simulated, baseline first.
type searchSpace struct {
	model  *Model
	points []Point
	// queue contains the points that the next call of evaluateQueue simulates.
	queue     []Point
	isPresent map[string]bool
}

// enqueue adds levels to the queue if isInRange is true and its settings are new and valid.
func (s *searchSpace) enqueue(levels parameterLevels, isInRange bool) {
	// For an incomplete recording, the effect of the growth factor is too uncertain even to
	// guide real runs.
	m := s.model
	if !isInRange || levels[growthFactor] > 0 && !m.isComplete {
		return
	}
	env := m.buildEnv(levels)
	isVerifiable := m.hasRealRuns || m.findUnpredictableVariable(env) == ""
	if isVerifiable && !s.isPresent[env.canonicalKey()] && m.policy.ValidateSettings(m.Env.With(env)) == nil {
		s.isPresent[env.canonicalKey()], s.queue = true, append(s.queue, Point{env: env, levels: levels})
	}
}

// enqueueNeighbors enqueues the settings that differ from levels in one parameter.
func (s *searchSpace) enqueueNeighbors(levels parameterLevels) {
	for k := range parameterCount {
		s.enqueue(levels.adjustLevel(k, 1))
		s.enqueue(levels.adjustLevel(k, -1))
	}
	for _, k := range []parameter{mallocLimit, oldmallocLimit} { // A single level may have no effect.
		s.enqueue(levels.adjustLevel(k, 3))
	}
}

// evaluateQueue simulates the queued points on the best population, and adds them to s.points.
func (s *searchSpace) evaluateQueue(ctx context.Context, onEvaluated func()) error {
	err := s.model.evaluatePoints(ctx, s.queue, 1, onEvaluated)
	s.points, s.queue = append(s.points, s.queue...), nil
	return err
}

// searchSettings minimizes the objective within each of the memory limits. It scans the
// most influential parameters, and then runs a best-first search that changes one parameter
// at a time.
func (m *Model) searchSettings(ctx context.Context, limits []int64, progress task.ProgressFunc) (*searchSpace, error) {
	s := &searchSpace{model: m, isPresent: map[string]bool{}}
	s.enqueue(parameterLevels{}, true)
	for _, base := range []parameterLevels{{}, {mallocLimit: 5, oldmallocLimit: 3}} {
		for level := 1; level < maxInitialSlotsLevel; level += 3 {
			s.enqueue(base.adjustLevel(initialSlots, level))
		}
	}
	for k := freeSlotRatios; k < poolSkew; k++ {
		for level := 1; level <= len(candidateValues[k]); level += 2 {
			s.enqueue(parameterLevels{}.adjustLevel(k, level))
		}
	}
	var evaluatedCount atomic.Int64
	isExpanded := map[parameterLevels]bool{}
	for round := 0; ; round++ {
		s.queue = s.queue[:min(len(s.queue), maxEvaluations-len(s.points))]
		if err := s.evaluateQueue(ctx, func() { progress("searching settings", evaluatedCount.Add(1), maxEvaluations) }); err != nil {
			return nil, err
		}
		unexpanded := slices.DeleteFunc(slices.Clone(s.points), func(p Point) bool { return isExpanded[p.levels] })
		if len(unexpanded) == 0 || len(s.points) == maxEvaluations {
			return s, nil
		}
		levels := findBestPoint(unexpanded, limits[round%len(limits)]).levels
		isExpanded[levels] = true
		s.enqueueNeighbors(levels)
	}
}

// refineSettings re-evaluates the refinedCount lowest-cost points within limit on
// pruningFitCount populations, and returns the variables of the best point,
// excluding those that have no effect.
func (m *Model) refineSettings(ctx context.Context, evaluated []Point, limit int64) (Env, error) {
	const refinedCount = 4
	points := slices.SortedStableFunc(slices.Values(evaluated), func(a, b Point) int { return cmp.Compare(a.computeCost(limit), b.computeCost(limit)) })
	points = points[:min(refinedCount, len(points))]
	if err := m.evaluatePoints(ctx, points, pruningFitCount, func() {}); err != nil {
		return nil, err
	}
	for selected := findBestPoint(points, limit); ; {
		points = nil
		for _, name := range slices.Sorted(maps.Keys(selected.env)) {
			reducedEnv := maps.Clone(selected.env)
			if delete(reducedEnv, name); m.policy.ValidateSettings(m.Env.With(reducedEnv)) == nil {
				points = append(points, Point{env: reducedEnv})
			}
		}
		if err := m.evaluatePoints(ctx, points, pruningFitCount, func() {}); err != nil {
			return nil, err
		}
		simpler := findBestPoint(append(points, selected), limit)
		if len(simpler.env) == len(selected.env) {
			return selected.env, nil
		}
		selected = simpler
	}
}

// interpolateLimits returns the memory limits at fractions of the range from
// baseline to limit.
func interpolateLimits(baseline, limit int64, fractions ...float64) (limits []int64) {
	for _, fraction := range fractions {
		limits = append(limits, min(baseline, limit)+int64(math.Round(fraction*float64(max(0, limit-baseline)))))
	}
	return limits
}
