package core

import (
	"bytes"
	"debug/elf"
	"fmt"
	"strings"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

const (
	auxiliaryVectorNote elf.NType = 6          // NT_AUXV
	mappedFilesNote     elf.NType = 0x46494c45 // NT_FILE
)

// Sizes and offsets in bytes, in struct elf_prstatus and struct elf_prpsinfo.
const (
	registersOffset = 112
	processInfoSize = 136
	pidOffset       = 24
	commandOffset   = 56
)

// processNotes contains the process information parsed from the notes of a core
// file.
type processNotes struct {
	// registers is the layout of NT_PRSTATUS.
	registers    arch.RegisterLayout
	pageSize     int
	pid          int
	command      string
	entryPoint   proc.Address
	threads      []proc.ThreadState
	fileMappings []proc.Mapping
}

func (p *processNotes) addNote(n note) (err error) {
	data := n.description
	switch {
	case n.name != "CORE":
	case n.kind == elf.NT_PRSTATUS && len(data) < registersOffset+8*p.registers.Count, n.kind == elf.NT_PRPSINFO && len(data) < processInfoSize:
		return fmt.Errorf("%w: its %v note has only %d bytes", ErrCorrupt, n.kind, len(data))
	case n.kind == elf.NT_PRSTATUS:
		words := make([]uint64, p.registers.Count)
		for index := range words {
			words[index] = data.Uint64(registersOffset + 8*index)
		}
		p.threads = append(p.threads, p.registers.GetThreadState(words))
	case n.kind == elf.NT_PRPSINFO:
		p.pid, p.command = int(data.Uint32(pidOffset)), strings.TrimSpace(parseCString(data[commandOffset:processInfoSize]))
	case n.kind == auxiliaryVectorNote:
		return p.addAuxiliaryVector(data)
	case n.kind == mappedFilesNote:
		p.fileMappings, err = parseFileMappings(data)
	}
	return err
}

func (p *processNotes) addAuxiliaryVector(data proc.Struct) error {
	const pageSizeKey, entryPointKey = 6, 9 // AT_PAGESZ and AT_ENTRY
	for ; len(data) >= 16; data = data[16:] {
		switch key, value := data.Uint64(0), data.Uint64(8); {
		case key == entryPointKey:
			p.entryPoint = proc.Address(value)
		case key != pageSizeKey:
		case value != 4<<10 && value != 16<<10 && value != 64<<10:
			return fmt.Errorf("%w: its page size (AT_PAGESZ) is %d bytes, expected 4, 16 or 64 KiB", ErrCorrupt, value)
		default:
			p.pageSize = int(value)
		}
	}
	return nil
}

// parseFileMappings parses NT_FILE: a count, the unit of offsets, a start, end and
// offset for each mapping, and then their paths. It leaves Perms empty.
func parseFileMappings(data proc.Struct) ([]proc.Mapping, error) {
	const headerSize, entrySize = 16, 24
	if len(data) < headerSize || data.Uint64(0) > uint64(len(data)-headerSize)/entrySize {
		return nil, fmt.Errorf("%w: its NT_FILE note has more entries than fit in %d bytes", ErrCorrupt, len(data))
	}
	mappings := make([]proc.Mapping, data.Uint64(0))
	paths := []byte(data[headerSize+len(mappings)*entrySize:])
	inodes := map[string]uint64{}
	for index := range mappings {
		path, rest, isTerminated := bytes.Cut(paths, []byte{0})
		if paths = rest; !isTerminated {
			return nil, fmt.Errorf("%w: its NT_FILE note has %d paths for %d mappings", ErrCorrupt, index, len(mappings))
		}
		if inodes[string(path)] == 0 {
			inodes[string(path)] = uint64(len(inodes) + 1)
		}
		entry, m := data[headerSize+index*entrySize:], &mappings[index]
		m.Start, m.End, m.Offset = entry.Pointer(0), entry.Pointer(8), entry.Uint64(16)*data.Uint64(8)
		m.Inode = inodes[string(path)]
		m.Path, m.Deleted = strings.CutSuffix(string(path), " (deleted)")
	}
	return mappings, nil
}
