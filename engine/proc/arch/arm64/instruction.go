// Package arm64 decodes A64 instructions, and translates them for package emulator.
//
// Instructions are decoded from their bit fields, which have the names that the Arm
// Architecture Reference Manual gives them: arm64asm does not export most operand values.
package arm64

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/arch/arm64/arm64asm"

	"gcview/engine/proc"
)

// instructionSize is in bytes.
const instructionSize = 4

// An instruction is one A64 encoding.
type instruction uint32

func readInstruction(memory proc.Memory, pc proc.Address) (instruction, error) {
	code, err := proc.View(memory, pc, instructionSize)
	if err != nil {
		return 0, err
	}
	return instruction(code.Uint32(0)), nil
}

// String returns the disassembly, or the encoding if arm64asm does not know it.
func (i instruction) String() string {
	if decoded, err := arm64asm.Decode(binary.LittleEndian.AppendUint32(nil, uint32(i))); err == nil {
		return arm64asm.GNUSyntax(decoded)
	}
	return fmt.Sprintf(".inst %#08x", uint32(i))
}

// matches reports whether the bits of i in mask equal value.
func (i instruction) matches(mask, value instruction) bool { return i&mask == value }

// getField returns the bits from high down to low.
func (i instruction) getField(high, low int) uint64 { return uint64(i) >> low & (1<<(high-low+1) - 1) }

// getSignedField is like getField, but extends the sign.
func (i instruction) getSignedField(high, low int) uint64 {
	return extendSign(i.getField(high, low), high-low+1)
}

func (i instruction) hasBit(index int) bool { return i>>index&1 != 0 }

// extendSign extends the sign of the low width bits of value.
func extendSign(value uint64, width int) uint64 {
	return uint64(int64(value<<(64-width)) >> (64 - width))
}

// An extension is the option field of an extended register operand: the low two bits are
// the logarithm of the operand's size in bytes, and bit 2 is set if it is signed.
type extension uint8

func (e extension) getWidth() int  { return 8 << (e & 3) }
func (e extension) isSigned() bool { return e&4 != 0 }

func (e extension) apply(value uint64) uint64 {
	if e.isSigned() {
		return extendSign(value, e.getWidth())
	}
	return value & (1<<e.getWidth() - 1)
}
