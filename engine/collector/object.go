package collector

import (
	"math/bits"

	"gcview/engine/snapshot"
)

// An object is the contents of a slot. It contains no Go pointer, so Go's garbage
// collector does not scan the simulated heap.
type object struct {
	// link is the arena offset of the object's references. In a free slot it is the
	// next free slot, in a T_MOVED slot the forwarding target, and in an object with a
	// lifetime the death time.
	link uint32
	// refCount is the number of references, including nil ones.
	refCount uint32
	// mallocBytes is the size of the memory that the object owns outside its slot.
	mallocBytes uint32
	typ         snapshot.Type
	flags       objectFlags
	// sizeClass is 1 plus log2 of the size of the object's arena block, or 0 if it has
	// no block to release.
	sizeClass uint8
	// bestPool is 1 plus the index of the compaction target pool, or 0 for the current
	// pool.
	bestPool uint8
}

type objectFlags uint8

const (
	hasFinalizer objectFlags = 1 << iota
	// pinnedInImage corresponds to [ImageObject.Pinned].
	pinnedInImage
)

// A refArena stores the references of all objects in blocks of power-of-two sizes.
// Offset 0 is never used.
type refArena struct {
	refs []Ref
	// freeLists contains the head of a free list for each size class. Blocks are linked
	// through their first entry.
	freeLists [34]uint32
}

func (a *refArena) references(o *object) []Ref {
	if o.refCount == 0 {
		return nil
	}
	return a.refs[o.link : o.link+o.refCount]
}

// resize sets the reference count of o to n. Added references are nil.
func (a *refArena) resize(o *object, n uint32) {
	if n > 1<<o.sizeClass>>1 {
		sizeClass := uint8(bits.Len32(n-1)) + 1
		offset := a.freeLists[sizeClass]
		if offset != 0 {
			a.freeLists[sizeClass] = uint32(a.refs[offset])
		} else {
			offset = uint32(len(a.refs))
			a.refs = append(a.refs, make([]Ref, 1<<sizeClass>>1)...)
		}
		if o.refCount > 0 {
			copy(a.refs[offset:], a.references(o))
		}
		a.release(o)
		o.link, o.sizeClass = offset, sizeClass
	}
	for i := o.refCount; i < n; i++ {
		a.refs[o.link+i] = 0
	}
	o.refCount = n
}

func (a *refArena) release(o *object) {
	if o.sizeClass != 0 {
		a.refs[o.link] = Ref(a.freeLists[o.sizeClass])
		a.freeLists[o.sizeClass] = o.link
	}
}
