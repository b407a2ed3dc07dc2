package monitor

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"gcview/engine/group"
	"gcview/engine/proc"
)

// Growth below 1/minGrowthDivisor of the cgroup's limit counts as none.
const minGrowthDivisor = 50

// A cgroupTrigger selects the process to dump when the processes of a cgroup pass the
// threshold together, which they do before any one of them. It is safe for concurrent use.
type cgroupTrigger struct {
	mu        sync.Mutex
	processes map[int]*cgroupProcess
	// isEnabled is false while the initial processes are opened in turn, because the first
	// would be selected without a comparison.
	isEnabled atomic.Bool
}

// A cgroupProcess contains the sizes of one process, in bytes.
type cgroupProcess struct {
	// cgroup is the content of /proc/PID/cgroup.
	cgroup string
	// baselineRSS is the RSS when the process was found, or when its last worker was. A
	// master's growth before a fork is the boot of the application.
	baselineRSS int64
	rss         int64
	// privateBytes equals rss if it is unknown.
	privateBytes int64
	// dumpTime is the end of the last successful dump.
	dumpTime time.Time
}

// updateProcess stores the sizes of m, which must have a frame.
func (t *cgroupTrigger) updateProcess(m *group.Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.processes[m.PID]
	if p == nil {
		p = &cgroupProcess{cgroup: proc.ReadCgroupMembership(m.PID), baselineRSS: m.RSS}
		t.processes[m.PID] = p
		if master := t.processes[getMasterPID(m)]; master != nil {
			master.baselineRSS = master.rss
		}
	}
	p.rss, p.privateBytes = m.RSS, cmp.Or(m.Private.Value, m.RSS)
}

func (t *cgroupTrigger) removeProcess(pid int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.processes, pid)
}

func (t *cgroupTrigger) recordDump(pid int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.processes[pid]; p != nil {
		p.dumpTime = time.Now()
	}
}

// isSelected reports whether process pid has grown most in its cgroup, whose limit is
// limitBytes. If none has grown, as when the monitor starts late, the private memory decides.
// It is false for cooldown after a dump of any process that is still in the cgroup, so that
// similar workers are not stopped in turn.
func (t *cgroupTrigger) isSelected(pid int, limitBytes int64, cooldown time.Duration) bool {
	if !t.isEnabled.Load() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.processes[pid]
	p.cgroup = proc.ReadCgroupMembership(pid) // A supervisor may have moved the process.
	if !t.isNextToDump(p, limitBytes, cooldown) {
		return false
	}
	// The cgroup's usage may include growth that follows another process's last state.
	t.refreshRSS(p.cgroup)
	return t.isNextToDump(p, limitBytes, cooldown) && !t.hasPendingWorker(p.cgroup)
}

// refreshRSS reads the current RSS of each process in cgroup. t.mu must be locked.
func (t *cgroupTrigger) refreshRSS(cgroup string) {
	for pid, p := range t.processes {
		if p.cgroup != cgroup {
			continue
		}
		if status, _ := proc.ReadStatus(pid); status.HasMemory() {
			p.rss = status.Bytes("VmRSS")
		}
	}
}

// isNextToDump reports whether no process in the cgroup of p has grown more, or was dumped
// within cooldown. t.mu must be locked.
func (t *cgroupTrigger) isNextToDump(p *cgroupProcess, limitBytes int64, cooldown time.Duration) bool {
	computeGrowth := func(p *cgroupProcess) int64 {
		if growth := p.rss - p.baselineRSS; growth >= limitBytes/minGrowthDivisor {
			return growth
		}
		return 0
	}
	for _, other := range t.processes {
		order := cmp.Or(cmp.Compare(computeGrowth(other), computeGrowth(p)), cmp.Compare(other.privateBytes, p.privateBytes))
		if other.cgroup == p.cgroup && (order > 0 || time.Since(other.dumpTime) < cooldown) {
			return false
		}
	}
	return true
}

// hasPendingWorker reports whether a process in cgroup has a new worker that has not been
// sampled yet, and that may be the one that grows. t.mu must be locked.
func (t *cgroupTrigger) hasPendingWorker(cgroup string) bool {
	const maxDiscoveryDelay = 3 * time.Second
	for pid, p := range t.processes {
		if p.cgroup != cgroup {
			continue
		}
		for _, child := range proc.ListChildren(pid) {
			if t.processes[child] == nil && proc.ReadAge(child) < maxDiscoveryDelay && proc.FindMaster(child) == pid {
				return true
			}
		}
	}
	return false
}
