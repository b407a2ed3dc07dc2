//go:build amd64 || arm64

package capture

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// The time per MiB transferred by one core, measured by BenchmarkPause on a virtual
// machine. The swap and disk values are rough estimates, because devices vary
// widely.
const (
	pinnedReadTime     = 200 * time.Microsecond
	unpinnedReadTime   = 350 * time.Microsecond
	pageCacheWriteTime = 600 * time.Microsecond
	diskWriteTime      = 3 * time.Millisecond
	swapReadTime       = 10 * time.Millisecond
	// maxSpeedup is the assumed maximum speedup from additional cores.
	maxSpeedup = 4
)

func predictCopyTime(l *layout, plan storagePlan, canPin bool) time.Duration {
	scale := func(timePerMiB time.Duration, size int64) time.Duration {
		return timePerMiB * time.Duration(size>>10) >> 10
	}
	var pinnedSize int64
	if canPin {
		pinnedSize = l.sizeByState[proc.PageExclusive]
	}
	parallel := scale(pinnedReadTime, pinnedSize) + scale(unpinnedReadTime, l.size-pinnedSize)
	serial := scale(swapReadTime, l.sizeByState[proc.PageSwapped])
	if plan.isSpilled {
		serial += scale(pageCacheWriteTime, l.size) + scale(diskWriteTime, l.size/plan.maxDirtySize*plan.maxDirtySize)
	}
	return serial + parallel/time.Duration(min(getWorkerCount(), maxSpeedup))
}

// A batchReader contains the scratch buffers of one worker.
type batchReader struct {
	buffer []byte
	local  []unix.Iovec
	remote []unix.RemoteIovec
}

func (s *session) copyPages(l *layout, pool workerPool) error {
	return runParallel(pool, len(l.batches), func(reader *batchReader, index int) error {
		b := &l.batches[index]
		return s.storage.write(b.offset, b.size, &reader.buffer, func(destination []byte) error {
			hasReadExclusive := s.canPin && reader.readExclusiveRuns(s.process.PID, b, destination)
			for _, run := range b.runs {
				if !hasReadExclusive || run.state != proc.PageExclusive {
					if err := readPages(s.process, destination[:run.Size()], run.Start); err != nil {
						return err
					}
				}
				destination = destination[run.Size():]
			}
			return nil
		})
	})
}

// readExclusiveRuns reads the exclusive pages of b with process_vm_readv, and
// reports whether all were read. process_vm_readv copies once whereas /proc/PID/mem
// copies twice, but it pins pages, and the kernel unshares a page to pin it.
func (r *batchReader) readExclusiveRuns(pid int, b *batch, destination []byte) bool {
	r.local, r.remote = r.local[:0], r.remote[:0]
	expectedSize := 0
	for _, run := range b.runs {
		if run.state == proc.PageExclusive {
			r.local = append(r.local, unix.Iovec{Base: &destination[0], Len: uint64(run.Size())})
			r.remote = append(r.remote, unix.RemoteIovec{Base: uintptr(run.Start), Len: run.Size()})
			expectedSize += run.Size()
		}
		destination = destination[run.Size():]
	}
	if expectedSize == 0 {
		return true
	}
	size, err := unix.ProcessVMReadv(pid, r.local, r.remote, 0)
	return err == nil && size == expectedSize
}

// readPages is like memory.Read, but fills an unreadable page with zeros. Such a
// page is device memory, a guard page, or a page that a running target has just
// unmapped.
func readPages(memory proc.Memory, destination []byte, start proc.Address) error {
	err := memory.Read(destination, start)
	if _, isFault := errors.AsType[*proc.FaultError](err); !isFault {
		return err
	}
	if len(destination) == proc.HostPageSize {
		clear(destination)
		return nil
	}
	for offset := 0; offset < len(destination); offset += proc.HostPageSize {
		if err := readPages(memory, destination[offset:][:proc.HostPageSize], start.Add(offset)); err != nil {
			return err
		}
	}
	return nil
}
