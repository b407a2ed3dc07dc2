// Package group follows many Ruby processes within one CPU budget: given processes
// and their descendants, or every Ruby in a list of pids.
//
// Each process has its own goroutine, which performs every read that can block, so a
// process that hangs delays no other. A scheduler wakes all of them together, and
// lengthens its intervals when their total cost would exceed the budget.
package group

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/task"
)

// Options selects the processes of a group, and the data that is read.
type Options struct {
	// PIDs lists the processes that are followed with all their descendants. They need
	// not be Rubies. A descendant is still followed after its parent has exited.
	PIDs []int
	// WaitForStatus is set if PIDs[0] is a child of this program; see [live.Ruby].
	WaitForStatus func() proc.WaitStatus
	// ListPIDs, unless nil, returns further processes at each scan. [proc.ListPIDs]
	// selects every Ruby on the host.
	ListPIDs func() ([]int, error)
	// MeasuresRSSBreakdown adds the RSS breakdown to the frames.
	MeasuresRSSBreakdown bool
	// ReadsStacks sets [Member.Stacks].
	ReadsStacks bool
	// MeasuresPauses adds each pause to the frames. Its cost follows the pause rate, and is
	// outside the budget.
	MeasuresPauses bool
	// NewObserver, unless nil, is called for each new member.
	NewObserver func(*Member) Observer
}

// An Observer receives every state of one member. Its methods are called
// sequentially on that member's goroutine, and their CPU time counts against the
// group's budget.
type Observer interface {
	// Observe is called for the first state, and for each later one. Together their
	// frames contain every record.
	Observe(*Member)
	// Close is called once, with the last state: when the process has exited or called
	// exec, or when the group is closed.
	Close(*Member)
}

// A Group is a changing set of Ruby processes. Its methods are safe for concurrent
// use.
type Group struct {
	options    Options
	cancel     context.CancelFunc
	goroutines sync.WaitGroup
	done       chan struct{}
	// openSlots is a semaphore for the followers that are opening their process.
	openSlots chan struct{}

	mu sync.Mutex
	// followers contains the goroutines that examine or follow a process, by pid.
	followers map[int]*follower
}

func newGroup(options Options) *Group {
	return &Group{options: options, done: make(chan struct{}), openSlots: make(chan struct{}, 1), followers: map[int]*follower{}}
}

// Start follows the processes that options selects, until ctx is canceled or the
// group is closed. It fails if one of options.PIDs does not exist.
func Start(ctx context.Context, options Options) (*Group, error) {
	if err := proc.CheckPlatform(); err != nil {
		return nil, err
	}
	g := newGroup(options)
	d, err := newDiscovery(g)
	if err != nil {
		return nil, err
	}
	ctx, g.cancel = context.WithCancel(ctx)
	if err := d.scan(ctx); err != nil {
		g.Close()
		return nil, fmt.Errorf("listing the processes: %w", err)
	}
	g.goroutines.Go(func() { g.runPolling(ctx, d) })
	for _, job := range g.listJobs() {
		g.goroutines.Go(func() { g.runJob(ctx, job) })
	}
	return g, nil
}

// Done returns a channel that is closed when all of Options.PIDs and their Ruby
// descendants have exited. With Options.ListPIDs it is never closed.
func (g *Group) Done() <-chan struct{} { return g.done }

// blockedTimeout is the time after which a follower is assumed to be blocked in a
// read, and is no longer waited for.
const blockedTimeout = 3 * time.Second

// Close closes the observers and releases the processes, which continue to run. It
// does not wait longer than blockedTimeout for a blocked read.
func (g *Group) Close() {
	g.cancel()
	waitWithTimeout(&g.goroutines, blockedTimeout)
}

func waitWithTimeout(goroutines *sync.WaitGroup, timeout time.Duration) {
	done := make(chan struct{})
	go func() { goroutines.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(timeout):
	}
}

// WaitUntilSampled waits until each process found so far has its first state or is
// known not to be a Ruby. It stops waiting when no process has made progress for
// blockedTimeout. The only error is ctx.Err().
func (g *Group) WaitUntilSampled(ctx context.Context) error {
	pending, progressTime := g.listFollowers(), time.Now()
	return task.Retry(ctx, task.Backoff{Delay: 5 * time.Millisecond}, func() (bool, error) {
		previousCount := len(pending)
		if pending = slices.DeleteFunc(pending, (*follower).isSampled); len(pending) < previousCount {
			progressTime = time.Now()
		}
		return len(pending) > 0 && time.Since(progressTime) < blockedTimeout, nil
	})
}

// Members returns the current state of each Ruby, ordered by pid, with each process
// immediately followed by its workers.
func (g *Group) Members() []*Member {
	members, infos, parents := map[int]*Member{}, map[int]live.ProcessInfo{}, map[int]int{}
	for _, f := range g.listFollowers() {
		if m := f.published.Load(); m != nil {
			members[m.PID], infos[m.PID], parents[m.PID] = m, m.ProcessInfo, m.ParentPID
		}
	}
	list := make([]*Member, 0, len(members))
	for _, info := range live.SortByParent(infos, parents) {
		m := *members[info.PID]
		m.Depth = info.Depth
		list = append(list, &m)
	}
	return list
}

func (g *Group) listFollowers() []*follower {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.AppendSeq(make([]*follower, 0, len(g.followers)), maps.Values(g.followers))
}

// startFollower starts a goroutine that follows the process if it is a Ruby.
func (g *Group) startFollower(ctx context.Context, stat proc.Stat) *follower {
	f := newFollower(&g.options, stat)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.followers[stat.PID] = f
	g.goroutines.Go(func() {
		releaseSlot := g.acquireOpenSlot()
		isRuby := f.start(ctx)
		if releaseSlot(); isRuby {
			f.serveRequests(ctx)
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.followers[stat.PID] == f {
			delete(g.followers, stat.PID)
		}
		close(f.done)
	})
	return f
}

// acquireOpenSlot makes followers open their processes in turn: each reads every page of
// its heap, so hundreds at once would take hundreds of threads and megabytes. The slot is
// released after openSlotTimeout at the latest, because a read may block.
func (g *Group) acquireOpenSlot() (release func()) {
	const openSlotTimeout = 250 * time.Millisecond
	g.openSlots <- struct{}{}
	release = sync.OnceFunc(func() { <-g.openSlots })
	time.AfterFunc(openSlotTimeout, release)
	return release
}
