package gc

import (
	"encoding/binary"
	"testing"

	"pgregory.net/rapid"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
)

func TestDeinterleaveMatchesReferenceLoop(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		pairs := [2]uint64{rapid.Uint64().Draw(t, "a"), rapid.Uint64().Draw(t, "b")}
		if rapid.Bool().Draw(t, "only ages 0 and 3") {
			pairs = [2]uint64{pairs[0] & evenBits * 3, pairs[1] & evenBits * 3}
		}
		var expected [2]uint64
		for bit := range 128 {
			expected[bit%2] |= pairs[bit/64] >> (bit % 64) & 1 << (bit / 2)
		}
		if even, odd := deinterleave(pairs[0], pairs[1]); expected != [2]uint64{even, odd} {
			t.Fatalf("got %x and %x, expected %x", even, odd, expected)
		}
	})
}

// A freed heap_page may contain arbitrary data when it is read.
func FuzzDecodePage(f *testing.F) {
	f.Add(uint8(5), uint64(0x7f0000010008), uint16(40), uint16(1638), []byte{0xff})
	f.Add(uint8(0), uint64(0x4028), uint16(408), uint16(3), []byte{0})
	f.Add(uint8(6), uint64(0x10280), uint16(640), uint16(101), []byte{1, 0})
	f.Fuzz(func(t *testing.T, version uint8, start uint64, first, second uint16, fill []byte) {
		offsets := *layout.All[int(version)%len(layout.All)]
		offsets.Page.Pool = 0 // Disable the pool pointer check, which random input would never pass.
		raw := make(proc.Struct, offsets.Page.Size)
		for i := offsets.Page.WBUnprotected; i < len(raw) && len(fill) > 0; i++ {
			raw[i] = fill[i%len(fill)]
		}
		binary.LittleEndian.PutUint32(raw, uint32(first)|uint32(second)<<16)
		binary.LittleEndian.PutUint64(raw[offsets.Page.Start:], start)
		page, err := (&Collector{Layout: &offsets}).decodePage(raw, version > 127, nil)
		if err == nil && page != nil && page.BitIndex(int(page.SlotCount)-1) >= 64*len(page.Planes[0]) {
			t.Errorf("the slots of %+v lie outside its bitmaps", page)
		}
	})
}
