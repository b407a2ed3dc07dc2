//go:build amd64 || arm64

package ptrace

import (
	"cmp"
	"math"
	"slices"

	"gcview/engine/proc"
)

// A maskedWord identifies a set of bits in a word of memory.
type maskedWord struct {
	addr proc.Address
	mask uint32
}

// Poll removes the watchpoints and sets the triggers for
// [Tracer.FindChangedTrigger]. The number of triggers is unlimited, and Period is
// ignored.
func (t *Tracer) Poll(triggers []Trigger) {
	t.disarmTriggers()
	t.polledTriggers = triggers
	t.recordInitialValues(triggers)
}

// FindChangedTrigger returns the index of a trigger whose word has changed since it
// was last read.
func (t *Tracer) FindChangedTrigger() (trigger int, ok bool) {
	trigger = slices.IndexFunc(t.polledTriggers, t.hasChanged)
	return trigger, trigger >= 0
}

func (t *Tracer) recordInitialValues(triggers []Trigger) {
	clear(t.lastValues)
	for _, trigger := range triggers {
		t.hasChanged(trigger)
	}
}

// hasChanged reads the word of trigger and reports whether its masked bits differ
// from the previous read.
func (t *Tracer) hasChanged(trigger Trigger) bool {
	word, err := proc.ReadStruct(t.memory, trigger.Addr, 4)
	if err != nil {
		return false // a clock trigger, or an exit or exec that is about to be reported
	}
	key := maskedWord{trigger.Addr, cmp.Or(trigger.Mask, math.MaxUint32)}
	before := t.lastValues[key]
	t.lastValues[key] = word.Uint32(0) & key.mask
	return t.lastValues[key] != before
}
