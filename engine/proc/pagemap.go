package proc

import (
	"errors"
	"io"
	"iter"
	"math/bits"
	"os"
	"slices"
)

// The bits of an entry of /proc/PID/pagemap.
const (
	pagePresent   = 1 << 63
	pageSwapped   = 1 << 62
	pageFile      = 1 << 61
	pageGuard     = 1 << 58
	pageExclusive = 1 << 56
)

// hostPageShift replaces a division by HostPageSize in loops over pages.
var hostPageShift = uint(bits.TrailingZeros(uint(HostPageSize)))

// getEntryOffset returns the offset in bytes of the pagemap entry of the page at distance
// bytes from the first entry's page.
func getEntryOffset(distance Address) int { return int(distance>>hostPageShift) * 8 }

// A PageMap records which pages of a range were resident when it was read. Reading
// a non-resident page would fault it in, possibly from swap.
type PageMap struct {
	Range
	entries Struct
}

// ReadPageMap reads the pagemap entries of the pages that overlap r.
func (p *Process) ReadPageMap(r Range) (PageMap, error) {
	file, err := os.Open(Path(p.PID, "pagemap"))
	if err != nil {
		return PageMap{}, err
	}
	var m PageMap
	err = m.Load(file, r)
	return m, errors.Join(err, file.Close())
}

// Load replaces m with the state of the pages that overlap r, and reuses its
// storage. file is /proc/PID/pagemap.
func (m *PageMap) Load(file io.ReaderAt, r Range) error {
	m.Range = Range{r.Start.Floor(HostPageSize), r.End.Ceil(HostPageSize)}
	size := getEntryOffset(m.End - m.Start)
	m.entries = slices.Grow(m.entries[:0], size)[:size]
	_, err := file.ReadAt(m.entries, int64(getEntryOffset(m.Start)))
	return err
}

// A PageState indicates the backing store of a page of virtual memory.
type PageState uint8

// The states of a page.
const (
	// PageAbsent is a page that was never accessed, was discarded, or is a guard page.
	PageAbsent PageState = iota
	// PageExclusive is anonymous memory that is mapped once.
	PageExclusive
	// PageShared is anonymous copy-on-write memory, or the zero page.
	PageShared
	// PageFileBacked is in the page cache, or is shared memory.
	PageFileBacked
	// PageSwapped is in swap, or is being migrated.
	PageSwapped
)

func decodePageState(entry uint64) PageState {
	switch {
	case entry&(pagePresent|pageSwapped) == 0 || entry&pageGuard != 0:
		return PageAbsent
	case entry&pageFile != 0:
		return PageFileBacked
	case entry&pageSwapped != 0:
		return PageSwapped
	case entry&pageExclusive != 0:
		return PageExclusive
	}
	return PageShared
}

// Runs yields the maximal ranges of pages with the same state, in ascending order.
func (m PageMap) Runs() iter.Seq2[Range, PageState] {
	return func(yield func(Range, PageState) bool) {
		for offset := 0; offset < len(m.entries); {
			start, state := offset, decodePageState(m.entries.Uint64(offset))
			for offset < len(m.entries) && decodePageState(m.entries.Uint64(offset)) == state {
				offset += 8
			}
			if !yield(Range{m.Start.Add(start / 8 * HostPageSize), m.Start.Add(offset / 8 * HostPageSize)}, state) {
				return
			}
		}
	}
}

func (m PageMap) hasBits(a Address, mask uint64) bool {
	return m.Contains(a) && m.entries.Uint64(getEntryOffset(a-m.Start))&mask == mask
}

// IsPresent reports whether the page that contains a is resident.
func (m PageMap) IsPresent(a Address) bool { return m.hasBits(a, pagePresent) }

// ResidentBytes returns the number of resident bytes in r.
func (m PageMap) ResidentBytes(r Range) (n int64) {
	for a := r.Start; a < r.End; {
		next := min(a.Floor(HostPageSize).Add(HostPageSize), r.End)
		if m.IsPresent(a) {
			n += int64(next - a)
		}
		a = next
	}
	return n
}

// ReleasableBytes returns the size of the whole pages within r that are resident
// and mapped only by this process. Releasing them frees that much system memory.
func (m PageMap) ReleasableBytes(r Range) (n int64) {
	for a := r.Start.Ceil(HostPageSize); a.Add(HostPageSize) <= r.End; a = a.Add(HostPageSize) {
		if m.hasBits(a, pagePresent|pageExclusive) {
			n += int64(HostPageSize)
		}
	}
	return n
}
