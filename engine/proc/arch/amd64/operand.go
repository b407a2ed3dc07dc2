package amd64

import (
	"math/bits"

	"golang.org/x/arch/x86/x86asm"

	"gcview/engine/proc/arch/emulator"
)

func isHighByte(operand x86asm.Arg) bool {
	r, ok := operand.(x86asm.Reg)
	return ok && x86asm.AH <= r && r <= x86asm.BH
}

// getRegister is like locateRegister, but marks the instruction as unsupported if r
// is not a general-purpose register.
func (t *translator) getRegister(r x86asm.Reg) (emulator.Register, int) {
	fullRegister, size := locateRegister(r)
	if size == 0 {
		t.isUnsupported = true
		return emulator.ScratchSource, 8
	}
	return fullRegister, size
}

// locateRegister returns the register that contains r, and the size of r in bytes.
// The size is 0 if r is not a general-purpose register.
func locateRegister(r x86asm.Reg) (emulator.Register, int) {
	switch {
	case r == 0:
		return emulator.ZeroRegister, 8
	case r <= x86asm.BL:
		return emulator.Register(r - x86asm.AL), 1
	case r <= x86asm.R15B: // AH to BH, then SPB to R15B
		return emulator.Register(r - x86asm.AH), 1
	case r <= x86asm.R15W:
		return emulator.Register(r - x86asm.AX), 2
	case r <= x86asm.R15L:
		return emulator.Register(r - x86asm.EAX), 4
	case r <= x86asm.R15:
		return emulator.Register(r - x86asm.RAX), 8
	}
	return emulator.ZeroRegister, 0
}

// getSize returns the size in bytes of a register or memory operand.
func (t *translator) getSize(operand x86asm.Arg) int {
	if r, ok := operand.(x86asm.Reg); ok {
		_, size := t.getRegister(r)
		return size
	}
	return t.MemBytes
}

// newWrite returns an operation that writes the register operand. As on x86-64, a
// 32-bit write clears the upper half and a narrower write preserves the other bits.
func (t *translator) newWrite(code emulator.Opcode, operand x86asm.Arg) emulator.Operation {
	r, ok := operand.(x86asm.Reg)
	t.isUnsupported = t.isUnsupported || !ok
	destination, size := t.getRegister(r)
	return withDestination(emulator.Operation{Opcode: code}, destination, size)
}

func withDestination(o emulator.Operation, destination emulator.Register, size int) emulator.Operation {
	o.Destination, o.Size, o.Shift, o.Mask = destination, uint8(size), uint8(64-8*size), emulator.ComputeMask(size)
	if size < 4 {
		o.PreservedMask = ^o.Mask
	}
	return o
}

// withMemory returns o with the address and size of a memory operand.
func (t *translator) withMemory(o emulator.Operation, operand x86asm.Arg) emulator.Operation {
	memory, _ := operand.(x86asm.Mem)
	o.Size, o.Base, o.Index, o.Displacement = uint8(t.MemBytes), emulator.ZeroRegister, emulator.ZeroRegister, uint64(t.Global)
	if memory.Base != x86asm.RIP {
		o.Base, _ = t.getRegister(memory.Base)
		o.Index, _ = t.getRegister(memory.Index)
		o.Scale, o.Displacement = uint8(bits.TrailingZeros8(memory.Scale)), uint64(getDisplacement(memory))
	}
	if memory.Segment == x86asm.FS {
		t.isUnsupported = t.isUnsupported || memory.Index != 0
		o.Index, o.Scale = emulator.ThreadPointer, 0
	}
	return o
}

// withSource returns o with its source operand, after emitting the load if any.
func (t *translator) withSource(o emulator.Operation, operand x86asm.Arg) emulator.Operation {
	o.Source = emulator.ZeroRegister
	if immediate, ok := operand.(x86asm.Imm); ok {
		o.Immediate = uint64(immediate)
	} else if operand != nil {
		o.Source = t.loadOperand(operand, emulator.ScratchSource)
	}
	return o
}

// loadOperand returns a register whose low bytes contain operand: the operand's own
// register, or scratch.
func (t *translator) loadOperand(operand x86asm.Arg, scratch emulator.Register) emulator.Register {
	r, isRegister := operand.(x86asm.Reg)
	if !isRegister {
		t.Emit(t.withMemory(emulator.Operation{Opcode: emulator.OpLoad, Destination: scratch, Mask: emulator.ComputeMask(8)}, operand))
		return scratch
	}
	fullRegister, _ := t.getRegister(r)
	if !isHighByte(r) {
		return fullRegister
	}
	t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
		m.Registers[scratch] = m.Registers[fullRegister] >> 8
	})
	return scratch
}

// emitUpdate emits o, which reads destination and source, and writes
// destination if isWritten.
func (t *translator) emitUpdate(o emulator.Operation, destination, source x86asm.Arg, isWritten bool) {
	o = t.withSource(o, source)
	t.Emit(withDestination(o, t.loadOperand(destination, emulator.ScratchDestination), t.getSize(destination)))
	switch r, isRegister := destination.(x86asm.Reg); {
	case !isWritten:
	case !isRegister:
		t.Emit(t.withMemory(emulator.Operation{Opcode: emulator.OpStore, Source: emulator.ScratchDestination}, destination))
	case isHighByte(r):
		fullRegister, _ := t.getRegister(r)
		t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
			m.Registers[fullRegister] = m.Registers[fullRegister]&^0xff00 | m.Registers[emulator.ScratchDestination]&0xff<<8
		})
	}
}

// emitBinary emits "Args[0] = compute(Args[0], source)". Both values are
// truncated to the size of Args[0].
func (t *translator) emitBinary(source x86asm.Arg, compute func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64) {
	function := func(m *emulator.Machine, o *emulator.Operation) {
		destination := &m.Registers[o.Destination]
		o.Assign(destination, compute(m, o, *destination&o.Mask, (m.Registers[o.Source]+o.Immediate)&o.Mask))
	}
	t.emitUpdate(emulator.Operation{Opcode: emulator.OpFunction, Function: function}, t.Args[0], source, true)
}

// emitUnary emits "Args[0] = compute(Args[0])".
func (t *translator) emitUnary(compute func(m *emulator.Machine, o *emulator.Operation, x uint64) uint64) {
	t.emitBinary(nil, func(m *emulator.Machine, o *emulator.Operation, x, _ uint64) uint64 { return compute(m, o, x) })
}

// emitReadOnly emits a call of use with the values of Args[0] and source. Args[0]
// is not written.
func (t *translator) emitReadOnly(source x86asm.Arg, use func(m *emulator.Machine, o *emulator.Operation, x, y uint64)) {
	function := func(m *emulator.Machine, o *emulator.Operation) {
		use(m, o, m.Registers[o.Destination]&o.Mask, m.Registers[o.Source]+o.Immediate)
	}
	t.emitUpdate(emulator.Operation{Opcode: emulator.OpFunction, Function: function}, t.Args[0], source, false)
}
