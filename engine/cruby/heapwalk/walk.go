// Package heapwalk reads every object of a CRuby heap from a copy of its memory,
// with its class, size and named references.
//
// References and sizes come from two sources.
//
// First, CRuby's functions rb_objspace_reachable_objects_from and
// rb_obj_memsize_of, which dump_all also calls, are emulated against the copy
// (interpreter.go). Emulation supports C extensions, JIT compilers and patch
// releases without their struct layouts, but yields no names.
//
// Second, decoders read the common types by layout, which is ten times faster and
// yields names (decode.go, names.go).
//
// Emulation takes precedence. A decoded name is used only for a reference that
// emulation also found. Emulation is skipped for a type only while its decoder's
// results match emulation on a sample, so an unknown layout slows the walk and
// omits names, but does not reduce accuracy.
package heapwalk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// ErrCompacting is returned for a copy that was taken while objects were moving.
var ErrCompacting = errors.New("the heap was being compacted, so its references are inconsistent")

// batchBytes is the size of the pages in one batch of records.
const batchBytes = 256 << 10

// maxBuiltinFailures is the maximum number of unreadable built-in objects. Threads
// may have been modifying a few objects during the copy; a higher count indicates a
// corrupt copy, or an interpreter that cannot be emulated.
const maxBuiltinFailures = 100

// Options configures [Heap.Walk].
type Options struct {
	// PrintsAllKeys puts every String, Symbol and Integer key of a Hash in a label.
	// Otherwise only keys that occur in the program's code are printed.
	PrintsAllKeys bool
	// Progress, unless nil, receives the number of processed pages and the total page
	// count.
	Progress func(done, total int)
}

// A Result describes a finished walk.
type Result struct {
	ObjectCount int64
	// IncompleteCount is the number of objects whose references or size could not be
	// read completely, and FirstFailure is the first such error.
	IncompleteCount int64
	FirstFailure    error

	// builtinFailureCount excludes T_DATA objects, whose functions may belong to an
	// extension.
	builtinFailureCount int
}

// Walk sends the roots and then the objects of heap to sink, in address order.
func (h *Heap) Walk(ctx context.Context, sink graph.Sink, options Options) (Result, error) {
	shared := &walk{Heap: h, options: options, labels: sink.Labels()}
	shared.getLiterals = sync.OnceValue(h.readLiterals)
	if err := shared.newWorker(ctx).addRoots(sink); err != nil {
		return Result{}, err
	}

	// Each job flushes after the previous job, which preserves address order.
	type job struct {
		pages                    []*page
		previousFlushed, flushed chan struct{}
	}
	jobs := make(chan job, len(h.pages))
	previous := make(chan struct{})
	close(previous)
	for pages := range slices.Chunk(h.pages, batchBytes/h.pageSize) {
		own := make(chan struct{})
		jobs <- job{pages, previous, own}
		previous = own
	}
	close(jobs)

	var result Result
	doneCount := 0
	group, ctx := errgroup.WithContext(ctx)
	// The extra worker keeps the cores busy while another waits to flush.
	for range task.Parallelism + 1 {
		group.Go(func() error {
			w, batch := shared.newWorker(ctx), sink.NewBatch()
			for t := range jobs {
				for _, p := range t.pages {
					w.addPage(p, batch)
				}
				select {
				case <-t.previousFlushed:
				case <-ctx.Done():
				}
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				if err := errors.Join(batch.Flush(), result.mergeCounts(&w.result, w.timeoutCount)); err != nil {
					return err
				}
				if doneCount += len(t.pages); options.Progress != nil {
					options.Progress(doneCount, len(h.pages))
				}
				close(t.flushed)
			}
			return nil
		})
	}
	err := group.Wait()
	return result, err
}

// mergeCounts adds the counts of other to r and resets other. It returns an error
// if builtinFailureCount exceeds maxBuiltinFailures or timeoutCount reaches
// maxTimeouts.
func (r *Result) mergeCounts(other *Result, timeoutCount int) error {
	r.ObjectCount += other.ObjectCount
	r.IncompleteCount += other.IncompleteCount
	if r.FirstFailure == nil {
		r.FirstFailure = other.FirstFailure
	}
	r.builtinFailureCount += other.builtinFailureCount
	*other = Result{}
	if r.builtinFailureCount > maxBuiltinFailures {
		return fmt.Errorf("more than %d objects cannot be read, so retainers would be wrong: %w", maxBuiltinFailures, r.FirstFailure)
	}
	if timeoutCount >= maxTimeouts {
		return fmt.Errorf("the heap is corrupt: the mark functions of %d objects did not return", timeoutCount)
	}
	return nil
}

// A walk contains the state shared by the workers of one [Heap.Walk].
type walk struct {
	*Heap
	options Options
	labels  *graph.LabelTable
	// getLiterals returns the String and Symbol literals of the loaded code.
	getLiterals func() map[string]bool
}

// A reference is one outgoing edge of an object.
type reference struct {
	target proc.Address
	label  graph.Label
	// isMatched is set once a reference found by emulation has taken the label.
	isMatched bool
}

func toAddress(address proc.Address) snapshot.Address { return snapshot.Address(address) }
