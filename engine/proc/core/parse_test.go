package core

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"

	"gcview/engine/proc"
)

// threadStatusSize is the size of struct elf_prstatus on arm64, which exceeds that on x86-64.
const threadStatusSize = 392

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func encodeFixed[T any](value T) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, value) // Every T has a fixed size.
	return data
}

func encodeHeaders(kind elf.Type, programs []elf.Prog64) []byte {
	header := elf.Header64{Type: uint16(kind), Machine: uint16(elf.EM_X86_64), Phoff: fileHeaderSize, Phentsize: programHeaderSize, Phnum: uint16(len(programs))}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	return slices.Concat(encodeFixed(header), encodeFixed(programs))
}

func encodeNote(kind elf.NType, description []byte) []byte {
	return slices.Concat(encodeFixed([]uint32{5, uint32(len(description)), uint32(kind)}), []byte("CORE\x00\x00\x00\x00"), description)
}

// buildCore returns a minimal core file with three program headers: the notes, a
// library's header page and an anonymous page. edit may modify the headers before
// they are encoded.
func buildCore(edit func(programs []elf.Prog64)) []byte {
	const page = proc.MinPageSize
	notes := slices.Concat(
		encodeNote(elf.NT_PRSTATUS, make([]byte, threadStatusSize)),
		encodeNote(elf.NT_PRPSINFO, make([]byte, processInfoSize)),
		encodeNote(auxiliaryVectorNote, encodeFixed([]uint64{9, 16 * page})),
		encodeNote(mappedFilesNote, append(encodeFixed([]uint64{1, page, 16 * page, 18 * page, 0}), "missing\x00"...)),
	)
	programs := []elf.Prog64{
		{Type: uint32(elf.PT_NOTE), Off: 512, Filesz: uint64(len(notes))},
		{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R), Off: page, Vaddr: 16 * page, Filesz: page, Memsz: 2 * page},
		{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W), Off: 2 * page, Vaddr: 32 * page, Filesz: page, Memsz: page},
	}
	edit(programs)
	data := make([]byte, 3*page)
	copy(data, encodeHeaders(elf.ET_CORE, programs))
	copy(data[512:], notes)
	copy(data[page:], encodeHeaders(elf.ET_DYN, []elf.Prog64{{Type: uint32(elf.PT_LOAD), Filesz: 2 * page}}))
	return data
}

func TestCorruptCoreIsAnError(t *testing.T) {
	t.Parallel()
	_, err := parseCore(buildCore(func([]elf.Prog64) {}))
	requireNoError(t, err)
	for expected, edit := range map[string]func(p []elf.Prog64){
		"expected at least 16384 bytes, found 12288": func(p []elf.Prog64) { p[2].Off += proc.MinPageSize },
		"truncated":           func(p []elf.Prog64) { p[2].Off = 1<<64 - 1 },
		"overlaps another":    func(p []elf.Prog64) { p[2].Vaddr = 17 * proc.MinPageSize },
		"is invalid":          func(p []elf.Prog64) { p[2].Memsz = 1<<64 - proc.MinPageSize },
		"exceeds the":         func(p []elf.Prog64) { p[0].Filesz = 100 },
		"lists no threads":    func(p []elf.Prog64) { p[0].Filesz = 0 },
		"no mapped files":     func(p []elf.Prog64) { p[0].Filesz = 20 + threadStatusSize },
		"no anonymous memory": func(p []elf.Prog64) { p[2].Filesz = 0 },
	} {
		if _, err := parseCore(buildCore(edit)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestRegistersAndPageSizeAreReadFromTheCore(t *testing.T) {
	t.Parallel()
	const machineOffset, statusOffset, auxiliaryVectorOffset = 18, 512 + 20, 512 + 3*20 + threadStatusSize + processInfoSize
	data := buildCore(func([]elf.Prog64) {})
	for index := range 34 {
		binary.LittleEndian.PutUint64(data[statusOffset+registersOffset+8*index:], uint64(index))
	}
	copy(data[auxiliaryVectorOffset:], encodeFixed([]uint64{6, 16 << 10}))
	for machine, expected := range map[elf.Machine]struct{ stackPointer, registerCount int }{elf.EM_X86_64: {19, 15}, elf.EM_AARCH64: {31, 31}} {
		binary.LittleEndian.PutUint16(data[machineOffset:], uint16(machine))
		file, err := parseCore(data)
		requireNoError(t, err)
		if thread := file.Threads[0]; int(thread.StackPointer) != expected.stackPointer || len(thread.Registers) != expected.registerCount || file.GetPageSize() != 16<<10 {
			t.Errorf("%v: got %+v and pages of %d bytes, expected %+v and 16 KiB", machine, thread, file.GetPageSize(), expected)
		}
	}
	copy(data[auxiliaryVectorOffset:], encodeFixed([]uint64{6, 5000}))
	if _, err := parseCore(data); !errors.Is(err, ErrCorrupt) {
		t.Errorf("got %v for a page size of 5000 bytes, expected ErrCorrupt", err)
	}
	binary.LittleEndian.PutUint16(data[machineOffset:], uint16(elf.EM_RISCV))
	if _, err := parseCore(data); err == nil || !strings.Contains(err.Error(), "EM_RISCV") {
		t.Errorf("got %v, expected an error that names EM_RISCV", err)
	}
}

func FuzzParseCore(f *testing.F) {
	f.Add(buildCore(func([]elf.Prog64) {}))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parseCore(data)
		if err != nil {
			return
		}
		var previousEnd proc.Address
		for _, m := range file.Mappings {
			if m.Start < previousEnd || m.Size() <= 0 || len(m.Perms) != 4 {
				t.Fatalf("the mapping %+v is invalid after %v", m, previousEnd)
			}
			previousEnd = m.End
			if m.Inode == 0 { // Reading a file mapping would open an arbitrary path.
				_, _ = file.View(m.End-8, 8)
			}
		}
		for _, segment := range file.Segments {
			_, err := file.View(segment.Start, len(segment.Data))
			requireNoError(t, err)
			findBuildID(segment.Data)
		}
	})
}
