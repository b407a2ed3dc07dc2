package core

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// maxMappingSize is the size of the user address space with five-level paging.
const maxMappingSize = 1 << 56

// A region is a mapping, with the prefix of its contents that the core file
// contains.
type region struct {
	proc.Mapping
	data []byte
}

func parseCore(data []byte) (*File, error) {
	if len(data) >= HeaderSize && !IsCore(data) {
		return nil, errors.New("not an ELF core file")
	}
	programs, err := parseProgramHeaders(data)
	if err != nil {
		return nil, err
	}
	var expectedSize uint64
	for _, program := range programs {
		if program.Filesz > 0 {
			expectedSize = max(expectedSize, addSaturating(program.Off, program.Filesz))
		}
	}
	if _, err := sliceFile(data, 0, expectedSize); err != nil {
		return nil, err
	}
	notes, err := readProcessNotes(data, programs)
	if err != nil {
		return nil, err
	}
	regions, err := buildRegions(data, programs, notes.fileMappings)
	if err != nil {
		return nil, err
	}
	return buildFile(notes, resolveImages(regions))
}

// getContents returns the bytes in data of the segment program, whose bounds
// parseCore has checked.
func getContents(data []byte, program elf.Prog64) []byte {
	contents, _ := sliceFile(data, program.Off, program.Filesz) // Only an empty segment can lie beyond data.
	return contents
}

func readProcessNotes(data []byte, programs []elf.Prog64) (*processNotes, error) {
	header, err := parseFileHeader(data)
	if err != nil {
		return nil, err
	}
	result := &processNotes{registers: arch.Find(elf.Machine(header.Machine)).StatusRegisters, pageSize: proc.MinPageSize}
	var totalSize uint64
	for _, program := range programs {
		if elf.ProgType(program.Type) != elf.PT_NOTE {
			continue
		}
		if totalSize += program.Filesz; totalSize > uint64(len(data)) {
			return nil, fmt.Errorf("%w: its note segments overlap", ErrCorrupt)
		}
		notes, err := parseNotes(getContents(data, program))
		if err != nil {
			return nil, err
		}
		for _, n := range notes {
			if err := result.addNote(n); err != nil {
				return nil, err
			}
		}
	}
	switch {
	case len(result.threads) == 0:
		return nil, fmt.Errorf("%w: it lists no threads (NT_PRSTATUS)", ErrCorrupt)
	case len(result.fileMappings) == 0:
		return nil, fmt.Errorf("%w: it lists no mapped files (NT_FILE)", ErrCorrupt)
	}
	return result, nil
}

// buildRegions joins the PT_LOAD segments with the mapped files. gcore writes no
// segment for a mapping that it omits, whose Perms are then left empty.
func buildRegions(data []byte, programs []elf.Prog64, fileMappings []proc.Mapping) ([]region, error) {
	var regions []region
	indexes := map[proc.Range]int{}
	for _, program := range programs {
		if elf.ProgType(program.Type) == elf.PT_LOAD && program.Memsz > 0 {
			r := proc.Range{Start: proc.Address(program.Vaddr), End: proc.Address(program.Vaddr + program.Memsz)}
			indexes[r] = len(regions)
			regions = append(regions, region{proc.Mapping{Range: r, Perms: formatPerms(program.Flags)}, getContents(data, program)})
		}
	}
	for _, m := range fileMappings {
		if index, hasSegment := indexes[m.Range]; hasSegment {
			m.Perms = regions[index].Perms
			regions[index].Mapping = m
		} else {
			regions = append(regions, region{Mapping: m})
		}
	}
	slices.SortFunc(regions, func(a, b region) int { return cmp.Compare(a.Start, b.Start) })
	var previousEnd proc.Address
	for _, r := range regions {
		isAligned := (r.Start|r.End|proc.Address(len(r.data))|proc.Address(r.Offset))%proc.MinPageSize == 0
		if !isAligned || r.Start < previousEnd || r.End <= r.Start || r.End-r.Start > maxMappingSize || len(r.data) > r.Size() {
			return nil, fmt.Errorf("%w: the mapping %v-%v with %d bytes of data is invalid or overlaps another", ErrCorrupt, r.Start, r.End, len(r.data))
		}
		previousEnd = r.End
	}
	return regions, nil
}

// formatPerms converts ELF segment flags to a permission string. Every mapping is
// marked private, because a core file does not record sharing.
func formatPerms(flags uint32) string {
	perms := []byte("---p")
	for index, flag := range []elf.ProgFlag{elf.PF_R, elf.PF_W, elf.PF_X} {
		if elf.ProgFlag(flags)&flag != 0 {
			perms[index] = "rwx"[index]
		}
	}
	return string(perms)
}

func buildFile(notes *processNotes, regions []region) (*File, error) {
	file := &File{Copy: &proc.Copy{Threads: notes.threads, PageSize: notes.pageSize}, PID: notes.pid, Command: notes.command}
	hasAnonymousMemory := false
	for _, r := range regions {
		file.Mappings = append(file.Mappings, r.Mapping)
		if len(r.data) > 0 {
			file.Segments = append(file.Segments, proc.Segment{Start: r.Start, Data: r.data})
			hasAnonymousMemory = hasAnonymousMemory || r.Inode == 0 && r.IsWritable()
		}
		if r.Contains(notes.entryPoint) {
			file.Executable = r.Path
		}
	}
	if !hasAnonymousMemory { // The heap would read as zeros.
		return nil, errors.New("the core file holds no anonymous memory; set /proc/PID/coredump_filter to 0x33 before it is written")
	}
	file.files = newFileReader(file.Mappings, collectHeaderPages(regions))
	file.Files = file.files
	return file, nil
}
