package live

import (
	"gcview/engine"
	"gcview/engine/snapshot"
)

// A gcPosition is the part of the collector's state that distinguishes frames.
type gcPosition struct {
	sample *sample
	phase  snapshot.Phase
	// completedCount is the number of completed cycles.
	completedCount int64
}

func (p *poller) position() gcPosition {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.history.position()
}

// markCycleStepped makes the times of the cycle in progress unknown.
func (p *poller) markCycleStepped() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.history.lastSteppedGC = p.history.lastSample.GCCount()
}

// An advanceWaiter waits for the collector to advance by granularity.
type advanceWaiter struct {
	from        gcPosition
	granularity engine.Granularity
	done        chan struct{}
}

// notifyOnAdvance returns a channel that is closed when the collector has advanced
// by granularity since from. Intermediate samples therefore wake no other thread.
func (p *poller) notifyOnAdvance(from gcPosition, granularity engine.Granularity) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	done := make(chan struct{})
	p.waiter = &advanceWaiter{from, granularity, done}
	p.notifyWaiter()
	return done
}

func (p *poller) notifyWaiter() {
	if a := p.waiter; a != nil && p.history.position().hasAdvanced(a.from, a.granularity) {
		close(a.done)
		p.waiter = nil
	}
}

// hasAdvanced reports whether p is at least one unit of granularity past earlier.
func (p gcPosition) hasAdvanced(earlier gcPosition, granularity engine.Granularity) bool {
	switch granularity {
	case engine.GranularityCycle:
		return p.completedCount > earlier.completedCount
	case engine.GranularityPhase:
		return p.sample.GCCount() > earlier.sample.GCCount() || p.phase != earlier.phase
	default:
		return p.sample != earlier.sample
	}
}
