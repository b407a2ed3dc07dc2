package proc

import (
	"bytes"
	"context"
	"os"
	"slices"
	"time"

	"gcview/engine/task"
)

// MinWorkerAge distinguishes a worker from a child between fork and exec.
const MinWorkerAge = 250 * time.Millisecond

// ChildPollBackoff is the schedule on which a process is polled for new children.
var ChildPollBackoff = task.Backoff{Delay: 200 * time.Millisecond, Growth: 0.1, MaxDelay: time.Second}

// ListWorkers returns the sorted pids of the children of pid that were forked
// without exec.
func ListWorkers(pid int) []int { return SelectWorkers(pid, ListChildren(pid)) }

// SelectWorkers is like [ListWorkers], but returns only pids from candidates, which it modifies.
func SelectWorkers(pid int, candidates []int) []int {
	workers := slices.DeleteFunc(candidates, func(candidate int) bool {
		return FindMaster(candidate) != pid || ReadAge(candidate) < MinWorkerAge
	})
	slices.Sort(workers)
	return workers
}

// ListSameExecutableChildren returns the children of pid that run its executable, forked or
// not, and those of its other children, such as a shell.
func ListSameExecutableChildren(pid int) (pids []int) {
	hasSameExecutable := newExecutableMatcher(pid)
	for _, child := range ListChildren(pid) {
		if hasSameExecutable(child) {
			pids = append(pids, child)
			continue
		}
		for _, grandchild := range ListChildren(child) {
			if hasSameExecutable(grandchild) {
				pids = append(pids, grandchild)
			}
		}
	}
	return pids
}

// ListSameExecutableInTree returns the other processes in the tree of rootPID that run the
// executable of pid.
func ListSameExecutableInTree(pid, rootPID int) []int {
	hasSameExecutable := newExecutableMatcher(pid)
	return slices.DeleteFunc(ListProcessTree(rootPID), func(other int) bool { return other == pid || !hasSameExecutable(other) })
}

// newExecutableMatcher returns a function that reports whether a process runs the executable
// of pid.
func newExecutableMatcher(pid int) func(pid int) bool {
	executable, _ := os.Stat(Path(pid, "exe")) // SameFile is false for a process that has exited.
	return func(pid int) bool {
		other, _ := os.Stat(Path(pid, "exe"))
		return os.SameFile(executable, other)
	}
}

// FindMaster returns the parent of pid if pid was forked without exec, and otherwise 0.
func FindMaster(pid int) int {
	status, _ := ReadStatus(pid)
	if auxv := ReadAuxv(pid); len(auxv) > 0 && bytes.Equal(auxv, ReadAuxv(status.Int("PPid"))) {
		return status.Int("PPid")
	}
	return 0
}

// ReadAuxv returns the auxiliary vector. fork copies it, exec replaces it, and a zombie
// has none.
func ReadAuxv(pid int) []byte {
	vector, _ := os.ReadFile(Path(pid, "auxv"))
	return vector
}

// ClassifyChildren divides one result of [ListSameExecutableChildren] into the workers of
// pid and the processes that have started its executable anew, as rake test does. Both
// are sorted, and omit processes younger than MinWorkerAge.
func ClassifyChildren(pid int) (workers, execChildren []int) {
	parentAuxv := ReadAuxv(pid)
	if len(parentAuxv) == 0 {
		return nil, nil
	}
	for _, child := range slices.Sorted(slices.Values(ListSameExecutableChildren(pid))) {
		switch auxv := ReadAuxv(child); {
		case len(auxv) == 0 || ReadAge(child) < MinWorkerAge:
		case bytes.Equal(auxv, parentAuxv):
			workers = append(workers, child)
		default:
			execChildren = append(execChildren, child)
		}
	}
	return workers, execChildren
}

// WaitForWorkers returns the workers of pid as soon as one exists, or an empty list
// when ctx is done. A server forks its workers with a delay after startup.
func WaitForWorkers(ctx context.Context, pid int) (workers []int) {
	_ = task.Retry(ctx, ChildPollBackoff, func() (bool, error) { // The only error is ctx.Err().
		workers = ListWorkers(pid)
		return len(workers) == 0, nil
	})
	return workers
}
