package trace

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// A traceInput provides the bytes of a trace, which may still be growing.
type traceInput interface {
	io.ReaderAt
	io.Closer
	// poll returns the current size in bytes and whether the input is still growing.
	poll() (size int64, inputState inputState, err error)
}

type inputState uint8

const (
	inputComplete inputState = iota // no more data is being appended
	inputUnknown                    // not yet determined
	inputGrowing
)

// A fixedInput is an immutable trace.
type fixedInput struct{ *io.SectionReader }

func (f fixedInput) poll() (int64, inputState, error) { return f.Size(), inputComplete, nil }

func (fixedInput) Close() error { return nil }

// recorderTimeout is the time without file growth after which the recorder is
// assumed to have exited. A running recorder writes every flushInterval.
const recorderTimeout = 5 * flushInterval

// A fileInput is a trace file. If follow is true its growth is tracked; otherwise
// its initial size is used.
type fileInput struct {
	*os.File
	follow bool

	size           int64
	lastChangeTime time.Time
	state          inputState
}

func (f *fileInput) poll() (int64, inputState, error) {
	first := f.lastChangeTime.IsZero()
	if !first && !f.follow {
		return f.size, inputComplete, nil
	}
	info, err := f.Stat()
	switch {
	case err != nil:
		return f.size, inputComplete, err
	case info.Size() < f.size:
		return 0, inputComplete, errors.New("the file was replaced or cut while it was open; attach to it again")
	case first:
		// The modification time may come from another machine's clock.
		f.lastChangeTime = time.Now().Add(-max(0, time.Since(info.ModTime())))
		f.state = inputUnknown
	case info.Size() > f.size:
		f.lastChangeTime, f.state = time.Now(), inputGrowing
	}
	if !f.follow || time.Since(f.lastChangeTime) > recorderTimeout {
		f.state = inputComplete
	}
	f.size = info.Size()
	return f.size, f.state, nil
}

// A streamSpool buffers a stream in a private temporary file, so that the stream is
// seekable without using memory and its recorder never blocks.
type streamSpool struct {
	file *os.File
	// unlinked is true if the file was removed while open, which Unix permits, so Close
	// need not remove it.
	unlinked bool

	mu      sync.Mutex
	size    int64
	state   inputState
	err     error
	outputs outputFiles
}

func newStreamSpool(stream io.Reader) (*streamSpool, error) {
	file, err := os.CreateTemp("", "gcview-*.trace")
	if err != nil {
		return nil, fmt.Errorf("creating a temporary file for the trace stream: %w", err)
	}
	s := &streamSpool{file: file, unlinked: os.Remove(file.Name()) == nil, state: inputGrowing}
	go func() {
		_, err := io.Copy(s, stream)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.state, s.err = inputComplete, err
	}()
	return s, nil
}

func (s *streamSpool) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.file.WriteAt(p, s.size)
	s.size += int64(n)
	s.outputs.write(p[:n])
	return n, err
}

func (s *streamSpool) ReadAt(p []byte, offset int64) (int, error) { return s.file.ReadAt(p, offset) }

func (s *streamSpool) poll() (int64, inputState, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size, s.state, errors.Join(s.err, s.outputs.err)
}

// save copies the stream to a new file at path, and appends later data to it.
func (s *streamSpool) save(path string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.outputs.createFile(path, io.NewSectionReader(s.file, 0, s.size))
}

// finishOutputs finalizes the output files of a stream that is still growing,
// truncating each after block last.
func (s *streamSpool) finishOutputs(last blockInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outputs.finalizeFiles(last)
}

func (s *streamSpool) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := errors.Join(s.outputs.close(), s.file.Close())
	if !s.unlinked {
		err = errors.Join(err, os.Remove(s.file.Name()))
	}
	return err
}
