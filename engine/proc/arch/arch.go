// Package arch describes all that differs between the supported processor
// architectures. The ELF header of the inspected image selects the [Architecture], so a
// core file of one architecture can be read on the other.
package arch

import (
	"debug/elf"
	"runtime"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/amd64"
	"gcview/engine/proc/arch/arm64"
	"gcview/engine/proc/arch/emulator"
)

// An Architecture is an instruction set and its Linux ABI.
type Architecture struct {
	Name    string
	Machine elf.Machine
	// InstructionSet translates the architecture's code for an [emulator.Machine].
	InstructionSet *emulator.InstructionSet

	// StatusRegisters is the order of NT_PRSTATUS, for ptrace and in a core file.
	StatusRegisters RegisterLayout
	// ArgumentRegisters and ResultRegister are the indexes in StatusRegisters of a C
	// function's first arguments and of its result.
	ArgumentRegisters [3]int
	ResultRegister    int
	// SampleRegisters is the order of a perf sample whose sample_regs_user is SampleMask.
	SampleRegisters RegisterLayout
	SampleMask      uint64
	// DWARF contains the register numbers of call frame information.
	DWARF DWARFRegisters
	// RedZoneSize is the number of bytes below the stack pointer that a function may use.
	RedZoneSize int
	// HasTLSAboveThreadPointer is true if thread-local storage follows the thread pointer,
	// and struct pthread precedes it. Otherwise the thread pointer is the pthread_t.
	HasTLSAboveThreadPointer bool

	// TrapsBeforeStore is true if a watchpoint stops a thread at the store, which has not
	// been executed. Otherwise the program counter is the end of the executed store.
	TrapsBeforeStore bool
	// DecodeStore returns the instruction that triggered a watchpoint on watched. registers
	// is in the order of SampleRegisters.
	DecodeStore func(memory proc.Memory, registers []uint64, watched proc.Range) (Store, error)
	// IsStringStore reports whether the instruction at pc is a block copy that any enabled
	// watchpoint may slow down.
	IsStringStore func(memory proc.Memory, pc proc.Address) bool
}

// HasLinkRegister reports whether a call puts its return address in a register, and not on
// the stack.
func (a *Architecture) HasLinkRegister() bool { return a.StatusRegisters.LR != NoRegister }

// A Store is a decoded instruction that writes to memory.
type Store interface {
	// Replay executes the store on shadow, a copy of the memory at shadowStart, and skips
	// the bytes outside shadow. registers is the sample of a watchpoint that it triggered.
	Replay(registers []uint64, shadow []byte, shadowStart proc.Address)
}

// The supported architectures.
var (
	AMD64 = &Architecture{
		Name: "x86-64", Machine: elf.EM_X86_64, InstructionSet: amd64.InstructionSet,
		StatusRegisters:   RegisterLayout{Count: 27, GeneralCount: 15, PC: 16, SP: 19, BP: 4, LR: NoRegister},
		ArgumentRegisters: [3]int{14, 13, 12},
		ResultRegister:    10,
		SampleRegisters:   RegisterLayout{Count: 17, GeneralCount: 17, PC: 8, SP: 7, BP: 6, LR: NoRegister},
		SampleMask:        0xff01ff,
		DWARF:             DWARFRegisters{BP: 6, SP: 7, ReturnAddress: 16},
		RedZoneSize:       128,
		DecodeStore: func(memory proc.Memory, registers []uint64, watched proc.Range) (Store, error) {
			return amd64.DecodeStore(memory, registers, watched)
		},
		IsStringStore: amd64.IsStringStore,
	}
	ARM64 = &Architecture{
		Name: "arm64", Machine: elf.EM_AARCH64, InstructionSet: arm64.InstructionSet,
		StatusRegisters:          RegisterLayout{Count: 34, GeneralCount: 31, PC: 32, SP: 31, BP: 29, LR: 30},
		ArgumentRegisters:        [3]int{0, 1, 2},
		ResultRegister:           0,
		SampleRegisters:          RegisterLayout{Count: 33, GeneralCount: 31, PC: 32, SP: 31, BP: 29, LR: 30},
		SampleMask:               1<<33 - 1,
		DWARF:                    DWARFRegisters{BP: 29, SP: 31, ReturnAddress: 30},
		HasTLSAboveThreadPointer: true,
		TrapsBeforeStore:         true,
		DecodeStore: func(memory proc.Memory, registers []uint64, watched proc.Range) (Store, error) {
			return arm64.DecodeStore(memory, registers, watched)
		},
		IsStringStore: func(proc.Memory, proc.Address) bool { return false },
	}
)

// Host is the architecture of the running processes that this program can inspect. It is
// AMD64 on a platform that [proc.CheckPlatform] refuses.
var Host = func() *Architecture {
	if runtime.GOARCH == "arm64" {
		return ARM64
	}
	return AMD64
}()

// Find returns the architecture of an ELF machine, or nil if it is not supported. It is
// never nil for the machine of a [proc.Image].
func Find(machine elf.Machine) *Architecture {
	for _, architecture := range []*Architecture{AMD64, ARM64} {
		if architecture.Machine == machine {
			return architecture
		}
	}
	return nil
}
