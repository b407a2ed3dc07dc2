package amd64

import (
	"errors"
	"math/bits"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"gcview/engine/proc/arch/emulator"
)

var errDivision = errors.New("division overflow")

// binaryFunctions implements the less frequent instructions of the form "x = f(x,
// y)". For an instruction with one operand, y is 0.
var binaryFunctions = map[x86asm.Op]func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64{
	x86asm.NOT: func(_ *emulator.Machine, _ *emulator.Operation, x, _ uint64) uint64 { return ^x },
	x86asm.NEG: func(m *emulator.Machine, o *emulator.Operation, x, _ uint64) uint64 {
		m.Compare(0, x<<o.Shift)
		return -x
	},
	x86asm.INC: func(m *emulator.Machine, o *emulator.Operation, x, _ uint64) uint64 {
		m.Result = (x + 1) << o.Shift
		m.Overflow = m.Result == 1<<63
		return x + 1
	},
	x86asm.DEC: func(m *emulator.Machine, o *emulator.Operation, x, _ uint64) uint64 {
		m.Result, m.Overflow = (x-1)<<o.Shift, x<<o.Shift == 1<<63
		return x - 1
	},
	x86asm.ADC: func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 {
		// The low bits of the shifted x are set, so that a carry into bit 0 propagates to
		// the operand.
		sum, carry := bits.Add64(x<<o.Shift|(1<<o.Shift-1), y<<o.Shift, emulator.ToBit(m.Carry))
		sum >>= o.Shift
		m.Result, m.Carry, m.Overflow = sum<<o.Shift, carry != 0, int64((x^sum)&(y^sum)<<o.Shift) < 0
		return sum
	},
	x86asm.SBB: func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 {
		difference, borrow := bits.Sub64(x, y, emulator.ToBit(m.Carry))
		m.Result, m.Carry, m.Overflow = difference<<o.Shift, borrow != 0, int64((x^y)&(x^difference)<<o.Shift) < 0
		return difference
	},
	x86asm.SAR: func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 {
		count, signed := o.GetShiftCount(y), int64(emulator.SignExtend(x, o.Shift))
		if count != 0 {
			m.Result, m.Carry, m.Overflow = uint64(signed>>count)<<o.Shift, signed>>(count-1)&1 != 0, false
		}
		return uint64(signed >> count)
	},
	x86asm.ROL: func(_ *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 { return rotateLeft(x, y, o) },
	x86asm.ROR: func(_ *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 { return rotateLeft(x, -y, o) },
	x86asm.BSWAP: func(_ *emulator.Machine, o *emulator.Operation, x, _ uint64) uint64 {
		return bits.ReverseBytes64(x) >> o.Shift
	},
	x86asm.BSF: func(m *emulator.Machine, _ *emulator.Operation, x, y uint64) uint64 {
		return scanBits(m, x, y, bits.TrailingZeros64(y))
	},
	x86asm.BSR: func(m *emulator.Machine, _ *emulator.Operation, x, y uint64) uint64 {
		return scanBits(m, x, y, bits.Len64(y)-1)
	},
	x86asm.TZCNT: func(m *emulator.Machine, o *emulator.Operation, _, y uint64) uint64 {
		m.Result, m.Carry = uint64(min(bits.TrailingZeros64(y), 8*int(o.Size))), y == 0
		return m.Result
	},
	x86asm.LZCNT: func(m *emulator.Machine, o *emulator.Operation, _, y uint64) uint64 {
		m.Result, m.Carry = uint64(bits.LeadingZeros64(y)-int(o.Shift)), y == 0
		return m.Result
	},
	x86asm.POPCNT: func(m *emulator.Machine, _ *emulator.Operation, _, y uint64) uint64 {
		return m.SetLogicFlags(uint64(bits.OnesCount64(y)), 0)
	},
	x86asm.BTS: func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 { return x | testBit(m, o, x, y) },
	x86asm.BTR: func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 { return x &^ testBit(m, o, x, y) },
	x86asm.BTC: func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 { return x ^ testBit(m, o, x, y) },
}

// translateInteger translates the less frequent integer instructions, and reports
// whether t.Op is one of them.
func (t *translator) translateInteger() bool {
	if slices.Contains([]x86asm.Op{x86asm.BT, x86asm.BTS, x86asm.BTR, x86asm.BTC}, t.Op) {
		// A bit offset in a register can address memory outside the operand.
		if _, isImmediate := t.Args[1].(x86asm.Imm); t.MemBytes != 0 && !isImmediate {
			return false
		}
	}
	if function := binaryFunctions[t.Op]; function != nil {
		t.emitBinary(t.Args[1], function)
		return true
	}
	switch t.Op {
	case x86asm.BT:
		t.emitReadOnly(t.Args[1], func(m *emulator.Machine, o *emulator.Operation, x, y uint64) { testBit(m, o, x, y) })
	case x86asm.CDQ:
		t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
			m.Registers[rdx] = uint64(uint32(int32(m.Registers[rax]) >> 31))
		})
	case x86asm.CQO:
		t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
			m.Registers[rdx] = uint64(int64(m.Registers[rax]) >> 63)
		})
	case x86asm.MUL, x86asm.IMUL, x86asm.DIV, x86asm.IDIV:
		t.translateMultiplyOrDivide()
	case x86asm.XCHG, x86asm.XADD, x86asm.CMPXCHG:
		t.translateExchange()
	case x86asm.STOSB, x86asm.MOVSB:
		t.translateString(1)
	case x86asm.STOSD, x86asm.MOVSD:
		t.translateString(4)
	case x86asm.STOSQ, x86asm.MOVSQ:
		t.translateString(8)
	default:
		return false
	}
	return true
}

