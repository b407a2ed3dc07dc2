package tui

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"gcview/engine"
	"gcview/engine/snapshot"
	"gcview/keys"
	"gcview/views"
	"gcview/views/canvas"
)

// seekStepFraction is the fraction of the timeline that one key press seeks by.
const seekStepFraction = 1.0 / 50

// A commandBinding maps a key to a driver command.
type commandBinding struct {
	keys.Binding
	engine.Command
}

var collectorCommands = []commandBinding{
	{keys.StartMinorGC, engine.StartCollection(engine.CollectMinor)},
	{keys.StartMajorGC, engine.StartCollection(engine.CollectMajor)},
	{keys.StartCompaction, engine.StartCollection(engine.CollectCompact)},
	{keys.ToggleStress, engine.ToggleSwitch(snapshot.SwitchStress, "GC.stress is on: every allocation collects.", "GC.stress is off.")},
	{keys.ToggleGC, engine.ToggleSwitch(snapshot.SwitchDisabled, "The GC is disabled.", "The GC is enabled.")},
	{keys.ToggleProfiler, engine.ToggleSwitch(snapshot.SwitchProfiler, "GC::Profiler is on.", "GC::Profiler is off: no records are kept, and total_time does not advance.")},
	{keys.ClearProfile, engine.ClearProfile},
}

var seekCommands = []commandBinding{
	{keys.PrevFrame, engine.StepBack(engine.GranularityStep)},
	{keys.PrevPhase, engine.StepBack(engine.GranularityPhase)},
	{keys.PrevCycle, engine.StepBack(engine.GranularityCycle)},
	{keys.SeekBackward, engine.SeekRelative(-seekStepFraction)},
	{keys.SeekForward, engine.SeekRelative(seekStepFraction)},
	{keys.SeekFirst, engine.SeekRelative(-1)},
	{keys.SeekLast, engine.SeekRelative(1)},
	{keys.NextMajor, engine.SeekToTarget(engine.NextMajor)},
	{keys.SeekLongestGC, engine.SeekToTarget(engine.LongestGC)},
}

// A keyAction maps a key to a handler with a receiver of type T.
type keyAction[T any] struct {
	keys.Binding
	handler func(T)
}

// dispatchKey calls the handler in actions that matches press, and reports whether
// a handler matched.
func dispatchKey[T any](actions []keyAction[T], receiver T, press tea.KeyPressMsg) bool {
	i := slices.IndexFunc(actions, func(a keyAction[T]) bool { return a.Matches(press) })
	if i >= 0 {
		actions[i].handler(receiver)
	}
	return i >= 0
}

// globalActions lists the key handlers of every screen, other than
// collectorCommands and seekCommands.
var globalActions = []keyAction[*model]{
	{keys.ToggleRunning, (*model).toggleRunning},
	{keys.Step, func(m *model) { m.stepSource(engine.GranularityStep) }},
	{keys.StepPhase, func(m *model) { m.stepSource(engine.GranularityPhase) }},
	{keys.StepCycle, func(m *model) { m.stepSource(engine.GranularityCycle) }},
	{keys.DecreaseSpeed, func(m *model) { m.changeSpeed(-1) }},
	{keys.IncreaseSpeed, func(m *model) { m.changeSpeed(1) }},
	{keys.GoToGC, (*model).goToGC},
	{keys.SaveTrace, (*model).saveTrace},
	{keys.NextScreen, func(m *model) { m.switchScreen(cycleItem(m.screens, m.currentScreen, 1)) }},
	{keys.PrevScreen, func(m *model) { m.switchScreen(cycleItem(m.screens, m.currentScreen, -1)) }},
	{keys.Attach, func(m *model) { m.leaveInspector(true) }},
	{keys.ShowMemory, (*model).showMemory},
	{keys.TogglePauses, func(m *model) { m.sendCommand(engine.TogglePauseMeasurement) }},
	{keys.ShowWarnings, (*model).showWarnings},
	{keys.Help, (*model).showHelp},
	{keys.Escape, func(m *model) { m.switchScreen(m.heap) }},
	{keys.Quit, (*model).requestQuit},
}

// cycleItem returns the element n positions after item, wrapping around.
func cycleItem[T comparable](items []T, item T, n int) T {
	return items[(slices.Index(items, item)+n+len(items))%len(items)]
}

func (m *model) handleKey(press tea.KeyPressMsg) {
	if m.driver == nil {
		if keys.Quit.Matches(press) || keys.Escape.Matches(press) {
			m.queueCmd(tea.Quit)
		} else {
			m.typeahead = append(m.typeahead, press)
		}
		return
	}
	m.driver.ResetIdleTimeout()
	if m.interceptKey(press) {
		return
	}
	escape, background := keys.Escape.Matches(press), len(m.jobs) > 0 && m.jobs[len(m.jobs)-1].IsBackground
	if escape && !background && m.cancelWork() || m.currentScreen.HandleKey(m, press) || escape && m.cancelWork() || dispatchKey(globalActions, m, press) {
		return
	}
	for _, c := range collectorCommands {
		if c.Matches(press) {
			m.sendCommand(c.Command)
			return
		}
	}
	for _, c := range seekCommands {
		if c.Matches(press) {
			m.sendSeek(c.Command)
			return
		}
	}
	if dumper, ok := findScreen[*dumperScreen](m); ok && (keys.TakeDump.Matches(press) || keys.NextWorker.Matches(press)) {
		m.switchScreen(dumper)
		dumper.HandleKey(m, press)
		return
	}
	m.reportUnboundKey(press)
}

