package group

import (
	"context"
	"fmt"
	"time"

	"gcview/engine/proc"
	"gcview/engine/task"
)

const (
	// startupDuration is the time after a fork or exec during which a process is
	// examined repeatedly, because it may not have loaded Ruby yet.
	startupDuration = 15 * time.Second
	// The interval between the checks of a process grows with the number of processes,
	// which keeps the total rate constant: 50 stat files per second, and the children of
	// 10 childless processes.
	statIntervalPerProcess, childrenIntervalPerProcess = 20 * time.Millisecond, 100 * time.Millisecond
	maxCheckInterval                                   = 30 * time.Second
)

// A discovery finds the processes of a group. It reads only files that do not lock
// an address space, and is not safe for concurrent use.
type discovery struct {
	group      *Group
	candidates map[int]*candidate
}

// A candidate is a process that is a Ruby, or may become one or fork one.
type candidate struct {
	proc.Stat
	// isRoot is true for each of Options.PIDs, and isInTree also for their descendants.
	isRoot, isInTree, hasChildren bool
	// changeTime is the time of the fork, or of the last detected exec.
	changeTime time.Time
	// isExamined is true once the current program has had a follower.
	isExamined                      bool
	nextCheckTime, nextChildrenTime time.Time
	follower                        *follower
}

func newDiscovery(g *Group) (*discovery, error) {
	d := &discovery{group: g, candidates: map[int]*candidate{}}
	for _, pid := range g.options.PIDs {
		status, _ := proc.ReadStatus(pid) // The status of a missing process is empty.
		c := d.addCandidate(pid)
		if c == nil {
			return nil, fmt.Errorf("pid %d: %w", pid, proc.ErrNoProcess)
		}
		if leader := status.Int("Tgid"); leader != pid {
			return nil, fmt.Errorf("pid %d: %w; that is a thread of pid %d", pid, proc.ErrNoProcess, leader)
		}
		c.isRoot, c.isInTree, c.nextCheckTime = true, true, time.Time{}
	}
	return d, nil
}

// addCandidate returns the candidate for pid, or nil if the process has exited.
func (d *discovery) addCandidate(pid int) *candidate {
	if c := d.candidates[pid]; c != nil {
		return c
	}
	stat, isRunning := proc.ReadStat(pid)
	if !isRunning {
		return nil
	}
	forkTime := time.Now().Add(-proc.ReadAge(pid))
	// Between fork and exec, any child of a Ruby is a Ruby.
	c := &candidate{Stat: stat, changeTime: forkTime, nextCheckTime: forkTime.Add(proc.MinWorkerAge)}
	d.candidates[pid] = c
	return c
}

// scan adds new processes, removes exited ones, and starts a follower for each that
// may have become a Ruby.
func (d *discovery) scan(ctx context.Context) (err error) {
	if list := d.group.options.ListPIDs; list != nil {
		var pids []int
		pids, err = list()
		for _, pid := range pids {
			d.addCandidate(pid)
		}
	}
	now := time.Now()
	var queue []*candidate
	for _, c := range d.candidates {
		if c.isInTree {
			queue = append(queue, c)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		queue = append(queue, d.addChildren(queue[0], now)...)
	}
	now = time.Now() // A new candidate's nextCheckTime is relative to the time at which it was added.
	for pid, c := range d.candidates {
		if !d.checkCandidate(ctx, c, now) {
			delete(d.candidates, pid)
		}
	}
	return err
}

// isFinished reports whether all of Options.PIDs have exited, and none of their descendants
// is a Ruby or is about to become one. An orphaned daemon therefore does not keep a group alive.
func (d *discovery) isFinished() bool {
	const execTimeout = 2 * time.Second
	for _, c := range d.candidates {
		if c.isRoot || c.follower != nil && c.follower.hasStarted.Load() || time.Since(c.changeTime) < execTimeout {
			return false
		}
	}
	return d.group.options.ListPIDs == nil
}

// computeCheckInterval returns a short interval for a recently started program, and
// at most intervalPerProcess for each candidate.
func (d *discovery) computeCheckInterval(c *candidate, now time.Time, intervalPerProcess time.Duration) time.Duration {
	return min(now.Sub(c.changeTime)/4, time.Duration(len(d.candidates))*intervalPerProcess, maxCheckInterval)
}

// addChildren adds the children of parent to the tree, and returns the new ones. The
// children of a master are listed at every scan. Listing costs one read per thread,
// so a childless process is listed less often.
func (d *discovery) addChildren(parent *candidate, now time.Time) (added []*candidate) {
	if !parent.hasChildren && now.Before(parent.nextChildrenTime) {
		return nil
	}
	parent.nextChildrenTime = now.Add(d.computeCheckInterval(parent, now, childrenIntervalPerProcess))
	children := proc.ListChildren(parent.PID)
	if parent.hasChildren = len(children) > 0 && parent.IsRunning(); !parent.hasChildren {
		return nil
	}
	for _, pid := range children {
		if c := d.addCandidate(pid); c != nil && !c.isInTree {
			c.isInTree, added = true, append(added, c)
		}
	}
	return added
}

// checkCandidate starts a follower for c if necessary, and reports whether the process
// may still be running.
func (d *discovery) checkCandidate(ctx context.Context, c *candidate, now time.Time) bool {
	if f := c.follower; f != nil {
		if !task.IsClosed(f.done) {
			return true
		}
		if c.follower = nil; f.hasStarted.Load() { // The process has exited or called exec.
			c.changeTime, c.nextCheckTime = now, now
		}
	}
	if now.Before(c.nextCheckTime) {
		return true
	}
	stat, isRunning := proc.ReadStat(c.PID)
	if !isRunning || stat.Identity != c.Identity {
		return false
	}
	if stat.Program != c.Program {
		c.changeTime = now
	}
	c.Stat, c.nextCheckTime = stat, now.Add(d.computeCheckInterval(c, now, statIntervalPerProcess))
	if !c.isExamined || now.Sub(c.changeTime) < startupDuration {
		c.isExamined, c.follower = true, d.group.startFollower(ctx, stat)
	}
	return true
}
