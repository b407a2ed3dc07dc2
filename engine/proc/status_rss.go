package proc

import (
	"bytes"
	"os"
	"strconv"
)

// An RSSReader reads the RSS of a process with one system call and no allocation.
type RSSReader struct{ statm *os.File }

// OpenRSSReader opens the statm file of process pid. The caller must close the result.
func OpenRSSReader(pid int) (*RSSReader, error) {
	statm, err := os.Open(Path(pid, "statm"))
	if err != nil {
		return nil, ErrExited
	}
	return &RSSReader{statm}, nil
}

// ReadRSS returns the RSS in bytes, or 0 if the process has exited.
func (r *RSSReader) ReadRSS() int64 {
	var buffer [22]byte // Two fields fit. ReadAt would fill a larger buffer with a second call.
	n, _ := r.statm.ReadAt(buffer[:], 0)
	_, rest, _ := bytes.Cut(buffer[:n], []byte{' '})
	digits, _, _ := bytes.Cut(rest, []byte{' '})
	pageCount, _ := strconv.ParseInt(string(digits), 10, 64)
	return pageCount * int64(os.Getpagesize())
}

// Close closes the statm file.
func (r *RSSReader) Close() error { return r.statm.Close() }
