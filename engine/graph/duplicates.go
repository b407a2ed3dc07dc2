package graph

import (
	"cmp"
	"math/bits"
	"slices"
)

// A Duplicate is a value that occurs in several strings.
type Duplicate struct {
	// FirstID is the ID of the first string with the value.
	FirstID ID `json:"-"`
	// Length is the length of the value in bytes.
	Length int64 `json:"length"`
	Count  int64 `json:"count"`
	// WastedBytes is the size of all copies except the first.
	WastedBytes int64 `json:"wasted"`
	// Site is the allocation site of the majority of the copies or, without a majority,
	// the site of an arbitrary copy.
	Site string `json:"site,omitempty"`
	// Value is a prefix of the value, or nil if values were not kept.
	Value *string `json:"value,omitzero"`

	hash uint64
}

// FindDuplicates returns at most limit values, by descending wasted bytes, and the
// bytes wasted by all copies. Values are considered equal if their 64-bit hashes
// are equal.
func (g *Graph) FindDuplicates(limit int) (duplicates []Duplicate, wastedBytes int64) {
	// duplicateStats selects a site with the Boyer-Moore majority vote algorithm.
	type duplicateStats struct {
		first, count, site, votes uint32
		wastedBytes               int64
	}
	var stats []duplicateStats
	// The table uses open addressing. An entry is 0, an index into g.Strings plus 1,
	// or, once the value has occurred twice, the bitwise complement of an index into
	// stats.
	table := makeResident[int32](2 << bits.Len(uint(len(g.Strings))))
	mask := uint64(len(table) - 1)
	first := func(entry int32) uint32 {
		if entry < 0 {
			return stats[^entry].first
		}
		return uint32(entry - 1)
	}
	for i, s := range g.Strings {
		slot := s.Hash & mask
		for table[slot] != 0 && g.Strings[first(table[slot])].Hash != s.Hash {
			slot = (slot + 1) & mask
		}
		entry := &table[slot]
		if *entry == 0 {
			*entry = int32(i + 1)
			continue
		}
		if *entry > 0 {
			stats = append(stats, duplicateStats{first: first(*entry), count: 1})
			*entry = ^int32(len(stats) - 1)
		}
		t, o := &stats[^*entry], &g.Objects[s.ID]
		t.count++
		t.wastedBytes += o.Bytes
		wastedBytes += o.Bytes
		if t.votes == 0 || t.site == o.Site {
			t.site, t.votes = o.Site, t.votes+1
		} else {
			t.votes--
		}
	}

	slices.SortFunc(stats, func(a, b duplicateStats) int {
		return cmp.Or(cmp.Compare(b.wastedBytes, a.wastedBytes), cmp.Compare(a.first, b.first))
	})
	duplicates = make([]Duplicate, min(len(stats), limit))
	for i := range duplicates {
		t, s := stats[i], g.Strings[stats[i].first]
		d := Duplicate{FirstID: s.ID, Length: int64(g.Objects[s.ID].Length), Count: int64(t.count), WastedBytes: t.wastedBytes, hash: s.Hash}
		if t.site != 0 {
			d.Site = g.Sites[t.site].String()
		}
		if value, ok := g.LookupValue(s.ID); ok {
			d.Value = &value
		}
		duplicates[i] = d
	}
	return duplicates, wastedBytes
}

// FindCopies returns the strings whose value hash equals d.hash.
func (g *Graph) FindCopies(d Duplicate) []ID {
	var copies []ID
	for _, s := range g.Strings {
		if s.Hash == d.hash {
			copies = append(copies, s.ID)
		}
	}
	return copies
}