// cancelWork cancels the newest job, or else the pending command and the queued
// seeks. It returns false if no job, command or seek can be cancelled.
func (m *model) cancelWork() bool {
	switch pending := m.frame.Pending; {
	case len(m.jobs) > 0:
		m.cancelJob(m.jobs[len(m.jobs)-1])
	case pending != nil && pending.Cancel != nil:
		m.seekQueue.cancelPending()
		pending.Cancel()
	case pending != nil && m.seekQueue.pendingCount() > 0:
		m.seekQueue.cancelPending()
	default:
		return false
	}
	return true
}

// sendCommand sends command to the driver, after interrupting a waiting step.
func (m *model) sendCommand(command engine.Command) {
	if m.frame.IsWaiting() {
		m.driver.Interrupt()
	}
	m.driver.Send(command)
}

func (m *model) sendSeek(command engine.Command) { m.sendCommand(m.seekQueue.enqueue(command)) }

func (m *model) toggleRunning() {
	m.driver.Interrupt()
	m.driver.Send(engine.ToggleRunning)
}

func (m *model) stepSource(granularity engine.Granularity) {
	if m.allowSuspend || !m.frame.WouldStepSuspend() {
		m.driver.Send(engine.Step(granularity, m.allowSuspend))
		return
	}
	m.Confirm(fmt.Sprintf("Suspend %s inside its collector? It serves no requests while suspended. "+
		"space resumes it, and so does any exit of gcview.", m.frame.Snapshot.Source.Name), func() {
		m.allowSuspend = true
		m.stepSource(granularity)
	})
}

var speedFactors = []float64{1.0 / 64, 1.0 / 16, 1.0 / 4, 1.0 / 2, 1, 2, 4, 16, 64, 256, 1024}

func (m *model) changeSpeed(n int) {
	m.playbackSpeed = speedFactors[max(0, min(slices.Index(speedFactors, m.playbackSpeed)+n, len(speedFactors)-1))]
	m.sendCommand(engine.SetSpeed(m.playbackSpeed))
	message := "Speed " + views.FormatSpeed(m.playbackSpeed) + "."
	if m.capabilities.Suspender != nil {
		message += " It applies to replay only, not to a live process."
	}
	m.ShowMessage(message)
}

func (m *model) goToGC() {
	m.ShowPrompt(Prompt{Label: "Go to GC", OnAccept: func(text string) {
		gc, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(text), ",", ""), 10, 64)
		if err != nil {
			m.ShowError(fmt.Errorf("%q is not the number of a GC", text))
			return
		}
		m.sendSeek(engine.SeekGC(gc))
	}})
}

func (m *model) saveTrace() {
	m.sendCommand(engine.SaveHistory(time.Now().Format("gcview-20060102-150405.trace")))
}

func (m *model) showMemory() {
	switch {
	case !m.hasMemoryScreen():
		m.ShowMessage("Only a running process, or a recording of one, has an RSS breakdown.")
	case m.currentScreen == memoryScreen{}:
		m.switchScreen(m.heap)
	default:
		m.switchScreen(memoryScreen{})
	}
}

func (m *model) showWarnings() {
	if len(m.frame.Warnings) == 0 {
		m.ShowMessage("All of the input so far could be read.")
		return
	}
	m.dialog = &pagerDialog{drawPage: func(p *views.Pager, c canvas.Canvas) { p.DrawWarnings(c, m.frame.Warnings) }}
}

func (m *model) showHelp() {
	groups := []keys.Group{keys.PlaybackGroup, keys.TimelineGroup, keys.NavigationGroup, keys.GeneralGroup}
	if m.capabilities.Collector != nil {
		groups = slices.Insert(groups, 1, keys.CollectorGroup)
	}
	title := m.currentScreen.Keys().Title
	if _, canDump := findScreen[*dumperScreen](m); canDump && title != keys.ObjectsGroup.Title {
		groups = append(groups, keys.Group{Title: keys.ObjectsGroup.Title, Bindings: []keys.Binding{keys.TakeDump}})
	}
	if i := slices.IndexFunc(keys.Groups, func(g keys.Group) bool { return g.Title == title }); i >= 0 {
		groups = slices.Insert(groups, 0, keys.Groups[i])
	}
	m.dialog = &pagerDialog{drawPage: func(p *views.Pager, c canvas.Canvas) { p.DrawHelp(c, groups, m.frame.Snapshot) }}
}

func (m *model) requestQuit() {
	if m.target.Program == nil || !m.target.Program.IsRunning() {
		m.queueCmd(tea.Quit)
		return
	}
	m.dialog = &confirmDialog{text: "The program that gcview started is still running. Terminate it, or leave it running?", options: []dialogOption{
		{keys.TerminateChild, func() {
			m.terminateChild = true
			m.queueCmd(tea.Quit)
		}},
		{keys.DetachChild, func() { m.queueCmd(tea.Quit) }},
		{keys.Escape.WithHint("cancel"), func() {}},
	}}
}
