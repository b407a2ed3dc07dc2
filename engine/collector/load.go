package collector

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gcview/engine/snapshot"
)

// Load returns a heap that contains the objects of image at their original
// addresses. Objects that do not match the policy's page layout are allocated on
// new pages. No program may run on the heap.
func Load(image Image, o Options) (*Heap, error) {
	l, err := newLoader(&image, o)
	if err != nil {
		return nil, err
	}
	h := l.Heap
	if image.AppendReferences == nil {
		err = l.assignSlots(func(int) bool { return true }, l.initObject)
	} else {
		err = l.loadGraph()
	}
	if err != nil {
		return nil, err
	}
	// Reset the metrics: loading does not count as collector work.
	h.metrics = heapMetrics{allocatedPageCount: len(h.sortedPages), peakPageCount: len(h.sortedPages)}
	return h, nil
}

// loadGraph loads the objects of the image with their references and roots.
func (l *imageLoader) loadGraph() error {
	// Allocate the large slices first, before freed memory becomes fragmented.
	l.edges.refs = make([]Ref, 1, 1+l.image.EdgeCount)
	refs := make([]Ref, l.image.ObjectCount)
	err := l.assignSlots(func(int) bool { return true }, func(i int, o *ImageObject, r Ref) {
		refs[i] = r
		l.initObject(i, o, r)
	})
	if err != nil {
		return err
	}
	l.copyReferences(refs)
	for _, roots := range l.image.Roots {
		group := &rootGroup{name: roots.Name}
		for _, i := range roots.Objects {
			if l.object(refs[i]).typ != snapshot.TZombie {
				group.refs = append(group.refs, refs[i])
			}
		}
		l.roots = append(l.roots, group)
	}
	return nil
}

// CountReclaimablePages returns how many more pages of image would be empty after
// GC.compact than after GC.start. isLive supplies liveness, so the compactor runs
// without marking and without copying the references.
func CountReclaimablePages(image Image, isLive func(i int) bool, policy Policy) (pages int, err error) {
	l, err := newLoader(&image, Options{Policy: policy})
	if err != nil {
		return 0, err
	}
	err = l.assignSlots(isLive, func(_ int, o *ImageObject, r Ref) {
		l.setBit(markPlane, r)
		l.object(r).bestPool = l.findBestPool(o)
		if o.Pinned {
			l.setBit(pinnedPlane, r)
		}
	})
	if err != nil {
		return 0, err
	}

	l.Meter = WorkMeter{Budget: math.MaxInt64}
	occupied := l.countOccupiedPages()
	l.moveObjects()
	return occupied - l.countOccupiedPages(), nil
}

func (h *Heap) countOccupiedPages() (n int) {
	for p := range h.edenPages() {
		if p.countBits(markPlane) > 0 {
			n++
		}
	}
	return n
}

type imageLoader struct {
	*Heap
	pagesByAddress map[snapshot.Address]*page
	lastPage       *page
}

func newLoader(image *Image, o Options) (*imageLoader, error) {
	h, err := newHeap(o)
	if err != nil {
		return nil, err
	}
	h.image, h.nextPageAddress = image, firstPageAddress
	return &imageLoader{Heap: h, pagesByAddress: map[snapshot.Address]*page{}}, nil
}

// assignSlots creates the image's pages, and calls put with a slot for each object
// for which include returns true.
func (l *imageLoader) assignSlots(include func(i int) bool, put func(i int, o *ImageObject, r Ref)) error {
	var unassigned []int
	o := new(ImageObject)
	for i := range l.image.ObjectCount {
		l.image.Object(i, o)
		switch r := l.resolveSlot(o.Address, o.SlotSize); {
		case !include(i):
		case r == 0 || l.hasBit(usedPlane, r):
			unassigned = append(unassigned, i)
		default:
			l.setBit(usedPlane, r)
			put(i, o, r)
		}
	}
	if l.image.FreeSlots != nil {
		for a, size := range l.image.FreeSlots {
			l.resolveSlot(a, size)
		}
	}

	overflowPages := make([]*page, len(l.pools))
	for _, i := range unassigned {
		l.image.Object(i, o)
		pool, _ := l.policy.FindPool(o.SlotSize)
		if overflowPages[pool] == nil || overflowPages[pool].freeCount == 0 {
			if overflowPages[pool] = l.addPage(l.nextPageAddress, pool); overflowPages[pool] == nil {
				return fmt.Errorf("the heap has more than %d pages", maxPages)
			}
			overflowPages[pool].buildFreeList()
		}
		r := overflowPages[pool].popFree()
		l.setBit(usedPlane, r)
		put(i, o, r)
	}

	l.sortedPages = slices.SortedFunc(slices.Values(l.pages[1:]), func(a, b *page) int { return cmp.Compare(a.body, b.body) })
	for _, p := range l.pages[1:] {
		p.freelist, p.freeCount = 0, 0
		p.buildFreeList()
		l.pools[p.shift].addToEden(p)
	}
	return nil
}

