// Package native unwinds the machine stack of a thread in another process and
// symbolises its frames. It is independent of Ruby.
//
// No packaged Ruby is built with frame pointers, so a frame is unwound with its
// library's .eh_frame, and with the frame pointer only if that has no entry. The
// unwind rule and the name are cached per address.
package native

import (
	"math/bits"
	"slices"
	"sort"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/profile/stacks"
)

// minMapsInterval is the minimum time between two reads of the mappings. An unknown
// address triggers a read.
const minMapsInterval = 20 * time.Millisecond

// The frame names of code outside any library. Unwinding stops at either.
const (
	JITFrameName     = "[jit]"
	UnknownFrameName = "[unknown]"
)

// Registers are the register values from which unwinding starts.
type Registers = arch.FrameRegisters

// An AddressSpace contains the executable mappings of one process. It is not safe
// for concurrent use.
type AddressSpace struct {
	process    *proc.Process
	regions    []region // sorted by address
	mapsReadAt time.Time
}

// A region is an executable mapping. library is nil for code generated at run time.
type region struct {
	proc.Range
	library *library
}

// NewAddressSpace returns an AddressSpace that loads each library on first use.
func NewAddressSpace(process *proc.Process) *AddressSpace { return &AddressSpace{process: process} }

// Unwind appends the frames of a stack to frames, innermost first. stack is a copy
// of the memory starting at regs.SP. complete is true if the last frame contains
// the end of that copy.
func (s *AddressSpace) Unwind(frames []stacks.Frame, regs Registers, stack proc.Struct) (_ []stacks.Frame, complete bool) {
	base, end := regs.SP, regs.SP.Add(len(stack))
	readWord := func(a proc.Address) (proc.Address, bool) {
		if a < base || len(stack) < 8 || a-base > proc.Address(len(stack)-8) {
			return 0, false
		}
		return stack.Pointer(int(a - base)), true
	}
	for pc, isSPExact := regs.PC, true; ; {
		r, ok := s.findRegion(pc)
		if !ok {
			return append(frames, stacks.Frame{Kind: stacks.Native, Name: UnknownFrameName}), false
		} else if r.library == nil {
			return append(frames, stacks.Frame{Kind: stacks.Native, Name: JITFrameName}), false
		}
		info := r.library.lookupInstruction(pc)
		if !isSPExact {
			if regs.SP, ok = info.rule.recoverSP(regs); !ok {
				return append(frames, info.frame), false
			} else if regs.SP > end {
				return frames, true
			}
		}
		frames = append(frames, info.frame)
		if regs, ok = info.rule.apply(regs, readWord); !ok || regs.SP > end {
			return frames, regs.SP > end
		}
		// A call may be the last instruction of its function.
		pc, isSPExact = s.removeSignature(regs.PC)-1, info.rule.base != baseFrameRecord
	}
}

// removeSignature clears the pointer authentication code of a return address, which
// occupies the bits above the kernel's address width. The highest code is the vDSO or the
// dynamic linker, near the top of the address space, so it has that width.
func (s *AddressSpace) removeSignature(address proc.Address) proc.Address {
	return address & (1<<bits.Len64(uint64(s.regions[len(s.regions)-1].End-1)) - 1)
}

func (s *AddressSpace) findRegion(pc proc.Address) (region, bool) {
	for {
		i := sort.Search(len(s.regions), func(i int) bool { return s.regions[i].End > pc })
		if i < len(s.regions) && s.regions[i].Contains(pc) {
			return s.regions[i], true
		}
		if time.Since(s.mapsReadAt) < minMapsInterval {
			return region{}, false
		}
		s.readMaps()
	}
}

// readMaps rereads the mappings, and reuses the loaded libraries whose first
// mapping is unchanged.
func (s *AddressSpace) readMaps() {
	maps, _ := proc.ReadMaps(s.process.PID) // An exited process has no mappings.
	old := s.regions
	s.regions = nil
	var first proc.Mapping
	for _, m := range maps {
		isFile := m.Inode != 0 || m.Path == vdsoPath
		if isFile && m.Offset == 0 {
			first = m
		}
		if !m.IsExecutable() {
			continue
		}
		r := region{Range: m.Range}
		if isFile && m.Path == first.Path {
			r.library = &library{process: s.process, firstMapping: first}
			if i := slices.IndexFunc(old, func(o region) bool { return o.library != nil && o.library.firstMapping == first }); i >= 0 {
				r.library = old[i].library
			}
		}
		s.regions = append(s.regions, r)
	}
	s.mapsReadAt = time.Now()
}

// PreloadLibrary loads the library that starts at the mapping first, and reports
// whether the library contains non-exported symbols.
func (s *AddressSpace) PreloadLibrary(first proc.Mapping) bool {
	s.readMaps()
	for _, r := range s.regions {
		if l := r.library; l != nil && l.firstMapping == first {
			l.load()
			return !l.stripped
		}
	}
	return true
}
