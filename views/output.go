package views

import (
	"strings"

	"charm.land/bubbles/v2/viewport"
	"github.com/charmbracelet/x/ansi"

	"gcview/views/canvas"
	"gcview/views/sanitize"
)

// An OutputView displays a program's output. It scrolls to the last line
// automatically unless the user has scrolled back.
type OutputView struct {
	// Lines must not change while IsScrolledBack is true.
	Lines []string

	viewport viewport.Model
}

// IsScrolledBack reports whether the last row is outside the viewport.
func (o *OutputView) IsScrolledBack() bool { return !o.viewport.AtBottom() }

// Height returns the number of visible rows.
func (o *OutputView) Height() int { return o.viewport.Height() }

// ScrollBy scrolls down by rowCount rows, or up if rowCount is negative.
func (o *OutputView) ScrollBy(rowCount int) {
	if !o.IsScrolledBack() {
		o.setContent(o.Lines)
	}
	o.viewport.SetYOffset(o.viewport.YOffset() + rowCount)
}

// setContent wraps lines to the viewport's width, and scrolls to the last row.
func (o *OutputView) setContent(lines []string) {
	var rows []string
	for _, line := range lines {
		line = sanitize.EscapeLine(strings.ReplaceAll(line, "\t", "    "))
		rows = append(rows, strings.Split(ansi.Hardwrap(line, o.viewport.Width(), true), "\n")...)
	}
	o.viewport.SetContentLines(rows)
	o.viewport.GotoBottom()
}

// Draw draws the visible rows. running is true if the program has not exited.
func (o *OutputView) Draw(c canvas.Canvas, running bool) {
	view := &o.viewport
	width, height := c.W-4, c.H-2
	resized := width != view.Width() || height != view.Height()
	rowsBelow := max(0, view.TotalLineCount()-view.YOffset()-view.Height())
	view.SetWidth(width)
	view.SetHeight(height)
	if rowsBelow == 0 {
		// Lines may change with every frame, so only the last height lines are wrapped.
		o.setContent(o.Lines[max(0, len(o.Lines)-height):])
	} else if resized {
		o.setContent(o.Lines)
		view.ScrollUp(rowsBelow)
	}

	note := "the program has ended"
	if o.IsScrolledBack() {
		note = "scrolled back; end follows it again"
	} else if running {
		note = "the program is running"
	}
	content := c.DrawPane("Output", note, true)
	if len(o.Lines) == 0 {
		content.DrawNotice("The program has written nothing.")
		return
	}
	content.DrawBlock(canvas.ParseStyled(view.View()), 0)
}
