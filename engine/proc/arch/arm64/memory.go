package arm64

import (
	"slices"

	"gcview/engine/proc/arch/emulator"
)

func (t translator) translateAccess() bool {
	a, ok := decodeAccess(t.instruction)
	if !ok || a.isUnpredictable() {
		return false
	}
	address := emulator.Operation{
		Base: t.getRegisterOrSP(rn), Index: selectRegister(a.index, emulator.ZeroRegister), Scale: a.shift, Displacement: a.offset,
	}
	if a.index != register31 && a.indexExtension.getWidth() == 32 {
		extend := emulator.Operation{Opcode: emulator.OpMove, Destination: emulator.ScratchSource, Source: address.Index, Mask: computeBitMask(32)}
		if a.indexExtension.isSigned() {
			extend.Opcode, extend.Shift, extend.Mask = emulator.OpSignExtend, 32, computeBitMask(64)
		}
		t.Emit(extend)
		address.Index = emulator.ScratchSource
	}
	if a.indexing == postIndexed {
		address.Displacement = 0
	}
	t.emitTransfers(a, address)
	if a.indexing != noWriteBack {
		t.emitWriteBack(newImmediate(a.offset))
	}
	return true
}

// isUnpredictable reports whether a writes one register twice, or stores the base that it
// writes back.
func (a access) isUnpredictable() bool {
	return a.isLoad && len(a.registers) == 2 && a.registers[0] == a.registers[1] ||
		a.indexing != noWriteBack && !a.isVector && a.base != register31 && slices.Contains(a.registers, a.base)
}

// emitWriteBack adds offset to the base register.
func (t translator) emitWriteBack(offset operand) {
	base := t.getRegisterOrSP(rn)
	t.Emit(emulator.Operation{
		Opcode: emulator.OpLoadAddress, Destination: base, Base: base, Index: offset.register, Displacement: offset.immediate, Mask: computeBitMask(64),
	})
}

// emitTransfers emits the loads or stores of a, from the memory operand of address.
func (t translator) emitTransfers(a access, address emulator.Operation) {
	order := slices.All(a.registers)
	if len(a.registers) == 2 && a.registers[0] == a.base { // A load of the base must be the last.
		order = slices.Backward(a.registers)
	}
	for index, number := range order {
		o := address
		o.Size, o.Displacement = uint8(a.size), o.Displacement+uint64(index*a.size)
		switch {
		case a.isVector:
			o.Opcode, o.Function = emulator.OpFunction, newVectorTransfer(number, a.size, a.isLoad)
		case a.isLoad:
			o.Opcode, o.Destination, o.Mask = emulator.OpLoad, selectRegister(number, emulator.ScratchDestination), emulator.ComputeMask(a.size)
		default:
			o.Opcode, o.Source = emulator.OpStore, selectRegister(number, emulator.ZeroRegister)
		}
		if t.Emit(o); a.signedSize != 0 {
			t.Emit(emulator.Operation{
				Opcode: emulator.OpSignExtend, Destination: o.Destination, Source: o.Destination, Shift: 64 - 8*o.Size, Mask: emulator.ComputeMask(a.signedSize),
			})
		}
	}
}

// newVectorTransfer returns the load or store of the low size bytes of vector register number.
func newVectorTransfer(number uint64, size int, isLoad bool) func(*emulator.Machine, *emulator.Operation) {
	return func(m *emulator.Machine, o *emulator.Operation) {
		vector := &m.Vectors[number]
		if isLoad {
			*vector = emulator.Vector{}
		}
		for offset := 0; offset < size; offset += 8 {
			if address := m.GetAddress(o) + uint64(offset); isLoad {
				vector[offset/8] = m.Load(address, min(size, 8))
			} else {
				m.Store(address, min(size, 8), vector[offset/8])
			}
		}
	}
}

// translateLiteralLoad translates the loads from an address relative to the program counter.
func (t translator) translateLiteralLoad() bool {
	opc := t.getField(31, 30)
	a := access{registers: []uint64{t.getNumber(rd)}, size: 4 << opc, isLoad: true, isVector: t.hasBit(26)}
	if opc == 2 && !a.isVector { // LDRSW
		a.size, a.signedSize = 4, 8
	}
	t.emitTransfers(a, emulator.Operation{Base: emulator.ZeroRegister, Index: emulator.ZeroRegister, Displacement: t.getTarget(23, 5)})
	return opc != 3
}

// emitPlainTransfer emits the load or store of Rt at the address in Rn.
func (t translator) emitPlainTransfer(isLoad bool) {
	t.emitTransfers(access{registers: []uint64{t.getNumber(rd)}, size: 1 << t.getField(31, 30), isLoad: isLoad},
		emulator.Operation{Base: t.getRegisterOrSP(rn), Index: emulator.ZeroRegister})
}

// translateExclusiveLoad translates LDXR and LDAXR.
func (t translator) translateExclusiveLoad() bool {
	t.emitPlainTransfer(true)
	return true
}

// translateExclusiveStore translates STXR and STLXR, which succeed because no other thread runs.
func (t translator) translateExclusiveStore() bool {
	t.emitPlainTransfer(false)
	t.emitConstant(t.getDestination(rm), 0)
	return true
}

