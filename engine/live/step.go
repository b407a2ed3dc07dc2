package live

import (
	"context"
	"errors"
	"slices"
	"time"

	"gcview/engine"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
	"gcview/engine/snapshot"
)

const (
	// The amount marked or swept per step, if watchpoints are available. Each object
	// and page costs the process a trap of several microseconds. The marking step size
	// starts small and doubles, because a minor collection may mark a few dozen objects
	// and a major one millions.
	minObjectsPerStep = 8
	maxObjectsPerStep = 1024
	pagesPerStep      = 8
	// retryRunDuration is how long the process runs after a stop in an inconsistent
	// state.
	retryRunDuration = 50 * time.Microsecond
	// stepFlagsMask selects the flags that distinguish stops: the mode, whether
	// compaction is pending, and whether the collector has returned.
	stepFlagsMask = layout.ModeMask | layout.FlagCompacting | layout.FlagDuringGC
)

// A stepper is the [engine.Suspender] of a Source. The process is traced only from
// the first step until it is resumed.
type stepper struct {
	source *Source
	tracer *tracer.Tracer
	// usesWatchpoints is true if triggers are hardware watchpoints. Otherwise they are
	// polled, and the process stops shortly after they fire.
	usesWatchpoints bool
	triggers        []tracer.Trigger
	// objectsPerStep is the size of the last step, if it was a marking step.
	objectsPerStep uint64
	// details describes the last step. It is empty during a step.
	details snapshot.StepDetails
}

// getDetails returns the details of the last step, until the process resumes.
func (st *stepper) getDetails() snapshot.StepDetails {
	if !st.IsSuspended() {
		return snapshot.StepDetails{}
	}
	return st.details
}

func (st *stepper) IsSuspended() bool { return st.tracer != nil && st.tracer.IsAttached() }

func (st *stepper) Resume() error {
	if st.tracer != nil {
		st.tracer.Close()
		st.tracer = nil
	}
	return nil
}

func (st *stepper) SuspendAt(ctx context.Context, granularity engine.Granularity) error {
	for {
		err := st.step(ctx, granularity)
		if err == nil {
			return nil
		}
		_ = st.Resume() // Resume never fails.
		st.source.publishPendingChanges()
		if !errors.Is(err, tracer.ErrExec) && !errors.Is(err, tracer.ErrExited) && !errors.Is(err, proc.ErrExited) {
			return err
		}
		if err := st.source.waitForRuby(ctx); err != nil {
			return err
		}
	}
}

// step runs the process from trigger to trigger until it has advanced by
// granularity and a consistent frame can be read.
func (st *stepper) step(ctx context.Context, granularity engine.Granularity) error {
	s := st.source
	wasSuspended := st.IsSuspended()
	st.details = snapshot.StepDetails{}
	if err := st.attachTracer(); err != nil {
		return err
	}
	if _, err := s.poller.poll(); errors.Is(err, proc.ErrExited) {
		return err
	}
	w := stepState{granularity: granularity, start: s.poller.position()}
	if granularity == engine.GranularityStep && w.start.phase != snapshot.PhaseMutator {
		s.poller.markCycleStepped()
	}
	if granularity == engine.GranularityStep && w.start.phase == snapshot.PhaseMark {
		w.objectsPerStep = min(max(2*st.objectsPerStep, minObjectsPerStep), maxObjectsPerStep)
	}
	w.current, st.objectsPerStep = w.start, w.objectsPerStep
	observer := newStepObserver(s, w.start.sample, granularity, wasSuspended)
	for unreadable := false; ; {
		if err := st.runToNextStop(ctx, w.selectTriggers(s.ruby), unreadable); err != nil {
			return err
		}
		_, err := s.poller.poll()
		if err == nil && w.recordStop(s.poller.position(), st.usesWatchpoints) {
			if err = s.refreshFrame(); err == nil {
				st.details = observer.finishStep()
				s.frame.Step = st.details // No other goroutine has the frame yet.
				return nil
			}
		} else if err == nil && !w.awaitsSweepCursors {
			observer.observeStop(w.current.sample)
		}
		if errors.Is(err, proc.ErrExited) {
			return err
		}
		unreadable = err != nil
	}
}

// attachTracer attaches the tracer and arms the phase triggers, so that no later
// phase change is missed.
func (st *stepper) attachTracer() (err error) {
	if st.IsSuspended() {
		return nil
	}
	_ = st.Resume() // Resume never fails.
	// The pid may have been reused by another process.
	if _, err := st.source.poller.poll(); errors.Is(err, proc.ErrExited) {
		return err
	}
	if st.tracer, err = tracer.Start(st.source.ruby.PID); err != nil {
		return err
	}
	st.usesWatchpoints, st.triggers, st.objectsPerStep = true, nil, 0
	return st.armTriggers(st.source.ruby.newPhaseTriggers())
}

func (st *stepper) armTriggers(triggers []tracer.Trigger) error {
	if slices.Equal(triggers, st.triggers) {
		return nil
	}
	st.triggers = triggers
	if st.usesWatchpoints {
		if err := st.tracer.Watch(triggers); !errors.Is(err, tracer.ErrNoWatchpoints) {
			return err
		}
		st.usesWatchpoints = false
	}
	return st.tracer.Poll(triggers)
}

