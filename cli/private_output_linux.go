package cli

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// createTempOutput creates an unnamed file in directory with O_TMPFILE, so that no
// file remains even after SIGKILL. It falls back to a named file on file systems
// without O_TMPFILE, such as NFS.
func createTempOutput(directory string) (*tempOutput, error) {
	file, err := os.OpenFile(directory, os.O_WRONLY|unix.O_TMPFILE, privateMode)
	if err != nil {
		return createNamedTempOutput(directory)
	}
	return &tempOutput{File: file}, nil
}

// link gives an unnamed file a temporary name in directory.
func (f *tempOutput) link(directory string) error {
	path := filepath.Join(directory, tempOutputPrefix+rand.Text())
	if err := unix.Linkat(unix.AT_FDCWD, fmt.Sprintf("/proc/self/fd/%d", f.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW); err != nil {
		return &os.PathError{Op: "link", Path: path, Err: err}
	}
	f.path = path
	return nil
}
