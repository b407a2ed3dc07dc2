package proc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
)

// MinPageSize is the smallest size in bytes of a page of virtual memory. Every kernel's page
// size is a multiple of it, so such a block is either readable or not.
const MinPageSize = 4096

// HostPageSize is the size in bytes of a page of this machine's kernel: on arm64 4, 16 or
// 64 KiB. A core file has its own, in [AddressSpace.GetPageSize].
var HostPageSize = os.Getpagesize()

// An Address is a virtual address in another process.
type Address uint64

func (a Address) String() string { return fmt.Sprintf("%#x", uint64(a)) }

// Add returns a plus n bytes.
func (a Address) Add(n int) Address { return a + Address(n) }

// Floor rounds a down to a multiple of align, a power of two.
func (a Address) Floor(align int) Address { return a &^ Address(align-1) }

// Ceil rounds a up to a multiple of align, a power of two.
func (a Address) Ceil(align int) Address { return a.Add(align - 1).Floor(align) }

// A Range is the half-open address interval [Start, End).
type Range struct{ Start, End Address }

// Contains reports whether a is in the range.
func (r Range) Contains(a Address) bool { return r.Start <= a && a < r.End }

// Size returns the length of the range in bytes.
func (r Range) Size() int { return int(r.End - r.Start) }

// Memory is an address space.
type Memory interface {
	// Read fills all of buf from address a, or returns an error.
	Read(buf []byte, a Address) error
}

// A FaultError reports a read of unmapped memory.
type FaultError struct {
	Addr Address
	Size int
}

func (e *FaultError) Error() string { return fmt.Sprintf("cannot read %d bytes at %v", e.Size, e.Addr) }

// A Struct is a copy of a C struct or array. Its methods take the offset of a
// field in bytes.
type Struct []byte

// Uint16 returns a 2-byte field.
func (s Struct) Uint16(offset int) uint16 { return binary.LittleEndian.Uint16(s[offset:]) }

// Uint32 returns a 4-byte field.
func (s Struct) Uint32(offset int) uint32 { return binary.LittleEndian.Uint32(s[offset:]) }

// Uint64 returns an 8-byte field.
func (s Struct) Uint64(offset int) uint64 { return binary.LittleEndian.Uint64(s[offset:]) }

// Int64 returns an 8-byte size or count field.
func (s Struct) Int64(offset int) int64 { return int64(s.Uint64(offset)) }

// Pointer returns a pointer field.
func (s Struct) Pointer(offset int) Address { return Address(s.Uint64(offset)) }

// ReadStruct copies size bytes from a. On error the contents are undefined, but the
// result still has length size.
func ReadStruct(m Memory, a Address, size int) (Struct, error) {
	s := make(Struct, size)
	return s, m.Read(s, a)
}

// ReadPointer returns the address stored at a.
func ReadPointer(m Memory, a Address) (Address, error) {
	s, err := ReadStruct(m, a, 8)
	return s.Pointer(0), err
}

// ReadString returns the C string at a, truncated to limit bytes.
func ReadString(m Memory, a Address, limit int) (string, error) {
	var text []byte
	for len(text) < limit {
		// The page after the end of the string may be unmapped.
		chunk, err := ReadStruct(m, a, min(limit-len(text), MinPageSize-int(a%MinPageSize)))
		if err != nil {
			return "", err
		}
		before, _, ended := bytes.Cut(chunk, []byte{0})
		text = append(text, before...)
		if ended {
			break
		}
		a = a.Add(len(chunk))
	}
	return string(text), nil
}
