package tui

import (
	"slices"

	"gcview/engine"
	"gcview/engine/snapshot"
)

// leaveInspector shows the table of processes. If escapeReturns is true, esc there
// returns to m.
func (m *model) leaveInspector(escapeReturns bool) {
	switch {
	case m.target.ProcessGroup == nil:
		m.ShowMessage("Switching processes requires a live process.")
	case len(m.jobs) > 0:
		m.ShowMessage(m.jobs[0].Title + " is in progress. Wait for it, or cancel it with esc.")
	default:
		m.showProcessTable(escapeReturns)
	}
}

// moveToBackground resumes a suspended process and pauses the driver, which then records
// one frame per second.
func (m *model) moveToBackground() {
	m.runsInForeground = m.frame.Running || m.IsStepping()
	m.dialog = nil
	m.driver.Interrupt()
	m.driver.Send(engine.SetRunning(false))
	m.driver.Subscribe(engine.Subscription{Pages: []snapshot.Address{}})
}

func (m *model) moveToForeground() {
	if m.runsInForeground && !m.frame.Ended {
		m.driver.Send(engine.SetRunning(true))
	}
}

func (m *model) selectScreenByTitle(title string) {
	if i := slices.IndexFunc(m.screens, func(s Screen) bool { return s.Keys().Title == title }); i >= 0 {
		m.switchScreen(m.screens[i])
	}
}
