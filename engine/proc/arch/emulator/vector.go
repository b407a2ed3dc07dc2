package emulator

// A Vector is a 128-bit register, low half first.
type Vector [2]uint64

// ScratchVector is the index in [Machine.Vectors] after the architectural registers.
const ScratchVector = 32

// GetLane returns element index of a vector of integers of size bytes.
func (v Vector) GetLane(size, index int) uint64 {
	return v[size*index/8] >> (size * index % 8 * 8) & ComputeMask(size)
}

// BuildVector returns the vector whose elements of size bytes are lane(index).
func BuildVector(size int, lane func(index int) uint64) (v Vector) {
	for index := range 16 / size {
		v[size*index/8] |= lane(index) & ComputeMask(size) << (size * index % 8 * 8)
	}
	return v
}
