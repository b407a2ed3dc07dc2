// Package keys declares every key binding with its help text. The footer, the help
// screen and docs/keys.md are generated from these declarations.
package keys

import (
	"fmt"
	"slices"

	"charm.land/bubbles/v2/key"
)

// A Binding is a key binding. Its Help contains the key's label and, for a binding
// shown in the footer, a short hint.
type Binding struct {
	key.Binding
	// Description is the text on the help screen.
	Description string
}

// newBinding returns a key binding. names are Bubble Tea key names, and default to
// label.
func newBinding(label, hint, description string, names ...string) Binding {
	if names == nil {
		names = []string{label}
	}
	return Binding{key.NewBinding(key.WithKeys(names...), key.WithHelp(label, hint)), description}
}

// Matches reports whether press is one of the keys of b.
func (b Binding) Matches(press fmt.Stringer) bool { return slices.Contains(b.Keys(), press.String()) }

// WithHint returns a copy of b with hint as its footer text.
func (b Binding) WithHint(hint string) Binding {
	b.SetHelp(b.Help().Key, hint)
	return b
}

// A Group contains the key bindings of one screen or topic.
type Group struct {
	Title    string
	Bindings []Binding
}

// Contains reports whether press matches a binding of g.
func (g Group) Contains(press fmt.Stringer) bool {
	return slices.ContainsFunc(g.Bindings, func(b Binding) bool { return b.Matches(press) })
}

// Groups lists every group in the order of the manual.
var Groups = []Group{
	PlaybackGroup,
	CollectorGroup,
	TimelineGroup,
	TopGroup,
	HeapGroup,
	HistoryGroup,
	PausesGroup,
	ObjectsGroup,
	TuneGroup,
	ProfileGroup,
	NavigationGroup,
	GeneralGroup,
	ConfirmationGroup,
}