// resolveSlot returns the slot of the given size at address a, creating its page if
// necessary. It returns nil if the policy has no such slot.
func (l *imageLoader) resolveSlot(a snapshot.Address, size int) Ref {
	body := a &^ snapshot.Address(l.policy.PageSize-1)
	if l.lastPage == nil || l.lastPage.body != body {
		l.lastPage = l.pagesByAddress[body]
	}
	if l.lastPage == nil {
		if pool, _ := l.policy.FindPool(size); size == snapshot.BaseSlotSize<<pool {
			l.lastPage = l.addPage(body, pool)
		}
	}
	if l.lastPage == nil || size != l.lastPage.slotSize() {
		return 0
	}
	return l.lastPage.slotAt(a)
}

// addPage creates a page of pool at address body. It returns nil if the heap
// already contains maxPages pages.
func (l *imageLoader) addPage(body snapshot.Address, pool uint8) *page {
	if len(l.pages) > maxPages {
		return nil
	}
	p := l.mapPage(body)
	p.initLayout(pool, l.policy.pageBytes)
	p.allocateSlots()
	l.pagesByAddress[body], l.nextPageAddress = p, max(l.nextPageAddress, body+snapshot.Address(l.policy.PageSize))
	return p
}

func (l *imageLoader) findBestPool(o *ImageObject) uint8 {
	if o.EmbeddedSize == 0 {
		return 0
	}
	pool, _ := l.policy.FindPool(o.EmbeddedSize)
	return pool + 1
}

// initObject stores object i of the image in slot r.
func (l *imageLoader) initObject(i int, o *ImageObject, r Ref) {
	p := l.page(r)
	if p.imageIndexes == nil {
		p.imageIndexes = make([]uint32, len(p.objects))
	}
	*p.object(r) = object{typ: o.Type, mallocBytes: uint32(min(max(0, o.MallocBytes), math.MaxUint32)), bestPool: l.findBestPool(o)}
	if o.Pinned {
		p.object(r).flags = pinnedInImage
	}
	p.imageIndexes[p.objectIndex(r)] = uint32(i)
	l.pools[p.shift].allocatedObjectCount++
	switch {
	case o.Type == snapshot.TZombie:
		l.makeZombie(r)
	case o.Type == snapshot.TNone || o.Type == snapshot.TMoved:
		p.object(r).typ = snapshot.TUnknown
	case o.Shady:
		l.setBit(shadyPlane, r)
		if o.Uncollectible {
			l.rememberShady(r)
		}
	case o.Uncollectible || o.Age >= snapshot.OldAge:
		l.promote(r)
	default:
		l.setAge(r, o.Age)
	}
	if l.hasBit(uncollectiblePlane, r) {
		l.setBit(markPlane, r)
	}
}

// copyReferences copies the image's references and rebuilds the remembered set from
// them.
func (l *imageLoader) copyReferences(refs []Ref) {
	// Reference targets have poor locality, so their properties are first collected in
	// bitmaps that fit in the CPU cache.
	young, dead := make(snapshot.Bitmap, len(refs)/64+1), make(snapshot.Bitmap, len(refs)/64+1)
	for i, r := range refs {
		if !l.hasBit(uncollectiblePlane, r) {
			young.Set(i)
			if l.object(r).typ == snapshot.TZombie {
				dead.Set(i)
			}
		}
	}

	var children []uint32
	edges := l.edges.refs
	for i, r := range refs {
		if dead.Has(i) {
			continue
		}
		first, referencesYoung := len(edges), false
		children = l.image.AppendReferences(children[:0], i)
		for _, child := range children {
			if young.Has(int(child)) {
				if dead.Has(int(child)) {
					continue
				}
				referencesYoung = true
			}
			edges = append(edges, refs[child])
		}
		o := l.object(r)
		o.link, o.refCount = uint32(first), uint32(len(edges)-first)
		if referencesYoung && l.isOld(r) {
			l.remember(r)
		}
	}
	l.edges.refs = edges
}
