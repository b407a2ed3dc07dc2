package layout

// Through 3.2, young arrays, hashes and objects store their contents in one arena,
// the transient heap. Its blocks remain resident after first use.
const (
	TransientBlockCount = 1024
	TransientBlockSize  = 32 << 10
	TransientSize       = TransientBlockCount * TransientBlockSize

	// In struct transient_heap, which begins with three lists of blocks:
	TransientListCount        = 3
	TransientArenaOffset      = 56
	TransientArenaIndexOffset = 64 // 4 bytes
	TransientStructSize       = 72
)
