package tui

import (
	"context"
	"errors"
	"image"
	"io"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"

	"gcview/engine"
	"gcview/engine/task"
	"gcview/views"
	"gcview/views/canvas"
)

// model is the state of the inspector UI: a header, the current screen and a
// footer.
type model struct {
	overlay
	tasks   *taskGroup
	openJob *runningJob
	// target is owned by openJob until that job has finished.
	target       Target
	capabilities engine.Capabilities
	// driver is nil until the target is open.
	driver *engine.Driver
	// driverStopped is closed when the driver has stopped using the source.
	stopDriver    context.CancelFunc
	driverStopped chan struct{}
	frame         views.Frame
	playbackSpeed float64
	// allowSuspend and terminateChild record the user's confirmation to suspend and to
	// terminate the process.
	allowSuspend, terminateChild bool

	// showProcessTable is set by the session. escapeShowsTable is true if m was opened
	// from that table, and runsInForeground if its driver was running when it was hidden.
	showProcessTable                   func(escapeReturns bool)
	escapeShowsTable, runsInForeground bool

	screens       []Screen
	currentScreen Screen
	heap          *heapScreen
	// tabAreas and timelineArea are the bounds of the screen tabs and the timeline in
	// the last frame.
	tabAreas     []image.Rectangle
	timelineArea image.Rectangle
	seekQueue    seekQueue
	footer       views.FooterCache

	// typeahead buffers the keys received while the target was opening.
	typeahead []tea.KeyPressMsg
	jobs      []*runningJob
	// tickCount counts the progress animation ticks. tickScheduled is true while a
	// tickMsg is pending.
	tickCount     int
	tickScheduled bool
	// cmds are the commands that Bubble Tea runs after this update.
	cmds []tea.Cmd
}

type (
	statusMsg struct {
		engine.Status
		sender *engine.Driver
	}
	tickMsg struct{ sender *model }
)

func newModel(tasks *taskGroup, open Opener) *model {
	m := &model{tasks: tasks, playbackSpeed: 1}
	m.openJob = m.launchJob(Job{
		Title: "Opening",
		Run: func(_ context.Context, progress task.ProgressFunc) (err error) {
			// The target may retain its context, so open receives tasks.ctx instead of the
			// job's context.
			m.target, err = open(tasks.ctx, progress)
			return err
		},
		OnDone: m.handleOpenResult,
	})
	return m
}

func (m *model) handleOpenResult(err error) {
	if err != nil {
		m.tasks.cancel(err)
		return
	}
	m.capabilities, m.allowSuspend = m.target.Source.Capabilities(), m.target.Program != nil
	m.heap = newHeapScreen(m)
	m.screens, m.currentScreen = []Screen{m.heap, &historyScreen{m: m}}, m.heap
	if !m.target.Source.Snapshot().Source.Traits().IsHeapImage {
		m.screens = append(m.screens, &pausesScreen{m: m})
	}
	if m.target.Program != nil {
		m.screens = append(m.screens, &outputScreen{program: m.target.Program})
	}
	m.screens = append(m.screens, m.target.Screens...)
	driver, stopped := engine.NewDriver(m.target.Source, !m.target.StartPaused), make(chan struct{})
	ctx, stop := context.WithCancel(m.tasks.ctx)
	m.driver, m.stopDriver, m.driverStopped = driver, stop, stopped
	m.handleStatus(<-driver.StatusUpdates())
	m.tasks.startTask(func() {
		defer close(stopped)
		driver.Run(ctx)
	})
	for _, press := range m.typeahead {
		m.handleKey(press)
	}
}

// closeTarget closes the target's source, unless the driver is still using it.
func (m *model) closeTarget() error {
	if !task.IsClosed(m.openJob.finished) || m.openJob.err != nil {
		return nil
	}
	err := errors.New("source not closed: the driver did not stop within the shutdown timeout")
	if m.driver == nil || task.IsClosed(m.driverStopped) {
		err = m.target.Source.Close()
	}
	if m.terminateChild {
		err = errors.Join(err, m.target.Program.Terminate())
	}
	return err
}

func (m *model) Init() tea.Cmd {
	if task.IsClosed(m.openJob.finished) {
		return m.update(m.openJob)
	}
	return m.update(nil)
}

