package live

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"gcview/engine/cruby/gc"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

const (
	// comparisonTimeLimit limits each of the three stages of a comparison.
	comparisonTimeLimit = time.Second
	// minComparedPageCount is the number of Ruby pages that a stage reads regardless of
	// its time limit.
	minComparedPageCount = 64
)

// A forkedHeap reads the Ruby pages of one of two processes that have the same layout.
type forkedHeap struct {
	ruby    *Ruby
	pageMap *proc.PageCounter
	state   *gc.Sample
	// pages is in ascending order of address.
	pages  []*snapshot.Page
	buffer proc.Struct
}

// readSlots returns the memory of the slots of page, which may be the other process's page,
// and is valid until the next call. It returns nil if the page was released, or if part of it
// is not resident, because a read would fault that in.
func (h *forkedHeap) readSlots(page *snapshot.Page) proc.Struct {
	pageSize := h.ruby.Layout.Page.BodySize
	masks := readSharingMasks(h.pageMap, page, pageSize)
	h.buffer = slices.Grow(h.buffer[:0], pageSize)[:int(page.SlotCount)*int(page.SlotSize)]
	if bits.OnesCount16(masks.SharedMask|masks.PrivateMask) < pageSize/proc.MinPageSize || h.ruby.Read(h.buffer, proc.Address(page.Start)) != nil {
		return nil
	}
	return h.buffer
}

func (h *forkedHeap) getBodyAddress(page *snapshot.Page) proc.Address {
	return proc.Address(page.Start).Floor(h.ruby.Layout.Page.BodySize)
}

// findPage returns the page of h that has the same body address as page, or nil.
func (h *forkedHeap) findPage(page *snapshot.Page) *snapshot.Page {
	i, found := slices.BinarySearchFunc(h.pages, page, func(a, b *snapshot.Page) int { return cmp.Compare(h.getBodyAddress(a), h.getBodyAddress(b)) })
	if !found {
		return nil
	}
	return h.pages[i]
}

// hasSameSlots is false if a page has moved to another pool, or to none. a may be nil.
func hasSameSlots(a, b *snapshot.Page) bool {
	return a != nil && a.SlotSize == b.SlotSize && a.SlotCount == b.SlotCount
}

// readPages sets h.state and h.pages.
func (h *forkedHeap) readPages() (err error) {
	if h.state, err = h.ruby.ReadObjspace(); err != nil {
		return err
	}
	if err := h.state.Validate(); err != nil {
		return err
	}
	reader := newHeapReader(h.ruby)
	if err := reader.ReadBitmaps(h.state); err != nil {
		return err
	}
	h.pages, err = reader.ListAllPages()
	return err
}

// compareWithMaster attributes the private memory in sharing, which describes pages. It
// does not set OutsideBytes.
func (s *Source) compareWithMaster(pages []*snapshot.Page, sharing *snapshot.Sharing, timeLimit time.Duration) *snapshot.MasterComparison {
	masterPID := s.info.MasterPID
	comparison, err := &snapshot.MasterComparison{}, proc.ErrExited
	if masterPID != 0 && proc.FindMaster(s.ruby.PID) == masterPID {
		err = s.fillComparison(comparison, pages, sharing, timeLimit)
	}
	switch {
	case err == nil:
		comparison.WorkerCount = max(1, len(proc.ListWorkers(masterPID)))
		return comparison
	case masterPID == 0 || proc.FindMaster(s.ruby.PID) != masterPID:
		return &snapshot.MasterComparison{State: snapshot.MasterExited}
	default:
		return &snapshot.MasterComparison{State: snapshot.MasterUnreadable}
	}
}

func (s *Source) fillComparison(c *snapshot.MasterComparison, pages []*snapshot.Page, sharing *snapshot.Sharing, timeLimit time.Duration) (err error) {
	worker, master := &forkedHeap{ruby: s.ruby, pages: pages}, &forkedHeap{}
	if master.ruby, err = Open(s.info.MasterPID); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, master.ruby.Close()) }()
	for _, heap := range []*forkedHeap{worker, master} {
		if heap.pageMap, err = heap.ruby.OpenPageCounter(); err != nil {
			return err
		}
		defer heap.pageMap.Close() // Both are used until the function returns.
	}
	err = task.Retry(context.Background(), task.Backoff{Delay: retryInterval, Timeout: timeLimit, MinAttempts: maxFrameAttempts}, func() (bool, error) {
		err := master.readPages()
		return err != nil && !errors.Is(err, proc.ErrExited), err
	})
	if err != nil {
		return err
	}
	if worker.state, err = s.ruby.ReadStateIn(s.ruby.Process); err != nil {
		return err
	}

	c.State, c.MasterCompactCount = findMasterState(worker, master, timeLimit), master.state.BuildStats().Get("compact_count").Value
	attributePrivatePages(c, worker, master, sharing, timeLimit)
	if c.State == snapshot.MasterIdle {
		c.WorkerGCCount = snapshot.Known(worker.state.GCCount() - master.state.GCCount())
		c.InheritedBytes, c.CopiedBytes = countInheritedBytes(worker, master, timeLimit)
	}
	finalState, err := master.ruby.ReadGCState()
	if finalState.GCCount != master.state.GCCount() {
		c.State = snapshot.MasterCollected
	}
	return errors.Join(err, worker.pageMap.Err(), master.pageMap.Err())
}

