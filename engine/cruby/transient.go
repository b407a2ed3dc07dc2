package cruby

import (
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
)

// FindTransientHeap returns the address range of the transient heap's arena, or an
// empty range if there is none. struct transient_heap has no symbol, so it is
// located by a pattern that is unique in the interpreter's BSS.
func (r *Ruby) FindTransientHeap() proc.Range {
	if !r.Layout.HasTransientHeap {
		return proc.Range{}
	}
	bss := r.Image.BSS()
	bss.Start = bss.Start.Ceil(8)
	data, err := proc.ReadStruct(r, bss.Start, bss.Size())
	for ; err == nil && len(data) >= layout.TransientStructSize; data = data[8:] {
		if data.Uint32(layout.TransientArenaIndexOffset) != layout.TransientBlockCount {
			continue
		}
		start := data.Pointer(layout.TransientArenaOffset)
		arena := proc.Range{Start: start, End: start.Add(layout.TransientSize)}
		for list := range layout.TransientListCount {
			if start != 0 && start%layout.TransientBlockSize == 0 && arena.Contains(data.Pointer(8*list)) {
				return arena
			}
		}
	}
	return proc.Range{}
}
