package live

import (
	"time"

	"golang.org/x/sync/errgroup"

	"gcview/engine/cruby/gc"
	"gcview/engine/task"
)

// minPagesPerWorker is the number of pages per additional reader goroutine.
const minPagesPerWorker = 4096

// A heapReader extends [gc.HeapReader] with time-dependent state.
type heapReader struct {
	*gc.HeapReader
	// bitmapTime is the timestamp of BitmapSample.
	bitmapTime  time.Time
	unprotected unprotectedStats
}

func newHeapReader(ruby *Ruby) *heapReader {
	return &heapReader{HeapReader: gc.NewHeapReader(&ruby.Collector, readPagesInParallel)}
}

// readPagesInParallel is a [gc.PartitionFunc].
func readPagesInParallel(pageCount int, read func(start, end int) error) error {
	workerCount := min(task.Parallelism, pageCount/minPagesPerWorker+1)
	if workerCount == 1 { // A goroutine would cost two wakeups.
		return read(0, pageCount)
	}
	var group errgroup.Group
	for worker := range workerCount {
		group.Go(func() error { return read(pageCount*worker/workerCount, pageCount*(worker+1)/workerCount) })
	}
	return group.Wait()
}

func (h *heapReader) updateBitmaps(s *sample) error {
	h.bitmapTime = s.timestamp
	return h.ReadBitmaps(s.Sample)
}

// estimateCPUTime returns the estimated CPU time of all reads so far, in seconds.
func (h *heapReader) estimateCPUTime() float64 {
	return costPerPage*float64(h.StructCount) + costPerBodyByte*float64(h.BodyBytes)
}
