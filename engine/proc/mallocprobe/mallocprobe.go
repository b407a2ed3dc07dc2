// Package mallocprobe samples the calls of another process's allocator by size, and
// reports when sampled blocks are freed. It is independent of Ruby.
//
// A uprobe at the entry of each allocator function runs a BPF program in the kernel.
// The program selects an allocation with a probability proportional to its size, and
// sends SIGURG to the thread, so that a tracer can read its stack. SIGURG is ignored
// without a tracer. A call that frees a tracked block is appended to a queue.
//
// The kernel removes the uprobes when their descriptors are closed, on any exit of
// gcview. Return probes are not used: they replace return addresses, and some kernels
// kill a process that hits one under seccomp.
package mallocprobe

import (
	"errors"
	"time"

	"gcview/engine/proc"
)

// MaxTrackedBlocks is the capacity of [Probes.Track].
const MaxTrackedBlocks = 1 << 16

// MaxInterval is the maximum argument of [Probes.SetInterval], in bytes.
const MaxInterval = 1 << 30

// ErrPermission indicates that this user may not load BPF programs or open uprobes.
var ErrPermission = errors.New("probing malloc needs root, and in a container --cap-add SYS_ADMIN")

// A Call is a sampled allocation that has not returned yet. The BPF program writes
// the fields in this order.
type Call struct {
	// Size is the requested size in bytes. The call was sampled with the probability
	// min(1, Size/Interval).
	Size, Interval int64
	// SP and LR are the registers at the entry. LR is 0 if the return address is at SP.
	SP, LR proc.Address
	// Result is the address at which posix_memalign stores the block. It is 0 for the
	// functions that return the block.
	Result proc.Address
	// Time is CLOCK_MONOTONIC at the entry.
	Time time.Duration
}

// Weight returns the number of allocated bytes that the call represents.
func (c Call) Weight() int64 { return max(c.Size, c.Interval) }

// ReadReturnState returns the PC and the SP of the thread once the call has returned. The
// thread must still be in the call.
func (c Call) ReadReturnState(memory proc.Memory) (pc, sp proc.Address, err error) {
	if c.LR != 0 {
		return c.LR, c.SP, nil
	}
	pc, err = proc.ReadPointer(memory, c.SP)
	return pc, c.SP.Add(8), err
}

// Stats contains the cumulative counts of the probes.
type Stats struct {
	// CallCount counts all probed calls, and SampledCount those that raised SIGURG.
	CallCount, SampledCount int64
	// MinCost is a lower bound of the time that the probes added to all calls.
	MinCost time.Duration
}
