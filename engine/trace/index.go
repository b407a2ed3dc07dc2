package trace

import "sort"

const (
	// maxIndexEntries is the maximum size of the index. When it is reached, every
	// second entry is dropped, and a seek scans more headers.
	maxIndexEntries = 2048
	// eagerVerifyBytes is the length of the trace prefix whose checksums are verified
	// on open. The remainder is verified when it is read, which bounds the open time.
	eagerVerifyBytes = 16 << 20
)

// A keyFrameIndex stores the frame range of a trace and the offsets of a subset of
// its key frames. It is built from the headers only, and its size is bounded.
type keyFrameIndex struct {
	scanner blockScanner
	// entries contains one of every entryStride key blocks scanned.
	entries                    []blockInfo
	keyFrameCount, entryStride int
	// lastBlock is the last block that contains frames, and longestGCBlock is the block
	// that contains the longest collection.
	lastBlock, longestGCBlock blockInfo
}

// indexNewBlocks indexes the blocks written since the last call.
func (x *keyFrameIndex) indexNewBlocks() {
	if x.keyFrameCount == 0 {
		// A saved history starts at the number of its oldest retained frame, which may be
		// nonzero.
		if b, ok := x.scanner.findBlock(); ok && b.offset == x.scanner.offset && b.Flags&flagKeyFrame != 0 {
			x.scanner.expectedFrame = b.FirstFrame
		}
	}
	for {
		b, _, ok := x.scanner.nextBlock(x.scanner.offset < eagerVerifyBytes)
		if !ok {
			return
		}
		if b.FrameCount > 0 {
			x.lastBlock = b
		}
		if b.LongestGCSeconds > x.longestGCBlock.LongestGCSeconds {
			x.longestGCBlock = b
		}
		if b.Flags&flagKeyFrame != 0 {
			x.addKeyFrame(b)
		}
	}
}

func (x *keyFrameIndex) addKeyFrame(key blockInfo) {
	if len(x.entries) == maxIndexEntries {
		for i := range maxIndexEntries / 2 {
			x.entries[i] = x.entries[2*i]
		}
		x.entries, x.entryStride = x.entries[:maxIndexEntries/2], x.entryStride*2
	}
	if x.keyFrameCount%x.entryStride == 0 {
		x.entries = append(x.entries, key)
	}
	x.keyFrameCount++
}

func (x *keyFrameIndex) isEmpty() bool { return len(x.entries) == 0 || x.lastBlock.FrameCount == 0 }

func (x *keyFrameIndex) firstFrame() int64 { return x.entries[0].FirstFrame }

func (x *keyFrameIndex) lastFrame() int64 {
	return x.lastBlock.FirstFrame + int64(x.lastBlock.FrameCount) - 1
}

// newScannerAt returns a scanner whose first block is key.
func (x *keyFrameIndex) newScannerAt(key blockInfo) blockScanner {
	return blockScanner{store: x.scanner.store, offset: key.offset, expectedFrame: key.FirstFrame}
}

// findLastKeyBlock returns the last key block for which isBefore is true, or the
// first key block if there is none. isBefore must be true for a prefix of the
// blocks.
func (x *keyFrameIndex) findLastKeyBlock(isBefore func(*blockInfo) bool) blockInfo {
	key := x.entries[max(0, sort.Search(len(x.entries), func(i int) bool { return !isBefore(&x.entries[i]) })-1)]
	if x.entryStride == 1 {
		return key
	}
	for w := x.newScannerAt(key); ; {
		b, _, ok := w.nextBlock(false)
		if !ok || !isBefore(&b) {
			return key
		}
		if b.Flags&flagKeyFrame != 0 {
			key = b
		}
	}
}

// findKeyBlock returns the key block from which frame is decoded.
func (x *keyFrameIndex) findKeyBlock(frame int64) blockInfo {
	return x.findLastKeyBlock(func(b *blockInfo) bool { return b.FirstFrame <= frame })
}
