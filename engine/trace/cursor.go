package trace

import (
	"context"
	"fmt"
	"slices"
)

// A frameCursor decodes a trace sequentially, starting at a key frame.
type frameCursor struct {
	blockScanner
	frameDecoder
	// decodedFrame is the number of the last decoded frame, or -1. heapIndex is the
	// HeapIndex of its header.
	decodedFrame int64
	heapIndex    uint32
	// invalidated is true if the decoder state no longer represents decodedFrame,
	// because the next frame was corrupt.
	invalidated bool

	// chunk is the chunk being assembled or decoded. Once it is complete, unread is its
	// undecoded remainder and block is its last part.
	chunk           []byte
	isKeyFrame      bool
	block           blockInfo
	unread          wireReader
	remainingFrames int64
}

// decodeNext decodes the next readable frame and reports whether there was one. If
// ctx is canceled it returns false, and a later call resumes at the same position.
func (c *frameCursor) decodeNext(ctx context.Context) bool {
	for ctx.Err() == nil && (c.remainingFrames > 0 || c.loadChunk(ctx)) {
		isKeyFrame := c.isKeyFrame
		if isKeyFrame {
			c.frameDecoder, c.isKeyFrame = frameDecoder{skipPages: c.skipPages, recordEditCount: c.recordEditCount + 1}, false
		}
		c.pauseSections = pauseSections{isKeyFrame: isKeyFrame}
		frame := c.block.FirstFrame + int64(c.block.FrameCount) - c.remainingFrames
		c.remainingFrames--
		if c.readFrame(&c.unread); c.unread.err == nil {
			c.decodedFrame, c.heapIndex, c.invalidated = frame, c.block.HeapIndex, false
			return true
		}
		c.invalidated, c.remainingFrames, c.expectedFrame = true, 0, frame
		c.markCorrupt(c.block.offset, c.unread.err.Error())
	}
	return false
}

// loadChunk reads and decompresses the next chunk that contains frames.
func (c *frameCursor) loadChunk(ctx context.Context) bool {
	for ctx.Err() == nil {
		b, payload, ok := c.nextBlock(true)
		if !ok {
			return false
		}
		if b.PartIndex == 0 {
			c.chunk, c.isKeyFrame = c.chunk[:0], b.Flags&flagKeyFrame != 0
		}
		if err := c.decompressBlock(b, payload); err != nil {
			c.expectedFrame = b.FirstFrame
			c.markCorrupt(b.offset, err.Error())
		} else if b.FrameCount > 0 {
			c.block, c.unread, c.remainingFrames = b, wireReader{data: c.chunk}, int64(b.FrameCount)
			return true
		}
	}
	return false
}

func (c *frameCursor) decompressBlock(b blockInfo, payload []byte) error {
	size := len(c.chunk) + int(b.RawSize)
	if size > maxRawChunkBytes {
		return fmt.Errorf("a frame is over the limit of %d MiB", maxRawChunkBytes>>20)
	}
	// The slice capacity limits the decompressor to the size that the block declares.
	c.chunk = slices.Grow(c.chunk, int(b.RawSize))
	raw, err := c.store.decompressor.DecodeAll(payload, c.chunk[len(c.chunk):len(c.chunk):size])
	if err == nil && len(raw) != int(b.RawSize) {
		err = fmt.Errorf("a block has %d bytes and declares %d", len(raw), b.RawSize)
	}
	if err == nil {
		c.chunk = append(c.chunk, raw...)
	}
	return err
}
