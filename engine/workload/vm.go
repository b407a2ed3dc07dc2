package workload

import (
	"math/rand/v2"

	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

// A vm allocates Ruby's core objects with the layout of the heap's Ruby version.
type vm struct {
	*collector.Heap
	random *rand.Rand
}

// Sizes in bytes.
const (
	valueSize        = 8
	basicHeaderSize  = 16 // flags and class
	stringHeaderSize = 24 // flags, class and length, with VariableWidth
	hashTableSize    = 128
)

// computeUsableSize returns the usable size of a glibc malloc of bytes, which is
// the size that Ruby accounts for.
func computeUsableSize(bytes int) uint32 { return uint32(max(24, (bytes+8+15)&^15-8)) }

// newSpec returns a spec that embeds body bytes after header bytes if a slot size
// fits both, and uses malloc otherwise.
func (v *vm) newSpec(typ snapshot.Type, header, body, refs int) collector.ObjectSpec {
	s := collector.ObjectSpec{Type: typ, RefCount: uint32(refs)}
	if pool, ok := v.Policy().FindPool(header + body); ok {
		s.PoolIndex = pool
	} else {
		s.MallocBytes = computeUsableSize(body)
	}
	return s
}

func (v *vm) newStringSpec(length int) collector.ObjectSpec {
	header := basicHeaderSize
	if v.Policy().HasTrait(collector.VariableWidth) {
		header = stringHeaderSize
	}
	return v.newSpec(snapshot.TString, header, length+1, 0)
}

func (v *vm) newArraySpec(length int) collector.ObjectSpec {
	return v.newSpec(snapshot.TArray, basicHeaderSize, length*valueSize, length)
}

func (v *vm) newObjectSpec(ivars int) collector.ObjectSpec {
	return v.newSpec(snapshot.TObject, basicHeaderSize, ivars*valueSize, ivars)
}

// newHashSpec returns the spec of a hash of at most 8 entries, with one reference
// per key and one per value.
func (v *vm) newHashSpec(entries int) collector.ObjectSpec {
	if v.Policy().HasTrait(collector.EmbedsHashes) {
		return v.newSpec(snapshot.THash, 2*basicHeaderSize, hashTableSize, 2*entries)
	}
	return collector.ObjectSpec{Type: snapshot.THash, RefCount: uint32(2 * entries), MallocBytes: computeUsableSize(hashTableSize)}
}

// allocateLocal allocates an object that is reachable until the end of the step.
func (v *vm) allocateLocal(s collector.ObjectSpec) collector.Ref { return v.PushRoot(v.Allocate(s)) }

// allocateGlobal allocates an object that is referenced by a new root with the
// given name.
func (v *vm) allocateGlobal(name string, s collector.ObjectSpec) *collector.Ref {
	root := v.AddRoot(name)
	*root = v.Allocate(s)
	return root
}

// allocatePair allocates a container that references two new objects, like [a, b].
// The result is unreachable, so it must be stored before the next allocation.
func (v *vm) allocatePair(container, first, second collector.ObjectSpec) collector.Ref {
	depth := v.StackDepth()
	a, b := v.allocateLocal(first), v.allocateLocal(second)
	r := v.Allocate(container)
	v.Store(r, 0, a)
	v.Store(r, 1, b)
	v.TruncateStack(depth)
	return r
}

// pushElement implements Array#<< for an initially empty array. The buffer grows by
// 50%.
func (v *vm) pushElement(array, element collector.Ref) {
	v.Append(array, element)
	const embeddedCapacity, minCapacity = 3, 16
	if n := v.RefCount(array); n > embeddedCapacity && n*valueSize > int(v.MallocBytes(array)) {
		v.Realloc(array, computeUsableSize((max(minCapacity, n/2)+n)*valueSize))
	}
}

// pushNonReferenceWords pushes on the machine stack the non-reference words typical
// of a C stack: small integers, return addresses and interior pointers.
func (v *vm) pushNonReferenceWords() {
	slotAddress := v.Address(v.Allocate(v.newStringSpec(1)))
	for i := range snapshot.Address(16) {
		v.PushWord(i)
		v.PushWord(0x55d0_4c21_7000 + i*0x1d3)
		v.PushWord(slotAddress + (1+i%4)*valueSize)
	}
}
