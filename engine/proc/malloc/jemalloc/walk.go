package jemalloc

import (
	"context"
	"maps"
	"slices"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
)

const (
	elementCachePageCount = 64
	// The cache of descriptors covers 4 GiB of the smallest slabs, in 24 MiB under 5.3.
	descriptorLineCount, descriptorLineSize = 4096, 32 << 10
	// maxReadAttempts is the maximum number of reads of a concurrently modified extent.
	maxReadAttempts = 3
	// If more than one in invalidSizeRatio active extents has an impossible size, the
	// build has other size classes. A concurrent change causes far fewer.
	invalidSizeRatio = 20
	// cancellationInterval is the number of steps of a walk between checks of its context.
	cancellationInterval = 1024
)

// A walker sums the extents of a radix tree.
type walker struct {
	layout
	memory                proc.Memory
	elements, descriptors *malloc.RecordCache
	pages                 *proc.PageCounter
	maps                  []proc.Mapping
	isExcluded            func(proc.Address) bool

	// leaves maps the first address that a leaf describes to the leaf.
	leaves map[proc.Address]proc.Address
	// metadataHints contains addresses inside base blocks, aligned to baseAlignment.
	metadataHints map[proc.Address]bool
	// recentHints is a direct-mapped cache of metadataHints.
	recentHints [256]proc.Address

	// cursor is the next page to visit, and accountedEnd the end of the last page that
	// was added to usage.
	cursor, accountedEnd proc.Address
	// uncertainEnd is the end of the range in which an unregistered page may be part of
	// an extent that could not be read.
	uncertainEnd proc.Address
	// unwalked contains resident bytes by address, aligned to baseAlignment, so that those
	// in base blocks can be removed.
	unwalked  map[proc.Address]int64
	stepCount int

	usage                                            malloc.Usage
	active, dirty                                    int64
	residentInSlabs, residentDirty, residentRetained int64
	activeCount, invalidSizeCount, largeCount        int64
	// largeCounts counts the large blocks of usage.Histogram by class.
	largeCounts [malloc.ClassCount]int64
	// hasPadding is true if large extents have an extra page, in which their blocks are
	// offset at random. That is the default, opt.cache_oblivious.
	hasPadding bool
}

func newWalker(memory proc.Memory, l layout, pages *proc.PageCounter, mappings []proc.Mapping, isExcluded func(proc.Address) bool) *walker {
	return &walker{
		layout: l, memory: memory, pages: pages, maps: mappings, isExcluded: isExcluded,
		elements: malloc.NewWordCache(memory, elementCachePageCount),
		descriptors: malloc.NewRecordCache(memory, malloc.CacheGeometry{
			LineCount: descriptorLineCount, LineSize: descriptorLineSize, RecordSize: l.descriptorAlignment, PrefixSize: extentHeaderSize,
		}),
		leaves: map[proc.Address]proc.Address{}, metadataHints: map[proc.Address]bool{}, unwalked: map[proc.Address]int64{},
	}
}

// addLeaf adds the leaf that describes the addresses from start.
func (w *walker) addLeaf(start, leaf proc.Address) {
	w.leaves[start] = leaf
	w.addMetadataHint(leaf)
}

func (w *walker) walk(ctx context.Context) (*malloc.Usage, error) {
	for _, start := range slices.Sorted(maps.Keys(w.leaves)) {
		leaf := w.leaves[start]
		leafPages, err := w.pages.ReadPageMap(proc.Range{Start: leaf, End: leaf.Add(w.getNodeSize())})
		if err != nil {
			return nil, err
		}
		getPage := func(element proc.Address) proc.Address {
			return start + (min(max(element, leaf), leaf.Add(w.getNodeSize()))-leaf)/8<<w.pageShift
		}
		for run, state := range leafPages.Runs() {
			if state != proc.PageAbsent {
				w.walkPages(ctx, leaf, proc.Range{Start: getPage(run.Start), End: getPage(run.End)})
			}
		}
	}
	return w.buildUsage()
}

// buildUsage completes the sums of the visited extents.
func (w *walker) buildUsage() (*malloc.Usage, error) {
	if w.invalidSizeCount*invalidSizeRatio > w.activeCount {
		return nil, malloc.ErrUnknownLayout
	}
	if w.hasPadding {
		w.usage.Used -= w.largeCount << w.pageShift
		for class, count := range w.largeCounts {
			w.usage.Histogram[class].Bytes -= count << w.pageShift
		}
	}
	w.usage.FreeResident = w.residentInSlabs + w.residentDirty + w.residentRetained
	var metadata int64
	for _, block := range w.findBaseBlocks() {
		metadata += w.pages.CountResidentBytes(block)
		w.usage.Ranges = append(w.usage.Ranges, block)
		for start := block.Start; start < block.End; start += baseAlignment {
			delete(w.unwalked, start)
		}
	}
	for _, bytes := range w.unwalked {
		w.usage.Unwalked += bytes
	}
	w.usage.Details = []malloc.Detail{
		{Key: "malloc_metadata", Bytes: metadata},
		{Key: "malloc_free_slabs", Bytes: w.residentInSlabs},
		{Key: "malloc_free_dirty", Bytes: w.residentDirty},
		{Key: "malloc_active", Bytes: w.active},
		{Key: "malloc_dirty", Bytes: w.dirty},
	}
	return &w.usage, w.pages.Err()
}

