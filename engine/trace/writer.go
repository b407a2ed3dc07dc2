package trace

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/snapshot"
)

const (
	// targetChunkBytes is the size at which buffered frames are compressed and written.
	// A larger value compresses better, but truncation loses more frames.
	targetChunkBytes = 64 << 10
	// flushInterval is the maximum time that a frame is buffered, which bounds the data
	// lost when the recorder is killed.
	flushInterval = 400 * time.Millisecond

	// maxDeltaToKeyRatio is the maximum ratio of the size of the delta frames to the
	// size of their key frame. A higher value makes the file smaller, but corruption
	// loses more frames.
	maxDeltaToKeyRatio = 8
	// maxSeekCost is the maximum decoding cost between key frames, unless the heap is
	// so large that the key frame alone costs a large fraction of maxSeekCost. Cost is
	// measured in bytes: each frame adds frameDecodeCost, and every pagesPerCostUnit
	// listed pages add 1.
	maxSeekCost      = 750 << 10
	frameDecodeCost  = 60
	pagesPerCostUnit = 16
)

// A Writer writes snapshots as a trace. Its output is a readable trace at all
// times, and every frame is buffered for less than one second.
type Writer struct {
	mu         sync.Mutex
	writeBlock func(h *blockHeader, block []byte) error
	err        error

	encoder    *frameEncoder
	compressor *zstd.Encoder
	// chunk contains the buffered frames, and nextHeader describes them.
	chunk, block  []byte
	nextHeader    blockHeader
	lastWriteTime time.Time
	// keyFrameCost is the cost of the last key frame, and deltaCost is the total cost
	// of the subsequent delta frames.
	keyFrameCost, deltaCost frameCost
	// maxDeltaBytes is the maximum number of stored bytes between key frames.
	maxDeltaBytes int
	isUnbuffered  bool

	firstSnapshot, lastSnapshot *snapshot.Snapshot
	stopFlusher                 func()
}

type frameCost struct{ storedBytes, decodeCost int }

// NewWriter starts a trace on out. Errors in writing it are returned by
// [Writer.Write] and [Writer.Close].
func NewWriter(out io.Writer) *Writer {
	w := newStreamWriter(out)
	w.startFlusher()
	return w
}

// NewUnbufferedWriter is like [NewWriter], but writes each frame immediately, with one
// call of out.Write for each block. It has no goroutine and writes no heartbeats, so an
// idle trace costs nothing.
func NewUnbufferedWriter(out io.Writer) *Writer {
	w := newStreamWriter(out)
	w.isUnbuffered = true
	return w
}

func newStreamWriter(out io.Writer) *Writer {
	w := newWriter(func(_ *blockHeader, block []byte) error {
		_, err := out.Write(block)
		return err
	})
	_, w.err = out.Write(preamble)
	return w
}

// newWriter returns a writer that passes complete blocks to out, synchronously from
// its method calls. out must not retain them.
func newWriter(out func(h *blockHeader, block []byte) error) *Writer {
	w := &Writer{writeBlock: out, maxDeltaBytes: math.MaxInt}
	w.compressor, w.err = getCompressor()
	return w
}

// getCompressor returns the compressor of all writers, because its tables take more than
// a megabyte. Blocks are independent, and EncodeAll is safe for concurrent use.
var getCompressor = sync.OnceValues(func() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
		zstd.WithWindowSize(maxRawBlockBytes), zstd.WithAllLitEntropyCompression(true))
})

// startFlusher starts a goroutine that ensures a block, possibly empty, is written
// every flushInterval.
func (w *Writer) startFlusher() {
	if w.stopFlusher != nil {
		return
	}
	var flusher sync.WaitGroup
	done := make(chan struct{})
	w.stopFlusher = sync.OnceFunc(func() { close(done); flusher.Wait() })
	flusher.Go(func() {
		for wait := flushInterval; ; {
			select {
			case <-done:
				return
			case <-time.After(wait):
			}
			w.mu.Lock()
			if time.Since(w.lastWriteTime) >= flushInterval {
				w.writeChunk()
			}
			wait = flushInterval - time.Since(w.lastWriteTime)
			w.mu.Unlock()
		}
	})
}

