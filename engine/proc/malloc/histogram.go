package malloc

import "math/bits"

// ClassCount is the number of size classes. They are jemalloc's on x86-64: 8, 16,
// 32, 48, 64, and then four equal steps per doubling.
const ClassCount = 232

// firstGeometricClass is the index of the class of 80 bytes.
const firstGeometricClass = 5

// GetClassSize returns the largest block size in bytes of the class at index, which
// must be in [0, ClassCount).
func GetClassSize(index int) int64 {
	if index < firstGeometricClass {
		return max(8, 16*int64(index))
	}
	index -= firstGeometricClass
	return int64(5+index%4) << (4 + index/4)
}

// FindClass returns the index of the smallest class for a block of size bytes.
func FindClass(size int64) int {
	switch {
	case size <= 8:
		return 0
	case size <= 64:
		return int(size+15) / 16
	}
	doublingCount := bits.Len64(uint64(size-1)) - 7
	return firstGeometricClass + 4*doublingCount + int((size-1)>>(4+doublingCount))%4
}

// A Histogram counts blocks and their bytes by class index.
type Histogram [ClassCount]struct{ Count, Bytes int64 }

// AddBlocks adds count blocks of size bytes to the class at index.
func (h *Histogram) AddBlocks(index int, count, size int64) {
	h[index].Count += count
	h[index].Bytes += count * size
}

// Merge adds all blocks of other to h.
func (h *Histogram) Merge(other *Histogram) {
	for i, class := range other {
		h[i].Count += class.Count
		h[i].Bytes += class.Bytes
	}
}
