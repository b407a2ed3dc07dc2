package engine

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"gcview/engine/snapshot"
)

// fakeSource is a fake process whose snapshot Time is the total duration passed to
// Play and whose Cycle is the step count.
type fakeSource struct {
	sync.Mutex
	current *snapshot.Snapshot
	// idle makes SuspendAt block until its context is canceled; ended makes Play return
	// io.EOF.
	idle, ended, suspended       bool
	inspectionCount, recordCount int
	// frameTime is the duration of each Play call, which ignores its context.
	frameTime time.Duration
	seeker    Seeker
}

func (f *fakeSource) withLock(edit func()) {
	f.Lock()
	defer f.Unlock()
	edit()
}

func (f *fakeSource) Snapshot() *snapshot.Snapshot { return f.current }
func (f *fakeSource) Capabilities() Capabilities {
	return Capabilities{Suspender: f, Inspector: f, ExitDetector: f, Recorder: f, Seeker: f.seeker}
}
func (f *fakeSource) RecordCurrentFrame(context.Context) { f.withLock(func() { f.recordCount++ }) }
func (f *fakeSource) Close() error                       { return nil }

func (f *fakeSource) Next(context.Context, Granularity) error {
	f.current = &snapshot.Snapshot{Time: f.current.Time, Cycle: f.current.Cycle + 1}
	return nil
}

func (f *fakeSource) Play(_ context.Context, d time.Duration) (err error) {
	time.Sleep(f.frameTime)
	f.withLock(func() {
		if f.ended {
			err = io.EOF
		} else {
			f.current = &snapshot.Snapshot{Time: f.current.Time + d.Seconds(), Cycle: f.current.Cycle}
		}
	})
	return err
}

func (f *fakeSource) SuspendAt(ctx context.Context, granularity Granularity) error {
	if f.idle {
		<-ctx.Done()
		return ctx.Err()
	}
	f.withLock(func() { f.suspended = true })
	return f.Next(ctx, granularity)
}

func (f *fakeSource) Resume() error {
	f.withLock(func() { f.suspended = false })
	return nil
}

func (f *fakeSource) IsSuspended() (suspended bool) {
	f.withLock(func() { suspended = f.suspended })
	return suspended
}

func (f *fakeSource) HasExited() (ended bool) {
	f.withLock(func() { ended = f.ended })
	return ended
}

func (f *fakeSource) Inspect(_ context.Context, a snapshot.Address) (snapshot.Object, bool) {
	f.withLock(func() { f.inspectionCount++ })
	time.Sleep(100 * time.Millisecond)
	return snapshot.Object{Address: a}, true
}

// runDriverTest runs test with a fake clock. advanceClock sleeps for the given
// duration, then returns the latest status and whether it was newly published.
func runDriverTest(t *testing.T, f *fakeSource, running bool, test func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool))) {
	synctest.Test(t, func(t *testing.T) {
		f.current = &snapshot.Snapshot{}
		d := NewDriver(f, running)
		go d.Run(t.Context())
		var last Status
		test(t, d, func(wait time.Duration) (Status, bool) {
			time.Sleep(wait)
			synctest.Wait()
			select {
			case last = <-d.StatusUpdates():
				return last, true
			default:
				return last, false
			}
		})
		// The fake clock stops when the test returns, so no inspection may still be
		// sleeping.
		d.Subscribe(Subscription{})
		time.Sleep(time.Second)
	})
}

func TestUnreadStatusDoesNotBlockSource(t *testing.T) {
	runDriverTest(t, &fakeSource{}, true, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		d.Send(SetSpeed(4))
		if s, _ := advanceClock(10 * time.Second); s.Snapshot.Time < 39.8 || s.Snapshot.Time > 40 {
			t.Errorf("10 s at 4x played %.2f s", s.Snapshot.Time)
		}
	})
}

func TestAllStepsRunAndPausedDriverPublishesNoStatus(t *testing.T) {
	runDriverTest(t, &fakeSource{}, true, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		for range 1000 {
			d.Send(Step(GranularityStep, false))
		}
		if s, _ := advanceClock(0); s.Snapshot.Cycle != 1000 || s.Running || !s.SuspendedSince.IsZero() {
			t.Errorf("after 1000 steps with allowSuspend false: %d steps, %+v", s.Snapshot.Cycle, s)
		}
		if _, updated := advanceClock(time.Hour); updated {
			t.Error("paused driver published a status")
		}
	})
}

func TestToggleRunningResumesSuspendedProcess(t *testing.T) {
	f := &fakeSource{}
	runDriverTest(t, f, true, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		d.Send(Step(GranularityPhase, true))
		if s, _ := advanceClock(3 * time.Second); time.Since(s.SuspendedSince) != 3*time.Second {
			t.Errorf("SuspendedSince = %v, expected 3 s ago", s.SuspendedSince)
		}
		d.Send(ToggleRunning)
		if s, _ := advanceClock(0); f.IsSuspended() || !s.Running || !s.SuspendedSince.IsZero() || s.Note != nil {
			t.Errorf("status after resuming: %+v", s)
		}

		d.Send(Step(GranularityPhase, true))
		advanceClock(0)
		f.withLock(func() { f.suspended = false })
		if s, _ := advanceClock(time.Second); !s.SuspendedSince.IsZero() || s.Note == nil {
			t.Errorf("status does not report the external resume: %+v", s)
		}
	})
}

