package tui

import (
	"context"
	"fmt"
	"image"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	tea "charm.land/bubbletea/v2"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/heapmap/palette"
	"gcview/keys"
	"gcview/views/canvas"
)

func newNoColorHarness(t *testing.T, target Target) *uiHarness {
	return newUIHarness(t, target, 120, 36, palette.NoColor)
}

// blockingSource is a source whose Next blocks until ctx is cancelled.
type blockingSource struct {
	staticSource
	engine.Collector
}

func (s *blockingSource) Capabilities() engine.Capabilities { return engine.Capabilities{Collector: s} }

func (*blockingSource) Next(ctx context.Context, _ engine.Granularity) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestSlowStepShowsProgressAndCanBeCancelled(t *testing.T) {
	r := newNoColorHarness(t, Target{Source: &blockingSource{fixedSnapshot: newProcessTarget().Source.Snapshot()}, StartPaused: true})
	r.pressKeys("c")
	r.expectText("Advancing to the end of the collection")
	r.expectText("esc cancel")
	if strings.Contains(r.renderText(), "PAUSED") {
		t.Error("the header shows PAUSED during a pending step")
	}
	r.pressKeys("esc")
	r.waitUntil("the step's end", func() bool { return r.m.frame.Pending == nil })
}

// fakeSuspender records its suspension state and counts the calls to SuspendAt.
type fakeSuspender struct {
	suspendCount atomic.Int32
	suspended    atomic.Bool
}

func (h *fakeSuspender) SuspendAt(context.Context, engine.Granularity) error {
	h.suspendCount.Add(1)
	h.suspended.Store(true)
	return nil
}

func (h *fakeSuspender) Resume() error {
	h.suspended.Store(false)
	return nil
}

func (h *fakeSuspender) IsSuspended() bool { return h.suspended.Load() }

// On the real clock, a delay of the driver would publish a pending status, which hides the
// warning, and a delay of the test would miss the first second of the suspension.
func TestSuspendPromptsOnce(t *testing.T) { synctest.Test(t, checkSuspendPromptsOnce) }

func checkSuspendPromptsOnce(t *testing.T) {
	target, h := newProcessTarget(), &fakeSuspender{}
	target.Source.(*staticSource).capabilities.Suspender = h
	r := newNoColorHarness(t, target)
	r.pressKeys("n")
	r.expectText("Suspend pid 4242")
	r.pressKeys("n c y")
	r.expectText("SUSPENDED 0.")
	r.pressKeys("s")
	r.waitUntil("a second suspension", func() bool { return h.suspendCount.Load() == 2 })
	r.m.frame.SuspendDeadline = time.Now().Add(20 * time.Second)
	r.expectText("Any key keeps it suspended")
	r.pressKeys("space")
	r.expectText("RUNNING")
	if h.IsSuspended() || h.suspendCount.Load() != 2 {
		t.Errorf("suspended = %t after %d suspensions, expected false and 2", h.IsSuspended(), h.suspendCount.Load())
	}
}

type fakeProgram struct {
	lines        []string
	isTerminated bool
}

func (p *fakeProgram) ReadTail(n int) []string { return p.lines[max(0, len(p.lines)-n):] }
func (p *fakeProgram) IsRunning() bool         { return !p.isTerminated }

func (p *fakeProgram) Terminate() error {
	p.isTerminated = true
	return nil
}

func TestQuitPromptsToTerminateChild(t *testing.T) {
	for answer, expected := range map[string]struct{ quit, ended bool }{"e": {true, true}, "l": {true, false}, "esc": {false, false}} {
		target, p := newProcessTarget(), &fakeProgram{}
		target.Program = p
		r := newNoColorHarness(t, target)
		r.pressKeys("q")
		r.expectText("leave it running")
		r.pressKeys(answer)
		r.waitUntil("the outcome", func() bool { return r.hasQuit == expected.quit && r.m.dialog == nil })
		r.tasks.cancel(nil)
		r.tasks.waitGroup.Wait()
		if err := r.m.closeTarget(); err != nil || p.isTerminated != expected.ended {
			t.Errorf("%s: ended = %t, error %v", answer, p.isTerminated, err)
		}
	}
}

