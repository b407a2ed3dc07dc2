//go:build amd64 || arm64

package capture

import (
	"errors"
	"io"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// windowSize is the maximum size in bytes of the address range for one read of
// pagemap.
const windowSize = 16 << 20

// A window is an address range of a mapping whose page states are scanned.
type window struct {
	proc.Range
	// skipsFilePages is true if pages in the page cache are omitted, because they can
	// be read from the file later.
	skipsFilePages bool
	runs           []pageRun
}

// scanMemory finds the pages to copy: those of readable private mappings that
// are present or swapped. A read-only file mapping contributes only its modified
// pages, such as relocated constants.
func (s *session) scanMemory(pool workerPool) ([]proc.Mapping, *layout, error) {
	mappings, err := s.process.ListMappings()
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) || err == nil && len(mappings) == 0 {
		return nil, nil, proc.ErrExited
	} else if err != nil {
		return nil, nil, err
	}
	windows := s.listWindows(mappings)
	err = runParallel(pool, len(windows), func(pages *proc.PageMap, index int) error {
		w := &windows[index]
		if err := pages.Load(s.pagemap, w.Range); errors.Is(err, io.EOF) {
			return proc.ErrExited
		} else if err != nil {
			return err
		}
		for r, state := range pages.Runs() {
			if state != proc.PageAbsent && (state != proc.PageFileBacked || !w.skipsFilePages) {
				w.runs = append(w.runs, pageRun{r, state})
			}
		}
		return nil
	})
	result := &layout{}
	for _, w := range windows {
		for _, run := range w.runs {
			result.addRun(run)
		}
	}
	return mappings, result, err
}

func (s *session) listWindows(mappings []proc.Mapping) (windows []window) {
	var scannedEnd proc.Address
	for _, m := range mappings {
		if m.Perms[0] != 'r' || m.Perms[3] != 'p' || strings.HasPrefix(m.Path, "[vvar") {
			continue
		}
		// The maps of a running process can overlap, because they are read in parts.
		for start := max(m.Start, scannedEnd); start < m.End; start = scannedEnd {
			if m.End-start > windowSize {
				start = findPopulatedPage(s.pagemap, proc.Range{Start: start, End: m.End})
			}
			if scannedEnd = min(start.Add(windowSize), m.End); start < scannedEnd {
				windows = append(windows, window{Start: start, End: scannedEnd, skipsFilePages: m.Inode != 0 && !m.IsWritable()})
			}
		}
	}
	return windows
}

// findPopulatedPage returns an address in r below which no page is present or
// swapped, or r.End. It skips empty page tables, whereas reading pagemap costs 8
// bytes for each page of a reservation. Before Linux 6.7 it returns r.Start.
func findPopulatedPage(pagemap *os.File, r proc.Range) proc.Address {
	const (
		pagemapScan          = 0xc0606610 // PAGEMAP_SCAN
		isPresent, isSwapped = 1 << 3, 1 << 4
	)
	var region struct{ start, _, _ proc.Address } // struct page_region
	argument := struct {                          // struct pm_scan_arg
		size, _                          uint64
		start, end, _                    proc.Address
		regions                          unsafe.Pointer
		regionCount, maxPageCount        uint64
		_, _, anyOfCategories, reporting uint64
	}{start: r.Start, end: r.End, regions: unsafe.Pointer(&region), regionCount: 1, maxPageCount: 1, anyOfCategories: isPresent | isSwapped, reporting: isPresent | isSwapped}
	argument.size = uint64(unsafe.Sizeof(argument))
	switch count, _, errno := unix.Syscall(unix.SYS_IOCTL, pagemap.Fd(), pagemapScan, uintptr(unsafe.Pointer(&argument))); {
	case errno != 0:
		return r.Start
	case count == 0:
		return r.End
	}
	return region.start
}

// isExclusiveBitReliable reports whether a page with pagemap's exclusive bit can be
// pinned without unsharing any page. For a transparent huge page the bit may
// describe only the first base page, while another process shares the remaining
// base pages.
func isExclusiveBitReliable(pid int) bool {
	totals, err := proc.ReadMemoryTotals(pid)
	return err == nil && (totals.Bytes("AnonHugePages") == 0 || totals.Bytes("Pss_Anon") >= totals.Bytes("Anonymous"))
}
