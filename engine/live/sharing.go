package live

import (
	"errors"
	"iter"
	"math"
	"slices"
	"time"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

const (
	// The sharing of the pages is read again after sharingDelayFactor times its CPU time,
	// but not within minSharingDelay.
	sharingDelayFactor = 50
	minSharingDelay    = time.Second
)

// A sharingSampler schedules the reads of [snapshot.Sharing]. Its zero value is off.
type sharingSampler struct {
	enabled      bool
	sharing      *snapshot.Sharing
	nextReadTime time.Time
}

// SetSharingSampling implements [engine.SharingSampler].
func (s *Source) SetSharingSampling(enabled bool) {
	s.sharingSampler = sharingSampler{enabled: enabled}
	s.frame = new(*s.frame)
	s.populateSharing()
}

// populateSharing sets s.frame.Sharing, after a read if one is due. s.frame must not be
// published yet.
func (s *Source) populateSharing() {
	if sampler := &s.sharingSampler; sampler.enabled && time.Now().After(sampler.nextReadTime) {
		cost := measureCPUTime(func() {
			// On error the process has exited, and the previous reading is kept with its age.
			if sharing, err := s.readPageSharing(s.heap.Pages()); err == nil {
				sampler.sharing = sharing
			}
		})
		sampler.nextReadTime = time.Now().Add(max(minSharingDelay, sharingDelayFactor*cost))
	}
	s.frame.Sharing = s.sharingSampler.sharing
}

// readPageSharing reads the pagemap entries of pages, which are in address order.
func (s *Source) readPageSharing(pages iter.Seq[*snapshot.Page]) (*snapshot.Sharing, error) {
	pageMap, err := s.ruby.OpenPageCounter()
	if err != nil {
		return nil, err
	}
	defer pageMap.Close()
	sharing := &snapshot.Sharing{Time: time.Since(s.startTime).Seconds(), Pages: make([]snapshot.PageSharing, 0, s.frame.PageCount())}
	for page := range pages {
		entry := readSharingMasks(pageMap, page, s.frame.PageSize)
		sharedCount, privateCount := entry.CountPages(math.MaxUint16)
		sharing.Pages = append(sharing.Pages, entry)
		sharing.SharedBytes += int64(sharedCount) * proc.MinPageSize
		sharing.PrivateBytes += int64(privateCount) * proc.MinPageSize
	}
	return sharing, pageMap.Err()
}

func readSharingMasks(pageMap *proc.PageCounter, page *snapshot.Page, pageSize int) snapshot.PageSharing {
	sharedMask, privateMask := pageMap.ReadAnonymousMasks(proc.Address(page.Start).Floor(pageSize), pageSize/proc.MinPageSize)
	return snapshot.PageSharing{Start: page.Start, SharedMask: uint16(sharedMask), PrivateMask: uint16(privateMask)}
}

// CompareWithForks implements [engine.SharingSampler].
func (s *Source) CompareWithForks() { s.compareWithForks(comparisonTimeLimit) }

// compareWithForks applies timeLimit to each stage of the comparison with the master.
func (s *Source) compareWithForks(timeLimit time.Duration) {
	workers := readWorkerMemory(s.ruby.PID)
	if s.HasExited() || s.info.MasterPID == 0 && len(workers) == 0 && !proc.IsForkedWithoutExec(s.ruby.PID) {
		return
	}
	if !s.heap.HasBitmapsFor(s.poller.getLastSample()) {
		_ = s.refreshFrame() // On error, the pages of the last frame are used.
	}
	pages, pagesErr := s.heap.ListAllPages()
	sharing, err := s.readPageSharing(slices.Values(pages))
	totals, totalsErr := proc.ReadMemoryTotals(s.ruby.PID)
	if errors.Join(pagesErr, err, totalsErr) != nil {
		return // The process has exited.
	}
	// A daemon is an orphaned fork too, but shares no Ruby page.
	if sharing.Workers = workers; s.info.MasterPID != 0 || len(workers) == 0 && sharing.SharedBytes > 0 {
		sharing.Comparison = s.compareWithMaster(pages, sharing, timeLimit)
		sharing.Comparison.OutsideBytes = max(0, totals.SumPrivateBytes()-sharing.PrivateBytes)
	}
	s.sharingSampler.sharing, s.frame = sharing, new(*s.frame)
	s.frame.Sharing = sharing
}

// readWorkerMemory returns the totals of the workers of masterPID that are still running.
func readWorkerMemory(masterPID int) (workers []snapshot.WorkerMemory) {
	for _, pid := range proc.ListWorkers(masterPID) {
		totals, _ := proc.ReadMemoryTotals(pid) // On error the RSS is 0.
		workers = append(workers, snapshot.WorkerMemory{PID: pid, RSS: totals.Bytes("Rss"), PSS: totals.Bytes("Pss"), Private: totals.SumPrivateBytes()})
	}
	return slices.DeleteFunc(workers, func(w snapshot.WorkerMemory) bool { return w.RSS == 0 })
}