func rotateLeft(x, count uint64, o *emulator.Operation) uint64 {
	width := 8 * uint64(o.Size)
	return x<<(count%width) | x>>(width-count%width)
}

// scanBits returns index, or the unchanged destination x if y is 0.
func scanBits(m *emulator.Machine, x, y uint64, index int) uint64 {
	if m.Result = y; y == 0 {
		return x
	}
	return uint64(index)
}

// testBit copies bit index of x to the carry flag, and returns the mask of that
// bit.
func testBit(m *emulator.Machine, o *emulator.Operation, x, index uint64) uint64 {
	bit := uint64(1) << (index % (8 * uint64(o.Size)))
	m.Carry = x&bit != 0
	return bit
}

// multiply returns both halves of the product of two operands of o's size.
func multiply(m *emulator.Machine, o *emulator.Operation, x, y uint64, isSigned bool) (high, low uint64) {
	if isSigned {
		x, y = emulator.SignExtend(x, o.Shift), emulator.SignExtend(y, o.Shift)
	}
	high, low = bits.Mul64(x, y)
	var extension uint64
	if isSigned {
		high -= uint64(int64(x)>>63)&y + uint64(int64(y)>>63)&x
		extension = uint64(int64(low<<o.Shift) >> 63)
	}
	if o.Size < 8 {
		high = low >> (8 * o.Size)
	}
	m.Carry = (high^extension)&o.Mask != 0
	m.Overflow = m.Carry
	return high, low
}

func (t *translator) translateMultiplyOrDivide() {
	isSigned := t.Op == x86asm.IMUL || t.Op == x86asm.IDIV
	if t.Args[1] != nil {
		factor, hasFactor := t.Args[2].(x86asm.Imm)
		t.emitBinary(t.Args[1], func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 {
			if hasFactor {
				x = uint64(factor)
			}
			_, low := multiply(m, o, x, y, true)
			return low
		})
		return
	}
	t.isUnsupported = t.isUnsupported || t.getSize(t.Args[0]) == 1 // The result would be in AX.
	isDivision := t.Op == x86asm.DIV || t.Op == x86asm.IDIV
	t.emitReadOnly(nil, func(m *emulator.Machine, o *emulator.Operation, operand, _ uint64) {
		high, low := m.Registers[rdx]&o.Mask, m.Registers[rax]&o.Mask
		if isDivision {
			low, high = divide(m, o, high, low, operand, isSigned)
		} else {
			high, low = multiply(m, o, low, operand, isSigned)
		}
		o.Assign(&m.Registers[rdx], high)
		o.Assign(&m.Registers[rax], low)
	})
}

// divide fails for a signed dividend that is wider than the divisor, which
// compilers do not generate.
func divide(m *emulator.Machine, o *emulator.Operation, high, low, divisor uint64, isSigned bool) (quotient, remainder uint64) {
	x, y := int64(emulator.SignExtend(low, o.Shift)), int64(emulator.SignExtend(divisor, o.Shift))
	switch {
	case divisor == 0, isSigned && high != uint64(x>>63)&o.Mask, !isSigned && high >= divisor:
		m.Fail(errDivision)
		return 0, 0
	case isSigned:
		return uint64(x / y), uint64(x % y)
	case o.Size < 8:
		high, low = 0, high<<(8*o.Size)|low
	}
	return bits.Div64(high, low, divisor)
}

func (t *translator) translateExchange() {
	op := t.Op
	if _, ok := t.Args[0].(x86asm.Mem); !ok && t.MemBytes != 0 {
		t.Args[0], t.Args[1] = t.Args[1], t.Args[0]
	}
	t.isUnsupported = t.isUnsupported || isHighByte(t.Args[1])
	t.emitBinary(t.Args[1], func(m *emulator.Machine, o *emulator.Operation, x, y uint64) uint64 {
		if op == x86asm.CMPXCHG {
			if m.Compare(m.Registers[rax]<<o.Shift, x<<o.Shift); m.Result == 0 {
				return y
			}
			o.Assign(&m.Registers[rax], x)
			return x
		}
		if o.Assign(&m.Registers[o.Source], x); op == x86asm.XADD {
			return m.SetLogicFlags(x+y, o.Shift)
		}
		return y
	})
}

// translateString translates STOS and MOVS with elements of size bytes. The
// direction flag is clear, as the ABI requires.
func (t *translator) translateString(size int) {
	isRepeated := slices.ContainsFunc(t.Prefix[:], func(p x86asm.Prefix) bool { return p&0xff == x86asm.PrefixREP })
	_, isCopy := t.Args[1].(x86asm.Mem)
	t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
		count := uint64(1)
		if isRepeated {
			count, m.Registers[rcx] = m.Registers[rcx], 0
		}
		for ; count > 0 && !m.HasFailed(); count-- {
			value := m.Registers[rax]
			if isCopy {
				value = m.Load(m.Registers[rsi], size)
				m.Registers[rsi] += uint64(size)
			}
			m.Store(m.Registers[rdi], size, value)
			m.Registers[rdi] += uint64(size)
		}
	})
}
