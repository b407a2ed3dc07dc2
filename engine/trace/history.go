package trace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"gcview/engine"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// DefaultHistoryBytes is the size limit of the UI's history.
const DefaultHistoryBytes = 32 << 20

// recordFrameTimeout is the timeout for reading the next state of an idle process.
const recordFrameTimeout = 5 * time.Millisecond

// A historySource records its source and replays the recording on demand.
type historySource struct {
	src                engine.Source
	sourceCapabilities engine.Capabilities
	writer             *Writer
	// lastRecordedFrame is the most recently recorded snapshot.
	lastRecordedFrame *snapshot.Snapshot
	// activeReplay is a Replay of the frames recorded when the view stopped displaying
	// the live state, or nil. Its last frame is treated as the live state, although the
	// process may have advanced beyond that frame.
	activeReplay *Replay

	// writer.mu guards the remaining fields.
	maxBytes int
	// blocks contains the most recent blocks, and keyFrameGroups partitions them by key
	// frame.
	blocks         blockLog
	keyFrameGroups []keyFrameGroup
	outputs        outputFiles
}

// A keyFrameGroup is a key frame and the frames that depend on it.
type keyFrameGroup struct {
	firstFrame int64
	sizeBytes  int
}

// WithHistory adds the Seeker and Saver capabilities to src, over the most recent
// frames that fit in maxBytes when compressed. It retains one key frame even if
// that exceeds maxBytes. A source that is already seekable is returned unchanged.
func WithHistory(src engine.Source, maxBytes int) engine.Source {
	if src.Capabilities().Seeker != nil {
		return src
	}
	h := &historySource{src: src, sourceCapabilities: src.Capabilities(), maxBytes: maxBytes}
	h.writer = newWriter(h.storeBlock)
	h.writer.maxDeltaBytes = maxBytes / 4
	return h
}

// storeBlock stores a block from the writer and evicts the oldest groups beyond
// maxBytes.
func (h *historySource) storeBlock(head *blockHeader, block []byte) error {
	h.outputs.write(block)
	if head.RawSize == 0 {
		return nil
	}
	if head.Flags&flagKeyFrame != 0 {
		h.keyFrameGroups = append(h.keyFrameGroups, keyFrameGroup{firstFrame: head.FirstFrame})
	}
	h.blocks.appendBytes(block)
	h.keyFrameGroups[len(h.keyFrameGroups)-1].sizeBytes += len(block)
	for h.blocks.getSize() > h.maxBytes && len(h.keyFrameGroups) > 1 {
		h.blocks.discardBytes(h.keyFrameGroups[0].sizeBytes)
		h.keyFrameGroups = h.keyFrameGroups[1:]
	}
	return nil
}

// recordSnapshot records the source's snapshot if it has changed. A write error
// stops the history but not the source; the writer retains the error, and a later
// seek returns it.
func (h *historySource) recordSnapshot() {
	h.lastRecordedFrame = h.src.Snapshot()
	_ = h.writer.Write(h.lastRecordedFrame)
}

// withLiveSource discards the active replay and calls action on the live source,
// recording the snapshots before and after.
func (h *historySource) withLiveSource(action func() error) error {
	h.activeReplay = nil
	h.recordSnapshot()
	defer h.recordSnapshot()
	return action()
}

// ensureReplay returns a Replay of the history, positioned at the displayed frame.
func (h *historySource) ensureReplay() (*Replay, error) {
	if h.activeReplay != nil {
		return h.activeReplay, nil
	}
	return h.openReplay()
}

// openReplay returns a Replay of all recorded frames, positioned at the last one.
func (h *historySource) openReplay() (*Replay, error) {
	h.recordSnapshot()
	h.writer.mu.Lock()
	defer h.writer.mu.Unlock()
	if h.writer.flush(); h.writer.err != nil {
		return nil, fmt.Errorf("no history is kept: %w", h.writer.err)
	}
	r := newReplay(fixedInput{h.blocks.newReader()}, 0)
	r.pollInput()
	r.preserveSourceKind, r.currentFrame, r.currentSnapshot = true, r.index.lastFrame(), h.lastRecordedFrame
	return r, nil
}