func TestOutputIsShownAsTextAndScrolls(t *testing.T) {
	target, p := newProcessTarget(), &fakeProgram{}
	for i := range 100 {
		p.lines = append(p.lines, fmt.Sprintf("line %d.%s", i, strings.Repeat(" wide", 30)))
	}
	p.lines = append(p.lines, "red\a")
	target.Program = p
	r := newNoColorHarness(t, target)
	r.pressKeys("[")
	r.expectText(`│ red\a `)
	r.pressKeys("home")
	r.expectText("line 0.")
	r.pressKeys("pgdown")
	before := r.renderText()
	if p.lines = append(p.lines, "news"); r.renderText() != before {
		t.Errorf("more output moved the lines that were being read:\n%s", r.renderText())
	}
	r.pressKeys("end")
	r.expectText("news")
}

type exitedSource struct{ *staticSource }

func (exitedSource) Play(context.Context, time.Duration) error { return io.EOF }

func TestLastFrameRemainsAfterProcessExits(t *testing.T) {
	r := newNoColorHarness(t, Target{Source: exitedSource{newProcessTarget().Source.(*staticSource)}, EndMessage: "The process has exited."})
	for _, text := range []string{"EXITED", "The process has exited", "40 B slots", "GC 1,001"} {
		r.expectText(text)
	}
}

// externalScreen is a screen that uses only the exported API, like a screen in
// another package.
type externalScreen struct {
	baseScreen
	openedAddress snapshot.Address
}

func (*externalScreen) Keys() keys.Group             { return keys.Group{Title: "Plugin"} }
func (*externalScreen) Draw(_ Host, c canvas.Canvas) { c.DrawNotice("the external screen") }

func (s *externalScreen) OpenSlot(_ Host, object snapshot.Object) bool {
	s.openedAddress = object.Address
	return true
}

func TestNavigationBetweenScreenAndMap(t *testing.T) {
	target, screen := newProcessTarget(), &externalScreen{}
	target.Screens = []Screen{screen}
	slot := target.Source.Snapshot().Pools[1].Pages[7].Address(33)
	r := newNoColorHarness(t, target)
	r.m.Highlight("Widget", []snapshot.Address{slot})
	r.m.ShowSlot(slot)
	r.expectText("1 Heap: Widget")
	r.expectText("Slot 7:33")
	r.pressKeys("enter")
	r.expectText("the external screen")
	if screen.openedAddress != slot {
		t.Errorf("opened %s, expected %s", screen.openedAddress, slot)
	}
	r.pressKeys("esc esc")
	r.expectText("1 Heap: mark state")
}

func TestAJobShowsProgressAndCanBeCancelled(t *testing.T) {
	r := newNoColorHarness(t, newProcessTarget())
	var jobErr error
	r.m.StartJob(Job{Title: "Counting", OnDone: func(err error) { jobErr = err }, Run: func(ctx context.Context, progress task.ProgressFunc) error {
		progress("pages", 1, 4)
		<-ctx.Done()
		return ctx.Err()
	}})
	r.expectText("Counting: pages")
	r.expectText("25%  ")
	r.pressKeys("esc")
	r.expectText("Counting: cancelled.")
	if jobErr == nil {
		t.Error("OnDone was not called with an error")
	}
}

func TestAbandonableJobIsCancelledImmediately(t *testing.T) {
	r, release := newNoColorHarness(t, newProcessTarget()), make(chan struct{})
	j := r.m.launchJob(Job{
		Title: "Sorting", Abandonable: true, OnDone: func(error) { t.Error("Done was called for an abandoned job") },
		Run: func(context.Context, task.ProgressFunc) error { <-release; return nil },
	})
	r.pressKeys("esc")
	r.expectText("Sorting: cancelled.")
	close(release)
	<-j.finished
	r.sendMsg(j)
}

