package emulator

import (
	"fmt"
	"sync"

	"gcview/engine/proc"
)

// LibraryFunctions replaces the functions of the C library that cannot be emulated:
// they use vector extensions selected at load time, or make system calls. No other
// thread runs in a copy, so locks always succeed, and stores are undone, so free is
// a no-op.
var LibraryFunctions = map[string]HostFunction{
	"memcpy": moveMemory, "memmove": moveMemory, "__memcpy_chk": moveMemory, "__memmove_chk": moveMemory,
	"memset": fillMemory, "__memset_chk": fillMemory,
	"memcmp": compareMemory, "bcmp": compareMemory, "strlen": measureString,

	"free": returnZero, "_setjmp": returnZero, "setjmp": returnZero, "__sigsetjmp": returnZero,
	"pthread_mutex_lock": returnZero, "pthread_mutex_trylock": returnZero, "pthread_mutex_unlock": returnZero,
	"pthread_rwlock_rdlock": returnZero, "pthread_rwlock_wrlock": returnZero, "pthread_rwlock_unlock": returnZero,
	"pthread_cond_signal": returnZero, "pthread_cond_broadcast": returnZero,

	"abort": NewFailingFunction("abort"), "__stack_chk_fail": NewFailingFunction("__stack_chk_fail"),
}

// NewImageMachine returns a machine in which the imports of image call LibraryFunctions.
func NewImageMachine(instructionSet *InstructionSet, source proc.Memory, image *proc.Image) *Machine {
	m, getImports := NewMachine(instructionSet, source, nil), sync.OnceValues(image.ReadImports)
	m.link = func(slot proc.Address) proc.Address {
		imports, _ := getImports() // After an error, a call uses the slot's current value.
		if name, _ := image.ReadSymbolName(imports[slot].SymbolIndex); LibraryFunctions[name] != nil {
			return m.DefineHostFunction(LibraryFunctions[name])
		}
		return 0
	}
	return m
}

// NewFailingFunction returns a replacement for the function name that fails the call.
func NewFailingFunction(name string) HostFunction {
	err := fmt.Errorf("the function calls %s", name)
	return func(m *Machine) uint64 { m.Fail(err); return 0 }
}

func returnZero(*Machine) uint64 { return 0 }

func moveMemory(m *Machine) uint64 {
	destination, source, size := m.Argument(0), m.Argument(1), m.Argument(2)
	for i := uint64(0); i < size && m.err == nil; i++ {
		offset := i
		if destination > source {
			offset = size - 1 - i
		}
		m.store(destination+offset, 1, m.load(source+offset, 1))
	}
	return destination
}

func fillMemory(m *Machine) uint64 {
	for i := uint64(0); i < m.Argument(2) && m.err == nil; i++ {
		m.store(m.Argument(0)+i, 1, m.Argument(1))
	}
	return m.Argument(0)
}

func compareMemory(m *Machine) (difference uint64) {
	for i := uint64(0); i < m.Argument(2) && difference == 0 && m.err == nil; i++ {
		difference = m.Load(m.Argument(0)+i, 1) - m.Load(m.Argument(1)+i, 1)
	}
	return difference
}

func measureString(m *Machine) (length uint64) {
	for m.Load(m.Argument(0)+length, 1) != 0 {
		length++
	}
	return length
}

// GetGlibcTLSAddress replaces glibc's __tls_get_addr, which acquires a lock and
// allocates if a library was loaded since the thread's previous call.
func GetGlibcTLSAddress(m *Machine) uint64 {
	const dtvEntrySize = 16
	module, offset := m.Load(m.Argument(0), 8), m.Load(m.Argument(0)+8, 8)
	return m.Load(m.Load(m.Registers[ThreadPointer]+m.instructionSet.DTVOffset, 8)+module*dtvEntrySize, 8) + offset
}
