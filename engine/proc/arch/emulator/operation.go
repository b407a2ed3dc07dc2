package emulator

// A Register is an index into [Machine.Registers]. An instruction set assigns the
// indexes below ZeroRegister, except StackPointer, to its general-purpose registers.
type Register uint8

// The registers that all instruction sets share.
const (
	// StackPointer has the x86-64 encoding of rsp.
	StackPointer Register = 4
	// ZeroRegister is never written. It represents an absent operand.
	ZeroRegister  Register = 40
	ThreadPointer Register = 41
	// The scratch registers hold intermediate values within one instruction.
	ScratchDestination Register = 42
	ScratchSource      Register = 43

	// registerMask lets the compiler drop the bounds checks.
	registerMask = 63
)

// An Opcode identifies the type of a micro-operation.
type Opcode uint8

// The values of Opcode.
const (
	OpMove Opcode = iota
	OpLoad
	OpLoadAddress
	OpStore
	OpPush
	OpPop
	OpSignExtend
	// OpConditionalMove has its [Condition] in Scale.
	OpConditionalMove

	// These compute "Destination op= source", and set the flags as x86-64 does.
	OpAdd
	OpSubtract
	OpCompare
	OpAnd
	OpTest
	OpOr
	OpXor
	OpShiftLeft
	OpShiftRight
	// OpTestWithCarry is like OpTest, but sets Carry, as arm64 does.
	OpTestWithCarry

	// These compute "Destination = (Base op source) & Mask", and preserve the flags.
	OpDifference
	OpBitwiseAnd
	OpBitwiseOr
	OpBitwiseXor
	// OpRotateLeft rotates source by Scale bits, and has no Base.
	OpRotateLeft

	OpFunction
)

// An Operation is a micro-operation. Its source operand is Source + Immediate, and its
// memory operand is Base + Index<<Scale + Displacement.
type Operation struct {
	Opcode                           Opcode
	Destination, Source, Base, Index Register
	Scale                            uint8
	// Size is the operand size in bytes, and Shift is 64 minus the operand size in
	// bits.
	Size, Shift  uint8
	Displacement uint64
	Immediate    uint64
	// A write preserves the destination bits in PreservedMask, and assigns the bits in
	// Mask.
	PreservedMask, Mask uint64
	// Function implements an infrequent instruction that has no dedicated opcode.
	Function func(*Machine, *Operation)
}

// A Condition is a predicate on the flags. Bit 0 negates it.
type Condition uint8

// The values of Condition are the low four bits of the opcodes of x86-64's Jcc.
const (
	ConditionOverflow     Condition = 0
	ConditionBelow        Condition = 2
	ConditionEqual        Condition = 4
	ConditionBelowOrEqual Condition = 6
	ConditionSign         Condition = 8
	ConditionLess         Condition = 12
	ConditionLessOrEqual  Condition = 14
)