func TestScreenHandlesEscBeforeBackgroundJob(t *testing.T) {
	r := newNoColorHarness(t, newProcessTarget())
	r.m.StartJob(Job{Title: "Sampling", IsBackground: true, Run: func(ctx context.Context, _ task.ProgressFunc) error {
		<-ctx.Done()
		return ctx.Err()
	}})
	if r.pressKeys("z esc"); r.m.heap.isMaximised {
		t.Error("esc did not reach the screen")
	}
	r.pressKeys("esc")
	r.expectText("Sampling: cancelled.")
}

func TestLeavingTuneScreenCancelsAutoStartedSearch(t *testing.T) {
	target := newProcessTarget()
	target.Screens = []Screen{NewTuneScreen(func(ctx context.Context) (*analysis.Run, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})}
	r := newNoColorHarness(t, target)
	r.pressKeys("[")
	r.m.jobs[0].startTime = time.Now().Add(time.Hour) // Stay within autoCancelWindow regardless of test speed.
	r.pressKeys("[")
	r.waitUntil("the search's end", func() bool { return len(r.m.jobs) == 0 })
	if r.m.message.Text != "" {
		t.Errorf("message = %q, expected none", r.m.message.Text)
	}
	r.pressKeys("]")
	r.expectText("Fitting a model")
	r.pressKeys("esc")
	r.expectText("Press r to search settings.")
}

// slowSeeker blocks in SeekFrame until the test receives from seekRequests.
type slowSeeker struct {
	engine.Seeker
	seekRequests chan int64
}

func (slowSeeker) Position() engine.Position { return engine.Position{Last: 1000} }

