package emulator

import (
	"encoding/binary"
	"maps"
	"slices"

	"gcview/engine/proc"
)

const (
	pageSize = proc.MinPageSize
	// maxPrivatePages limits the private pages retained between calls to 1 MiB.
	maxPrivatePages = 256
	// maxStores is the maximum number of stores per call, far above the count of a
	// read-only traversal.
	maxStores = 1 << 20
)

type page = [pageSize]byte

var zeroPage page

// memory is a copy-on-write view of the source.
type memory struct {
	source proc.Memory
	// tlb caches the translation of page numbers. An entry of page 0 is empty.
	tlb [1024]tlbEntry
	// privatePages contains the modified pages, by page number.
	privatePages map[uint64]*page
	// freePages contains released private pages for reuse.
	freePages []*page
	// undoLog contains the bytes overwritten by the current call, except on the stack.
	undoLog []undoRecord
	// patches are stores that persist across calls.
	patches             []undoRecord
	stackTop, stackSize uint64
	storeFilter         StoreFilter
}

// A StoreFilter reports whether a store of value at address takes effect.
type StoreFilter func(address proc.Address, value uint64) bool

// FilterStores applies filter to each subsequent store outside the stack, except
// patches.
func (m *Machine) FilterStores(filter StoreFilter) { m.storeFilter = filter }

type tlbEntry struct {
	pageNumber uint64
	data       *page
	isPrivate  bool
}

type undoRecord struct {
	address, value uint64
	size           uint8
}

// SetStack sets the stack range of subsequent calls. The stack shadows the source's
// memory in that range.
func (m *Machine) SetStack(stack proc.Range) {
	m.stackTop, m.stackSize = uint64(stack.End.Floor(16)), uint64(stack.Size())
	m.resetPages()
}

// Patch changes size bytes at address for all following calls.
func (m *Machine) Patch(address proc.Address, size int, value uint64) {
	m.patches = append(m.patches, undoRecord{uint64(address), value, uint8(size)})
	m.resetPages()
}

func (m *Machine) resetPages() {
	m.freePages = slices.AppendSeq(m.freePages, maps.Values(m.privatePages))
	clear(m.privatePages)
	clear(m.tlb[:])
	for _, patch := range m.patches {
		m.write(patch.address, patch.size, patch.value)
	}
	m.undoLog = m.undoLog[:0]
}

func (m *Machine) undoStores() {
	if len(m.privatePages) > maxPrivatePages {
		m.resetPages()
	}
	for _, record := range slices.Backward(m.undoLog) {
		m.write(record.address, record.size, record.value)
	}
	m.undoLog = m.undoLog[:0]
}

func (m *Machine) isStack(address uint64) bool { return m.stackTop-1-address < m.stackSize }

// IsStack reports whether address is in the emulated stack.
func (m *Machine) IsStack(address uint64) bool { return m.isStack(address) }

// findPage returns the page whose page number is number. After a fault it returns a
// zeroed page.
func (m *Machine) findPage(number uint64, forWriting bool) *page {
	entry := &m.tlb[number%uint64(len(m.tlb))]
	if entry.pageNumber == number && entry.data != nil && (entry.isPrivate || !forWriting) {
		return entry.data
	}
	data, isPrivate := m.privatePages[number]
	if !isPrivate {
		start := number * pageSize
		if m.isStack(start + pageSize - 1) {
			data, forWriting = m.clonePage(&zeroPage), true
		} else if contents, err := proc.View(m.source, proc.Address(start), pageSize); err != nil {
			m.Fail(err)
			return new(page)
		} else if data = (*page)(contents); forWriting {
			data = m.clonePage(data)
		}
		if isPrivate = forWriting; isPrivate {
			m.privatePages[number] = data
		}
	}
	*entry = tlbEntry{number, data, isPrivate}
	return data
}

func (m *Machine) clonePage(original *page) *page {
	if len(m.freePages) == 0 {
		return new(*original)
	}
	clone := m.freePages[len(m.freePages)-1]
	m.freePages, *clone = m.freePages[:len(m.freePages)-1], *original
	return clone
}

// load returns the 8 bytes at address. Only the first size bytes are significant.
func (m *Machine) load(address uint64, size uint8) uint64 {
	if word := m.findCachedWord(address); word != nil {
		return binary.LittleEndian.Uint64(word[:])
	}
	return m.loadUncachedValue(address, size)
}

func (m *Machine) loadUncachedValue(address uint64, size uint8) (value uint64) {
	if offset := address % pageSize; offset <= pageSize-8 {
		return binary.LittleEndian.Uint64(m.findPage(address/pageSize, false)[offset:])
	}
	for i := range uint64(size) {
		value |= uint64(m.findPage((address+i)/pageSize, false)[(address+i)%pageSize]) << (8 * i)
	}
	return value
}

func (m *Machine) store(address uint64, size uint8, value uint64) {
	if !m.isStack(address) {
		if m.storeFilter != nil && !m.storeFilter(proc.Address(address), value&ComputeMask(int(size))) {
			return
		}
		if len(m.undoLog) >= maxStores {
			m.Fail(ErrInstructionLimit)
			return
		}
		m.undoLog = append(m.undoLog, undoRecord{address, m.load(address, size), size})
	}
	m.write(address, size, value)
}

func (m *Machine) write(address uint64, size uint8, value uint64) {
	if offset := address % pageSize; offset <= pageSize-8 {
		word, preservedMask := m.findPage(address/pageSize, true)[offset:], ^uint64(0)<<(8*size)
		binary.LittleEndian.PutUint64(word, binary.LittleEndian.Uint64(word)&preservedMask|value&^preservedMask)
		return
	}
	for i := range uint64(size) {
		m.findPage((address+i)/pageSize, true)[(address+i)%pageSize] = byte(value >> (8 * i))
	}
}

func (m *Machine) push(value uint64) {
	address := m.Registers[StackPointer] - 8
	m.Registers[StackPointer] = address
	entry, offset := &m.tlb[address/pageSize%uint64(len(m.tlb))], address%pageSize
	if entry.pageNumber == address/pageSize && entry.isPrivate && offset <= pageSize-8 && m.isStack(address) {
		binary.LittleEndian.PutUint64(entry.data[offset:], value)
	} else {
		m.store(address, 8, value)
	}
}

func (m *Machine) pop() uint64 {
	address := m.Registers[StackPointer]
	m.Registers[StackPointer] += 8
	if word := m.findCachedWord(address); word != nil {
		return binary.LittleEndian.Uint64(word[:])
	}
	return m.loadUncachedValue(address, 8)
}

// Load returns the unsigned integer of size bytes at address, for a host function.
func (m *Machine) Load(address uint64, size int) uint64 {
	return m.load(address, uint8(size)) & ComputeMask(size)
}

// Store writes size bytes of value at address. The store is undone at the end of
// the current call or, outside a call, of the next call.
func (m *Machine) Store(address uint64, size int, value uint64) { m.store(address, uint8(size), value) }

// ComputeMask returns the bit mask of an integer of size bytes.
func ComputeMask(size int) uint64 { return ^(^uint64(0) << (8 * size)) }
