package trace

import (
	"encoding/binary"
	"fmt"
	"slices"

	"gcview/engine/snapshot"
)

// A pool's page list is encoded as a sequence of edits applied to its previous
// list. An edit is an integer whose low two bits are the edit kind.
const (
	editKeep   = iota // count pages are unchanged
	editChange        // count pages are modified; their deltas follow
	editNew           // count new pages follow, fully encoded
	editJump          // a signed offset within the previous list follows
)

// A pageEncoder encodes the pages that differ between consecutive snapshots.
type pageEncoder struct {
	// edits contains the pool's completed edits, and runData the encoded pages of the
	// current run.
	edits, runData     []byte
	runKind, runLength int
}

// appendHeap appends the pools whose pages differ between last and s.
func (e *pageEncoder) appendHeap(b []byte, last, s *snapshot.Snapshot) ([]byte, error) {
	pages := 0
	for i, pool := range s.Pools {
		if pages += len(pool.Pages); int64(pages)*int64(s.PageSize) > maxHeapBytes {
			return nil, fmt.Errorf("the heap is over the limit of %d GiB", maxHeapBytes>>30)
		}
		var previous []*snapshot.Page
		if i < len(last.Pools) && last.PageSize == s.PageSize {
			previous = last.Pools[i].Pages
		}
		if areSlicesEqual(previous, pool.Pages) {
			continue
		}
		if err := e.encodePoolEdits(previous, pool.Pages, s.PageSize); err != nil {
			return nil, err
		}
		b = append(appendCount(appendCount(b, i), len(pool.Pages)), e.edits...)
	}
	return b, nil
}

func (e *pageEncoder) encodePoolEdits(previous, pages []*snapshot.Page, pageSize int) error {
	e.edits, e.runData, e.runLength = e.edits[:0], e.runData[:0], 0
	var indexByAddress map[snapshot.Address]int
	next, lastNew := 0, snapshot.Address(0)
	for _, p := range pages {
		if next < len(previous) && previous[next] == p {
			e.extendRun(editKeep)
			next++
			continue
		}
		g, err := checkPage(p, pageSize)
		if err != nil {
			return err
		}

		index, found := next, next < len(previous) && previous[next].Start == p.Start
		if !found {
			if indexByAddress == nil {
				indexByAddress = indexPages(previous)
			}
			index, found = indexByAddress[p.Start]
		}
		if !found || previous[index].SlotSize != p.SlotSize || previous[index].SlotCount != p.SlotCount {
			e.extendRun(editNew)
			e.runData = binary.AppendVarint(e.runData, int64(p.Start-lastNew))
			e.runData = appendPage(appendCount(appendCount(e.runData, int(p.SlotSize)), int(p.SlotCount)), g, &snapshot.Page{}, p)
			lastNew = p.Start
			continue
		}
		if index != next {
			e.flushRun()
			e.edits = binary.AppendVarint(append(e.edits, editJump), int64(index-next))
		}
		e.extendRun(editChange)
		e.runData, next = appendPage(e.runData, g, previous[index], p), index+1
	}
	e.flushRun()
	return nil
}

func checkPage(p *snapshot.Page, pageSize int) (slotLayout, error) {
	g, ok := computeSlotLayout(p, pageSize)
	ok = ok && p.FreeCount <= p.SlotCount && (p.Types == nil || len(p.Types) == g.slotCount)
	for _, plane := range p.Planes {
		ok = ok && (plane == nil || len(plane) == g.wordCount)
	}
	if !ok {
		return g, fmt.Errorf("page %v does not have the shape of a page of %d bytes", p.Start, pageSize)
	}
	return g, nil
}

func indexPages(pages []*snapshot.Page) map[snapshot.Address]int {
	indexByAddress := make(map[snapshot.Address]int, len(pages))
	for i, p := range pages {
		indexByAddress[p.Start] = i
	}
	return indexByAddress
}

// extendRun adds one page to the current run, starting a new run if kind differs.
func (e *pageEncoder) extendRun(kind int) {
	if kind != e.runKind {
		e.flushRun()
	}
	e.runKind = kind
	e.runLength++
}

