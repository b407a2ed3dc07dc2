package profile

import (
	"context"
	"errors"
	"time"

	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc/tracer"
	"gcview/engine/snapshot"
)

// The CPU time between two polls of the GC state, each of which stops the thread.
// The interval is shorter when the polls are the only measurement of GC time.
const (
	timedTickInterval   = 20 * time.Millisecond
	untimedTickInterval = 4 * time.Millisecond
)

// minCycleTime is the weight of an untimed cycle in which no tick occurred. With a
// weight of 0, the cycle's stack would be omitted from a flame graph.
const minCycleTime = 100 * time.Microsecond

// A gcSampler stops the thread that increments GC.count. The sample's weight is the
// GC time of the whole cycle, including lazy sweeping.
type gcSampler struct {
	*target
	// measuresGCTime is true if Ruby measures GC time itself.
	measuresGCTime bool
	tickPeriod     time.Duration
	// isCycleTimed is true if Ruby has measured GC time since cycle began.
	isCycleTimed bool

	// gcCount is GC.count at the start of cycle.
	cycle   pendingSample
	gcCount int64
	// cycleTime is the GC time of the current cycle so far. startGCTime is Ruby's total
	// GC time at the start of that cycle.
	cycleTime, startGCTime time.Duration
	// excessTime is the sum of minCycleTime weights not yet subtracted from later
	// cycles, which keeps the total unbiased.
	excessTime time.Duration
}

func (t *target) armGC() (sampler, error) {
	gcState, err := t.ruby.ReadGCState()
	if err != nil {
		return nil, err
	}
	g := &gcSampler{target: t, gcCount: gcState.GCCount}
	g.setTimingMode(g.isTimed(gcState))
	return g.run, t.startTracer(g.buildTriggers()...)
}

func (g *gcSampler) isTimed(gcState gc.State) bool {
	return gcState.Flags&g.ruby.Layout.Bits.MeasureTime != 0
}

// setTimingMode sets measuresGCTime and tickPeriod from timed, the value of
// GC.measure_total_time, which the program can change at any time.
func (g *gcSampler) setTimingMode(timed bool) {
	g.measuresGCTime, g.tickPeriod, g.isCycleTimed = timed, timedTickInterval, false
	if !timed {
		g.tickPeriod = untimedTickInterval
		g.addNote("This Ruby does not time its collector, so the times come from samples " + g.tickPeriod.String() + " apart.")
	}
}

func (g *gcSampler) buildTriggers() []tracer.Trigger {
	return []tracer.Trigger{{Period: uint64(g.tickPeriod)}, {Addr: g.ruby.Objspace.Add(g.ruby.Layout.GCCount)}}
}

func (g *gcSampler) run(ctx context.Context) error {
	err := g.forEachHit(ctx, g.handleHit)
	// If the process has exited, the time of the last cycle is estimated from ticks.
	total, readErr := g.ruby.ReadGCTime()
	gcState, _ := g.ruby.ReadGCState()
	if readErr != nil || gcState.GCCount != g.gcCount { // total includes later cycles.
		total.Known = false
	}
	g.endCycle(total)
	if errors.Is(err, tracer.ErrDetached) || g.gaps.hasJustResumed() {
		g.countDroppedSamples(reasonSamplingGap, gcState.GCCount-g.gcCount)
	}
	return err
}

func (g *gcSampler) handleHit(hit tracer.Hit) error {
	total, err := g.ruby.ReadGCTime()
	if err != nil {
		return err
	}
	gcState, err := g.ruby.ReadGCState()
	if err != nil || !g.tracer.IsHitThreadSuspended() {
		return err
	}
	elapsedTick := g.tickPeriod
	if timed := g.isTimed(gcState); timed != g.measuresGCTime {
		g.setTimingMode(timed)
		if err := g.tracer.Watch(g.buildTriggers()); err != nil {
			return err
		}
	}
	collecting := gcState.Flags&layout.FlagDuringGC != 0
	switch {
	// Detect a new cycle by the count, not by the trigger, because a tick during the
	// watchpoint's trap replaces the watchpoint's signal.
	case gcState.GCCount != g.gcCount && (collecting || hit.Trigger != triggerClock):
		return g.beginCycle(hit, total)
	case hit.Trigger != triggerClock:
	case collecting:
		g.cycleTime += elapsedTick
	case gcState.Flags.Mode() == layout.ModeNone:
		g.endCycle(total)
	}
	return nil
}

func (g *gcSampler) beginCycle(hit tracer.Hit, total snapshot.Optional[float64]) error {
	thread, err := g.walkHitThread(hit.TID)
	if err != nil || hit.Trigger == triggerClock && !g.stack.Collecting {
		return err
	}
	g.endCycle(total)
	g.gcCount, g.startGCTime, g.isCycleTimed = g.stack.Collector.GCCount, convertToDuration(total.Value), g.measuresGCTime && total.Known
	g.saveSample(&g.cycle, thread)
	return nil
}

// endCycle adds the sample of the current cycle. Its weight is total minus
// startGCTime, or the tick-based cycleTime if Ruby did not time the whole cycle.
func (g *gcSampler) endCycle(total snapshot.Optional[float64]) {
	if g.isCycleTimed && total.Known {
		g.cycleTime = max(0, convertToDuration(total.Value)-g.startGCTime)
	}
	if !g.cycle.timestamp.IsZero() {
		if g.cycleTime == 0 {
			g.uncertainty.unmeasuredCycleCount.Add(1)
			g.cycleTime, g.excessTime = minCycleTime, g.excessTime+minCycleTime
		} else if !g.isCycleTimed {
			deducted := min(g.excessTime, g.cycleTime-minCycleTime)
			g.cycleTime, g.excessTime = g.cycleTime-deducted, g.excessTime-deducted
		}
		g.addSample(g.cycle, int64(g.cycleTime))
	}
	g.cycle.timestamp, g.cycleTime = time.Time{}, 0
}

func convertToDuration(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second))
}
