package ptytest

import (
	"slices"

	"charm.land/cvt"
	"github.com/charmbracelet/x/ansi"
)

// inputModes lists the modes that change a terminal's input encoding. They corrupt
// a shell's input if left enabled.
var inputModes = []ansi.Mode{ansi.ModeMouseButtonEvent, ansi.ModeMouseExtSgr, ansi.ModeBracketedPaste}

// A modeTracker records the input modes and keyboard protocols that a program enabled.
type modeTracker struct {
	enabledModes map[ansi.Mode]bool
	// kittyDepth is the size of the Kitty keyboard protocol's stack.
	kittyDepth           int
	modifyOtherKeysLevel int
}

// installCallbacks installs the tracker's callbacks on screen.
func (m *modeTracker) installCallbacks(screen *cvt.Emulator) {
	m.enabledModes = map[ansi.Mode]bool{}
	screen.SetCallbacks(cvt.Callbacks{
		EnableMode:  func(mode ansi.Mode) { m.enabledModes[mode] = true },
		DisableMode: func(mode ansi.Mode) { m.enabledModes[mode] = false },
	})
	register := func(prefix, final byte, record func(ansi.Params)) {
		screen.RegisterCsiHandler(ansi.Command(prefix, 0, final), func(params ansi.Params) bool {
			record(params)
			return false // The emulator's own handler still runs.
		})
	}
	register('>', 'u', func(ansi.Params) { m.kittyDepth++ })
	register('<', 'u', func(ansi.Params) { m.kittyDepth = max(0, m.kittyDepth-1) })
	register('>', 'm', func(params ansi.Params) { m.modifyOtherKeysLevel, _, _ = params.Param(1, 0) })
}

// isDefault reports whether inputModes, the Kitty keyboard protocol and
// modifyOtherKeys are all disabled.
func (m *modeTracker) isDefault() bool {
	return m.kittyDepth == 0 && m.modifyOtherKeysLevel == 0 &&
		!slices.ContainsFunc(inputModes, func(mode ansi.Mode) bool { return m.enabledModes[mode] })
}
