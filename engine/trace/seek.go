package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"gcview/engine"
	"gcview/engine/snapshot"
)

// resetCursor positions c before the key frame in block key.
func (r *Replay) resetCursor(c *frameCursor, key blockInfo) {
	buf := c.buf
	c.blockScanner, c.decodedFrame, c.remainingFrames, c.invalidated = r.index.newScannerAt(key), -1, 0, false
	c.buf = buf
}

// positionCursor resets c to the key frame of frame, unless decoding from the
// current position reaches frame sooner.
func (r *Replay) positionCursor(c *frameCursor, frame int64) {
	usable := c.decodedFrame >= 0 && c.decodedFrame <= frame && !c.invalidated
	if usable && c.decodedFrame >= frame-1 {
		return
	}
	if key := r.index.findKeyBlock(frame); !usable || c.decodedFrame < key.FirstFrame {
		r.resetCursor(c, key)
	}
}

// seekAtOrAfter moves c to frame or, if frame is in a corrupt range, to the next
// readable frame.
func (r *Replay) seekAtOrAfter(ctx context.Context, c *frameCursor, frame int64) bool {
	for r.positionCursor(c, frame); c.decodedFrame < frame; {
		if !c.decodeNext(ctx) {
			return false
		}
	}
	return true
}

// seekAtOrBefore moves c to frame or, if frame is unreadable, to the last readable
// frame before it.
func (r *Replay) seekAtOrBefore(ctx context.Context, c *frameCursor, frame int64) bool {
	for frame >= r.index.firstFrame() && ctx.Err() == nil {
		r.positionCursor(c, frame)
		lastReadable := c.decodedFrame
		for c.decodedFrame < frame && c.decodeNext(ctx) && c.decodedFrame <= frame {
			lastReadable = c.decodedFrame
		}
		switch {
		case lastReadable == frame:
			return true
		case lastReadable >= 0:
			frame = lastReadable
		default:
			frame = r.index.findKeyBlock(frame).FirstFrame - 1
		}
	}
	return false
}

// setCurrentFrame makes frame, or the last readable frame before it, the current
// frame. It fails only if ctx is canceled.
func (r *Replay) setCurrentFrame(ctx context.Context, frame int64) error {
	if r.playback = (playbackState{}); !r.seekAtOrBefore(ctx, &r.pageCursor, frame) {
		return ctx.Err()
	}
	r.publishFrame()
	return nil
}

// A stepKey is equal for all frames within one step of a given granularity.
type stepKey struct {
	heapIndex uint32
	ordinal   int64
	phase     snapshot.Phase
}

func computeStepKey(c *frameCursor, granularity engine.Granularity) stepKey {
	switch granularity {
	case engine.GranularityPhase:
		return stepKey{c.heapIndex, c.current.Cycle, c.current.Phase}
	case engine.GranularityCycle:
		return stepKey{heapIndex: c.heapIndex, ordinal: c.current.CompletedGCCount()}
	default:
		return stepKey{ordinal: c.decodedFrame}
	}
}

// Position implements [engine.Seeker].
func (r *Replay) Position() engine.Position {
	if !r.index.scanner.ended {
		r.pollInput()
	}
	return engine.Position{First: r.index.firstFrame(), Frame: r.currentFrame, Last: max(r.currentFrame, r.index.lastFrame())}
}

var errAtStart = errors.New("this is the first frame: nothing earlier is stored")

// StepBack implements [engine.Seeker]. It seeks to the first frame of the step that
// contains the previous frame, which is where [Replay.Next] would stop.
func (r *Replay) StepBack(ctx context.Context, granularity engine.Granularity) error {
	from, target := r.currentFrame, r.currentFrame-1
	if granularity != engine.GranularityStep {
		target = r.findStepStart(ctx, target, granularity)
	}
	if err := r.setCurrentFrame(ctx, target); err != nil || r.currentFrame != from {
		return err
	}
	return errAtStart
}

