package gc

import (
	"math/bits"
	"math/rand/v2"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// An ObjectSet is a set of objects that is built from page bitmaps. Its zero value is empty.
type ObjectSet struct {
	words []objectWord
	// Count is the number of objects.
	Count int
}

// An objectWord is a nonzero word of a bitmap. Bit n is the object at firstAddress plus n
// base slots.
type objectWord struct {
	firstAddress proc.Address
	bits         uint64
}

// AddDifference adds the objects of page that are in included but in none of excluded.
// An excluded bitmap may be nil.
func (s *ObjectSet) AddDifference(page *snapshot.Page, included snapshot.Bitmap, excluded ...snapshot.Bitmap) {
	for i, word := range included {
		for _, bitmap := range excluded {
			if bitmap != nil {
				word &^= bitmap[i]
			}
		}
		if word != 0 {
			s.words, s.Count = append(s.words, objectWord{getBitAddress(page, 64*i), word}), s.Count+bits.OnesCount64(word)
		}
	}
}

// SampleAddresses returns every object or, if there are more than maxCount, a random one
// from each of maxCount equal ranges, in the order of insertion. A fixed stride would alias
// with a program's allocation pattern.
func (s *ObjectSet) SampleAddresses(maxCount int, random *rand.Rand) []proc.Address {
	addresses, words := make([]proc.Address, min(s.Count, maxCount)), s.words
	skippedCount := 0 // The number of objects before words[0].
	for i := range addresses {
		first, end := i*s.Count/len(addresses), (i+1)*s.Count/len(addresses)
		rank := first + random.IntN(end-first)
		for rank-skippedCount >= bits.OnesCount64(words[0].bits) {
			skippedCount, words = skippedCount+bits.OnesCount64(words[0].bits), words[1:]
		}
		word := words[0].bits
		for range rank - skippedCount {
			word &= word - 1
		}
		addresses[i] = words[0].firstAddress.Add(bits.TrailingZeros64(word) * snapshot.BaseSlotSize)
	}
	return addresses
}