// findMasterState determines whether master has collected since the fork, although
// neither process records its GC count at that time.
func findMasterState(worker, master *forkedHeap, timeLimit time.Duration) snapshot.MasterState {
	w, m := worker.state, master.state
	switch {
	case m.MajorCount() > w.MajorCount(), m.GCCount()-m.MajorCount() > w.GCCount()-w.MajorCount():
		return snapshot.MasterCollected
	case m.GCCount() == w.GCCount() && m.GCTime().Value > 0 && m.GCTime() == w.GCTime() && !m.IsTimingOff():
		return snapshot.MasterIdle // Separate collections do not take the same nanoseconds.
	case m.IsMarking():
		return snapshot.MasterUnverified // Its objects have not all aged yet.
	}
	deadline, readCount := time.Now().Add(timeLimit), 0
	// The worker's newest collection may still be marking.
	minWorkerAge := int(min(max(w.GCCount()-m.GCCount()-1, 0), snapshot.OldAge))
	for _, page := range master.pages {
		workerPage := worker.findPage(page)
		if !hasSameSlots(workerPage, page) || !gc.MayHaveNewObjects(page) {
			continue
		}
		if readCount++; readCount > minComparedPageCount && time.Now().After(deadline) {
			break
		}
		if gc.HasInheritedNewObject(gc.PageImage{Page: workerPage, Slots: worker.readSlots(page)}, gc.PageImage{Page: page, Slots: master.readSlots(page)}, minWorkerAge) {
			return snapshot.MasterIdle
		}
	}
	return snapshot.MasterUnverified
}

// A copySample contains the totals of the private system pages that were read.
type copySample struct {
	// causeCounts sums to comparedCount, which counts those of inherited Ruby pages.
	causeCounts                         [snapshot.NumCopyCauses]int64
	comparedCount, readBytes, iseqCount int64
}

// A privateBlock is proc.MinPageSize bytes of a private kernel page of the worker.
type privateBlock struct {
	start proc.Address
	cause snapshot.CopyCause
	// isInherited is false if the master does not have the block's Ruby page.
	isInherited bool
}

// addBlocks counts the inherited blocks, which are in address order. The kernel copies a whole
// page, so each block has the first cause that applies to any block of its kernel page.
func (s *copySample) addBlocks(blocks []privateBlock, kernelPageSize int) {
	for len(blocks) > 0 {
		cause, inheritedCount := snapshot.CopyNoDifference, int64(0)
		for end := blocks[0].start.Floor(kernelPageSize).Add(kernelPageSize); len(blocks) > 0 && blocks[0].start < end; blocks = blocks[1:] {
			if cause = min(cause, blocks[0].cause); blocks[0].isInherited {
				inheritedCount++
			}
		}
		s.causeCounts[cause] += inheritedCount
		s.comparedCount += inheritedCount
	}
}

// readPage appends the blocks in privateMask of the worker's page to blocks, and adds to
// s.readBytes and s.iseqCount, unless the page is unreadable.
func (s *copySample) readPage(blocks []privateBlock, worker, master *forkedHeap, page *snapshot.Page, privateMask uint16) []privateBlock {
	// An inherited page is divided into slots as it was at the fork.
	masterPage := master.findPage(page)
	workerSlots, masterSlots := worker.readSlots(cmp.Or(masterPage, page)), proc.Struct(nil)
	if masterPage != nil {
		masterSlots = master.readSlots(masterPage)
	}
	if workerSlots == nil || masterPage != nil && masterSlots == nil {
		return blocks
	}
	s.readBytes += int64(bits.OnesCount16(privateMask)) * proc.MinPageSize
	var agedPage *snapshot.Page
	if masterPage != nil && hasSameSlots(masterPage, page) && page.Flags&snapshot.PageBeforeSweep == 0 &&
		worker.state.GCCount() > master.state.GCCount() && !worker.state.IsMarking() {
		agedPage = page
	}
	for ; privateMask != 0; privateMask &= privateMask - 1 {
		// A new page is an allocation in memory that was free.
		block := privateBlock{worker.getBodyAddress(page).Add(bits.TrailingZeros16(privateMask) * proc.MinPageSize), snapshot.CopyFreeSlotUsed, masterPage != nil}
		if block.isInherited {
			block.cause = gc.FindCopyCause(masterPage, agedPage, block.start, workerSlots, masterSlots)
		}
		blocks = append(blocks, block)
	}
	if masterPage != nil && !hasSameSlots(masterPage, page) {
		workerSlots, masterSlots = worker.readSlots(page), nil
	}
	s.iseqCount += gc.CountNewISeqs(page, workerSlots, masterSlots)
	return blocks
}

