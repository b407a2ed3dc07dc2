package gc

import (
	"math"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

const (
	// A comparison reads the classes of maxSampleSize objects times its share of all
	// promotions so far, and of at least minSampleSize. A comparison that dominates the
	// totals thus has a standard error under 1% of them.
	minSampleSize, maxSampleSize = 128, 8192
	// sampleBatchSize is the number of objects between two validations of their names.
	sampleBatchSize = 128
	// maxMissedComparisons is the number of comparisons for which an unlisted page is
	// remembered. Ruby's page array omits a page while another is inserted.
	maxMissedComparisons = 4
)

// A promotionSampler finds promotions by comparing the uncollectible bitmaps between
// collections. It misses the objects that are promoted and freed between two
// comparisons, and those promoted into a slot that was old at the previous one.
type promotionSampler struct {
	// startGC and lastGC are the cycle counts at the first and the last comparison.
	startGC, lastGC snapshot.Optional[int64]
	// compactCount and oldCount are compact_count and old_objects at the last comparison.
	compactCount, oldCount int64
	oldByPage              map[snapshot.Address]oldObjects
	comparisonCount        int64
	// counts is indexed by class ID, and totalCount is its sum.
	counts     []float64
	totalCount int64
}

// oldObjects is the uncollectible bitmap of a page when it was last listed.
type oldObjects struct {
	bitmap          snapshot.Bitmap
	comparisonIndex int64
}

// HasUncountedPromotions reports whether a marking has ended between the last
// [ClassScanner.SamplePromotions] and s.
func (c *ClassScanner) HasUncountedPromotions(s *Sample) bool {
	return c.promotions.lastGC != snapshot.Known(s.GCCount()) && !isMarkingOrStarting(s) && !s.IsMoving() &&
		// Dead objects keep their age if the exit has aborted the sweep of a major cycle.
		(!hasClearedBitmaps(s) || !s.Reason().IsMajor() || s.Reason()&snapshot.ImmediateSweep != 0)
}

// isExiting reports whether s has the flags with which Ruby runs its last finalizers. It
// then frees every T_DATA and T_FILE and, from 3.3, aborts the sweep.
func isExiting(s *Sample) bool {
	const flags = layout.FlagDisabled | layout.FlagNoIncremental
	return s.Flags()&flags == flags
}

// hasClearedBitmaps reports whether only the age bits identify the old objects at s.
func hasClearedBitmaps(s *Sample) bool { return isExiting(s) && s.Layout.Page.Age != 0 }

// getOldBitmap returns the old objects of page, which was read at s. It may include
// WB-unprotected objects.
func getOldBitmap(page *snapshot.Page, s *Sample) snapshot.Bitmap {
	if !hasClearedBitmaps(s) {
		return page.Planes[snapshot.PlaneUncollectible]
	}
	old := slices.Clone(page.Planes[snapshot.PlaneAgeLow])
	for i, high := range page.Planes[snapshot.PlaneAgeHigh] {
		old[i] &= high
	}
	return old
}

// SamplePromotions counts the objects that have become old since the last successful
// call, and reads the classes of a sample. HasUncountedPromotions must be true for s.
func (c *ClassScanner) SamplePromotions(s *Sample) error {
	h, p := c.heap, &c.promotions
	if read := h.BitmapSample; read == nil || read.GCCount() != s.GCCount() || isMarkingOrStarting(read) || read.IsMoving() || isExiting(s) {
		if err := h.ReadBitmaps(s); err != nil {
			return err
		}
	}
	compactCount, oldCount := getCompactCount(h.BitmapSample), h.BitmapSample.BuildStats().Get("old_objects").Value
	var ids []snapshot.ClassID
	var promotedCount int
	switch {
	case !p.lastGC.Known:
	case compactCount != p.compactCount:
		// Compaction moves old objects to new slots, which would count as promotions.
		ids, promotedCount = []snapshot.ClassID{snapshot.UnknownClass}, int(max(0, oldCount-p.oldCount))
	default:
		var sample []proc.Address
		sample, promotedCount = c.selectPromotedObjects()
		var err error
		if ids, err = c.classifySample(sample); err != nil {
			return err
		}
	}
	// Only a major cycle clears the bitmaps, or frees or moves an old object.
	after, err := h.collector.ReadObjspace()
	if err != nil {
		return err
	}
	if after.MajorCount() != s.MajorCount() || after.IsMoving() || getCompactCount(after) != compactCount {
		return ErrCollecting
	}
	for _, id := range ids {
		incrementCount(&p.counts, id, float64(promotedCount)/float64(len(ids)))
	}
	p.totalCount, p.compactCount, p.oldCount = p.totalCount+int64(promotedCount), compactCount, oldCount
	p.storeBitmaps(h, s.GCCount())
	return nil
}

func getCompactCount(s *Sample) int64 { return s.BuildStats().Get("compact_count").Value }

func (p *promotionSampler) storeBitmaps(h *HeapReader, gcCount int64) {
	if p.lastGC = snapshot.Known(gcCount); !p.startGC.Known {
		p.startGC, p.oldByPage = p.lastGC, map[snapshot.Address]oldObjects{}
	}
	p.comparisonCount++
	for page := range h.Pages() {
		p.oldByPage[page.Start] = oldObjects{getOldBitmap(page, h.BitmapSample), p.comparisonCount}
	}
	if len(p.oldByPage) <= len(h.byBody) {
		return
	}
	for start, old := range p.oldByPage {
		if p.comparisonCount-old.comparisonIndex > maxMissedComparisons {
			delete(p.oldByPage, start)
		}
	}
}

// selectPromotedObjects returns a sample of the newly old objects, and their count.
func (c *ClassScanner) selectPromotedObjects() (sample []proc.Address, count int) {
	var promoted ObjectSet
	for page := range c.heap.Pages() {
		old, previous := getOldBitmap(page, c.heap.BitmapSample), c.promotions.oldByPage[page.Start].bitmap
		if previous == nil || &old[0] != &previous[0] { // An unchanged bitmap is shared.
			promoted.AddDifference(page, old, previous, page.Planes[snapshot.PlaneWBUnprotected])
		}
	}
	size := maxSampleSize * int64(promoted.Count) / max(1, c.promotions.totalCount+int64(promoted.Count))
	return promoted.SampleAddresses(max(minSampleSize, int(size)), c.random), promoted.Count
}

// classifySample returns the class of each old object in sample.
func (c *ClassScanner) classifySample(sample []proc.Address) (ids []snapshot.ClassID, err error) {
	const maxAttempts = 4
	for batch := range slices.Chunk(sample, sampleBatchSize) {
		for attempt, validCount := 1, len(ids); ; attempt++ {
			if ids, err = c.appendClasses(ids[:validCount], batch); err != nil {
				return nil, err
			}
			if c.resolver.IsCurrent() {
				break
			}
			if attempt == maxAttempts {
				return nil, ErrCollecting
			}
		}
	}
	return ids, nil
}

func (c *ClassScanner) appendClasses(ids []snapshot.ClassID, addresses []proc.Address) ([]snapshot.ClassID, error) {
	if err := c.resolver.Refresh(); err != nil {
		return nil, err
	}
	clear(c.recentIDs[:])
	// One read covers the objects within a memory page, and so costs little more than one.
	for len(addresses) > 0 {
		first, count := addresses[0], 1
		for count < len(addresses) && addresses[count].Floor(proc.MinPageSize) == first.Floor(proc.MinPageSize) {
			count++
		}
		buffer := c.body[:addresses[count-1]-first+layout.MinSlotSize]
		if err := c.heap.collector.Read(buffer, first); err != nil {
			return nil, err
		}
		for _, address := range addresses[:count] {
			ids = append(ids, max(snapshot.UnknownClass, c.classifyObject(object.Object{Address: address, Struct: buffer[address-first:]})))
		}
		addresses = addresses[count:]
	}
	return ids, nil
}

func (p *promotionSampler) populateCounts(table *snapshot.ClassTable, rowsByID []snapshot.ClassRow) {
	table.PromotionStartGC = p.startGC
	for id, count := range p.counts {
		rowsByID[id].PromotedCount = int64(math.Round(count))
	}
}
