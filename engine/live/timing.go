package live

import (
	"time"

	"gcview/engine/cruby/layout"
	"gcview/engine/snapshot"
)

// A timingMonitor detects collections that ran while GC.measure_total_time was
// false, even if the flag was true again by the next sample.
//
// An increased GC count with an unchanged total time does not imply an untimed
// collection, for two reasons. First, Ruby 3.1 and 3.2 add to the total after they
// clear during_gc; see [sample.mayBeInExitClock]. Second, while a process has a CPU
// timer or RLIMIT_CPU, its CPU clock advances only at scheduler ticks, so a short
// collection adds zero.
//
// However, a timed collection also stores the CPU clock as its start time. Once the
// clock exceeds gcTimer.startTime, every timed collection changes the [gcTimer].
type timingMonitor struct {
	// lastUntimedGC is the last collection whose time may be partly missing from Ruby's
	// total. It is unknown while the total is complete.
	lastUntimedGC snapshot.Optional[int64]
	wasTimingOff  bool

	timer gcTimer
	// checkedGCCount is the last collection that needs no further check.
	checkedGCCount int64
	// hasClockAdvanced is true if the CPU clock passed timer.startTime before the
	// collection after checkedGCCount began.
	hasClockAdvanced bool
}

// A gcTimer contains the fields of objspace that only a timed collection writes.
type gcTimer struct {
	totalTime snapshot.Optional[int64]
	startTime time.Duration
}

// getTimer returns the gcTimer of s, or the zero value before Ruby 3.1.
func (s *sample) getTimer() gcTimer {
	return gcTimer{s.GCTime(), time.Duration(s.TimerStart())}
}

// mayBeInExitClock reports whether the latest collection may not have added its time
// to the total although during_gc is clear. On 3.1 and 3.2 gc_exit clears the flag
// before it calls gc_exit_clock, whose system call is a likely preemption point. An
// allocation since the start of the cycle shows that gc_exit has returned.
func (s *sample) mayBeInExitClock() bool {
	return s.Layout.Bits.MeasureTime != 0 && !s.IsTimingOff() && !s.FieldValue("marking_time").Known &&
		s.FieldValue("total_allocated_objects").Value == s.AllocatedObjectsAtStart()
}

// addSample processes the next sample s. It must also be called for samples with an
// unchanged objspace, because it uses s.cpuClock.
func (m *timingMonitor) addSample(s *sample) {
	if m.wasTimingOff || s.IsTimingOff() {
		m.lastUntimedGC = snapshot.Known(s.GCCount())
	}
	m.wasTimingOff = s.IsTimingOff()

	switch timer := s.getTimer(); {
	case !timer.totalTime.Known:
		return
	case timer != m.timer:
		m.timer, m.hasClockAdvanced = timer, false
	case s.GCCount() == m.checkedGCCount:
	case s.Flags()&layout.FlagDuringGC != 0 || s.mayBeInExitClock():
		return
	case m.hasClockAdvanced:
		m.lastUntimedGC = snapshot.Known(s.GCCount())
	}
	m.checkedGCCount = s.GCCount()
	m.hasClockAdvanced = m.hasClockAdvanced || s.cpuClock > m.timer.startTime
}
