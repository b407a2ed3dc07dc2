package arm64

import (
	"math/bits"

	"gcview/engine/proc/arch/emulator"
)

// The values of a shift field.
const (
	shiftLeft = iota
	shiftRight
	shiftRightSigned
	rotateRight
)

// An operand is the sum of a register and an immediate. Bits above the instruction's
// width are undefined.
type operand struct {
	register  emulator.Register
	immediate uint64
}

func newImmediate(value uint64) operand { return operand{emulator.ZeroRegister, value} }

// emitBinary emits an operation on first and second, with the instruction's width.
func (t translator) emitBinary(opcode emulator.Opcode, destination, first emulator.Register, second operand) {
	t.Emit(emulator.Operation{
		Opcode: opcode, Destination: destination, Base: first, Source: second.register, Immediate: second.immediate,
		Index: second.register, Displacement: second.immediate, Mask: t.getMask(), Shift: uint8(64 - t.getWidth()),
	})
}

// A bitfield is width bits of a register from bit sourceOffset, which are moved to bit
// destinationOffset.
type bitfield struct {
	source                                 emulator.Register
	sourceOffset, destinationOffset, width int
	isSigned                               bool
}

// emitBitfield writes f to destination. The lower bits are cleared, and the higher bits
// are cleared or receive the sign.
func (t translator) emitBitfield(destination emulator.Register, f bitfield) {
	t.Emit(emulator.Operation{
		Opcode: emulator.OpRotateLeft, Destination: destination, Source: f.source,
		Scale: uint8(f.destinationOffset-f.sourceOffset) % 64, Mask: computeBitMask(f.width) << f.destinationOffset & t.getMask(),
	})
	if end := f.destinationOffset + f.width; f.isSigned && end < t.getWidth() {
		t.Emit(emulator.Operation{Opcode: emulator.OpSignExtend, Destination: destination, Source: destination, Shift: uint8(64 - end), Mask: t.getMask()})
	}
}

// shiftValue applies a shift field to a value of width bits. count is less than width.
func shiftValue(kind, value, count uint64, width int) uint64 {
	switch kind {
	case shiftLeft:
		return value << count
	case shiftRight:
		return value >> count
	case shiftRightSigned:
		return uint64(int64(extendSign(value, width)) >> count)
	}
	return value>>count | value<<(uint64(width)-count)
}

// emitShiftedOperand returns Rm, shifted as the instruction specifies.
func (t translator) emitShiftedOperand() (_ operand, ok bool) {
	source, kind, count, width := t.getSource(rm), t.getField(23, 22), int(t.getField(15, 10)), t.getWidth()
	switch {
	case count == 0 || count >= width:
		return operand{register: source}, count == 0
	case kind == shiftLeft:
		t.emitBitfield(emulator.ScratchSource, bitfield{source: source, destinationOffset: count, width: width - count})
	case kind == rotateRight:
		t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
			m.Registers[emulator.ScratchSource] = shiftValue(kind, m.Registers[source]&computeBitMask(width), uint64(count), width)
		})
	default:
		t.emitBitfield(emulator.ScratchSource, bitfield{source: source, sourceOffset: count, width: width - count, isSigned: kind == shiftRightSigned})
	}
	return operand{register: emulator.ScratchSource}, true
}

// translateRelativeAddress translates ADR and ADRP.
func (t translator) translateRelativeAddress() bool {
	const pageShift = 12
	base, offset := t.pc, t.getSignedField(23, 5)<<2|t.getField(30, 29)
	if t.hasBit(31) {
		base, offset = base>>pageShift<<pageShift, offset<<pageShift
	}
	t.emitConstant(t.getDestination(rd), base+offset)
	return true
}

func (t translator) translateAddImmediate() bool {
	t.emitAddition(t.getRegisterOrSP(rd), t.getRegisterOrSP(rn), newImmediate(t.getField(21, 10)<<(12*t.getField(22, 22))))
	return true
}

func (t translator) translateAddShifted() bool {
	second, ok := t.emitShiftedOperand()
	t.emitAddition(t.getDestination(rd), t.getSource(rn), second)
	return ok && t.getField(23, 22) != rotateRight
}

func (t translator) translateAddExtended() bool {
	option, count := extension(t.getField(15, 13)), int(t.getField(12, 10))
	t.emitBitfield(emulator.ScratchSource, bitfield{source: t.getSource(rm), destinationOffset: count, width: option.getWidth(), isSigned: option.isSigned()})
	t.emitAddition(t.getRegisterOrSP(rd), t.getRegisterOrSP(rn), operand{register: emulator.ScratchSource})
	return count <= 4
}

