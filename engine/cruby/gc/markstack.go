package gc

import (
	"iter"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// maxStackChunks limits a traversal of the mark stack, which may be freed and
// reused concurrently. The depth of a stack of over five million objects is
// unknown.
const maxStackChunks = 10_000

// readStackChunks returns the chunks of the mark stack, top first, and the entry
// count of the top chunk.
func readStackChunks(memory proc.Memory, s *Sample) (chunks []proc.Address, topEntryCount int, ok bool) {
	stack := s.Raw[s.Layout.MarkStack:]
	for chunk := stack.Pointer(layout.MarkStackChunk); chunk != 0; {
		chunks = append(chunks, chunk)
		var err error
		if chunk, err = proc.ReadPointer(memory, chunk.Add(layout.ChunkNext)); err != nil || len(chunks) > maxStackChunks {
			return nil, 0, false
		}
	}
	topEntryCount = int(stack.Uint32(layout.MarkStackIndex))
	return chunks, topEntryCount, topEntryCount <= layout.ChunkEntries
}

// StackEntries yields the objects on the mark stack, top first. It ends early if the
// stack is unreadable.
func StackEntries(memory proc.Memory, s *Sample) iter.Seq[proc.Address] {
	return func(yield func(proc.Address) bool) {
		chunks, entryCount, ok := readStackChunks(memory, s)
		entries := make(proc.Struct, 8*layout.ChunkEntries)
		for _, chunk := range chunks {
			if !ok || memory.Read(entries, chunk) != nil {
				return
			}
			for i := entryCount - 1; i >= 0; i-- {
				if !yield(entries.Pointer(8 * i)) {
					return
				}
			}
			entryCount = layout.ChunkEntries
		}
	}
}

// ReadGreyObjects returns the objects on the mark stack, keyed by page body
// address.
func ReadGreyObjects(memory proc.Memory, s *Sample) map[proc.Address][]proc.Address {
	greys := map[proc.Address][]proc.Address{}
	for address := range StackEntries(memory, s) {
		body := address.Floor(s.Layout.Page.BodySize)
		greys[body] = append(greys[body], address)
	}
	return greys
}

// A MarkStackSampler records the depth of the mark stack during a cycle.
type MarkStackSampler struct {
	snapshot.MarkStack
	cycle int64
	// One in every stride samples is stored, which limits the length of Depths.
	sampleCount, stride int
}

// Add records the depth of the mark stack at s.
func (p *MarkStackSampler) Add(memory proc.Memory, s *Sample) {
	if s.GCCount() != p.cycle || p.stride == 0 {
		*p = MarkStackSampler{cycle: s.GCCount(), stride: 1}
	}
	p.CachedChunks = snapshot.Known(s.Raw.Int64(s.Layout.MarkStack + layout.MarkStackCacheSize))
	chunks, topEntryCount, ok := readStackChunks(memory, s)
	if !ok {
		p.Depth, p.Chunks = snapshot.Optional[int64]{}, snapshot.Optional[int64]{}
		return
	}
	depth := 0
	if len(chunks) > 0 {
		depth = topEntryCount + layout.ChunkEntries*(len(chunks)-1)
	}
	p.Depth, p.Chunks = snapshot.Known(int64(depth)), snapshot.Known(int64(len(chunks)))
	if !s.IsMarking() {
		return
	}
	p.Peak = snapshot.Known(max(p.Peak.Value, int64(depth)))
	if len(p.Depths) == snapshot.DepthSamples {
		var halved []uint32
		for pair := range slices.Chunk(p.Depths, 2) {
			halved = append(halved, slices.Max(pair))
		}
		p.Depths, p.stride = halved, 2*p.stride
	}
	if p.sampleCount%p.stride == 0 {
		p.Depths = append(p.Depths, uint32(depth))
	}
	p.sampleCount++
}
