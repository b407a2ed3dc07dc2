package arm64

import (
	"math/bits"

	"gcview/engine/proc/arch/emulator"
)

// A laneFunction combines two elements, which are extended to 64 bits as the U bit of the
// instruction specifies.
type laneFunction func(x, y uint64) uint64

var (
	addLanes      laneFunction = func(x, y uint64) uint64 { return x + y }
	subtractLanes laneFunction = func(x, y uint64) uint64 { return x - y }
	multiplyLanes laneFunction = func(x, y uint64) uint64 { return x * y }
	maxUnsigned   laneFunction = func(x, y uint64) uint64 { return max(x, y) }
	minUnsigned   laneFunction = func(x, y uint64) uint64 { return min(x, y) }
	maxSigned     laneFunction = func(x, y uint64) uint64 { return uint64(max(int64(x), int64(y))) }
	minSigned     laneFunction = func(x, y uint64) uint64 { return uint64(min(int64(x), int64(y))) }
)

// A vectorOpcode is the U bit and the opcode field of an instruction.
type vectorOpcode struct {
	isUnsigned bool
	opcode     uint64
}

// getVectorOpcode returns the opcode in the bits from high down to low.
func (t translator) getVectorOpcode(high, low int) vectorOpcode {
	return vectorOpcode{t.hasBit(29), t.getField(high, low)}
}

// extendLane extends an element of size bytes as the U bit specifies.
func (t translator) extendLane(value uint64, size int) uint64 {
	if t.hasBit(29) {
		return value
	}
	return extendSign(value, 8*size)
}

func (t translator) getExtendedLane(m *emulator.Machine, field, size, index int) uint64 {
	return t.extendLane(t.getLane(m, field, size, index), size)
}

// decodeShape returns the sizes in bytes of an instruction that may be scalar, in which
// case its one element has 8 bytes. ok is false for a vector of one element.
func (t translator) decodeShape(laneSize int) (vectorSize int, ok bool) {
	if t.hasBit(28) {
		return 8, t.hasBit(30) && laneSize == 8
	}
	return t.getVectorSize(), laneSize < t.getVectorSize()
}

// threeSameFunctions contains the instructions on two vectors of the same shape.
var threeSameFunctions = map[vectorOpcode]struct {
	combine                  laneFunction
	isPairwise, isNarrowOnly bool
}{
	{false, 0b00110}: {combine: func(x, y uint64) uint64 { return -emulator.ToBit(int64(x) > int64(y)) }},  // CMGT
	{true, 0b00110}:  {combine: func(x, y uint64) uint64 { return -emulator.ToBit(x > y) }},                // CMHI
	{false, 0b00111}: {combine: func(x, y uint64) uint64 { return -emulator.ToBit(int64(x) >= int64(y)) }}, // CMGE
	{true, 0b00111}:  {combine: func(x, y uint64) uint64 { return -emulator.ToBit(x >= y) }},               // CMHS
	{false, 0b10001}: {combine: func(x, y uint64) uint64 { return -emulator.ToBit(x&y != 0) }},             // CMTST
	{true, 0b10001}:  {combine: func(x, y uint64) uint64 { return -emulator.ToBit(x == y) }},               // CMEQ
	{true, 0b01000}: {combine: func(x, y uint64) uint64 { // USHL
		count := int(int8(y))
		return x << max(count, 0) >> max(-count, 0)
	}},
	{false, 0b10000}: {combine: addLanes},
	{true, 0b10000}:  {combine: subtractLanes},
	{false, 0b10011}: {combine: multiplyLanes, isNarrowOnly: true},
	{false, 0b01100}: {combine: maxSigned, isNarrowOnly: true},
	{true, 0b01100}:  {combine: maxUnsigned, isNarrowOnly: true},
	{false, 0b01101}: {combine: minSigned, isNarrowOnly: true},
	{true, 0b01101}:  {combine: minUnsigned, isNarrowOnly: true},
	{true, 0b10100}:  {combine: maxUnsigned, isPairwise: true, isNarrowOnly: true},
	{true, 0b10101}:  {combine: minUnsigned, isPairwise: true, isNarrowOnly: true},
	{false, 0b10111}: {combine: addLanes, isPairwise: true},
}

