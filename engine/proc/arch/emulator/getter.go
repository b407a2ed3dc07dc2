package emulator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gcview/engine/proc"
)

// A Load is one read of memory by a function.
type Load struct {
	// Base is the value of the base register: in C, the pointer to a struct. For a
	// global variable it is the variable's address.
	Base proc.Address
	// Offset is the displacement: the offset of the field.
	Offset int
	Value  uint64
}

// maxGetterOperations is the instruction limit of a getter. An unoptimised getter
// executes about 60 instructions, of up to three operations each.
const maxGetterOperations = 800

// TraceGetter emulates the function without arguments at entry, and returns its
// distinct loads, except loads from its own stack. The loads locate a private struct
// and its field without debug information.
func TraceGetter(instructionSet *InstructionSet, memory proc.Memory, entry proc.Address) (loads []Load, err error) {
	m := NewMachine(instructionSet, memory, nil)
	m.beforeLoad = func(m *Machine, o *Operation) {
		if m.isStack(m.GetAddress(o)) {
			return
		}
		load := Load{proc.Address(m.Registers[o.Base]), int(o.Displacement), m.Load(m.GetAddress(o), int(o.Size))}
		if o.Base == ZeroRegister {
			load.Base, load.Offset = proc.Address(o.Displacement), 0
		}
		// On arm64 the stack protector's canary is a global variable, which an epilogue loads again.
		if !slices.Contains(loads, load) {
			loads = append(loads, load)
		}
	}
	_, err = m.CallGetter(entry)
	return loads, err
}

// CallGetter returns the result of the short function without arguments at entry.
// Thread-local storage, such as the stack protector's canary, reads as zeros.
func (m *Machine) CallGetter(entry proc.Address) (uint64, error) {
	m.SetThreadPointer(privateStackTop - privateStackSize/2)
	result, err := m.Call(context.Background(), entry, maxGetterOperations)
	if errors.Is(err, ErrInstructionLimit) {
		return 0, fmt.Errorf("the function at %v executes more than %d operations, so it is not a getter", entry, maxGetterOperations)
	}
	return result, err
}
