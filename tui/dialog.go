package tui

import (
	"charm.land/bubbles/v2/textinput"
	tea "charm.land/bubbletea/v2"

	"gcview/keys"
	"gcview/views"
	"gcview/views/canvas"
	"gcview/views/sanitize"
)

// A dialog receives all key presses until it closes.
type dialog interface {
	// handleKey handles press, and reports whether the dialog stays open.
	handleKey(press tea.KeyPressMsg) bool
	// draw draws over the screen's body, or over footer, the two rows below it.
	draw(body, footer canvas.Canvas)
}

// isCancelKey reports whether press is a key that closes any dialog.
func isCancelKey(press tea.KeyPressMsg) bool {
	return keys.Escape.Matches(press) || press.String() == "ctrl+c"
}

type confirmDialog struct {
	text    string
	options []dialogOption
}

type dialogOption struct {
	keys.Binding
	onSelect func()
}

func (d *confirmDialog) handleKey(press tea.KeyPressMsg) bool {
	for _, option := range d.options {
		if option.Matches(press) {
			option.onSelect()
			return false
		}
	}
	return !isCancelKey(press)
}

func (d *confirmDialog) draw(body, footer canvas.Canvas) {
	footer.RowsFrom(1).Clear() // The footer's keys are inactive while the dialog is open.
	var bindings []keys.Binding
	for _, option := range d.options {
		bindings = append(bindings, option.Binding)
	}
	views.DrawConfirmation(body, d.text, bindings)
}

type promptDialog struct {
	Prompt
	input textinput.Model
}

func newPromptDialog(p Prompt) *promptDialog {
	input := textinput.New()
	input.Prompt = sanitize.EscapeLine(p.Label) + " "
	input.SetStyles(textinput.Styles{
		Focused: textinput.StyleState{Prompt: canvas.Accent.ToLipGloss()},
		Cursor:  textinput.CursorStyle{Color: canvas.EncodeColor(canvas.Selected.Fg)},
	})
	input.SetValue(p.Text)
	input.Focus()
	if p.OnChange == nil {
		p.OnChange = func(string) {}
	}
	return &promptDialog{p, input}
}

func (p *promptDialog) handleKey(press tea.KeyPressMsg) bool {
	switch {
	case isCancelKey(press):
		p.OnChange("")
	case !keys.Enter.Matches(press):
		p.editText(press)
		return true
	case p.OnAccept != nil:
		p.OnAccept(p.input.Value())
	}
	return false
}

// editText applies a key press or a paste to the input.
func (p *promptDialog) editText(msg tea.Msg) {
	p.input, _ = p.input.Update(msg) // The only command that Update returns reads the system clipboard, which gcview does not use.
	p.OnChange(p.input.Value())
}

func (p *promptDialog) draw(_, footer canvas.Canvas) {
	const cursorWidth = 1
	p.input.SetWidth(footer.W - canvas.MeasureText(p.input.Prompt) - cursorWidth)
	footer.Clear()
	footer.DrawBlock(canvas.ParseStyled(p.input.View()), 0)
	views.DrawFooter(footer.RowsFrom(1), []keys.Binding{keys.Enter.WithHint("done"), keys.Escape.WithHint("cancel")})
}

// A pagerDialog shows scrollable text. Any key that does not scroll closes it.
type pagerDialog struct {
	page     views.Pager
	drawPage func(*views.Pager, canvas.Canvas)
}

func (p *pagerDialog) handleKey(press tea.KeyPressMsg) bool {
	rows, scrolls := getRowDelta(press, p.page.Height())
	p.page.ScrollBy(rows)
	return scrolls
}

func (p *pagerDialog) draw(body, _ canvas.Canvas) { p.drawPage(&p.page, body) }

// slotDetailsDialog shows the slot at the map's cursor, and navigates its
// references.
type slotDetailsDialog struct {
	m        *model
	children canvas.ListState
}

func (d *slotDetailsDialog) handleKey(press tea.KeyPressMsg) bool {
	heap := d.m.heap
	object := d.m.frame.InspectedObject(heap.heapMap.Cursor)
	switch {
	case NavigateList(&d.children, press):
	case keys.Enter.Matches(press) && object != nil && d.children.Cursor < len(object.References):
		heap.showSlot(object.References[d.children.Cursor].Address)
		d.children = canvas.ListState{}
	case keys.Enter.Matches(press) || keys.Escape.Matches(press):
		return false
	default:
		// Other keys are forwarded to the model, so that one object can be observed while
		// stepping.
		d.m.handleKey(press)
		return d.m.dialog == nil && d.m.currentScreen == heap && heap.focusedPane == paneMap
	}
	return true
}

func (d *slotDetailsDialog) draw(body, _ canvas.Canvas) {
	if v := &d.m.heap.heapMap.Viewport; v.Cursor != 0 {
		area := d.m.heap.paneAreas[paneMap].Sub(body.Bounds().Min) // The last row of area is the next pane's title.
		views.DrawSlotDetails(body.SubCanvas(area.Min.X, area.Min.Y, area.Dx(), area.Dy()-1), &d.m.frame, v, &d.children)
	}
}