// runToNextStop runs the process to its next stop. Polling can stop it in the
// middle of an update; it then runs for only retryRunDuration, so that the phase is
// not missed.
func (st *stepper) runToNextStop(ctx context.Context, triggers []tracer.Trigger, unreadable bool) error {
	if err := st.armTriggers(triggers); err != nil {
		return err
	}
	if unreadable && !st.usesWatchpoints {
		if _, _, err := st.tracer.NextWithin(retryRunDuration); err != nil {
			return err
		}
		return errors.Join(st.tracer.SuspendAll(), ctx.Err())
	}
	_, err := st.tracer.Next(ctx)
	if errors.Is(err, tracer.ErrNoWatchpoints) { // Watchpoints could not be set on a new thread.
		st.usesWatchpoints, st.triggers = false, nil
		return st.runToNextStop(ctx, triggers, false)
	}
	return err
}

// A stepState tracks the progress of one step.
type stepState struct {
	granularity    engine.Granularity
	start, current gcPosition
	objectsPerStep uint64
	// cursorMoveCount is the number of stops at which a sweep cursor had advanced.
	cursorMoveCount int
	// awaitsSweepCursors is true if the sweep has begun but its cursors are not set
	// yet. A frame read in that state would report the sweep as finished.
	awaitsSweepCursors bool
}

// recordStop records the position at a stop, and reports whether the step is
// complete.
func (w *stepState) recordStop(current gcPosition, usesWatchpoints bool) bool {
	for pool := range current.sample.Layout.Pool.Count {
		before, _ := w.current.sample.Cursors(pool)
		if now, _ := current.sample.Cursors(pool); before != 0 && now != before {
			w.cursorMoveCount++
			break
		}
	}
	w.awaitsSweepCursors = usesWatchpoints && w.current.phase == snapshot.PhaseMark && current.phase == snapshot.PhaseSweep
	w.current = current
	switch {
	case w.awaitsSweepCursors || current.sample.IsCompacting():
		return false
	case w.granularity != engine.GranularityStep:
		return current.hasAdvanced(w.start, w.granularity)
	case current.hasAdvanced(w.start, engine.GranularityPhase):
		return true
	case current.phase == snapshot.PhaseMark:
		return current.sample.MarkedSlotCount() != w.start.sample.MarkedSlotCount()
	default:
		return w.cursorMoveCount >= pagesPerStep || w.cursorMoveCount > 0 && !usesWatchpoints
	}
}

// selectTriggers returns the memory words whose change may end the step.
func (w *stepState) selectTriggers(r *Ruby) []tracer.Trigger {
	switch {
	case w.awaitsSweepCursors:
		return []tracer.Trigger{r.newFlagsTrigger(), r.newCursorTrigger(r.Layout.Pool.Count - 1)}
	case w.current.phase == snapshot.PhaseSweep && w.current.sample.Flags().Mode() == layout.ModeNone && w.current.sample.mayBeInExitClock():
		// The cycle's record, and with it the mutator phase, begins once gc_exit has added its time.
		return append(r.newPhaseTriggers(), tracer.Trigger{Addr: r.Objspace.Add(r.Layout.FieldOffsets["time"])})
	case w.granularity != engine.GranularityStep || w.current.phase == snapshot.PhaseMutator:
		return r.newPhaseTriggers()
	case w.current.phase == snapshot.PhaseMark:
		return []tracer.Trigger{r.newFlagsTrigger(), {Addr: r.Objspace.Add(r.Layout.MarkedSlots), Period: w.objectsPerStep}}
	case w.current.sample.Flags()&layout.FlagCompacting != 0: // Each stop would keep pages protected for longer.
		return r.newPhaseTriggers()
	}
	// There are more pools than watchpoints, but they are swept in order.
	var active, idle []tracer.Trigger
	for pool := range r.Layout.Pool.Count {
		if cursor, _ := w.current.sample.Cursors(pool); cursor != 0 {
			active = append(active, r.newCursorTrigger(pool))
		} else {
			idle = append(idle, r.newCursorTrigger(pool))
		}
	}
	triggers := slices.Concat([]tracer.Trigger{r.newFlagsTrigger()}, active, idle)
	return triggers[:min(len(triggers), tracer.MaxWatchpoints)]
}

func (r *Ruby) newFlagsTrigger() tracer.Trigger {
	return tracer.Trigger{Addr: r.Objspace.Add(r.Layout.Flags), Mask: uint32(stepFlagsMask)}
}

func (r *Ruby) newCursorTrigger(pool int) tracer.Trigger {
	return tracer.Trigger{Addr: r.Objspace.Add(r.Layout.Pool.Offset(pool) + r.Layout.Pool.SweepCursor)}
}

// newPhaseTriggers returns triggers for the flags and for the minor and major GC
// counts. A cycle cannot be read until one of those counts includes it.
func (r *Ruby) newPhaseTriggers() []tracer.Trigger {
	return []tracer.Trigger{
		r.newFlagsTrigger(),
		{Addr: r.Objspace.Add(r.Layout.Profile + layout.ProfileMinorCount)},
		{Addr: r.Objspace.Add(r.Layout.Profile + layout.ProfileMajorCount)},
	}
}
