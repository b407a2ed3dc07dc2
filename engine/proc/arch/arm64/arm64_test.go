package arm64

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

const codeStart = 0x400000

// A codeBuffer is memory with words at start, and zeros elsewhere.
type codeBuffer struct {
	start proc.Address
	words []instruction
}

func (c codeBuffer) Read(buffer []byte, address proc.Address) error {
	clear(buffer)
	for index := range buffer {
		if offset := uint64(address.Add(index) - c.start); offset/instructionSize < uint64(len(c.words)) {
			buffer[index] = byte(c.words[offset/instructionSize] >> (offset % instructionSize * 8))
		}
	}
	return nil
}

// isSupported reports whether i has a translation.
func isSupported(i instruction) bool {
	_, err := emulator.NewMachine(InstructionSet, codeBuffer{codeStart, []instruction{i}}, nil).Call(context.Background(), codeStart, 1)
	return err == nil || !strings.HasSuffix(err.Error(), " at "+proc.Address(codeStart).String())
}

func TestSystemAndFloatingPointInstructionsAreUnsupported(t *testing.T) {
	t.Parallel()
	for name, i := range map[string]instruction{
		"svc #0": 0xd4000001, "brk #1000": 0xd4207d00, "udf #0": 0, "dc zva, x0": 0xd50b7420, "mrs x0, cntvct_el0": 0xd53be040,
		"msr tpidr_el0, x0": 0xd51bd040, "fadd d0, d0, d1": 0x1e612800, "ptrue p0.b": 0x2518e3e0, "blraa x1, x2": 0xd73f0822,
	} {
		if isSupported(i) {
			t.Errorf("%s has a translation", name)
		}
	}
}

func TestGetterWithBranchProtectionIsTraced(t *testing.T) {
	t.Parallel()
	const variable, object = codeStart + 40, codeStart + 32
	loads, err := emulator.TraceGetter(InstructionSet, codeBuffer{codeStart, []instruction{
		0xd503245f, 0xd503233f, // bti c; paciasp
		0xa9bf7bfd, 0x90000000, 0x9100a000, // stp x29, x30, [sp, #-16]!; adrp x0, 0; add x0, x0, #40
		0xf9400000, 0xb9401000, // ldr x0, [x0]; ldr w0, [x0, #16]
		0xa8c17bfd, 0xd65f0bff, 0, // ldp x29, x30, [sp], #16; retaa
		object, 0, 42,
	}}, codeStart)
	if expected := []emulator.Load{{Base: variable, Value: object}, {Base: object, Offset: 16, Value: 42}}; err != nil || !slices.Equal(loads, expected) {
		t.Errorf("the loads are %+v with error %v, expected %+v", loads, err, expected)
	}
}

func TestCallThroughImportSlotIsLinked(t *testing.T) {
	t.Parallel()
	for name, code := range map[string][]instruction{
		// adrp x16, 0; ldr x17, [x16, #64]; add x16, x16, #64; autia1716; br x17
		"PLT stub": {0x90000010, 0xf9402211, 0x91010210, 0xd503219f, 0xd61f0220},
		// mov x19, x30; adrp x1, 0; ldr x1, [x1, #64]; blr x1; ret x19
		"no PLT": {0xaa1e03f3, 0x90000001, 0xf9402021, 0xd63f0020, 0xd65f0260},
	} {
		targets := map[proc.Address]proc.Address{}
		m := emulator.NewMachine(InstructionSet, codeBuffer{codeStart, code}, func(slot proc.Address) proc.Address { return targets[slot] })
		targets[codeStart+64] = m.DefineHostFunction(func(m *emulator.Machine) uint64 { return 2 * m.Argument(0) })
		if result, err := m.Call(t.Context(), codeStart, 100, 21); result != 42 || err != nil {
			t.Errorf("%s: the result is %d with error %v, expected 42", name, result, err)
		}
	}
}

var watchedFlags = proc.Range{Start: 0x7010, End: 0x7012}

// newSample returns x0 to x30, sp and pc. x19 and sp are 0x7000.
func newSample() []uint64 {
	return []uint64{0: 0x1122334455, 1: 0x66778899, 2: 8, 3: 0x7010, 4: 0xffff_fff0, 5: 0x7020, 19: 0x7000, 31: 0x7000, pcIndex: codeStart}
}

func TestStoreReplaysOnShadow(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name        string
		instruction instruction
		// expected is nil for an instruction that is refused.
		expected []byte
	}{
		{"strb w0, [x19, #16]", 0x39004260, []byte{0x55, 0xf0}},
		{"strb wzr, [sp, #17]", 0x390047ff, []byte{0x0f, 0}},
		{"strh w1, [x19, x2, lsl #1]", 0x78227a61, []byte{0x99, 0x88}},
		{"str w1, [x5, w4, sxtw]", 0xb824c8a1, []byte{0x99, 0x88}},
		{"stur x0, [x19, #14]", 0xf800e260, []byte{0x33, 0x22}},
		{"stp w0, w1, [x19, #12]", 0x29018660, []byte{0x99, 0x88}},
		{"strh w0, [x3], #8", 0x78008460, []byte{0x55, 0x44}},
		{"strh w0, [x19, #16]!", 0x78010e60, []byte{0x55, 0x44}},
		{"stlrb w1, [x3]", 0x089ffc61, []byte{0x99, 0xf0}},
		{"strb w0, [x19, #18]", 0x39004a60, nil},
		{"ldrb w0, [x19, #16]", 0x39404260, nil},
		{"str q0, [x3]", 0x3d800060, nil},
		{"ldset w0, w1, [x3]", 0xb8203061, nil},
	} {
		store, err := DecodeStore(codeBuffer{codeStart, []instruction{c.instruction}}, newSample(), watchedFlags)
		var shadow []byte
		if err == nil {
			shadow = []byte{0x0f, 0xf0}
			store.Replay(newSample(), shadow, watchedFlags.Start)
		}
		if !slices.Equal(shadow, c.expected) || c.expected == nil && !errors.Is(err, ErrUnsupportedStore) {
			t.Errorf("%s: the shadow is %x with error %v, expected %x", c.name, shadow, err, c.expected)
		}
	}
}

// A replayed store writes the same bytes as its emulation.
func FuzzStore(f *testing.F) {
	f.Add(uint32(0x39004260))
	f.Add(uint32(0x29018660))
	f.Add(uint32(0xb824c8a1))
	f.Fuzz(func(t *testing.T, word uint32) {
		const ret = 0xd65f03c0
		code, sample := codeBuffer{codeStart, []instruction{instruction(word), ret}}, newSample()
		store, err := DecodeStore(code, sample, watchedFlags)
		if err != nil || store.isUnpredictable() {
			return
		}
		shadow := make(proc.Struct, 2)
		store.Replay(sample, shadow, watchedFlags.Start)

		m := emulator.NewMachine(InstructionSet, code, nil)
		var emulated uint64
		m.WrapFunction(codeStart, func(runOriginal func() uint64) uint64 {
			copy(m.Registers[x0:linkRegister], sample)
			m.Registers[emulator.StackPointer] = sample[register31]
			runOriginal()
			emulated = m.Load(uint64(watchedFlags.Start), 2)
			return 0
		})
		usesLinkRegister := store.base == 30 || store.index == 30 || slices.Contains(store.registers, 30)
		if _, err := m.Call(t.Context(), codeStart, 100); !usesLinkRegister && (err != nil || uint16(emulated) != shadow.Uint16(0)) {
			t.Errorf("%v is replayed as %#x, and emulated as %#x with error %v", instruction(word), shadow.Uint16(0), emulated, err)
		}
	})
}
