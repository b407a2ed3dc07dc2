package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/klauspost/compress/zstd"

	"gcview/engine"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/units"
)

// pollInterval is the polling interval for a trace that is still growing.
const pollInterval = 20 * time.Millisecond

// A Replay is the [engine.Source] that plays a trace. It returns the recorded
// snapshots with their kind set to [snapshot.KindTrace]. It starts at the first
// frame, and its memory use is bounded regardless of the trace length.
//
// Snapshot.Pauses is set while the frames are read in order by Next or ScanRecords.
// After a seek it is nil, because that would require every earlier frame; use
// [Replay.ReadPauses].
type Replay struct {
	input      traceInput
	inputState inputState
	store      blockStore
	index      keyFrameIndex

	// Every seek has two passes: headerCursor, which skips the pages, finds the frame,
	// and pageCursor then decodes it fully.
	headerCursor, pageCursor frameCursor
	currentFrame             int64
	currentSnapshot          *snapshot.Snapshot
	// preserveSourceKind keeps the recorded Source.Kind instead of setting KindTrace.
	preserveSourceKind bool
	playback           playbackState
	// pauses is advanced by any cursor that decodes its next frame, and by pauseCursor
	// in ReadPauses.
	pauses      pauseAccumulator
	pauseCursor frameCursor
}

// Open opens the trace at path, ignoring data that is appended later.
func Open(path string) (*Replay, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return OpenFile(context.Background(), file, false)
}

// OpenFile opens the trace in a regular file and takes ownership of file. If follow
// is true, it also reads data that is appended later.
func OpenFile(ctx context.Context, file *os.File, follow bool) (*Replay, error) {
	r, err := openInput(ctx, &fileInput{File: file, follow: follow})
	if err == nil {
		r.playback.skipToEnd = follow && !r.currentSnapshot.Source.Simulated
	}
	return r, err
}

// OpenStream reads a trace incrementally from stream, and returns when the first
// frame is available.
func OpenStream(ctx context.Context, stream io.Reader) (*Replay, error) {
	spool, err := newStreamSpool(stream)
	if err != nil {
		return nil, err
	}
	return openInput(ctx, spool)
}

func newReplay(f traceInput, firstBlock int64) *Replay {
	r := &Replay{input: f, store: blockStore{ReaderAt: f}, headerCursor: frameCursor{decodedFrame: -1}, pageCursor: frameCursor{decodedFrame: -1}}
	// NewReader fails only for invalid options.
	r.store.decompressor, _ = zstd.NewReader(nil,
		zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(maxRawBlockBytes), zstd.WithDecoderConcurrency(1))
	r.headerCursor.skipPages = true
	r.pauseCursor, r.pauses.frame = r.headerCursor, -1
	r.index = keyFrameIndex{scanner: blockScanner{store: &r.store, offset: firstBlock}, entryStride: 1}
	return r
}

