package emulator

import (
	"encoding/binary"
	"math/bits"
)

// execute runs blocks from b until the outermost function returns, the call fails,
// or about limit operations have run. It returns the block to run next.
func (m *Machine) execute(b *block, limit int) *block {
	for limit > 0 && m.err == nil && b.address != returnSentinel {
		limit -= len(b.operations) + 1
		for i := range b.operations {
			o := &b.operations[i]
			destination, source := &m.Registers[o.Destination&registerMask], m.Registers[o.Source&registerMask]+o.Immediate
			shift := o.Shift & 63
			switch o.Opcode {
			case OpMove:
				o.Assign(destination, source)
			case OpLoad:
				if word := m.findCachedWord(m.GetAddress(o)); word != nil {
					o.Assign(destination, binary.LittleEndian.Uint64(word[:]))
				} else {
					o.Assign(destination, m.loadUncachedValue(m.GetAddress(o), o.Size))
				}
			case OpLoadAddress:
				o.Assign(destination, m.GetAddress(o))
			case OpStore:
				m.store(m.GetAddress(o), o.Size, source)
			case OpPush:
				m.push(source)
			case OpPop:
				*destination = m.pop()
			case OpAdd:
				x, y := *destination<<shift, source<<shift
				m.Result = x + y
				m.Carry, m.Overflow = m.Result < x, int64((x^m.Result)&(y^m.Result)) < 0
				o.Assign(destination, m.Result>>shift)
			case OpSubtract:
				m.Compare(*destination<<shift, source<<shift)
				o.Assign(destination, m.Result>>shift)
			case OpCompare:
				m.Compare(*destination<<shift, source<<shift)
			case OpAnd:
				o.Assign(destination, m.SetLogicFlags(*destination&source, shift))
			case OpTest:
				m.SetLogicFlags(*destination&source, shift)
			case OpOr:
				o.Assign(destination, m.SetLogicFlags(*destination|source, shift))
			case OpXor:
				o.Assign(destination, m.SetLogicFlags(*destination^source, shift))
			case OpShiftLeft:
				o.Assign(destination, m.shiftLeft(*destination, o.GetShiftCount(source), shift))
			case OpShiftRight:
				o.Assign(destination, m.shiftRight(*destination&o.Mask, o.GetShiftCount(source), shift))
			case OpSignExtend:
				o.Assign(destination, SignExtend(source, shift))
			case OpConditionalMove:
				if !m.IsTrue(Condition(o.Scale)) {
					source = *destination
				}
				o.Assign(destination, source)
			case OpDifference:
				*destination = (m.Registers[o.Base&registerMask] - source) & o.Mask
			case OpBitwiseAnd:
				*destination = m.Registers[o.Base&registerMask] & source & o.Mask
			case OpBitwiseOr:
				*destination = (m.Registers[o.Base&registerMask] | source) & o.Mask
			case OpBitwiseXor:
				*destination = (m.Registers[o.Base&registerMask] ^ source) & o.Mask
			case OpRotateLeft:
				*destination = bits.RotateLeft64(source, int(o.Scale)) & o.Mask
			case OpTestWithCarry:
				m.Result, m.Carry, m.Overflow = *destination&source<<shift, true, false
			case OpFunction:
				o.Function(m, o)
			}
		}

		successor := 0
		switch b.exitKind {
		case exitReturn:
			b = m.findBlock(m.pop())
			continue
		case exitIndirect:
			b = m.findBlock(m.Registers[b.register&registerMask])
			continue
		case exitBranchIfEqual:
			successor = int(ToBit(m.Result != 0) ^ uint64(b.condition&1))
		case exitBranchIfClear:
			successor = int(ToBit(m.Registers[b.register&registerMask]&b.mask != 0))
		case exitBranch:
			successor = int(ToBit(!m.IsTrue(b.condition)))
		}
		if b.successors[successor] == nil {
			b.successors[successor] = m.findBlock(b.targets[successor])
		}
		b = b.successors[successor]
	}
	return b
}

// findCachedWord returns the 8 bytes at address if they are within one page that is
// in the TLB, or nil.
func (m *Machine) findCachedWord(address uint64) *[8]byte {
	entry, offset := &m.tlb[address/pageSize%uint64(len(m.tlb))], address%pageSize
	if entry.pageNumber != address/pageSize || entry.data == nil || offset > pageSize-8 {
		return nil
	}
	return (*[8]byte)(entry.data[offset:])
}

// Assign writes value to destination under the masks of o.
func (o *Operation) Assign(destination *uint64, value uint64) {
	*destination = *destination&o.PreservedMask | value&o.Mask
}

// GetShiftCount masks count to 6 bits for 64-bit operands, and otherwise to 5.
func (o *Operation) GetShiftCount(count uint64) uint64 { return count & (31 | uint64(o.Size&8)<<2) }

// SignExtend extends the sign of the low 64-shift bits of value.
func SignExtend(value uint64, shift uint8) uint64 { return uint64(int64(value<<shift) >> shift) }

// ToBit returns 1 if value is true, and otherwise 0.
func ToBit(value bool) uint64 {
	if value {
		return 1
	}
	return 0
}

// GetAddress returns the address of the memory operand of o.
func (m *Machine) GetAddress(o *Operation) uint64 {
	return m.Registers[o.Base&registerMask] + m.Registers[o.Index&registerMask]<<(o.Scale&63) + o.Displacement
}

// Compare sets the flags for x-y. The operands are in the most significant bits.
func (m *Machine) Compare(x, y uint64) {
	m.Result = x - y
	m.Carry, m.Overflow = x < y, int64((x^y)&(x^m.Result)) < 0
}

// SetLogicFlags sets the flags for the low 64-shift bits of value, and returns value.
func (m *Machine) SetLogicFlags(value uint64, shift uint8) uint64 {
	m.Result, m.Carry, m.Overflow = value<<shift, false, false
	return value
}

func (m *Machine) shiftLeft(value, count uint64, shift uint8) uint64 {
	if count != 0 {
		m.Result, m.Carry = value<<shift<<count, int64(value<<shift<<(count-1)) < 0
		m.Overflow = m.Carry != (int64(m.Result) < 0)
	}
	return value << count
}

func (m *Machine) shiftRight(value, count uint64, shift uint8) uint64 {
	if count != 0 {
		m.Result, m.Carry, m.Overflow = value>>count<<shift, value>>(count-1)&1 != 0, int64(value<<shift) < 0
	}
	return value >> count
}

// IsTrue reports whether the flags satisfy c.
func (m *Machine) IsTrue(c Condition) bool {
	var value bool
	switch c &^ 1 {
	case ConditionEqual:
		value = m.Result == 0
	case ConditionBelow:
		value = m.Carry
	case ConditionBelowOrEqual:
		value = m.Carry || m.Result == 0
	case ConditionSign:
		value = int64(m.Result) < 0
	case ConditionLess:
		value = int64(m.Result) < 0 != m.Overflow
	case ConditionLessOrEqual:
		value = m.Result == 0 || int64(m.Result) < 0 != m.Overflow
	case ConditionOverflow:
		value = m.Overflow
	}
	return value != (c&1 != 0)
}
