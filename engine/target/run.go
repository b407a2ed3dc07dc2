package target

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"gcview/engine"
	"gcview/engine/snapshot"
	"gcview/engine/trace"
)

// Limits contains the conditions that end a run. The zero value has no limit.
type Limits struct {
	// CycleCount is the number of further collections. 0 yields the current snapshot only.
	CycleCount snapshot.Optional[int64]
	Duration   time.Duration
}

// IsSet reports whether l has any limit.
func (l Limits) IsSet() bool { return l.CycleCount.Known || l.Duration > 0 }

// A RunFunc consumes a source, as [trace.Follow] and [trace.Record] do.
type RunFunc func(context.Context, engine.Source, trace.Options) error

// Run calls run with s, bounded by s.Limits.
func (s *Source) Run(ctx context.Context, granularity engine.Granularity, run RunFunc) error {
	if s.Limits.Duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Limits.Duration)
		defer cancel()
	}
	s.SetClassSampling(engine.ClassSamplingBackground)
	if s.Program == nil {
		s.EnableRSSSampling()
	}
	src, cycleLimit := s.Source, s.Limits.CycleCount
	switch {
	case cycleLimit == snapshot.Known[int64](0), s.Dump != nil && !cycleLimit.Known:
		src = singleSnapshotSource{src}
	case s.Dump != nil:
		src = forcedGCSource{src}
	case s.Program != nil:
		src = &warmupSource{Source: src, enableRSSSampling: s.EnableRSSSampling, deadline: time.Now().Add(time.Second)}
	}
	// A last RSS breakdown gives a short run one at each end.
	return run(ctx, countingSource{src, &s.completedGCCount}, trace.Options{Granularity: granularity, MaxCycleCount: cycleLimit.Value, PrepareLastFrame: s.EnableRSSSampling})
}

// ScanRecords is [trace.Replay.ScanRecords] with progress tracking. s must be a trace.
func (s *Source) ScanRecords(ctx context.Context, add func(*snapshot.Snapshot)) {
	s.Replay.ScanRecords(ctx, func(frame *snapshot.Snapshot) {
		add(frame)
		s.completedGCCount.Store(frame.CompletedGCCount())
	})
}

// TrackProgress returns a function, safe to call from any goroutine, that returns
// the number of the last completed collection and the progress of the next run.
// total is 0 if the run has no known end.
func (s *Source) TrackProgress() func() (gc, done, total int64) {
	startTime, firstGC, limits := time.Now(), s.Snapshot().CompletedGCCount(), s.Limits
	if s.Replay != nil {
		limits.CycleCount.Value = s.Replay.LastGC().Value - firstGC
	}
	s.completedGCCount.Store(firstGC)
	return func() (gc, done, total int64) {
		if gc = s.completedGCCount.Load(); limits.Duration > 0 {
			return gc, int64(time.Since(startTime)), int64(limits.Duration)
		}
		return gc, gc - firstGC, limits.CycleCount.Value
	}
}

// EnableRSSSampling updates the RSS breakdown of a process, and enables periodic
// updates.
func (s *Source) EnableRSSSampling() {
	if sampler := s.Capabilities().RSSSampler; sampler != nil {
		sampler.SetRSSSampling(true)
	}
}

// SetClassSampling sets the mode of the source's [engine.ClassSampler], if it has one.
func (s *Source) SetClassSampling(mode engine.ClassSampling) {
	if sampler := s.Capabilities().ClassSampler; sampler != nil {
		sampler.SetClassSampling(mode)
	}
}

// CompareWithForks calls that method of the source's [engine.SharingSampler], if it has one.
func (s *Source) CompareWithForks() {
	if sampler := s.Capabilities().SharingSampler; sampler != nil {
		sampler.CompareWithForks()
	}
}

// A warmupSource delays RSS sampling of a child process until deadline. An
// immediate sample would describe an empty Ruby process, and be the only sample of
// a short run.
type warmupSource struct {
	engine.Source
	enableRSSSampling func()
	deadline          time.Time
	isWarmedUp        bool
}

func (s *warmupSource) Next(ctx context.Context, granularity engine.Granularity) error {
	if s.isWarmedUp {
		return s.Source.Next(ctx, granularity)
	}
	// Without the deadline, Next would block on an idle process and RSS sampling would
	// never start.
	warmupCtx, cancel := context.WithDeadline(ctx, s.deadline)
	defer cancel()
	err := s.Source.Next(warmupCtx, granularity)
	if warmupCtx.Err() != nil && ctx.Err() == nil && (err == nil || errors.Is(err, warmupCtx.Err())) {
		s.isWarmedUp = true
		s.enableRSSSampling()
		return nil
	}
	return err
}

// A countingSource stores the number of completed collections after each Next.
type countingSource struct {
	engine.Source
	completedGCCount *atomic.Int64
}

func (c countingSource) Next(ctx context.Context, granularity engine.Granularity) error {
	err := c.Source.Next(ctx, granularity)
	c.completedGCCount.Store(c.Snapshot().CompletedGCCount())
	return err
}

// A singleSnapshotSource provides only the current snapshot: Next returns io.EOF.
type singleSnapshotSource struct{ engine.Source }

func (singleSnapshotSource) Next(context.Context, engine.Granularity) error { return io.EOF }

// A forcedGCSource starts consecutive major collections on a heap that has no
// mutator.
type forcedGCSource struct{ engine.Source }

func (c forcedGCSource) Next(ctx context.Context, granularity engine.Granularity) error {
	if c.Snapshot().Phase != snapshot.PhaseMutator {
		return c.Source.Next(ctx, granularity)
	}
	err := c.Capabilities().Collector.Collect(ctx, engine.CollectMajor)
	if err == nil && granularity == engine.GranularityCycle {
		return c.Source.Next(ctx, granularity)
	}
	return err
}
