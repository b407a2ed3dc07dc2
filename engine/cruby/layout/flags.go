package layout

import "gcview/engine/snapshot"

// Flags is the 4-byte bit field rb_objspace.flags.
type Flags uint32

// Bits with the same position in every version. [FlagBits] contains the
// version-dependent bits.
const (
	ModeMask          Flags = 3
	FlagDisabled      Flags = 1 << 3
	FlagNoIncremental Flags = 1 << 4
	FlagDuringGC      Flags = 1 << 5
	FlagCompacting    Flags = 1 << 6
)

// DecodeFlags converts the raw bit field. It merges a during_compacting of two
// bits into [FlagCompacting], which moves the fields above it down by one bit.
func (l *Layout) DecodeFlags(raw uint32) Flags {
	flags := Flags(raw)
	if !l.hasWideCompacting {
		return flags
	}
	return flags&(FlagCompacting<<1-1) | flags>>1&^(FlagCompacting-1)
}

// Mode is CRuby's gc_mode.
type Mode uint8

// The modes, with CRuby's values. Before 3.2, compaction has no separate mode.
const (
	ModeNone Mode = iota
	ModeMarking
	ModeSweeping
	ModeCompacting
)

// Mode returns the gc_mode field of f.
func (f Flags) Mode() Mode { return Mode(f & ModeMask) }

// Phase returns the phase that f indicates. The flags do not distinguish root
// marking and final marking from the rest of marking.
func (f Flags) Phase() snapshot.Phase {
	switch f.Mode() {
	case ModeMarking:
		return snapshot.PhaseMark
	case ModeSweeping:
		return snapshot.PhaseSweep
	case ModeCompacting:
		return snapshot.PhaseCompact
	default:
		return snapshot.PhaseMutator
	}
}
