package arch

import "gcview/engine/proc"

// NoRegister is the index of a register that an architecture lacks.
const NoRegister = -1

// MaxSampleRegisters is the largest Count of any [Architecture.SampleRegisters].
const MaxSampleRegisters = 33

// A RegisterLayout is the order in which the kernel reports a thread's registers, as
// 8-byte words.
type RegisterLayout struct {
	// The first GeneralCount of the Count words include every general-purpose register that
	// can point to the heap.
	Count, GeneralCount int
	// PC, SP, BP and LR are the indexes of the [FrameRegisters].
	PC, SP, BP, LR int
}

// FrameRegisters are the registers from which a stack is unwound. BP is the frame
// pointer: rbp or x29. LR is the link register x30, and 0 on x86-64.
type FrameRegisters struct{ PC, SP, BP, LR proc.Address }

// GetFrameRegisters selects the frame registers from words, which has layout l.
func (l RegisterLayout) GetFrameRegisters(words []uint64) FrameRegisters {
	registers := FrameRegisters{PC: proc.Address(words[l.PC]), SP: proc.Address(words[l.SP]), BP: proc.Address(words[l.BP])}
	if l.LR != NoRegister {
		registers.LR = proc.Address(words[l.LR])
	}
	return registers
}

// GetThreadState selects the roots of a thread from words, which has layout l.
func (l RegisterLayout) GetThreadState(words []uint64) proc.ThreadState {
	return proc.ThreadState{StackPointer: proc.Address(words[l.SP]), Registers: words[:l.GeneralCount]}
}

// DWARFRegisters contains the DWARF numbers of the registers that unwinding tracks.
type DWARFRegisters struct{ BP, SP, ReturnAddress uint64 }
