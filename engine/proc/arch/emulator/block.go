package emulator

import (
	"cmp"

	"gcview/engine/proc"
)

// maxBlockInstructions limits the length of a block. It also terminates the
// translation of a loop of unconditional jumps, which are inlined.
const maxBlockInstructions = 256

// An exitKind is the type of control transfer that ends a block.
type exitKind uint8

const (
	exitJump exitKind = iota
	exitBranch
	// exitBranchIfEqual is a fast path of exitBranch for ConditionEqual, the most
	// frequent condition.
	exitBranchIfEqual
	// exitBranchIfClear branches if the block's register has no bit of its mask.
	exitBranchIfClear
	// exitIndirect jumps to the address in the block's register.
	exitIndirect
	// exitReturn pops the address to which it jumps.
	exitReturn
)

// A block is a sequence of instructions with one entry and one exit.
type block struct {
	address    uint64
	operations []Operation
	exitKind   exitKind
	condition  Condition
	register   Register
	// targets contains the jump target address and the fall-through address. successors
	// caches the blocks at those addresses.
	targets    [2]uint64
	successors [2]*block
	mask       uint64
}

// A Builder collects the operations of one block.
type Builder struct {
	// Memory contains the code.
	Memory proc.Memory
	// NextAddress is the address of the next instruction to translate. A jump to a known
	// address only sets it.
	NextAddress uint64

	machine    *Machine
	block      *block
	isFinished bool
}

// translateBlock translates the code at address. Code that cannot be translated
// fails the call only when it is reached.
func (m *Machine) translateBlock(address uint64) *block {
	b := &Builder{Memory: m.source, NextAddress: address, machine: m, block: &block{address: address}}
	for count := 0; !b.isFinished && count < maxBlockInstructions; count++ {
		operationCount := len(b.block.operations)
		if index := cmp.Or(m.wrappers[b.NextAddress], b.NextAddress) - returnSentinel; index < uint64(len(m.hostFunctions)) {
			b.EmitFunction(func(m *Machine, _ *Operation) { m.Registers[m.instructionSet.Result] = m.hostFunctions[index](m) })
			b.FinishWithReturn()
		} else if err := m.instructionSet.Translate(b); err != nil {
			b.block.operations = b.block.operations[:operationCount]
			b.EmitFunction(func(m *Machine, _ *Operation) { m.Fail(err) })
			b.FinishWithReturn()
		}
	}
	if !b.isFinished {
		b.block.targets[0] = b.NextAddress
	}
	return b.block
}

// Emit appends o to the block.
func (b *Builder) Emit(o Operation) {
	if o.Opcode == OpLoad && b.machine.beforeLoad != nil {
		observer := o
		observer.Opcode, observer.Function = OpFunction, b.machine.beforeLoad
		b.Emit(observer)
	}
	b.block.operations = append(b.block.operations, o)
}

// EmitFunction appends a call of function to the block.
func (b *Builder) EmitFunction(function func(*Machine, *Operation)) {
	b.Emit(Operation{Opcode: OpFunction, Function: function})
}

// GetOperations returns the operations that have been emitted.
func (b *Builder) GetOperations() []Operation { return b.block.operations }

// ResolveImport returns the target of a call through the global offset table entry at
// slot, or 0 to use the entry's contents.
func (b *Builder) ResolveImport(slot proc.Address) uint64 {
	if b.machine.link == nil {
		return 0
	}
	return uint64(b.machine.link(slot))
}

// FinishWithBranch ends the block with a jump to target if c is true.
func (b *Builder) FinishWithBranch(c Condition, target uint64) {
	b.block.exitKind, b.block.condition, b.block.targets, b.isFinished = exitBranch, c, [2]uint64{target, b.NextAddress}, true
	if c&^1 == ConditionEqual {
		b.block.exitKind = exitBranchIfEqual
	}
}

// FinishWithBitTest ends the block with a jump to clearTarget if r has no bit of mask, and
// otherwise to setTarget.
func (b *Builder) FinishWithBitTest(r Register, mask, clearTarget, setTarget uint64) {
	b.block.exitKind, b.block.register, b.block.mask, b.isFinished = exitBranchIfClear, r, mask, true
	b.block.targets = [2]uint64{clearTarget, setTarget}
}

// FinishWithJump ends the block with a jump to the address in r.
func (b *Builder) FinishWithJump(r Register) {
	b.block.exitKind, b.block.register, b.isFinished = exitIndirect, r, true
}

// FinishWithReturn ends the block with a return from the current function.
func (b *Builder) FinishWithReturn() {
	if link := b.machine.instructionSet.LinkRegister; link != ZeroRegister {
		b.FinishWithJump(link)
	} else {
		b.block.exitKind, b.isFinished = exitReturn, true
	}
}
