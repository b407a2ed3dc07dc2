package amd64

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"gcview/engine/proc"
)

// storeEnd is the address after the last instruction of a codeBuffer.
const storeEnd proc.Address = 0x400000

var watchedFlags = proc.Range{Start: 0x7010, End: 0x7012}

// A codeBuffer is memory with instructions that end at storeEnd, preceded by nops.
type codeBuffer []byte

func (c codeBuffer) Read(buf []byte, a proc.Address) error {
	padded := slices.Concat(bytes.Repeat([]byte{0x90}, storeContextSize), c)
	copy(buf, padded[len(padded)-int(storeEnd-a):])
	return nil
}

// newSampledRegisters returns rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, rip and r8 to r15.
// rbx, r12 and rdi+rcx*8 are 0x7000.
func newSampledRegisters() SampledRegisters {
	return SampledRegisters{0x1122334455, 0x7000, 2, 0xd1d0, 0x66, 0x6ff0, 0, 0, uint64(storeEnd), 0x88, 0, 0, 0, 0x7000, 0, 0, 0}
}

var storeCases = []struct {
	name           string
	code, expected []byte
}{
	{"orb $0x20,0x10(%rbx)", []byte{0x80, 0x4b, 0x10, 0x20}, []byte{0x2f, 0xf0}},
	{"andb $0xdf,0x11(%r12)", []byte{0x41, 0x80, 0x64, 0x24, 0x11, 0xdf}, []byte{0x0f, 0xd0}},
	{"xor %al,0x10(%rbx)", []byte{0x30, 0x43, 0x10}, []byte{0x5a, 0xf0}},
	{"mov %dh,0x10(%rbx)", []byte{0x88, 0x73, 0x10}, []byte{0xd1, 0xf0}},
	{"mov %sil,0x10(%rbx)", []byte{0x40, 0x88, 0x73, 0x10}, []byte{0x66, 0xf0}},
	{"mov %r8b,0x10(%rbx)", []byte{0x44, 0x88, 0x43, 0x10}, []byte{0x88, 0xf0}},
	{"sub $0x44,%ecx; mov %al,0x10(%rbx)", []byte{0x83, 0xe9, 0x44, 0x88, 0x43, 0x10}, []byte{0x55, 0xf0}},
	{"mov %ax,0x10(%rdi,%rcx,8)", []byte{0x66, 0x89, 0x44, 0xcf, 0x10}, []byte{0x55, 0x44}},
	{"mov %rax,0xe(%rbx)", []byte{0x48, 0x89, 0x43, 0x0e}, []byte{0x33, 0x22}},
	{"andw $0xfbfc,0x10(%rbx)", []byte{0x66, 0x81, 0x63, 0x10, 0xfc, 0xfb}, []byte{0x0c, 0xf0}},
}

// The preceding instructions are random, because their bytes must not be taken for prefixes.
func TestStoreReplaysOnShadow(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range storeCases {
		for range 50 {
			var code codeBuffer
			for range 20 {
				code = append(code, storeCases[random.IntN(len(storeCases))].code...)
				code = append(code, 0x83, 0xe0, byte(random.Uint32())) // and $imm8,%eax
			}
			store, err := DecodeStore(append(code, c.code...), newSampledRegisters(), watchedFlags)
			if err != nil {
				t.Fatalf("%s: %v", c.name, err)
			}
			shadow := []byte{0x0f, 0xf0}
			if store.Replay(newSampledRegisters(), shadow, watchedFlags.Start); !bytes.Equal(shadow, c.expected) {
				t.Fatalf("%s after % x: shadow % x, expected % x", c.name, code, shadow, c.expected)
			}
		}
	}
}

func TestDecodeStoreRejectsOtherInstructions(t *testing.T) {
	t.Parallel()
	for name, code := range map[string]codeBuffer{
		"movups %xmm0,0x10(%rbx)": {0x0f, 0x11, 0x43, 0x10},
		"addb $1,0x10(%rbx)":      {0x80, 0x43, 0x10, 0x01},
		"orb $0x20,0x18(%rbx)":    {0x80, 0x4b, 0x18, 0x20},
		"rep stosb":               {0xf3, 0xaa},
	} {
		if _, err := DecodeStore(code, newSampledRegisters(), watchedFlags); !errors.Is(err, ErrUnsupportedStore) {
			t.Errorf("%s: error %v, expected ErrUnsupportedStore", name, err)
		}
	}
}

func FuzzDecodeStore(f *testing.F) {
	for _, c := range storeCases {
		f.Add(c.code)
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		store, err := DecodeStore(codeBuffer(code), newSampledRegisters(), watchedFlags)
		if err != nil {
			return
		}
		memory := make([]byte, 4)
		if store.Replay(newSampledRegisters(), memory[1:3], watchedFlags.Start); memory[0] != 0 || memory[3] != 0 {
			t.Errorf("% x wrote outside the shadow: % x", code, memory)
		}
	})
}
