// Package extract reads the objects of a running Ruby, or of a core file, into a
// graph, a dump file, or both.
package extract

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"

	"gcview/engine/cruby/heapwalk"
	"gcview/engine/dump"
	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/units"
)

// walkGCPercent is GOGC while a graph is built.
const walkGCPercent = 5

// Options configures [FromProcess] and [FromCore].
type Options struct {
	// Dump, unless nil, receives the heap in the format of dump_all.
	Dump io.Writer
	// SkipGraph leaves Result.Heap nil, which saves its memory. It requires Dump.
	SkipGraph bool
	// KeepValues includes the contents of strings.
	KeepValues bool
	// PrintsAllKeys is [heapwalk.Options.PrintsAllKeys].
	PrintsAllKeys bool
	// MaxPause limits how long a process is stopped; 0 selects the default. With
	// NoPause it is not stopped, and the result is approximate.
	MaxPause time.Duration
	NoPause  bool
	// Progress may be nil.
	Progress task.ProgressFunc
}

// A Result is one extracted heap.
type Result struct {
	Heap *heap.Heap
	heap.Metadata
	ObjectCount int64
	// Pause is the duration for which the process was stopped, or 0 for a core file.
	Pause time.Duration
	// Command is the command line that a core file records.
	Command  string
	Warnings []task.Warning
}

func (o *Options) reportProgress(stage string, done, total int64) {
	if o.Progress != nil {
		o.Progress(stage, done, total)
	}
}

// walkHeap sends the objects of source to the sinks that options selects. It then
// calls releaseMemory, so that finishing the graph does not increase peak memory
// usage.
func walkHeap(ctx context.Context, source *heapwalk.Heap, releaseMemory func() error, isApproximate bool, options Options) (*Result, error) {
	result := &Result{Release: source.Release(), PageSize: source.PageSize(), IsApproximate: isApproximate}
	var sink graph.Sink
	var builder *graph.Builder
	var writer *dump.Writer
	if !options.SkipGraph {
		builder = graph.NewBuilder(graph.BuilderOptions{ObjectCapacity: source.SlotCount(), KeepValues: options.KeepValues, HasUniqueAddresses: true})
		sink = builder
		// The builder's reserved capacity counts as live memory, so by default Go would
		// let as much garbage accumulate beside the copy. The graph has no pointers, so a
		// collection takes about a millisecond.
		defer debug.SetGCPercent(debug.SetGCPercent(walkGCPercent))
	}
	if options.Dump != nil {
		var err error
		writer, err = dump.NewWriter(options.Dump, dump.WriterOptions{Metadata: result.Metadata, Values: options.KeepValues})
		if err != nil {
			return nil, err
		}
		if sink = writer; builder != nil {
			sink = graph.NewTee(builder, writer)
		}
	}

	var summary heapwalk.Result
	var pins *graph.Pins[snapshot.Address]
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { pins, err = source.FindPins(ctx); return err })
	group.Go(func() (err error) {
		summary, err = source.Walk(ctx, sink, heapwalk.Options{
			PrintsAllKeys: options.PrintsAllKeys,
			Progress:      func(done, total int) { options.reportProgress("reading objects", int64(done), int64(total)) },
		})
		return err
	})
	err := group.Wait()
	err = errors.Join(err, releaseMemory())
	if err == nil && writer != nil {
		err = writer.WritePins(pins)
	}
	if err != nil {
		return nil, err
	}
	result.ObjectCount = summary.ObjectCount
	if summary.IncompleteCount > 0 {
		result.Warnings = []task.Warning{{Message: fmt.Sprintf(
			"the references or size of %s could not be read in full, so what they retain may be counted as garbage (%v)",
			units.FormatQuantity(summary.IncompleteCount, "object"), summary.FirstFailure)}}
	}
	if builder != nil {
		builder.SetPins(pins)
		if result.Heap, err = heap.Build(builder, result.Metadata); err != nil {
			return nil, err
		}
		result.Heap.Warnings = append(result.Heap.Warnings, result.Warnings...)
	}
	return result, nil
}
