package tui

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"gcview/engine/group"
	"gcview/engine/overview"
	"gcview/engine/task"
	"gcview/keys"
	"gcview/views/canvas"
	"gcview/views/top"
)

// A ProcessGroup is the set of Ruby processes that the UI can list and switch between,
// such as a server's master and its workers.
type ProcessGroup struct {
	// AttachedPID returns the pid of the process that the target shows.
	AttachedPID func() int
	// Follow follows the processes until ctx is canceled. listMembers is safe for concurrent use.
	Follow func(ctx context.Context) (listMembers func() []*group.Member, err error)
	// NewOpener returns the Opener for a member. The Opener's context is cancelled when the
	// Opener returns.
	NewOpener func(*group.Member) Opener
}

const (
	tableRefreshInterval = time.Second
	// maxInspectorCount bounds the memory of the inspectors' histories.
	maxInspectorCount = 4
)

// A session is the app that shows either the table of processes or one inspector. A hidden
// inspector keeps recording its history.
type session struct {
	tasks *taskGroup
	// inspectors is ordered by the time of last use. The last is shown unless showsTable is set.
	inspectors []*model
	showsTable bool
	// escapeReturns is true if the table was opened with keys.Attach.
	escapeReturns bool

	table topScreen
	// processes is nil until the table is first shown, and listMembers until it is loaded.
	processes   *ProcessGroup
	listMembers func() []*group.Member
	// isRefreshing is true while a tableMsg is pending.
	isRefreshing bool
	// cancelAttach is nil unless an attachMsg is pending.
	cancelAttach context.CancelFunc
	cmds         []tea.Cmd
}

type (
	tableMsg struct {
		table       *overview.Table
		listMembers func() []*group.Member
		err         error
	}
	attachMsg struct {
		target Target
		err    error
	}
)

func (s *session) addInspector(open Opener) *model {
	m := newModel(s.tasks, open)
	m.showProcessTable = s.showTable
	s.inspectors = append(s.inspectors, m)
	return m
}

// getLastInspector returns the most recently shown inspector, or nil.
func (s *session) getLastInspector() *model {
	if len(s.inspectors) == 0 {
		return nil
	}
	return s.inspectors[len(s.inspectors)-1]
}

func (s *session) Init() tea.Cmd {
	if !s.showsTable {
		return s.getLastInspector().Init()
	}
	return s.update(nil)
}

func (s *session) update(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case tableMsg:
		if s.isRefreshing, s.listMembers = false, msg.listMembers; msg.err != nil {
			s.handleFollowError(msg.err)
		} else {
			s.table.view.SetTable(msg.table)
		}
	case attachMsg:
		s.handleAttachResult(msg)
	case statusMsg, *runningJob, tickMsg: // Each inspector ignores those of the others.
		for _, m := range s.inspectors {
			s.cmds = append(s.cmds, m.update(msg))
		}
	default:
		if s.showsTable {
			s.updateTable(msg)
		} else {
			s.cmds = append(s.cmds, s.getLastInspector().update(msg))
		}
	}
	if s.showsTable && !s.isRefreshing {
		s.scheduleRefresh()
	}
	cmds := s.cmds
	s.cmds = nil
	return tea.Batch(cmds...)
}

func (s *session) handleFollowError(err error) {
	if m := s.getLastInspector(); m != nil {
		s.showInspector(m)
		m.ShowError(err)
	} else {
		s.tasks.cancel(err)
	}
}

// runInBackground calls work on a goroutine of the task group, and delivers its result.
func (s *session) runInBackground(work func() tea.Msg) {
	result := make(chan tea.Msg, 1)
	s.tasks.startTask(func() { result <- work() })
	s.cmds = append(s.cmds, func() tea.Msg { return <-result })
}

// scheduleRefresh builds the table after tableRefreshInterval. The first call starts to
// follow the processes instead of waiting.
func (s *session) scheduleRefresh() {
	s.isRefreshing = true
	msg, follow := tableMsg{listMembers: s.listMembers}, s.processes.Follow
	s.runInBackground(func() tea.Msg {
		if msg.listMembers == nil {
			msg.listMembers, msg.err = follow(s.tasks.ctx)
		} else if task.Sleep(s.tasks.ctx, tableRefreshInterval) != nil {
			return nil
		}
		if msg.err == nil {
			msg.table = buildTable(msg.listMembers())
		}
		return msg
	})
}

func buildTable(members []*group.Member) *overview.Table {
	return overview.NewTable(members, time.Now(), top.RateWindow)
}

func (s *session) updateTable(msg tea.Msg) {
	switch msg := msg.(type) {
	case tea.KeyPressMsg:
		if !s.table.handleKey(msg) {
			s.handleSessionKey(msg)
		}
	case tea.MouseMsg:
		s.table.handleMouse(msg.Mouse())
	case tea.PasteMsg:
		s.table.pasteText(msg)
	case notificationMsg:
		s.table.message = canvas.Span(msg)
	}
}

