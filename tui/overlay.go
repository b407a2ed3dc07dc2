package tui

import (
	tea "charm.land/bubbletea/v2"

	"gcview/keys"
	"gcview/views/canvas"
)

// An overlay is the dialog and the message above an inspector or the table of processes.
type overlay struct {
	// dialog receives all keys while it is open.
	dialog dialog
	// message is shown until the next key press.
	message canvas.Span
}

func (o *overlay) ShowMessage(message string) { o.message = canvas.Bold.NewSpan(message) }

func (o *overlay) ShowError(err error) { o.message = canvas.Error.NewSpan(err.Error()) }

func (o *overlay) ShowPrompt(p Prompt) { o.dialog = newPromptDialog(p) }

func (o *overlay) reportUnboundKey(press tea.KeyPressMsg) {
	o.ShowMessage(press.String() + " does nothing here. ? lists the keys.")
}

// interceptKey clears the message, passes press to an open dialog, and reports whether
// the dialog consumed it.
func (o *overlay) interceptKey(press tea.KeyPressMsg) bool {
	activeDialog := o.dialog
	o.dialog, o.message = nil, canvas.Span{} // The dialog may open another dialog when it closes.
	if activeDialog == nil {
		return false
	}
	if activeDialog.handleKey(press) {
		o.dialog = activeDialog
		return true
	}
	// A key that the help describes closes the help and then takes effect.
	_, isPager := activeDialog.(*pagerDialog)
	return !isPager || keys.Escape.Matches(press) || keys.Help.Matches(press) || keys.ShowWarnings.Matches(press)
}

// pasteText inserts the text of msg into an open prompt. Pasted text is never
// interpreted as key presses.
func (o *overlay) pasteText(msg tea.PasteMsg) {
	if prompt, ok := o.dialog.(*promptDialog); ok {
		prompt.editText(msg)
	} else {
		o.ShowMessage("Pasted text is accepted only in a prompt.")
	}
}
