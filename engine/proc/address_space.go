package proc

// An AddressSpace is the memory of a process with its mappings: a live
// [Process], or a [Copy] of one that was captured or loaded from a core file.
type AddressSpace interface {
	Memory
	// ListMappings returns the mappings in ascending order of address.
	ListMappings() ([]Mapping, error)
	// GetPageSize returns the page size in bytes of the kernel that ran the process.
	GetPageSize() int
}

// GetPageSize implements [AddressSpace].
func (*Process) GetPageSize() int { return HostPageSize }

// ListMappings implements [AddressSpace].
func (p *Process) ListMappings() ([]Mapping, error) { return ReadMaps(p.PID) }

// View returns size bytes at address. For a [Copy] the result aliases the copy's
// storage, so the caller must not modify it.
func View(memory Memory, address Address, size int) (Struct, error) {
	if viewer, ok := memory.(interface {
		View(Address, int) (Struct, error)
	}); ok {
		return viewer.View(address, size)
	}
	return ReadStruct(memory, address, size)
}
