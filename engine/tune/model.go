package tune

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"gcview/engine/task"
)

// Of candidatePopulationCount populations, the selectedPopulationCount with the
// smallest replay error are selected. They determine the range of a prediction.
const (
	candidatePopulationCount = 12
	selectedPopulationCount  = 7
)

// A Model predicts the GC behaviour of a recorded program under other settings.
type Model struct {
	*Recording
	// fits is sorted by ascending replay error.
	fits   []*fittedPopulation
	demand poolDemand
	costs  unitCosts
	// transientBytesPerObject is the mean size of an object's contents in the transient heap.
	transientBytesPerObject int
	// goal selects the meaning of [Point.RelativeTime].
	goal Goal
	// hasRealRuns is true if a trial measures the settings that the search finds.
	hasRealRuns bool
}

// A fittedPopulation is a population and its simulation under the recorded
// settings.
type fittedPopulation struct {
	*population
	seed   uint64
	replay simulationResult
}

// Fit fits a model to the recording r.
func Fit(ctx context.Context, r *Recording) (*Model, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	m, t := &Model{Recording: r}, r.buildTimeline()
	m.costs, m.transientBytesPerObject = fitUnitCosts(collectCostSamples(r.records)), r.estimateTransientBytesPerObject(t)
	fits, err := m.replayPopulations(ctx, t)
	if err != nil {
		return nil, err
	}
	m.fits, m.demand = slices.Clone(fits[:selectedPopulationCount]), t.computeDemand()
	return m, nil
}

// replayPopulations simulates one population per seed, and returns them by
// ascending replay error.
func (m *Model) replayPopulations(ctx context.Context, t *timeline) ([]*fittedPopulation, error) {
	fits := make([]*fittedPopulation, candidatePopulationCount)
	err := runParallel(ctx, len(fits), func(ctx context.Context, i int) (err error) {
		fits[i] = &fittedPopulation{population: t.generatePopulation(rand.New(rand.NewPCG(uint64(i), 0))), seed: uint64(i)}
		fits[i].replay, err = m.simulate(ctx, fits[i], nil)
		return err
	})
	slices.SortStableFunc(fits, func(a, b *fittedPopulation) int {
		return cmp.Compare(m.computeReplayError(a.replay), m.computeReplayError(b.replay))
	})
	return fits, err
}

// computeReplayError returns the sum of the relative errors of s against the
// recording.
func (m *Model) computeReplayError(s simulationResult) float64 {
	actual := m.modelledMetrics
	return math.Abs(computeRelativeError(int64(s.gcCount), actual.GCCount)) + math.Abs(computeRelativeError(int64(s.peakPages), actual.PeakPages)) +
		math.Abs(float64(int64(s.majorCount)-actual.MajorCount))/float64(max(1, actual.GCCount))
}

// computeRelativeError returns (predicted - actual) / actual.
func computeRelativeError[T int64 | float64](predicted, actual T) float64 {
	return divideOr(float64(predicted-actual), float64(actual), 0)
}

// computeScaleFactor returns the ratio of m.GCCount to m.modelledMetrics.GCCount.
func (m *Model) computeScaleFactor() float64 {
	return divideOr(float64(m.GCCount), float64(m.modelledMetrics.GCCount), 1)
}

// scaleMetrics extrapolates the metrics of the modelled part to the whole
// recording.
func (m *Model) scaleMetrics(count, majors, pages float64) RunMetrics {
	return RunMetrics{
		GCCount: int64(math.Round(m.computeScaleFactor() * count)), MajorCount: int64(math.Round(m.computeScaleFactor() * majors)),
		PeakPages: int64(math.Round(pages)),
	}
}

