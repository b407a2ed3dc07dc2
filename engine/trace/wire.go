package trace

import (
	"encoding/binary"
	"fmt"
)

func appendCount(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

// appendString appends s, length-prefixed and truncated to maxStringBytes.
func appendString(b []byte, s string) []byte {
	s = s[:min(len(s), maxStringBytes)]
	return append(appendCount(b, len(s)), s...)
}

// A wireReader reads the integers and strings of a frame. After the first error it
// is empty and returns zero values, so a decoder need not check every read.
type wireReader struct {
	data []byte
	err  error
}

func (w *wireReader) setError(format string, args ...any) {
	if w.err == nil {
		w.data, w.err = nil, fmt.Errorf(format, args...)
	}
}

func (w *wireReader) readUvarint() uint64 {
	if len(w.data) > 0 && w.data[0] < 0x80 {
		n := w.data[0]
		w.data = w.data[1:]
		return uint64(n)
	}
	n, size := binary.Uvarint(w.data)
	if size <= 0 {
		w.setError("a number is cut short or too large")
		return 0
	}
	w.data = w.data[size:]
	return n
}

// readVarint reads an integer encoded by [binary.AppendVarint].
func (w *wireReader) readVarint() int64 {
	n := w.readUvarint()
	return int64(n>>1) ^ -int64(n&1)
}

// readCount reads an unsigned integer, and sets an error naming fieldName if it
// exceeds limit.
func (w *wireReader) readCount(fieldName string, limit int) int {
	n := w.readUvarint()
	if limit < 0 || n > uint64(limit) {
		w.setError("%s is %d, over the limit of %d", fieldName, n, limit)
		return 0
	}
	return int(n)
}

// readBytes returns the next n bytes, or nil if fewer than n remain.
func (w *wireReader) readBytes(n int) []byte {
	if n > len(w.data) {
		w.setError("a section is cut short")
		return nil
	}
	b := w.data[:n]
	w.data = w.data[n:]
	return b
}

func (w *wireReader) readString() string {
	return string(w.readBytes(w.readCount("the length of a string", maxStringBytes)))
}