// emitAtomic replaces the memory at Rn with update(its value, the register in
// operandField), and writes its old value to the register in resultField.
func (t translator) emitAtomic(operandField, resultField int, update func(m *emulator.Machine, old, operand uint64) uint64) {
	base, source, destination, size := t.getRegisterOrSP(rn), t.getSource(operandField), t.getDestination(resultField), 1<<t.getField(31, 30)
	t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
		old := m.Load(m.Registers[base], size)
		m.Store(m.Registers[base], size, update(m, old, m.Registers[source]&emulator.ComputeMask(size)))
		m.Registers[destination] = old
	})
}

func (t translator) translateCompareAndSwap() bool {
	replacement := t.getSource(rd)
	t.emitAtomic(rm, rm, func(m *emulator.Machine, old, expected uint64) uint64 {
		if old == expected {
			return m.Registers[replacement]
		}
		return old
	})
	return true
}

// atomicFunctions contains LDADD, LDCLR, LDEOR, LDSET and SWP, by their o3 and opc fields.
var atomicFunctions = map[uint64]func(_ *emulator.Machine, old, operand uint64) uint64{
	0: func(_ *emulator.Machine, old, operand uint64) uint64 { return old + operand },
	1: func(_ *emulator.Machine, old, operand uint64) uint64 { return old &^ operand },
	2: func(_ *emulator.Machine, old, operand uint64) uint64 { return old ^ operand },
	3: func(_ *emulator.Machine, old, operand uint64) uint64 { return old | operand },
	8: func(_ *emulator.Machine, _, operand uint64) uint64 { return operand },
}

func (t translator) translateAtomic() bool {
	update := atomicFunctions[t.getField(15, 12)]
	if update != nil {
		t.emitAtomic(rm, rd, update)
	}
	return update != nil
}

// emitStructureWriteBack emits the post-indexing of a structure access of size bytes. It returns
// false if the encoding is unallocated.
func (t translator) emitStructureWriteBack(size int) bool {
	switch {
	case !t.hasBit(23):
		return t.getNumber(rm) == 0
	case t.getNumber(rm) == register31:
		t.emitWriteBack(newImmediate(uint64(size)))
	default:
		t.emitWriteBack(operand{register: t.getSource(rm)})
	}
	return true
}

// structureShapes contains the number of registers of LD1 to LD4 and ST1 to ST4 by their opcode
// field, and whether the registers' elements are interleaved in memory.
var structureShapes = map[uint64]struct {
	registerCount int
	isInterleaved bool
}{
	0b0111: {1, false}, 0b1010: {2, false}, 0b0110: {3, false}, 0b0010: {4, false},
	0b1000: {2, true}, 0b0100: {3, true}, 0b0000: {4, true},
}

// translateVectorAccess translates the loads and stores of multiple structures.
func (t translator) translateVectorAccess() bool {
	shape, ok := structureShapes[t.getField(15, 12)]
	base, isLoad, size, vectorSize := t.getRegisterOrSP(rn), t.hasBit(22), 1<<t.getField(11, 10), t.getVectorSize()
	registerStride, laneStride := vectorSize, size
	if shape.isInterleaved {
		registerStride, laneStride = size, size*shape.registerCount
	}
	t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
		for index := range shape.registerCount {
			vector, result := &m.Vectors[(int(t.getNumber(rd))+index)%vectorCount], emulator.Vector{}
			for lane := range vectorSize / size {
				if address := m.Registers[base] + uint64(index*registerStride+lane*laneStride); isLoad {
					result[lane*size/8] |= m.Load(address, size) << (lane * size % 8 * 8)
				} else {
					m.Store(address, size, vector.GetLane(size, lane))
				}
			}
			if isLoad {
				*vector = result
			}
		}
	})
	return ok && (!shape.isInterleaved || size < vectorSize) && t.emitStructureWriteBack(vectorSize*shape.registerCount)
}

// translateLaneAccess translates LD1R, and LD1 and ST1 of one lane.
func (t translator) translateLaneAccess() bool {
	opcode, isLoad, base, number := t.getField(15, 13), t.hasBit(22), t.getRegisterOrSP(rn), t.getNumber(rd)
	if opcode == 0b110 {
		size := 1 << t.getField(11, 10)
		t.emitLanes(size, t.getVectorSize(), func(m *emulator.Machine, _ int) uint64 { return m.Load(m.Registers[base], size) })
		return isLoad && !t.hasBit(12) && t.emitStructureWriteBack(size)
	}
	size, offset := 1<<(opcode>>1), int(t.getField(30, 30)<<3|t.getField(12, 10))
	if size == 4 && t.hasBit(10) {
		size, offset = 8, offset-1
	}
	if isLoad {
		t.emitInsertion(size, offset/size, func(m *emulator.Machine) uint64 { return m.Load(m.Registers[base], size) })
	} else {
		t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
			m.Store(m.Registers[base], size, m.Vectors[number].GetLane(size, offset/size))
		})
	}
	return opcode%2 == 0 && offset%size == 0 && t.emitStructureWriteBack(size)
}
