package profile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"gcview/engine/cruby"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/task"
	"gcview/engine/units"
)

// watchChildren samples the current and future workers of the process until ctx is
// done, if Workers is set. It adds one note for each kind of child that is not sampled.
func (t *target) watchChildren(ctx context.Context) {
	var samplers sync.WaitGroup
	defer samplers.Wait()
	backoff := proc.ChildPollBackoff
	if t.options.Workers { // A new worker is not sampled until the next poll.
		backoff.Growth = 0
	}
	var previousWorkers []int
	var hasWorkersNote, hasExecChildNote bool
	_ = task.Retry(ctx, backoff, func() (bool, error) { // The only error is ctx.Err().
		workers, execChildren := proc.ClassifyChildren(t.ruby.PID)
		if t.options.Workers {
			for _, pid := range workers {
				if !slices.Contains(previousWorkers, pid) {
					samplers.Go(func() { t.sampleWorker(ctx, pid) })
				}
			}
			// The list of a master whose children change quickly can omit a worker.
			omitted := slices.DeleteFunc(previousWorkers, func(pid int) bool { return slices.Contains(workers, pid) })
			previousWorkers = slices.Concat(workers, proc.SelectWorkers(t.ruby.PID, omitted))
		} else if len(workers) > 0 && !hasWorkersNote {
			hasWorkersNote = true
			t.addNote(FormatWorkersNote(t.ruby.PID, workers))
		}
		if len(execChildren) > 0 && !hasExecChildNote {
			hasExecChildNote = true
			t.addNote(fmt.Sprintf("Pid %d has started another Ruby, pid %d, which is not sampled. To profile that Ruby, give gcview its command or its pid.",
				t.ruby.PID, execChildren[0]))
		}
		return !hasWorkersNote || !hasExecChildNote, nil
	})
}

// sampleWorker samples worker pid until it exits or calls exec. An error is
// recorded as a note and does not end the session.
func (s *Session) sampleWorker(ctx context.Context, pid int) {
	ruby, err := live.Open(pid)
	var t *target
	if err == nil {
		t, err = s.attachTarget(ctx, ruby)
	}
	if err == nil {
		s.mu.Lock()
		s.workerCount++
		s.mu.Unlock()
		err = t.sampleUntilExit(ctx)
	}
	if ctx.Err() == nil && !isProcessExit(err) && !errors.Is(err, proc.ErrNoProcess) && !errors.Is(err, cruby.ErrNotRuby) {
		s.addNote(fmt.Sprintf("The worker with pid %d is left out: %v.", pid, err))
	}
}

// FormatWorkersNote returns a note that a profile of process pid excludes its
// workers, or "" if workers is empty.
func FormatWorkersNote(pid int, workers []int) string {
	if len(workers) == 0 {
		return ""
	}
	return fmt.Sprintf("Only one process is sampled: pid %d has forked %s, such as pid %d. `gcview profile --workers` samples them too.",
		pid, units.FormatQuantity(len(workers), "worker"), workers[0])
}
