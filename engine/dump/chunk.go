package dump

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// chunkSize is small enough for a chunk to stay in the CPU cache between reading
	// and parsing.
	chunkSize = 256 << 10
	// sniffSize is the maximum input offset of the first record.
	sniffSize = 64 << 10
	// maxLineBytes is sufficient for an array of 50 million objects.
	maxLineBytes = 1 << 30
)

var errLongLine = fmt.Errorf("a line is longer than %d GiB", maxLineBytes>>30)

// firstRecordPattern matches the start of a record, with its keys in any order.
var firstRecordPattern = regexp.MustCompile(`(?m)^[ \t]*\{.*("address" ?: ?"0x|"root" ?: ?")`)

// A chunk is a sequence of complete records.
type chunk struct {
	data []byte
	// previousMerged is closed when the previous chunk has been merged into the graph.
	// merged must be closed when this chunk has been merged.
	previousMerged, merged chan struct{}
}

// A chunker splits its input into chunks for concurrent goroutines.
type chunker struct {
	mu        sync.Mutex
	r         io.Reader
	chunkSize int
	// remainder holds the bytes read past the end of the last chunk.
	remainder  []byte
	lastMerged chan struct{}
	// err is the error that ended the input, or io.EOF at its normal end.
	err error
}

func newChunker(r io.Reader, size int) (*chunker, error) {
	in := bufio.NewReaderSize(r, sniffSize)
	// The decoder copies its input twice, so it is used only after a byte order mark. It
	// reads 4 KiB at a time, so its output is buffered too.
	first, err := in.Peek(1)
	switch {
	case errors.Is(err, io.EOF):
		return nil, ErrEmpty
	case err != nil:
		return nil, err
	case first[0] >= utf8.RuneSelf:
		in = bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), sniffSize)
	}
	head, err := in.Peek(sniffSize)
	switch {
	case firstRecordPattern.Match(head):
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case len(bytes.TrimSpace(head)) == 0:
		return nil, ErrEmpty
	default:
		return nil, ErrNotDump
	}
	c := &chunker{r: in, chunkSize: size, lastMerged: make(chan struct{})}
	close(c.lastMerged)
	return c, nil
}

// readChunk fills ch, reusing its buffer, and returns false at the end of the
// input.
func (c *chunker) readChunk(ch *chunk) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return false
	}

	data, end := ch.data[:0], 0
	data = append(data, c.remainder...)
	for end == 0 && c.err == nil {
		// Doubling keeps the cost of a long line linear in its length.
		data = c.fillBuffer(data, max(c.chunkSize, len(data)))
		end = findLastBoundary(data)
		if end == 0 && len(data) >= maxLineBytes {
			data, c.err = nil, errLongLine
		}
	}
	if c.err != nil {
		end = len(data)
	}
	c.remainder = append(c.remainder[:0], data[end:]...)
	*ch = chunk{data: data[:end], previousMerged: c.lastMerged, merged: make(chan struct{})}
	c.lastMerged = ch.merged
	return true
}

// fillBuffer appends n bytes to data. Unlike io.ReadFull, it distinguishes a
// truncated archive, which returns io.ErrUnexpectedEOF, from a short last chunk.
func (c *chunker) fillBuffer(data []byte, n int) []byte {
	data = slices.Grow(data, n)
	for targetLength := len(data) + n; len(data) < targetLength && c.err == nil; {
		n, c.err = c.r.Read(data[len(data):targetLength])
		data = data[:len(data)+n]
	}
	return data
}

// findLastBoundary returns the end offset of the last line at which data can be
// split, or 0. A newline in a file name makes a record span several lines, so a
// line that ends no record is accepted only if no record ends within sniffSize
// bytes.
func findLastBoundary(data []byte) int {
	last := findLastNewline(data)
	for i := last; i >= 0; i = findLastNewline(data[:i]) {
		if isRecordEnd(data[:i]) {
			return i + 1
		}
		if last-i > sniffSize {
			return last + 1
		}
	}
	return 0
}

// findLastNewline is like bytes.LastIndexByte, which is not vectorized, but skips a long
// line in blocks.
func findLastNewline(data []byte) int {
	const blockSize = 512
	for len(data) > blockSize && bytes.IndexByte(data[len(data)-blockSize:], '\n') < 0 {
		data = data[:len(data)-blockSize]
	}
	return bytes.LastIndexByte(data, '\n')
}

// isRecordEnd reports whether text ends like a record: with a number, string, array
// or object followed by a closing brace.
func isRecordEnd(text []byte) bool {
	text = bytes.TrimRight(text, " \t\r")
	n := len(text)
	return n > 1 && text[n-1] == '}' && bytes.IndexByte([]byte(`}]"0123456789`), text[n-2]) >= 0
}