// emitAddition emits ADD, ADDS, SUB or SUBS.
func (t translator) emitAddition(destination, first emulator.Register, second operand) {
	isSubtraction, setsFlags, width := t.hasBit(30), t.hasBit(29), t.getWidth()
	if setsFlags && isSubtraction {
		t.emitBinary(emulator.OpCompare, first, first, second)
	} else if setsFlags {
		t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
			addWithFlags(m, m.Registers[first], m.Registers[second.register]+second.immediate, 0, width)
		})
	}
	switch {
	case setsFlags && t.getNumber(rd) == register31:
	case isSubtraction:
		t.emitBinary(emulator.OpDifference, destination, first, second)
	default:
		t.emitBinary(emulator.OpLoadAddress, destination, first, second)
	}
}

// addWithFlags sets the flags for x+y+carry, as integers of width bits.
func addWithFlags(m *emulator.Machine, x, y, carry uint64, width int) {
	shift := 64 - width
	// The low bits of the shifted x are set, so that carry propagates to the operand.
	sum, carryOut := bits.Add64(x<<shift|computeBitMask(shift), y<<shift, carry)
	m.Result, m.Carry = sum>>shift<<shift, carryOut == 0
	m.Overflow = int64((x<<shift^sum)&(y<<shift^sum)) < 0
}

// translateAddWithCarry translates ADC, ADCS, SBC and SBCS.
func (t translator) translateAddWithCarry() bool {
	inversion, setsFlags, width := -t.getField(30, 30), t.hasBit(29), t.getWidth()
	t.emitComputation(func(m *emulator.Machine, x, y uint64) uint64 {
		carry := emulator.ToBit(!m.Carry)
		if setsFlags {
			addWithFlags(m, x, y^inversion, carry, width)
		}
		return x + (y ^ inversion) + carry
	})
	return true
}

// translateConditionalCompare translates CCMN and CCMP.
func (t translator) translateConditionalCompare() bool {
	condition, ok := t.getCondition(12)
	first, second, isSubtraction, width := t.getSource(rn), operand{register: t.getSource(rm)}, t.getField(30, 30), t.getWidth()
	if t.hasBit(11) {
		second = newImmediate(t.getNumber(rm))
	}
	isNegative, isZero, hasCarry, hasOverflow := t.hasBit(3), t.hasBit(2), t.hasBit(1), t.hasBit(0)
	t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
		if m.IsTrue(condition) {
			addWithFlags(m, m.Registers[first], (m.Registers[second.register]+second.immediate)^-isSubtraction, isSubtraction, width)
		} else {
			m.Result, m.Carry, m.Overflow = emulator.ToBit(isNegative)<<63|emulator.ToBit(!isZero), !hasCarry, hasOverflow
		}
	})
	return ok && (!isNegative || !isZero) // No value of Result is both.
}

// translateConditionalSelect translates CSEL, CSINC, CSINV and CSNEG.
func (t translator) translateConditionalSelect() bool {
	condition, ok := t.getCondition(12)
	inversion, increment := -t.getField(30, 30), t.getField(10, 10)
	t.emitComputation(func(m *emulator.Machine, x, y uint64) uint64 {
		if m.IsTrue(condition) {
			return x
		}
		return y ^ inversion + increment
	})
	return ok
}

func (t translator) translateLogicalImmediate() bool {
	// The immediate is a rotated run of ones in an element that is repeated.
	imms := t.getField(15, 10)
	elementWidth := 1 << bits.Len64(t.getField(22, 22)<<6|^imms&63) / 2
	if elementWidth < 2 || elementWidth > t.getWidth() || int(imms)%elementWidth == elementWidth-1 {
		return false
	}
	element := computeBitMask(int(imms)%elementWidth + 1)
	value := bits.RotateLeft64(element*(computeBitMask(64)/computeBitMask(elementWidth)), -int(t.getField(21, 16)))
	t.emitLogical(t.getRegisterOrSP(rd), newImmediate(value))
	return true
}

func (t translator) translateLogicalRegister() bool {
	second, ok := t.emitShiftedOperand()
	if t.hasBit(21) {
		t.emitBinary(emulator.OpBitwiseXor, emulator.ScratchSource, second.register, newImmediate(computeBitMask(64)))
		second.register = emulator.ScratchSource
	}
	t.emitLogical(t.getDestination(rd), second)
	return ok
}

// emitLogical emits AND, ORR, EOR or ANDS.
func (t translator) emitLogical(destination emulator.Register, second operand) {
	opcodes := [...]emulator.Opcode{emulator.OpBitwiseAnd, emulator.OpBitwiseOr, emulator.OpBitwiseXor, emulator.OpBitwiseAnd}
	opc, first := t.getField(30, 29), t.getSource(rn)
	if opc == 3 {
		if t.emitBinary(emulator.OpTestWithCarry, first, first, second); t.getNumber(rd) == register31 {
			return
		}
	}
	t.emitBinary(opcodes[opc], destination, first, second)
}