// groupByKernelPage returns the indexes of pages, which are in address order, in groups that
// have no kernel page in common. Before Ruby 3.2, a kernel page of 64 KiB contains four pages.
func groupByKernelPage(pages []*snapshot.Page, kernelPageSize int) (groups [][]int) {
	for i, page := range pages {
		if i == 0 || proc.Address(page.Start).Floor(kernelPageSize) != proc.Address(pages[i-1].Start).Floor(kernelPageSize) {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], i)
	}
	return groups
}

// attributePrivatePages sets the fields of c that derive from the contents of the worker's
// private Ruby pages. It reads them in random order, so that any prefix is a sample.
func attributePrivatePages(c *snapshot.MasterComparison, worker, master *forkedHeap, sharing *snapshot.Sharing, timeLimit time.Duration) {
	var sample copySample
	deadline, readCount := time.Now().Add(timeLimit), 0
	groups, blocks := groupByKernelPage(worker.pages, proc.HostPageSize), []privateBlock(nil)
	for _, groupIndex := range rand.New(rand.NewPCG(0, 0)).Perm(len(groups)) {
		isSampled := readCount < minComparedPageCount || time.Now().Before(deadline)
		blocks = blocks[:0]
		for _, i := range groups[groupIndex] {
			page, privateMask := worker.pages[i], sharing.Pages[i].PrivateMask
			if master.findPage(page) == nil {
				c.NewPageBytes += int64(bits.OnesCount16(privateMask)) * proc.MinPageSize
			}
			if privateMask != 0 && isSampled {
				blocks = sample.readPage(blocks, worker, master, page, privateMask)
				readCount++
			}
		}
		sample.addBlocks(blocks, proc.HostPageSize)
	}
	if c.SampledFraction = 1; sample.readBytes < sharing.PrivateBytes {
		c.SampledFraction = float64(sample.readBytes) / float64(sharing.PrivateBytes)
	}
	if sample.readBytes > 0 {
		c.LoadedISeqCount = int64(math.Round(float64(sample.iseqCount) / c.SampledFraction))
	}
	// Scaling the remainder makes the causes sum to the exact total.
	remainingCount, comparedCount := (sharing.PrivateBytes-c.NewPageBytes)/proc.MinPageSize, sample.comparedCount
	for cause, count := range sample.causeCounts {
		scaledCount := remainingCount * count / max(1, comparedCount)
		c.CauseBytes[cause], remainingCount, comparedCount = scaledCount*proc.MinPageSize, remainingCount-scaledCount, comparedCount-count
	}
	if remainingCount > 0 && c.State == snapshot.MasterIdle { // No inherited page could be read.
		c.State = snapshot.MasterUnreadable
	}
}

// countInheritedBytes returns the size of the anonymous pages that are resident at the same
// address in both processes, and of those among them that are private to worker.
func countInheritedBytes(worker, master *forkedHeap, timeLimit time.Duration) (inherited, copied snapshot.Optional[int64]) {
	const chunkSize = 64 * proc.MinPageSize
	mappings, err := proc.ReadMaps(worker.ruby.PID)
	deadline := time.Now().Add(timeLimit)
	for _, mapping := range mappings {
		for start := mapping.Start; start < mapping.End && strings.HasPrefix(mapping.Perms, "rw"); start = start.Floor(chunkSize).Add(chunkSize) {
			if time.Now().After(deadline) {
				return inherited, copied
			}
			pageCount := int(min(mapping.End, start.Floor(chunkSize).Add(chunkSize))-start) / proc.MinPageSize
			if sharedMask, privateMask := worker.pageMap.ReadAnonymousMasks(start, pageCount); sharedMask|privateMask != 0 {
				masterSharedMask, masterPrivateMask := master.pageMap.ReadAnonymousMasks(start, pageCount)
				masterMask := masterSharedMask | masterPrivateMask
				inherited.Value += int64(bits.OnesCount64((sharedMask|privateMask)&masterMask)) * proc.MinPageSize
				copied.Value += int64(bits.OnesCount64(privateMask&masterMask)) * proc.MinPageSize
			}
		}
	}
	inherited.Known, copied.Known = err == nil, err == nil
	return inherited, copied
}
