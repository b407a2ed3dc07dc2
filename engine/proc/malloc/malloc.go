// Package malloc defines how the malloc implementation of another process is
// identified and measured, without stopping the process and without debug symbols.
// The subpackages glibc and jemalloc implement [Allocator].
package malloc

import (
	"context"
	"errors"

	"gcview/engine/proc"
)

// ErrUnknownLayout indicates that an allocator's structures match no supported
// layout, or that the allocator is loaded but unused.
var ErrUnknownLayout = errors.New("the allocator's structures match no supported layout")

// An Allocator reads the malloc implementation of one process.
type Allocator interface {
	// Measure walks the heaps. Memory not visited when ctx is done counts as Unwalked.
	// isExcluded reports the pages that the caller accounts for itself. If they are
	// malloc blocks, they are in the totals but not in the histogram.
	Measure(ctx context.Context, maps []proc.Mapping, isExcluded func(proc.Address) bool) (*Usage, error)
	// IsBlock reports whether the large range block was allocated by malloc, with or
	// without alignment.
	IsBlock(block proc.Range) bool
}

// Usage is the result of a walk.
type Usage struct {
	Totals
	// Details contains the values that only this allocator has.
	Details []Detail
	// Histogram counts the used blocks.
	Histogram Histogram
	// Ranges contains the address ranges that belong to the allocator, in any order.
	Ranges []proc.Range
}

// A Detail is a byte count with its key in the RSS breakdown.
type Detail struct {
	Key   string
	Bytes int64
}

// Totals contains the byte counts that every allocator has.
type Totals struct {
	// Used is the size of the allocated blocks, including those in thread caches. Free
	// is the size of the memory that the allocator keeps for reuse.
	Used, Free int64
	// UsedResident and FreeResident are the resident parts of Used and Free.
	UsedResident, FreeResident int64
	// Trimmable is the size that the allocator would return to the system on request,
	// excluding pages shared with a forked process.
	Trimmable int64
	// Unwalked is the resident memory that the other fields do not include.
	Unwalked int64
}

// Add adds other to t.
func (t *Totals) Add(other Totals) {
	t.Used += other.Used
	t.Free += other.Free
	t.UsedResident += other.UsedResident
	t.FreeResident += other.FreeResident
	t.Trimmable += other.Trimmable
	t.Unwalked += other.Unwalked
}
