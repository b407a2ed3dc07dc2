package trace

import (
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
)

// A blockStore provides random access to the blocks of a trace that have been
// written so far.
type blockStore struct {
	io.ReaderAt
	size          int64
	decompressor  *zstd.Decoder
	corruptRanges corruptRangeList
	// err is the last I/O error, as distinct from data corruption.
	err error
}

// readAt reads up to n bytes at offset into buf, which is grown if necessary.
func (s *blockStore) readAt(buf *[]byte, offset int64, n int) []byte {
	n = int(max(0, min(int64(n), s.size-offset)))
	if cap(*buf) < n {
		*buf = make([]byte, n)
	}
	n, err := s.ReadAt((*buf)[:n], offset)
	if err != nil && !errors.Is(err, io.EOF) {
		s.err = err
	}
	return (*buf)[:n]
}

// A blockInfo is a block header and its offset in the store.
type blockInfo struct {
	blockHeader
	offset int64
}

func (b *blockInfo) endOffset() int64 { return b.offset + int64(headerSize) + int64(b.StoredSize) }

// A blockScanner iterates over the decodable blocks in order. After corruption it
// resumes at the next key frame and records the corrupt range.
type blockScanner struct {
	store  *blockStore
	offset int64
	// expectedFrame and expectedPart are the FirstFrame and PartIndex of the next block
	// if no block is missing.
	expectedFrame int64
	expectedPart  uint16
	// openRange is the corrupt range being skipped, or nil.
	openRange *corruptRange
	// ended is set at the end marker, or at the start of a concatenated trace.
	ended bool
	buf   []byte
}

// nextBlock returns the next block and, if verify is true, its verified payload,
// which is valid until the next call. If ok is false, a later call may succeed
// after the trace grows.
func (w *blockScanner) nextBlock(verify bool) (b blockInfo, payload []byte, ok bool) {
	for !w.ended {
		if b, ok = w.findBlock(); !ok {
			break
		}
		if b.FirstFrame < w.expectedFrame {
			w.ended = true
			break
		}
		if b.FirstFrame != w.expectedFrame || b.PartIndex != w.expectedPart {
			w.markCorrupt(w.offset, "")
		} else if b.offset != w.offset && w.openRange == nil {
			w.store.corruptRanges.add(&corruptRange{offset: w.offset, firstFrame: w.expectedFrame, resumeBlock: &b})
		}
		w.offset, w.ended = b.endOffset(), b.Flags&flagEnd != 0
		if w.openRange != nil && b.Flags&flagKeyFrame == 0 && !w.ended {
			continue
		}
		if verify {
			if payload = w.store.readAt(&w.buf, b.endOffset()-int64(b.StoredSize), int(b.StoredSize)); computeChecksum(payload) != b.Checksum {
				w.markCorrupt(b.offset, "")
				continue
			}
		}
		w.acceptBlock(b)
		return b, payload, true
	}
	return blockInfo{}, nil, false
}

func (w *blockScanner) acceptBlock(b blockInfo) {
	if w.openRange != nil {
		w.openRange.resumeBlock = &b
		w.store.corruptRanges.add(w.openRange)
		w.openRange = nil
	}
	w.expectedFrame, w.expectedPart = b.FirstFrame+int64(b.FrameCount), b.PartIndex+1
	if b.isLastPart() {
		w.expectedPart = 0
	}
}

// markCorrupt marks the frames from expectedFrame to the next key frame as
// unreadable.
func (w *blockScanner) markCorrupt(offset int64, cause string) {
	if w.openRange == nil {
		w.openRange = &corruptRange{offset: offset, firstFrame: w.expectedFrame, cause: cause}
		w.store.corruptRanges.add(w.openRange)
	}
}

// findBlock returns the first complete block with a valid header at or after
// w.offset.
func (w *blockScanner) findBlock() (blockInfo, bool) {
	const searchWindowBytes = 64 << 10
	for searchOffset, n := w.offset, headerSize; ; n = searchWindowBytes {
		data := w.store.readAt(&w.buf, searchOffset, n)
		if len(data) < headerSize {
			return blockInfo{}, false
		}
		for remaining := data; ; remaining = remaining[1:] {
			i := bytes.Index(remaining, []byte(syncMarker))
			if i < 0 {
				break
			}
			remaining = remaining[i:]
			if h, ok := parseHeader(remaining); ok {
				b := blockInfo{h, searchOffset + int64(len(data)-len(remaining))}
				return b, b.endOffset() <= w.store.size
			}
		}
		searchOffset += int64(len(data) - headerSize + 1)
	}
}
