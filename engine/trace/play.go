package trace

import (
	"context"
	"io"
	"time"

	"gcview/engine/snapshot"
)

// A trace of a real process is played in real time. Simulated time is too fast to
// observe, so simulator frames are assigned longer display durations.
const (
	maxFrameDelay      = time.Second             // maximum delay between two frames of a process
	phaseChangeDelay   = 300 * time.Millisecond  // delay between two simulator phases
	phaseDuration      = 1500 * time.Millisecond // duration of a phase with known Progress
	simulatedTimeScale = 300                     // time multiplier in a phase with unknown Progress
)

// playbackState is the state retained between two calls of [Replay.Play]. Any seek
// or step resets it.
type playbackState struct {
	// nextFrame is the frame to display after remainingDelay, and is the position of
	// headerCursor. It is 0 if headerCursor has not read ahead.
	nextFrame      int64
	remainingDelay time.Duration
	// skipToEnd requests a seek to the last frame if the file is found to be growing.
	skipToEnd bool
}

// computeFrameDelay returns how long last is displayed before s.
func computeFrameDelay(last, s *snapshot.Snapshot) time.Duration {
	clampDuration := func(limit time.Duration, seconds float64) time.Duration {
		return time.Duration(max(0, min(seconds, limit.Seconds())) * float64(time.Second))
	}
	switch {
	case !s.Source.Simulated:
		return clampDuration(maxFrameDelay, s.Time-last.Time)
	case s.Phase != last.Phase || s.Cycle != last.Cycle:
		return phaseChangeDelay
	case s.Progress.Known && last.Progress.Known:
		return clampDuration(phaseDuration, (s.Progress.Value-last.Progress.Value)*phaseDuration.Seconds())
	default:
		return clampDuration(phaseChangeDelay, (s.Time-last.Time)*simulatedTimeScale)
	}
}

// Play implements [engine.Source].
func (r *Replay) Play(ctx context.Context, d time.Duration) error {
	// A frame must be displayed even if decoding it exceeds the deadline of ctx.
	uncancellableCtx := context.WithoutCancel(ctx)
	if position := r.Position(); r.playback.skipToEnd && r.inputState == inputGrowing {
		return r.setCurrentFrame(uncancellableCtx, position.Last)
	}
	c, p := &r.headerCursor, r.playback
	if p.nextFrame == 0 || p.nextFrame != c.decodedFrame || c.invalidated {
		p.nextFrame = 0
		r.seekAtOrBefore(uncancellableCtx, c, r.currentFrame)
	}

	from, target := r.currentFrame, r.currentFrame
	for ctx.Err() == nil {
		if p.nextFrame == 0 {
			last := c.current
			if !c.decodeNext(uncancellableCtx) {
				break
			}
			p.nextFrame, p.remainingDelay = c.decodedFrame, computeFrameDelay(&last, &c.current)
		}
		if p.remainingDelay > d {
			p.remainingDelay -= d
			break
		}
		d, target, p.nextFrame = d-p.remainingDelay, p.nextFrame, 0
	}
	_ = r.setCurrentFrame(uncancellableCtx, target)
	r.playback = p
	if r.currentFrame == from && p.nextFrame == 0 && ctx.Err() == nil && !r.isGrowing() {
		return io.EOF
	}
	return nil
}
