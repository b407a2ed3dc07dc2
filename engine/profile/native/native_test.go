package native

import (
	"debug/elf"
	"io"
	"strings"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

func TestSymbolNames(t *testing.T) {
	newFunctionSymbol := func(name string, start, size uint64) elf.Symbol {
		return elf.Symbol{Name: name, Value: start, Size: size, Info: byte(elf.STT_FUNC)}
	}
	symbols := newFunctionTable([]elf.Symbol{
		newFunctionSymbol("_ZN2v88internal4Heap14CollectGarbageEi", 300, 10), newFunctionSymbol("memcpy@@GLIBC_2.14", 400, 10),
		newFunctionSymbol("__libc_malloc", 100, 10), newFunctionSymbol("malloc", 100, 10), newFunctionSymbol("gc_start.isra.0.cold", 200, 10),
		{Name: "a_variable", Value: 110, Size: 10, Info: byte(elf.STT_OBJECT)},
	})
	for address, expected := range map[uint64]string{
		99: "", 100: "malloc", 109: "malloc", 110: "", 205: "gc_start", 300: "v8::internal::Heap::CollectGarbage", 400: "memcpy", 410: "",
	} {
		if got := symbols.lookupName(address); got != expected {
			t.Errorf("at %d: got %q, expected %q", address, got, expected)
		}
	}
}

func TestKallsyms(t *testing.T) {
	symbols := parseKallsyms(strings.NewReader("0000000000000000 T hidden\nffffffff81000100 t inner\t[module]\n" +
		"ffffffff81000000 T first\nffffffff81000080 D data\nnonsense\n"))
	for address, expected := range map[uint64]string{1: "", 0xffffffff81000090: "first", 0xffffffff81000101: "inner"} {
		if got := symbols.lookupName(address); got != expected {
			t.Errorf("at %#x: got %q, expected %q", address, got, expected)
		}
	}
}

// flatMemory is an address space that starts at address 0.
type flatMemory []byte

func (m flatMemory) Read(buf []byte, a proc.Address) error {
	if a > proc.Address(len(m)) || copy(buf, m[a:]) < len(buf) {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// pltFrameData contains an index, a CIE and the FDE of a procedure linkage table at
// 0x100.
const pltFrameData = "\x01\x1b\x03\x3b\x00\x00\x00\x00\x01\x00\x00\x00\x00\x01\x00\x00\x2c\x00\x00\x00" +
	"\x14\x00\x00\x00\x00\x00\x00\x00\x01zR\x00\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\x00\x00" +
	"\x1a\x00\x00\x00\x1c\x00\x00\x00\xcc\x00\x00\x00\x20\x00\x00\x00\x00\x0f\x0b\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22"

func TestProcedureLinkageTable(t *testing.T) {
	table := readFrameTable(flatMemory(pltFrameData), proc.Range{End: 20})
	for pc, expected := range map[proc.Address]int64{0xff: 0, 0x100: 8, 0x10a: 8, 0x10b: 16, 0x110: 8, 0x120: 0} {
		var r unwindRule
		if table.findRule(arch.AMD64, pc, &r); r.offset != expected {
			t.Errorf("at %v: the CFA is rsp%+d, expected %+d", pc, r.offset, expected)
		}
	}
}

// For any table contents, applying a rule without a link register either increases SP or fails.
func FuzzFrameTable(f *testing.F) {
	f.Add([]byte(pltFrameData), uint16(0x10b))
	f.Fuzz(func(t *testing.T, memory []byte, pc uint16) {
		for _, architecture := range []*arch.Architecture{arch.AMD64, arch.ARM64} {
			var r unwindRule
			readFrameTable(flatMemory(memory), proc.Range{End: 20}).findRule(architecture, proc.Address(pc), &r)
			regs := Registers{SP: 1 << 20, BP: 2 << 20}
			if caller, ok := r.apply(regs, func(a proc.Address) (proc.Address, bool) { return a, true }); ok && caller.SP <= regs.SP {
				t.Errorf("rule %+v changes SP from %v to %v, expected an increase", r, regs.SP, caller.SP)
			}
		}
	})
}
