package proc

import (
	"cmp"
	"sort"
	"sync"
)

// A Segment is a contiguous part of a [Copy].
type Segment struct {
	Start Address
	Data  []byte
}

// A ThreadState is the state of a thread at the time of a [Copy].
type ThreadState struct {
	StackPointer Address
	// Registers contains the general-purpose registers, or is nil if they are unknown.
	Registers []uint64
}

// A Copy is an immutable snapshot of a process's address space. It is safe for
// concurrent use once its exported fields are set.
type Copy struct {
	// Mappings and Segments are in ascending order of address, without overlaps.
	Mappings []Mapping
	Segments []Segment
	// Files supplies the pages of file mappings that are in no segment: code and
	// constants. Anonymous pages that are in no segment were never accessed, and read
	// as zeros.
	Files   Memory
	Threads []ThreadState
	// PageSize is the result of GetPageSize. 0 means HostPageSize.
	PageSize int
	// IsApproximate is true if the process ran during the copy.
	IsApproximate bool

	// filePages caches the pages read from Files. Keys have type Address and values
	// type Struct.
	filePages sync.Map
}

var zeroPage [MinPageSize]byte

// ListMappings implements [AddressSpace].
func (c *Copy) ListMappings() ([]Mapping, error) { return c.Mappings, nil }

// GetPageSize implements [AddressSpace].
func (c *Copy) GetPageSize() int { return cmp.Or(c.PageSize, HostPageSize) }

// Size returns the total size of the segments in bytes.
func (c *Copy) Size() (size int64) {
	for _, segment := range c.Segments {
		size += int64(len(segment.Data))
	}
	return size
}

// Read implements [Memory].
func (c *Copy) Read(buffer []byte, address Address) error {
	for len(buffer) > 0 {
		data, err := c.viewFrom(address)
		if err != nil {
			return err
		}
		n := copy(buffer, data)
		buffer, address = buffer[n:], address.Add(n)
	}
	return nil
}

// View returns size bytes at address, which the caller must not modify. It
// allocates only if they are not contiguous in the copy.
func (c *Copy) View(address Address, size int) (Struct, error) {
	if data, err := c.viewFrom(address); err == nil && len(data) >= size {
		return data[:size:size], nil
	}
	return ReadStruct(c, address, size)
}

// viewFrom returns the bytes from address to the end of its segment or page.
func (c *Copy) viewFrom(address Address) ([]byte, error) {
	if i := sort.Search(len(c.Segments), func(i int) bool { return c.Segments[i].Start > address }); i > 0 {
		if segment := &c.Segments[i-1]; address-segment.Start < Address(len(segment.Data)) {
			return segment.Data[address-segment.Start:], nil
		}
	}
	i := sort.Search(len(c.Mappings), func(i int) bool { return c.Mappings[i].End > address })
	if i == len(c.Mappings) || !c.Mappings[i].Contains(address) || c.Mappings[i].Perms[0] != 'r' {
		return nil, &FaultError{Addr: address, Size: 1}
	}
	if c.Mappings[i].Inode == 0 {
		return zeroPage[address%MinPageSize:], nil
	}
	start := address.Floor(MinPageSize)
	cached, _ := c.filePages.Load(start)
	page, ok := cached.(Struct)
	if !ok {
		var err error
		if page, err = ReadStruct(c.Files, start, MinPageSize); err != nil {
			return nil, err
		}
		c.filePages.Store(start, page)
	}
	return page[address-start:], nil
}
