//go:build amd64 || arm64

package capture

import (
	"context"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

const (
	hugePageSize = 2 << 20
	// A capture reserves 1/reserveDivisor of the available memory, and at least minReserve
	// bytes, for the target's growth and the tracer subprocess.
	reserveDivisor = 5
	minReserve     = 24 << 20
	// minDirtySize is the minimum page cache size in bytes that spilling requires.
	minDirtySize = 2 << 20
)

var allocationMutex sync.Mutex

// A storage contains the copied pages.
type storage interface {
	io.Closer
	capacity() int64
	// write stores at offset the size bytes that fill produces. It may be called
	// concurrently if each goroutine passes a separate scratch buffer.
	write(offset int64, size int, scratch *[]byte, fill func(destination []byte) error) error
	// finish returns the first size bytes, after the last write.
	finish(size int64) ([]byte, error)
}

// A storagePlan specifies the storage type and capacity with which a copy does not
// risk an OOM kill.
type storagePlan struct {
	// limits contains the plan's sizes, which are returned as the error if the plan
	// fails.
	limits    MemoryError
	capacity  int64
	isSpilled bool
	// maxDirtySize limits the dirty page cache, which the kernel cannot reclaim
	// immediately.
	maxDirtySize int64
}

func planStorage(pid int, l *layout, extraBytes, availableBytes int64) (storagePlan, error) {
	budget := max(0, availableBytes-max(availableBytes/reserveDivisor, minReserve))
	plan := storagePlan{
		limits:   MemoryError{PID: pid, Size: l.size, ExtraBytes: extraBytes, AvailableBytes: availableBytes, Budget: budget},
		capacity: l.size + l.size/4 + 64<<20, // The target can grow before it is stopped.
	}
	// Reading a swapped page swaps it in, which increases the target's RSS.
	if available := budget - extraBytes - l.sizeByState[proc.PageSwapped]; available >= getPrefaultSize(l.size) {
		plan.capacity = min(plan.capacity, available)
		return plan, nil
	}
	// The page cache is clean when the analysis starts, so maxDirtySize and extraBytes
	// are not additive.
	scratchSize := int64(getWorkerCount()) * batchSize
	plan.isSpilled, plan.maxDirtySize = true, budget/2-scratchSize
	if plan.maxDirtySize < minDirtySize || budget < extraBytes+scratchSize {
		return plan, &plan.limits
	}
	return plan, nil
}

// getPrefaultSize adds a margin to size for the usual growth before the stop.
func getPrefaultSize(size int64) int64 { return size + size/64 + hugePageSize }

func (p storagePlan) allocate(ctx context.Context) (storage, error) {
	if !p.isSpilled {
		return allocateBuffer(ctx, p.capacity, getPrefaultSize(p.limits.Size))
	}
	file, err := createSpillFile(listSpillDirectories(), p.capacity, p.maxDirtySize)
	if err != nil {
		p.limits.SpillError = err
		return nil, &p.limits
	}
	return file, nil
}

// A memoryBuffer is an anonymous mapping.
type memoryBuffer []byte

// allocateBuffer faults in the first prefaultSize bytes, which takes longer than
// the copy and so must not happen during the pause.
func allocateBuffer(ctx context.Context, capacity, prefaultSize int64) (storage, error) {
	data, err := unix.Mmap(-1, 0, int(capacity), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("allocating %s for the copy: %w", formatBytes(capacity), err)
	}
	_ = unix.Madvise(data, unix.MADV_HUGEPAGE) // On failure base pages are used, which is only slower.
	_ = unix.Madvise(data, unix.MADV_DONTDUMP) // Exclude the target's sensitive data from gcview's own core file.
	err = runParallel(workerPool{checkCanceled: ctx.Err}, int((prefaultSize+hugePageSize-1)/hugePageSize), func(_ *struct{}, index int) error {
		for offset := index * hugePageSize; offset < min((index+1)*hugePageSize, int(prefaultSize)); offset += proc.HostPageSize {
			data[offset] = 0
		}
		return nil
	})
	if err != nil {
		_ = unix.Munmap(data) // Munmap fails only for a range that is not mapped.
		return nil, err
	}
	return memoryBuffer(data), nil
}

func (b memoryBuffer) capacity() int64 { return int64(len(b)) }

func (b memoryBuffer) write(offset int64, size int, _ *[]byte, fill func([]byte) error) error {
	return fill(b[offset:][:size])
}

func (b memoryBuffer) finish(size int64) ([]byte, error) {
	return b[:size], unix.Madvise(b[size:], unix.MADV_DONTNEED)
}

func (b memoryBuffer) Close() error { return unix.Munmap(b) }
