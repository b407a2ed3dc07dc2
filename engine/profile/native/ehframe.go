package native

import (
	"bytes"
	"encoding/binary"
	"sort"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// An index or entry that exceeds these sizes is treated as corrupt.
const (
	maxIndexSize = 64 << 20
	maxEntrySize = 1 << 20
)

// A frameTable looks up the entries of a loaded .eh_frame in the sorted index in
// .eh_frame_hdr. Each function has a frame description entry (FDE), which refers to
// a common information entry (CIE) for shared data.
type frameTable struct {
	memory proc.Memory
	// index contains pairs of 4-byte offsets from base: a function and its FDE.
	base  proc.Address
	index proc.Struct
}

// The DW_EH_PE pointer encodings: a format and a base.
const (
	formatMask    = 0x0f
	formatULEB    = 0x01
	formatUint16  = 0x02
	formatUint32  = 0x03
	formatSLEB    = 0x09
	formatInt16   = 0x0a
	formatInt32   = 0x0b
	relativeMask  = 0x70
	relativeToPC  = 0x10
	relativeToHdr = 0x30
)

func readFrameTable(memory proc.Memory, header proc.Range) frameTable {
	if header.Size() < 4 || header.Size() > maxIndexSize {
		return frameTable{}
	}
	data, err := proc.ReadStruct(memory, header.Start, header.Size())
	if err != nil || data[0] != 1 || data[3] != relativeToHdr|formatInt32 {
		return frameTable{}
	}
	d := decoder{data: data[4:]}
	d.readPointer(data[1]) // skip eh_frame_ptr
	return frameTable{memory, header.Start, d.readBytes(8 * uint64(d.readPointer(data[2])))}
}

// findRule stores the unwind rule for pc in r, and returns the start address of the
// enclosing function.
func (t frameTable) findRule(architecture *arch.Architecture, pc proc.Address, r *unwindRule) (function proc.Address, found bool) {
	readIndexAddress := func(i int) proc.Address { return t.base.Add(int(int32(t.index.Uint32(4 * i)))) }
	i := sort.Search(len(t.index)/8, func(i int) bool { return readIndexAddress(2*i) > pc }) - 1
	if i < 0 {
		return 0, false
	}
	fde := t.readEntry(readIndexAddress(2*i + 1))
	at := fde.addr
	common := parseCIE(t.readEntry(at - fde.readPointer(formatUint32)))
	function = fde.readPointer(common.encoding)
	length := fde.readPointer(common.encoding & formatMask)
	if common.augmented {
		fde.readBytes(fde.readULEB())
	}
	if fde.failed || common.program.failed || pc < function || pc-function >= length {
		return 0, false
	}
	*r = common.computeRule(architecture, fde, function, pc)
	return function, true
}

// readEntry returns a decoder for a CIE or an FDE, positioned after its length
// field.
func (t frameTable) readEntry(at proc.Address) decoder {
	length, err := proc.ReadStruct(t.memory, at, 4)
	if err != nil || length.Uint32(0) > maxEntrySize {
		return decoder{failed: true}
	}
	data, err := proc.ReadStruct(t.memory, at+4, int(length.Uint32(0)))
	return decoder{data: data, addr: at + 4, failed: err != nil}
}

// A cie is a common information entry, shared by the FDEs of many functions.
type cie struct {
	// codeFactor and dataFactor scale the advances and offsets in call frame
	// instructions.
	codeFactor uint64
	dataFactor int64
	// encoding is the pointer encoding of a function's address.
	encoding byte
	// augmented is true if an FDE has augmentation data before its instructions.
	augmented bool
	program   decoder
}

func parseCIE(d decoder) (c cie) {
	d.readBytes(5) // the id and the version
	augmentation := d.readBytes(uint64(bytes.IndexByte(d.data, 0)))
	d.readByte()
	c.codeFactor, c.dataFactor = d.readULEB(), d.readSLEB()
	d.readByte() // the return address's register
	if c.augmented = bytes.HasPrefix(augmentation, []byte("z")); c.augmented {
		data := decoder{data: d.readBytes(d.readULEB())}
		for _, letter := range augmentation {
			switch letter {
			case 'R':
				c.encoding = data.readByte()
			case 'P':
				data.readPointer(data.readByte())
			case 'L':
				data.readByte()
			}
		}
	}
	c.program = d
	return c
}

// A decoder reads DWARF-encoded values. Past the end of data it returns zeros.
type decoder struct {
	data []byte
	// addr is the address of data in the process.
	addr   proc.Address
	failed bool
}

func (d *decoder) readBytes(n uint64) []byte {
	if n > uint64(len(d.data)) {
		d.data, d.failed = nil, true
		return nil
	}
	taken := d.data[:n]
	d.data, d.addr = d.data[n:], d.addr+proc.Address(n)
	return taken
}

func (d *decoder) readFixedInteger(size uint64) uint64 {
	var word [8]byte
	copy(word[:], d.readBytes(size))
	return binary.LittleEndian.Uint64(word[:])
}

func (d *decoder) readByte() byte { return byte(d.readFixedInteger(1)) }

func (d *decoder) readULEB() uint64 {
	n, size := binary.Uvarint(d.data)
	if size <= 0 {
		size = len(d.data) + 1
	}
	d.readBytes(uint64(size))
	return n
}

func (d *decoder) readSLEB() int64 {
	before := len(d.data)
	n := d.readULEB()
	unused := max(0, 64-7*(before-len(d.data)))
	return int64(n) << unused >> unused
}

func (d *decoder) readPointer(encoding byte) proc.Address {
	var base proc.Address
	if encoding&relativeMask == relativeToPC {
		base = d.addr
	}
	switch encoding & formatMask {
	case formatULEB:
		return base + proc.Address(d.readULEB())
	case formatSLEB:
		return base + proc.Address(d.readSLEB())
	case formatUint16:
		return base + proc.Address(d.readFixedInteger(2))
	case formatInt16:
		return base + proc.Address(int16(d.readFixedInteger(2)))
	case formatUint32:
		return base + proc.Address(d.readFixedInteger(4))
	case formatInt32:
		return base + proc.Address(int32(d.readFixedInteger(4)))
	default:
		return base + proc.Address(d.readFixedInteger(8))
	}
}
