package sim

import (
	"context"
	"errors"
	"time"

	"gcview/engine"
	"gcview/engine/snapshot"
)

// workBatchSize is the number of work units between two context checks, a few
// milliseconds of work.
const workBatchSize = 1 << 16

// defaultUnitCosts weights the work units: 1 per object and 256 per page.
var defaultUnitCosts = func() (unitCosts [snapshot.NumWorkKinds]int64) {
	for kind := range unitCosts {
		unitCosts[kind] = 1
	}
	unitCosts[snapshot.WorkRemember], unitCosts[snapshot.WorkSweep], unitCosts[snapshot.WorkUpdate] = 256, 256, 256
	return unitCosts
}()

// runUntil runs without throttling until done returns true. done is called at least
// once per phase change.
func (s *Source) runUntil(ctx context.Context, done func() bool) error {
	s.playbackDeficit = 0
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := s.runWithBudget(workBatchSize, defaultUnitCosts); err != nil || done() {
			return err
		}
	}
}

// Next implements [engine.Source].
func (s *Source) Next(ctx context.Context, granularity engine.Granularity) error {
	if granularity == engine.GranularityStep {
		_, err := s.runWithBudget(1, defaultUnitCosts)
		return err
	}
	startPhase := s.heap.Phase()
	if s.mutatorStep != nil && s.pendingReason == nil && startPhase == snapshot.PhaseMutator && s.heap.Switches()&snapshot.SwitchDisabled != 0 {
		return errors.New("GC is disabled, so no collection will start: enable it or force one")
	}
	return s.runUntil(ctx, func() bool {
		phase := s.heap.Phase()
		return phase != startPhase && granularity == engine.GranularityPhase || s.heap.Meter.LastWork().Kind == snapshot.WorkEnd
	})
}

var reasonsByKind = map[engine.CollectionKind]snapshot.Reason{
	engine.CollectMinor:   0,
	engine.CollectMajor:   snapshot.FullMark,
	engine.CollectCompact: snapshot.FullMark | snapshot.Compact,
}

// Collect implements [engine.Collector].
func (s *Source) Collect(ctx context.Context, c engine.CollectionKind) error {
	s.pendingReason = new(reasonsByKind[c])
	return s.runUntil(ctx, func() bool { return s.pendingReason == nil && s.heap.Meter.LastWork().Kind == snapshot.WorkStart })
}

// playbackDurations is the time that Play spends on each kind of work per cycle. It
// is independent of the heap size, so that each phase stays observable.
var playbackDurations = [snapshot.NumWorkKinds]time.Duration{
	snapshot.WorkAllocate: 1500 * time.Millisecond,
	snapshot.WorkStart:    300 * time.Millisecond,
	snapshot.WorkRoots:    200 * time.Millisecond,
	snapshot.WorkRemember: 300 * time.Millisecond,
	snapshot.WorkScan:     1500 * time.Millisecond,
	snapshot.WorkFinish:   300 * time.Millisecond,
	snapshot.WorkSweep:    1200 * time.Millisecond,
	snapshot.WorkMove:     3000 * time.Millisecond,
	snapshot.WorkUpdate:   600 * time.Millisecond,
	snapshot.WorkFinalize: 1500 * time.Millisecond,
	snapshot.WorkEnd:      200 * time.Millisecond,
}

// Play implements [engine.Source].
func (s *Source) Play(ctx context.Context, d time.Duration) error {
	remaining := int64(d) - s.playbackDeficit
	for remaining > 0 && ctx.Err() == nil {
		var unitCosts [snapshot.NumWorkKinds]int64
		for kind, n := range s.heap.EstimateWork() {
			unitCosts[kind] = max(1, int64(playbackDurations[kind])/int64(n))
		}
		budget := min(remaining, workBatchSize*min(unitCosts[snapshot.WorkAllocate], unitCosts[snapshot.WorkScan]))
		unusedBudget, err := s.runWithBudget(budget, unitCosts)
		if err != nil {
			return err
		}
		remaining -= budget - unusedBudget
	}
	s.playbackDeficit = max(0, -remaining)
	return nil
}
