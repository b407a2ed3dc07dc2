package proc

import (
	"debug/elf"
	"encoding/binary"
)

// maxRelocationBytes bounds a relocation table, so that a corrupt image cannot
// exhaust memory. Chromium's is 30 MiB.
const maxRelocationBytes = 256 << 20

// maxSymbolLength is the length in bytes at which the name of an import is
// truncated.
const maxSymbolLength = 1024

// importRelocations contains the relocation types of imports for each supported machine.
var importRelocations = map[elf.Machine]struct{ lazy, eager uint32 }{
	elf.EM_X86_64:  {uint32(elf.R_X86_64_JMP_SLOT), uint32(elf.R_X86_64_GLOB_DAT)},
	elf.EM_AARCH64: {uint32(elf.R_AARCH64_JUMP_SLOT), uint32(elf.R_AARCH64_GLOB_DAT)},
}

// An Import is an entry of the global offset table that contains a symbol's
// address.
type Import struct {
	// SymbolIndex is an index into the image's dynamic symbol table.
	SymbolIndex uint32
	// IsLazy is true if the dynamic linker may defer binding the entry until the first
	// call through it.
	IsLazy bool
}

// ReadImports returns the image's imports by the address of their entry.
func (im *Image) ReadImports() (map[Address]Import, error) {
	imports := map[Address]Import{}
	entrySize, types := binary.Size(elf.Rela64{}), importRelocations[im.Machine]
	for table, sizeTag := range map[elf.DynTag]elf.DynTag{elf.DT_JMPREL: elf.DT_PLTRELSZ, elf.DT_RELA: elf.DT_RELASZ} {
		entries, err := View(im.memory, im.tables[table], int(min(im.dynamic[sizeTag], maxRelocationBytes)))
		if err != nil {
			return nil, err
		}
		for ; len(entries) >= entrySize; entries = entries[entrySize:] {
			info := entries.Uint64(8)
			if kind := elf.R_TYPE64(info); kind == types.lazy || kind == types.eager {
				imports[im.Bias+entries.Pointer(0)] = Import{elf.R_SYM64(info), kind == types.lazy}
			}
		}
	}
	return imports, nil
}

// ReadSymbolName returns the name of the dynamic symbol at index.
func (im *Image) ReadSymbolName(index uint32) (string, error) {
	symbol, err := ReadStruct(im.memory, im.tables[elf.DT_SYMTAB].Add(int(index)*elf.Sym64Size), elf.Sym64Size)
	if err != nil {
		return "", err
	}
	return ReadString(im.memory, im.tables[elf.DT_STRTAB].Add(int(symbol.Uint32(0))), maxSymbolLength)
}

// Extent returns the range from the image's first byte to the end of its last segment.
func (im *Image) Extent() Range {
	extent := Range{im.Mapping.Start, im.Mapping.Start}
	for _, s := range im.Segments {
		if elf.ProgType(s.Type) == elf.PT_LOAD {
			extent.End = max(extent.End, im.Bias+Address(s.Vaddr+s.Memsz))
		}
	}
	return extent
}

// ListWritableSegments returns the address ranges of the image's variables,
// including the BSS.
func (im *Image) ListWritableSegments() (ranges []Range) {
	for _, s := range im.Segments {
		if elf.ProgType(s.Type) == elf.PT_LOAD && elf.ProgFlag(s.Flags)&elf.PF_W != 0 {
			start := im.Bias + Address(s.Vaddr)
			ranges = append(ranges, Range{start.Floor(8), (start + Address(s.Memsz)).Floor(8)})
		}
	}
	return ranges
}
