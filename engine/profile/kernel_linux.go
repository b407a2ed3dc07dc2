package profile

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/profile/native"
	"gcview/engine/profile/stacks"
)

// rescanInterval is the maximum delay before a new thread's kernel time is sampled,
// and before cancellation takes effect.
const rescanInterval = 50 * time.Millisecond

// A kernelSampler takes the cpu event's kernel-mode samples. Stopping a thread
// there could interrupt its system call, so the kernel copies the machine stack,
// and the Ruby stack is read shortly afterwards.
type kernelSampler struct {
	*cpuSampler
	symbols *native.KernelSymbols
	rings   map[int]*ringBuffer
}

func (c *cpuSampler) armKernel() (sampler, error) {
	probe, err := openRingBuffer(c.ruby.PID, c.options.Interval)
	if errors.Is(err, unix.ESRCH) {
		return nil, proc.ErrExited
	} else if err != nil {
		return nil, err
	}
	probe.close()
	return (&kernelSampler{cpuSampler: c, rings: map[int]*ringBuffer{}}).run, nil
}

func (k *kernelSampler) run(ctx context.Context) error {
	defer func() {
		for _, r := range k.rings {
			r.close()
		}
	}()
	for ctx.Err() == nil {
		files, rings, err := k.updateRings()
		if err != nil {
			return err
		}
		if k.symbols == nil { // Loading is slow; the ring buffers collect samples meanwhile.
			k.symbols = native.LoadKernelSymbols()
		}
		for end := time.Now().Add(rescanInterval); time.Now().Before(end); {
			if _, err := unix.Poll(files, int(time.Until(end).Milliseconds())+1); err != nil && !errors.Is(err, unix.EINTR) {
				return err
			}
			for i, file := range files {
				if file.Revents&unix.POLLHUP != 0 {
					files[i].Fd = -1 // The thread has exited.
				} else if err := k.drainRing(rings[i]); err != nil {
					return err
				}
			}
		}
	}
	return ctx.Err()
}

// updateRings opens a ring buffer for each new thread, closes those of exited
// threads, and returns the buffers with their poll descriptors.
func (k *kernelSampler) updateRings() (files []unix.PollFd, rings []*ringBuffer, err error) {
	if err := k.detectExit(); err != nil {
		return nil, nil, err
	}
	tids, _ := proc.ListThreads(k.ruby.PID) // The next call detects an exit.
	slices.Sort(tids)
	for tid, r := range k.rings {
		if _, alive := slices.BinarySearch(tids, tid); !alive {
			r.close()
			delete(k.rings, tid)
		}
	}
	for _, tid := range tids {
		r := k.rings[tid]
		if r == nil {
			if r, err = openRingBuffer(tid, k.options.Interval); errors.Is(err, unix.ESRCH) {
				continue
			} else if err != nil {
				k.addNote("Some threads' time in the kernel is left out: " + err.Error() + ".")
				continue
			}
			k.rings[tid] = r
		}
		files, rings = append(files, unix.PollFd{Fd: int32(r.event.FD()), Events: unix.POLLIN}), append(rings, r)
	}
	return files, rings, nil
}

func (k *kernelSampler) drainRing(r *ringBuffer) error {
	// Samples recorded during a sampling gap are dropped, because the current Ruby
	// stack is unrelated to them. A gap can also begin within the loop.
	previousDrain := r.drainedAt
	r.drainedAt = time.Now()
	for sample, ok := r.readSample(); ok; sample, ok = r.readSample() {
		if sample.lostCount > 0 {
			k.countDroppedSamples(reasonBufferFull, sample.lostCount)
		} else if previousDrain.Before(k.gaps.getLastGapEnd()) {
			k.countDroppedSamples(reasonSamplingGap, 1)
		} else if err := k.runLocked(func() error { return k.processSample(r.tid, sample) }); err != nil {
			return err
		}
	}
	return nil
}

func (k *kernelSampler) processSample(tid int, sample kernelSample) error {
	thread, err := k.walkNativeThread(tid)
	if err != nil {
		return err
	}
	kernel := make([]stacks.Frame, len(sample.callchain))
	for i, pc := range sample.callchain {
		kernel[i] = k.symbols.LookupFrame(pc)
	}
	k.submitSample(rawSample{thread: thread, user: sample.user, stack: k.truncateAtRubyFrame(sample.user.SP, sample.stack), kernel: kernel})
	return nil
}
