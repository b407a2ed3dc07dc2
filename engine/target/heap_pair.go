package target

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"gcview/engine/heap"
	"gcview/engine/proc"
	"gcview/engine/task"
)

// A HeapPair contains the two heaps that a diff compares.
type HeapPair struct {
	Before, After *heap.Heap
	// LongestPause is in seconds, and is nil unless a target is a process.
	LongestPause *float64
	// Warnings contains the warnings of both heaps, each with the name of its target.
	Warnings []task.Warning
}

// ReadHeapPair reads the heaps of before and after. If interval is positive, both
// are the same process, and its second copy starts interval after the first.
func ReadHeapPair(ctx context.Context, before, after *Target, interval time.Duration, options Options) (*HeapPair, error) {
	targets, order := [2]*Target{before, after}, [2]int{0, 1}
	if before.PID != 0 && after.PID == 0 { // Read the file first, so that a corrupt file fails before the process is stopped.
		order = [2]int{1, 0}
	}
	pair, startTime := &HeapPair{}, time.Now()
	initialAuxv := proc.ReadAuxv(before.PID) // An exec may occur during the analysis of the first copy.
	var heaps [2]*heap.Heap
	for step, index := range order {
		t, stepOptions := targets[index], options
		stepOptions.Progress = func(_ string, done, total int64) {
			options.Progress(fmt.Sprintf("reading heap %d of 2", step+1), done, total)
		}
		h, pause, err := t.ReadHeap(ctx, stepOptions)
		if err != nil {
			return nil, err
		}
		if h.IsTruncated {
			return nil, fmt.Errorf("%s is truncated, and its missing objects would be reported as a change; take the dump again", t)
		}
		if heaps[index] = h; t.PID != 0 && (pair.LongestPause == nil || pause.Seconds() > *pair.LongestPause) {
			pair.LongestPause = new(pause.Seconds())
		}
		if step == 0 && after.PID != 0 {
			debug.FreeOSMemory() // The storage plan of the next copy depends on the available memory.
		}
		if step == 0 && interval > 0 {
			if err := waitForSameProgram(ctx, t.PID, initialAuxv, startTime, interval, options.Progress); err != nil {
				return nil, err
			}
		}
	}
	pair.Before, pair.After = heaps[0], heaps[1]
	for i, h := range heaps {
		pair.addWarnings(h, heaps[1-i], targets[i])
	}
	return pair, nil
}

func (p *HeapPair) addWarnings(h, other *heap.Heap, t *Target) {
	if h.Graph.Partial && !other.Graph.Partial {
		h.Warnings = append(h.Warnings, task.Warning{
			Message: "only this dump was made with since:, so the older objects that it omits are reported as added or released",
		})
	}
	argument := t.String()
	if t.Input != nil && t.Input.rawFile == os.Stdin {
		argument = StdinPath
	}
	for _, warning := range h.Warnings {
		warning.Message += " (" + argument + ")"
		p.Warnings = append(p.Warnings, warning)
	}
}

const programPollInterval = 250 * time.Millisecond

// waitForSameProgram waits until interval has elapsed since startTime. It returns
// an error as soon as pid exits or calls exec, because the two heaps would then be
// unrelated.
func waitForSameProgram(ctx context.Context, pid int, initialAuxv []byte, startTime time.Time, interval time.Duration, progress task.ProgressFunc) error {
	for {
		elapsed := time.Since(startTime)
		if auxv := proc.ReadAuxv(pid); len(auxv) == 0 || !bytes.Equal(auxv, initialAuxv) {
			return fmt.Errorf("pid %d exited or restarted after %v, before its second dump; use a shorter --duration", pid, elapsed.Round(100*time.Millisecond))
		}
		if elapsed >= interval {
			return nil
		}
		progress("waiting for the second dump", int64(elapsed), int64(interval))
		if err := task.Sleep(ctx, min(interval-elapsed, programPollInterval)); err != nil {
			return err
		}
	}
}
