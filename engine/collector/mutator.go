package collector

import "gcview/engine/snapshot"

// An ObjectSpec describes an object to allocate.
type ObjectSpec struct {
	Type snapshot.Type
	// PoolIndex selects the slot size, as returned by [Policy.FindPool].
	PoolIndex uint8
	// Shady objects have no write barrier.
	Shady bool
	// HasFinalizer makes the object a zombie when it is swept.
	HasFinalizer bool
	// RefCount is the initial number of references, all nil.
	RefCount uint32
	// MallocBytes is the size of the memory that the object owns outside its slot.
	MallocBytes uint32
}

// Allocate allocates an object. It may trigger a collection, so objects that the
// caller still uses must be reachable: see [Heap.PushRoot].
func (h *Heap) Allocate(s ObjectSpec) Ref {
	pl := h.pools[s.PoolIndex]
	p := pl.currentPage
	if p == nil || p.freeCount == 0 || h.isIncremental || h.switches&snapshot.SwitchStress != 0 {
		p = h.acquireFreePage(pl)
	}
	r := p.popFree()
	o, w := p.object(r), p.wordAt(r)
	*o = object{typ: s.Type, mallocBytes: s.MallocBytes}
	w[usedPlane] |= r.bitMask()
	pl.allocatedObjectCount++

	if s.Shady {
		w[shadyPlane] |= r.bitMask()
		h.metrics.byType[generatedShady][s.Type%snapshot.NumTypes]++
	} else {
		h.metrics.byType[generatedNormal][s.Type%snapshot.NumTypes]++
		if classTypeMask>>(s.Type%snapshot.NumTypes)&1 != 0 {
			w[ageHighPlane] |= r.bitMask() // allocated at age 2, because classes are usually long-lived
		}
	}
	if s.HasFinalizer {
		o.flags = hasFinalizer
	}
	if s.RefCount != 0 {
		h.edges.resize(o, s.RefCount)
	}
	h.reportWork(snapshot.WorkAllocate, r, 1)
	if s.MallocBytes != 0 {
		h.xmalloc(r, int(s.MallocBytes))
	}
	return r
}

const classTypeMask uint32 = 1<<snapshot.TClass | 1<<snapshot.TModule | 1<<snapshot.TIclass

// RefCount returns the number of references in a.
func (h *Heap) RefCount(a Ref) int { return int(h.object(a).refCount) }

// RefAt returns the i-th reference in a.
func (h *Heap) RefAt(a Ref, i int) Ref { return h.edges.references(h.object(a))[i] }

// Store sets the i-th reference in a to b, which may be nil.
func (h *Heap) Store(a Ref, i int, b Ref) {
	p := h.page(a)
	h.edges.references(p.object(a))[i] = b
	if b != 0 && (h.isIncremental || p.wordAt(a).oldBits()&a.bitMask() != 0) {
		h.writeBarrier(a, b)
	}
}

// Append adds b to the references in a.
func (h *Heap) Append(a, b Ref) {
	o := h.object(a)
	h.edges.resize(o, o.refCount+1)
	h.Store(a, int(o.refCount)-1, b)
}

// Truncate removes all but the first n references in a.
func (h *Heap) Truncate(a Ref, n int) {
	o := h.object(a)
	o.refCount = min(o.refCount, uint32(n))
}

// AddRoot creates a named GC root, such as a global variable. The root retains its
// object and is updated when the object moves.
func (h *Heap) AddRoot(name string) *Ref {
	group := &rootGroup{name: name, refs: make([]Ref, 1)}
	h.roots = append(h.roots, group)
	return &group.refs[0]
}

// PushRoot pushes r on the machine stack, like a C local variable, and returns r.
// The object is retained and pinned until [Heap.TruncateStack] removes it.
func (h *Heap) PushRoot(r Ref) Ref {
	h.PushWord(h.Address(r))
	return r
}

// PushWord pushes an arbitrary word on the machine stack.
func (h *Heap) PushWord(a snapshot.Address) { h.machineStack = append(h.machineStack, a) }

// StackDepth returns the number of words on the machine stack.
func (h *Heap) StackDepth() int { return len(h.machineStack) }

// TruncateStack truncates the machine stack to depth words.
func (h *Heap) TruncateStack(depth int) { h.machineStack = h.machineStack[:depth] }
