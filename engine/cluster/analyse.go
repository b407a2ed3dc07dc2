package cluster

import (
	"context"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/group"
	"gcview/engine/overview"
	"gcview/engine/snapshot"
)

// maxComparedWorkerCount bounds the time of a report on a large server, whose workers copy
// their master's pages for the same reasons.
const maxComparedWorkerCount = 6

// A runObserver accumulates the run of one member.
type runObserver struct {
	builder *resultBuilder
	// isReadOnce restricts the run to the last state, so that it has no rates.
	isReadOnce bool
	run        analysis.Run
	firstPoint []group.Point
	// lastRSS is the last known RSS in bytes. An exited process has none.
	lastRSS int64
}

// Observe implements [group.Observer].
func (o *runObserver) Observe(m *group.Member) {
	if m.RSS > 0 {
		o.lastRSS = m.RSS
	}
	if o.isReadOnce {
		return
	}
	if o.firstPoint == nil {
		o.firstPoint = []group.Point{m.GetPoint()}
	}
	if m.Frame != nil {
		o.run.Add(m.Frame)
	}
}

// Close implements [group.Observer].
func (o *runObserver) Close(m *group.Member) {
	o.Observe(m)
	m.RSS, m.History = o.lastRSS, o.firstPoint
	if m.Frame == nil {
		o.builder.addProcess(m, nil)
		return
	}
	if o.isReadOnce {
		o.run.Add(m.Frame)
	}
	o.builder.addProcess(m, analyseRun(&o.run))
}

// Analyse follows processes for duration, and returns their analyses. It ends sooner if
// they have all exited or ctx is canceled. If duration is 0, it follows a command to its
// end, and reads a pid once.
func Analyse(ctx context.Context, processes group.Options, duration time.Duration) (*Result, error) {
	isReadOnce := duration == 0 && processes.WaitForStatus == nil
	builder := &resultBuilder{analyses: map[int64]*Analysis{}}
	processes.MeasuresRSSBreakdown = !isReadOnce
	processes.NewObserver = func(*group.Member) group.Observer { return &runObserver{builder: builder, isReadOnce: isReadOnce} }
	// An interrupt ends the observation, but not the final reads.
	groupCtx := context.WithoutCancel(ctx)
	g, err := group.Start(groupCtx, processes)
	if err != nil {
		return nil, err
	}
	var peakPSS snapshot.Optional[int64]
	if g.WaitUntilSampled(ctx) == nil && !isReadOnce {
		peakPSS = measurePeakPSS(ctx, g, duration)
	}
	g.CompareWithMasters(groupCtx, maxComparedWorkerCount)
	g.Refresh(groupCtx, true)
	g.Close()
	// Only a member whose read is blocked remains, and its observer has not been closed.
	for _, m := range g.Members() {
		m.IsStale = true
		builder.addProcess(m, nil)
	}
	result := builder.buildResult(time.Now())
	if len(result.Table.Processes) == 0 {
		return nil, ErrNoRuby
	}
	if peakPSS.Known {
		result.PeakPSS = snapshot.Known(max(peakPSS.Value, result.Table.ComputeTotals().PSS.Value))
	}
	return result, nil
}

// measurePeakPSS waits as [waitForEnd] does, and returns the highest total PSS. All terms of a
// total are read together: a fork halves the master's share, so older terms would overcount.
func measurePeakPSS(ctx context.Context, g *group.Group, duration time.Duration) (peak snapshot.Optional[int64]) {
	// The interval is at least costFactor times the duration of the reads.
	const minInterval, costFactor = time.Second, 100
	g.Refresh(ctx, true) // The growth of each category is fitted from the first breakdown.
	waitForEnd(ctx, g, duration, func() time.Duration {
		startTime := time.Now()
		g.Refresh(ctx, false)
		if total := overview.NewTable(g.Members(), startTime, 0).ComputeTotals().PSS; total.Value > peak.Value && ctx.Err() == nil {
			peak = total
		}
		return max(minInterval, costFactor*time.Since(startTime))
	})
	return peak
}