func (s slowSeeker) SeekFrame(ctx context.Context, frame int64) error {
	select {
	case s.seekRequests <- frame:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func newSlowSeekHarness(t *testing.T) (*uiHarness, slowSeeker) {
	t.Helper()
	target, seeker := newProcessTarget(), slowSeeker{seekRequests: make(chan int64)}
	target.Source.(*staticSource).capabilities.Seeker = seeker
	return newNoColorHarness(t, target), seeker
}

func TestTimelineDragCoalescesSeeks(t *testing.T) {
	r, seeker := newSlowSeekHarness(t)
	for track, x := r.m.timelineArea, 0; x < track.Dx(); x++ {
		r.sendMsg(tea.MouseMotionMsg{X: track.Min.X + x, Y: track.Min.Y, Button: tea.MouseLeft})
	}
	seekCount := 1
	for <-seeker.seekRequests != 1000 {
		seekCount++
	}
	if seekCount > 2 {
		t.Errorf("%d seeks, expected the one in progress and the last", seekCount)
	}
}

func TestQueuedSeeksAreCountedAndCancellable(t *testing.T) {
	r, seeker := newSlowSeekHarness(t)
	r.pressKeys(".")
	r.expectText("Seeking")
	if r.pressKeys(". ."); !strings.Contains(r.renderText(), "Seeking: 2 seeks to follow") {
		t.Errorf("the queued seeks are not shown:\n%s", r.renderText())
	}
	r.pressKeys("esc")
	r.waitUntil("the seek's end", func() bool { return r.m.frame.Pending == nil })
	if r.pressKeys("}"); <-seeker.seekRequests != 1001 {
		t.Error("a seek queued before esc was executed")
	}
}

func TestRunDoesNotCancelPendingSeek(t *testing.T) {
	r, seeker := newSlowSeekHarness(t)
	r.pressKeys(".")
	r.expectText("Seeking")
	if r.pressKeys("space }"); <-seeker.seekRequests != 21 {
		t.Error("space cancelled the seek")
	}
}

// A slowInspector blocks in Inspect until the channel is closed, and then returns
// no object.
type slowInspector chan struct{}

func (s slowInspector) Inspect(ctx context.Context, _ snapshot.Address) (snapshot.Object, bool) {
	select {
	case <-s:
	case <-ctx.Done():
	}
	return snapshot.Object{}, false
}

func TestPendingInspectionIsNotShownAsUnknown(t *testing.T) {
	target, inspector := newProcessTarget(), make(slowInspector)
	target.Source.(*staticSource).capabilities.Inspector = inspector
	r := newNoColorHarness(t, target)
	page := target.Source.Snapshot().Pools[0].Pages[0]
	r.m.ShowSlot(page.Address(slices.IndexFunc(page.Types, func(t snapshot.Type) bool { return t != snapshot.TNone })))
	r.expectText("retained by (loading)")
	close(inspector)
	r.expectText("the process has run since this frame")
}

func TestClickSelectsSlot(t *testing.T) {
	r := newNoColorHarness(t, newProcessTarget())
	r.pressKeys("++++++++")
	at := r.m.heap.heapMap.Area.Min.Add(image.Pt(6+17, 1))
	r.sendMsg(tea.MouseClickMsg{X: at.X, Y: at.Y, Button: tea.MouseLeft})
	r.expectText("Slot 0:17")
}

func TestEnterNavigatesToReferencedObject(t *testing.T) {
	r := newNoColorHarness(t, Target{Source: newSimulatorInMarkPhase(t, 2), StartPaused: true})
	r.pressKeys("enter")
	var object *snapshot.Object
	for ; object == nil || len(object.References) == 0; r.m.heap.heapMap.MoveCursor(1, 0) {
		at := r.m.heap.heapMap.Cursor
		r.renderFrame()
		r.waitUntil("the object", func() bool { return r.m.frame.Inspected.Slot == at })
		object = r.m.frame.InspectedObject(at)
	}
	r.m.ShowSlot(object.Address)
	r.expectText("enter follows a reference")
	if r.pressKeys("enter"); r.m.heap.heapMap.Cursor != object.References[0].Address {
		t.Errorf("the cursor is on %s, expected %s", r.m.heap.heapMap.Cursor, object.References[0].Address)
	}
}

type fakeWarningReporter []task.Warning

func (d fakeWarningReporter) Warnings() []task.Warning { return d }

func TestNewWarningIsShownOnce(t *testing.T) {
	target := newProcessTarget()
	target.Source.(*staticSource).capabilities.WarningReporter = fakeWarningReporter{{Line: 1200, Message: "cut short"}}
	r := newNoColorHarness(t, target)
	r.expectText("line 1,200: cut short")
	r.pressKeys("space")
	r.expectText("RUNNING")
	if text := r.renderText(); strings.Contains(text, "cut short") || !strings.Contains(text, "! 1 warning") {
		t.Errorf("after a key:\n%s", text)
	}
}

func TestMessageLineFollowsChangedWarnings(t *testing.T) {
	forks, workers, polling := task.Warning{Message: "forks"}, task.Warning{Message: "workers"}, task.Warning{Message: "polling"}
	note := canvas.Span{Text: "note"}
	for name, c := range map[string]struct {
		message  canvas.Span
		warnings []task.Warning
		expected canvas.Span
	}{
		"reworded":               {formatWarning(forks), []task.Warning{workers}, formatWarning(workers)},
		"reworded behind a note": {note, []task.Warning{workers}, note},
		"inserted first":         {note, []task.Warning{polling, forks}, formatWarning(polling)},
		"removed":                {formatWarning(forks), nil, canvas.Span{}},
	} {
		m := model{message: c.message}
		m.frame.Warnings = []task.Warning{forks}
		if m.announceWarning(c.warnings); m.message != c.expected {
			t.Errorf("%s: the message is %q, expected %q", name, m.message.Text, c.expected.Text)
		}
	}
}

func TestMemoryScreenShowsUntruncatedAdvice(t *testing.T) {
	target := newProcessTarget()
	target.Source.Snapshot().Memory = snapshot.Values{ // These values select the longest advice.
		{Name: "rss", Count: 100 << 20},
		{Name: "malloc_free_resident", Count: 60 << 20},
		{Name: "malloc_free_extra_arenas", Count: 30 << 20},
		{Name: "malloc_transient", Count: 1 << 20},
		{Name: "malloc_trim", Count: 1 << 20},
	}
	r := newUIHarness(t, target, 80, 24, palette.NoColor)
	r.pressKeys("m")
	r.expectText("limits.")
}
