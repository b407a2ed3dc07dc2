package tui

import (
	"cmp"
	"unicode"

	tea "charm.land/bubbletea/v2"
)

// keyAliases maps keystrokes to the equivalent key codes of a legacy terminal.
// Bubble Tea enables the Kitty keyboard protocol and xterm's modifyOtherKeys, which
// report these keystrokes as distinct keys.
var keyAliases = map[string]rune{
	"ctrl+[":          tea.KeyEscape,
	"ctrl+i":          tea.KeyTab,
	"ctrl+m":          tea.KeyEnter,
	"shift+enter":     tea.KeyEnter,
	"shift+backspace": tea.KeyBackspace,
}

// normalizeKey returns the sequence of key presses that press represents.
func normalizeKey(press tea.KeyPressMsg) []tea.KeyPressMsg {
	if code, ok := keyAliases[press.String()]; ok {
		return []tea.KeyPressMsg{{Code: code}}
	}
	if press.String() == "shift+space" {
		return []tea.KeyPressMsg{{Code: tea.KeySpace, Text: " "}}
	}
	if !press.Mod.Contains(tea.ModAlt) || press.Mod.Contains(tea.ModCtrl) || !unicode.IsPrint(press.Code) {
		return []tea.KeyPressMsg{press}
	}
	// No binding uses alt, so press represents esc and a character that were received
	// in one read.
	character := press.Code
	if press.Mod.Contains(tea.ModShift) {
		character = cmp.Or(press.ShiftedCode, unicode.ToUpper(character))
	}
	return []tea.KeyPressMsg{{Code: tea.KeyEscape}, {Code: character, Text: string(character)}}
}
