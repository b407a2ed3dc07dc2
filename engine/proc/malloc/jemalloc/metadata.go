package jemalloc

import (
	"slices"

	"gcview/engine/proc"
)

// jemalloc allocates its metadata from base blocks, which are outside all extents.
// These are the offsets in base_block_t.
const (
	baseSize = 0
	// baseNext points to the previously allocated block of the same arena.
	baseNext = 8
	// The unused tail of a block ends where the block does.
	baseTailAddress = 24
	baseTailSize    = 32
	baseHeaderSize  = 40

	baseAlignment = 2 << 20
	// maxBaseSize limits the search for the header of a block.
	maxBaseSize = 1 << 30
)

// addMetadataHint records that address is inside a base block.
func (w *walker) addMetadataHint(address proc.Address) {
	if hint, recent := address.Floor(baseAlignment), &w.recentHints[uint8(address/baseAlignment)]; *recent != hint {
		w.metadataHints[hint], *recent = true, hint
	}
}

// findBaseBlocks returns the base blocks that contain a leaf or a descriptor, and their
// predecessors.
func (w *walker) findBaseBlocks() (blocks []proc.Range) {
	isVisited := func(address proc.Address) bool {
		return slices.ContainsFunc(blocks, func(block proc.Range) bool { return block.Contains(address) })
	}
	for hint := range w.metadataHints {
		if isVisited(hint) {
			continue
		}
		for start := findBaseBlock(w.memory, w.pages, hint); start != 0 && !isVisited(start); {
			block, next, ok := readBaseBlock(w.memory, w.pages, start)
			if !ok {
				break
			}
			blocks, start = append(blocks, block), next
		}
	}
	return blocks
}

// findBaseBlock returns the start of the base block that contains address, or 0.
func findBaseBlock(memory proc.Memory, pages *proc.PageCounter, address proc.Address) proc.Address {
	for start := address.Floor(baseAlignment); start != 0 && address-start < maxBaseSize; start -= baseAlignment {
		if block, _, ok := readBaseBlock(memory, pages, start); ok && block.Contains(address) {
			return start
		}
	}
	return 0
}

func readBaseBlock(memory proc.Memory, pages *proc.PageCounter, start proc.Address) (block proc.Range, next proc.Address, ok bool) {
	if start%baseAlignment != 0 || start >= treeSpan || pages.IsAbsent(start) {
		return proc.Range{}, 0, false
	}
	header, err := proc.ReadStruct(memory, start, baseHeaderSize)
	size := header.Pointer(baseSize)
	block = proc.Range{Start: start, End: start + size}
	ok = err == nil && size != 0 && size <= maxBaseSize && size%baseAlignment == 0 &&
		header.Pointer(baseTailAddress)+header.Pointer(baseTailSize) == block.End
	return block, header.Pointer(baseNext), ok
}
