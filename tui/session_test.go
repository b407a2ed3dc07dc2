package tui

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"

	"gcview/engine"
	"gcview/engine/group"
	"gcview/engine/overview"
	"gcview/engine/overview/overviewtest"
	"gcview/engine/task"
	"gcview/engine/trace"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
	"gcview/views/top"
)

// closeRecorder is a source that counts the calls to Close.
type closeRecorder struct {
	engine.Source
	closeCount *atomic.Int64
}

func (c closeRecorder) Close() error {
	c.closeCount.Add(1)
	return nil
}

// A sessionHarness runs the table on mock processes.
type sessionHarness struct {
	*uiHarness
	session               *session
	openCount, closeCount atomic.Int64
}

// The opener of failingPID fails, and that of blockingPID waits for its cancellation.
const failingPID, blockingPID = 107, 108

func newSessionHarness(tb testing.TB, members []*group.Member, width, height int, depth palette.ColorDepth) *sessionHarness {
	tasks := &taskGroup{}
	tasks.ctx, tasks.cancel = context.WithCancelCause(context.Background())
	h := &sessionHarness{session: &session{tasks: tasks, showsTable: true}}
	h.session.processes = &ProcessGroup{
		Follow: func(context.Context) (func() []*group.Member, error) {
			return func() []*group.Member { return members }, nil
		},
		NewOpener: h.newOpener,
	}
	h.uiHarness = &uiHarness{TB: tb, msgs: make(chan tea.Msg)}
	h.terminal = &terminal{app: h.session, tasks: tasks, canvas: canvas.New(width, height, palette.New(depth, false)), output: &throttledOutput{}}
	tb.Cleanup(func() {
		tasks.cancel(nil)
		tasks.waitGroup.Wait()
	})
	h.runCmd(h.Init())
	h.expectText("PSS")
	return h
}

func (h *sessionHarness) newOpener(m *group.Member) Opener {
	return func(ctx context.Context, _ task.ProgressFunc) (Target, error) {
		switch m.PID {
		case failingPID:
			return Target{}, errors.New("the process has exited")
		case blockingPID:
			<-ctx.Done()
			return Target{}, ctx.Err()
		}
		h.openCount.Add(1)
		frame := *newProcessTarget().Source.Snapshot()
		frame.Source.Name = fmt.Sprintf("inspected %d", m.PID)
		return Target{
			Source:       trace.WithHistory(closeRecorder{&staticSource{fixedSnapshot: &frame}, &h.closeCount}, 1<<20),
			ProcessGroup: &ProcessGroup{AttachedPID: func() int { return m.PID }},
		}, nil
	}
}

func TestInspectorsAreKeptUpToLimit(t *testing.T) {
	t.Parallel()
	h := newSessionHarness(t, overviewtest.NewServer(8, time.Now()), 200, 30, palette.NoColor)
	h.pressKeys("enter")
	h.expectText("inspected 100")
	path := filepath.Join(t.TempDir(), "saved.trace")
	h.session.getLastInspector().sendCommand(engine.SaveHistory(path))
	h.expectText("Saved GC")

	h.pressKeys("] esc esc")
	h.expectText("▸ 100")
	h.pressKeys("esc enter ] a")
	h.expectText("esc back")
	h.pressKeys("esc")
	if title := h.session.getLastInspector().currentScreen.Keys().Title; h.session.showsTable || title != "History" || h.openCount.Load() != 1 {
		t.Fatalf("%d sources were opened, expected 1; the screen is\n%s", h.openCount.Load(), h.renderText())
	}
	for pid := 101; pid < 100+maxInspectorCount; pid++ {
		h.pressKeys("a j enter")
		h.expectText(fmt.Sprint("inspected ", pid))
	}
	if count, title := h.closeCount.Load(), h.session.getLastInspector().currentScreen.Keys().Title; count != 0 || title != "History" {
		t.Fatalf("%d sources were closed and the screen is %s, expected 0 and History", count, title)
	}
	h.pressKeys("a j enter")
	h.expectText("Recording to " + path + " has stopped")
	if count := h.closeCount.Load(); count != 1 {
		t.Errorf("%d sources were closed, expected 1", count)
	}
}