// Write adds s as the next frame, unless s is lastSnapshot.
func (w *Writer) Write(s *snapshot.Snapshot) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil || s == w.lastSnapshot {
		return w.err
	}
	last := cmp.Or(w.lastSnapshot, s)

	restarted := analysis.HasRestarted(last, s)
	isKey := w.encoder == nil || restarted ||
		w.deltaCost.storedBytes > min(maxDeltaToKeyRatio*w.keyFrameCost.storedBytes, w.maxDeltaBytes) ||
		w.deltaCost.decodeCost > max(maxSeekCost-w.keyFrameCost.decodeCost, 2*w.keyFrameCost.decodeCost)
	if isKey {
		w.flush()
		w.encoder, w.deltaCost = newFrameEncoder(), frameCost{}
		w.nextHeader.Flags |= flagKeyFrame
	}
	if restarted {
		w.nextHeader.HeapIndex++
		w.nextHeader.LastMajorGC, last = 0, s
	}

	if last != s { // A key frame does not repeat the pauses of earlier frames.
		w.encoder.pauses.writtenCount = last.Pauses.Count()
	}
	chunk, err := w.encoder.appendFrame(w.chunk, s)
	if err == nil && len(chunk) > maxRawChunkBytes {
		err = fmt.Errorf("a frame is over the limit of %d MiB", maxRawChunkBytes>>20)
	}
	if err != nil {
		w.nextHeader.Flags &^= flagKeyFrame
		w.flush()
		w.err = err
		return err
	}
	w.deltaCost.decodeCost += len(chunk) - len(w.chunk) + frameDecodeCost + s.PageCount()/pagesPerCostUnit
	w.chunk, w.firstSnapshot, w.lastSnapshot = chunk, cmp.Or(w.firstSnapshot, s), s
	w.nextHeader.addFrame(last, s)

	if isKey || w.isUnbuffered || len(w.chunk) >= targetChunkBytes {
		w.flush()
	}
	if isKey {
		w.keyFrameCost, w.deltaCost = w.deltaCost, frameCost{}
	}
	return w.err
}

// addFrame updates h for one more frame s, whose predecessor is last.
func (h *blockHeader) addFrame(last, s *snapshot.Snapshot) {
	h.FrameCount++
	h.Cycle, h.LastMajorGC = s.Cycle, max(h.LastMajorGC, findLastMajorGC(last.CompletedGCCount(), s))
	ended := s.RecordsAfter(last.CompletedGCCount())
	for i := range ended {
		if t := analysis.MeanCycleTime(&ended[i]); t.Value > h.LongestGCSeconds {
			h.LongestGC, h.LongestGCSeconds = ended[i].GC, t.Value
		}
	}
}

// findLastMajorGC returns the number of the latest major collection after gc that
// is recorded in s, or 0.
func findLastMajorGC(gc int64, s *snapshot.Snapshot) int64 {
	if s.Reason.IsMajor() && s.Cycle > gc {
		return s.Cycle
	}
	major := int64(0)
	for _, r := range s.RecordsAfter(gc) {
		if r.MajorCount > 0 {
			major = r.GC
		}
	}
	return major
}

// flush writes the buffered frames. The caller must hold mu.
func (w *Writer) flush() {
	if len(w.chunk) > 0 {
		w.writeChunk()
	}
}

func (w *Writer) writeChunk() {
	h, remaining := w.nextHeader, w.chunk
	for more := true; more && w.err == nil; h.PartIndex, h.Flags = h.PartIndex+1, h.Flags&^flagKeyFrame {
		part := remaining[:min(len(remaining), maxRawBlockBytes)]
		remaining = remaining[len(part):]
		more = len(remaining) > 0

		w.block = append(w.block[:0], make([]byte, headerSize)...)
		if len(part) > 0 {
			w.block = w.compressor.EncodeAll(part, w.block)
		}
		payload := w.block[headerSize:]
		h.StoredSize, h.RawSize, h.Checksum = uint32(len(payload)), uint32(len(part)), computeChecksum(payload)
		h.FrameCount = w.nextHeader.FrameCount * uint32(boolToInt(!more))
		h.encodeTo(w.block)
		w.err = w.writeBlock(&h, w.block)
		w.deltaCost.storedBytes += len(payload)
	}
	w.nextHeader = blockHeader{FirstFrame: w.frameCount(), HeapIndex: h.HeapIndex, Cycle: h.Cycle, LastMajorGC: h.LastMajorGC}
	w.chunk, w.lastWriteTime = w.chunk[:0], time.Now()
}

// Span returns the span of the recorded frames.
func (w *Writer) Span() engine.TraceSpan {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.frameCount() == 0 {
		return engine.TraceSpan{}
	}
	return newTraceSpan(w.firstSnapshot, w.lastSnapshot, w.frameCount())
}

// frameCount returns the number of frames added so far. The caller must hold mu.
func (w *Writer) frameCount() int64 { return w.nextHeader.FirstFrame + int64(w.nextHeader.FrameCount) }

func newTraceSpan(first, last *snapshot.Snapshot, frames int64) engine.TraceSpan {
	return engine.TraceSpan{FrameCount: frames, FirstGC: first.Cycle, LastGC: last.Cycle, DurationSeconds: last.Time - first.Time}
}

// Close flushes the buffered frames and writes the end marker. It does not close
// the underlying file.
func (w *Writer) Close() error {
	if w.stopFlusher != nil {
		w.stopFlusher()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
	w.nextHeader.Flags |= flagEnd
	w.writeChunk()
	return w.err
}
