package group

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// Refresh publishes a new state of each member, with its PSS and, if
// includesBreakdown is set, its RSS breakdown. It reads one process at a time, outside
// the budget, and waits for each for at most blockedTimeout.
func (g *Group) Refresh(ctx context.Context, includesBreakdown bool) {
	refresh := func(f *follower) {
		if f.readSharing(); f.probe != nil && includesBreakdown {
			f.measureBreakdown()
		}
		f.member.SampleTime = time.Time{} // The next state is due immediately.
		if f.poll(); f.member.SampleTime.IsZero() {
			f.member.SampleTime = f.published.Load().SampleTime
		}
	}
	for _, f := range g.listFollowers() {
		if m := f.published.Load(); m != nil && !m.IsStale {
			f.runAction(ctx, refresh)
		}
	}
}

// CompareWithMasters adds the causes of copying to the next frame of at most maxCount forked
// workers, those with the most private memory. It is outside the budget, like Refresh.
func (g *Group) CompareWithMasters(ctx context.Context, maxCount int) {
	workers := slices.DeleteFunc(g.Members(), func(m *Member) bool { return m.IsStale || m.Frame == nil || m.Frame.Source.MasterPID == 0 })
	slices.SortStableFunc(workers, func(a, b *Member) int { return cmp.Compare(b.Private.Value, a.Private.Value) })
	workers = workers[:min(len(workers), maxCount)]
	for _, f := range g.listFollowers() {
		if slices.ContainsFunc(workers, func(m *Member) bool { return m.Identity == f.identity }) {
			f.runAction(ctx, func(f *follower) { f.probe.CompareWithMaster(blockedTimeout / 2) })
		}
	}
}

// runAction runs action on the goroutine of f. Unlike runOnFollowers, it waits for a
// follower that is busy.
func (f *follower) runAction(ctx context.Context, action func(*follower)) {
	ctx, cancel := context.WithTimeout(ctx, blockedTimeout)
	defer cancel()
	r := &request{action: action, done: make(chan struct{})}
	r.pendingCount.Store(1)
	for requests := f.requests; ; requests = nil {
		select {
		case requests <- r:
			continue
		case <-r.done:
		case <-f.done:
		case <-ctx.Done():
		}
		return
	}
}
