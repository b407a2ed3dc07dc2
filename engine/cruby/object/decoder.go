// Package object decodes CRuby's objects and hash tables in an address space.
//
// The memory may belong to a running process or a corrupt core file, so every
// pointer and length is untrusted. A [Decoder] records its first error and then
// returns zeros, so that a sequence of reads needs only one final error check.
package object

import (
	"errors"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// ErrInconsistent is returned for memory that violates an invariant of CRuby:
// usually a torn read of a running process.
var ErrInconsistent = errors.New("inconsistent object")

// An Object is the contents of a slot: at least [layout.MinSlotSize] bytes.
type Object struct {
	Address proc.Address
	proc.Struct
}

// Flags returns the object's first word.
func (o Object) Flags() uint64 { return o.Uint64(0) }

// Type returns the object's ruby_value_type.
func (o Object) Type() snapshot.Type { return snapshot.Type(o.Struct[0] & layout.TypeMask) }

// ImemoType returns the imemo_type of a T_IMEMO.
func (o Object) ImemoType() int { return int(o.Flags() >> layout.ImemoShift & layout.ImemoMask) }

// IsImemo reports whether the object is a T_IMEMO of imemoType.
func (o Object) IsImemo(imemoType int) bool {
	return o.Type() == snapshot.TImemo && o.ImemoType() == imemoType
}

// IsHeapPointer distinguishes the address of a slot from nil, false and the other
// immediate values.
func IsHeapPointer(value proc.Address) bool { return value%8 == 0 && value >= proc.MinPageSize }

// A Decoder reads the objects of one interpreter. It is not safe for concurrent
// use; see [Decoder.Clone].
type Decoder struct {
	Layout *layout.Object
	// Err is the first failure since the last Reset.
	Err error

	memory proc.Memory
	// arena backs the results of Read, unless memory is a copy.
	arena []byte
	// vm is the address of rb_vm_t, and idNames is the address of
	// ruby_global_symbols.ids.
	vm, idNames proc.Address
	// knownIDs caches IDs by name. Only names that CRuby never frees are looked up.
	knownIDs map[string]uint64
	// dataTypeNames caches the successful results of ReadDataTypeName. An rb_data_type_t is static data.
	dataTypeNames map[proc.Address]string
}

// NewDecoder returns a decoder for the interpreter whose rb_vm_t is at vm. Names
// can be read only after [Decoder.FindIDTable].
func NewDecoder(memory proc.Memory, objectLayout *layout.Object, vm proc.Address) *Decoder {
	return &Decoder{Layout: objectLayout, memory: memory, vm: vm, knownIDs: map[string]uint64{}, dataTypeNames: map[proc.Address]string{}}
}

// Clone returns a decoder for another goroutine.
func (d *Decoder) Clone() *Decoder {
	clone := NewDecoder(d.memory, d.Layout, d.vm)
	clone.idNames = d.idNames
	return clone
}

// Reset clears Err, and invalidates every slice that Read has returned.
func (d *Decoder) Reset() { d.Err, d.arena = nil, d.arena[:0] }

// Read returns size bytes at address, which the caller must not modify. The bytes
// are zero if Err is set.
func (d *Decoder) Read(address proc.Address, size int) proc.Struct {
	if memory, ok := d.memory.(*proc.Copy); ok && d.Err == nil {
		var data proc.Struct
		if data, d.Err = memory.View(address, size); d.Err == nil {
			return data
		}
	}
	if size > cap(d.arena)-len(d.arena) {
		d.arena = make([]byte, 0, max(size, min(2*cap(d.arena), 1<<20), 32<<10))
	}
	data := d.arena[len(d.arena):][:size:size]
	d.arena = d.arena[:len(d.arena)+size]
	if d.Err == nil {
		d.Err = d.memory.Read(data, address)
	}
	if d.Err != nil {
		clear(data)
	}
	return data
}

// ReadPointer returns the word at address.
func (d *Decoder) ReadPointer(address proc.Address) proc.Address {
	return d.Read(address, 8).Pointer(0)
}

// ReadObject returns the first [layout.MinSlotSize] bytes of the object at address.
func (d *Decoder) ReadObject(address proc.Address) Object {
	return Object{address, d.Read(address, layout.MinSlotSize)}
}

// ReadContents is like Read, but needs no access to memory if the bytes are
// embedded in o.
func (d *Decoder) ReadContents(o Object, address proc.Address, size int) proc.Struct {
	if offset := uint64(address - o.Address); size <= len(o.Struct) && offset <= uint64(len(o.Struct)-size) {
		return o.Struct[offset:][:size]
	}
	if size == 0 {
		return proc.Struct{}
	}
	return d.Read(address, size)
}

// Expect sets a nil Err to [ErrInconsistent] if ok is false, and reports whether
// Err is nil.
func (d *Decoder) Expect(ok bool) bool {
	if !ok && d.Err == nil {
		d.Err = ErrInconsistent
	}
	return d.Err == nil
}

// TryReads runs optional reads, whose failure leaves Err unchanged, and reports
// whether they succeeded.
func (d *Decoder) TryReads(reads func()) bool {
	before := d.Err
	reads()
	ok := d.Err == nil
	d.Err = before
	return ok
}
