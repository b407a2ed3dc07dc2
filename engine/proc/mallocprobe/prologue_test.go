package mallocprobe

import (
	"encoding/hex"
	"testing"

	"gcview/engine/proc"
)

// codeMemory is code at address 0, followed by int3.
type codeMemory []byte

func (m codeMemory) Read(buf []byte, a proc.Address) error {
	for i := range buf {
		if buf[i] = 0xcc; int(a)+i < len(m) {
			buf[i] = m[int(a)+i]
		}
	}
	return nil
}

func TestFindProbeAddress(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		assembly, code string
		signature
		expected proc.Address
	}{
		{"push r12", "4154", signature{size: 1}, 0},
		{"endbr64; test rdi, rdi; je", "f30f1efa4885ff7410", signature{freed: 1}, 7},
		{"mov esi, edi; push rbp", "89fe55", signature{size: 1}, 2},
		{"mov esi, edi; push rbp", "89fe55", signature{freed: 1, size: 2}, 0},
		{"sub rsp, 8; push rbp", "4883ec0855", signature{size: 1}, 0},
		{"mov [rax], ecx; push rbp", "890855", signature{size: 1}, 0},
		{"nop; call; push rbp", "90e80000000055", signature{size: 1}, 0},
		{"nop; int3; push rbp", "90cc55", signature{size: 1}, 0},
	} {
		code, err := hex.DecodeString(c.code)
		if got := findProbeAddress(codeMemory(code), 0, c.signature); got != c.expected || err != nil {
			t.Errorf("%s with %+v: got %v, %v, expected %v", c.assembly, c.signature, got, err, c.expected)
		}
	}
}

func FuzzFindProbeAddress(f *testing.F) {
	f.Add([]byte{0x48, 0x85, 0xff, 0x74, 0x10})
	f.Fuzz(func(t *testing.T, code []byte) {
		if got := findProbeAddress(codeMemory(code), 0, signature{freed: 1, size: 2}); got != 0 && int(got) >= min(len(code), maxPrologueBytes) {
			t.Errorf("the probe at %v is outside the code", got)
		}
	})
}
