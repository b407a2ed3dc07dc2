package tui

import (
	"image"
	"slices"

	tea "charm.land/bubbletea/v2"

	"gcview/engine"
	"gcview/keys"
	"gcview/views"
	"gcview/views/canvas"
)

// baseScreen provides no-op implementations of OnEnter, HandleKey and HandleClick.
type baseScreen struct{}

func (baseScreen) OnEnter(Host)                         {}
func (baseScreen) HandleKey(Host, tea.KeyPressMsg) bool { return false }
func (baseScreen) HandleClick(Host, image.Point)        {}

type historyScreen struct {
	m       *model
	history views.HistoryView
	// showsAllFields is true if only the selected record is shown, on the entire
	// screen.
	showsAllFields bool
}

func (s *historyScreen) Keys() keys.Group {
	return keys.Group{Title: keys.HistoryGroup.Title, Bindings: slices.Concat(keys.HistoryGroup.Bindings, []keys.Binding{
		keys.NextMajor.WithHint("next major"), keys.SeekLongestGC.WithHint("longest"), keys.SaveTrace.WithHint("save"),
	})}
}

func (s *historyScreen) OnEnter(Host) { s.history.RequestGC(0) }

func (s *historyScreen) HandleKey(h Host, press tea.KeyPressMsg) bool {
	s.history.RequestGC(0)
	if len(h.Snapshot().Records) > 0 && (keys.ToggleAllFields.Matches(press) || s.showsAllFields && keys.Escape.Matches(press)) {
		s.showsAllFields = !s.showsAllFields
		return true
	}
	return s.m.handleHistoryKey(&s.history, press)
}

func (s *historyScreen) HandleClick(_ Host, point image.Point) {
	s.history.RequestGC(0)
	s.history.SelectRowAt(point)
}

func (s *historyScreen) Draw(h Host, c canvas.Canvas) {
	if current := h.Snapshot(); s.showsAllFields && len(current.Records) > 0 {
		s.history.DrawRecord(c, current)
	} else {
		s.history.DrawScreen(c, current, "History")
	}
}

// handleHistoryKey moves the cursor of history, or seeks to the start of the
// selected record's collection.
func (m *model) handleHistoryKey(history *views.HistoryView, press tea.KeyPressMsg) bool {
	handled := NavigateList(&history.ListState, press) || keys.HistoryGroup.Contains(press)
	switch record := history.SelectedRecord(m.frame.Snapshot); {
	case handled && record == nil:
		m.ShowMessage("There is no collection to select yet.")
	case keys.OpenRecord.Matches(press):
		m.sendSeek(engine.SeekGC(record.GC))
		history.Cursor, m.heap.focusedPane = 0, paneMap
		m.switchScreen(m.heap)
	}
	return handled
}

type memoryScreen struct{ baseScreen }

func (memoryScreen) Keys() keys.Group { return keys.Group{Title: "Memory"} }

func (memoryScreen) Draw(h Host, c canvas.Canvas) { views.DrawMemory(c, h.Snapshot()) }

// scrollbackLineCount is the maximum number of child output lines on the Output
// screen.
const scrollbackLineCount = 2000

type outputScreen struct {
	baseScreen
	program Program
	output  views.OutputView
}

func (s *outputScreen) Keys() keys.Group {
	return keys.Group{Title: "Output", Bindings: []keys.Binding{keys.Up.WithHint("scroll back"), keys.End.WithHint("follow")}}
}

func (s *outputScreen) HandleKey(_ Host, press tea.KeyPressMsg) bool {
	rows, ok := getRowDelta(press, s.output.Height())
	if ok {
		s.output.ScrollBy(rows)
	}
	return ok
}

func (s *outputScreen) Draw(_ Host, c canvas.Canvas) {
	if !s.output.IsScrolledBack() {
		s.output.Lines = s.program.ReadTail(scrollbackLineCount)
	}
	s.output.Draw(c, s.program.IsRunning())
}