// isRewound reports whether stored frames follow the displayed frame.
func (h *historySource) isRewound() bool {
	return h.activeReplay != nil && h.activeReplay.currentFrame < h.activeReplay.index.lastFrame()
}

// isProcessRunning reports whether the source is a process that is not suspended.
func (h *historySource) isProcessRunning() bool {
	return h.sourceCapabilities.ExitDetector != nil && (h.sourceCapabilities.Suspender == nil || !h.sourceCapabilities.Suspender.IsSuspended())
}

// seekHistory calls seek on a Replay of the history.
func (h *historySource) seekHistory(seek func(*Replay) error) error {
	r, err := h.ensureReplay()
	if err != nil {
		return err
	}
	err = seek(r)
	if h.activeReplay = r; !h.isRewound() && !h.isProcessRunning() {
		h.activeReplay = nil
	}
	return err
}

// RecordCurrentFrame implements [engine.Recorder]. A frame contains only the last
// [snapshot.RecordWindow] records, so without periodic calls a long pause would
// lose older records.
func (h *historySource) RecordCurrentFrame(ctx context.Context) {
	h.recordSnapshot()
	if !h.isProcessRunning() {
		return
	}
	var err error
	if h.activeReplay, err = h.ensureReplay(); err == nil {
		// Unlike Play, Next samples at the low-overhead rate of a recording.
		ctx, cancel := context.WithTimeout(ctx, recordFrameTimeout)
		defer cancel()
		_ = h.src.Next(ctx, engine.GranularityStep) // Any error recurs when the view returns to the live source.
		h.recordSnapshot()
	}
}

func (h *historySource) Snapshot() *snapshot.Snapshot {
	if h.activeReplay != nil {
		return h.activeReplay.Snapshot()
	}
	return h.src.Snapshot()
}

func (h *historySource) Next(ctx context.Context, granularity engine.Granularity) error {
	return h.stepWith(ctx, granularity, h.src.Next)
}

// stepWith advances within the history if it is rewound, and otherwise calls next
// on the live source.
func (h *historySource) stepWith(ctx context.Context, granularity engine.Granularity, next func(context.Context, engine.Granularity) error) error {
	if h.isRewound() {
		return h.seekHistory(func(r *Replay) error { return r.Next(ctx, granularity) })
	}
	return h.withLiveSource(func() error { return next(ctx, granularity) })
}

func (h *historySource) Play(ctx context.Context, d time.Duration) error {
	if h.isRewound() {
		return h.seekHistory(func(r *Replay) error { return r.Play(ctx, d) })
	}
	return h.withLiveSource(func() error { return h.src.Play(ctx, d) })
}

func (h *historySource) Position() engine.Position {
	if h.activeReplay != nil {
		return h.activeReplay.Position()
	}
	unrecorded := boolToInt(h.src.Snapshot() != h.lastRecordedFrame)
	h.writer.mu.Lock()
	defer h.writer.mu.Unlock()
	last := h.writer.frameCount() + int64(unrecorded) - 1
	position := engine.Position{First: last, Frame: last, Last: last}
	if len(h.keyFrameGroups) > 0 {
		position.First = h.keyFrameGroups[0].firstFrame
	}
	return position
}

func (h *historySource) StepBack(ctx context.Context, granularity engine.Granularity) error {
	return h.seekHistory(func(r *Replay) error { return r.StepBack(ctx, granularity) })
}

func (h *historySource) SeekFrame(ctx context.Context, frame int64) error {
	if frame >= h.Position().Last {
		h.activeReplay = nil
		return nil
	}
	return h.seekHistory(func(r *Replay) error { return r.SeekFrame(ctx, frame) })
}

