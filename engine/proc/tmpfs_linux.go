package proc

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"gcview/engine/units"
)

const (
	// An output on tmpfs leaves a fifth of the initial free memory unused, and at least
	// minMemoryReserve bytes, as the copy of a process does.
	memoryReserveDivisor, minMemoryReserve = 5, 24 << 20
	// memoryCheckInterval is the number of bytes written between two checks.
	memoryCheckInterval = 2 << 20
)

// LimitToFreeMemory returns a writer to file that fails before it exhausts memory.
// The pages of a file on tmpfs are charged to gcview's cgroup, which may be the
// target's, and the kernel cannot reclaim them.
func LimitToFreeMemory(file *os.File, name string) io.Writer {
	var stat unix.Statfs_t
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || unix.Fstatfs(int(file.Fd()), &stat) != nil ||
		stat.Type != unix.TMPFS_MAGIC && stat.Type != unix.RAMFS_MAGIC {
		return file
	}
	return newMemoryLimitedWriter(file, name, func() int64 { return AvailableMemory(os.Getpid()) })
}

type memoryLimitedWriter struct {
	out            io.Writer
	name           string
	readFreeMemory func() int64
	// The sizes are in bytes. Writes up to checkedSize are known to fit.
	reserveSize, writtenSize, checkedSize int64
}

func newMemoryLimitedWriter(out io.Writer, name string, readFreeMemory func() int64) *memoryLimitedWriter {
	return &memoryLimitedWriter{out: out, name: name, readFreeMemory: readFreeMemory, reserveSize: max(minMemoryReserve, readFreeMemory()/memoryReserveDivisor)}
}

func (w *memoryLimitedWriter) Write(data []byte) (int, error) {
	if w.writtenSize+int64(len(data)) > w.checkedSize {
		size := max(int64(len(data)), memoryCheckInterval)
		if freeSize := w.readFreeMemory(); freeSize-size < w.reserveSize {
			return 0, fmt.Errorf("%s is on a file system in memory, and more of it would risk an OOM kill (%s written, %s of memory free); "+
				"write to a disk, to a .zst file, or to a pipe with -o -", w.name, units.FormatBytes(w.writtenSize), units.FormatBytes(freeSize))
		}
		w.checkedSize = w.writtenSize + size
	}
	n, err := w.out.Write(data)
	w.writtenSize += int64(n)
	return n, err
}
