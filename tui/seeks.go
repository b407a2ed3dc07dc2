package tui

import (
	"context"
	"sync/atomic"

	"gcview/engine"
)

// seekQueue assigns sequence numbers to the seeks sent to the driver, so that
// pending seeks can be counted and cancelled.
type seekQueue struct {
	sentCount int64
	// consumedCount is the sequence number of the last seek that was started or
	// cancelled.
	consumedCount atomic.Int64
}

// enqueue returns a command that runs seek unless it has been cancelled.
func (s *seekQueue) enqueue(seek engine.Command) engine.Command {
	s.sentCount++
	n := s.sentCount
	return func(ctx context.Context, d *engine.Driver) error {
		if !s.consumedCount.CompareAndSwap(n-1, n) {
			return nil
		}
		return seek(ctx, d)
	}
}

func (s *seekQueue) pendingCount() int64 { return s.sentCount - s.consumedCount.Load() }

func (s *seekQueue) cancelPending() { s.consumedCount.Store(s.sentCount) }
