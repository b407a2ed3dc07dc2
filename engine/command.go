package engine

import (
	"context"
	"errors"
	"fmt"
	"math"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// A Command is a user request to a source. It runs on the driver's goroutine,
// [Driver.Interrupt] cancels ctx, and the returned error is displayed to the user.
type Command func(ctx context.Context, d *Driver) error

// Errors for commands that the source does not support or cannot complete.
var (
	errNoCollector    = errors.New("gcview has read-only access to this heap: GC commands require the simulator or a heap dump")
	errNoHistory      = errors.New("this source records no history")
	errSeekOutOfRange = errors.New("no more stored frames in that direction")
	errNoSaver        = errors.New("cannot save: this source does not record a history")
)

// SetRunning returns a command that runs or pauses the source. In both cases it resumes a
// suspended process.
func SetRunning(isRunning bool) Command {
	return func(ctx context.Context, d *Driver) error {
		d.status.Running = isRunning
		return ResumeProcess(ctx, d)
	}
}

// ToggleRunning pauses a running source or resumes a paused one.
func ToggleRunning(ctx context.Context, d *Driver) error {
	return SetRunning(!d.status.Running)(ctx, d)
}

// ResumeProcess resumes the target process if it is suspended.
func ResumeProcess(_ context.Context, d *Driver) error {
	if suspender := d.capabilities.Suspender; suspender != nil && suspender.IsSuspended() {
		return suspender.Resume()
	}
	return nil
}

// SetSpeed returns a command that sets the playback speed multiplier.
func SetSpeed(speed float64) Command {
	return func(_ context.Context, d *Driver) error {
		d.speed = speed
		return nil
	}
}

var stepTitles = [...]string{
	GranularityStep:  "Advancing one step",
	GranularityPhase: "Advancing to the next phase",
	GranularityCycle: "Advancing to the end of the collection",
}

// Step returns a command that pauses at the next state at the given granularity. It
// replays stored frames first; after the last one, it suspends the target process
// at that state if allowSuspend is true.
func Step(granularity Granularity, allowSuspend bool) Command {
	return func(ctx context.Context, d *Driver) error {
		d.status.Running = false
		if err := ctx.Err(); err != nil {
			return err
		}
		next := d.source.Next
		if allowSuspend && d.status.WouldStepSuspend() {
			next = d.capabilities.Suspender.SuspendAt
		}
		return d.updateEndStatus(d.runWithPendingStatus(Pending{Title: stepTitles[granularity], IsStep: true, Cancel: d.Interrupt}, func() error { return next(ctx, granularity) }))
	}
}

// StartCollection returns a command that starts a collection of kind c.
func StartCollection(c CollectionKind) Command {
	return func(ctx context.Context, d *Driver) error {
		if d.capabilities.Collector == nil {
			return errNoCollector
		}
		// Resuming cancels a pending step, but must not cancel a collection requested
		// earlier.
		return d.updateEndStatus(d.runWithPendingStatus(Pending{Title: "Starting a collection"}, func() error {
			return d.capabilities.Collector.Collect(context.WithoutCancel(ctx), c)
		}))
	}
}

// ToggleSwitch returns a command that toggles switch s and displays onMessage or
// offMessage according to the new state of s.
func ToggleSwitch(s snapshot.Switches, onMessage, offMessage string) Command {
	return func(_ context.Context, d *Driver) error {
		if d.capabilities.Collector == nil {
			return errNoCollector
		}
		d.capabilities.Collector.Toggle(s)
		d.status.Note = &Note{Text: offMessage}
		if d.source.Snapshot().Switches&s != 0 {
			d.status.Note.Text = onMessage
		}
		return nil
	}
}

// ClearProfile deletes the collector's profiler records.
func ClearProfile(_ context.Context, d *Driver) error {
	if d.capabilities.Collector == nil {
		return errNoCollector
	}
	d.capabilities.Collector.ClearProfile()
	d.status.Note = &Note{Text: "Records cleared. total_time is unchanged."}
	return nil
}

// StepBack returns a command that pauses at the previous state at the given
// granularity.
func StepBack(granularity Granularity) Command {
	return newSeekCommand(func(ctx context.Context, s Seeker) error { return s.StepBack(ctx, granularity) })
}

// SeekGC returns a command that pauses at the first frame of collection gc.
func SeekGC(gc int64) Command {
	return newGCSeekCommand(func(ctx context.Context, s Seeker) error { return s.SeekGC(ctx, gc) })
}

// SeekToTarget returns a command that pauses at target.
func SeekToTarget(target SeekTarget) Command {
	return newGCSeekCommand(func(ctx context.Context, s Seeker) error { return s.SeekToTarget(ctx, target) })
}

// SeekFraction returns a command that pauses at the given fraction, in [0, 1], of
// the stored frame range.
func SeekFraction(fraction float64) Command {
	return newSeekCommand(func(ctx context.Context, s Seeker) error {
		position := s.Position()
		return s.SeekFrame(ctx, position.First+int64(fraction*float64(position.Last-position.First)))
	})
}

// SeekRelative returns a command that seeks by the given fraction of the stored
// frame range and pauses. A negative fraction seeks backward.
func SeekRelative(fraction float64) Command {
	return newSeekCommand(func(ctx context.Context, s Seeker) error {
		position := s.Position()
		frames := fraction * float64(position.Last-position.First)
		if err := s.SeekFrame(ctx, position.Frame+int64(frames+math.Copysign(1, fraction))); err != nil || s.Position() != position {
			return err
		}
		return errSeekOutOfRange
	})
}

// newGCSeekCommand is like newSeekCommand, but displays a message if the source was
// already paused at the target frame.
func newGCSeekCommand(seekFunc func(context.Context, Seeker) error) Command {
	return func(ctx context.Context, d *Driver) error {
		previous := d.status
		err := newSeekCommand(seekFunc)(ctx, d)
		if err == nil && !previous.Running && d.capabilities.Seeker.Position().Frame == previous.Position.Frame {
			d.status.Note = &Note{Text: "This frame is the start of that GC."}
		}
		return err
	}
}

func newSeekCommand(seekFunc func(context.Context, Seeker) error) Command {
	return func(_ context.Context, d *Driver) error {
		if d.capabilities.Seeker == nil {
			return errNoHistory
		}
		// Resuming cancels a pending step, but must not cancel a seek: playback starts from
		// the seek target.
		ctx, cancel := context.WithCancel(d.runCtx)
		defer cancel()
		err := d.runWithPendingStatus(Pending{Title: "Seeking", Cancel: cancel}, func() error { return seekFunc(ctx, d.capabilities.Seeker) })
		if err == nil {
			d.status.Running = false
		}
		return err
	}
}

// SaveHistory returns a command that writes the recorded history to a new trace
// file at path.
func SaveHistory(path string) Command {
	return func(_ context.Context, d *Driver) error {
		if d.capabilities.Saver == nil {
			return errNoSaver
		}
		return d.runWithPendingStatus(Pending{Title: "Saving the history"}, func() error {
			span, err := d.capabilities.Saver.Save(path)
			if err != nil {
				return err
			}
			d.savePaths = append(d.savePaths, path)
			d.status.Note = &Note{Text: fmt.Sprintf("Saved GC %d to %d (%s, %s) in %s. Recording continues there.",
				span.FirstGC, span.LastGC, units.FormatQuantity(span.FrameCount, "frame"), units.FormatSeconds(span.DurationSeconds), path)}
			return nil
		})
	}
}

// ListSavePaths returns the paths of the trace files that are finalized when the
// source is closed. It may be called only after [Driver.Run] has returned.
func (d *Driver) ListSavePaths() []string { return d.savePaths }