// translateMoveWide translates MOVN, MOVZ and MOVK.
func (t translator) translateMoveWide() bool {
	opc, shift := t.getField(30, 29), 16*int(t.getField(22, 21))
	o := emulator.Operation{
		Opcode: emulator.OpMove, Destination: t.getDestination(rd), Source: emulator.ZeroRegister, Immediate: t.getField(20, 5) << shift, Mask: t.getMask(),
	}
	switch opc {
	case 0:
		o.Immediate = ^o.Immediate & o.Mask
	case 3:
		o.PreservedMask = o.Mask &^ (0xffff << shift)
	}
	t.Emit(o)
	return opc != 1 && shift < t.getWidth()
}

// translateBitfield translates SBFM, BFM and UBFM, and so the shifts by an immediate.
func (t translator) translateBitfield() bool {
	opc, immr, imms := t.getField(30, 29), int(t.getField(21, 16)), int(t.getField(15, 10))
	if opc == 3 || t.hasBit(22) != t.hasBit(31) || max(immr, imms) >= t.getWidth() {
		return false
	}
	f := bitfield{source: t.getSource(rn), sourceOffset: immr, width: imms - immr + 1, isSigned: opc == 0}
	if imms < immr {
		f.sourceOffset, f.destinationOffset, f.width = 0, t.getWidth()-immr, imms+1
	}
	if opc != 1 {
		t.emitBitfield(t.getDestination(rd), f)
		return true
	}
	t.emitBitfield(emulator.ScratchSource, f)
	mask := computeBitMask(f.width) << f.destinationOffset
	t.Emit(emulator.Operation{
		Opcode: emulator.OpMove, Destination: t.getDestination(rd), Source: emulator.ScratchSource, Mask: mask, PreservedMask: t.getMask() &^ mask,
	})
	return true
}

// translateExtract translates EXTR.
func (t translator) translateExtract() bool {
	count, width := t.getField(15, 10), uint64(t.getWidth())
	t.emitComputation(func(_ *emulator.Machine, high, low uint64) uint64 { return low>>count | high<<(width-count) })
	return t.hasBit(22) == t.hasBit(31) && count < width
}

// translateTwoSource translates the divisions, and the shifts by a register.
func (t translator) translateTwoSource() bool {
	const unsignedDivision, signedDivision, firstShift = 2, 3, 8
	opcode, width := t.getField(15, 10), t.getWidth()
	t.emitComputation(func(_ *emulator.Machine, x, y uint64) uint64 {
		switch {
		case opcode >= firstShift:
			return shiftValue(opcode-firstShift, x, y%uint64(width), width)
		case y == 0:
			return 0
		case opcode == signedDivision:
			return uint64(int64(extendSign(x, width)) / int64(extendSign(y, width)))
		}
		return x / y
	})
	return opcode == unsignedDivision || opcode == signedDivision || opcode&^3 == firstShift
}

// translateOneSource translates RBIT, REV16, REV32, REV, CLZ and CLS.
func (t translator) translateOneSource() bool {
	opcode, width := t.getField(15, 10), t.getWidth()
	functions := [...]func(x uint64) uint64{
		func(x uint64) uint64 { return bits.Reverse64(x) >> (64 - width) },
		func(x uint64) uint64 { const low = 0x00ff00ff00ff00ff; return x&low<<8 | x>>8&low },
		func(x uint64) uint64 { return bits.RotateLeft64(bits.ReverseBytes64(x), 32) },
		bits.ReverseBytes64,
		func(x uint64) uint64 { return uint64(width - bits.Len64(x)) },
		func(x uint64) uint64 { return uint64(width - 1 - bits.Len64((x^x>>1)&computeBitMask(width-1))) },
	}
	if opcode >= uint64(len(functions)) || opcode == 3 && width == 32 {
		return false
	}
	t.emitComputation(func(_ *emulator.Machine, x, _ uint64) uint64 { return functions[opcode](x) })
	return true
}

// translateMultiply translates MADD, MSUB, their long forms, SMULH and UMULH.
func (t translator) translateMultiply() bool {
	const normal, long, high = 0, 1, 2
	kind, isUnsigned, isSubtraction, addend := t.getField(22, 21), t.hasBit(23), t.hasBit(15), t.getSource(ra)
	t.emitComputation(func(m *emulator.Machine, x, y uint64) uint64 {
		switch {
		case kind == high:
			product, _ := bits.Mul64(x, y)
			if !isUnsigned {
				product -= uint64(int64(x)>>63)&y + uint64(int64(y)>>63)&x
			}
			return product
		case kind == long && isUnsigned:
			x, y = uint64(uint32(x)), uint64(uint32(y))
		case kind == long:
			x, y = extendSign(x, 32), extendSign(y, 32)
		}
		if isSubtraction {
			return m.Registers[addend] - x*y
		}
		return m.Registers[addend] + x*y
	})
	return kind == normal && !isUnsigned || t.hasBit(31) && (kind == long || kind == high && !isSubtraction && addend == emulator.ZeroRegister)
}
