package trace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

// outputFiles is the set of files to which a live trace is being saved. After a
// write error a file is left as a truncated trace, and the source is unaffected.
type outputFiles struct {
	files []*os.File
	// err is the first error.
	err error
}

// createFile creates a file at path and copies the recorded data to it.
func (s *outputFiles) createFile(path string, recorded io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists; choose another name", path)
	} else if err != nil {
		return err
	}
	if _, err := io.Copy(file, recorded); err != nil {
		return errors.Join(err, file.Close())
	}
	s.files = append(s.files, file)
	return nil
}

func (s *outputFiles) write(p []byte) {
	s.files = slices.DeleteFunc(s.files, func(file *os.File) bool {
		_, err := file.Write(p)
		if err != nil {
			s.recordError(errors.Join(err, file.Close()))
		}
		return err != nil
	})
}

// finalizeFiles truncates each file after block last, appends an end marker and closes the
// file.
func (s *outputFiles) finalizeFiles(last blockInfo) {
	endMarker := make([]byte, headerSize)
	(&blockHeader{Flags: flagEnd, FirstFrame: last.FirstFrame + int64(last.FrameCount), HeapIndex: last.HeapIndex, Cycle: last.Cycle, LastMajorGC: last.LastMajorGC}).encodeTo(endMarker)
	for _, file := range s.files {
		s.recordError(file.Truncate(last.endOffset()))
		_, err := file.WriteAt(endMarker, last.endOffset())
		s.recordError(errors.Join(err, file.Close()))
	}
	s.files = nil
}

func (s *outputFiles) recordError(err error) {
	if s.err == nil && err != nil {
		s.err = fmt.Errorf("saving stopped, and the trace is readable up to there: %w", err)
	}
}

func (s *outputFiles) close() error {
	for _, file := range s.files {
		s.recordError(file.Close())
	}
	s.files = nil
	return s.err
}
