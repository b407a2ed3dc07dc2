package trace

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
)

// logSegmentBytes is the unit in which a blockLog moves data out of memory.
const logSegmentBytes = 256 << 10

// A blockLog is a queue of bytes that keeps only its last segment in memory, and the
// others in an unlinked temporary file. In Go's heap, a history of 32 MiB would take
// about 80 MiB of RSS, reached gradually over an hour. The zero value is empty.
type blockLog struct {
	logView
	// file is a separate allocation, because the cleanup of a segment references it, and
	// would otherwise keep the segment reachable.
	file *slotFile
}

// A logView is the immutable content of a blockLog at one time.
type logView struct {
	segments []*logSegment
	tail     []byte
	// startOffset is the number of bytes discarded from the first segment.
	startOffset int
}

// A logSegment contains logSegmentBytes bytes.
type logSegment struct {
	// content is in memory only if the temporary file cannot be written.
	content io.ReaderAt
}

func (v logView) getSize() int { return len(v.segments)*logSegmentBytes + len(v.tail) - v.startOffset }

// ReadAt implements [io.ReaderAt].
func (v logView) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		position := v.startOffset + int(offset) + n
		index, segmentOffset := position/logSegmentBytes, position%logSegmentBytes
		if int(offset)+n >= v.getSize() {
			return n, io.EOF
		} else if index == len(v.segments) {
			n += copy(p[n:], v.tail[segmentOffset:])
			continue
		}
		readCount, err := v.segments[index].content.ReadAt(p[n:min(len(p), n+logSegmentBytes-segmentOffset)], int64(segmentOffset))
		runtime.KeepAlive(v.segments[index]) // Its slot must not be reused during the read.
		if n += readCount; err != nil {
			return n, err
		}
	}
	return n, nil
}

// newReader returns a reader of the current content, which later changes do not affect.
func (l *blockLog) newReader() *io.SectionReader {
	view := l.logView
	view.segments = slices.Clone(view.segments)
	return io.NewSectionReader(view, 0, int64(view.getSize()))
}

func (l *blockLog) appendBytes(data []byte) {
	if l.file == nil {
		l.file = &slotFile{}
	}
	for len(data) > 0 {
		n := min(len(data), logSegmentBytes-len(l.tail))
		if l.tail, data = append(l.tail, data[:n]...), data[n:]; len(l.tail) == logSegmentBytes {
			l.segments, l.tail = append(l.segments, l.file.storeSegment(l.tail)), nil
		}
	}
}

// discardBytes removes the first byteCount bytes.
func (l *blockLog) discardBytes(byteCount int) {
	l.startOffset += byteCount
	l.segments = slices.Delete(l.segments, 0, l.startOffset/logSegmentBytes)
	l.startOffset %= logSegmentBytes
}

// A slotFile stores segments at multiples of logSegmentBytes. A slot is reused once its
// segment is unreachable, so a reader keeps the segments that the log has discarded.
type slotFile struct {
	// file is nil until the first segment is stored.
	file      *os.File
	slotCount int64

	mu        sync.Mutex
	freeSlots []int64
}

func (f *slotFile) storeSegment(data []byte) *logSegment {
	if f.file == nil {
		if f.file = createUnlinkedFile(); f.file == nil {
			return &logSegment{bytes.NewReader(data)}
		}
	}
	slot := f.allocateSlot()
	if _, err := f.file.WriteAt(data, slot*logSegmentBytes); err != nil {
		f.releaseSlot(slot)
		return &logSegment{bytes.NewReader(data)}
	}
	segment := &logSegment{io.NewSectionReader(f.file, slot*logSegmentBytes, logSegmentBytes)}
	runtime.AddCleanup(segment, f.releaseSlot, slot)
	return segment
}

// createUnlinkedFile returns nil on a read-only file system, and where an open file cannot
// be removed.
func createUnlinkedFile() *os.File {
	file, err := os.CreateTemp("", "gcview-*.trace")
	if err == nil && os.Remove(file.Name()) != nil {
		_ = errors.Join(file.Close(), os.Remove(file.Name())) // The file is empty.
		return nil
	}
	return file
}

func (f *slotFile) allocateSlot() (slot int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(f.freeSlots); n > 0 {
		slot, f.freeSlots = f.freeSlots[n-1], f.freeSlots[:n-1]
		return slot
	}
	f.slotCount++
	return f.slotCount - 1
}

func (f *slotFile) releaseSlot(slot int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.freeSlots = append(f.freeSlots, slot)
}

func (l *blockLog) close() {
	if l.file != nil && l.file.file != nil {
		_ = l.file.file.Close() // Its content is discarded.
	}
}
