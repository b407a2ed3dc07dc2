package tui

import (
	"image"
	"slices"

	tea "charm.land/bubbletea/v2"

	"gcview/engine"
	"gcview/views/canvas"
)

// wheelKeys maps each direction of the mouse wheel to the equivalent key.
var wheelKeys = map[tea.MouseButton]rune{tea.MouseWheelUp: tea.KeyUp, tea.MouseWheelDown: tea.KeyDown}

func (m *model) handleMouse(msg tea.MouseMsg) {
	event := msg.Mouse()
	_, pressed := msg.(tea.MouseClickMsg)
	_, released := msg.(tea.MouseReleaseMsg)
	point := image.Pt(event.X, event.Y)
	switch direction, isWheel := wheelKeys[event.Button]; {
	case m.driver == nil:
	case isWheel:
		m.handleWheel(point, direction)
	case event.Button != tea.MouseLeft || released || m.dialog != nil:
	case point.In(m.timelineArea):
		m.seekToFraction(float64(point.X-m.timelineArea.Min.X) / float64(max(1, m.timelineArea.Dx()-1)))
	case pressed:
		m.message = canvas.Span{}
		if i := slices.IndexFunc(m.tabAreas, point.In); i >= 0 {
			m.switchScreen(m.screens[i])
		} else {
			m.currentScreen.HandleClick(m, point)
		}
	}
}

// seekToFraction cancels the queued seeks and seeks to fraction of the timeline, so
// that a drag executes only its latest position.
func (m *model) seekToFraction(fraction float64) {
	m.seekQueue.cancelPending()
	m.sendSeek(engine.SeekFraction(fraction))
}

func (m *model) handleWheel(point image.Point, direction rune) {
	if pauses, ok := m.currentScreen.(*pausesScreen); ok && m.dialog == nil && pauses.handleWheel(point, direction) {
		return
	}
	if m.currentScreen == m.heap && m.dialog == nil {
		m.heap.focusAt(point)
	}
	m.handleKey(tea.KeyPressMsg{Code: direction})
}
