package core

import (
	"bytes"
	"debug/elf"
	"slices"
	"sort"

	"gcview/engine/proc"
)

// collectHeaderPages returns the first page of each mapped ELF file, by path. The
// default coredump_filter includes those pages.
func collectHeaderPages(regions []region) map[string][]byte {
	pages := map[string][]byte{}
	for _, r := range regions {
		if r.hasELFHeader() && pages[r.Path] == nil {
			pages[r.Path] = r.data[:proc.MinPageSize]
		}
	}
	return pages
}

func (r region) hasELFHeader() bool {
	return r.Inode != 0 && r.Offset == 0 && bytes.HasPrefix(r.data, []byte(elf.ELFMAG))
}

func findRegion(regions []region, address proc.Address) *region {
	index := sort.Search(len(regions), func(i int) bool { return regions[i].End > address })
	if index == len(regions) || !regions[index].Contains(address) {
		return nil
	}
	return &regions[index]
}

// matchSegments returns the region and flags of each PT_LOAD segment of the ELF
// file that starts at first. It returns nil unless every segment is at the address
// that the dynamic loader would assign.
func matchSegments(regions []region, first region) map[*region]uint32 {
	programs, _ := parseProgramHeaders(first.data[:proc.MinPageSize]) // An invalid header matches nothing.
	programs = slices.DeleteFunc(programs, func(p elf.Prog64) bool { return elf.ProgType(p.Type) != elf.PT_LOAD || p.Filesz == 0 })
	flags := map[*region]uint32{}
	for _, program := range programs {
		address := first.Start + proc.Address(program.Vaddr) - proc.Address(programs[0].Vaddr).Floor(proc.MinPageSize)
		r := findRegion(regions, address)
		if r == nil || r.Inode != first.Inode || r.Offset+uint64(address-r.Start) != program.Off {
			return nil
		}
		if elf.ProgFlag(program.Flags)&elf.PF_W != 0 && r.Start == first.Start && len(programs) > 1 {
			return nil // The file is mapped as plain data, and its virtual addresses coincide with its file offsets.
		}
		flags[r] |= program.Flags
	}
	return flags
}

// resolveImages sets the Perms that gcore omits, and removes the plain data
// mappings of loaded files. A crash handler creates such mappings to read debug
// information, and their headers would be misidentified as a second copy of the
// library.
func resolveImages(regions []region) []region {
	loadedInodes, loadedStarts := map[uint64]bool{}, map[proc.Address]bool{}
	for _, first := range regions {
		if !first.hasELFHeader() {
			continue
		}
		for r, flags := range matchSegments(regions, first) {
			loadedInodes[r.Inode], loadedStarts[r.Start] = true, true
			if r.Perms == "" {
				r.Perms = formatPerms(flags)
			}
		}
	}
	for index := range regions {
		if regions[index].Perms == "" {
			regions[index].Perms = formatPerms(uint32(elf.PF_R))
		}
	}
	return slices.DeleteFunc(regions, func(r region) bool {
		return r.Offset == 0 && loadedInodes[r.Inode] && !loadedStarts[r.Start] && !r.IsWritable()
	})
}
