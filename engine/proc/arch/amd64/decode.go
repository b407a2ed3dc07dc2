// Package amd64 decodes x86-64 instructions, and translates them for package emulator.
package amd64

import (
	"bytes"
	"fmt"
	"iter"

	"golang.org/x/arch/x86/x86asm"

	"gcview/engine/proc"
)

// maxInstructionSize is in bytes.
const maxInstructionSize = 15

// endbr64 is the first instruction of functions built with -fcf-protection. x86asm
// does not decode it.
var endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}

// An Instruction is one decoded instruction.
type Instruction struct {
	x86asm.Inst
	// Global is the address of a RIP-relative operand, or 0.
	Global proc.Address
}

// DecodeInstructions yields the instructions of function, up to the first that cannot
// be decoded.
func DecodeInstructions(memory proc.Memory, function proc.Range) iter.Seq[Instruction] {
	return func(yield func(Instruction) bool) {
		for pc := function.Start; pc < function.End; {
			instruction, err := decodeInstruction(memory, pc)
			if err != nil || !yield(instruction) {
				return
			}
			pc = pc.Add(instruction.Len)
		}
	}
}

func decodeInstruction(memory proc.Memory, pc proc.Address) (Instruction, error) {
	code, err := proc.View(memory, pc, maxInstructionSize)
	if err != nil {
		return Instruction{}, err
	}
	return decodeBytes(code, pc)
}

// decodeBytes decodes the first instruction of code, which is at address pc.
func decodeBytes(code []byte, pc proc.Address) (Instruction, error) {
	if bytes.HasPrefix(code, endbr64) {
		return Instruction{Op: x86asm.NOP, Len: len(endbr64)}, nil
	}
	decoded, err := x86asm.Decode(code, 64)
	if err != nil {
		return Instruction{}, fmt.Errorf("decoding the instruction at %v: %w", pc, err)
	}
	instruction := Instruction{Inst: decoded}
	for _, argument := range decoded.Args {
		if operand, ok := argument.(x86asm.Mem); ok && operand.Base == x86asm.RIP {
			instruction.Global = pc.Add(decoded.Len + getDisplacement(operand))
		}
	}
	return instruction, nil
}

// getDisplacement restores the sign, which x86asm drops from 32-bit displacements.
func getDisplacement(operand x86asm.Mem) int { return int(int32(operand.Disp)) }
