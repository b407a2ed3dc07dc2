package heapwalk

import (
	"context"
	"errors"

	"gcview/engine/proc"
)

// maxCachedBytes limits the memory that is read for one object, and therefore the
// duration of the read: an Array of two million elements.
const maxCachedBytes = 16 << 20

var errReadLimit = errors.New("the object exceeds maxCachedBytes")

// A pageCache copies the memory pages of a process on first access. It is not safe
// for concurrent use.
type pageCache struct {
	proc.AddressSpace
	ctx context.Context
	// pages is keyed by start address. While it is nil, reads bypass the cache.
	pages map[proc.Address]proc.Struct
}

// start empties and enables the cache. Reads fail once ctx is canceled.
func (c *pageCache) start(ctx context.Context) { c.ctx, c.pages = ctx, map[proc.Address]proc.Struct{} }

// stop frees and disables the cache.
func (c *pageCache) stop() { c.ctx, c.pages = nil, nil }

// Read implements [proc.Memory].
func (c *pageCache) Read(buffer []byte, address proc.Address) error {
	if c.pages == nil {
		return c.AddressSpace.Read(buffer, address)
	}
	for len(buffer) > 0 {
		page, err := c.getPage(address.Floor(proc.MinPageSize))
		if err != nil {
			return err
		}
		n := copy(buffer, page[address%proc.MinPageSize:])
		buffer, address = buffer[n:], address.Add(n)
	}
	return nil
}

func (c *pageCache) getPage(start proc.Address) (proc.Struct, error) {
	if page, ok := c.pages[start]; ok {
		return page, nil
	}
	if len(c.pages) == maxCachedBytes/proc.MinPageSize {
		return nil, errReadLimit
	}
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	page, err := proc.ReadStruct(c.AddressSpace, start, proc.MinPageSize)
	if err == nil {
		c.pages[start] = page
	}
	return page, err
}