// handleSessionKey handles the keys that leave the table.
func (s *session) handleSessionKey(press tea.KeyPressMsg) {
	switch last, isEscape := s.getLastInspector(), keys.Escape.Matches(press); {
	case s.cancelAttach != nil && isEscape:
		s.cancelAttach()
	case keys.Quit.Matches(press) && last != nil && last.target.Program != nil && last.target.Program.IsRunning():
		s.showInspector(last) // It asks whether to terminate the program.
		last.requestQuit()
	case keys.Quit.Matches(press):
		s.cmds = append(s.cmds, tea.Quit)
	case s.cancelAttach != nil:
		s.table.ShowMessage("Attaching… esc cancels.")
	case keys.InspectProcess.Matches(press):
		s.inspectProcess(s.table.view.GetSelectedProcess())
	case last != nil && (keys.ShowInspector.Matches(press) || isEscape && s.escapeReturns):
		s.showInspector(last)
	case keys.ShowInspector.Matches(press):
		s.table.ShowMessage("No inspector is open. enter opens one.")
	default:
		s.table.reportUnboundKey(press)
	}
}

// showTable hides the current inspector.
func (s *session) showTable(escapeReturns bool) {
	m := s.getLastInspector()
	m.moveToBackground()
	if s.processes == nil {
		s.processes = m.target.ProcessGroup
	}
	s.showsTable, s.escapeReturns = true, escapeReturns
	s.table.view.AttachedPID = m.target.ProcessGroup.AttachedPID()
	if s.listMembers != nil { // The last table may list processes that have exited.
		s.table.view.SetTable(buildTable(s.listMembers()))
	}
}

func (s *session) showInspector(m *model) {
	if s.cancelAttach != nil {
		s.cancelAttach()
	}
	s.inspectors = append(slices.DeleteFunc(s.inspectors, func(other *model) bool { return other == m }), m)
	s.showsTable, s.table.message = false, canvas.Span{}
	m.moveToForeground()
}

// inspectProcess shows the inspector of p, and attaches first if p has none. p may be nil.
func (s *session) inspectProcess(p *overview.Process) {
	if p == nil {
		s.table.message = canvas.Error.NewSpan("No process is selected.")
		return
	}
	if p.Err != nil {
		s.table.message = canvas.Error.NewSpan(fmt.Sprintf("gcview cannot attach to pid %d. The reason is above.", p.PID))
		return
	}
	// The pid of an inspector whose source has ended may have been reused.
	if i := slices.IndexFunc(s.inspectors, func(m *model) bool { return m.target.ProcessGroup.AttachedPID() == p.PID && !m.frame.Ended }); i >= 0 {
		s.inspectors[i].escapeShowsTable = true
		s.showInspector(s.inspectors[i])
		return
	}
	ctx, cancel := context.WithCancel(s.tasks.ctx)
	s.cancelAttach, s.table.message = cancel, canvas.Bold.NewSpan(fmt.Sprintf("Attaching to pid %d… esc cancels.", p.PID))
	open := s.processes.NewOpener(p.Member)
	s.runInBackground(func() tea.Msg {
		defer cancel()
		target, err := open(ctx, func(string, int64, int64) {})
		if err == nil && ctx.Err() != nil {
			err = errors.Join(ctx.Err(), target.Source.Close())
		}
		return attachMsg{target, err}
	})
}

func (s *session) handleAttachResult(msg attachMsg) {
	s.cancelAttach, s.table.message = nil, canvas.Span{}
	if msg.err != nil {
		if !errors.Is(msg.err, context.Canceled) {
			s.table.ShowError(msg.err)
		}
		return
	}
	if !s.showsTable { // The user left the table after the attach had completed.
		s.runInBackground(func() tea.Msg { _ = msg.target.Source.Close(); return nil }) // Nothing has been written.
		return
	}
	previous := s.getLastInspector()
	m := s.addInspector(func(context.Context, task.ProgressFunc) (Target, error) { return msg.target, nil })
	<-m.openJob.finished
	s.cmds = append(s.cmds, m.Init())
	s.showsTable, m.escapeShowsTable = false, true
	if previous != nil {
		m.selectScreenByTitle(previous.currentScreen.Keys().Title)
		s.cmds = append(s.cmds, m.update(nil))
	}
	if len(s.inspectors) > maxInspectorCount {
		s.closeInspector(s.inspectors[0])
		s.inspectors = slices.Delete(s.inspectors, 0, 1)
	}
}

// closeInspector closes the source of m, which finalizes any trace that is being saved.
func (s *session) closeInspector(m *model) {
	name := m.frame.Snapshot.Source.Name
	m.stopDriver()
	m.seekQueue.cancelPending()
	s.runInBackground(func() tea.Msg {
		<-m.driverStopped
		if err := m.target.Source.Close(); err != nil {
			return notificationMsg(canvas.Error.NewSpan(err.Error()))
		}
		if paths := m.driver.ListSavePaths(); len(paths) > 0 {
			return notificationMsg(canvas.Warning.NewSpan(fmt.Sprintf("Recording to %s has stopped: it contains %s, and only the last %d inspectors stay open.",
				strings.Join(paths, ", "), name, maxInspectorCount)))
		}
		return nil
	})
}

func (s *session) draw(c canvas.Canvas) {
	switch {
	case !s.showsTable:
		s.getLastInspector().draw(c)
	case s.escapeReturns:
		s.table.draw(c, keys.Escape.WithHint("back"), keys.Help, keys.Quit)
	default:
		s.table.draw(c, keys.Help, keys.Quit)
	}
}

// closeTargets closes the inspectors. The last one is closed last, because it may
// terminate the program.
func (s *session) closeTargets() (err error) {
	for _, m := range s.inspectors {
		err = errors.Join(err, m.closeTarget())
	}
	return err
}
