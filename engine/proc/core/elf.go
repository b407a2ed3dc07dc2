package core

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// The sizes of ELF structures in bytes. Package debug/elf is not used for parsing:
// it requires the section headers, which the header page of a mapped file lacks,
// and does not report the expected size of a truncated file.

const (
	fileHeaderSize    = 64
	programHeaderSize = 56
	sectionHeaderSize = 64
	noteHeaderSize    = 12
	// extendedCount is PN_XNUM: the number of program headers is in section header 0.
	extendedCount = 0xffff
)

// addSaturating returns a+b, or math.MaxUint64 on overflow.
func addSaturating(a, b uint64) uint64 {
	if sum, carry := bits.Add64(a, b, 0); carry == 0 {
		return sum
	}
	return math.MaxUint64
}

// sliceFile returns size bytes of data at offset, or a [*TruncatedError].
func sliceFile(data []byte, offset, size uint64) (proc.Struct, error) {
	end := addSaturating(offset, size)
	if end > uint64(len(data)) {
		return nil, &TruncatedError{ExpectedSize: end, ActualSize: uint64(len(data))}
	}
	return data[offset:end:end], nil
}

func decodeAt[T any](data []byte, offset, size uint64, value *T) error {
	encoded, err := sliceFile(data, offset, size)
	if err == nil {
		_, err = binary.Decode(encoded, binary.LittleEndian, value)
	}
	return err
}

// parseFileHeader returns the ELF header of a supported architecture.
func parseFileHeader(data []byte) (header elf.Header64, err error) {
	if err := decodeAt(data, 0, fileHeaderSize, &header); err != nil {
		return header, err
	}
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) || elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || arch.Find(elf.Machine(header.Machine)) == nil {
		return header, fmt.Errorf("the architecture is %v (%v), and only x86-64 and arm64 are supported", elf.Machine(header.Machine), elf.Class(header.Ident[elf.EI_CLASS]))
	}
	return header, nil
}

func parseProgramHeaders(data []byte) ([]elf.Prog64, error) {
	header, err := parseFileHeader(data)
	if err != nil {
		return nil, err
	}
	if header.Phentsize != programHeaderSize {
		return nil, fmt.Errorf("%w: a program header has %d bytes, expected %d", ErrCorrupt, header.Phentsize, programHeaderSize)
	}
	count := uint64(header.Phnum)
	if count == extendedCount {
		var section elf.Section64
		if err := decodeAt(data, header.Shoff, sectionHeaderSize, &section); err != nil {
			return nil, err
		}
		count = uint64(section.Info)
	}
	table, err := sliceFile(data, header.Phoff, count*programHeaderSize)
	if err != nil {
		return nil, err
	}
	programs := make([]elf.Prog64, count)
	_, err = binary.Decode(table, binary.LittleEndian, programs)
	return programs, err
}

// A note is an entry of a PT_NOTE segment.
type note struct {
	name        string
	kind        elf.NType
	description proc.Struct
}

func parseNotes(data proc.Struct) (notes []note, err error) {
	align := func(size uint64) uint64 { return (size + 3) &^ 3 }
	for len(data) >= noteHeaderSize {
		nameSize, descriptionSize := uint64(data.Uint32(0)), uint64(data.Uint32(4))
		name, nameErr := sliceFile(data, noteHeaderSize, nameSize)
		description, descriptionErr := sliceFile(data, noteHeaderSize+align(nameSize), descriptionSize)
		if errors.Join(nameErr, descriptionErr) != nil {
			return nil, fmt.Errorf("%w: a note of %d bytes exceeds the %d that remain of its segment", ErrCorrupt, nameSize+descriptionSize, len(data))
		}
		notes = append(notes, note{parseCString(name), elf.NType(data.Uint32(8)), description})
		data = data[min(noteHeaderSize+align(nameSize)+align(descriptionSize), uint64(len(data))):]
	}
	return notes, nil
}

func parseCString(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

// findBuildID returns the GNU build ID in the first page of an ELF file, or nil.
func findBuildID(headerPage []byte) []byte {
	const buildIDNote = 3 // NT_GNU_BUILD_ID
	// Headers and notes that are invalid or extend beyond headerPage are ignored.
	programs, _ := parseProgramHeaders(headerPage)
	for _, program := range programs {
		if elf.ProgType(program.Type) != elf.PT_NOTE {
			continue
		}
		data, _ := sliceFile(headerPage, program.Off, program.Filesz)
		notes, _ := parseNotes(data)
		for _, n := range notes {
			if n.name == "GNU" && n.kind == buildIDNote {
				return n.description
			}
		}
	}
	return nil
}
