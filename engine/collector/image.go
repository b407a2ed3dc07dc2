package collector

import (
	"iter"

	"gcview/engine/snapshot"
)

// An Image is the heap of a real Ruby process, with objects indexed from 0 in page
// order. The collector copies the data that it needs, and calls Object and Label
// again when it inspects an object.
type Image struct {
	// ObjectCount is the number of objects.
	ObjectCount int
	// Object stores object i in o. Returning it by value would double the time of a load.
	Object func(i int, o *ImageObject)
	// EdgeCount is the total number of references, which must be less than 4 billion.
	EdgeCount int
	// AppendReferences appends to dst the indexes of the objects that object i
	// references, including its class. If it is nil, the heap must not be collected.
	AppendReferences func(dst []uint32, i int) []uint32
	Roots            []ImageRoots
	// FreeSlots yields the address and size of each known free slot, which identifies
	// pages that contain no object. It may be nil.
	FreeSlots iter.Seq2[snapshot.Address, int]
	// Label returns the label of object i in a retention path, such as "Hash" or "class
	// User".
	Label func(i int) string
	// Class returns the name of the class of object i. It may be nil.
	Class func(i int) string
}

// An ImageObject is one object of an [Image].
type ImageObject struct {
	Address snapshot.Address
	// SlotSize is in bytes: 40, 80, 160, 320 or 640.
	SlotSize int
	// EmbeddedSize is the object's size in bytes with its contents embedded. Compaction
	// moves it to a slot of that size, or of SlotSize if EmbeddedSize is 0.
	EmbeddedSize int
	Type         snapshot.Type
	// Age ranges from 0 to [snapshot.OldAge].
	Age uint8
	// Shady objects have no write barrier.
	Shady bool
	// Uncollectible is set for old objects and for remembered shady ones.
	Uncollectible bool
	// Pinned objects are not moved by compaction.
	Pinned bool
	// MallocBytes is the size of the memory that the object owns outside its slot.
	MallocBytes int64
}

// ImageRoots is one group of GC roots with its CRuby name.
type ImageRoots struct {
	Name    string
	Objects []uint32
}
