package layout

import (
	"testing"
)

func TestFlagDecodingDependsOnPatchRelease(t *testing.T) {
	const baseFlags = Flags(ModeMarking) | FlagDuringGC
	bits := flagBits27
	for _, test := range []struct {
		release  string
		bit      int
		expected Flags
	}{
		{"3.0.0", 6, FlagCompacting},
		{"3.0.3", 7, FlagCompacting},
		{"3.0.3", 8, bits.Stress},
		{"3.0.3", 10, bits.Minor},
		{"3.0.3", 11, bits.Incremental},
		{"3.0.4", 7, bits.Stress},
		{"3.0.7", 9, bits.Minor},
		{"3.0.7", 10, bits.Incremental},
	} {
		if flags := Find(test.release).DecodeFlags(uint32(baseFlags) | 1<<test.bit); flags != baseFlags|test.expected {
			t.Errorf("bit %d of Ruby %s gives the flags %#x, expected %#x", test.bit, test.release, flags, baseFlags|test.expected)
		}
	}
}