func (e *pageEncoder) flushRun() {
	if e.runLength > 0 {
		e.edits = append(appendCount(e.edits, e.runLength<<2|e.runKind), e.runData...)
	}
	e.runData, e.runLength = e.runData[:0], 0
}

// A pageDecoder stores the pages of each pool. An unpublished page is unsealed and
// is modified in place; a sealed page is copied on write.
type pageDecoder struct {
	pools   []pageList
	scratch []*snapshot.Page
}

type pageList struct {
	pages []*snapshot.Page
	// published is the copy that snapshots share, or nil if pages changed since.
	published []*snapshot.Page
}

func isSealed(p *snapshot.Page) bool { return p.StateCounts != [snapshot.NumStates]uint16{} }

func (d *pageDecoder) setPoolCount(n int) {
	d.pools = append(d.pools[:min(n, len(d.pools))], make([]pageList, max(0, n-len(d.pools)))...)
}

func (d *pageDecoder) readPools(w *wireReader, pageSize int) {
	for len(w.data) > 0 {
		i := w.readCount("the number of a pool", len(d.pools)-1)
		if w.err != nil {
			return
		}
		// Pools that are not yet decoded may still list pages that moved to this pool.
		remainingPages := int(2 * maxHeapBytes / int64(pageSize))
		for _, other := range d.pools {
			remainingPages -= len(other.pages)
		}
		pool := &d.pools[i]
		n := w.readCount("the number of pages", min(int(maxHeapBytes/int64(pageSize)), remainingPages+len(pool.pages)))
		pool.pages, d.scratch = readEdits(w, d.scratch[:0], pool.pages, n, pageSize), pool.pages
		pool.published = nil
	}
}

// readEdits applies edits from w, appending to pages until its length is n.
func readEdits(w *wireReader, pages, previous []*snapshot.Page, n, pageSize int) []*snapshot.Page {
	next, lastNew := int64(0), snapshot.Address(0)
	for len(pages) < n && w.err == nil {
		edit := w.readCount("a run of pages", (n-len(pages))<<2|editJump)
		kind, count := edit&3, edit>>2
		switch {
		case kind == editJump:
			next += w.readVarint()
		case kind == editNew:
			for ; count > 0 && w.err == nil; count-- {
				lastNew += snapshot.Address(w.readVarint())
				pages = append(pages, readNewPage(w, lastNew, pageSize))
			}
		case next < 0 || next > int64(len(previous)-count):
			w.setError("an edit refers to a page that is not there")
		default:
			pages = append(pages, previous[next:][:count]...)
			next += int64(count)
			if kind == editChange {
				readChanges(w, pages[len(pages)-count:], pageSize)
			}
		}
	}
	return pages
}

func readNewPage(w *wireReader, start snapshot.Address, pageSize int) *snapshot.Page {
	p := &snapshot.Page{Start: start, SlotSize: uint16(w.readCount("a slot size", 0xffff)), SlotCount: uint16(w.readCount("the number of slots", 0xffff))}
	if g, fits := computeSlotLayout(p, pageSize); fits {
		readPage(w, g, p)
	} else {
		w.setError("the slots of page %v do not fit it", start)
	}
	return p
}

func readChanges(w *wireReader, pages []*snapshot.Page, pageSize int) {
	for i := 0; i < len(pages) && w.err == nil; i++ {
		g, _ := computeSlotLayout(pages[i], pageSize)
		if isSealed(pages[i]) {
			pages[i] = clonePage(pages[i], g)
		}
		readPage(w, g, pages[i])
	}
}

// publishPages seals the pages of pool i and returns them for use in a snapshot.
func (d *pageDecoder) publishPages(i int) []*snapshot.Page {
	pool := &d.pools[i]
	if pool.published == nil {
		for _, p := range pool.pages {
			if !isSealed(p) {
				p.Seal()
			}
		}
		pool.published = slices.Clone(pool.pages)
	}
	return pool.published
}