func (t translator) translateThreeSame() bool {
	if t.getField(15, 11) == 0b00011 {
		return t.translateBitwise()
	}
	f, size := threeSameFunctions[t.getVectorOpcode(15, 11)], t.getLaneSize()
	vectorSize, ok := t.decodeShape(size)
	if !ok || f.combine == nil || f.isNarrowOnly && size == 8 || f.isPairwise && t.hasBit(28) {
		return false
	}
	t.emitLanes(size, vectorSize, func(m *emulator.Machine, index int) uint64 {
		if f.isPairwise {
			return f.combine(t.getConcatenatedLane(m, size, 2*index), t.getConcatenatedLane(m, size, 2*index+1))
		}
		return f.combine(t.getExtendedLane(m, rn, size, index), t.getExtendedLane(m, rm, size, index))
	})
	return true
}

// translateBitwise translates AND, BIC, ORR, ORN, EOR, BSL, BIT and BIF.
func (t translator) translateBitwise() bool {
	kind := t.getField(29, 29)<<2 | t.getField(23, 22)
	t.emitLanes(8, t.getVectorSize(), func(m *emulator.Machine, index int) uint64 {
		old, x, y := t.getLane(m, rd, 8, index), t.getLane(m, rn, 8, index), t.getLane(m, rm, 8, index)
		return [...]uint64{x & y, x &^ y, x | y, x | ^y, x ^ y, x&old | y&^old, x&y | old&^y, old&y | x&^y}[kind]
	})
	return !t.hasBit(28)
}

// emitWidening sets each element of Vd to computeLane. Its halfIndex is the index of the
// element of half the size, narrowSize bytes, in the half that the Q bit selects.
func (t translator) emitWidening(narrowSize int, computeLane func(m *emulator.Machine, index, halfIndex int) uint64) bool {
	if narrowSize == 8 || t.hasBit(28) {
		return false
	}
	first := int(t.getField(30, 30)) * 8 / narrowSize
	t.emitLanes(2*narrowSize, 16, func(m *emulator.Machine, index int) uint64 { return computeLane(m, index, first+index) })
	return true
}

// emitNarrowing shifts the elements of Vn right by count, and writes their low narrowSize
// bytes to the half of Vd that the Q bit selects.
func (t translator) emitNarrowing(narrowSize, count int) bool {
	if narrowSize == 8 || t.hasBit(28) {
		return false
	}
	first := int(t.getField(30, 30)) * 8 / narrowSize
	t.emitLanes(narrowSize, t.getVectorSize(), func(m *emulator.Machine, index int) uint64 {
		if index < first {
			return t.getLane(m, rd, narrowSize, index)
		}
		return t.getLane(m, rn, 2*narrowSize, index-first) >> count
	})
	return true
}

// translateThreeDifferent translates the long and wide additions and subtractions, and the
// long multiplications.
func (t translator) translateThreeDifferent() bool {
	combine := map[uint64]laneFunction{0: addLanes, 1: addLanes, 2: subtractLanes, 3: subtractLanes, 12: multiplyLanes}[t.getField(15, 12)]
	size, isWide := t.getLaneSize(), t.hasBit(12)
	return combine != nil && t.emitWidening(size, func(m *emulator.Machine, index, halfIndex int) uint64 {
		x := t.getExtendedLane(m, rn, size, halfIndex)
		if isWide {
			x = t.getLane(m, rn, 2*size, index)
		}
		return combine(x, t.getExtendedLane(m, rm, size, halfIndex))
	})
}

// translateVectorShift translates SSHR, USHR, SSRA, USRA, SHL, SHRN, SSHLL and USHLL.
func (t translator) translateVectorShift() bool {
	size := 1 << bits.Len64(t.getField(22, 19)) / 2
	if size == 0 {
		return false
	}
	leftCount := int(t.getField(22, 16)) - 8*size
	rightCount, opcode := 8*size-leftCount, t.getVectorOpcode(15, 11)
	vectorSize, ok := t.decodeShape(size)
	switch opcode {
	case vectorOpcode{false, 0b10000}:
		return t.emitNarrowing(size, rightCount)
	case vectorOpcode{false, 0b10100}, vectorOpcode{true, 0b10100}:
		return t.emitWidening(size, func(m *emulator.Machine, _, halfIndex int) uint64 {
			return t.getExtendedLane(m, rn, size, halfIndex) << leftCount
		})
	case vectorOpcode{false, 0b01010}:
		t.emitLanes(size, vectorSize, func(m *emulator.Machine, index int) uint64 { return t.getLane(m, rn, size, index) << leftCount })
		return ok
	}
	t.emitLanes(size, vectorSize, func(m *emulator.Machine, index int) uint64 {
		value, addend := t.getExtendedLane(m, rn, size, index), t.getLane(m, rd, size, index)*t.getField(12, 12)
		if opcode.isUnsigned {
			return addend + value>>rightCount
		}
		return addend + uint64(int64(value)>>rightCount)
	})
	return ok && opcode.opcode&^0b00010 == 0
}

