package live

import (
	"cmp"
	"slices"

	"gcview/engine/proc"
)

const (
	// A stack starts immediately above an inaccessible mapping of at most maxGuardSize
	// bytes or, from glibc 2.42, with a guard region inside its own mapping.
	maxGuardSize = 64 << 10
	maxStackSize = 32 << 20
)

// A stackFinder finds the stacks of threads and fibers among a process's mappings.
type stackFinder struct {
	pages *proc.PageCounter
	// mallocRanges is sorted by address.
	mallocRanges []proc.Range
	rubyPages    *rubyPageSet
}

// sumResidentStackBytes returns the resident bytes of all thread and fiber stacks.
func sumResidentStackBytes(pages *proc.PageCounter, maps []proc.Mapping, mallocRanges []proc.Range, rubyPages *rubyPageSet) (total int64) {
	slices.SortFunc(mallocRanges, func(a, b proc.Range) int { return cmp.Compare(a.Start, b.Start) })
	finder := stackFinder{pages, mallocRanges, rubyPages}
	var previous proc.Mapping
	for _, m := range maps {
		total += pages.CountResidentBytes(finder.findStacks(previous, m))
		previous = m
	}
	return total
}

// findStacks returns the part of m that consists of stacks, which may be empty.
// previous is the mapping below m.
func (f stackFinder) findStacks(previous, m proc.Mapping) proc.Range {
	if m.Path == "[stack]" {
		return m.Range
	}
	if m.Inode != 0 || !m.IsWritable() {
		return proc.Range{}
	}
	stacks := f.trimMergedMemory(m.Range, maxStackSize+proc.HostPageSize)
	isAboveGuard := previous.End == m.Start && previous.Perms == "---p" && previous.Inode == 0 && previous.Size() <= maxGuardSize
	switch {
	case stacks.Size() == 0:
	case isAboveGuard && stacks.Size() <= maxStackSize:
		return stacks
	case f.pages.IsGuard(m.Start):
		// Adjacent stacks with guard regions form one mapping of any size.
		return f.trimMergedMemory(m.Range, m.Size())
	}
	return proc.Range{}
}

// trimMergedMemory returns at most the first maxSize bytes of r, up to the first that
// belongs to malloc or to Ruby's heap. Before 6.7, Linux merges a stack with the
// anonymous mapping above it.
func (f stackFinder) trimMergedMemory(r proc.Range, maxSize int) proc.Range {
	r.End = min(r.End, r.Start.Add(maxSize))
	index, _ := slices.BinarySearchFunc(f.mallocRanges, r.Start+1, func(heap proc.Range, address proc.Address) int { return cmp.Compare(heap.End, address) })
	if index < len(f.mallocRanges) {
		r.End = min(r.End, max(r.Start, f.mallocRanges[index].Start.Floor(proc.HostPageSize)))
	}
	for address := r.Start.Ceil(f.rubyPages.pageSize); address < r.End; address = address.Add(f.rubyPages.pageSize) {
		if f.rubyPages.contains(address) {
			r.End = address
		}
	}
	return r
}
