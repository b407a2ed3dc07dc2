// Package core reads the core file of an x86-64 or arm64 Linux process, written by the
// kernel or by gdb's gcore, as a [proc.Copy]. It works on every platform.
package core

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/edsrzf/mmap-go"

	"gcview/engine/proc"
)

// HeaderSize is the number of bytes that [IsCore] needs.
const HeaderSize = elf.EI_NIDENT + 2

// IsCore reports whether header, the start of a file, is the header of an ELF core
// file.
func IsCore(header []byte) bool {
	return len(header) >= HeaderSize && bytes.HasPrefix(header, []byte(elf.ELFMAG)) &&
		elf.Type(binary.LittleEndian.Uint16(header[elf.EI_NIDENT:])) == elf.ET_CORE
}

// A TruncatedError indicates that a core file is shorter than its headers require.
type TruncatedError struct{ ExpectedSize, ActualSize uint64 }

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("the core file is truncated: expected at least %d bytes, found %d; check `ulimit -c` and the free disk space, or copy it again",
		e.ExpectedSize, e.ActualSize)
}

// ErrCorrupt is wrapped by the errors for headers and notes that are invalid.
var ErrCorrupt = errors.New("the core file is corrupt")

// A File is an open core file. A core file records neither inode numbers nor labels
// such as "[heap]": the Inode of a mapping is a synthetic file identifier.
type File struct {
	*proc.Copy
	PID int
	// Command is the command line, which the core file limits to 80 bytes.
	Command string
	// Executable is the path of the program, or "" if it is unknown.
	Executable string

	files *fileReader
	data  mmap.MMap
}

// Open maps a core file into memory. The file must not shrink while it is open.
func Open(path string) (*File, error) {
	file, err := openRegularFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // The file is read-only.
	data, err := mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: mapping the core file: %w", path, err)
	}
	core, err := parseCore(data)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), data.Unmap())
	}
	core.data = data
	return core, nil
}

// openRegularFile opens path. It rejects a FIFO or a device, for which open can
// block or have side effects, and an empty file, which cannot be mapped.
func openRegularFile(path string) (*os.File, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, &os.PathError{Op: "open", Path: path, Err: errors.New("not a regular file")}
	case info.Size() == 0:
		return nil, &os.PathError{Op: "open", Path: path, Err: errors.New("the file is empty")}
	}
	return os.Open(path)
}

// CheckFile returns a [*MappedFileError] if the mapped file at path is missing, or
// differs from the file that the process had mapped.
func (f *File) CheckFile(path string) error {
	_, err := f.files.openFile(path)
	return err
}

// Close unmaps the core file. Any slice of it, such as a result of
// [proc.Copy.View], is invalid afterwards.
func (f *File) Close() error {
	err := f.files.closeFiles()
	if f.data != nil {
		err = errors.Join(err, f.data.Unmap())
	}
	f.Mappings, f.Segments = nil, nil
	return err
}
