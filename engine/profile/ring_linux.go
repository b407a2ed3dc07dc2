package profile

import (
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/proc/perf"
	"gcview/engine/profile/native"
)

const (
	// ringBytes is the buffer size, enough for seven samples. It is locked memory, per
	// thread.
	ringBytes = 64 << 10
	// ringStackBytes is the number of user stack bytes copied per sample.
	ringStackBytes = 8 << 10
)

// A ringBuffer receives the kernel-mode samples of one thread's CPU clock.
type ringBuffer struct {
	tid   int
	event *perf.Event
	ring  *perf.Ring
	// drainedAt is the time at which the ring buffer was last drained.
	drainedAt time.Time
}

// A kernelSample is one sample, or the count of samples lost because the buffer was
// full.
type kernelSample struct {
	lostCount int64
	// callchain is the kernel stack, innermost first.
	callchain []uint64
	user      native.Registers
	stack     proc.Struct
}

func openRingBuffer(tid int, interval int64) (*ringBuffer, error) {
	attr := perf.NewClockAttr(uint64(interval))
	attr.Bits = unix.PerfBitExcludeUser | unix.PerfBitExcludeHv | unix.PerfBitExcludeCallchainUser
	attr.Sample_type = unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
	attr.Sample_regs_user, attr.Sample_stack_user, attr.Wakeup = arch.Host.SampleMask, ringStackBytes, 1
	event, err := perf.Open(attr, tid)
	if err != nil {
		return nil, err
	}
	ring, err := event.MapRing(ringBytes)
	if err != nil {
		_ = event.Close() // The descriptor is released even on error.
		return nil, err
	}
	return &ringBuffer{tid: tid, drainedAt: time.Now(), event: event, ring: ring}, nil
}

func (r *ringBuffer) close() {
	_, _ = r.ring.Close(), r.event.Close() // Both are released even on error.
}

// readSample removes and returns the oldest sample, which is valid until the next
// call.
func (r *ringBuffer) readSample() (kernelSample, bool) {
	for record, ok := r.ring.ReadRecord(); ok; record, ok = r.ring.ReadRecord() {
		switch record.Type {
		case unix.PERF_RECORD_LOST:
			return kernelSample{lostCount: record.GetLostCount()}, true
		case unix.PERF_RECORD_SAMPLE:
			return parseSample(record.Body), true
		}
	}
	return kernelSample{}, false
}

func parseSample(record proc.Struct) (s kernelSample) {
	readWord := func() uint64 {
		w := record.Uint64(0)
		record = record[8:]
		return w
	}
	for range readWord() {
		// Values from PERF_CONTEXT_MAX up are context markers.
		if pc := readWord(); int64(pc) < unix.PERF_CONTEXT_MAX {
			s.callchain = append(s.callchain, pc)
		}
	}
	if readWord() == unix.PERF_SAMPLE_REGS_ABI_NONE {
		return s
	}
	var registers [arch.MaxSampleRegisters]uint64
	for index := range arch.Host.SampleRegisters.Count {
		registers[index] = readWord()
	}
	s.user = arch.Host.SampleRegisters.GetFrameRegisters(registers[:])
	if size := int(readWord()); size > 0 {
		s.stack = record[:record.Uint64(size)]
	}
	return s
}
