package perf

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

const (
	// headerSize is the size of struct perf_event_header.
	headerSize = 8
	// minFreeBytes exceeds the size of a sample without a stack, plus that of the
	// PERF_RECORD_LOST that may precede it.
	minFreeBytes = 512
)

// A Ring is the buffer to which the kernel appends an event's records. The kernel
// never waits for the reader: it discards a record that does not fit, and reports
// the count in a later PERF_RECORD_LOST.
type Ring struct {
	mapped  []byte
	control *unix.PerfEventMmapPage
	buffer  proc.Struct
	// fullHead is the head at the time that the ring buffer was last found full.
	fullHead uint64
}

// A Record is one entry of a [Ring].
type Record struct {
	// Type is a PERF_RECORD_* constant.
	Type uint32
	// Misc holds the PERF_RECORD_MISC_* bits.
	Misc uint16
	// Body is the data after the header.
	Body proc.Struct
	// FilledRing is true if less than minFreeBytes were free after this record, so the
	// kernel may have discarded the next ones. Its PERF_RECORD_LOST is written only with
	// the next record that fits, which may be much later.
	FilledRing bool
}

// GetLostCount returns the number of discarded records of a PERF_RECORD_LOST.
func (r Record) GetLostCount() int64 { return r.Body.Int64(8) }

// MapRing maps a ring buffer of size bytes, a power of two, or of one page if that is
// larger. It is locked memory.
func (e *Event) MapRing(size int) (*Ring, error) {
	mapped, err := unix.Mmap(e.fd, 0, proc.HostPageSize+max(size, proc.HostPageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("cannot map a perf buffer (%w); raise ulimit -l", err)
	}
	return &Ring{mapped: mapped, control: (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapped[0]))}, nil
}

// ReadRecord removes and returns the oldest record, which is valid until the next
// call. It returns false if the ring buffer is empty.
func (r *Ring) ReadRecord() (Record, bool) {
	tail := r.control.Data_tail
	if tail >= atomic.LoadUint64(&r.control.Data_head) {
		return Record{}, false
	}
	// A record may wrap around, but not its header.
	data := proc.Struct(r.mapped[proc.HostPageSize:])
	offset := int(tail % uint64(len(data)))
	size := int(data.Uint16(offset + 6))
	r.buffer = append(r.buffer[:0], data[offset:min(offset+size, len(data))]...)
	r.buffer = append(r.buffer, data[:size-len(r.buffer)]...)
	atomic.StoreUint64(&r.control.Data_tail, tail+uint64(size))
	// The head is loaded after the store, because the kernel used the old tail until then.
	if head := atomic.LoadUint64(&r.control.Data_head); r.fullHead <= tail && head-tail > uint64(len(data)-minFreeBytes) {
		r.fullHead = head
	}
	return Record{
		Type: r.buffer.Uint32(0), Misc: r.buffer.Uint16(4), Body: r.buffer[headerSize:], FilledRing: tail+uint64(size) == r.fullHead,
	}, true
}

// Close unmaps the ring buffer. It does not close the event.
func (r *Ring) Close() error { return unix.Munmap(r.mapped) }
