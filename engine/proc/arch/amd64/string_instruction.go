package amd64

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"gcview/engine/proc"
)

var stringStores = []x86asm.Op{
	x86asm.MOVSB, x86asm.MOVSW, x86asm.MOVSD, x86asm.MOVSQ, x86asm.STOSB, x86asm.STOSW, x86asm.STOSD, x86asm.STOSQ,
}

// IsStringStore reports whether the instruction at pc is a movs or a stos, with which
// memcpy and memset write large blocks. A CPU may run those many times slower while any
// data breakpoint is enabled.
func IsStringStore(memory proc.Memory, pc proc.Address) bool {
	instruction, err := decodeInstruction(memory, pc)
	return err == nil && slices.Contains(stringStores, instruction.Op)
}
