package tui

import (
	"fmt"
	"image"
	"slices"
	"time"

	"gcview/engine"
	"gcview/engine/units"
	"gcview/keys"
	"gcview/views"
	"gcview/views/canvas"
)

func (m *model) draw(c canvas.Canvas) {
	if m.driver == nil {
		views.DrawJobProgress(c.DrawDialog("gcview", "", minWidth-4, 3).RowsFrom(1), m.openJob.getProgress(), m.tickCount)
		return
	}
	text := c.SubCanvas(1, 0, c.W-2, c.H)
	body, line, footer := c.SubCanvas(0, 2, c.W, c.H-4), text.SubCanvas(0, c.H-2, text.W, 1), text.RowsFrom(c.H-1)

	views.DrawHeader(text, &m.frame, m.playbackSpeed, time.Now())
	var names []string
	for _, screen := range m.screens {
		names = append(names, screen.Keys().Title)
	}
	m.tabAreas = views.DrawTabs(text.RowsFrom(1), names, slices.Index(m.screens, m.currentScreen))
	views.DrawPhaseBar(text.SubCanvas(0, 1, m.tabAreas[0].Min.X-2, 1), m.frame.Snapshot)
	m.currentScreen.Draw(m, body)

	m.drawStatus(c.SubCanvas(0, 0, c.W, c.H-1), line)
	globalKeys := []keys.Binding{keys.NextScreen, keys.Help, keys.Quit}
	if m.currentScreen == m.heap && len(m.screens) == 2 {
		globalKeys = globalKeys[1:] // The Heap screen already has a History pane.
	}
	m.footer.Draw(footer, m.buildFooterKeys(), globalKeys...)
	if m.dialog != nil {
		m.dialog.draw(body, text.RowsFrom(c.H-2))
	}

	subscription := engine.Subscription{Memory: m.currentScreen == memoryScreen{}}
	_, subscription.Pauses = m.currentScreen.(*pausesScreen)
	if m.currentScreen == m.heap {
		subscription.Slot, subscription.Pages = m.heap.heapMap.Cursor, m.heap.heapMap.VisiblePages
		subscription.Sharing = m.heap.heapMap.Layer == m.heap.sharingLayer
	}
	subscription.Classes = m.heap.getClassSampling()
	m.driver.Subscribe(subscription)
}

// drawStatus draws the status row in line, which is the last row of c, above the
// footer. m.message replaces the timeline, but not a progress indicator.
func (m *model) drawStatus(c, line canvas.Canvas) {
	const suspendWarningTime = 30 * time.Second
	track := m.timelineArea
	m.timelineArea = image.Rectangle{}
	above := c.SubCanvas(0, 0, c.W, c.H-1)
	switch remaining, pending := time.Until(m.frame.SuspendDeadline), m.frame.Pending; {
	case pending == nil && !m.frame.SuspendedSince.IsZero() && remaining < suspendWarningTime:
		line.DrawText(0, 0, canvas.Error, fmt.Sprintf("The process will be resumed in %.0f s. Any key keeps it suspended.", max(0, remaining.Seconds())))
	case len(m.jobs) > 0:
		views.DrawJobProgress(line, m.jobs[len(m.jobs)-1].getProgress(), m.tickCount)
	case m.frame.IsWaiting() && m.capabilities.Collector == nil:
		line.DrawText(0, 0, canvas.Warning, "Waiting for the collector to reach the step. esc cancels, space resumes.")
	case pending != nil:
		// Preserve timelineArea, so that a mouse drag continues during a slow seek.
		m.timelineArea = track
		progress := views.JobProgress{Title: pending.Title, Uncancellable: pending.Cancel == nil}
		if n := m.seekQueue.pendingCount(); n > 0 {
			progress.Stage, progress.Uncancellable = units.FormatQuantity(n, "seek")+" to follow", false
		}
		views.DrawJobProgress(line, progress, m.tickCount)
	case m.message.Text == "":
		m.timelineArea = views.DrawTimeline(line, &m.frame)
	default:
		above = c
	}
	if m.message.Text != "" {
		views.DrawMessage(above, m.message.Style, m.message.Text)
	}
}

// buildFooterKeys returns the key bindings for the footer, in priority order.
func (m *model) buildFooterKeys() []keys.Binding {
	run := keys.ToggleRunning
	if !m.frame.SuspendedSince.IsZero() && !m.frame.IsWaiting() {
		run = run.WithHint("resume")
	} else if m.frame.Running {
		run = run.WithHint("pause")
	}
	if _, canDump := findScreen[*dumperScreen](m); canDump && m.currentScreen == (memoryScreen{}) {
		return []keys.Binding{keys.TakeDump.WithHint("heap dump"), run}
	}
	if m.currentScreen != m.heap {
		return slices.Concat(m.currentScreen.Keys().Bindings, []keys.Binding{run})
	}
	pane := m.heap.Keys().Bindings
	hints := []keys.Binding{run, keys.Step, keys.StepPhase, keys.StepCycle, pane[0]}
	if m.target.StartPaused && m.capabilities.Collector != nil {
		hints = slices.Insert(hints, 0, keys.StartMajorGC)
	}
	if m.capabilities.Seeker != nil {
		hints = append(hints, keys.PrevFrame)
	}
	if m.escapeShowsTable {
		hints = slices.Insert(hints, 0, keys.Escape.WithHint("processes"))
	} else if m.target.ProcessGroup != nil {
		hints = append(hints, keys.Attach)
	}
	return append(hints, pane[1:]...)
}
