package mallocprobe

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/amd64"
)

// maxPrologueBytes bounds the search of findProbeAddress.
const maxPrologueBytes = 128

// argumentRegisters lists the names of the stack pointer, and of each argument's
// register at its position in a signature.
var argumentRegisters = [...][]x86asm.Reg{
	{x86asm.RSP, x86asm.ESP, x86asm.SP, x86asm.SPB},
	{x86asm.RDI, x86asm.EDI, x86asm.DI, x86asm.DIB},
	{x86asm.RSI, x86asm.ESI, x86asm.SI, x86asm.SIB},
	{x86asm.RDX, x86asm.EDX, x86asm.DX, x86asm.DL, x86asm.DH},
}

// findProbeAddress returns the first push or conditional jump of the x86-64 function at entry,
// if every call reaches it with the stack pointer and the arguments of s unchanged, and
// otherwise entry. The kernel emulates those instructions. It single-steps the others,
// which costs ten times as much in a virtual machine.
func findProbeAddress(memory proc.Memory, entry proc.Address, s signature) proc.Address {
	preserved := slices.Concat(argumentRegisters[0], argumentRegisters[s.freed], argumentRegisters[s.size], argumentRegisters[s.count], argumentRegisters[s.result])
	pc := entry
	for instruction := range amd64.DecodeInstructions(memory, proc.Range{Start: entry, End: entry.Add(maxPrologueBytes)}) {
		register, isRegister := instruction.Args[0].(x86asm.Reg)
		switch instruction.Op {
		case x86asm.PUSH, x86asm.JE, x86asm.JNE, x86asm.JA, x86asm.JAE, x86asm.JB, x86asm.JBE, x86asm.JS, x86asm.JNS:
			return pc
		case x86asm.NOP, x86asm.CMP, x86asm.TEST:
		case x86asm.MOV, x86asm.MOVZX, x86asm.LEA, x86asm.ADD, x86asm.SUB, x86asm.AND, x86asm.OR, x86asm.XOR, x86asm.SHL, x86asm.SHR:
			if !isRegister || slices.Contains(preserved, register) {
				return entry
			}
		default:
			return entry
		}
		pc = pc.Add(instruction.Len)
	}
	return entry
}