// findStepStart returns the first frame of the step that contains frame. It
// searches backward one key frame at a time.
func (r *Replay) findStepStart(ctx context.Context, frame int64, granularity engine.Granularity) int64 {
	var targetKey *stepKey
	c, start := &r.headerCursor, frame
	for frame >= r.index.firstFrame() && ctx.Err() == nil {
		key := r.index.findKeyBlock(frame)
		var last stepKey
		stepStartFrame, stepCount := int64(0), 0
		for r.resetCursor(c, key); c.decodedFrame < frame && c.decodeNext(ctx) && c.decodedFrame <= frame; {
			if now := computeStepKey(c, granularity); stepCount == 0 || now != last {
				last, stepStartFrame, stepCount = now, c.decodedFrame, stepCount+1
			}
		}
		if stepCount > 0 {
			if targetKey != nil && last != *targetKey {
				break
			}
			targetKey, start = &last, stepStartFrame
		}
		if stepCount > 1 {
			break
		}
		frame = key.FirstFrame - 1
	}
	return start
}

// SeekFrame implements [engine.Seeker]. Unreadable frames are skipped in the
// direction of the seek.
func (r *Replay) SeekFrame(ctx context.Context, frame int64) error {
	position := r.Position()
	frame = max(position.First, min(frame, position.Last))
	if frame > r.currentFrame && r.seekAtOrAfter(ctx, &r.pageCursor, frame) ||
		frame < r.currentFrame && !r.seekAtOrBefore(ctx, &r.pageCursor, frame) && r.seekAtOrAfter(ctx, &r.pageCursor, frame) {
		frame = r.pageCursor.decodedFrame
	}
	return r.setCurrentFrame(ctx, frame)
}

// SeekGC implements [engine.Seeker]. If collection gc has no frame, it seeks to the
// first frame after that collection.
func (r *Replay) SeekGC(ctx context.Context, gc int64) error {
	return r.seekGC(ctx, r.currentHeapIndex(), gc)
}

// currentHeapIndex returns the HeapIndex of the current frame.
func (r *Replay) currentHeapIndex() uint32 { return r.index.findKeyBlock(r.currentFrame).HeapIndex }

func (r *Replay) seekGC(ctx context.Context, heap uint32, gc int64) error {
	isBefore := func(h uint32, cycle int64) bool { return cmp.Or(cmp.Compare(h, heap), cmp.Compare(cycle, gc)) < 0 }
	c, foundEarlier := &r.headerCursor, false
	r.resetCursor(c, r.index.findLastKeyBlock(func(b *blockInfo) bool { return isBefore(b.HeapIndex, b.Cycle) }))
	for c.decodeNext(ctx) && c.heapIndex <= heap {
		if isBefore(c.heapIndex, c.current.Cycle) {
			foundEarlier = c.heapIndex == heap
			continue
		}
		if !foundEarlier && c.current.Cycle > gc {
			return fmt.Errorf("GC %d is before the first stored frame, which is at GC %d", gc, c.current.Cycle)
		}
		return r.setCurrentFrame(ctx, c.decodedFrame)
	}
	return cmp.Or(ctx.Err(), fmt.Errorf("GC %d is after the last stored frame", gc))
}

// SeekToTarget implements [engine.Seeker].
func (r *Replay) SeekToTarget(ctx context.Context, l engine.SeekTarget) error {
	r.pollInput()
	if l == engine.NextMajor {
		return r.seekMajor(ctx)
	}
	longest := &r.index.longestGCBlock
	if longest.LongestGCSeconds == 0 {
		return errors.New("no stored collection has a GC time")
	}
	return r.seekGC(ctx, longest.HeapIndex, longest.LongestGC)
}

func (r *Replay) seekMajor(ctx context.Context) error {
	heap, cycle := r.currentHeapIndex(), r.currentSnapshot.Cycle
	getGCLowerBound := func(h uint32) int64 { return cycle * int64(boolToInt(h == heap)) }
	c := &r.headerCursor
	for w := r.index.newScannerAt(r.index.findKeyBlock(r.currentFrame)); ctx.Err() == nil; {
		b, _, ok := w.nextBlock(false)
		if !ok {
			return errors.New("no major collection is stored after this frame")
		}
		if b.FrameCount == 0 || b.LastMajorGC <= getGCLowerBound(b.HeapIndex) {
			continue
		}
		end := b.FirstFrame + int64(b.FrameCount)
		for ok = r.seekAtOrAfter(ctx, c, max(b.FirstFrame, r.currentFrame+1)); ok && c.decodedFrame < end; ok = c.decodeNext(ctx) {
			if findLastMajorGC(getGCLowerBound(c.heapIndex), &c.current) > 0 {
				return r.setCurrentFrame(ctx, c.decodedFrame)
			}
		}
	}
	return ctx.Err()
}
