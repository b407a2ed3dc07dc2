package live

import (
	"context"
	"fmt"

	"gcview/engine"
	"gcview/engine/live/pause"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// StartPauseMeter adds the GC pauses of r to log. See [pause.StartMeter].
func (r *Ruby) StartPauseMeter(log *pause.Log) (*pause.Meter, error) {
	return pause.StartMeter(pause.Target{Ruby: r.Ruby, PID: r.PID, OpenVM: r.OpenVM}, log)
}

// pauseState is the pause measurement of a Source.
type pauseState struct {
	isEnabled bool
	limits    pause.Limits
	// isStepping is true during SuspendAt.
	isStepping bool
	// log is nil until the current Ruby is first measured, and meter while it is not.
	log   *pause.Log
	meter *pause.Meter
}

func (p *pauseState) stopMeter() {
	if p.meter != nil {
		p.meter.Stop()
		p.meter = nil
	}
}

// discardLog stops the meter and discards its log, because the Ruby is being replaced.
func (p *pauseState) discardLog() {
	p.stopMeter()
	p.log = nil
}

// SetPauseLimits bounds the memory of pause measurement. It must be called before that is
// first enabled.
func (s *Source) SetPauseLimits(limits pause.Limits) { s.pauses.limits = limits }

// IsMeasuringPauses implements [engine.PauseMeter].
func (s *Source) IsMeasuringPauses() bool { return s.pauses.isEnabled }

// SetPauseMeasurement implements [engine.PauseMeter]. The setting also applies to the
// Ruby that replaces the current one after an exec.
func (s *Source) SetPauseMeasurement(enabled bool) {
	s.pauses.isEnabled = enabled
	s.publishCounters()
}

// updatePauseMeter runs the meter if it is enabled, except while the process is stepped:
// stepping needs the debug registers, and its stops are not GC pauses.
func (s *Source) updatePauseMeter() {
	p := &s.pauses
	switch {
	case !p.isEnabled || p.isStepping || s.stepper.IsSuspended():
		p.stopMeter()
	case p.meter == nil && !s.HasExited(): // The pid of an exited process may have been reused.
		if p.log == nil {
			p.log = pause.NewLog(s.startTime, p.limits)
		}
		p.meter, _ = s.ruby.StartPauseMeter(p.log) // It fails only at an exit, which the poller detects.
	}
}

// loadPauses returns every pause that has ended, or nil if none was ever measured.
func (s *Source) loadPauses() *snapshot.PauseLog {
	if s.updatePauseMeter(); s.pauses.log == nil {
		return nil
	}
	if s.pauses.meter != nil {
		s.pauses.meter.Flush()
	}
	return s.pauses.log.Load()
}

// highPauseOverhead is the overhead above which there is a warning.
const highPauseOverhead = 0.1

// listPauseWarnings returns a warning if pauses were measured by polling, and one if their
// measurement is expensive.
func (s *Source) listPauseWarnings() (warnings []task.Warning) {
	log := s.frame.Pauses
	if log == nil {
		return nil
	}
	if log.PollingCause != "" {
		warnings = append(warnings, task.Warning{Message: "pauses were measured by polling, which sees only the long ones and the total: " + log.PollingCause})
	}
	if log.Overhead.Value > highPauseOverhead {
		warnings = append(warnings, task.Warning{Message: fmt.Sprintf("measuring pauses costs this process over %.0f%% of its CPU time: "+
			"a watchpoint slows each pause, context switch and large memory copy", 100*highPauseOverhead)})
	}
	return warnings
}

// A meteredStepper is a stepper that stops the pause meter while the process is stepped.
type meteredStepper struct{ *stepper }

func (st meteredStepper) SuspendAt(ctx context.Context, granularity engine.Granularity) error {
	st.source.pauses.isStepping = true
	st.source.updatePauseMeter()
	defer func() {
		st.source.pauses.isStepping = false
		st.source.updatePauseMeter()
	}()
	return st.stepper.SuspendAt(ctx, granularity)
}

func (st meteredStepper) Resume() error {
	defer st.source.updatePauseMeter()
	return st.stepper.Resume()
}
