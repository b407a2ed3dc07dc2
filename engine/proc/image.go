package proc

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrNoSymbol is returned for a name that an image does not export.
var ErrNoSymbol = errors.New("no such symbol")

// An image that exceeds these limits is treated as corrupt.
const (
	maxDynamicSize = 64 << 10
	maxHashChain   = 1 << 16
)

// An Image is a loaded executable or shared library. It is read only from memory,
// so it also works when the file is stripped, replaced or in another mount
// namespace.
type Image struct {
	// Mapping is the image's first mapping, which contains its ELF header.
	Mapping Mapping
	// Machine is EM_X86_64 or EM_AARCH64.
	Machine elf.Machine
	// Bias is the load bias: the runtime address minus the virtual address in the file.
	Bias Address
	// Segments are the program headers, with unrelocated addresses.
	Segments []elf.Prog64

	memory Memory
	// tables maps dynamic section tags to the addresses of the symbol tables.
	tables map[elf.DynTag]Address
	// dynamic contains the raw values of the dynamic section, by tag.
	dynamic map[elf.DynTag]uint64
}

// ReadImage reads the ELF headers of the image that starts at the mapping first.
func ReadImage(memory Memory, first Mapping) (*Image, error) {
	image := &Image{Mapping: first, memory: memory}
	if err := image.readHeaders(); err != nil {
		return nil, fmt.Errorf("%s: %w", first.Path, err)
	}
	return image, nil
}

func (im *Image) readHeaders() error {
	headers, err := readArray[elf.Header64](im.memory, im.Mapping.Start, 1)
	if err != nil {
		return err
	}
	header := headers[0]
	im.Machine = elf.Machine(header.Machine)
	if _, isSupported := importRelocations[im.Machine]; !isSupported || !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG)) ||
		elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 {
		return errors.New("not an x86-64 or arm64 program")
	}
	im.Segments, err = readArray[elf.Prog64](im.memory, im.Mapping.Start+Address(header.Phoff), int(header.Phnum))
	if err != nil {
		return err
	}
	im.Bias = im.Mapping.Start - im.FindSegment(elf.PT_LOAD).Start.Floor(MinPageSize)

	dynamic := im.FindSegment(elf.PT_DYNAMIC)
	size := min(dynamic.End-dynamic.Start, maxDynamicSize)
	entries, err := readArray[elf.Dyn64](im.memory, dynamic.Start, int(size)/binary.Size(elf.Dyn64{}))
	im.tables, im.dynamic = map[elf.DynTag]Address{}, map[elf.DynTag]uint64{}
	for _, entry := range entries {
		table := Address(entry.Val)
		if table < im.Bias { // glibc relocates these entries in place; musl does not.
			table += im.Bias
		}
		im.tables[elf.DynTag(entry.Tag)], im.dynamic[elf.DynTag(entry.Tag)] = table, entry.Val
	}
	return err
}

// FindSegment returns the address range of the first segment of type kind, or an
// empty range.
func (im *Image) FindSegment(kind elf.ProgType) Range {
	for _, s := range im.Segments {
		if elf.ProgType(s.Type) == kind {
			return Range{im.Bias + Address(s.Vaddr), im.Bias + Address(s.Vaddr+s.Memsz)}
		}
	}
	return Range{}
}

// BSS returns the address range of the image's zero-initialised variables.
func (im *Image) BSS() Range {
	var bss Range
	for _, s := range im.Segments {
		if elf.ProgType(s.Type) == elf.PT_LOAD && s.Memsz > s.Filesz {
			bss = Range{im.Bias + Address(s.Vaddr+s.Filesz), im.Bias + Address(s.Vaddr+s.Memsz)}
		}
	}
	return bss
}

// LookupSymbol returns the address range of the exported function or variable name.
// Like the dynamic linker, it uses the image's hash table, so it reads few pages of
// the process.
func (im *Image) LookupSymbol(name string) (Range, error) {
	chain := im.readGNUChain
	if im.tables[elf.DT_GNU_HASH] == 0 {
		chain = im.readSysVChain
	}
	indexes, err := chain(name)
	if err != nil {
		return Range{}, err
	}
	for _, index := range indexes {
		symbols, err := readArray[elf.Sym64](im.memory, im.tables[elf.DT_SYMTAB].Add(int(index)*elf.Sym64Size), 1)
		if err != nil {
			return Range{}, err
		}
		symbol := symbols[0]
		found, err := ReadString(im.memory, im.tables[elf.DT_STRTAB].Add(int(symbol.Name)), len(name)+1)
		if err != nil {
			return Range{}, err
		}
		if found == name && elf.SectionIndex(symbol.Shndx) != elf.SHN_UNDEF {
			return Range{im.Bias + Address(symbol.Value), im.Bias + Address(symbol.Value+symbol.Size)}, nil
		}
	}
	return Range{}, fmt.Errorf("%s in %s: %w", name, im.Mapping.Path, ErrNoSymbol)
}

// readGNUChain returns the symbol indexes in name's bucket of DT_GNU_HASH. They are
// consecutive, and the low bit of a symbol's hash marks the last.
func (im *Image) readGNUChain(name string) (indexes []uint32, err error) {
	table := im.tables[elf.DT_GNU_HASH]
	header, err := ReadStruct(im.memory, table, 16)
	buckets, firstHashed, bloomWords := header.Uint32(0), header.Uint32(4), header.Uint32(8)
	if err != nil || buckets == 0 {
		return nil, err
	}
	hash := uint32(5381)
	for _, c := range []byte(name) {
		hash = hash*33 + uint32(c)
	}
	table = table.Add(len(header) + 8*int(bloomWords))
	index, err := im.readTableEntry(table, hash%buckets)
	for last := index == 0; !last && err == nil && len(indexes) < maxHashChain; index++ {
		indexes = append(indexes, index)
		hash, err = im.readTableEntry(table, buckets+index-firstHashed)
		last = hash&1 != 0
	}
	return indexes, err
}

// readSysVChain returns the symbol indexes in name's bucket of DT_HASH, a linked
// list.
func (im *Image) readSysVChain(name string) (indexes []uint32, err error) {
	table := im.tables[elf.DT_HASH]
	if table == 0 {
		return nil, nil
	}
	buckets, err := im.readTableEntry(table, 0)
	if err != nil || buckets == 0 {
		return nil, err
	}
	var hash uint32
	for _, c := range []byte(name) {
		hash = hash<<4 + uint32(c)
		hash = (hash ^ hash>>24&0xf0) & 0x0fffffff
	}
	table = table.Add(8)
	index, err := im.readTableEntry(table, hash%buckets)
	for index != 0 && err == nil && len(indexes) < maxHashChain {
		indexes = append(indexes, index)
		index, err = im.readTableEntry(table, buckets+index)
	}
	return indexes, err
}

func (im *Image) readTableEntry(table Address, i uint32) (uint32, error) {
	s, err := ReadStruct(im.memory, table.Add(4*int(i)), 4)
	return s.Uint32(0), err
}

func readArray[T elf.Header64 | elf.Prog64 | elf.Dyn64 | elf.Sym64](m Memory, a Address, n int) ([]T, error) {
	array := make([]T, n)
	raw, err := ReadStruct(m, a, binary.Size(array))
	if err != nil {
		return nil, err
	}
	_, err = binary.Decode(raw, binary.LittleEndian, array)
	return array, err
}
