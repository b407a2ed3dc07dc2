package arm64

import (
	"math/bits"

	"gcview/engine/proc/arch/emulator"
)

// vectorCount is the number of vector registers.
const vectorCount = 32

// getVectorSize returns the size in bytes that the Q bit selects.
func (t translator) getVectorSize() int { return 8 << t.getField(30, 30) }

// getLaneSize returns the size in bytes that the size field selects.
func (t translator) getLaneSize() int { return 1 << t.getField(23, 22) }

// getLane returns element index, of size bytes, of the vector register in field.
func (t translator) getLane(m *emulator.Machine, field, size, index int) uint64 {
	return m.Vectors[t.getNumber(field)].GetLane(size, index)
}

// getConcatenatedLane is like getLane, for the concatenation of Vn and Vm.
func (t translator) getConcatenatedLane(m *emulator.Machine, size, index int) uint64 {
	if count := t.getVectorSize() / size; index >= count {
		return t.getLane(m, rm, size, index-count)
	}
	return t.getLane(m, rn, size, index)
}

// emitLanes sets each element of laneSize bytes in the low vectorSize bytes of Vd to
// computeLane, and clears the rest.
func (t translator) emitLanes(laneSize, vectorSize int, computeLane func(m *emulator.Machine, index int) uint64) {
	t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
		m.Vectors[t.getNumber(rd)] = emulator.BuildVector(laneSize, func(index int) uint64 {
			if index*laneSize >= vectorSize {
				return 0
			}
			return computeLane(m, index)
		})
	})
}

// emitInsertion sets one element of Vd, and preserves the others.
func (t translator) emitInsertion(laneSize, laneIndex int, computeLane func(m *emulator.Machine) uint64) {
	t.emitLanes(laneSize, 16, func(m *emulator.Machine, index int) uint64 {
		if index == laneIndex {
			return computeLane(m)
		}
		return t.getLane(m, rd, laneSize, index)
	})
}

// translateGeneralMove translates FMOV between a general-purpose and a vector register.
func (t translator) translateGeneralMove() bool {
	size, index, source := t.getWidth()/8, int(t.getField(19, 19)), t.getSource(rn)
	switch {
	case !t.hasBit(16):
		t.emitComputation(func(m *emulator.Machine, _, _ uint64) uint64 { return t.getLane(m, rn, size, index) })
	case index == 1:
		t.emitInsertion(size, index, func(m *emulator.Machine) uint64 { return m.Registers[source] })
	default:
		t.emitLanes(size, size, func(m *emulator.Machine, _ int) uint64 { return m.Registers[source] })
	}
	ftype := int(t.getField(23, 22))
	return size == 4 && ftype == 0 && index == 0 || size == 8 && ftype == 1+index
}

// translateScalarMove translates FMOV between vector registers.
func (t translator) translateScalarMove() bool {
	size := 4 << t.getField(22, 22)
	t.emitLanes(size, size, func(m *emulator.Machine, _ int) uint64 { return t.getLane(m, rn, size, 0) })
	return true
}

// decodeElement decodes the imm5 field. size exceeds 8 if it is unallocated.
func (t translator) decodeElement() (size, index int) {
	imm5 := t.getField(20, 16)
	shift := bits.TrailingZeros64(imm5 | 16)
	return 1 << shift, int(imm5 >> (shift + 1))
}

// translateScalarCopy translates DUP of an element to a scalar.
func (t translator) translateScalarCopy() bool {
	size, index := t.decodeElement()
	if size <= 8 {
		t.emitLanes(size, size, func(m *emulator.Machine, _ int) uint64 { return t.getLane(m, rn, size, index) })
	}
	return size <= 8
}