func (h *historySource) SeekGC(ctx context.Context, gc int64) error {
	return h.seekHistory(func(r *Replay) error { return r.SeekGC(ctx, gc) })
}

func (h *historySource) SeekToTarget(ctx context.Context, l engine.SeekTarget) error {
	return h.seekHistory(func(r *Replay) error { return r.SeekToTarget(ctx, l) })
}

func (h *historySource) Save(path string) (engine.TraceSpan, error) {
	r, err := h.openReplay()
	if err != nil {
		return engine.TraceSpan{}, err
	}
	h.writer.mu.Lock()
	defer h.writer.mu.Unlock()
	if err := h.outputs.createFile(path, io.MultiReader(bytes.NewReader(preamble), h.blocks.newReader())); err != nil {
		return engine.TraceSpan{}, err
	}
	h.writer.startFlusher()
	return r.computeSpan(), nil
}

func (h *historySource) Warnings() []task.Warning {
	var warnings []task.Warning
	if h.sourceCapabilities.WarningReporter != nil {
		warnings = slices.Clip(h.sourceCapabilities.WarningReporter.Warnings())
	}
	h.writer.mu.Lock()
	defer h.writer.mu.Unlock()
	if h.writer.err != nil {
		warnings = append(warnings, task.Warning{Message: "no history is kept: " + h.writer.err.Error()})
	}
	if h.outputs.err != nil {
		warnings = append(warnings, task.Warning{Message: h.outputs.err.Error()})
	}
	return warnings
}

func (h *historySource) Close() error {
	// Close the source first, so that slow disk I/O cannot keep a process suspended.
	err := h.src.Close()
	if closeErr := h.writer.Close(); len(h.outputs.files) > 0 {
		h.outputs.recordError(closeErr)
	}
	h.blocks.close()
	return errors.Join(err, h.outputs.close())
}

// Capabilities returns sourceCapabilities plus the Seeker, Saver, Recorder,
// PauseReader and WarningReporter of the history. An operation on the source switches
// the view to the live state.
func (h *historySource) Capabilities() engine.Capabilities {
	capabilities := h.sourceCapabilities
	capabilities.Seeker, capabilities.Saver, capabilities.Recorder, capabilities.WarningReporter = h, h, h, h
	capabilities.PauseReader = h
	if h.sourceCapabilities.Collector != nil {
		capabilities.Collector = historyCollector{h}
	}
	if h.sourceCapabilities.Inspector != nil {
		capabilities.Inspector = historyInspector{h}
	}
	if h.sourceCapabilities.Suspender != nil {
		capabilities.Suspender = historySuspender{h.sourceCapabilities.Suspender, h}
	}
	return capabilities
}

type historyCollector struct{ *historySource }

func (h historyCollector) Collect(ctx context.Context, c engine.CollectionKind) error {
	return h.withLiveSource(func() error { return h.sourceCapabilities.Collector.Collect(ctx, c) })
}

func (h historyCollector) Toggle(s snapshot.Switches) {
	_ = h.withLiveSource(func() error { h.sourceCapabilities.Collector.Toggle(s); return nil })
}

func (h historyCollector) ClearProfile() {
	_ = h.withLiveSource(func() error { h.sourceCapabilities.Collector.ClearProfile(); return nil })
}

type historyInspector struct{ *historySource }

// Inspect returns false while a stored frame is displayed, because frames do not
// store references.
func (h historyInspector) Inspect(ctx context.Context, a snapshot.Address) (snapshot.Object, bool) {
	if h.activeReplay != nil {
		return snapshot.Object{}, false
	}
	return h.sourceCapabilities.Inspector.Inspect(ctx, a)
}

type historySuspender struct {
	engine.Suspender
	historySource *historySource
}

func (h historySuspender) SuspendAt(ctx context.Context, granularity engine.Granularity) error {
	return h.historySource.stepWith(ctx, granularity, h.Suspender.SuspendAt)
}
