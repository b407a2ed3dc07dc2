package trace

import (
	"context"
	"fmt"
	"time"

	"gcview/engine"
	"gcview/engine/snapshot"
)

// pauseSections are the undecoded pause sections of one frame. They are valid until
// its cursor advances.
type pauseSections struct {
	pauses, measurement []byte
	isKeyFrame          bool
}

// A pauseAccumulator builds the pause log of one heap from its frames, in order. It is
// separate from the frameDecoder, because a seek decodes only from a key frame.
type pauseAccumulator struct {
	recorder snapshot.PauseRecorder
	// frame is the number of the last added frame, or -1, and frameTime its time.
	frame     int64
	frameTime float64
	heapIndex uint32
	// isHeapComplete is true if the next frame belongs to another heap.
	isHeapComplete bool

	decoder pauseDecoder
	// isDecoderInvalid is true from an invalid section to the next key frame.
	isDecoderInvalid bool
	// nextIndex is the recorded index of the pause after the last added one, which
	// ended at lastPauseEnd.
	nextIndex    int64
	lastPauseEnd time.Duration
	// measurement is the recorded measurement. gaps are the ranges of time whose pauses
	// are missing from the trace, and skippedTime is their share of its UnlistedTime.
	measurement snapshot.PauseMeasurement
	gaps        []snapshot.PauseInterval
	skippedTime time.Duration
	// hasOpenGap is true if frames are missing before the next valid frame.
	hasOpenGap bool
	// err describes the first invalid section.
	err error
}

// addFrame adds the last decoded frame of c.
func (a *pauseAccumulator) addFrame(c *frameCursor) {
	if c.heapIndex != a.heapIndex {
		*a = pauseAccumulator{frame: a.frame, heapIndex: c.heapIndex, err: a.err}
	}
	a.hasOpenGap = a.hasOpenGap || c.decodedFrame != a.frame+1
	a.frame = c.decodedFrame
	if c.pauseSections.isKeyFrame {
		a.decoder, a.isDecoderInvalid = pauseDecoder{}, false
	}
	if a.isDecoderInvalid {
		return
	}
	if err := a.readSections(&c.pauseSections, snapshot.ConvertSeconds(c.current.Time)); err != nil {
		if a.isDecoderInvalid, a.hasOpenGap = true, true; a.err == nil {
			a.err = fmt.Errorf("pauses are missing from frame %d to the next key frame: %w", a.frame, err)
		}
		return
	}
	a.frameTime = c.current.Time
}

func (a *pauseAccumulator) readSections(sections *pauseSections, frameTime time.Duration) error {
	isChanged := a.hasOpenGap || sections.measurement != nil
	if sections.measurement != nil {
		w, measurement := wireReader{data: sections.measurement}, a.measurement
		if readPauseMeasurement(&w, &measurement); w.err != nil {
			return w.err
		}
		if a.hasOpenGap {
			a.skippedTime += measurement.UnlistedTime - a.measurement.UnlistedTime
		}
		a.measurement = measurement
	}
	if sections.pauses != nil {
		w := wireReader{data: sections.pauses}
		a.decoder.readPauses(&w, func(index int64, p *snapshot.Pause) {
			if index != a.nextIndex || a.hasOpenGap {
				a.addGap(p.Start)
				isChanged = true
			}
			if p.Start >= a.lastPauseEnd {
				a.recorder.Append(*p)
				a.nextIndex, a.lastPauseEnd = index+1, p.End()
			}
		})
		if w.err != nil {
			return w.err
		}
	}
	if a.hasOpenGap {
		a.addGap(frameTime)
		a.nextIndex = unknownIndex
	}
	if isChanged {
		a.publishMeasurement()
	}
	return nil
}

// addGap records that the pauses from the last one up to end are missing.
func (a *pauseAccumulator) addGap(end time.Duration) {
	isKnown := a.nextIndex == unknownIndex && !a.hasOpenGap
	if a.hasOpenGap = false; isKnown || end <= a.lastPauseEnd {
		return
	}
	if last := len(a.gaps) - 1; last >= 0 && (a.gaps[last].End >= a.lastPauseEnd || len(a.gaps) == snapshot.MaxPauseIntervals) {
		a.gaps[last].End = max(a.gaps[last].End, end)
	} else {
		a.gaps = append(a.gaps, snapshot.PauseInterval{Start: a.lastPauseEnd, End: end})
	}
}

// unknownIndex is the nextIndex after a gap that ended at a frame without pauses.
const unknownIndex = -1

// publishMeasurement passes the recorded measurement, less the gaps, to the recorder.
func (a *pauseAccumulator) publishMeasurement() {
	m := a.measurement
	m.UnlistedTime = max(0, m.UnlistedTime-a.skippedTime)
	if len(a.gaps) > 0 && len(m.Intervals) > 0 {
		if a.gaps[0].Start == 0 {
			m.DroppedDuration = max(0, m.DroppedDuration-a.gaps[0].End)
		}
		m.Intervals = subtractGaps(m.Intervals, a.gaps)
	}
	a.recorder.SetMeasurement(m)
}

// subtractGaps returns the parts of intervals that are in no gap. Both are sorted.
func subtractGaps(intervals, gaps []snapshot.PauseInterval) (parts []snapshot.PauseInterval) {
	for _, rest := range intervals {
		for _, gap := range gaps {
			if gap.End <= rest.Start || gap.Start >= rest.End {
				continue
			}
			if gap.Start > rest.Start {
				parts = append(parts, snapshot.PauseInterval{Start: rest.Start, End: gap.Start, Method: rest.Method})
			}
			rest.Start = gap.End
		}
		if rest.Start < rest.End {
			parts = append(parts, rest)
		}
	}
	return parts[max(0, len(parts)-snapshot.MaxPauseIntervals):]
}

// ReadPauses implements [engine.PauseReader], for the heap of the current frame.
func (r *Replay) ReadPauses(ctx context.Context) engine.PauseTimeline {
	a, c, heapIndex := &r.pauses, &r.pauseCursor, r.currentHeapIndex()
	if !r.index.scanner.ended {
		r.pollInput()
	}
	if a.heapIndex != heapIndex {
		r.resetCursor(c, r.index.findLastKeyBlock(func(b *blockInfo) bool { return b.HeapIndex < heapIndex }))
		for c.decodeNext(context.WithoutCancel(ctx)) && c.heapIndex < heapIndex {
			continue
		}
		if c.heapIndex != heapIndex || c.decodedFrame < 0 || c.invalidated {
			return engine.PauseTimeline{}
		}
		a.frame = c.decodedFrame - 1
		a.addFrame(c)
	}
	hasUnreadFrames := func() bool { return !a.isHeapComplete && a.frame < r.index.lastFrame() }
	if hasUnreadFrames() && r.seekAtOrBefore(ctx, c, a.frame) {
		for !a.isHeapComplete && c.decodeNext(ctx) {
			if a.isHeapComplete = c.heapIndex != a.heapIndex; !a.isHeapComplete {
				a.addFrame(c)
			}
		}
	}
	return engine.PauseTimeline{Log: a.recorder.Log(), EndTime: a.frameTime, IsPartial: ctx.Err() != nil && hasUnreadFrames()}
}

// ReadPauses implements [engine.PauseReader]. The log of the live state includes the
// pauses of every stored frame.
func (h *historySource) ReadPauses(context.Context) engine.PauseTimeline {
	return engine.NewPauseTimeline(h.src.Snapshot())
}