// twoRegisterFunctions contains the instructions on each signed element of one vector.
var twoRegisterFunctions = map[vectorOpcode]func(x int64) uint64{
	{false, 0b00101}: func(x int64) uint64 { return uint64(bits.OnesCount8(uint8(x))) }, // CNT
	{true, 0b00101}:  func(x int64) uint64 { return uint64(^x) },
	{false, 0b01000}: func(x int64) uint64 { return -emulator.ToBit(x > 0) },
	{true, 0b01000}:  func(x int64) uint64 { return -emulator.ToBit(x >= 0) },
	{false, 0b01001}: func(x int64) uint64 { return -emulator.ToBit(x == 0) },
	{true, 0b01001}:  func(x int64) uint64 { return -emulator.ToBit(x <= 0) },
	{false, 0b01010}: func(x int64) uint64 { return -emulator.ToBit(x < 0) },
	{true, 0b01011}:  func(x int64) uint64 { return uint64(-x) },
}

// translateTwoRegister translates twoRegisterFunctions, XTN, REV64, SADDLP and UADDLP.
func (t translator) translateTwoRegister() bool {
	opcode, size := t.getVectorOpcode(16, 12), t.getLaneSize()
	vectorSize, ok := t.decodeShape(size)
	switch compute := twoRegisterFunctions[opcode]; {
	case compute != nil:
		t.emitLanes(size, vectorSize, func(m *emulator.Machine, index int) uint64 {
			return compute(int64(extendSign(t.getLane(m, rn, size, index), 8*size)))
		})
		return ok && (opcode.opcode != 0b00101 || size == 1)
	case size == 8:
		return false
	case opcode == vectorOpcode{false, 0b10010}:
		return t.emitNarrowing(size, 0)
	case opcode == vectorOpcode{}:
		t.emitLanes(size, vectorSize, func(m *emulator.Machine, index int) uint64 { return t.getLane(m, rn, size, index^(8/size-1)) })
	case opcode.opcode == 0b00010:
		t.emitLanes(2*size, vectorSize, func(m *emulator.Machine, index int) uint64 {
			return t.getExtendedLane(m, rn, size, 2*index) + t.getExtendedLane(m, rn, size, 2*index+1)
		})
	default:
		return false
	}
	return ok
}

// reductions contains ADDLV, MAXV, MINV, and ADDV, which is ADDP if it is scalar.
var reductions = map[vectorOpcode]laneFunction{
	{false, 0b00011}: addLanes, {true, 0b00011}: addLanes, {false, 0b11011}: addLanes,
	{false, 0b01010}: maxSigned, {true, 0b01010}: maxUnsigned, {false, 0b11010}: minSigned, {true, 0b11010}: minUnsigned,
}

func (t translator) translateAcrossLanes() bool {
	opcode, size := t.getVectorOpcode(16, 12), t.getLaneSize()
	combine, count, resultSize := reductions[opcode], t.getVectorSize()/size, size
	if opcode.opcode == 0b00011 {
		resultSize *= 2
	}
	if isScalar := t.hasBit(28); combine == nil || isScalar && t.instruction&^0x3ff != 0x5ef1b800 || !isScalar && count < 4 {
		return false
	}
	t.emitLanes(resultSize, resultSize, func(m *emulator.Machine, _ int) uint64 {
		result := t.getExtendedLane(m, rn, size, 0)
		for index := 1; index < count; index++ {
			result = combine(result, t.getExtendedLane(m, rn, size, index))
		}
		return result
	})
	return true
}