func openInput(ctx context.Context, f traceInput) (*Replay, error) {
	r := newReplay(f, int64(len(preamble)))
	for {
		err := r.loadFirstFrame(ctx)
		if errors.Is(err, errNoFrames) && r.isGrowing() {
			if err = task.Sleep(ctx, pollInterval); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		return r, nil
	}
}

// loadFirstFrame validates the preamble and publishes the first readable frame.
func (r *Replay) loadFirstFrame(ctx context.Context) error {
	r.store.size, r.inputState, r.store.err = r.input.poll()
	var buf []byte
	head := r.store.readAt(&buf, 0, len(preamble))
	switch {
	case r.store.err != nil && len(head) < len(preamble):
		return r.store.err
	case len(head) == 0:
		return fmt.Errorf("%w: it is empty", errNoFrames)
	}
	if err := checkPreamble(head); err != nil {
		return err
	}
	if r.index.indexNewBlocks(); !r.index.isEmpty() && r.seekAtOrAfter(ctx, &r.pageCursor, r.index.firstFrame()) {
		r.pauses.addFrame(&r.pageCursor)
		r.publishFrame()
		return nil
	}
	if lost := r.store.corruptRanges.buildWarnings(); len(lost) > 0 {
		return fmt.Errorf("%w: %s", errNoFrames, lost[0].Message)
	}
	return cmp.Or(ctx.Err(), errNoFrames)
}

// pollInput updates the input size and indexes any new blocks.
func (r *Replay) pollInput() {
	size, state, err := r.input.poll()
	if r.inputState = state; err != nil {
		r.store.err = err
	}
	if size != r.store.size {
		r.store.size = size
		r.index.indexNewBlocks()
	}
}

// isGrowing reports whether more frames may be appended.
func (r *Replay) isGrowing() bool { return r.inputState != inputComplete && !r.index.scanner.ended }

// waitForFrame advances c by one frame. ctx cancels only the wait for a frame that
// is not yet available.
func (r *Replay) waitForFrame(ctx context.Context, c *frameCursor) error {
	isAtLastPause := c.decodedFrame == r.pauses.frame
	for uncancellableCtx := context.WithoutCancel(ctx); !c.decodeNext(uncancellableCtx); {
		if r.pollInput(); c.decodeNext(uncancellableCtx) {
			break
		}
		if !r.isGrowing() {
			return io.EOF
		}
		if err := task.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	if isAtLastPause {
		r.pauses.addFrame(c)
	}
	return nil
}

// publishFrame makes the frame of pageCursor the current frame.
func (r *Replay) publishFrame() {
	if r.currentSnapshot == nil || r.currentFrame != r.pageCursor.decodedFrame {
		r.currentFrame, r.currentSnapshot = r.pageCursor.decodedFrame, r.buildFrameSnapshot(&r.pageCursor)
	}
}

func (r *Replay) buildFrameSnapshot(c *frameCursor) *snapshot.Snapshot {
	s := c.buildSnapshot()
	if !r.preserveSourceKind {
		s.Source.Kind = snapshot.KindTrace
	}
	if c.decodedFrame == r.pauses.frame {
		s.Pauses = r.pauses.recorder.Log()
	}
	return s
}

// Snapshot implements [engine.Source].
func (r *Replay) Snapshot() *snapshot.Snapshot { return r.currentSnapshot }

// Next implements [engine.Source]. If the trace ends within the current phase or
// cycle, Next stops at the last frame.
func (r *Replay) Next(ctx context.Context, granularity engine.Granularity) error {
	c := &r.headerCursor
	if granularity == engine.GranularityStep {
		c = &r.pageCursor
	}
	from := r.currentFrame
	if !r.seekAtOrBefore(ctx, c, from) {
		return cmp.Or(ctx.Err(), io.EOF)
	}
	err := ctx.Err()
	for before := computeStepKey(c, granularity); err == nil && computeStepKey(c, granularity) == before; {
		if err = r.waitForFrame(ctx, c); err == nil && computeStepKey(c, granularity) == before {
			err = ctx.Err()
		}
	}
	if seekErr := r.setCurrentFrame(ctx, c.decodedFrame); seekErr != nil || r.currentFrame != from {
		return seekErr
	}
	return err
}

// ScanRecords advances from the current frame to the last without throttling. It
// calls visit with the current frame, the last frame and, without pages, each
// intermediate frame that changes the records or has pauses. When ctx is canceled it stops, but
// first reads the data already received from a stream, because the interrupt has
// probably also stopped the stream's recorder.
func (r *Replay) ScanRecords(ctx context.Context, visit func(*snapshot.Snapshot)) {
	visit(r.currentSnapshot)
	_, stream := r.input.(*streamSpool)
	if c, uncancellableCtx := &r.headerCursor, context.WithoutCancel(ctx); r.seekAtOrBefore(uncancellableCtx, c, r.currentFrame) {
		for lastEditCount := c.recordEditCount; (stream || ctx.Err() == nil) && r.waitForFrame(ctx, c) == nil; lastEditCount = c.recordEditCount {
			if c.recordEditCount != lastEditCount || c.pauseSections.pauses != nil {
				visit(r.buildFrameSnapshot(c))
			}
		}
		_ = r.setCurrentFrame(uncancellableCtx, c.decodedFrame)
	}
	visit(r.currentSnapshot)
}

// LastGC returns the number of the trace's last collection, or unknown while the
// trace is growing.
func (r *Replay) LastGC() snapshot.Optional[int64] {
	if r.isGrowing() {
		return snapshot.Optional[int64]{}
	}
	return snapshot.Known(r.index.lastBlock.Cycle)
}

// Capabilities implements [engine.Source]. Only a stream has a Saver, because a
// file is already saved.
func (r *Replay) Capabilities() engine.Capabilities {
	capabilities := engine.Capabilities{Seeker: r, PauseReader: r, WarningReporter: r}
	if spool, ok := r.input.(*streamSpool); ok {
		capabilities.Saver = streamSaver{r, spool}
	}
	return capabilities
}

type streamSaver struct {
	replay *Replay
	spool  *streamSpool
}

func (s streamSaver) Save(path string) (engine.TraceSpan, error) {
	return s.replay.computeSpan(), s.spool.save(path)
}

// computeSpan returns the span of the whole trace.
func (r *Replay) computeSpan() engine.TraceSpan {
	ctx, position, c := context.Background(), r.Position(), &r.headerCursor
	if !r.seekAtOrAfter(ctx, c, position.First) {
		return engine.TraceSpan{}
	}
	first := c.current
	r.seekAtOrBefore(ctx, c, position.Last)
	return newTraceSpan(&first, &c.current, position.Last-position.First+1)
}

// Warnings implements [engine.WarningReporter].
func (r *Replay) Warnings() []task.Warning {
	warnings := r.store.corruptRanges.buildWarnings()
	addWarning := func(format string, args ...any) {
		warnings = append(warnings, task.Warning{Message: fmt.Sprintf(format, args...)})
	}
	if r.pauses.err != nil {
		addWarning("%v", r.pauses.err)
	}
	if r.currentSnapshot != nil {
		for _, message := range r.currentSnapshot.ListTotalsWarnings() {
			addWarning("%s", message)
		}
	}
	scan, trailingBytes := &r.index.scanner, r.store.size-r.index.scanner.offset
	switch {
	case r.store.err != nil:
		addWarning("%v", r.store.err)
	case scan.ended && trailingBytes > 0:
		addWarning("the last %s are not part of this trace, and are ignored", units.FormatQuantity(trailingBytes, "byte"))
	case !scan.ended && r.inputState != inputGrowing:
		lost := "whatever came later is missing"
		if trailingBytes > 0 {
			lost = "its last " + units.FormatQuantity(trailingBytes, "byte") + " cannot be read"
		}
		addWarning("the trace is cut short, or still being written: it ends after frame %s, at GC %d, and %s",
			units.FormatCount(r.index.lastFrame()), r.index.lastBlock.Cycle, lost)
	}
	return warnings
}

// Close implements [engine.Source].
func (r *Replay) Close() error {
	if spool, ok := r.input.(*streamSpool); ok {
		if r.pollInput(); r.isGrowing() {
			spool.finishOutputs(r.index.lastBlock)
		}
	}
	return r.input.Close()
}
