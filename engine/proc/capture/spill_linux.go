//go:build amd64 || arm64

package capture

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A spillFile is an unlinked file with mode 0600. Its page cache is also charged to
// the cgroup, but the kernel reclaims clean pages before an OOM kill.
type spillFile struct {
	file                  *os.File
	maxSize, maxDirtySize int64
	mapping               []byte

	mutex     sync.Mutex
	dirtySize int64
}

func listSpillDirectories() []string {
	directories := []string{os.TempDir(), "/var/tmp"}
	if directory, err := os.UserCacheDir(); err == nil {
		directories = append(directories, directory)
	}
	return slices.Compact(directories)
}

// createSpillFile creates the file in the first of directories that is on a disk
// and has capacity bytes free.
func createSpillFile(directories []string, capacity, maxDirtySize int64) (*spillFile, error) {
	var reasons []string
	for _, directory := range directories {
		file, err := createUnlinkedFile(directory, capacity)
		if err == nil {
			return &spillFile{file: file, maxSize: capacity, maxDirtySize: maxDirtySize}, nil
		}
		reasons = append(reasons, fmt.Sprintf("%s: %v", directory, err))
	}
	return nil, errors.New(strings.Join(reasons, "; "))
}

func createUnlinkedFile(directory string, capacity int64) (*os.File, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(directory, &stat); err != nil {
		return nil, err
	}
	if stat.Type == unix.TMPFS_MAGIC || stat.Type == unix.RAMFS_MAGIC {
		return nil, errors.New("its file system is in memory")
	}
	if freeSize := int64(stat.Bavail) * stat.Bsize; freeSize < capacity {
		return nil, fmt.Errorf("%s free, %s needed", formatBytes(freeSize), formatBytes(capacity))
	}
	file, err := os.CreateTemp(directory, "gcview-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (f *spillFile) capacity() int64 { return f.maxSize }

func (f *spillFile) write(offset int64, size int, scratch *[]byte, fill func([]byte) error) error {
	*scratch = slices.Grow((*scratch)[:0], size)[:size]
	if err := fill(*scratch); err != nil {
		return err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.dirtySize+int64(size) > f.maxDirtySize {
		if err := f.flush(); err != nil {
			return err
		}
		// Otherwise the next writes would make the kernel reclaim from the target.
		_ = unix.Fadvise(int(f.file.Fd()), 0, 0, unix.FADV_DONTNEED)
	}
	f.dirtySize += int64(size)
	_, err := f.file.WriteAt(*scratch, offset)
	return err
}

func (f *spillFile) flush() error {
	f.dirtySize = 0
	return f.file.Sync()
}

func (f *spillFile) finish(size int64) (_ []byte, err error) {
	if err := f.flush(); err != nil {
		return nil, err
	}
	f.mapping, err = unix.Mmap(int(f.file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	return f.mapping, os.NewSyscallError("mmap", err)
}

func (f *spillFile) Close() error {
	var err error
	if f.mapping != nil {
		err = unix.Munmap(f.mapping)
	}
	return errors.Join(err, f.file.Close())
}
