package glibc

import (
	"context"
	"slices"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
)

const (
	// mappedScanTimeout is sufficient for about 100 GiB of mappings, and leaves time to
	// walk the heaps.
	mappedScanTimeout = time.Second
	// hugePageFlag is set from 2.43 in the prev_size of a chunk mapped with MAP_HUGETLB.
	hugePageFlag = 1
)

// decodeMappedSize returns the size of the mapping that starts with header, or 0 if
// header is not that of an mmapped chunk.
func (l *layout) decodeMappedSize(header proc.Struct) uint64 {
	size := header.Uint64(chunkSize) - isMmapped + l.mappedChunkOverhead
	if header.Uint64(chunkPrevSize)&^hugePageFlag != 0 || size%uint64(proc.HostPageSize) != 0 {
		return 0
	}
	return size
}

// isMappedBlock reports whether block is an unaligned allocation that has a mapping of
// its own.
func (l *layout) isMappedBlock(memory proc.Memory, block proc.Address) bool {
	header, err := proc.ReadStruct(memory, block.Add(-chunkLink), chunkLink)
	return err == nil && block.Floor(proc.HostPageSize).Add(chunkLink) == block && l.decodeMappedSize(header) != 0
}

// isWritableAnonymous reports whether malloc may have created m. An anonymous mapping
// may have a name, and one with MAP_HUGETLB has an inode.
func isWritableAnonymous(m proc.Mapping) bool {
	return m.IsWritable() && (m.Inode == 0 && m.Path != "[stack]" || m.Path == "/anon_hugepage")
}

// addAllMappedChunks scans the mappings in ascending order of size. A mapping may
// reserve terabytes, and in this order the memory skipped on timeout is unlikely to
// belong to malloc.
func (m *measurement) addAllMappedChunks(ctx context.Context, l *layout, skip func(proc.Address) bool) error {
	ctx, cancel := proc.WithCPUTimeout(ctx, mappedScanTimeout)
	defer cancel()
	pages, err := m.process.OpenPageCounter()
	if err != nil {
		return err
	}
	defer pages.Close()
	for _, mapping := range slices.SortedStableFunc(slices.Values(m.maps), func(a, b proc.Mapping) int { return a.Size() - b.Size() }) {
		if isWritableAnonymous(mapping) && mapping.Path != "[heap]" {
			m.addMappedChunks(ctx, l, pages, mapping.Range, skip)
		}
	}
	return pages.Err()
}

// addMappedChunks adds the chunks in mapping that were allocated with mmap. The kernel
// merges adjacent mappings, so a chunk may start at any page.
func (m *measurement) addMappedChunks(ctx context.Context, l *layout, pages *proc.PageCounter, mapping proc.Range, skip func(proc.Address) bool) {
	header := make(proc.Struct, chunkLink)
	for at := mapping.Start; at < mapping.End && ctx.Err() == nil; at = at.Add(proc.HostPageSize) {
		// skip comes first, because the pagemap of resident pages is expensive to read.
		if skip(at) {
			continue
		}
		if end := pages.SkipNonResident(at); end > at {
			at = end.Add(-proc.HostPageSize)
			continue
		}
		if m.process.Read(header, at) != nil {
			continue
		}
		size := l.decodeMappedSize(header)
		if size == 0 || size > uint64(mapping.End-at) {
			continue
		}
		chunk := proc.Range{Start: at, End: at + proc.Address(size)}
		m.usage.Add(malloc.Totals{Used: int64(size), UsedResident: pages.CountResidentBytes(chunk)})
		m.usage.Histogram.AddBlocks(malloc.FindClass(int64(size)), 1, int64(size))
		m.usage.Ranges = append(m.usage.Ranges, chunk)
		at = chunk.End.Add(-proc.HostPageSize)
	}
}
