package target

import (
	"context"
	"errors"
	"fmt"
	"time"

	"gcview/engine/extract"
	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/proc/capture"
	"gcview/engine/snapshot"
)

// Objects is the analysed heap of a dump, a core file or a process.
type Objects struct {
	Dump     *heap.Heap
	Analysis *heap.Analysis
	// Structure is large, so it is stored only with [Options.KeepStructure].
	Structure graph.Structure
	// Pause is the duration for which a process was stopped, or 0 for a file.
	Pause time.Duration
}

// ReadObjects reads and analyses the objects of t. A process is stopped while its
// memory is copied, unless options.NoPause is set.
func (t *Target) ReadObjects(ctx context.Context, options Options) (*Objects, error) {
	return t.readAndLoadObjects(ctx, options, nil)
}

// readAndLoadObjects is [Target.ReadObjects] with the load of [heap.Heap.AnalyzeAndLoad].
func (t *Target) readAndLoadObjects(ctx context.Context, options Options, load func(*heap.Analysis)) (_ *Objects, err error) {
	o := &Objects{}
	if o.Dump, o.Pause, err = t.ReadHeap(ctx, options); err != nil {
		return nil, err
	}
	options.Progress("analysing the objects", 0, 0)
	if o.Analysis, o.Structure, err = o.Dump.AnalyzeAndLoad(ctx, options.Simulator.Ruby, load); err != nil {
		return nil, err
	}
	if !options.KeepStructure {
		o.Structure = graph.Structure{}
	}
	return o, nil
}

// ReadHeap is [Target.ReadObjects] without the analysis.
func (t *Target) ReadHeap(ctx context.Context, options Options) (_ *heap.Heap, pause time.Duration, err error) {
	if t.Kind == snapshot.KindDump && !t.Input.IsCore {
		h, err := t.Input.ReadDump(ctx, options)
		return h, 0, err
	}
	result, err := t.ExtractHeap(ctx, extract.Options{
		KeepValues: options.KeepValues, PrintsAllKeys: options.PrintsAllKeys,
		MaxPause: options.MaxPause, NoPause: options.NoPause, Progress: options.Progress,
	})
	if err != nil {
		return nil, 0, err
	}
	return result.Heap, result.Pause, nil
}

// ExtractHeap reads the objects in the memory of t, which must be a pid or a core file.
func (t *Target) ExtractHeap(ctx context.Context, options extract.Options) (*extract.Result, error) {
	switch {
	case t.PID != 0:
		result, err := extract.FromProcess(ctx, t.PID, options)
		return result, addCaptureRemedy(err)
	case t.Input != nil && t.Input.IsCore:
		return extract.FromCore(ctx, t.Input.Name, options)
	default:
		return nil, fmt.Errorf("%s is neither a pid nor a core file", t)
	}
}

// addCaptureRemedy appends the flag or action that avoids err.
func addCaptureRemedy(err error) error {
	switch {
	case errors.As(err, new(*capture.PauseError)):
		return fmt.Errorf("%w; raise it with --max-pause, or use --no-pause", err)
	case errors.Is(err, capture.ErrThreadRan):
		return fmt.Errorf("%w; retry, or use --no-pause", err)
	case errors.Is(err, capture.ErrNotReady), errors.Is(err, capture.ErrCapacityExceeded):
		return fmt.Errorf("%w; retry", err)
	}
	return err
}
