// Package dumper takes successive heap dumps of running processes, compares each
// with the previous one of its process, and keeps the newest for saving.
package dumper

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"time"

	"gcview/engine/agent"
	"gcview/engine/extract"
	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/proc"
	"gcview/engine/task"
)

// A Dump is an analysed heap of a process. Its graph has string values, but its
// paths print no hash key that could be a secret.
type Dump struct {
	*heap.Analysis
	Structure graph.Structure
	// Heap is the input of Analysis.
	Heap     *heap.Heap
	Warnings []task.Warning
	// PID identifies the process. SequenceNumber numbers its dumps from 1.
	PID, SequenceNumber int
	// Pause is how long the process was stopped.
	Pause time.Duration
	// Diff is the growth since the process's previous dump, or nil for its first.
	Diff *graph.Diff
	// UntracedMessage explains why a process with the agent has no allocation sites, and
	// is otherwise "".
	UntracedMessage string
}

// A Dumper takes dumps. Its zero value is ready, and it is not safe for concurrent
// use.
type Dumper struct {
	// MaxPause is as in [extract.Options].
	MaxPause time.Duration

	baselines map[int]baseline
	// latestCopy is the memory of the newest dump, in an unlinked file. It is nil if
	// there is no dump, or if storageError explains why no file could hold it.
	latestCopy   *extract.ProcessCopy
	storageError error
}

// A baseline is the previous dump of a process.
type baseline struct {
	sequenceNumber int
	graph          *graph.Graph
	// auxv is the auxiliary vector, which changes with exec and with pid reuse.
	auxv []byte
}

// TakeDump copies the memory of the Ruby pid, analyses it, and compares it with the
// previous dump of that process. After an error the previous dump is still the newest.
func (d *Dumper) TakeDump(ctx context.Context, pid int, progress task.ProgressFunc) (*Dump, error) {
	maps.DeleteFunc(d.baselines, func(pid int, b baseline) bool { return !bytes.Equal(b.auxv, proc.ReadAuxv(pid)) })
	auxv := proc.ReadAuxv(pid)
	memory, err := extract.CopyProcess(ctx, pid, extract.Options{MaxPause: d.MaxPause, Progress: progress})
	if err != nil {
		return nil, err
	}
	result := &Dump{PID: pid, SequenceNumber: 1, Pause: memory.Pause}
	var storageError error
	// Move the copy to disk before the analysis, because the target may share our cgroup.
	result.Heap, err = memory.ReadWithHiddenKeys(ctx, progress, func() {
		progress("moving the copy to disk", 0, 0)
		if err := memory.MoveToDisk(ctx); err != nil {
			closeCopy(memory)
			memory, storageError = nil, fmt.Errorf("it cannot be saved, because no file could hold its copy (%w); set TMPDIR to a directory on a disk with enough space", err)
		}
	})
	if err == nil {
		err = d.analyzeDump(ctx, result, progress)
	}
	if err != nil {
		closeCopy(memory)
		return nil, err
	}
	if storageError != nil {
		result.Warnings = append(result.Warnings, task.Warning{Message: storageError.Error()})
	}

	closeCopy(d.latestCopy)
	d.latestCopy, d.storageError = memory, storageError
	if d.baselines == nil {
		d.baselines = map[int]baseline{}
	}
	d.baselines[pid] = baseline{result.SequenceNumber, result.Graph, auxv}
	return result, nil
}

// analyzeDump sets the fields of result that derive from result.Heap.
func (d *Dumper) analyzeDump(ctx context.Context, result *Dump, progress task.ProgressFunc) (err error) {
	progress("analysing the dump", 0, 0)
	if result.Analysis, result.Structure, err = result.Heap.Analyze(ctx, ""); err != nil {
		return err
	}
	result.Warnings = result.Heap.Warnings
	if !result.HasAllocationSites() {
		result.UntracedMessage = agent.ExplainMissingSites(result.Graph)
	}
	if previous, ok := d.baselines[result.PID]; ok && ctx.Err() == nil {
		progress("comparing the dumps", 0, 0)
		result.SequenceNumber, result.Diff = previous.sequenceNumber+1, graph.Compare(previous.graph, result.Graph)
	}
	return ctx.Err()
}

func closeCopy(memory *extract.ProcessCopy) {
	if memory != nil {
		_ = memory.Close() // Its contents are discarded.
	}
}

// Close releases the newest dump and the baselines.
func (d *Dumper) Close() {
	closeCopy(d.latestCopy)
	d.latestCopy, d.storageError, d.baselines = nil, nil, nil
}