func TestSuspensionEndsAfterIdleTimeout(t *testing.T) {
	f := &fakeSource{}
	runDriverTest(t, f, true, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		d.Send(Step(GranularityPhase, true))
		advanceClock(suspendTimeout - time.Second)
		d.ResetIdleTimeout()
		if advanceClock(suspendTimeout - time.Second); !f.IsSuspended() {
			t.Error("process was resumed despite ResetIdleTimeout")
		}
		if s, _ := advanceClock(2 * time.Second); f.IsSuspended() || !s.Running || s.Note == nil {
			t.Errorf("after suspendTimeout: suspended = %t, %+v", f.IsSuspended(), s)
		}
	})
}

func TestExitDuringPauseIsDetected(t *testing.T) {
	f := &fakeSource{}
	runDriverTest(t, f, false, func(t *testing.T, _ *Driver, advanceClock func(time.Duration) (Status, bool)) {
		advanceClock(time.Second)
		f.withLock(func() { f.ended = true })
		if s, _ := advanceClock(time.Second); !s.Ended || s.Running {
			t.Errorf("after the exit: %+v", s)
		}
	})
}

func TestBackgroundRecordingRunsOnlyWhilePaused(t *testing.T) {
	f := &fakeSource{}
	runDriverTest(t, f, true, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		advanceClock(time.Minute)
		d.Send(ToggleRunning)
		advanceClock(9500 * time.Millisecond)
		f.withLock(func() {
			if f.recordCount != 10 {
				t.Errorf("RecordCurrentFrame called %d times, expected once in each second of the pause", f.recordCount)
			}
		})
	})
}

func TestInterruptCancelsBlockedStep(t *testing.T) {
	runDriverTest(t, &fakeSource{idle: true}, true, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		d.Send(Step(GranularityPhase, true))
		d.Send(Step(GranularityPhase, true))
		if s, _ := advanceClock(30 * time.Millisecond); s.Pending == nil || s.IsWaiting() {
			t.Errorf("after 30 ms: %+v", s)
		}
		if s, _ := advanceClock(time.Minute); !s.IsWaiting() {
			t.Error("IsWaiting() = false for a blocked step")
		}
		d.Interrupt()
		if s, _ := advanceClock(0); s.Pending != nil || s.Note != nil {
			t.Errorf("status after Interrupt: %+v", s)
		}
		d.Send(Step(GranularityPhase, true)) // Canceling the test's context must cancel this step.
	})
}

func TestPlaybackResumesWhenFramesArriveAfterEOF(t *testing.T) {
	f := &fakeSource{ended: true}
	runDriverTest(t, f, true, func(t *testing.T, _ *Driver, advanceClock func(time.Duration) (Status, bool)) {
		if s, _ := advanceClock(time.Second); s.Running || !s.Ended || !errors.Is(s.Note.Err, io.EOF) {
			t.Errorf("at the end: %+v", s)
		}
		if _, updated := advanceClock(time.Minute); updated {
			t.Error("io.EOF was published twice")
		}
		f.withLock(func() { f.ended = false })
		if s, _ := advanceClock(time.Second); !s.Running || s.Ended {
			t.Errorf("status after more frames arrived: %+v", s)
		}
	})
}

func TestSlowInspectionIsRateLimited(t *testing.T) {
	f := &fakeSource{}
	runDriverTest(t, f, true, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		d.Subscribe(Subscription{Slot: 40})
		s, _ := advanceClock(10 * time.Second)
		f.withLock(func() {
			if s.Inspected.Object.Address != 40 || f.inspectionCount < 5 || f.inspectionCount > 11 {
				t.Errorf("%d inspections of 0.1 s in 10 s gave %+v", f.inspectionCount, s.Inspected)
			}
		})
	})
}

func TestUnsupportedCommandReturnsError(t *testing.T) {
	runDriverTest(t, &fakeSource{}, false, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		for expected, command := range map[error]Command{errNoCollector: StartCollection(CollectMajor), errNoHistory: StepBack(GranularityStep), errNoSaver: SaveHistory("x")} {
			d.Send(command)
			if s, _ := advanceClock(0); !errors.Is(s.Note.Err, expected) {
				t.Errorf("got %v, expected %v", s.Note.Err, expected)
			}
		}
	})
}

func TestCommandQueuedBehindSlowFrameSetsPending(t *testing.T) {
	runDriverTest(t, &fakeSource{frameTime: 2 * time.Second}, true, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		advanceClock(time.Second)
		d.Send(ToggleRunning)
		if s, _ := advanceClock(30 * time.Millisecond); s.Pending == nil {
			t.Error("Pending is nil while a command is queued")
		}
		if s, _ := advanceClock(2 * time.Second); s.Pending != nil || s.Running {
			t.Errorf("after the frame: %+v", s)
		}
	})
}

// singleFrameSeeker is a Seeker with one stored frame.
type singleFrameSeeker struct{ Seeker }

func (singleFrameSeeker) Position() Position                     { return Position{} }
func (singleFrameSeeker) SeekGC(context.Context, int64) error    { return nil }
func (singleFrameSeeker) SeekFrame(context.Context, int64) error { return nil }

func TestOnlySuccessfulSeekPauses(t *testing.T) {
	runDriverTest(t, &fakeSource{seeker: singleFrameSeeker{}}, true, func(t *testing.T, d *Driver, advanceClock func(time.Duration) (Status, bool)) {
		d.Send(SeekRelative(1))
		if s, _ := advanceClock(0); !errors.Is(s.Note.Err, errSeekOutOfRange) || !s.Running {
			t.Errorf("after a seek that failed: %+v", s)
		}
		d.Send(SeekFraction(0))
		if s, _ := advanceClock(0); s.Running {
			t.Error("a seek did not pause")
		}
		d.Send(SeekGC(1))
		if s, _ := advanceClock(0); s.Note.Text == "" {
			t.Error("Note.Text is empty after seeking to the current frame")
		}
	})
}
