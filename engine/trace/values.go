package trace

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"gcview/engine/snapshot"
)

// A valueSeries delta-encodes successive lists of named numbers. A name is written
// once between key frames, and a number is stored as the difference from its
// previous value. The writer and the reader each maintain an identical copy.
type valueSeries struct {
	// entries contains every name seen so far, with its latest value.
	entries snapshot.Values
	// entryIndexes is the current list, as indexes into entries.
	entryIndexes []int
	// cachedValues caches the result of [valueSeries.currentValues].
	cachedValues snapshot.Values
}

var errTooManyNames = errors.New("a snapshot has too many names")

func (s *valueSeries) hasSameNames(values snapshot.Values) bool {
	return slices.EqualFunc(s.entryIndexes, values, func(i int, v snapshot.Value) bool { return s.entries[i].Name == v.Name })
}

// appendDelta appends to b the delta from the current list to values.
func (s *valueSeries) appendDelta(b []byte, values snapshot.Values) []byte {
	if s.hasSameNames(values) {
		b = append(b, 0)
	} else {
		b = s.appendNames(b, values)
	}
	changed := len(b)
	b = append(b, make([]byte, (len(values)+7)/8)...)
	for i, v := range values {
		if latest := &s.entries[s.entryIndexes[i]].Count; v.Count != *latest {
			b[changed+i/8] |= 1 << (i % 8)
			b = binary.AppendVarint(b, v.Count-*latest)
			*latest = v.Count
		}
	}
	return b
}

func (s *valueSeries) appendNames(b []byte, values snapshot.Values) []byte {
	b = appendCount(b, len(values)+1)
	s.entryIndexes = s.entryIndexes[:0]
	next := 0
	for _, v := range values {
		i := next
		if i >= len(s.entries) || s.entries[i].Name != v.Name {
			i = slices.IndexFunc(s.entries, func(k snapshot.Value) bool { return k.Name == v.Name })
		}
		if i >= 0 {
			b = binary.AppendVarint(b, int64(i-next))
		} else {
			i = len(s.entries)
			b = appendString(binary.AppendVarint(b, int64(i-next)), v.Name)
			s.entries = append(s.entries, snapshot.Value{Name: v.Name})
		}
		s.entryIndexes, next = append(s.entryIndexes, i), i+1
	}
	return b
}

// appendDeltaIfChanged is like appendDelta, but appends nothing if values is
// unchanged, so that the section is omitted.
func (s *valueSeries) appendDeltaIfChanged(b []byte, values snapshot.Values) []byte {
	if slices.EqualFunc(s.entryIndexes, values, func(i int, v snapshot.Value) bool { return s.entries[i] == v }) {
		return b
	}
	return s.appendDelta(b, values)
}

// readDelta applies one delta from w.
func (s *valueSeries) readDelta(w *wireReader) {
	s.cachedValues = nil
	if n := w.readCount("the number of names", maxNames+1); n > 0 {
		s.readNames(w, n-1)
	}
	for group, changed := range w.readBytes((len(s.entryIndexes) + 7) / 8) {
		for ; changed != 0; changed &= changed - 1 {
			i := group*8 + bits.TrailingZeros8(changed)
			if i >= len(s.entryIndexes) {
				w.setError("a value has no name")
				return
			}
			s.entries[s.entryIndexes[i]].Count += w.readVarint()
		}
	}
}

func (s *valueSeries) readNames(w *wireReader, n int) {
	s.entryIndexes = s.entryIndexes[:0]
	next := int64(0)
	for range n {
		i := next + w.readVarint()
		if i == int64(len(s.entries)) && i < maxNames {
			s.entries = append(s.entries, snapshot.Value{Name: w.readString()})
		}
		if i < 0 || i >= int64(len(s.entries)) {
			w.setError("name %d is not defined, or over the limit of %d", i, maxNames)
		}
		if w.err != nil {
			return
		}
		s.entryIndexes, next = append(s.entryIndexes, int(i)), i+1
	}
}

// currentValues returns the current list. It returns the same slice until the list
// changes.
func (s *valueSeries) currentValues() snapshot.Values {
	if s.cachedValues == nil && len(s.entryIndexes) > 0 {
		s.cachedValues = make(snapshot.Values, len(s.entryIndexes))
		for i, k := range s.entryIndexes {
			s.cachedValues[i] = s.entries[k]
		}
	}
	return s.cachedValues
}
