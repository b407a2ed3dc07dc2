package trace

import (
	"encoding/binary"
	"math/bits"

	"gcview/engine/snapshot"
)

// maxBitmapWords is the bitmap length in words of a page of snapshot.LargePageSize
// bytes.
const maxBitmapWords = snapshot.LargePageSize/snapshot.BaseSlotSize/64 + 1

// bitmapArray is a fixed-size copy of a page bitmap. An unknown bitmap is
// represented as all zeros.
type bitmapArray [maxBitmapWords]uint64

func newBitmapArray(bitmap snapshot.Bitmap) (w bitmapArray) {
	copy(w[:], bitmap)
	return w
}

func (w *bitmapArray) xor(other *bitmapArray) {
	for i := range w {
		w[i] ^= other[i]
	}
}

// A slotLayout maps a page's slots to bitmap indexes.
type slotLayout struct {
	wordCount, slotCount int
	// firstBit is the bit index of the first slot. stride is the number of bits per
	// slot, or 0 if that is not an integer.
	firstBit, stride int
}

// computeSlotLayout returns the layout of p, and whether its slots fit in a page of
// pageSize bytes.
func computeSlotLayout(p *snapshot.Page, pageSize int) (g slotLayout, fits bool) {
	g = slotLayout{wordCount: snapshot.BitmapWordCount(pageSize), slotCount: int(p.SlotCount), firstBit: p.BitIndex(0)}
	if p.SlotSize%snapshot.BaseSlotSize == 0 {
		g.stride = int(p.SlotSize) / snapshot.BaseSlotSize
	}
	return g, p.SlotCount > 0 && p.SlotSize >= snapshot.BaseSlotSize && g.wordCount <= maxBitmapWords && p.BitIndex(g.slotCount-1) < g.wordCount*64
}

// estimateRunCount estimates the number of runs of slots that differ between a and
// b.
func (g slotLayout) estimateRunCount(a, b *bitmapArray) int {
	n := 0
	for i := range g.wordCount {
		word := a[i] ^ b[i]
		n += bits.OnesCount64(word &^ (word << uint(max(1, g.stride))))
	}
	return n
}

// appendBits appends bitmap w to b, run-length encoded by slot. It appends the raw
// words instead if w has too many runs or a bit that corresponds to no slot.
func (g slotLayout) appendBits(b []byte, w *bitmapArray) []byte {
	// A run is encoded in 1 or 2 bytes, which compress about as well as raw bitmap
	// bytes.
	if g.stride > 0 && g.estimateRunCount(w, &bitmapArray{}) < g.wordCount*4 {
		if runs, ok := g.appendRuns(append(b, 1), w); ok {
			return runs
		}
	}
	b = append(b, 0)
	for _, word := range w[:g.wordCount] {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return b
}

func (g slotLayout) appendRuns(b []byte, w *bitmapArray) ([]byte, bool) {
	// The current run covers slots [start, end), and gap is the number of slots between
	// it and the previous run.
	var gap, start, end int
	closeRun := func() {
		if length := end - start; length == 1 {
			b = appendCount(b, gap*2+1)
		} else if length > 1 {
			b = appendCount(appendCount(b, gap*2+2), length-2)
		}
	}
	for i, word := range w[:g.wordCount] {
		for ; word != 0; word &= word - 1 {
			offset := i*64 + bits.TrailingZeros64(word) - g.firstBit
			slot := int(uint32(offset) / uint32(g.stride))
			if offset < 0 || slot*g.stride != offset || slot >= g.slotCount {
				return nil, false
			}
			if slot != end {
				closeRun()
				gap, start = slot-end, slot
			}
			end = slot + 1
		}
	}
	closeRun()
	return append(b, 0), true
}

// flipBits decodes a bitmap encoded by appendBits and XORs it into dst.
func (g slotLayout) flipBits(w *wireReader, dst *bitmapArray) {
	if w.readCount("the form of a bitmap", 1) == 0 {
		raw := w.readBytes(g.wordCount * 8)
		for i := range len(raw) / 8 {
			dst[i] ^= binary.LittleEndian.Uint64(raw[i*8:])
		}
		return
	}
	// Decoding runs dominates seek time, so this loop bypasses the checked read methods
	// of w.
	data, slot, slots := w.data, uint64(0), uint64(g.slotCount)
	for {
		code, n := binary.Uvarint(data)
		if n == 1 && code == 0 {
			w.data = data[1:]
			return
		}
		extraSlots := uint64(0)
		if n > 0 && code%2 == 0 {
			data = data[n:]
			extraSlots, n = binary.Uvarint(data)
			extraSlots = min(extraSlots, slots) + 1
		}
		slot += (code - 1) / 2
		if n <= 0 || slot+extraSlots >= slots || g.stride == 0 {
			w.setError("a run of slots is cut short, or leaves its page")
			return
		}
		data = data[n:]
		g.flipRun(dst, int(slot), int(extraSlots)+1)
		slot += extraSlots + 1
	}
}

// flipRun inverts the bits of n slots starting at slot, one word at a time if the
// bits are adjacent.
func (g slotLayout) flipRun(dst *bitmapArray, slot, n int) {
	bit := uint(g.firstBit + slot*g.stride)
	if g.stride > 1 {
		for ; n > 0; n, bit = n-1, bit+uint(g.stride) {
			dst[bit/64] ^= 1 << (bit % 64)
		}
		return
	}
	for end := bit + uint(n); bit < end; bit = bit&^63 + 64 {
		dst[bit/64] ^= ^uint64(0) >> (64 - min(end-bit, 64)) << (bit % 64)
	}
}
