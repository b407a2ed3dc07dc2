package object

import (
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// maxBufferSize is the largest plausible size of a buffer. A larger one is a torn read.
const maxBufferSize = 1 << 38

// MeasureBuffer returns the bytes that the String, Array, Hash, Set or Struct o has
// allocated with malloc, and 0 for any other type. A shared buffer counts for its root
// only. Unlike ObjectSpace.memsize_of, it runs no code, so it suits a running process.
func (d *Decoder) MeasureBuffer(o Object) int64 {
	var size uint64
	flags, l := o.Flags(), d.Layout
	switch o.Type() {
	case snapshot.TString:
		if flags&(layout.EmbedFlag|l.SharedFlag|layout.StringNoFreeFlag) == layout.EmbedFlag {
			size = o.Uint64(layout.StringCapacity)
		}
	case snapshot.TArray:
		switch {
		case flags&(layout.EmbedFlag|l.SharedFlag|l.ArrayTransientFlag) != 0:
		case flags&l.ArrayRootFlag != 0: // The capacity field is a reference count.
			size = 8 * o.Uint64(layout.ArrayLength)
		default:
			size = 8 * o.Uint64(layout.ArrayCapacity)
		}
	case snapshot.TStruct:
		if buffer := d.LocateStruct(o); buffer.Start != o.Address.Add(layout.ObjectBody) {
			size = 8 * buffer.Length
		}
	case snapshot.THash:
		size = d.measureHashBuffer(o)
	case snapshot.TData:
		const maxPowerWithoutBins = 4
		if table := d.ReadSetTable(o); table != nil {
			size = measureTable(table, layout.SetEntrySize, table[0] > maxPowerWithoutBins)
		}
	}
	if size > maxBufferSize {
		return 0
	}
	return int64(size)
}

func (d *Decoder) measureHashBuffer(o Object) (size uint64) {
	const pairArraySize = 8 * 16
	address, isTable := d.LocateHashTable(o)
	switch {
	case !isTable && (address == 0 || d.Layout.HasInlineHash):
		return 0
	case !isTable:
		return pairArraySize
	case !d.Layout.HasInlineHash:
		size = layout.TableSize
	}
	table := d.ReadContents(o, address, layout.TableSize)
	return size + measureTable(table, layout.EntrySize, table.Pointer(layout.TableBins) != 0)
}

// measureTable returns the bytes of the entries and bins of an st_table or a set_table.
func measureTable(table proc.Struct, entrySize uint64, hasBins bool) uint64 {
	entryPower, binPower, binSizePower := table[0], table[1], table[2]
	size := entrySize << entryPower
	if hasBins {
		size += 1 << binPower << binSizePower
	}
	return size
}
