package perf

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

const (
	// maxEventCount bounds the kernel memory and the time to open the events of one
	// process.
	maxEventCount = 1 << 15
	// maxTotalRingBytes bounds the locked memory of one process's ring buffers.
	maxTotalRingBytes = 32 << 20
	minRingBytes      = 16 << 10
	// maxThreadScans bounds the scans for threads that start while events are opened.
	maxThreadScans = 4
)

// WatchProcess records the activities of every thread of process pid, until the process
// exits or calls exec. Later threads inherit the events, and forked children do not. No
// thread is stopped or signalled.
//
// The kernel cannot map an inherited event that is active on every CPU, so there is
// a set of events for each existing thread and CPU, and a ring buffer for each CPU.
func WatchProcess(pid int, options WatchOptions) (_ *ProcessWatcher, err error) {
	text, err := os.ReadFile("/sys/devices/system/cpu/online")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	cpus, err := parseCPUList(string(text))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	interruptFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	w := &ProcessWatcher{origin: convertToEventClock(options.StartTime), interruptFD: interruptFD}
	if err = w.openEvents(pid, cpus, options); err != nil {
		w.Close()
		if errors.Is(err, unix.ESRCH) {
			err = proc.ErrExited
		}
		return nil, err
	}
	return w, nil
}

// parseCPUList parses a list such as "0-3,8".
func parseCPUList(text string) (cpus []int, err error) {
	for item := range strings.SplitSeq(strings.TrimSpace(text), ",") {
		firstText, lastText, isRange := strings.Cut(item, "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.ParseUint(firstText, 10, 16)
		last, lastErr := strconv.ParseUint(lastText, 10, 16)
		if firstErr != nil || lastErr != nil || first > last || len(cpus) > 0 && int(first) <= cpus[len(cpus)-1] {
			return nil, fmt.Errorf("invalid CPU list %q", text)
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, int(cpu))
		}
	}
	return cpus, nil
}

func buildAttrs(options WatchOptions) (attrs []unix.PerfEventAttr) {
	for _, watchpoint := range options.Watchpoints {
		attr := NewWatchpointAttr(watchpoint.Start, 1)
		if attr.Ext2 = uint64(watchpoint.Size()); watchpoint.WakesReader {
			attr.Wakeup = 1
		}
		attrs = append(attrs, attr)
	}
	attrs = append(attrs, NewClockAttr(uint64(options.ClockPeriod)))
	for i := range attrs {
		attr := &attrs[i]
		attr.Bits |= unix.PerfBitInherit | bitInheritThread | BitRemoveOnExec | unix.PerfBitUseClockID | unix.PerfBitSampleIDAll
		attr.Sample_type = unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_ADDR | unix.PERF_SAMPLE_REGS_USER
		attr.Clockid, attr.Sample_regs_user = unix.CLOCK_MONOTONIC, arch.Host.SampleMask
	}
	attrs[0].Bits |= unix.PerfBitContextSwitch
	return attrs
}

func (w *ProcessWatcher) openEvents(pid int, cpus []int, options WatchOptions) error {
	attrs := buildAttrs(options)
	if err := w.reserveEvents(1, len(cpus), len(attrs)); err != nil {
		return err
	}
	// The main thread's first event on each CPU owns that CPU's ring buffer.
	for _, cpu := range cpus {
		event, err := openOnCPU(attrs[0], pid, cpu)
		if err != nil {
			return err
		}
		w.events, w.rings = append(w.events, event), append(w.rings, cpuRing{cpu: cpu, owner: event})
	}
	if err := w.mapRings(options.MaxRingBytes); err != nil {
		return err
	}
	if err := w.openThreadEvents(pid, attrs[1:]); err != nil {
		return err
	}
	// A thread that starts meanwhile may have inherited all, some or none of the events.
	// It gets its own too, so its activities may be duplicated but are not missing.
	isOpened := map[int]bool{pid: true}
	for range maxThreadScans {
		tids, _ := proc.ListThreads(pid) // The caller's next read detects an exit.
		if tids = slices.DeleteFunc(tids, func(tid int) bool { return isOpened[tid] }); len(tids) == 0 {
			break
		}
		if err := w.reserveEvents(len(isOpened)+len(tids), len(cpus), len(attrs)); err != nil {
			return err
		}
		for _, tid := range tids {
			isOpened[tid] = true
			if err := w.openThreadEvents(tid, attrs); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}

// reservedEventCount is the number of file descriptors that all ProcessWatchers may have open.
var reservedEventCount atomic.Int64

// reserveEvents returns an error if the events of w would exceed maxEventCount, or those
// of all watchers half of gcview's file descriptors. Other processes need the rest.
func (w *ProcessWatcher) reserveEvents(threadCount, cpuCount, attrCount int) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return os.NewSyscallError("getrlimit", err)
	}
	count := threadCount * cpuCount * attrCount
	totalCount := reservedEventCount.Add(int64(count - w.reservedCount))
	w.reservedCount = count
	prefix := fmt.Sprintf("%d threads on %d CPUs need %d file descriptors", threadCount, cpuCount, count)
	switch {
	case count > maxEventCount:
		return fmt.Errorf("%w: %s, and the maximum is %d", ErrUnavailable, prefix, maxEventCount)
	case uint64(totalCount) > limit.Cur/2:
		return fmt.Errorf("%w: %s; raise ulimit -n to %d", ErrUnavailable, prefix, 2*totalCount+2)
	}
	return nil
}

// mapRings maps ring buffers of the largest size, up to maxBytes, that the limits on
// locked memory allow for every CPU.
func (w *ProcessWatcher) mapRings(maxBytes int) (err error) {
	size := max(maxBytes, minRingBytes)
	for size > minRingBytes && size*len(w.rings) > maxTotalRingBytes {
		size /= 2
	}
	for ; size >= minRingBytes; size /= 2 {
		for i := range w.rings {
			if w.rings[i].Ring, err = w.rings[i].owner.MapRing(size); err != nil {
				break
			}
		}
		if err == nil {
			return nil
		}
		w.unmapRings()
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func (w *ProcessWatcher) unmapRings() {
	for i := range w.rings {
		if ring := &w.rings[i]; ring.Ring != nil {
			_, ring.Ring = ring.Close(), nil // munmap fails only for an invalid range.
		}
	}
}

func (w *ProcessWatcher) openThreadEvents(tid int, attrs []unix.PerfEventAttr) error {
	for _, ring := range w.rings {
		for _, attr := range attrs {
			event, err := openOnCPU(attr, tid, ring.cpu)
			if err != nil {
				return err
			}
			w.events = append(w.events, event)
			if err := unix.IoctlSetInt(event.fd, unix.PERF_EVENT_IOC_SET_OUTPUT, ring.owner.fd); errors.Is(err, unix.ENODEV) {
				return unix.ESRCH // Recent kernels reject the ioctl once the thread has exited.
			} else if err != nil {
				return fmt.Errorf("%w: PERF_EVENT_IOC_SET_OUTPUT: %w", ErrUnavailable, err)
			}
		}
	}
	return nil
}
