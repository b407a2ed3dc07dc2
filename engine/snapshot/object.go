package snapshot

import "fmt"

// An Address is a virtual address in the inspected heap.
type Address uint64

func (a Address) String() string { return fmt.Sprintf("%#x", uint64(a)) }

// Type is CRuby's ruby_value_type: the low five bits of an object's flags.
type Type uint8

// The object types, with CRuby's values.
const (
	TNone     Type = 0x00
	TObject   Type = 0x01
	TClass    Type = 0x02
	TModule   Type = 0x03
	TFloat    Type = 0x04
	TString   Type = 0x05
	TRegexp   Type = 0x06
	TArray    Type = 0x07
	THash     Type = 0x08
	TStruct   Type = 0x09
	TBignum   Type = 0x0a
	TFile     Type = 0x0b
	TData     Type = 0x0c
	TMatch    Type = 0x0d
	TComplex  Type = 0x0e
	TRational Type = 0x0f
	TSymbol   Type = 0x14
	TImemo    Type = 0x1a
	TNode     Type = 0x1b
	TIclass   Type = 0x1c
	TZombie   Type = 0x1d
	TMoved    Type = 0x1e
	// TUnknown represents an unrecognized type.
	TUnknown Type = 0x1f
)

// NumTypes is the maximum [Type] plus 1.
const NumTypes = 0x20

var typeNames = [NumTypes]string{
	TNone: "T_NONE", TObject: "T_OBJECT", TClass: "T_CLASS", TModule: "T_MODULE",
	TFloat: "T_FLOAT", TString: "T_STRING", TRegexp: "T_REGEXP", TArray: "T_ARRAY",
	THash: "T_HASH", TStruct: "T_STRUCT", TBignum: "T_BIGNUM", TFile: "T_FILE",
	TData: "T_DATA", TMatch: "T_MATCH", TComplex: "T_COMPLEX", TRational: "T_RATIONAL",
	TSymbol: "T_SYMBOL", TImemo: "T_IMEMO", TNode: "T_NODE", TIclass: "T_ICLASS",
	TZombie: "T_ZOMBIE", TMoved: "T_MOVED",
}

func (t Type) String() string {
	if t < NumTypes && typeNames[t] != "" {
		return typeNames[t]
	}
	return "T_UNKNOWN"
}

// OldAge is the age at which an object is old.
const OldAge = 3

// An Object contains the data of one slot that is not in its page's bitmaps.
type Object struct {
	Address Address
	// OriginalAddress is the object's address in the dump from which it was loaded, or
	// 0. It differs from Address after compaction moves the object.
	OriginalAddress Address
	// Class is the name of the object's class, or "" if it is unknown. It is untrusted
	// text.
	Class string
	// Bytes is the size of the slot plus the memory that the object owns outside it, as
	// in ObjectSpace.memsize_of.
	Bytes Optional[int64]
	// ReferenceCount is the number of outgoing references, and References lists at most
	// [MaxListedReferences] of them.
	ReferenceCount Optional[int64]
	References     []Reference
	// RetentionPath is a shortest path from a GC root to the object, root first, or nil
	// if the object is garbage or the source does not search for paths.
	RetentionPath []string
	// IsGarbage is true if the object is known to be unreachable.
	IsGarbage bool
	// UnknownCause says why Bytes or ReferenceCount is unknown, as a lowercase phrase.
	UnknownCause string
}

// MaxListedReferences is the maximum length of [Object.References].
const MaxListedReferences = 256

// A Reference is an outgoing edge of an [Object].
type Reference struct {
	Address Address
	// Name is the expression that accesses the target, such as ".@entries" or "[3]", and
	// Class is the class of the target. Each is untrusted text, or "" if it is unknown.
	Name, Class string
}
