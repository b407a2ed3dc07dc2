package vm

import (
	"math/bits"
	"slices"
	"strings"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
)

// maxInstructions is the maximum length in words of an instruction sequence whose
// line table is read.
const maxInstructions = 1 << 22

// An iseqInfo is a decoded instruction sequence: the body of a method, block, class
// or file.
type iseqInfo struct {
	label, path string
	kind        uint32
	// localIseq is the local_iseq: the sequence that encloses this block or clause.
	localIseq proc.Address
	// shownAsCFunc is true if backtraces show the sequence as a C method.
	shownAsCFunc bool
	// owner is the owner of the method entry with which the sequence was last observed.
	owner methodOwnerInfo

	instructions proc.Range
	// entries contains one insns_info entry for each run of instructions, and index is
	// the bit vector of the runs' start positions.
	entries, index proc.Struct
	entrySize      int
}

// readIseq decodes an rb_iseq_t. After a read error the result is empty.
func (vm *VM) readIseq(iseq proc.Address) *iseqInfo {
	if c := vm.iseqs.get(iseq); c != nil {
		return c
	}
	l, o := vm.layout, vm.decoder.ReadObject(iseq)
	vm.decoder.Expect(o.IsImemo(layout.ImemoIseq))
	body := vm.decoder.Read(o.Pointer(layout.IseqBody), max(l.LocalIseq+8, l.CTrace+4))
	c := &iseqInfo{
		label: vm.decoder.ReadText(body.Pointer(layout.BodyLabel)), path: vm.decoder.ReadPath(body.Pointer(layout.BodyPath)),
		kind: body.Uint32(layout.BodyType), localIseq: body.Pointer(l.LocalIseq), entrySize: l.InsnSize,
	}
	if parent := body.Pointer(l.LocalIseq - 8); l.MergesClauseFrames && c.kind == layout.IseqEval && parent != 0 {
		c.label = vm.readIseq(parent).label
	}
	c.shownAsCFunc = l.CTrace != 0 && body.Uint32(l.CTrace)&layout.AttrCTrace != 0 ||
		l.HidesInternalFrames && strings.HasPrefix(c.path, "<internal:")

	length, count := int(body.Uint32(layout.BodyLength)), int(body.Uint32(l.InsnsInfo+layout.InsnsInfoCount))
	if count <= length && length <= maxInstructions {
		start := body.Pointer(layout.BodyEncoded)
		c.instructions = proc.Range{Start: start, End: start.Add(8 * length)}
		c.entries = slices.Clone(vm.decoder.Read(body.Pointer(l.InsnsInfo), count*l.InsnSize))
		if count > 1 {
			c.index = slices.Clone(vm.decoder.Read(body.Pointer(l.InsnsInfo+layout.InsnsInfoIndex), computeIndexSize(length)))
		}
	}
	if vm.decoder.Err == nil {
		vm.iseqs.put(iseq, c, vm.decoder.IsOld(o))
	}
	return c
}

// lookupLine returns the line number of the instruction that ends at pc, or 0 if pc
// is outside the sequence, as in a frame that YJIT has not updated.
func (c *iseqInfo) lookupLine(pc proc.Address) int {
	if pc < c.instructions.Start || pc > c.instructions.End {
		return 0
	}
	entry := 0
	if c.index != nil {
		entry = computeRank(c.index, max(0, int(pc-c.instructions.Start)/8-1)) - 1
	}
	if entry < 0 || (entry+1)*c.entrySize > len(c.entries) {
		return 0
	}
	return int(int32(c.entries.Uint32(entry * c.entrySize)))
}

// A succ_index_table is a bit vector with precomputed ranks. It starts with the
// ranks of the first positions, nine 7-bit values per word. Each following block
// contains its own rank, the 9-bit ranks of its words, and eight words.
const (
	immediatePositions = 54
	immediateBytes     = 48
	blockPositions     = 512
	blockBytes         = 80
)

func computeIndexSize(positions int) int {
	if positions < immediatePositions {
		return (positions + 8) / 9 * 8
	}
	return immediateBytes + (positions-immediatePositions+blockPositions-1)/blockPositions*blockBytes
}

// computeRank returns the number of set bits in index up to and including position.
func computeRank(index proc.Struct, position int) int {
	if position < immediatePositions {
		return int(index.Uint64(position/9*8) >> (position % 9 * 7) & 0x7f)
	}
	position -= immediatePositions
	block, word := index[immediateBytes+position/blockPositions*blockBytes:], position%blockPositions/64
	n := int(block.Uint32(0)) + bits.OnesCount64(block.Uint64(16+8*word)<<(63-position%64))
	if word > 0 {
		n += int(block.Uint64(8) >> (9 * (word - 1)) & 0x1ff)
	}
	return n
}

// A methodEntry is a decoded rb_method_entry_t: a method definition in one class.
type methodEntry struct {
	name  string
	owner methodOwnerInfo
	// iseq is the body of a method written in Ruby.
	iseq proc.Address
}

// readMethodEntry decodes entry, the value of an environment's method slot. It
// returns nil if entry is not a method entry.
func (vm *VM) readMethodEntry(entry proc.Address) (m *methodEntry) {
	if m = vm.methods.get(entry); m != nil || !object.IsHeapPointer(entry) {
		return m
	}
	vm.decoder.TryReads(func() {
		o := vm.decoder.ReadObject(entry)
		if o.IsImemo(layout.ImemoSvar) {
			entry = o.Pointer(layout.SvarMethod)
			if m = vm.methods.get(entry); m != nil {
				return
			}
			o = vm.decoder.ReadObject(entry)
		}
		vm.decoder.Expect(o.IsImemo(layout.ImemoMethod))
		definition := vm.decoder.Read(o.Pointer(layout.MethodDefinition), layout.DefinitionID+8)
		if name := vm.decoder.ReadIDName(definition.Uint64(layout.DefinitionID)); vm.decoder.Err == nil {
			m = &methodEntry{name, vm.readOwner(o.Pointer(layout.MethodOwner)), definition.Pointer(layout.DefinitionIseq)}
			vm.methods.put(entry, m, vm.decoder.IsOld(o))
		}
	})
	return m
}
