package malloc

import (
	"math/bits"

	"gcview/engine/proc"
)

// A RecordCache is a direct-mapped cache for random-access reads of aligned records,
// which makes one system call per line. It stores only a prefix of each record.
type RecordCache struct {
	memory proc.Memory
	CacheGeometry
	// entries and buffer are allocated by the first read.
	entries []cacheLine
	buffer  proc.Struct
}

// A CacheGeometry contains the parameters of a [RecordCache]. All but PrefixSize must be
// powers of two, and PrefixSize <= RecordSize <= LineSize.
type CacheGeometry struct {
	LineCount, LineSize    int
	RecordSize, PrefixSize int
}

type cacheLine struct {
	// start is 0 if prefixes is invalid.
	start    proc.Address
	prefixes proc.Struct
}

// NewRecordCache returns an empty cache.
func NewRecordCache(memory proc.Memory, geometry CacheGeometry) *RecordCache {
	return &RecordCache{memory: memory, CacheGeometry: geometry}
}

// NewWordCache returns a cache of pageCount pages whose records are 8-byte words.
func NewWordCache(memory proc.Memory, pageCount int) *RecordCache {
	return NewRecordCache(memory, CacheGeometry{LineCount: pageCount, LineSize: proc.MinPageSize, RecordSize: 8, PrefixSize: 8})
}

func (c *RecordCache) getEntry(address proc.Address) *cacheLine {
	if c.entries == nil {
		c.entries, c.buffer = make([]cacheLine, c.LineCount), make(proc.Struct, c.LineSize)
	}
	return &c.entries[int(address>>bits.TrailingZeros(uint(c.LineSize)))&(c.LineCount-1)]
}

// ReadRecord returns the prefix of the record that contains address, or nil if the
// read fails. The result is valid until the next read.
func (c *RecordCache) ReadRecord(address proc.Address) proc.Struct {
	entry, start := c.getEntry(address), address.Floor(c.LineSize)
	if start == 0 {
		return nil
	}
	if entry.start != start {
		if c.memory.Read(c.buffer, start) != nil {
			return nil
		}
		c.storeBuffer(entry)
		entry.start = start
	}
	index := int(address-start) >> bits.TrailingZeros(uint(c.RecordSize))
	return entry.prefixes[index*c.PrefixSize:][:c.PrefixSize]
}

func (c *RecordCache) storeBuffer(entry *cacheLine) {
	if entry.prefixes == nil {
		entry.prefixes = make(proc.Struct, c.LineSize/c.RecordSize*c.PrefixSize)
	}
	if c.PrefixSize == c.RecordSize {
		entry.prefixes, c.buffer = c.buffer, entry.prefixes
		return
	}
	for i := range c.LineSize / c.RecordSize {
		copy(entry.prefixes[i*c.PrefixSize:], c.buffer[i*c.RecordSize:][:c.PrefixSize])
	}
}

// ReadWord returns the first word of the record that contains address, or 0 if the
// read fails.
func (c *RecordCache) ReadWord(address proc.Address) proc.Address {
	if record := c.ReadRecord(address); record != nil {
		return record.Pointer(0)
	}
	return 0
}

// Evict removes the line that contains address, so that it is read again.
func (c *RecordCache) Evict(address proc.Address) { c.getEntry(address).start = 0 }
