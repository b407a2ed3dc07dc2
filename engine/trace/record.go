package trace

import (
	"cmp"
	"context"
	"errors"
	"io"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/snapshot"
)

// Options sets the granularity and the cycle limit of Follow and Record.
type Options struct {
	Granularity engine.Granularity
	// MaxCycleCount is the number of further collections to complete, or 0 for no
	// limit.
	MaxCycleCount int64
	// PrepareLastFrame, unless nil, is called before the last snapshot is read, if
	// MaxCycleCount or the context ends the run.
	PrepareLastFrame func()
}

// Follow calls visit with the current snapshot of src and each later one, until
// o.MaxCycleCount is reached, src ends or ctx is canceled. It returns nil in all
// three cases.
func Follow(ctx context.Context, src engine.Source, o Options, visit func(*snapshot.Snapshot) error) error {
	last := src.Snapshot()
	if err := visit(last); err != nil {
		return err
	}
	for finished, isLast := int64(0), false; !isLast; {
		// A cancellation that follows a successful Next needs another call, which reads the final state.
		wasCanceled := ctx.Err() != nil
		err := src.Next(ctx, o.Granularity)
		if s := src.Snapshot(); !analysis.HasRestarted(last, s) {
			finished += s.CompletedGCCount() - last.CompletedGCCount()
		}
		isLast = wasCanceled || err != nil && ctx.Err() != nil || o.MaxCycleCount > 0 && finished >= o.MaxCycleCount
		if isLast && o.PrepareLastFrame != nil {
			o.PrepareLastFrame()
		}
		if s := src.Snapshot(); s != last {
			if err := visit(s); err != nil {
				return err
			}
			last = s
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// Record writes the snapshots of src to out as a trace. The data written before any
// error remains readable.
func Record(ctx context.Context, out io.Writer, src engine.Source, o Options) (engine.TraceSpan, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w := NewWriter(errorNotifyingWriter{out, cancel})
	err := Follow(ctx, src, o, w.Write)
	return w.Span(), cmp.Or(w.Close(), err)
}

// An errorNotifyingWriter calls onError as soon as a write fails, so that a
// recorder does not block on an idle target for a frame that it cannot write.
type errorNotifyingWriter struct {
	out     io.Writer
	onError func()
}

func (w errorNotifyingWriter) Write(p []byte) (int, error) {
	n, err := w.out.Write(p)
	if err != nil {
		w.onError()
	}
	return n, err
}
