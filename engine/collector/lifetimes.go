package collector

import (
	"math"

	"gcview/engine/snapshot"
)

// An AllocationSpec describes objects by lifetime instead of by references, which a
// recording of a real program does not contain.
type AllocationSpec struct {
	// DeathTime is the heap's total allocation count after which the objects are
	// unreachable.
	DeathTime uint32
	// MallocBytes is the size of the memory that each object owns outside its slot.
	MallocBytes uint32
	PoolIndex   uint8
	// Shady objects have no write barrier and are referenced by an old object.
	Shady bool
	// PromoteEarly objects are promoted by the first cycle that they survive: they are
	// classes or, through Ruby 3.2, are referenced by an old object.
	PromoteEarly bool
}

func (b AllocationSpec) initialAge() uint8 {
	if b.PromoteEarly {
		return snapshot.OldAge - 1
	}
	return 0
}

// An objectBatch is a group of objects of one [AllocationSpec] on one page. They
// share a lifetime and have no incoming references, so the page does not track
// their slots. This lets a prediction process billions of objects in batches.
type objectBatch struct {
	deathTime, mallocBytes uint32
	objectCount            uint16
	age                    uint8
	shady, marked          bool
}

func (b *objectBatch) isUncollectible() bool { return b.shady || b.age == snapshot.OldAge }

// A batchList replaces a page's bitmaps and objects in lifetime mode.
type batchList struct {
	items []objectBatch
	// The first tenuredCount items are uncollectible, so a minor cycle skips them.
	tenuredCount int
	// deadCount and deadBytes aggregate the objects that were unreachable at
	// allocation, which are the majority.
	deadCount, deadBytes int
}

// AllocateCohort allocates n objects in a heap with [Options.LifetimeMode]. They
// are neither counted by type nor reported to the Meter.
func (h *Heap) AllocateCohort(b AllocationSpec, n int) {
	pl := h.pools[b.PoolIndex]
	for n > 0 {
		p := pl.currentPage
		if p == nil || p.freeCount == 0 || h.isIncremental {
			p = h.acquireFreePage(pl)
		}
		size, death := min(n, p.freeCount), b.DeathTime
		remainingBytes := h.malloc.limit - h.malloc.increase
		exceedsLimit := b.MallocBytes != 0 && int(b.MallocBytes) > remainingBytes
		if exceedsLimit { // This object triggers a collection and is live during it.
			size, death = 1, max(death, h.allocationClock+2)
		} else if size*int(b.MallocBytes) > max(0, remainingBytes) {
			size = remainingBytes / int(b.MallocBytes)
		}
		if list := &p.batches; death <= h.allocationClock {
			list.deadCount, list.deadBytes = list.deadCount+size, list.deadBytes+size*int(b.MallocBytes)
		} else {
			list.items = append(list.items, objectBatch{deathTime: death, mallocBytes: b.MallocBytes, objectCount: uint16(size), age: b.initialAge(), shady: b.Shady})
		}
		p.freeCount, n = p.freeCount-size, n-size
		pl.allocatedObjectCount += size
		h.allocationClock += uint32(size)
		if h.isIncremental {
			h.allocationsSinceStep += size - 1 // acquireFreePage counted the first object
		}
		if h.accountMalloc(size * int(b.MallocBytes)); exceedsLimit {
			h.handleMallocLimit()
		}
	}
}

// PreallocatePages grows pool to at least pageCount pages and allocates one
// immortal object on each, simulating the fragmentation left by a program's earlier
// execution.
func (h *Heap) PreallocatePages(pool uint8, pageCount int) {
	pl := h.pools[pool]
	for pl.pageCount() < pageCount {
		if !h.growPool(pl) {
			h.addPage(pl)
		}
	}
	for _, p := range pl.sweptPages[:pageCount] {
		p.batches.items = append(p.batches.items, objectBatch{deathTime: math.MaxUint32, objectCount: 1})
		p.freeCount--
		pl.allocatedObjectCount++
	}
}

// A batchCursor is the position of the marking scan for surviving batches.
type batchCursor struct {
	// pages lists the pages still to scan; the last one is scanned from batch
	// nextIndex.
	pages     []*page
	nextIndex int
}

// markSurvivors marks and scans the next batches whose lifetime has not expired,
// and reports whether more may remain. It stops after maxObjectsPerCall objects,
// which distributes the work over the incremental marking steps as reference
// traversal would.
func (h *Heap) markSurvivors() bool {
	const maxObjectsPerCall = 64
	c := &h.survivorCursor
	if len(c.pages) == 0 {
		return false
	}
	list := &c.pages[len(c.pages)-1].batches
	marked := 0
	for c.nextIndex = max(c.nextIndex, list.tenuredCount); c.nextIndex < len(list.items) && marked < maxObjectsPerCall; c.nextIndex++ {
		b := &list.items[c.nextIndex]
		if b.marked || b.deathTime <= h.allocationClock {
			continue
		}
		b.marked, marked = true, marked+int(b.objectCount)
		if b.shady {
			h.rememberedShadyCount += int(b.objectCount)
		} else if b.age = min(b.age+1, snapshot.OldAge); b.age == snapshot.OldAge {
			h.oldCount += int(b.objectCount)
		}
	}
	if c.nextIndex == len(list.items) {
		c.pages, c.nextIndex = c.pages[:len(c.pages)-1], 0
	}
	h.markedCount, h.scannedCount = h.markedCount+marked, h.scannedCount+marked
	return true
}

// freeBatches frees the unmarked batches of p, and tenures those that have become
// uncollectible.
func (h *Heap) freeBatches(p *page) {
	list := &p.batches
	kept, bytes := list.tenuredCount, list.deadBytes
	p.freeCount, list.deadCount, list.deadBytes = p.freeCount+list.deadCount, 0, 0
	for _, b := range list.items[list.tenuredCount:] {
		if !b.marked {
			p.freeCount, bytes = p.freeCount+int(b.objectCount), bytes+int(b.objectCount)*int(b.mallocBytes)
			continue
		}
		b.marked = false
		if list.items[kept] = b; b.isUncollectible() {
			list.items[kept], list.items[list.tenuredCount] = list.items[list.tenuredCount], b
			list.tenuredCount++
		}
		kept++
	}
	list.items = list.items[:kept]
	h.accountMalloc(-bytes)
}

// ResetPeakPages resets [Totals.PeakPageCount] to the current page count.
func (h *Heap) ResetPeakPages() { h.metrics.peakPageCount = len(h.sortedPages) }
