package engine

import (
	"context"
	"testing"
	"time"

	"gcview/engine/snapshot"
)

// A twoFrameSeeker switches its source to an earlier snapshot in StepBack.
type twoFrameSeeker struct {
	Seeker
	source *fakeSource
	frame  int64
}

func (s *twoFrameSeeker) Position() Position { return Position{Frame: s.frame, Last: 1} }

func (s *twoFrameSeeker) StepBack(context.Context, Granularity) error {
	s.frame, s.source.current = 0, &snapshot.Snapshot{Cycle: -1}
	return nil
}

func TestStoredFrameIsNotPublishedWithCurrentObject(t *testing.T) {
	source := &fakeSource{}
	source.seeker = &twoFrameSeeker{source: source, frame: 1}
	runDriverTest(t, source, false, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		d.Subscribe(Subscription{Slot: 40})
		if s, _ := advanceClock(time.Second); s.Inspected.Object == nil {
			t.Fatal("the last frame has no object")
		}
		d.Send(StepBack(GranularityStep))
		if s, _ := advanceClock(0); s.Snapshot.Cycle != -1 || s.Inspected.Object != nil {
			t.Errorf("the frame of cycle %d has the object %+v", s.Snapshot.Cycle, s.Inspected.Object)
		}
	})
}
