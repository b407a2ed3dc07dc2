package trace

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// FormatVersion is the format version that is written, and the maximum version that
// can be read.
const FormatVersion = 1

// magic is the signature at the start of every trace. As in PNG, its line endings
// detect a text-mode transfer.
const (
	magicName = "\x89gcview"
	magic     = magicName + "\r\n\x1a\n"
)

// MagicPrefixSize is the number of bytes that [HasMagic] requires.
const MagicPrefixSize = len(magicName)

// HasMagic reports whether head, the first bytes of a file, is the start of a trace.
func HasMagic(head []byte) bool {
	return len(head) > 0 && bytes.HasPrefix([]byte(magicName), head[:min(len(head), MagicPrefixSize)])
}

// preamble is the magic and format version that precede the first block.
var preamble = binary.LittleEndian.AppendUint16([]byte(magic), FormatVersion)

var errNoFrames = errors.New("the trace ends before its first whole frame")

// checkPreamble validates head, which is the first len(preamble) bytes of a file or
// all of a shorter file.
func checkPreamble(head []byte) error {
	switch {
	case !HasMagic(head):
		return errors.New("not a gcview trace")
	case !bytes.HasPrefix([]byte(magic), head[:min(len(head), len(magic))]):
		return errors.New("the trace was transferred in text mode, which corrupted it; use ssh or kubectl exec without -t")
	case len(head) < len(preamble):
		return errNoFrames
	}
	if version := binary.LittleEndian.Uint16(head[len(magic):]); version == 0 || version > FormatVersion {
		return fmt.Errorf("the trace has format version %d, and this gcview reads up to version %d; use a newer gcview", version, FormatVersion)
	}
	return nil
}

// The limits on sizes declared in a trace. Each is checked before memory is
// allocated.
const (
	maxRawBlockBytes    = 128 << 10               // uncompressed bytes in a block
	maxStoredBlockBytes = maxRawBlockBytes + 1024 // compressed bytes in a block of incompressible data
	maxRawChunkBytes    = 1 << 30                 // bytes in a frame that spans blocks
	maxHeapBytes        = 16 << 30                // bytes in the pages of one frame
	maxPools            = 64
	maxNames            = 4096 // in one list of values, from one key frame to the next
	maxStringBytes      = 4096 // bytes in a name or a setting
	maxFrameNumber      = 1 << 56
)

// syncMarker starts every block, so that a reader can resynchronize after
// corruption.
const syncMarker = "\xf5gcB"

type blockFlags uint16

const (
	flagKeyFrame blockFlags = 1 << iota // the block starts with a key frame
	flagEnd                             // the recording ended normally
)

// A blockHeader describes a block, with enough metadata about its frames to seek
// without decompressing them. It is serialized field by field, after syncMarker and
// before the header checksum.
//
// A chunk is a sequence of complete frames. It is usually one block, but a frame of
// a large heap spans several parts, of which only the last has a nonzero
// FrameCount. A block with an empty payload is a heartbeat from the recorder.
type blockHeader struct {
	Flags     blockFlags
	PartIndex uint16
	// StoredSize and RawSize are the compressed and uncompressed payload sizes in
	// bytes.
	StoredSize, RawSize uint32
	Checksum            uint32
	// FirstFrame is the number of the chunk's first frame.
	FirstFrame int64
	FrameCount uint32
	// HeapIndex is the number of times that the target has been replaced by a new Ruby
	// process, which restarts the collection numbers. Each increment requires a key
	// frame.
	HeapIndex uint32
	// Cycle and LastMajorGC are the numbers of the latest collection and the latest
	// major collection.
	Cycle, LastMajorGC int64
	// LongestGC is the number of the longest collection that ended in this chunk, and
	// LongestGCSeconds is its duration, or 0.
	LongestGC        int64
	LongestGCSeconds float64
}

var headerSize = len(syncMarker) + binary.Size(blockHeader{}) + crc32.Size

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func computeChecksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// encodeTo serializes h into the first headerSize bytes of b.
func (h *blockHeader) encodeTo(b []byte) {
	// Append fails only for a type that has no fixed size.
	b, _ = binary.Append(append(b[:0], syncMarker...), binary.LittleEndian, h)
	binary.LittleEndian.PutUint32(b[len(b):headerSize], computeChecksum(b))
}

// parseHeader parses the header at the start of b; ok is false if it is invalid.
func parseHeader(b []byte) (h blockHeader, ok bool) {
	checksumOffset := headerSize - crc32.Size
	if len(b) < headerSize || !bytes.HasPrefix(b, []byte(syncMarker)) || computeChecksum(b[:checksumOffset]) != binary.LittleEndian.Uint32(b[checksumOffset:]) {
		return h, false
	}
	_, err := binary.Decode(b[len(syncMarker):], binary.LittleEndian, &h)
	return h, err == nil && h.StoredSize <= maxStoredBlockBytes && h.RawSize <= maxRawBlockBytes &&
		h.FrameCount <= maxRawBlockBytes && h.FirstFrame >= 0 && h.FirstFrame < maxFrameNumber
}

// isLastPart reports whether the block is the last part of its chunk.
func (h *blockHeader) isLastPart() bool { return h.FrameCount > 0 || h.RawSize == 0 }
