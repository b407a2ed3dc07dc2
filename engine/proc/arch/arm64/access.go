package arm64

// register31 is the number of the stack pointer as a base, and otherwise of the zero
// register.
const register31 = 31

// An indexing specifies whether an access writes its address back to the base register.
type indexing uint8

const (
	noWriteBack indexing = iota
	preIndexed
	// A postIndexed access adds its offset only after the access.
	postIndexed
)

// An access is a load or store of one or two registers at base + index<<shift + offset.
type access struct {
	// registers are transferred from or to consecutive addresses. A prefetch has none.
	registers []uint64
	// size is the number of bytes for each register.
	size             int
	isLoad, isVector bool
	// signedSize is the size in bytes to which a load extends the sign, or 0.
	signedSize int

	base, index, offset uint64
	indexExtension      extension
	shift               uint8
	indexing            indexing
}

// decodeAccess decodes the loads and stores that have a base register and are neither
// exclusive nor atomic read-modify-write instructions.
func decodeAccess(i instruction) (a access, ok bool) {
	a = access{registers: []uint64{i.getField(4, 0)}, base: i.getField(9, 5), index: register31, isVector: i.hasBit(26)}
	switch {
	case i.matches(0x3a000000, 0x28000000):
		ok = a.decodePair(i)
	case i.matches(0x3fbf7c00, 0x089f7c00), i.matches(0x3ffffc00, 0x38bfc000): // LDAR and STLR; LDAPR
		a.size, a.isLoad, ok = 1<<i.getField(31, 30), i.hasBit(22) || i.hasBit(29), true
	case i.matches(0x3f200c00, 0x19000000): // LDAPUR and STLUR
		a.offset = i.getSignedField(20, 12)
		ok = a.decodeTransfer(i) && a.registers != nil
	case i.matches(0x3a000000, 0x38000000):
		ok = a.decodeTransfer(i) && a.decodeAddress(i)
	}
	return a, ok
}

func (a *access) decodePair(i instruction) bool {
	opc := i.getField(31, 30)
	a.registers, a.isLoad, a.size = append(a.registers, i.getField(14, 10)), i.hasBit(22), 4<<(opc>>1)
	a.indexing = [...]indexing{noWriteBack, postIndexed, noWriteBack, preIndexed}[i.getField(24, 23)]
	if a.isVector {
		a.size = 4 << opc
	} else if opc == 1 { // LDPSW
		a.signedSize = 8
	}
	a.offset = i.getSignedField(21, 15) * uint64(a.size)
	return opc != 3 && (a.signedSize == 0 || a.isLoad && i.getField(24, 23) != 0)
}

// decodeTransfer decodes the size and opc fields of an access of one register.
func (a *access) decodeTransfer(i instruction) bool {
	opc := i.getField(23, 22)
	a.size, a.isLoad = 1<<i.getField(31, 30), opc != 0
	switch {
	case opc < 2:
		return true
	case a.isVector:
		a.size, a.isLoad = 16*a.size, opc == 3
		return a.size == 16
	case opc == 2 && a.size == 8: // PRFM
		a.registers = nil
		return true
	}
	a.signedSize = 8 >> (opc & 1)
	return a.size < a.signedSize
}

func (a *access) decodeAddress(i instruction) bool {
	mode := i.getField(11, 10)
	switch {
	case i.hasBit(24):
		a.offset = i.getField(21, 10) * uint64(a.size)
		return true
	case !i.hasBit(21):
		a.offset = i.getSignedField(20, 12)
		a.indexing = [...]indexing{noWriteBack, postIndexed, noWriteBack, preIndexed}[mode]
		return mode == 0 || mode != 2 && a.registers != nil
	}
	a.index, a.indexExtension = i.getField(20, 16), extension(i.getField(15, 13))
	for i.hasBit(12) && 1<<a.shift < a.size {
		a.shift++
	}
	return mode == 2 && a.indexExtension.getWidth() >= 32
}
