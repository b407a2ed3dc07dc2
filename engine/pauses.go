package engine

import (
	"context"
	"fmt"

	"gcview/engine/snapshot"
)

// A PauseReader reads all pauses of a source that stores frames, whichever frame is
// displayed.
type PauseReader interface {
	// ReadPauses returns a partial timeline if ctx is canceled, and the next call
	// continues from there.
	ReadPauses(ctx context.Context) PauseTimeline
}

// A PauseTimeline is the pauses of one heap up to its newest frame.
type PauseTimeline struct {
	// Log is nil if pauses were never measured.
	Log *snapshot.PauseLog
	// EndTime is the [snapshot.Snapshot.Time] of the newest frame that was read.
	EndTime float64
	// IsPartial is true if later frames remain to be read.
	IsPartial bool
}

// NewPauseTimeline returns the timeline that ends at s.
func NewPauseTimeline(s *snapshot.Snapshot) PauseTimeline {
	return PauseTimeline{Log: s.Pauses, EndTime: s.Time}
}

// refreshPauses updates status.Pauses within tickInterval, and reports whether more
// frames remain to be read.
func (d *Driver) refreshPauses(ctx context.Context) (isPartial bool) {
	if !d.appliedSubscription.Pauses || d.capabilities.PauseReader == nil {
		d.status.Pauses = nil
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, tickInterval)
	defer cancel()
	if timeline := d.capabilities.PauseReader.ReadPauses(ctx); d.status.Pauses == nil || timeline != *d.status.Pauses {
		d.status.Pauses = &timeline
	}
	return d.status.Pauses.IsPartial
}

// SeekGCEnd returns a command that pauses at the first frame that has the record of
// collection gc, or at the last frame if there is none yet.
func SeekGCEnd(gc int64) Command {
	return func(commandCtx context.Context, d *Driver) error {
		return newSeekCommand(func(ctx context.Context, s Seeker) error {
			err := s.SeekGC(ctx, gc)
			// Before the last stored frame, Next replays and does not advance a live source.
			for position := s.Position(); err == nil && position.Frame < position.Last && d.source.Snapshot().CompletedGCCount() < gc; position = s.Position() {
				err = d.source.Next(ctx, GranularityCycle)
			}
			if err == nil && d.source.Snapshot().CompletedGCCount() < gc {
				d.status.Note = &Note{Text: fmt.Sprintf("GC %d has no record, because it has not ended by the newest frame.", gc)}
			}
			return err
		})(commandCtx, d)
	}
}
