package arm64

import (
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

var caseCount = flag.Int("instructions", 100, "the number of random instructions of each encoding")

// The offsets in the state of one case, which has x0 to x30 at offset 0.
const (
	flagsOffset   = 256
	vectorsOffset = 512
	scratchOffset = 1024
	// baseOffset is the value of a base register, in the middle of the scratch memory.
	baseOffset = scratchOffset + 1024
	stateSize  = baseOffset + 2048
	// entryRegister contains the address of the case's instruction.
	entryRegister = 17
)

// encodeTransfer returns LDR or STR of a register at base + offset.
func encodeTransfer(opcode instruction, number, base, offset, size int) instruction {
	return opcode | instruction(offset/size<<10|base<<5|number)
}

// buildHarness returns a function of the state's address that loads the registers and jumps
// to entryRegister, and the code that stores them and returns.
func buildHarness() (prologue, epilogue []instruction) {
	const load, store, loadVector, storeVector = 0xf9400000, 0xf9000000, 0x3dc00000, 0x3d800000
	const stateSlot, resultSlot = 32, 40
	preserved := []int{18, 28, 29, 30, 0}
	prologue = append(prologue, 0xd10183ff) // sub sp, sp, #96
	for index, number := range preserved {
		prologue = append(prologue, encodeTransfer(store, number, register31, 8*index, 8))
	}
	epilogue = append(epilogue, encodeTransfer(store, 0, register31, resultSlot, 8), encodeTransfer(load, 0, register31, stateSlot, 8))
	for number := range vectorCount {
		prologue = append(prologue, encodeTransfer(loadVector, number, 0, vectorsOffset+16*number, 16))
		epilogue = append(epilogue, encodeTransfer(storeVector, number, 0, vectorsOffset+16*number, 16))
	}
	for number := 1; number < register31; number++ {
		prologue = append(prologue, encodeTransfer(load, number, 0, 8*number, 8))
		epilogue = append(epilogue, encodeTransfer(store, number, 0, 8*number, 8))
	}
	prologue = append(prologue, encodeTransfer(load, 0, 0, 0, 8), 0xeb02003f, 0xd61f0000|entryRegister<<5) // cmp x1, x2; br
	epilogue = append(epilogue, encodeTransfer(load, 1, register31, resultSlot, 8), encodeTransfer(store, 1, 0, 0, 8))
	for index := range 4 { // CSET of EQ, CS, MI and VS
		epilogue = append(epilogue, 0x9a9f17e1|instruction(index)<<13, encodeTransfer(store, 1, 0, flagsOffset+8*index, 8))
	}
	for index, number := range preserved {
		epilogue = append(epilogue, encodeTransfer(load, number, register31, 8*index, 8))
	}
	return prologue, append(epilogue, 0x910183ff, 0xd65f03c0) // add sp, sp, #96; ret
}

func (i instruction) isMemoryAccess() bool { return i.matches(0x0a000000, 0x08000000) }

// confineInstruction returns i with a branch target or offset that stays within the case.
// ok is false if i cannot run in the harness.
func confineInstruction(i instruction) (_ instruction, ok bool) {
	base, index := i.getField(9, 5), i.getField(20, 16)
	switch {
	case i.matches(0x7c000000, 0x14000000):
		return i&0xfc000000 | 2, true
	case i.matches(0x7e000000, 0x36000000):
		return i&0xfff8001f | 2<<5, true
	case i.matches(0x7e000000, 0x34000000), i.matches(0xff000000, 0x54000000), i.matches(0x3b000000, 0x18000000):
		return i&0xff00001f | 2<<5, true
	case i.matches(0x3b000000, 0x39000000):
		i &^= 0x3f << 16
	}
	// An exclusive store fails without its load, and few processors have LDAPUR.
	isExcluded := i.matches(0xfc000000, 0xd4000000) || i.matches(0x3fe00000, 0x08000000) || i.matches(0x3f200c00, 0x19000000)
	return i, !isExcluded && !strings.Contains(i.String(), "sp") &&
		(!i.isMemoryAccess() || base != register31 && base != index && base != entryRegister && index != entryRegister)
}

// generateState returns the initial state for i. The values favour edge cases.
func generateState(random *rand.Rand, i instruction, stateAddress, entry proc.Address) proc.Struct {
	edges := []uint64{0, 1, 1<<64 - 1, 1 << 63, 1<<63 - 1, 1 << 31, 1<<31 - 1, 1<<32 - 1, 0x0102030405060708, 40}
	state := make(proc.Struct, 0, stateSize)
	for len(state) < stateSize {
		value := random.Uint64()
		if value%2 == 0 {
			value = edges[random.IntN(len(edges))]
		}
		state = binary.LittleEndian.AppendUint64(state, value)
	}
	if i.isMemoryAccess() {
		index := uint64(random.IntN(16))
		if a, _ := decodeAccess(i); a.indexExtension.isSigned() {
			index = -index
		} else if a.indexExtension.getWidth() == 32 {
			index |= 1 << 40
		}
		binary.LittleEndian.PutUint64(state[8*i.getField(20, 16):], index)
		binary.LittleEndian.PutUint64(state[8*i.getField(9, 5):], uint64(stateAddress+baseOffset))
	}
	binary.LittleEndian.PutUint64(state[8*entryRegister:], uint64(entry))
	return state
}

func getAddress(data []byte) proc.Address { return proc.Address(uintptr(unsafe.Pointer(&data[0]))) }

func mapMemory(t *testing.T, size int) []byte {
	t.Helper()
	data, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(data) })
	return data
}

