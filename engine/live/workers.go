package live

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// maxListedWorkers is the maximum number of pids in a note.
const maxListedWorkers = 4

// formatWorkersNote returns a warning that pid is a server's master process, with
// the pids of its workers. It returns "" if workers is empty.
func formatWorkersNote(pid int, workers []int) string {
	if len(workers) == 0 {
		return ""
	}
	return formatWorkers(pid, workers) + "; to see a worker, give gcview its pid, or press a in the UI"
}

// FindLargestWorker returns the pid of the worker of masterPID with the most private memory,
// or 0 if it has none.
func FindLargestWorker(masterPID int) int {
	workers := readWorkerMemory(masterPID)
	if len(workers) == 0 {
		return 0
	}
	return slices.MaxFunc(workers, func(a, b snapshot.WorkerMemory) int { return cmp.Compare(a.Private, b.Private) }).PID
}

// DescribeWorkers returns a clause with the pids of the workers of pid, or "" if it has none.
func DescribeWorkers(pid int) string { return formatWorkers(pid, proc.ListWorkers(pid)) }

func formatWorkers(pid int, workers []int) string {
	if len(workers) == 0 {
		return ""
	}
	var pids []string
	for _, worker := range workers[:min(len(workers), maxListedWorkers)] {
		pids = append(pids, strconv.Itoa(worker))
	}
	if len(workers) > maxListedWorkers {
		pids = append(pids, "...")
	}
	return fmt.Sprintf("pid %d has forked %s (%s)",
		pid, units.FormatQuantity(len(workers), "worker"), strings.Join(pids, ", "))
}
