package tui

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/term"

	"gcview/heapmap/palette"
	"gcview/keys"
	"gcview/tui/guard"
	"gcview/views/canvas"
)

// The minimum terminal size.
const minWidth, minHeight = 80, 24

// An app is the top-level UI in a terminal: a session, or one of its inspectors.
type app interface {
	Init() tea.Cmd
	update(msg tea.Msg) tea.Cmd
	draw(c canvas.Canvas)
}

// maxFPS is Bubble Tea's maximum frame rate, which bounds input latency. The driver
// determines the redraw rate of a running source.
const maxFPS = 120

// A terminal is the Bubble Tea model shared by all apps. It maintains a canvas with
// the current size and palette, and normalizes keys.
type terminal struct {
	app
	tasks         *taskGroup
	canvas        canvas.Canvas
	mouseDisabled bool
	// detectBackground enables the query for the terminal's background colour.
	detectBackground bool

	output *throttledOutput
	// content is the frame that View returns.
	content string
	// redrawScheduled is set while a redrawMsg is pending.
	redrawScheduled bool
	// hasReceivedSize is set by the first WindowSizeMsg.
	hasReceivedSize bool
}

// A redrawMsg triggers the redraw of a frame that was delayed by backpressure.
type redrawMsg struct{}

// runApp runs a on the terminal until it quits or tasks is cancelled.
func runApp(tasks *taskGroup, a app, background Background) error {
	colors := palette.New(colorDepths[detectColorProfile()], background == BackgroundLight || background == BackgroundAuto && hasLightBackgroundEnv())
	width, height, _ := term.GetSize(os.Stdout.Fd()) // If the size is unknown, the first WindowSizeMsg supplies it.
	t := &terminal{
		app: a, tasks: tasks, canvas: canvas.New(width, height, colors),
		detectBackground: background == BackgroundAuto && colors.HasDistinctColors(), output: &throttledOutput{File: os.Stdout},
	}
	defer guard.Start()()
	// The palette already matches the terminal's color depth. TrueColor disables a
	// second conversion.
	_, err := tea.NewProgram(t, tea.WithContext(tasks.ctx), tea.WithoutSignalHandler(), tea.WithoutCatchPanics(),
		tea.WithOutput(t.output), tea.WithColorProfile(colorprofile.TrueColor), tea.WithFPS(maxFPS), tea.WithFilter(t.filterMsg)).Run()
	return cmp.Or(context.Cause(tasks.ctx), err)
}

// Init draws the first frame. Otherwise the renderer's first tick could write an
// empty frame, and the first frame would be delayed until the second tick.
func (t *terminal) Init() tea.Cmd {
	defer t.tasks.recoverPanic()
	cmd := t.app.Init()
	t.content = t.renderFrame()
	if t.detectBackground {
		// The query is asynchronous. Without a reply the palette is unchanged.
		return tea.Batch(tea.RequestBackgroundColor, cmd)
	}
	return cmd
}

// filterMsg drops the first WindowSizeMsg if its size equals the canvas size used
// by Init, because Bubble Tea repaints the entire screen after each WindowSizeMsg.
func (t *terminal) filterMsg(_ tea.Model, msg tea.Msg) tea.Msg {
	if size, ok := msg.(tea.WindowSizeMsg); ok && !t.hasReceivedSize {
		if t.hasReceivedSize = true; size.Width == t.canvas.W && size.Height == t.canvas.H {
			return nil
		}
	}
	return msg
}

func (t *terminal) Update(msg tea.Msg) (tea.Model, tea.Cmd) { return t, t.updateAndRender(msg) }

// View returns the frame and the terminal modes, which Bubble Tea writes.
func (t *terminal) View() tea.View {
	view := tea.NewView(t.content)
	view.AltScreen = true
	if !t.mouseDisabled {
		view.MouseMode = tea.MouseModeCellMotion
	}
	return view
}

// updateAndRender draws a frame even if backpressure drops it, since the next key or
// click depends on the layout that drawing computes.
func (t *terminal) updateAndRender(msg tea.Msg) tea.Cmd {
	defer t.tasks.recoverPanic()
	switch msg.(type) {
	case tea.ColorProfileMsg, tea.EnvMsg, tea.ModeReportMsg, tea.KeyboardEnhancementsMsg:
		return nil // No app uses these startup messages, and each would cause a redraw.
	}
	cmd := t.routeMsg(msg)
	frame, delay := t.renderFrame(), t.output.getFrameDelay()
	// Bubble Tea always repaints after a resize, so t.content must match the new size.
	if _, resized := msg.(tea.WindowSizeMsg); resized || delay <= 0 {
		t.content = frame
	} else if !t.redrawScheduled {
		t.redrawScheduled = true
		return tea.Batch(cmd, tea.Tick(delay, func(time.Time) tea.Msg { return redrawMsg{} }))
	}
	return cmd
}

func (t *terminal) routeMsg(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case redrawMsg:
		t.redrawScheduled = false
	case tea.WindowSizeMsg:
		t.canvas = canvas.New(msg.Width, msg.Height, t.canvas.Palette())
	case tea.BackgroundColorMsg:
		if t.detectBackground {
			t.canvas = canvas.New(t.canvas.W, t.canvas.H, palette.New(t.canvas.Palette().Depth, isLight(msg.Color)))
		}
	case tea.KeyPressMsg:
		var cmds []tea.Cmd
		for _, press := range normalizeKey(msg) {
			cmds = append(cmds, t.handleKey(press))
		}
		return tea.Batch(cmds...)
	default:
		return t.update(msg)
	}
	return nil
}

func (t *terminal) handleKey(press tea.KeyPressMsg) tea.Cmd {
	switch {
	case keys.Suspend.Matches(press):
		return tea.Batch(t.update(suspendCommand{}), tea.Exec(suspendCommand{}, func(err error) tea.Msg {
			if err != nil {
				return notificationMsg(canvas.Error.NewSpan(err.Error()))
			}
			return nil
		}))
	case keys.ToggleMouse.Matches(press):
		message := "Mouse capture is on."
		if t.mouseDisabled = !t.mouseDisabled; t.mouseDisabled {
			message = "Mouse capture is off, so text can be copied."
		}
		return t.update(notificationMsg(canvas.Bold.NewSpan(message)))
	}
	return t.update(press)
}

// notificationMsg is text that the app displays until the next key press.
type notificationMsg canvas.Span

func (t *terminal) renderFrame() string {
	c := t.canvas
	c.Clear()
	if c.W < minWidth || c.H < minHeight {
		c.DrawNotice(fmt.Sprintf("gcview needs %dx%d, and this terminal is %dx%d.", minWidth, minHeight, c.W, c.H))
	} else {
		t.draw(c)
	}
	return c.String()
}
