package heap

import (
	"gcview/engine/collector"
	"gcview/engine/graph"
	"gcview/engine/snapshot"
)

// buildImage converts g to a collector.Image, whose object indexes start at 0.
func buildImage(g *graph.Graph, dominators *graph.DominatorTree, policy *collector.Policy) collector.Image {
	pinned := findPinnedObjects(g, dominators, policy)
	appendIndexes := func(dst []uint32, ids []graph.ID) []uint32 {
		for _, id := range ids {
			dst = append(dst, uint32(id-1))
		}
		return dst
	}
	roots := make([]collector.ImageRoots, len(g.Roots))
	for i, group := range g.Roots {
		roots[i] = collector.ImageRoots{Name: group.Name, Objects: appendIndexes(nil, group.Objects)}
	}
	return collector.Image{
		ObjectCount: g.Len(), EdgeCount: len(g.Edges),
		Object: func(i int, dst *collector.ImageObject) {
			o := &g.Objects[i+1]
			dst.Address, dst.SlotSize, dst.Type = g.DecompressAddress(o.Address), int(o.SlotSize), o.Type
			dst.Age, dst.Shady, dst.Uncollectible = uint8(o.Flags&graph.AgeMask), o.Flags&graph.WBProtected == 0, o.Flags&graph.Uncollectible != 0
			dst.Pinned, dst.EmbeddedSize, dst.MallocBytes = pinned.Has(i+1), computeEmbeddedSize(o, policy), max(0, o.Bytes-int64(o.SlotSize))
		},
		AppendReferences: func(dst []uint32, i int) []uint32 { return appendIndexes(dst, g.References(graph.ID(i+1))) },
		Roots:            roots,
		FreeSlots: func(yield func(snapshot.Address, int) bool) {
			for _, free := range g.FreeSlots {
				if !yield(g.DecompressAddress(free.Address), free.Size) {
					return
				}
			}
		},
		Label: func(i int) string { return g.FormatLabel(graph.ID(i + 1)) },
		Class: func(i int) string { return g.Class(graph.ID(i + 1)) },
	}
}

// compactionAwareStructs lists the structs that update their references after
// compaction. Any other struct is assumed to pin its references, as most extensions
// do.
var compactionAwareStructs = map[string]bool{
	"proc": true, "method": true, "enumerator": true, "encoding": true,
	"autoload": true, "autoload_const": true, "autoload_table": true,
	"VM/cc_table": true, "VM/marked_id_table": true, "VM/shape_tree": true,
}

// findPinnedObjects returns, by ID, the objects that compaction would not move.
// dump_all writes pin flags only immediately after a compaction; if g.Pins is nil,
// the heuristics here predict 90% of those flags.
func findPinnedObjects(g *graph.Graph, dominators *graph.DominatorTree, policy *collector.Policy) snapshot.Bitmap {
	pinned := g.NewBitmap()
	if g.Pins != nil {
		for id, state := range findExactConstraints(g, dominators) {
			if state != 0 {
				pinned.Set(id)
			}
		}
		return pinned
	}
	pinsChildren, pinsItself := make([]bool, len(g.Kinds)), make([]bool, len(g.Kinds))
	for i, kind := range g.Kinds {
		pinsChildren[i] = kind.Type == snapshot.TData && !compactionAwareStructs[kind.Detail]
		pinsItself[i] = isPinnedEnv(&kind, policy)
	}
	pinChildren := func(id graph.ID) {
		for _, child := range g.References(id) {
			pinned.Set(int(child))
		}
	}
	pinChildren(graph.Root)
	for id, o := range g.All() {
		if pinsChildren[o.Kind] {
			pinChildren(id)
		} else if pinsItself[o.Kind] {
			pinned.Set(int(id))
		}
	}
	return pinned
}

func isPinnedEnv(kind *graph.Kind, policy *collector.Policy) bool {
	return kind.Type == snapshot.TImemo && kind.Detail == "env" && policy.HasTrait(collector.PinsEnvs)
}

// The slot bytes that precede embedded contents, and the size of a hash whose table
// is too large to embed.
const arrayHeaderBytes, stringHeaderBytes, largeHashBytes = 16, 24, 80

// computeEmbeddedSize returns [collector.ImageObject.EmbeddedSize]
// [rb_gc_obj_optimal_size].
func computeEmbeddedSize(o *graph.Object, policy *collector.Policy) int {
	externalBytes, length := int(min(o.Bytes-int64(o.SlotSize), 1<<20)), int(min(o.Length, 1<<20))
	switch t := o.Type; {
	case policy.PoolCount() == 1: // No object can change its pool.
		return 0
	case t == snapshot.THash && externalBytes > 0 && policy.HasTrait(collector.EmbedsHashes):
		return largeHashBytes
	case t != snapshot.TString && t != snapshot.TArray:
		return 0
	case externalBytes > 0 && o.Flags&graph.Frozen != 0: // Other objects may share the buffer of o.
		return snapshot.BaseSlotSize
	case t == snapshot.TString:
		return stringHeaderBytes + max(externalBytes, length+1)
	case externalBytes == 0 && arrayHeaderBytes+8*length > int(o.SlotSize): // o shares another array's buffer.
		return snapshot.BaseSlotSize
	default:
		return arrayHeaderBytes + max(externalBytes, 8*length)
	}
}
