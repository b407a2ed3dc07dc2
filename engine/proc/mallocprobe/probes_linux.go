//go:build amd64 || arm64

package mallocprobe

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/perf"
)

const (
	// maxThreadCount is the capacity of Probes.calls, which evicts its oldest entry.
	maxThreadCount = 4096
	// maxProbeCost is the longest time between two probes that counts as back to back.
	maxProbeCost   = 10 * time.Microsecond
	uprobeTypePath = "/sys/bus/event_source/devices/uprobe/type"
)

// Probes are the uprobes on the allocator of one process. The methods other than
// Attach and Close may be called concurrently.
type Probes struct {
	process   *proc.Process
	allocator *Allocator
	// namespace is the process's PID namespace, in which it has the id namespacePID.
	namespace    unix.Stat_t
	namespacePID int
	uprobeType   uint32

	// interval has one element, and stats one cpuStats. calls maps a thread id in
	// namespace to a Call. tracked is a set of addresses, and freed a queue of them.
	interval, stats, calls, tracked, freed *ebpf.Map
	// programs has the order of allocator.functions.
	programs  []*ebpf.Program
	resources []io.Closer
}

// Load loads the programs for allocator into the kernel. The process is unaffected
// until [Probes.Attach].
func Load(process *proc.Process, allocator *Allocator) (*Probes, error) {
	p := &Probes{process: process, allocator: allocator}
	text, _ := os.ReadFile(uprobeTypePath) // ParseUint fails if the file is unreadable.
	uprobeType, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 32)
	if err != nil {
		return nil, errors.New("this kernel has no uprobes: " + uprobeTypePath + " is unreadable")
	}
	status, err := proc.ReadStatus(process.PID)
	if err != nil || unix.Stat(proc.Path(process.PID, "ns/pid"), &p.namespace) != nil {
		return nil, proc.ErrExited
	}
	p.uprobeType, p.namespacePID = uint32(uprobeType), status.GetNamespaceTID()
	if err = p.loadPrograms(); err == nil {
		return p, nil
	}
	p.Close()
	if errors.Is(err, unix.EPERM) {
		return nil, ErrPermission
	}
	return nil, fmt.Errorf("probing malloc needs BPF and Linux 5.11 or later: %w", err)
}

func (p *Probes) loadPrograms() (err error) {
	for m, spec := range map[**ebpf.Map]ebpf.MapSpec{
		&p.interval: {Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1},
		&p.stats:    {Type: ebpf.PerCPUArray, KeySize: 4, ValueSize: uint32(unsafe.Sizeof(cpuStats{})), MaxEntries: 1},
		&p.calls:    {Type: ebpf.LRUHash, KeySize: 4, ValueSize: uint32(unsafe.Sizeof(Call{})), MaxEntries: maxThreadCount},
		&p.tracked:  {Type: ebpf.Hash, KeySize: 8, ValueSize: 1, MaxEntries: MaxTrackedBlocks},
		&p.freed:    {Type: ebpf.Queue, ValueSize: 8, MaxEntries: MaxTrackedBlocks},
	} {
		if *m, err = ebpf.NewMap(&spec); err != nil {
			return err
		}
		p.resources = append(p.resources, *m)
	}
	for _, f := range p.allocator.functions {
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "gcview_malloc", Type: ebpf.Kprobe, Instructions: p.buildProgram(f.signature)})
		if err != nil {
			return err
		}
		p.programs, p.resources = append(p.programs, program), append(p.resources, program)
	}
	return nil
}

// Attach inserts the uprobes, for all current and future threads of the process but
// not for its children. No call is sampled until [Probes.SetInterval].
func (p *Probes) Attach() error {
	text := p.allocator.Text
	// map_files names the mapped file itself, even if its path now names another.
	path := []byte(proc.Path(p.process.PID, fmt.Sprintf("map_files/%x-%x\x00", uint64(text.Start), uint64(text.End))))
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(&path[0])
	for index, f := range p.allocator.functions {
		event, err := perf.Open(unix.PerfEventAttr{
			Type: p.uprobeType, Ext1: uint64(uintptr(unsafe.Pointer(&path[0]))), Ext2: text.Offset + uint64(f.address-text.Start),
		}, p.process.PID)
		if err == nil {
			p.resources = append(p.resources, event)
			err = unix.IoctlSetInt(event.FD(), unix.PERF_EVENT_IOC_SET_BPF, p.programs[index].FD())
		}
		switch {
		case errors.Is(err, unix.ESRCH):
			return proc.ErrExited
		case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
			return ErrPermission
		case err != nil:
			return fmt.Errorf("inserting a uprobe at %s in %s: %w", f.name, text.Path, err)
		}
	}
	return nil
}

// MeasureElapsedTime returns the time since the entry of c.
func (c Call) MeasureElapsedTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only on a bad pointer
	return time.Duration(now.Nano()) - c.Time
}

// SetInterval samples each allocation with the probability min(1, size/bytes). 0 stops
// sampling; frees are still tracked.
func (p *Probes) SetInterval(bytes int64) error {
	return p.interval.Put(uint32(0), min(bytes, MaxInterval))
}

// ReadCall returns the last allocation of thread tid, if it was sampled.
func (p *Probes) ReadCall(tid int) (call Call, ok bool) {
	if p.namespacePID != p.process.PID {
		status, _ := proc.ReadStatus(tid) // A thread that has exited has no Call.
		tid = status.GetNamespaceTID()
	}
	err := p.calls.Lookup(uint32(tid), unsafe.Pointer(&call))
	return call, err == nil
}

// Track makes [Probes.PopFreedBlock] report block when it is freed. The number of blocks
// that are tracked or not yet popped must not exceed MaxTrackedBlocks.
func (p *Probes) Track(block proc.Address) error { return p.tracked.Put(uint64(block), uint8(0)) }

// Untrack reverses [Probes.Track].
func (p *Probes) Untrack(block proc.Address) {
	_ = p.tracked.Delete(uint64(block)) // fails only if block has been freed
}

// PopFreedBlock removes and returns the oldest entry of the queue of freed blocks.
func (p *Probes) PopFreedBlock() (block proc.Address, ok bool) {
	err := p.freed.LookupAndDelete(nil, unsafe.Pointer(&block))
	return block, err == nil
}

// ReadStats returns the counts since Attach.
func (p *Probes) ReadStats() (stats Stats, err error) {
	var cpus []cpuStats
	if err := p.stats.Lookup(uint32(0), &cpus); err != nil {
		return stats, err
	}
	minGap := time.Duration(math.MaxInt64)
	for _, cpu := range cpus {
		stats.CallCount += cpu.CallCount
		stats.SampledCount += cpu.SampledCount
		if cpu.MinGap > 0 {
			minGap = min(minGap, time.Duration(cpu.MinGap))
		}
	}
	if minGap <= maxProbeCost {
		stats.MinCost = time.Duration(stats.CallCount) * minGap
	}
	return stats, nil
}

// Close removes the uprobes. Each removal waits for an RCU grace period, so they run
// concurrently.
func (p *Probes) Close() {
	var closing sync.WaitGroup
	for _, resource := range p.resources {
		closing.Go(func() { _ = resource.Close() }) // The descriptor is released even on error.
	}
	closing.Wait()
}
