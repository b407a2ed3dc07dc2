package dump

import (
	"io"
	"os"

	"gcview/engine/task"
)

// A ProgressReader reports progress while a dump is read through it. Progress is
// measured in stored bytes, because the uncompressed size is unknown until EOF.
type ProgressReader struct {
	// Content is decoded from File. Size is the size of File, or 0 for a pipe.
	Content  io.Reader
	File     *os.File
	Size     int64
	Progress task.ProgressFunc
}

func (m ProgressReader) Read(buf []byte) (int, error) {
	n, err := m.Content.Read(buf)
	offset, _ := m.File.Seek(0, io.SeekCurrent) // A pipe has no offset.
	m.Progress("reading the dump", offset, m.Size)
	return n, err
}
