package object

import (
	"iter"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
)

const (
	// chunkLength is the number of elements read at once, so that a corrupt length
	// cannot exhaust memory.
	chunkLength = 4096
	// maxLength is the limit on a container's element count, derived from a heap of 32
	// GiB.
	maxLength = 1 << 31
)

// readChunks yields count elements of size bytes at start, in chunks of at most
// chunkLength elements.
func (d *Decoder) readChunks(o Object, start proc.Address, count uint64, size int) iter.Seq[proc.Struct] {
	return func(yield func(proc.Struct) bool) {
		for ; count > 0 && d.Expect(count < maxLength); count -= min(count, chunkLength) {
			chunk := d.ReadContents(o, start, size*int(min(count, chunkLength)))
			if d.Err != nil || !yield(chunk) {
				return
			}
			start = start.Add(len(chunk))
		}
	}
}

// Words yields the index and value of each word of buffer, which may be embedded in o.
func (d *Decoder) Words(o Object, buffer Buffer) iter.Seq2[int, proc.Address] {
	return func(yield func(int, proc.Address) bool) {
		index := 0
		for chunk := range d.readChunks(o, buffer.Start, buffer.Length, 8) {
			for ; len(chunk) >= 8; chunk, index = chunk[8:], index+1 {
				if !yield(index, chunk.Pointer(0)) {
					return
				}
			}
		}
	}
}

// TableEntries yields the keys and values of an st_table.
func (d *Decoder) TableEntries(table proc.Struct) iter.Seq2[proc.Address, proc.Address] {
	return func(yield func(key, value proc.Address) bool) {
		first := table.Uint64(layout.TableStart)
		start := table.Pointer(layout.TableEntries).Add(int(first) * layout.EntrySize)
		for chunk := range d.readChunks(Object{}, start, table.Uint64(layout.TableBound)-first, layout.EntrySize) {
			for ; len(chunk) >= layout.EntrySize; chunk = chunk[layout.EntrySize:] {
				if chunk.Int64(0) != -1 && !yield(chunk.Pointer(layout.EntryKey), chunk.Pointer(layout.EntryValue)) {
					return
				}
			}
		}
	}
}

// ReadTable returns the st_table at address, or an empty table if address is 0.
func (d *Decoder) ReadTable(address proc.Address) proc.Struct {
	if address == 0 {
		return make(proc.Struct, layout.TableSize)
	}
	return d.Read(address, layout.TableSize)
}

// IDTableItems yields the serials of the IDs and the values of the rb_id_table at
// address, which may be 0.
func (d *Decoder) IDTableItems(address proc.Address) iter.Seq2[uint64, proc.Address] {
	return func(yield func(serial uint64, value proc.Address) bool) {
		if address == 0 {
			return
		}
		table := d.Read(address, layout.IDTableSize)
		capacity := uint64(table.Uint32(layout.IDTableCapacity))
		for chunk := range d.readChunks(Object{}, table.Pointer(layout.IDTableItems), capacity, layout.ItemSize) {
			for ; len(chunk) >= layout.ItemSize; chunk = chunk[layout.ItemSize:] {
				if serial := chunk.Uint32(0); serial != 0 && !yield(uint64(serial), chunk.Pointer(layout.ItemValue)) {
					return
				}
			}
		}
	}
}

// LocateHashTable returns the address of the st_table of the Hash o, or of its
// array of pairs.
func (d *Decoder) LocateHashTable(o Object) (address proc.Address, isTable bool) {
	isTable = o.Flags()&layout.HashTableFlag != 0
	switch {
	case !d.Layout.HasInlineHash:
		return o.Pointer(layout.ObjectBody), isTable
	case isTable:
		return o.Address.Add(d.Layout.HashDefault + 8), true
	default:
		return o.Address.Add(d.Layout.HashDefault + 16), false // after the hints
	}
}

// HashEntries yields the keys and values of the Hash o.
func (d *Decoder) HashEntries(o Object) iter.Seq2[proc.Address, proc.Address] {
	return func(yield func(key, value proc.Address) bool) {
		address, isTable := d.LocateHashTable(o)
		if isTable {
			d.TableEntries(d.ReadContents(o, address, layout.TableSize))(yield)
			return
		}
		for pairs := d.ReadContents(o, address, 16*int(o.Flags()>>layout.HashBoundShift&0xf)); len(pairs) >= 16; pairs = pairs[16:] {
			if pairs.Uint64(0) != d.Layout.Undefined && !yield(pairs.Pointer(0), pairs.Pointer(8)) {
				return
			}
		}
	}
}
