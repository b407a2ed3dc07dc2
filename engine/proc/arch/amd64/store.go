package amd64

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

// SampledRegisters contains rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, rip and r8 to
// r15, which is the order of a perf sample.
type SampledRegisters []uint64

// sampleIndexes maps a register's number to its index in SampledRegisters.
var sampleIndexes = [...]int{0, 2, 3, 1, 7, 6, 4, 5, 9, 10, 11, 12, 13, 14, 15, 16}

// GetPC returns rip. In the sample of a watchpoint, it is the end of the store.
func (r SampledRegisters) GetPC() proc.Address { return proc.Address(r[8]) }

// getValue returns a value whose low bytes are those of operand, a general-purpose
// register or 0.
func (r SampledRegisters) getValue(operand x86asm.Reg) uint64 {
	fullRegister, _ := locateRegister(operand)
	switch {
	case fullRegister == emulator.ZeroRegister:
		return 0
	case isHighByte(operand):
		return r[sampleIndexes[fullRegister]] >> 8
	}
	return r[sampleIndexes[fullRegister]]
}

// ErrUnsupportedStore indicates a write whose value cannot be computed from the
// registers.
var ErrUnsupportedStore = errors.New("not a mov, and, or or xor of a general-purpose emulator.Register or an immediate")

// A Store is an instruction that writes to memory and changes no general-purpose
// register, so that it can be replayed with the registers sampled after it.
type Store struct{ instruction Instruction }

// storeContextSize is the number of bytes that are decoded before the end of a store.
const storeContextSize = 96

// DecodeStore returns the instruction that triggered a watchpoint on watched, given
// the sampled registers.
//
// Instructions cannot be decoded backwards: the last byte of the previous one may
// also be a valid prefix that selects another register. However, decoding from a
// wrong offset reaches the true instruction boundaries within a few instructions. So
// this decodes from every offset, and selects the store that most offsets lead to.
func DecodeStore(memory proc.Memory, registers SampledRegisters, watched proc.Range) (Store, error) {
	end := registers.GetPC()
	start := end.Add(-storeContextSize)
	code, err := proc.ReadStruct(memory, start, storeContextSize)
	if err != nil {
		return Store{}, err
	}
	// pathCounts[offset] is the number of earlier offsets that lead to offset.
	var pathCounts [storeContextSize + 1]int
	best, bestCount := Store{}, 0
	for offset := range storeContextSize {
		instruction, err := decodeBytes(code[offset:], start.Add(offset))
		if err != nil || instruction.Op == 0 { // Op is 0 for the prefix of a truncated instruction.
			continue
		}
		count, next := pathCounts[offset]+1, offset+instruction.Len
		pathCounts[next] += count
		if next == storeContextSize && count > bestCount && writesToRange(instruction, registers, watched) {
			best, bestCount = Store{instruction}, count
		}
	}
	if bestCount == 0 || !best.isSupported() {
		return Store{}, fmt.Errorf("the instruction before %v is %w", end, ErrUnsupportedStore)
	}
	return best, nil
}

func writesToRange(instruction Instruction, registers SampledRegisters, watched proc.Range) bool {
	if _, ok := instruction.Args[0].(x86asm.Mem); !ok {
		return false
	}
	address := Store{instruction}.computeAddress(registers)
	return address < watched.End && address.Add(instruction.MemBytes) > watched.Start
}

func (s Store) isSupported() bool {
	if source, ok := s.instruction.Args[1].(x86asm.Reg); ok {
		if _, size := locateRegister(source); size == 0 {
			return false
		}
	}
	return slices.Contains([]x86asm.Op{x86asm.MOV, x86asm.AND, x86asm.OR, x86asm.XOR}, s.instruction.Op)
}

func (s Store) computeAddress(registers SampledRegisters) proc.Address {
	destination, _ := s.instruction.Args[0].(x86asm.Mem)
	if destination.Base == x86asm.RIP {
		return s.instruction.Global
	}
	address := registers.getValue(destination.Base) + registers.getValue(destination.Index)*uint64(destination.Scale)
	return proc.Address(address).Add(getDisplacement(destination))
}

// Replay executes s on shadow, a copy of the memory at shadowStart. It skips the
// bytes outside shadow.
func (s Store) Replay(sample []uint64, shadow []byte, shadowStart proc.Address) {
	registers := SampledRegisters(sample)
	var value uint64
	switch source := s.instruction.Args[1].(type) {
	case x86asm.Imm:
		value = uint64(source)
	case x86asm.Reg:
		value = registers.getValue(source)
	}
	address := s.computeAddress(registers)
	for i := range s.instruction.MemBytes {
		index, operand := uint64(address.Add(i)-shadowStart), byte(value>>(8*i))
		if index >= uint64(len(shadow)) {
			continue
		}
		switch s.instruction.Op {
		case x86asm.AND:
			shadow[index] &= operand
		case x86asm.OR:
			shadow[index] |= operand
		case x86asm.XOR:
			shadow[index] ^= operand
		default:
			shadow[index] = operand
		}
	}
}