// walkPages accounts for the extents that start in r, which leaf describes.
func (w *walker) walkPages(ctx context.Context, leaf proc.Address, r proc.Range) {
	isCancelled := ctx.Err() != nil
	for w.cursor = max(w.cursor, r.Start); w.cursor < r.End; w.stepCount++ {
		if w.stepCount%cancellationInterval == 0 {
			isCancelled = ctx.Err() != nil
		}
		if isCancelled {
			w.markUncertain()
		} else if elementAddress := w.getElementAddress(leaf, w.cursor); w.elements.ReadWord(elementAddress) != 0 && w.visitExtent(elementAddress) {
			continue
		}
		if w.cursor < w.uncertainEnd {
			w.addUnwalkedPage(w.cursor)
		}
		w.cursor = w.cursor.Add(w.getPageSize())
	}
}

func (w *walker) addUnwalkedPage(page proc.Address) {
	w.accountedEnd = page.Add(w.getPageSize())
	if !w.isExcluded(page) {
		if resident := w.pages.CountResidentBytes(proc.Range{Start: page, End: w.accountedEnd}); resident > 0 {
			w.unwalked[page.Floor(baseAlignment)] += resident
		}
	}
}

// visitExtent accounts for the extent at the cursor and advances the cursor, or
// returns false if the extent cannot be read consistently.
func (w *walker) visitExtent(elementAddress proc.Address) bool {
	for attempt := range maxReadAttempts {
		element := w.elements.ReadWord(elementAddress)
		descriptor := w.getDescriptorAddress(element)
		e, ok := w.decodeExtent(element, w.descriptors.ReadRecord(descriptor))
		// A cached descriptor may predate a split or merge, which the last element shows.
		if ok && e.Contains(w.cursor) && w.isRegisteredAt(e.End.Add(-w.getPageSize()), descriptor) {
			w.addMetadataHint(descriptor)
			if w.uncertainEnd = 0; attempt > 0 {
				w.markUncertain()
			}
			return w.addExtent(e)
		}
		w.elements.Evict(elementAddress)
		w.descriptors.Evict(descriptor)
	}
	w.markUncertain()
	return false
}

// isRegisteredAt reports whether the element for page points to descriptor. If it
// does not, the element is evicted from the cache.
func (w *walker) isRegisteredAt(page, descriptor proc.Address) bool {
	if page == w.cursor {
		return true
	}
	elementAddress := w.getElementAddress(w.leaves[page.Floor(w.getLeafSpan())], page)
	if w.getDescriptorAddress(w.elements.ReadWord(elementAddress)) == descriptor {
		return true
	}
	w.elements.Evict(elementAddress)
	return false
}

// markUncertain makes the pages around the cursor count as Unwalked, between the
// adjacent readable extents and within the anonymous mapping.
func (w *walker) markUncertain() {
	if w.cursor < w.uncertainEnd {
		return
	}
	if m, ok := proc.FindMapping(w.maps, w.cursor); ok && m.Inode == 0 {
		w.uncertainEnd = m.End
		for page := max(m.Start.Ceil(w.getPageSize()), w.accountedEnd); page < w.cursor; page = page.Add(w.getPageSize()) {
			w.addUnwalkedPage(page)
		}
	}
}

// addExtent accounts for e from the cursor, which is after e.Start if e was merged
// with a visited extent. It returns false if e cannot be accounted for.
func (w *walker) addExtent(e extent) bool {
	remainder := proc.Range{Start: w.cursor, End: e.End}
	size := int64(remainder.Size())
	switch e.state {
	case stateActive:
		isValid := w.hasValidSize(e)
		if w.activeCount++; !isValid {
			w.invalidSizeCount++
		}
		if !isValid || e.Start != w.cursor {
			w.markUncertain()
			return false
		}
		w.addActiveExtent(e)
	case stateDirty, stateMuzzy:
		if e.state == stateDirty {
			w.dirty += size
		}
		resident, releasable := w.pages.CountBytes(remainder)
		w.usage.Free += size
		w.usage.Trimmable += releasable
		w.residentDirty += resident
	case stateRetained:
		// Retained memory is resident only as part of a transparent huge page.
		resident := w.pages.CountResidentBytes(remainder)
		w.usage.Free += resident
		w.residentRetained += resident
	}
	if last := len(w.usage.Ranges) - 1; last >= 0 && w.usage.Ranges[last].End == w.cursor {
		w.usage.Ranges[last].End = e.End
	} else {
		w.usage.Ranges = append(w.usage.Ranges, remainder)
	}
	w.cursor, w.accountedEnd = e.End, e.End
	return true
}

// countExcludedRegions returns the number of excluded blocks in the slab e. Such blocks have at
// least 16 KiB, so they are in slabs only if jemalloc's pages are larger than 4 KiB.
func (w *walker) countExcludedRegions(e extent) (count int64) {
	const minExcludedSize = 16 << 10
	classSize := int(malloc.GetClassSize(e.class))
	for region := e.Start; classSize >= minExcludedSize && region < e.End; region = region.Add(classSize) {
		if w.isExcluded(region) {
			count++
		}
	}
	return count
}

func (w *walker) addActiveExtent(e extent) {
	size, classSize, resident := int64(e.Size()), malloc.GetClassSize(e.class), w.pages.CountResidentBytes(e.Range)
	w.active += size
	if e.isSlab {
		used := size - e.freeCount*classSize
		w.usage.Histogram.AddBlocks(e.class, max(0, used/classSize-w.countExcludedRegions(e)), classSize)
		w.usage.Used += used
		w.usage.Free += size - used
		// The non-resident pages of a slab are assumed to be regions that were never used.
		w.usage.UsedResident += min(used, resident)
		w.residentInSlabs += max(0, resident-used)
		return
	}
	w.hasPadding = w.hasPadding || e.hasOffset || e.class >= w.getFirstLargeClass() && size > classSize
	w.largeCount++
	w.usage.Used += size
	w.usage.UsedResident += resident
	if !w.isExcluded(e.Start) {
		w.usage.Histogram.AddBlocks(e.class, 1, size)
		w.largeCounts[e.class]++
	}
}