// predictMetrics converts a simulation into a prediction. It corrects for the
// replay's known bias, weighted by the similarity of s to the replay: fully for
// equal GC counts, and by half if they differ by 10%.
func (m *Model) predictMetrics(f *fittedPopulation, s simulationResult) RunMetrics {
	similarity := math.Pow(divideOr(float64(min(s.gcCount, f.replay.gcCount)), float64(max(s.gcCount, f.replay.gcCount)), 1), 6)
	correctBias := func(n, replayed int, recorded int64) float64 {
		return float64(n) * math.Pow(divideOr(float64(recorded), float64(replayed), 1), similarity)
	}
	metrics := m.scaleMetrics(
		correctBias(s.gcCount, f.replay.gcCount, m.modelledMetrics.GCCount),
		correctBias(s.majorCount, f.replay.majorCount, m.modelledMetrics.MajorCount),
		correctBias(s.peakPages, f.replay.peakPages, m.modelledMetrics.PeakPages))
	if m.GCTime != nil {
		metrics.GCTime = new(*m.GCTime * m.computeRelativeTime(f, s))
	}
	if m.GCTime != nil && m.LongestGC != nil {
		// The recorded maximum includes costs outside the model, such as page faults.
		unmodelled := max(0, *m.LongestGC-f.replay.longestGCSeconds)
		metrics.LongestGC = new(min(s.longestGCSeconds+unmodelled, max(s.longestGCSeconds, *metrics.GCTime)))
	}
	if m.RSS != nil {
		metrics.RSS = new(m.predictPeakRSS(f, s))
	}
	return metrics
}

// computeRelativeTime returns the GC time of s as a fraction of the GC time of
// f.replay.
func (m *Model) computeRelativeTime(f *fittedPopulation, s simulationResult) float64 {
	return divideOr(m.costs.estimateSeconds(s.work), m.costs.estimateSeconds(f.replay.work), 1)
}

// computeObjective returns the value that m.goal minimizes, as a fraction of its value for
// f.replay.
func (m *Model) computeObjective(f *fittedPopulation, s simulationResult) float64 {
	if m.goal == GoalPause {
		return divideOr(m.costs.estimateTailPause(s), m.costs.estimateTailPause(f.replay), 1)
	}
	return m.computeRelativeTime(f, s)
}

// predictPeakRSS returns the peak RSS of s in bytes. Memory outside the model is
// assumed to be as in the recording, or 0 if that is unknown.
func (m *Model) predictPeakRSS(f *fittedPopulation, s simulationResult) int64 {
	if m.RSS == nil {
		return int64(s.peakBytes)
	}
	baselineFootprint := f.replay.recordedPeakBytes
	if m.rssAtEnd {
		baselineFootprint = f.replay.peakBytes
	}
	return max(int64(s.peakPages*m.policy.PageSize), *m.RSS+int64(s.peakBytes-baselineFootprint))
}

func (m *Model) predictBaselineRSS() int64 { return m.predictPeakRSS(m.fits[0], m.fits[0].replay) }

// Predict returns the predicted summary for changes to the recorded settings, and
// its medians as a search point.
func (m *Model) Predict(ctx context.Context, changes Env) (*RunSummary, Point, error) {
	n := len(m.fits)
	runs, times, sizes := make([]RunMetrics, n), make([]float64, n), make([]int64, n)
	err := runParallel(ctx, n, func(ctx context.Context, i int) error {
		f := m.fits[i]
		s, err := m.simulate(ctx, f, changes)
		if err == nil {
			runs[i], times[i], sizes[i] = m.predictMetrics(f, s), m.computeObjective(f, s), m.predictPeakRSS(f, s)
		}
		return err
	})
	if err != nil {
		return nil, Point{}, err
	}
	p := Point{env: changes}
	p.RelativeTime, _ = computeMedianAndRange(times)
	p.MemoryBytes, _ = computeMedianAndRange(sizes)
	return summarizeRuns(runs), p, nil
}

// runParallel calls runItem for each index from 0 to n-1, using all cores.
func runParallel(ctx context.Context, n int, runItem func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(task.Parallelism)
	for i := range n {
		group.Go(func() error { return runItem(ctx, i) })
	}
	return group.Wait()
}
