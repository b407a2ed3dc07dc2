package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"gcview/engine/dumper"
	"gcview/engine/heap"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/proc/capture"
	"gcview/engine/profile/stacks"
	"gcview/engine/task"
	"gcview/tui"
)

// A screenDumper is the [tui.Dumper] of the attached process and the other
// processes in its process tree.
type screenDumper struct {
	processGroup
	source     *live.Source
	latestDump atomic.Pointer[heap.Heap]
}

// ListProcesses returns the pids of the Ruby processes of d.program. If d.program
// is nil, it returns the pids of the master and workers of the attached server.
func (d *screenDumper) ListProcesses() (pids []int) {
	root := d.AttachedPID()
	status, _ := proc.ReadStatus(root) // status is empty if the process has exited.
	if parent := status.Int("PPid"); slices.Contains(proc.ListWorkers(parent), root) {
		root = parent
	}
	candidates := proc.ListProcessTree(root)
	if d.program != nil {
		candidates = d.program.ListProcesses()
	}
	for _, process := range live.DescribeProcesses(candidates) {
		pids = append(pids, process.PID)
	}
	return pids
}

func (d *screenDumper) AttachedPID() int { return d.source.PID() }

func (d *screenDumper) TakeDump(ctx context.Context, pid int, progress task.ProgressFunc) (*dumper.Dump, error) {
	status, _ := proc.ReadStatus(pid) // status is empty if the process has exited.
	if !status.HasMemory() {
		return nil, fmt.Errorf("process %d has exited; t selects another", pid)
	}
	result, err := d.dumper.TakeDump(ctx, pid, progress)
	if _, isOverLimit := errors.AsType[*capture.PauseError](err); isOverLimit {
		return nil, fmt.Errorf("%w; start gcview with a larger --%s", err, uiMaxPauseFlag)
	} else if err != nil {
		return nil, err
	}
	d.latestDump.Store(result.Heap)
	return result, nil
}

func (d *screenDumper) SaveDump(ctx context.Context, path string, includeValues bool, progress task.ProgressFunc) error {
	return d.dumper.Save(ctx, path, includeValues, progress)
}

// addHeapEvents returns p with the retained and sites events added, which profile the
// latest dump.
func (d *screenDumper) addHeapEvents(p tui.Profiler) tui.Profiler {
	sample := p.Collect
	p.Events = append(p.Events, stacks.Retained, stacks.Sites)
	p.Collect = func(ctx context.Context, event stacks.Event, progress task.ProgressFunc, show func(*stacks.Profile)) error {
		if !event.IsHeapSnapshot() {
			return sample(ctx, event, progress, show)
		}
		if latestDump := d.latestDump.Load(); latestDump != nil {
			return showRetainedProfile(latestDump, event, show)
		}
		return fmt.Errorf("%s shows the newest heap dump, and there is none yet: d takes one", event)
	}
	return p
}
