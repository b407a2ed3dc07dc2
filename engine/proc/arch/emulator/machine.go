// Package emulator runs functions against the memory of another process, so that no
// code runs in that process.
//
// An [InstructionSet] translates a basic block once into micro-operations on registers
// (block.go), which one loop executes (execute.go). Stores write to private copies of
// pages and are undone after each call (memory.go). An instruction without a
// translation fails the call, as does every system call.
package emulator

import (
	"context"
	"errors"

	"gcview/engine/proc"
)

// ErrInstructionLimit is returned by a call that exceeds its instruction limit.
var ErrInstructionLimit = errors.New("instruction limit exceeded")

// An InstructionSet is a translator of machine code, and a calling convention.
type InstructionSet struct {
	// Translate emits the instruction at the builder's NextAddress, and advances that. After
	// an error, its operations are discarded.
	Translate func(*Builder) error
	// Arguments and Result are the registers of integer values.
	Arguments []Register
	Result    Register
	// LinkRegister receives the return address of a call. If it is ZeroRegister, a call
	// pushes the return address.
	LinkRegister Register
	// DTVOffset is the offset from the thread pointer of glibc's dynamic thread vector.
	DTVOffset uint64
}

// These addresses are not canonical, so no process can map them.
const (
	privateStackTop = 0x5000_0000_0000_0000
	// returnSentinel is the return address of the outermost frame. Host functions have
	// consecutive addresses above returnSentinel.
	returnSentinel = 0x5100_0000_0000_0000
)

// OutputBuffer is the address of 1 MiB that a function may write its results to. The writes
// are not undone, because it is the far end of the default stack.
const OutputBuffer = privateStackTop - privateStackSize

const (
	// privateStackSize is in bytes.
	privateStackSize = 8 << 20
	// cancelCheckInterval is the number of instructions between two checks of a
	// call's context: a few milliseconds.
	cancelCheckInterval = 1 << 20
)

// A HostFunction is Go code that emulated code can call. It returns an integer
// result.
type HostFunction func(m *Machine) uint64

// A Linker resolves a call through the global offset table entry at slot. It
// returns 0 to use the entry's contents.
type Linker func(slot proc.Address) proc.Address

// A Machine is one emulated thread. It is not safe for concurrent use, but
// several may share one memory.
type Machine struct {
	Registers [registerMask + 1]uint64
	// Result is the last result that set the flags, shifted to the most significant
	// bits of the word, so that it determines ZF and SF for every operand size.
	Result uint64
	// Carry is set by a borrow, as on x86-64. It is the inverse of arm64's C flag.
	Carry, Overflow bool
	Vectors         [ScratchVector + 1]Vector
	// err is the first failure of the current call.
	err error

	memory
	instructionSet *InstructionSet
	link           Linker
	hostFunctions  []HostFunction
	// wrappers maps the address of a wrapped function to the address of its host
	// function.
	wrappers map[uint64]uint64
	blocks   map[uint64]*block
	// beforeLoad, unless nil, is called with each OpLoad before it is executed.
	beforeLoad func(*Machine, *Operation)
	// recentBlocks caches blocks for returns and indirect jumps.
	recentBlocks [4096]*block
}

// NewMachine returns a machine that reads source. link may be nil.
func NewMachine(instructionSet *InstructionSet, source proc.Memory, link Linker) *Machine {
	m := &Machine{instructionSet: instructionSet, link: link, blocks: map[uint64]*block{}, hostFunctions: []HostFunction{nil}, wrappers: map[uint64]uint64{}}
	m.source, m.privatePages = source, map[uint64]*page{}
	m.SetStack(proc.Range{Start: privateStackTop - privateStackSize, End: privateStackTop})
	return m
}

// SetThreadPointer sets the register that locates thread-local storage: the base of the
// FS segment, or TPIDR_EL0.
func (m *Machine) SetThreadPointer(base proc.Address) { m.Registers[ThreadPointer] = uint64(base) }

// DefineHostFunction returns an address at which emulated code can call function.
func (m *Machine) DefineHostFunction(function HostFunction) proc.Address {
	m.hostFunctions = append(m.hostFunctions, function)
	return proc.Address(returnSentinel + len(m.hostFunctions) - 1)
}

// WrapFunction redirects calls of the function at entry to wrapper, which may call
// runOriginal with the current arguments. WrapFunction must precede the first call.
func (m *Machine) WrapFunction(entry proc.Address, wrapper func(runOriginal func() uint64) uint64) {
	original := m.translateBlock(uint64(entry))
	runOriginal := func() uint64 {
		link := &m.Registers[m.instructionSet.LinkRegister]
		returnAddress := *link
		m.setSentinelReturnAddress()
		if m.execute(original, cancelCheckInterval).address != returnSentinel {
			m.Fail(ErrInstructionLimit)
		}
		*link = returnAddress
		return m.Registers[m.instructionSet.Result]
	}
	m.wrappers[uint64(entry)] = uint64(m.DefineHostFunction(func(*Machine) uint64 { return wrapper(runOriginal) }))
}

// Argument returns the integer argument of a host function at index.
func (m *Machine) Argument(index int) uint64 { return m.Registers[m.instructionSet.Arguments[index]] }

// Fail ends the current call with err, unless it has already failed.
func (m *Machine) Fail(err error) {
	if m.err == nil {
		m.err = err
	}
}

// HasFailed reports whether the current call has failed.
func (m *Machine) HasFailed() bool { return m.err != nil }

// Call runs the function at entry with integer arguments, and returns its result. It
// fails after about maxInstructions. The function's stores are undone.
func (m *Machine) Call(ctx context.Context, entry proc.Address, maxInstructions int, arguments ...uint64) (uint64, error) {
	m.initCallFrame(arguments)
	defer m.undoStores()
	for b := m.findBlock(uint64(entry)); maxInstructions > 0; maxInstructions -= cancelCheckInterval {
		if b = m.execute(b, min(maxInstructions, cancelCheckInterval)); m.err != nil || b.address == returnSentinel {
			return m.Registers[m.instructionSet.Result], m.err
		}
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
	}
	return 0, ErrInstructionLimit
}

// initCallFrame sets up the outermost frame with arguments. The registers are
// cleared because a conservative stack scan would treat stale values as references.
func (m *Machine) initCallFrame(arguments []uint64) {
	m.err = nil
	clear(m.Registers[:ZeroRegister])
	for i, value := range arguments {
		m.Registers[m.instructionSet.Arguments[i]] = value
	}
	m.Registers[StackPointer] = m.stackTop
	m.setSentinelReturnAddress()
}

func (m *Machine) setSentinelReturnAddress() {
	if link := m.instructionSet.LinkRegister; link != ZeroRegister {
		m.Registers[link] = returnSentinel
	} else {
		m.push(returnSentinel)
	}
}

func (m *Machine) findBlock(address uint64) *block {
	recent := &m.recentBlocks[address%uint64(len(m.recentBlocks))]
	if b := *recent; b != nil && b.address == address {
		return b
	}
	b := m.blocks[address]
	if b == nil {
		b = m.translateBlock(address)
		m.blocks[address] = b
	}
	*recent = b
	return b
}
