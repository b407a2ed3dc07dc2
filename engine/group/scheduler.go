package group

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/task"
)

// The CPU budget of a group, in fractions of one core. The remainder up to 5% is for
// Go's collector and for the consumer.
const (
	pollingBudget   = 0.02
	sharingBudget   = 0.005
	breakdownBudget = 0.005
	stacksBudget    = 0.003
	// budgetBurst is the CPU time that each of them may use at once.
	budgetBurst = 100 * time.Millisecond
)

const (
	// minPollInterval is the interval between rounds of polls while the budget allows it.
	minPollInterval = 250 * time.Millisecond
	// scanInterval is the minimum interval between the scans for new processes.
	scanInterval = 450 * time.Millisecond
	// staleTimeout is the time for which requests must fail before a member is stale.
	staleTimeout = 5 * time.Second
)

// A request asks followers to run an action on their goroutines.
type request struct {
	action func(*follower)
	// pendingCount is the number of followers that have not completed the action. done
	// is closed when it reaches 0.
	pendingCount atomic.Int64
	done         chan struct{}
}

func (r *request) complete() {
	if r.pendingCount.Add(-1) == 0 {
		close(r.done)
	}
}

// runOnFollowers runs action on each of followers that is idle, and waits for them
// for at most timeout. A follower that is still busy is skipped.
func runOnFollowers(ctx context.Context, followers []*follower, action func(*follower), timeout time.Duration) {
	r := &request{action: action, done: make(chan struct{})}
	r.pendingCount.Store(int64(len(followers)) + 1)
	for _, f := range followers {
		select {
		case f.requests <- r:
		default:
			r.complete()
		}
	}
	r.complete()
	select {
	case <-r.done:
	case <-ctx.Done():
	case <-time.After(timeout):
	}
}

// runPolling scans for processes and polls every member, until ctx is canceled or
// no process remains.
func (g *Group) runPolling(ctx context.Context, d *discovery) {
	budget := live.NewCPUBudget(pollingBudget, budgetBurst)
	for delay, scanTime := minPollInterval, time.Now(); task.Sleep(ctx, delay) == nil; {
		var followers []*follower
		cpuTime := proc.MeasureProcessCPUTime(func() {
			followers = slices.DeleteFunc(g.listFollowers(), func(f *follower) bool { return f.published.Load() == nil })
			for _, f := range followers {
				f.updateStaleness()
			}
			runOnFollowers(ctx, followers, (*follower).poll, minPollInterval)
			if time.Since(scanTime) >= scanInterval {
				scanTime = time.Now()
				_ = d.scan(ctx) // The next scan retries the list, and known processes are unaffected.
			}
		})
		if d.isFinished() {
			close(g.done)
			return
		}
		delay = max(minPollInterval, budget.Charge(min(cpuTime, computeMaxRoundCost(len(followers)))))
	}
}

// computeMaxRoundCost returns an upper bound on the CPU time of a round of polls and its scan.
// The measured time also includes the program's other work, such as the analysis of a dump,
// which would otherwise delay the next round by 1/pollingBudget times as long.
func computeMaxRoundCost(followerCount int) time.Duration {
	const maxScanCost, maxPollCost = 20 * time.Millisecond, 2 * time.Millisecond
	return maxScanCost + time.Duration(followerCount)*maxPollCost
}

// A job is an expensive read. It runs on one member at a time, in rotation.
type job struct {
	action func(*follower)
	// budget is a fraction of one core.
	budget float64
	// minInterval is the minimum interval between two runs on a member whose RSS is stable.
	minInterval time.Duration
	// needsProbe excludes the members whose heap cannot be read.
	needsProbe bool
}

func (g *Group) listJobs() []job {
	jobs := []job{{(*follower).readSharing, sharingBudget, 5 * time.Second, false}}
	if g.options.MeasuresRSSBreakdown {
		jobs = append(jobs, job{(*follower).measureBreakdown, breakdownBudget, 15 * time.Second, true})
	}
	if g.options.ReadsStacks {
		jobs = append(jobs, job{(*follower).readStacks, stacksBudget, 2 * time.Second, true})
	}
	return jobs
}

// A jobRun is the time of a job's last run on a member, and the RSS in bytes at that time.
type jobRun struct {
	time time.Time
	rss  int64
}

// computePriority returns the age of the last run, weighted by the relative change of the
// RSS since then: a change of 10% counts as 11 times the age.
func (r jobRun) computePriority(now time.Time, rss int64) float64 {
	const changeWeight = 100
	change := math.Abs(float64(rss-r.rss)) / float64(max(rss, r.rss, 1))
	return now.Sub(r.time).Seconds() * (1 + changeWeight*change)
}

// runJob runs j on the member with the highest priority, as often as the budget allows.
func (g *Group) runJob(ctx context.Context, j job) {
	const idleDelay = time.Second
	budget := live.NewCPUBudget(j.budget, budgetBurst)
	runs := map[*follower]jobRun{}
	for delay := minPollInterval; task.Sleep(ctx, delay) == nil; {
		var next *follower
		delay = budget.Charge(proc.MeasureProcessCPUTime(func() {
			if next = j.selectFollower(g.listFollowers(), runs); next != nil {
				runOnFollowers(ctx, []*follower{next}, j.action, blockedTimeout)
			}
		}))
		// Jobs run in batches, because a wakeup can cost as much as a job.
		if next == nil || delay > 0 {
			delay = max(delay, idleDelay)
		}
	}
}

// selectFollower returns the member with the highest priority and updates its
// entry in runs, or returns nil if none is due. It deletes the entries of ended members.
func (j job) selectFollower(followers []*follower, runs map[*follower]jobRun) (selected *follower) {
	maps.DeleteFunc(runs, func(f *follower, _ jobRun) bool { return f.published.Load() == nil })
	run, maxPriority := jobRun{time: time.Now()}, j.minInterval.Seconds()
	for _, f := range followers {
		m := f.published.Load()
		if m == nil || j.needsProbe && m.Frame == nil || m.IsStale {
			continue
		}
		if priority := runs[f].computePriority(run.time, m.RSS); priority > maxPriority {
			selected, maxPriority, run.rss = f, priority, m.RSS
		}
	}
	if selected != nil {
		runs[selected] = run
	}
	return selected
}