// translateCopy translates DUP, INS, SMOV and UMOV.
func (t translator) translateCopy() bool {
	size, index := t.decodeElement()
	imm4, isWide, source, destination := int(t.getField(14, 11)), t.hasBit(30), t.getSource(rn), t.getDestination(rd)
	switch {
	case size > 8 || !isWide && size == 8:
		return false
	case t.hasBit(29):
		t.emitInsertion(size, index, func(m *emulator.Machine) uint64 { return t.getLane(m, rn, size, imm4/size) })
		return isWide
	case imm4 == 0b0000:
		t.emitLanes(size, t.getVectorSize(), func(m *emulator.Machine, _ int) uint64 { return t.getLane(m, rn, size, index) })
	case imm4 == 0b0001:
		t.emitLanes(size, t.getVectorSize(), func(m *emulator.Machine, _ int) uint64 { return m.Registers[source] })
	case imm4 == 0b0011 && isWide:
		t.emitInsertion(size, index, func(m *emulator.Machine) uint64 { return m.Registers[source] })
	case imm4 == 0b0101 && 2*size < t.getVectorSize():
		t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
			m.Registers[destination] = extendSign(t.getLane(m, rn, size, index), 8*size) & emulator.ComputeMask(t.getVectorSize()/2)
		})
	case imm4 == 0b0111 && isWide == (size == 8):
		t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
			m.Registers[destination] = t.getLane(m, rn, size, index)
		})
	default:
		return false
	}
	return true
}

// translateVectorImmediate translates MOVI, MVNI, and ORR and BIC with an immediate.
func (t translator) translateVectorImmediate() bool {
	cmode, isInverted, imm8 := t.getField(15, 12), t.hasBit(29), t.getField(18, 16)<<5|t.getField(9, 5)
	size, value := 4, imm8<<(cmode>>1*8)
	switch {
	case cmode == 0b1111:
		return false
	case cmode == 0b1110 && isInverted:
		size, value, isInverted = 8, emulator.BuildVector(1, func(index int) uint64 { return -(imm8 >> index & 1) })[0], false
	case cmode == 0b1110:
		size, value = 1, imm8
	case cmode >= 0b1100:
		shift := 8 << (cmode & 1)
		value = imm8<<shift | computeBitMask(shift)
	case cmode >= 0b1000:
		size, value = 2, imm8<<(cmode>>1&1*8)
	}
	isUpdate := cmode < 0b1100 && cmode&1 != 0
	t.emitLanes(size, t.getVectorSize(), func(m *emulator.Machine, index int) uint64 {
		switch {
		case isUpdate && isInverted:
			return t.getLane(m, rd, size, index) &^ value
		case isUpdate:
			return t.getLane(m, rd, size, index) | value
		}
		return value ^ -emulator.ToBit(isInverted)
	})
	return true
}

// translatePermute translates UZP, TRN and ZIP.
func (t translator) translatePermute() bool {
	const unzip, transpose = 1, 2
	kind, part, size := t.getField(13, 12), int(t.getField(14, 14)), t.getLaneSize()
	count := t.getVectorSize() / size
	if kind == 0 || count == 1 {
		return false
	}
	t.emitLanes(size, t.getVectorSize(), func(m *emulator.Machine, index int) uint64 {
		switch kind {
		case unzip:
			return t.getConcatenatedLane(m, size, 2*index+part)
		case transpose:
			return t.getConcatenatedLane(m, size, index%2*count+index&^1+part)
		}
		return t.getConcatenatedLane(m, size, index%2*count+part*count/2+index/2)
	})
	return true
}

// translateVectorExtract translates EXT.
func (t translator) translateVectorExtract() bool {
	offset := int(t.getField(14, 11))
	t.emitLanes(1, t.getVectorSize(), func(m *emulator.Machine, index int) uint64 { return t.getConcatenatedLane(m, 1, offset+index) })
	return offset < t.getVectorSize()
}

// translateTableLookup translates TBL.
func (t translator) translateTableLookup() bool {
	t.emitLanes(1, t.getVectorSize(), func(m *emulator.Machine, index int) uint64 {
		offset := t.getLane(m, rm, 1, index)
		if offset/16 > t.getField(14, 13) {
			return 0
		}
		return m.Vectors[(t.getNumber(rn)+offset/16)%vectorCount].GetLane(1, int(offset%16))
	})
	return true
}
