package proc

import (
	"os"
	"runtime"
)

const (
	// counterWindowSize is the size in bytes of the memory whose pagemap entries a
	// [PageCounter] reads at once: one page table of 4 KiB pages.
	counterWindowSize = 2 << 20
	// amd64UserSpaceEnd is where the pagemap ends on x86-64 with 4-level page tables. On arm64
	// it ends at a power of two.
	amd64UserSpaceEnd = 1<<47 - MinPageSize
)

// A PageCounter counts the resident pages of many ranges of any size in constant
// memory. Ranges in ascending order share reads of the pagemap. After a failed read
// all pages count as absent, and Err returns the error.
type PageCounter struct {
	file   *os.File
	window PageMap
	err    error
}

// OpenPageCounter opens the process's pagemap. The caller must close the result.
func (p *Process) OpenPageCounter() (*PageCounter, error) {
	file, err := os.Open(Path(p.PID, "pagemap"))
	return &PageCounter{file: file}, err
}

// Close closes the pagemap.
func (c *PageCounter) Close() {
	_ = c.file.Close() // The file is read-only, so no data can be lost.
}

// Err returns the first error of a read.
func (c *PageCounter) Err() error { return c.err }

// ReadPageMap is like [Process.ReadPageMap].
func (c *PageCounter) ReadPageMap(r Range) (m PageMap, err error) {
	err = m.Load(c.file, r)
	return m, err
}

// loadWindow makes c.window contain address, unless a read has failed.
func (c *PageCounter) loadWindow(address Address) {
	if !c.window.Contains(address) && c.err == nil {
		start := address.Floor(counterWindowSize)
		end := start.Add(counterWindowSize)
		if runtime.GOARCH == "amd64" && address < amd64UserSpaceEnd {
			end = min(end, amd64UserSpaceEnd)
		}
		c.err = c.window.Load(c.file, Range{start, end})
	}
}

// hasBits reports whether the entry of the page that contains address has all bits of mask.
func (c *PageCounter) hasBits(address Address, mask uint64) bool {
	c.loadWindow(address)
	return c.err == nil && c.window.hasBits(address, mask)
}

// IsPresent reports whether the page that contains address is resident.
func (c *PageCounter) IsPresent(address Address) bool { return c.hasBits(address, pagePresent) }

// SkipNonResident returns the first resident page at or after the page-aligned address
// start, or the end of the pagemap window that contains start if it has none.
func (c *PageCounter) SkipNonResident(start Address) Address {
	if c.IsPresent(start) {
		return start
	}
	end := start.Add(HostPageSize)
	for c.err == nil && end < c.window.End && c.window.entries.Uint64(getEntryOffset(end-c.window.Start))&pagePresent == 0 {
		end = end.Add(HostPageSize)
	}
	return end
}

// IsAbsent reports whether the page that contains address is neither resident nor in
// swap.
func (c *PageCounter) IsAbsent(address Address) bool {
	return !c.IsPresent(address) && !c.hasBits(address, pageSwapped)
}

// IsGuard reports whether the page that contains address is a guard region, as
// installed by MADV_GUARD_INSTALL. Linux reports these from 6.15.
func (c *PageCounter) IsGuard(address Address) bool {
	// A window would be wasted, because few pages are guards.
	page, err := c.ReadPageMap(Range{address, address + 1})
	return err == nil && page.hasBits(address, pageGuard)
}

// CountBytes returns the size of the resident pages of the page-aligned range r, and
// of those among them that only this process maps.
func (c *PageCounter) CountBytes(r Range) (resident, exclusive int64) {
	for page := r.Start; page < r.End && c.err == nil; page = page.Add(HostPageSize) {
		if c.IsPresent(page) {
			if resident += int64(HostPageSize); c.window.hasBits(page, pageExclusive) {
				exclusive += int64(HostPageSize)
			}
		}
	}
	return resident, exclusive
}

// CountResidentBytes returns the first result of [PageCounter.CountBytes].
func (c *PageCounter) CountResidentBytes(r Range) int64 {
	resident, _ := c.CountBytes(r)
	return resident
}
