package live

import (
	"cmp"
	"math"
	"time"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// computeWorkerScanInterval returns the interval between the scans of a process's children
// after elapsed. It starts short, because the workers of a benchmark may live for only a second.
func computeWorkerScanInterval(elapsed time.Duration) time.Duration {
	return min(max(elapsed/10, 100*time.Millisecond), time.Second)
}

// A workerTracker describes the workers of a process, which a source does not read: its
// forks, the Rubies that it runs, as rake test does, and those that its wrapper runs beside it.
type workerTracker struct {
	// note is the latest non-empty result of formatWorkersNote.
	note string
	// cpuClocks contains the CPU clock of each worker at the last scan, by pid. cpuTime is
	// the total of all workers so far.
	cpuClocks   map[int]time.Duration
	cpuTime     time.Duration
	cpuFraction snapshot.Optional[float64]
}

// listOtherRubies returns the pids of the workers of r.
func (r *Ruby) listOtherRubies() []int {
	// After a wrapper has exited, its tree no longer contains r.
	if r.WrapperPID != 0 {
		if pids := proc.ListSameExecutableInTree(r.PID, r.WrapperPID); len(pids) > 0 {
			return pids
		}
	}
	return proc.ListSameExecutableChildren(r.PID)
}

// scanWorkers updates p.workers.
func (p *poller) scanWorkers() {
	cpuClocks, pids := map[int]time.Duration{}, p.ruby.listOtherRubies()
	for _, pid := range pids {
		cpuClocks[pid], _ = proc.ReadCPUClock(pid) // The clock of a worker that has exited is 0.
	}
	note := formatWorkersNote(p.ruby.PID, proc.SelectWorkers(p.ruby.PID, pids))
	p.mu.Lock()
	defer p.mu.Unlock()
	t := &p.workers
	for pid, cpuClock := range cpuClocks {
		t.cpuTime += max(0, cpuClock-t.cpuClocks[pid])
	}
	t.cpuClocks, t.note = cpuClocks, cmp.Or(note, t.note)
	if masterTime, err := proc.ReadCPUClock(p.ruby.PID); err == nil && t.cpuTime > 0 {
		// Rounding keeps an insignificant change out of a trace.
		t.cpuFraction = snapshot.Known(math.Round(100*float64(t.cpuTime)/float64(t.cpuTime+masterTime)) / 100)
	}
}