func TestTableStaysOpenUnlessAttachSucceeds(t *testing.T) {
	t.Parallel()
	h := newSessionHarness(t, append(overviewtest.NewServer(8, time.Now()), overviewtest.NewUnreadable(200, time.Now())), 80, 24, palette.NoColor)
	h.pressKeys("end enter")
	h.expectText("cannot attach to pid 200")
	h.expectText("permission denied")
	h.pressKeys("k enter")
	h.expectText("Attaching to pid 108")
	h.pressKeys("esc")
	h.waitUntil("the attach is canceled", func() bool { return h.session.cancelAttach == nil })
	h.pressKeys("k enter")
	h.expectText("the process has exited")
	h.pressKeys("/ nothing enter enter")
	h.expectText("No process is selected")
	if h.pressKeys("? q"); h.openCount.Load() != 0 {
		t.Error("a source was opened")
	}
	h.waitUntil("the UI quits", func() bool { return h.hasQuit })
}

func TestTopMatchesGoldenFiles(t *testing.T) {
	t.Parallel()
	now := time.Now()
	members := append(overviewtest.NewServer(4, now), overviewtest.NewUnreadable(200, now))
	members[2] = overviewtest.NewWorker(102, now, overviewtest.Behavior{RSS: 420 << 20, RSSGrowth: 1 << 20, GCFraction: 0.02})
	for _, size := range [][2]int{{80, 24}, {200, 30}} {
		h := newSessionHarness(t, members, size[0], size[1], palette.NoColor)
		h.session.table.view.SetTable(overview.NewTable(members, now, top.RateWindow))
		h.pressKeys("o j")
		checkGolden(t, fmt.Sprintf("top-%dx%d", size[0], size[1]), h.renderText())
	}
}

func TestTableHelpListsOnlyKeysOfTable(t *testing.T) {
	t.Parallel()
	h := newSessionHarness(t, overviewtest.NewServer(2, time.Now()), 200, 30, palette.NoColor)
	h.pressKeys("?")
	if text := h.renderText(); !strings.Contains(text, "Filter the processes") || !strings.Contains(text, "Quit") || strings.Contains(text, "slot") {
		t.Errorf("the help is\n%s", text)
	}
	h.pressKeys("o") // It closes the help, and sorts.
	h.expectText("▼RSS")
}

func TestNarrowTableDistinguishesWorkers(t *testing.T) {
	t.Parallel()
	members := overviewtest.NewServer(2, time.Now())
	members[1].Command, members[2].Command = "puma: cluster worker 0: 100 [shop]", "unicorn worker[11] -c config/unicorn.rb"
	h := newSessionHarness(t, members, 80, 24, palette.NoColor)
	h.pressKeys("c")
	h.expectText("└ worker 0 ")
	h.expectText("└ worker[11] ")
}

func TestTitlesStayText(t *testing.T) {
	t.Parallel()
	members := overviewtest.NewServer(2, time.Now())
	members[0].Command = "title\x1b]0;x\a\u202e --password hunter2 " + strings.Repeat("x", 2<<20)
	h := newSessionHarness(t, members, 200, 30, palette.NoColor)
	for _, showsArguments := range []bool{false, true} {
		if frame := h.renderFrame(); strings.ContainsAny(frame, "\a\u202e") || strings.Contains(frame, "\x1b]") || strings.Contains(frame, "hunter2") != showsArguments {
			t.Errorf("showsArguments = %t: the frame is %q", showsArguments, frame)
		}
		h.pressKeys("c")
	}
}

// BenchmarkTopFrame measures one refresh: the table with its deviations, sorting, and a
// 200x50 frame. Each process has ten minutes of history.
func BenchmarkTopFrame(b *testing.B) {
	for _, workerCount := range []int{64, 500} {
		b.Run(fmt.Sprint(workerCount), func(b *testing.B) {
			members := overviewtest.NewServer(workerCount, time.Now())
			h := newSessionHarness(b, members, 200, 50, palette.TrueColor)
			h.pressKeys("o")
			for b.Loop() {
				h.session.table.view.SetTable(overview.NewTable(members, time.Now(), top.RateWindow))
				h.renderFrame()
			}
		})
	}
}