func (m *model) update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case statusMsg:
		if msg.sender == m.driver {
			m.handleStatus(msg.Status)
		}
	case *runningJob:
		m.finishJob(msg)
	case tickMsg:
		if msg.sender == m {
			m.tickCount, m.tickScheduled = m.tickCount+1, false
		}
	case tea.KeyPressMsg:
		m.handleKey(msg)
	case tea.PasteMsg:
		m.pasteText(msg)
	case tea.MouseMsg:
		m.handleMouse(msg)
	case suspendCommand:
		if m.driver != nil && m.capabilities.Suspender != nil {
			m.driver.Interrupt()
			m.driver.Send(engine.ResumeProcess)
		}
	case notificationMsg:
		m.message = canvas.Span(msg)
	}
	// Job progress and child output change without a driver status update, so they are
	// polled.
	if _, output := m.currentScreen.(*outputScreen); !m.tickScheduled && (output || len(m.jobs) > 0 || m.frame.Pending != nil) {
		m.tickScheduled = true
		m.queueCmd(tea.Tick(time.Second/10, func(time.Time) tea.Msg { return tickMsg{m} }))
	}
	cmds := m.cmds
	m.cmds = nil
	return tea.Batch(cmds...)
}

func (m *model) queueCmd(cmd tea.Cmd) { m.cmds = append(m.cmds, cmd) }

// handleStatus applies status from the driver, and queues a command that waits for
// the next status update.
func (m *model) handleStatus(status engine.Status) {
	if m.frame.Ended && !status.Ended {
		m.message = canvas.Span{}
	}
	m.announceWarning(status.Warnings)
	if note := status.Note; note != m.frame.Note {
		switch {
		case errors.Is(note.Err, io.EOF):
			m.ShowMessage(m.target.EndMessage)
		case note.Err != nil:
			m.ShowError(note.Err)
		default:
			m.ShowMessage(note.Text)
		}
	}
	m.frame.Update(status)
	if !m.hasMemoryScreen() && (m.capabilities.RSSSampler != nil || len(status.Snapshot.Memory) > 0) {
		m.screens = slices.Insert(m.screens, 2, Screen(memoryScreen{}))
	}
	driver, stopped := m.driver, m.driverStopped
	m.queueCmd(func() tea.Msg {
		select {
		case status := <-driver.StatusUpdates():
			return statusMsg{status, driver}
		case <-stopped:
			return nil
		}
	})
}

// announceWarning shows the first of warnings that the current frame lacks. A reworded warning
// replaces only its old wording on the message line, so that it hides no other message.
func (m *model) announceWarning(warnings []task.Warning) {
	previous := m.frame.Warnings
	if slices.Equal(warnings, previous) {
		return
	}
	isMessageStale := slices.ContainsFunc(previous, func(w task.Warning) bool {
		return m.message == formatWarning(w) && !slices.Contains(warnings, w)
	})
	newIndex := slices.IndexFunc(warnings, func(w task.Warning) bool { return !slices.Contains(previous, w) })
	switch {
	case newIndex >= 0 && (isMessageStale || len(warnings) > len(previous)):
		m.message = formatWarning(warnings[newIndex])
	case isMessageStale:
		m.message = canvas.Span{}
	}
}

func formatWarning(w task.Warning) canvas.Span {
	return canvas.Warning.NewSpan(w.String() + " (! lists the warnings)")
}

func (m *model) hasMemoryScreen() bool { return slices.Contains(m.screens, Screen(memoryScreen{})) }

// findScreen returns the first screen of m that has type T.
func findScreen[T Screen](m *model) (screen T, ok bool) {
	for _, candidate := range m.screens {
		if screen, ok = candidate.(T); ok {
			break
		}
	}
	return screen, ok
}

func (m *model) switchScreen(screen Screen) {
	const autoCancelWindow = 2 * time.Second
	for _, j := range m.jobs {
		if j.AutoStarted && screen != m.currentScreen && time.Since(j.startTime) < autoCancelWindow {
			j.cancelledSilently = true
			j.cancel()
		}
	}
	m.currentScreen = screen
	screen.OnEnter(m)
}
