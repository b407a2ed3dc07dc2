package graph

import "gcview/engine/snapshot"

// A Record describes one object of a dump file or a process, with references as
// addresses. Its slices are valid only during the call that receives the record.
type Record struct {
	Address snapshot.Address
	// Class is 0 for a hidden object. References does not include Class.
	Class snapshot.Address
	Type  snapshot.Type
	Flags Flags
	// Detail is the struct name of a T_DATA, or the imemo_type of a T_IMEMO.
	Detail string
	// Description is the source location of a Proc, or the name of a Thread.
	Description string

	// Name, Superclass and IsSingleton describe a class, module or include class.
	Name        string
	Superclass  snapshot.Address
	IsSingleton bool

	// Bytes, SlotSize, Length and Generation are as in [Object].
	Bytes              int64
	SlotSize           uint16
	Length, Generation uint32
	// Value holds the bytes of a String that owns its buffer, and is otherwise nil.
	Value []byte
	// ValueHash, if not 0, is the keyed hash of a Value that a file omits. The hash key
	// is unknown, so ValueHash is comparable only within that file.
	ValueHash uint64
	// Site is nil if the allocation was not traced. Records of one site usually
	// share the pointer, which sinks may use as a cache key.
	Site *Site

	References []snapshot.Address
	// Labels is parallel to References, or empty if no reference has a name.
	Labels []Label
}

// A Sink receives the records of one heap: a [Builder], or the writer of a dump.
type Sink interface {
	// Labels returns the table in which the labels of all records are interned.
	Labels() *LabelTable
	// AddRoots adds a group of GC roots. Every group precedes the first object.
	AddRoots(name string, references []snapshot.Address, labels []Label) error
	// NewBatch returns a batch for one goroutine.
	NewBatch() Batch
}

// A Batch buffers records, so that several goroutines can produce records
// concurrently.
type Batch interface {
	Add(*Record)
	// Flush moves the buffered records to the sink. The caller serializes the Flush
	// calls on all batches, and the call order determines the object order.
	Flush() error
}

// IsValidAddress reports whether an object can be at address.
func IsValidAddress(address snapshot.Address) bool { return address != 0 && address%8 == 0 }
