package graph

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// makeResident is make([]T, length) for a large slice that is about to be written in
// full. One system call is faster than a fault for each page, and a page that is read
// before it is written would fault twice.
func makeResident[T any](length int) []T {
	s := make([]T, length)
	start := unsafe.Pointer(unsafe.SliceData(s))
	bytes := unsafe.Slice((*byte)(start), length*int(unsafe.Sizeof(s[0])))
	if offset := int(-uintptr(start) % uintptr(os.Getpagesize())); offset < len(bytes) {
		_ = unix.Madvise(bytes[offset:], unix.MADV_POPULATE_WRITE) // Before Linux 5.14 it fails, and the pages fault as usual.
	}
	return s
}
