package arm64

import (
	"errors"
	"fmt"

	"gcview/engine/proc"
)

// pcIndex is the index of the program counter in a perf sample, after x0 to x30 and sp.
const pcIndex = 32

// ErrUnsupportedStore indicates a write whose value cannot be computed from the
// registers.
var ErrUnsupportedStore = errors.New("not a store of general-purpose registers")

// A Store is an instruction that writes general-purpose registers to memory. It is
// replayed with the registers sampled before it.
type Store struct{ access }

// DecodeStore returns the instruction that triggered a watchpoint on watched, given the
// sampled registers: x0 to x30, sp and pc.
func DecodeStore(memory proc.Memory, registers []uint64, watched proc.Range) (Store, error) {
	pc := proc.Address(registers[pcIndex])
	i, err := readInstruction(memory, pc)
	if err != nil {
		return Store{}, err
	}
	if a, ok := decodeAccess(i); ok && !a.isLoad && !a.isVector {
		store := Store{a}
		if address := store.computeAddress(registers); address < watched.End && address.Add(a.size*len(a.registers)) > watched.Start {
			return store, nil
		}
	}
	return Store{}, fmt.Errorf("the instruction %q at %v is %w", i, pc, ErrUnsupportedStore)
}

// getOperand returns the value of the register number in an operand other than a base.
func getOperand(registers []uint64, number uint64) uint64 {
	if number == register31 {
		return 0
	}
	return registers[number]
}

func (s Store) computeAddress(registers []uint64) proc.Address {
	address := registers[s.base] + s.indexExtension.apply(getOperand(registers, s.index))<<s.shift
	if s.indexing != postIndexed {
		address += s.offset
	}
	return proc.Address(address)
}

// Replay executes s on shadow, a copy of the memory at shadowStart. It skips the
// bytes outside shadow.
func (s Store) Replay(registers []uint64, shadow []byte, shadowStart proc.Address) {
	address := s.computeAddress(registers)
	for i := range s.size * len(s.registers) {
		if index := uint64(address.Add(i) - shadowStart); index < uint64(len(shadow)) {
			shadow[index] = byte(getOperand(registers, s.registers[i/s.size]) >> (i % s.size * 8))
		}
	}
}