// callNatively runs code with signals blocked, because it overwrites Go's g register.
func callNatively(t *testing.T, code []byte, argument proc.Address) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var previous unix.Sigset_t
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{1<<64 - 1}}, &previous); err != nil {
		t.Fatal(err)
	}
	closure := new(&code[0])
	(*(*func(proc.Address))(unsafe.Pointer(&closure)))(argument)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &previous, nil); err != nil {
		t.Fatal(err)
	}
}

func skipWithoutAtomics(t *testing.T) {
	t.Helper()
	const hardwareCapabilities, atomicsAndLDAPR = 16, 1<<8 | 1<<15
	vector, _ := unix.Auxv()
	if !slices.ContainsFunc(vector, func(entry [2]uintptr) bool {
		return entry[0] == hardwareCapabilities && entry[1]&atomicsAndLDAPR == atomicsAndLDAPR
	}) {
		t.Skip("needs a processor with FEAT_LSE and FEAT_LRCPC")
	}
}

// generateCases returns the harness, followed by one case of caseSize bytes for each of
// instructions: random members of each encoding that have a translation.
func generateCases(random *rand.Rand) (code, instructions []instruction) {
	prologue, epilogue := buildHarness()
	code = slices.Concat(prologue, epilogue)
	for _, e := range encodings {
		for count, attempt := 0, 0; count < *caseCount && attempt < 10**caseCount; attempt++ {
			i, ok := confineInstruction(instruction(random.Uint32())&^e.mask | e.value)
			if ok && isSupported(i) {
				const increment, jump = 0x91000400, 0x14000000 // A taken branch skips the add x0, x0, #1.
				code = append(code, i, increment, jump|instruction(len(prologue)-len(code)-2)&0x3ffffff, 0, 0, 0)
				instructions, count = append(instructions, i), count+1
			}
		}
	}
	return code, instructions
}

const caseSize = 6 * instructionSize

// An unallocated encoding that has a translation ends the test with SIGILL.
func TestEachInstructionMatchesTheProcessor(t *testing.T) {
	skipWithoutAtomics(t)
	random := rand.New(rand.NewPCG(1, 2))
	words, instructions := generateCases(random)
	code, native := mapMemory(t, instructionSize*len(words)), mapMemory(t, 2*stateSize)
	if _, err := binary.Encode(code, binary.LittleEndian, words); err != nil || unix.Mprotect(code, unix.PROT_READ|unix.PROT_EXEC) != nil {
		t.Fatalf("creating the code: %v", err)
	}
	stateAddress := getAddress(native)
	machine := emulator.NewMachine(InstructionSet, codeBuffer{getAddress(code), words}, nil)
	machine.SetStack(proc.Range{Start: stateAddress, End: stateAddress.Add(len(native))})
	for index, i := range instructions {
		state := generateState(random, i, stateAddress, getAddress(code).Add(len(code)-caseSize*(len(instructions)-index)))
		for offset := 0; offset < stateSize; offset += 8 {
			machine.Store(uint64(stateAddress.Add(offset)), 8, state.Uint64(offset))
		}
		if _, err := machine.Call(t.Context(), getAddress(code), 1000, uint64(stateAddress)); err != nil {
			t.Fatalf("%v: %v", i, err)
		}
		copy(native, state)
		callNatively(t, code, stateAddress)
		for offset := 0; offset < stateSize; offset += 8 {
			if actual, expected := machine.Load(uint64(stateAddress.Add(offset)), 8), proc.Struct(native).Uint64(offset); actual != expected {
				t.Errorf("after %v (%#08x), the word at offset %d is %#x, expected %#x", i, uint32(i), offset, actual, expected)
				break
			}
		}
	}
	if t.Logf("%d instructions", len(instructions)); len(instructions) < 30**caseCount {
		t.Errorf("only %d instructions have a translation", len(instructions))
	}
}
