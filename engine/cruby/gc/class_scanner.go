package gc

import (
	"errors"
	"math/rand/v2"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A ClassResolver names the classes of objects. The names resolved since Refresh are
// valid if IsCurrent is then true.
type ClassResolver interface {
	Refresh() error
	IsCurrent() bool
	ResolveObject(o object.Object) (name string, ok bool)
}

// ErrCollecting indicates that the collector's activity prevented or invalidated a
// read, which may be retried.
var ErrCollecting = errors.New("the collector is freeing or moving objects")

// classBatchBytes is the size of the pages between two validations of the collector's
// state. A collection that starts in between discards the batch.
const classBatchBytes = 256 << 10

// A classReading is the result of reading the objects of one page.
type classReading struct {
	// bitmaps is the page at the time of the read, or nil if it was in no pool.
	bitmaps     *snapshot.Page
	priorSample *Sample
	freeCount   uint16
	tallies     []snapshot.ClassTally
	classes     snapshot.PageClasses
	// verifiedTime is when the page was last known to match the reading.
	verifiedTime float64
	// survivors is set if the reading adds to the baseline.
	survivors []survivor
}

// pageClassState is the state of a [ClassScanner] for one page.
type pageClassState struct {
	reading *classReading
	// needsBaseline is true if the survivors of the last major cycle are not counted yet.
	needsBaseline bool
	// annotated is a copy of source with the classes of reading.
	source, annotated *snapshot.Page
}

// A ClassScanner counts the objects of a running process by class. It visits the pages
// in rounds, in random order so that a partial round is representative, and keeps
// each page's last reading.
type ClassScanner struct {
	// KeepsSlots stores the class of each slot, for [ClassScanner.AnnotatePages].
	KeepsSlots bool
	// IsStopped is true while the process is suspended, which permits reads inside a sweep.
	IsStopped bool

	heap     *HeapReader
	resolver ClassResolver
	registry *snapshot.ClassRegistry
	random   *rand.Rand
	counter  snapshot.ClassCounter
	// recentIDs is a direct-mapped cache that is valid within one batch.
	recentIDs [509]struct {
		key uint64
		id  snapshot.ClassID
	}
	body   proc.Struct
	bySlot []snapshot.ClassID

	// queue contains the remaining pages of the round, which began at roundSample.
	// roundSample is nil if the round skipped a page.
	queue       []*heapPage
	roundSample *Sample
	baseline    classBaseline
	sweep       sweepProgress
	promotions  promotionSampler
}

// NewClassScanner returns a scanner of the pages of heap. It may update the page list
// and the bitmaps of heap, which must have no other scanner.
func NewClassScanner(heap *HeapReader, resolver ClassResolver) *ClassScanner {
	return &ClassScanner{
		heap: heap, resolver: resolver, registry: snapshot.NewClassRegistry(), random: rand.New(rand.NewPCG(1, 1)),
		body: make(proc.Struct, heap.collector.Layout.Page.BodySize),
	}
}

// IsInRound reports whether pages of the current round remain.
func (c *ClassScanner) IsInRound() bool { return len(c.queue) > 0 }

// IsCurrent reports whether every reading is valid at s.
func (c *ClassScanner) IsCurrent(s *Sample) bool {
	return !c.IsInRound() && c.roundSample != nil && c.roundSample.Equal(s)
}

// StartRound queues every page of the heap at s.
func (c *ClassScanner) StartRound(s *Sample) error {
	if err := errors.Join(c.heap.readIndex(s), c.updateBaseline(s)); err != nil {
		return err
	}
	c.queue, c.roundSample = slices.Clone(c.heap.byBody), s
	c.random.Shuffle(len(c.queue), func(i, j int) { c.queue[i], c.queue[j] = c.queue[j], c.queue[i] })
	return nil
}

// ScanBatch reads the next pages of the round. now is the current time in seconds.
// After an error the pages remain queued.
func (c *ClassScanner) ScanBatch(now float64) error {
	count := min(len(c.queue), classBatchBytes/len(c.body))
	err := c.scanPages(c.queue[:count], now)
	if err == nil {
		c.queue = c.queue[count:]
	}
	return err
}

// ScanPagesAt reads the pages whose first slots are at starts, outside the round.
func (c *ClassScanner) ScanPagesAt(starts []snapshot.Address, now float64) error {
	var pages []*heapPage
	for _, page := range c.heap.byBody {
		if _, found := slices.BinarySearch(starts, page.start); found {
			pages = append(pages, page)
		}
	}
	for batch := range slices.Chunk(pages, classBatchBytes/len(c.body)) {
		if err := c.scanPages(batch, now); err != nil {
			return err
		}
	}
	return nil
}

// readStableSample fails while garbage is indistinguishable from live objects, as inside the
// sweep of a running process.
func (c *ClassScanner) readStableSample() (*Sample, error) {
	s, err := c.heap.collector.ReadObjspace()
	if err != nil {
		return nil, err
	}
	if s.IsMoving() || isExiting(s) || isInsideSweep(s) && !c.IsStopped {
		return nil, ErrCollecting
	}
	return s, s.validateStructure()
}

// updateSweepProgress makes c.sweep describe s. It is empty unless s is inside a sweep.
func (c *ClassScanner) updateSweepProgress(s *Sample) (err error) {
	if c.sweep.sample != nil && c.sweep.sample.Equal(s) {
		return nil
	}
	if c.sweep = (sweepProgress{}); !isInsideSweep(s) {
		return nil
	}
	if err = c.heap.ReadBitmaps(s); err == nil {
		c.sweep, err = c.heap.readSweepProgress(s)
	}
	return err
}

func (c *ClassScanner) scanPages(pages []*heapPage, now float64) error {
	if err := c.resolver.Refresh(); err != nil {
		return err
	}
	before, err := c.readStableSample()
	if err != nil {
		return err
	}
	if err := errors.Join(c.updateBaseline(before), c.updateSweepProgress(before)); err != nil {
		return err
	}
	readings := make([]*classReading, len(pages))
	for i, page := range pages {
		if bitmaps, err := c.readBitmaps(page, before); err == nil {
			readings[i] = &classReading{bitmaps: bitmaps, priorSample: before, verifiedTime: now}
		}
	}
	// Any page sweep that overlapped the reads of the bitmaps has ended at this sample.
	after, err := c.readStableSample()
	if err != nil {
		return err
	}
	// A suspension can time out.
	if (isInsideSweep(before) || isInsideSweep(after)) && !before.Equal(after) {
		return ErrCollecting
	}
	clear(c.recentIDs[:])
	for i, page := range pages {
		if r := readings[i]; r != nil && c.canReuseReading(page, r.bitmaps, after) {
			readings[i] = page.classState.reading
		} else if r != nil && c.readObjects(page, r, after) != nil {
			readings[i] = nil
		}
	}
	if !c.resolver.IsCurrent() {
		return ErrCollecting
	}
	for i, page := range pages {
		c.storeReading(&page.classState, readings[i], now)
	}
	return nil
}

// storeReading stores r, which is nil if the page was released, unreadable or being swept.
func (c *ClassScanner) storeReading(state *pageClassState, r *classReading, now float64) {
	if r == nil {
		c.roundSample = nil
		return
	}
	if r != state.reading {
		state.reading, state.source, state.annotated = r, nil, nil
	}
	if r.verifiedTime = now; state.needsBaseline && !isMarkingOrStarting(r.priorSample) {
		c.baseline.addSurvivors(r)
		state.needsBaseline, r.survivors = false, nil
	}
}

func (c *ClassScanner) readBitmaps(page *heapPage, s *Sample) (*snapshot.Page, error) {
	collector, previous := c.heap.collector, page.bitmaps
	raw := c.body[:collector.Layout.Page.Size]
	if err := collector.Read(raw, page.address); err != nil {
		return nil, err
	}
	if r := page.classState.reading; r != nil {
		previous = r.bitmaps
	}
	bitmaps, err := collector.decodePage(raw, s.IsIncremental(), previous)
	switch isUnswept, isListed := c.sweep.isUnswept[page]; {
	case !isListed || bitmaps == nil:
		return bitmaps, err
	case isUnswept:
		return withBeforeSweepFlag(bitmaps), nil
	default:
		return nil, ErrCollecting
	}
}

func (c *ClassScanner) canReuseReading(page *heapPage, bitmaps *snapshot.Page, s *Sample) bool {
	r := page.classState.reading
	if r == nil || bitmaps == nil || bitmaps != r.bitmaps || page.classState.needsBaseline || c.KeepsSlots && r.classes.BySlot == nil {
		return false
	}
	// From 4.0 an allocation may leave objspace unchanged, so a page that the allocator
	// owns is always read.
	return r.freeCount == bitmaps.FreeCount && areSlotsUnchanged(bitmaps, r.freeCount, r.priorSample, s)
}

// readObjects completes r, which contains the bitmaps of page.
func (c *ClassScanner) readObjects(page *heapPage, r *classReading, s *Sample) error {
	p := r.bitmaps
	if p == nil {
		return nil
	}
	slots, err := c.heap.readSlots(page.address, p, c.body)
	if err != nil {
		return err
	}
	isUnswept := s.IsSweeping() && p.Flags&snapshot.PageBeforeSweep != 0
	c.bySlot = append(c.bySlot[:0], make([]snapshot.ClassID, p.SlotCount)...)
	for slot := range c.bySlot {
		o := object.Object{Address: proc.Address(p.Address(slot)), Struct: slots[slot*int(p.SlotSize):]}
		if o.Flags() == 0 {
			r.freeCount++
		} else if !isUnswept || p.HasBit(snapshot.PlaneMark, slot) {
			c.bySlot[slot] = c.classifyObject(o)
		}
	}
	r.tallies = c.counter.CountPage(p, c.bySlot)
	if c.KeepsSlots {
		r.classes = snapshot.NewPageClasses(p.Start, slices.Clone(c.bySlot), r.tallies)
	}
	if page.classState.needsBaseline {
		r.survivors = c.baseline.listSurvivors(p, slots, c.bySlot, s)
	}
	return nil
}

func (c *ClassScanner) classifyObject(o object.Object) snapshot.ClassID {
	var key uint64
	switch class := o.Uint64(layout.ObjectClass); o.Type() {
	case snapshot.TNone, snapshot.TZombie, snapshot.TMoved:
		return snapshot.NoClass
	case snapshot.TClass, snapshot.TModule, snapshot.TIclass:
	case snapshot.TImemo:
		key = uint64(o.ImemoType())
	default:
		if key = class; class == 0 && o.Type() == snapshot.TData { // It is named by its C type.
			return c.resolveID(o)
		}
	}
	key = key*snapshot.NumTypes + uint64(o.Type())
	entry := &c.recentIDs[key%uint64(len(c.recentIDs))]
	if entry.key != key {
		entry.key, entry.id = key, c.resolveID(o)
	}
	return entry.id
}

func (c *ClassScanner) resolveID(o object.Object) snapshot.ClassID {
	if name, ok := c.resolver.ResolveObject(o); ok {
		return c.registry.Register(name, o.Type())
	}
	return snapshot.UnknownClass
}

// BuildTable sums the readings of the pages at s. oldestTime is the earliest time at
// which one of them was last verified, or now.
func (c *ClassScanner) BuildTable(s *Sample, now float64) (table *snapshot.ClassTable, oldestTime float64) {
	table, oldestTime = &snapshot.ClassTable{PageCount: max(s.PageCount, int64(len(c.heap.byBody)))}, now
	rows, hasBaseline := c.registry.NewRows(), c.baseline.isValidAt(s)
	for _, page := range c.heap.byBody {
		r := page.classState.reading
		if hasBaseline = hasBaseline && !page.classState.needsBaseline; r == nil {
			continue
		}
		table.ReadPageCount++
		if oldestTime = min(oldestTime, r.verifiedTime); r.bitmaps != nil {
			snapshot.AddTallies(rows, r.tallies, r.bitmaps.SlotSize)
		}
	}
	if hasBaseline {
		c.baseline.populateChanges(table, rows)
	}
	c.promotions.populateCounts(table, rows)
	table.SetRows(rows, c.registry.Types)
	return table, oldestTime
}

// AnnotatePages returns pools with the classes of each page's last reading, and the
// name of each class ID.
func (c *ClassScanner) AnnotatePages(pools []snapshot.Pool) (annotated []snapshot.Pool, names []string) {
	states := make(map[snapshot.Address]*pageClassState, len(c.heap.byBody))
	for _, page := range c.heap.byBody {
		if r := page.classState.reading; r != nil && r.classes.BySlot != nil {
			states[r.bitmaps.Start] = &page.classState
		}
	}
	annotated = slices.Clone(pools)
	for i := range annotated {
		pages := slices.Clone(annotated[i].Pages)
		for j, page := range pages {
			if state := states[page.Start]; state != nil && state.reading.bitmaps.SlotSize == page.SlotSize {
				pages[j] = state.annotatePage(page)
			}
		}
		annotated[i].Pages = pages
	}
	return annotated, c.registry.Names
}

// annotatePage returns the same copy for the same page, so that frames share it.
func (s *pageClassState) annotatePage(page *snapshot.Page) *snapshot.Page {
	if page != s.source && page != s.annotated {
		s.source, s.annotated = page, new(*page)
		s.annotated.Classes = s.reading.classes
	}
	return s.annotated
}
