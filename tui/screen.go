package tui

import (
	"context"
	"image"

	tea "charm.land/bubbletea/v2"

	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/keys"
	"gcview/views/canvas"
)

// A Screen is one tab of the UI. Its methods run on the UI goroutine and must not
// block; long-running work belongs in a [Job].
type Screen interface {
	// Keys returns the screen's key bindings. Bindings with a hint appear in the
	// footer. The group's Title is the tab label, and selects the group of
	// [keys.Groups] that the help lists first.
	Keys() keys.Group
	// OnEnter is called each time the screen becomes the current screen.
	OnEnter(h Host)
	// HandleKey reports whether it handled press. Unhandled keys fall through to the
	// global bindings. Mouse wheel events are delivered as the up and down keys.
	HandleKey(h Host, press tea.KeyPressMsg) bool
	// HandleClick handles a click at point, in the terminal coordinates of
	// [canvas.Canvas.Bounds].
	HandleClick(h Host, point image.Point)
	// Draw draws on a blank canvas of at least 80 by 20 cells.
	Draw(h Host, c canvas.Canvas)
}

// A SlotScreen is a screen that can display the object in a slot of the map.
type SlotScreen interface {
	Screen
	// OpenSlot navigates to object, just before the screen is shown. It reports
	// whether the screen can display object.
	OpenSlot(h Host, object snapshot.Object) bool
}

// A Host provides UI services to a screen.
type Host interface {
	// Snapshot returns the displayed snapshot.
	Snapshot() *snapshot.Snapshot
	// IsStepping reports whether a step has suspended the process or is waiting to
	// suspend it.
	IsStepping() bool
	// ShowMessage and ShowError display a message or an error until the next key press.
	ShowMessage(message string)
	ShowError(err error)
	// Confirm shows question, and calls onConfirm if the user confirms.
	Confirm(question string, onConfirm func())
	// ShowPrompt reads a line of text.
	ShowPrompt(p Prompt)
	// StartJob starts job. Its progress is shown on every screen, and esc cancels it.
	StartJob(job Job)
	// Highlight highlights slots on the map until esc is pressed on the Heap screen or
	// Highlight is called again. The map retains slots, which must be sorted. An empty
	// slice clears the highlight.
	Highlight(label string, slots []snapshot.Address)
	// ShowSlot switches to the map with the cursor on the slot at a.
	ShowSlot(a snapshot.Address)
}

// A Prompt is a request for a line of text. Either callback may be nil.
type Prompt struct {
	Label, Text string
	// OnChange is called after each edit, and with "" if the user cancels.
	OnChange func(text string)
	// OnAccept is called when the user presses enter.
	OnAccept func(text string)
}

// A Job is a long-running task.
type Job struct {
	// Title describes the job in the progress line, such as "Taking a dump".
	Title string
	// Run is called on its own goroutine. Quitting cancels ctx and waits for Run to
	// return.
	Run func(ctx context.Context, progress task.ProgressFunc) error
	// OnDone, if not nil, is called on the UI goroutine after Run returns, and may read
	// variables that Run wrote. err has already been displayed.
	OnDone func(err error)
	// Abandonable is true if Run is uninterruptible but has no side effects. After
	// cancellation the result is discarded, and OnDone is not called.
	Abandonable bool
	// If IsBackground is true, esc cancels the job only when the current screen does
	// not handle the key.
	IsBackground bool
	// AutoStarted is true for a job that a screen starts in OnEnter. The job is
	// cancelled if the user switches screens within autoCancelWindow.
	AutoStarted bool
}

// NavigateList applies press to list, and reports whether it is a vertical movement
// key.
func NavigateList(list *canvas.ListState, press tea.KeyPressMsg) bool {
	rows, ok := getRowDelta(press, list.VisibleRowCount())
	list.MoveCursor(rows)
	return ok
}

// maxRowDelta exceeds the row count of any list.
const maxRowDelta = 1 << 30

// getRowDelta returns the number of rows that press moves down, or false if it is
// not a vertical movement key.
func getRowDelta(press tea.KeyPressMsg, pageHeight int) (rows int, ok bool) {
	switch {
	case keys.Up.Matches(press):
		return -1, true
	case keys.Down.Matches(press):
		return 1, true
	case keys.PageUp.Matches(press):
		return -pageHeight, true
	case keys.PageDown.Matches(press):
		return pageHeight, true
	case keys.Home.Matches(press):
		return -maxRowDelta, true
	case keys.End.Matches(press):
		return maxRowDelta, true
	}
	return 0, false
}
