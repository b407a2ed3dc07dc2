package core

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	"gcview/engine/proc"
)

// A MappedFileError indicates that a mapped file, whose code and constants the core
// file omits, cannot be used.
type MappedFileError struct {
	Path string
	Err  error
}

func (e *MappedFileError) Error() string {
	return fmt.Sprintf("the core file needs %q: %v; run gcview on the host or in the container image that the process ran in", e.Path, e.Err)
}

func (e *MappedFileError) Unwrap() error { return e.Err }

// A fileReader implements [proc.Copy.Files]. It opens and verifies each file on first use.
type fileReader struct {
	mappings    []proc.Mapping
	headerPages map[string][]byte

	mutex sync.Mutex
	files map[string]openResult
}

type openResult struct {
	file *os.File
	err  error
}

func newFileReader(mappings []proc.Mapping, headerPages map[string][]byte) *fileReader {
	return &fileReader{mappings: mappings, headerPages: headerPages, files: map[string]openResult{}}
}

// Read implements [proc.Memory].
func (r *fileReader) Read(buffer []byte, address proc.Address) error {
	return proc.ReadMappedRange(r.mappings, buffer, address, func(m proc.Mapping, part []byte, start proc.Address) error {
		file, err := r.openFile(m.Path)
		if err != nil {
			return err
		}
		if err := m.ReadFile(file, part, start); err != nil {
			return &MappedFileError{m.Path, err}
		}
		return nil
	})
}

func (r *fileReader) openFile(path string) (*os.File, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	result, isKnown := r.files[path]
	if !isKnown {
		if result.file, result.err = openRegularFile(path); result.err == nil {
			result.err = r.verifyFile(path, result.file)
		}
		if pathErr, ok := errors.AsType[*fs.PathError](result.err); ok {
			result.err = pathErr.Err
		}
		if result.err != nil {
			result.err = &MappedFileError{path, result.err}
		}
		r.files[path] = result
	}
	return result.file, result.err
}

func (r *fileReader) verifyFile(path string, file *os.File) error {
	expectedPage, actualPage := r.headerPages[path], make([]byte, proc.MinPageSize)
	if err := (proc.Mapping{}).ReadFile(file, actualPage, 0); err != nil {
		return err
	}
	expectedID, actualID := findBuildID(expectedPage), findBuildID(actualPage)
	switch {
	case expectedPage == nil && bytes.HasPrefix(actualPage, []byte(elf.ELFMAG)):
		return errors.New("it cannot be verified, because coredump_filter excluded ELF headers (bit 4)")
	case expectedPage == nil && slices.ContainsFunc(r.mappings, func(m proc.Mapping) bool { return m.Path == path && m.Deleted }):
		return errors.New("it was replaced after the process mapped it")
	case expectedPage == nil: // A data file has no build ID or header page to verify.
		return nil
	case len(expectedID) > 0 && len(actualID) > 0 && !bytes.Equal(expectedID, actualID):
		return fmt.Errorf("the file here is a different build (build ID %x, expected %x)", actualID, expectedID)
	case (len(expectedID) == 0 || len(actualID) == 0) && !bytes.Equal(expectedPage, actualPage):
		return errors.New("the file here is a different build (its first page differs)")
	}
	return checkSegmentsPresent(expectedPage, file)
}

// checkSegmentsPresent rejects a truncated file, whose build ID still matches.
func checkSegmentsPresent(headerPage []byte, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	programs, _ := parseProgramHeaders(headerPage) // Headers beyond the page cannot be checked.
	for _, program := range programs {
		if end := addSaturating(program.Off, program.Filesz); elf.ProgType(program.Type) == elf.PT_LOAD && end > uint64(info.Size()) {
			return fmt.Errorf("the file here is truncated: expected at least %d bytes, found %d", end, info.Size())
		}
	}
	return nil
}

func (r *fileReader) closeFiles() (err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, result := range r.files {
		if result.file != nil {
			err = errors.Join(err, result.file.Close())
		}
	}
	clear(r.files)
	return err
}
