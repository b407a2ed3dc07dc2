//go:build amd64 || arm64

package capture

import (
	"errors"
	"os"
	"strings"

	"gcview/engine/proc"
)

// A fileReader implements [proc.Copy.Files]. It reads the mapped files, which
// faults nothing into the target and still works after the target has exited.
type fileReader struct {
	process  *proc.Process
	mappings []proc.Mapping
	// files contains a nil value for a file that cannot be opened.
	files map[fileKey]*os.File
}

type fileKey struct {
	path  string
	inode uint64
}

// newFileReader takes ownership of process, and opens its currently mapped files.
func newFileReader(process *proc.Process) *fileReader {
	reader := &fileReader{process: process, files: map[fileKey]*os.File{}}
	mappings, _ := process.ListMappings() // scanMemory reports this error.
	reader.openFiles(mappings)
	return reader
}

// openFiles sets r.mappings to mappings, and opens the files that are not yet in
// r.files.
func (r *fileReader) openFiles(mappings []proc.Mapping) {
	r.mappings = mappings
	for _, m := range mappings {
		key := fileKey{m.Path, m.Inode}
		if _, isKnown := r.files[key]; !isKnown && m.Inode != 0 && isRegularPath(m.Path) {
			r.files[key], _ = r.process.OpenFile(m)
		}
	}
}

// isRegularPath reports whether path is neither a label such as "[heap]" nor a
// device. Opening a device can have side effects.
func isRegularPath(path string) bool {
	return strings.HasPrefix(path, "/") && (!strings.HasPrefix(path, "/dev/") || strings.HasPrefix(path, "/dev/shm/"))
}

// Read implements [proc.Memory].
func (r *fileReader) Read(buffer []byte, address proc.Address) error {
	return proc.ReadMappedRange(r.mappings, buffer, address, func(m proc.Mapping, part []byte, start proc.Address) error {
		if file := r.files[fileKey{m.Path, m.Inode}]; file != nil {
			return m.ReadFile(file, part, start)
		}
		if m.Perms[3] == 's' || !isRegularPath(m.Path) { // Reading shared memory would allocate its unpopulated pages.
			return &proc.FaultError{Addr: start, Size: len(part)}
		}
		// Without privileges, a file that a deployment deleted is readable only through the
		// process's memory.
		return r.process.Read(part, start)
	})
}

func (r *fileReader) Close() error {
	err := r.process.Close()
	for _, file := range r.files {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}
