package extract

import (
	"context"
	"errors"
	"time"

	"gcview/engine/cruby"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/proc/capture"
)

const (
	// The memory needed beside the copy, in bytes: for each slot with a graph and
	// without one, and for the emulators, batches and names. One container can refer
	// to every slot, and its record is buffered whole.
	graphBytesPerSlot, dumpBytesPerSlot, fixedBytes = 100, 48, 24 << 20

	// maxCopyAttempts limits the copy attempts for a process that is stopped during an
	// update of its page or thread lists.
	maxCopyAttempts = 3
	// collectorTimeout is the maximum time that a copy waits for the collector to
	// return. A copy taken during GC is valid, but can contain partially freed objects.
	collectorTimeout = 250 * time.Millisecond
)

// FromProcess copies the memory of the Ruby pid, and then reads its objects. The
// process is stopped only during the copy.
func FromProcess(ctx context.Context, pid int, options Options) (*Result, error) {
	c, err := CopyProcess(ctx, pid, options)
	if err != nil {
		return nil, err
	}
	result, err := walkHeap(ctx, c.source, c.Close, c.memory.IsApproximate, options)
	if err := errors.Join(err, c.Close()); err != nil {
		return nil, err
	}
	result.Pause = c.Pause
	return result, nil
}

func newCaptureOptions(ruby *cruby.Ruby, options Options) (capture.Options, error) {
	stat, err := ruby.ReadStat()
	bytesPerSlot := int64(graphBytesPerSlot)
	if options.SkipGraph {
		bytesPerSlot = dumpBytesPerSlot
	}
	deadline := time.Now().Add(collectorTimeout)
	return capture.Options{
		MaxPause: options.MaxPause, NoPause: options.NoPause,
		ExtraBytes: fixedBytes + bytesPerSlot*stat.Get("heap_available_slots").Value,
		IsReady: func(memory proc.Memory) (bool, error) {
			state, err := ruby.ReadStateIn(memory)
			isCollecting := state.Flags()&layout.FlagDuringGC != 0
			return !state.IsMoving() && (!isCollecting || options.NoPause || time.Now().After(deadline)), err
		},
	}, err
}
