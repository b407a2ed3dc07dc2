package live

import (
	"context"
	"sync"

	"gcview/engine/proc"
	"gcview/engine/proc/malloc"
	"gcview/engine/proc/malloc/glibc"
	"gcview/engine/proc/malloc/jemalloc"
	"gcview/engine/snapshot"
)

// An allocatorCache contains the latest results of [Ruby.findAllocator].
type allocatorCache struct {
	mu     sync.Mutex
	name   string
	reader malloc.Allocator
}

// getAllocator is like findAllocator, but caches a readable allocator. A failure is not
// cached, because an arena that changes during the search can cause one.
func (r *Ruby) getAllocator() (name string, allocator malloc.Allocator) {
	cache := &r.allocator
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.reader == nil {
		cache.name, cache.reader = r.findAllocator()
	}
	return cache.name, cache.reader
}

// findAllocator identifies the malloc implementation that allocated objspace. name is
// "" if it is unknown, and allocator is nil if it cannot be read.
func (r *Ruby) findAllocator() (name string, allocator malloc.Allocator) {
	maps, _ := r.ListMappings() // A process that has exited has no mappings.
	libraries := malloc.FindLibraries(r.Process, maps, r.Image)
	for _, library := range libraries {
		// An executable that is linked statically with jemalloc need not export its symbols.
		if library.Allocator == malloc.Jemalloc || library.Allocator == "" {
			if allocator, err := jemalloc.Open(r.Process, library.Image, r.Objspace); err == nil {
				return snapshot.AllocatorJemalloc, allocator
			}
		}
		if library.Allocator == malloc.Glibc {
			if allocator, err := glibc.Open(r.Process, maps, library.Image, r.Objspace); err == nil {
				return snapshot.AllocatorGlibc, allocator
			}
		}
	}
	if len(libraries) == 0 {
		return "", nil
	}
	return libraries[0].GetName(), nil
}

// measureMalloc walks the heaps of allocator. The error is [malloc.ErrUnknownLayout] if
// allocator is nil or cannot be read.
func measureMalloc(ctx context.Context, allocator malloc.Allocator, maps []proc.Mapping, rubyPages *rubyPageSet) (*malloc.Usage, error) {
	if allocator == nil {
		return nil, malloc.ErrUnknownLayout
	}
	ctx, cancel := proc.WithCPUTimeout(ctx, mallocWalkTimeout)
	defer cancel()
	return allocator.Measure(ctx, maps, rubyPages.contains)
}

// listMallocValues returns the malloc_* keys of the RSS breakdown.
func listMallocValues(usage *malloc.Usage) snapshot.Values {
	values := snapshot.Values{
		{Name: "malloc_used", Count: usage.Used},
		{Name: "malloc_used_resident", Count: usage.UsedResident},
		{Name: "malloc_free", Count: usage.Free},
		{Name: "malloc_free_resident", Count: usage.FreeResident},
		{Name: "malloc_trim", Count: usage.Trimmable},
		{Name: "malloc_unwalked", Count: usage.Unwalked},
	}
	for _, detail := range usage.Details {
		values = append(values, snapshot.Value{Name: detail.Key, Count: detail.Bytes})
	}
	return values
}

// listSizeClasses returns the non-empty classes of histogram.
func listSizeClasses(histogram *malloc.Histogram) (classes []snapshot.SizeClass) {
	minSize := int64(1)
	for index, class := range histogram {
		maxSize := malloc.GetClassSize(index)
		if class.Count > 0 {
			classes = append(classes, snapshot.SizeClass{MinSize: minSize, MaxSize: maxSize, Count: class.Count, Bytes: class.Bytes})
		}
		minSize = maxSize + 1
	}
	return classes
}

// subtractRubyPages removes pageBytes from usage, for a Ruby whose heap pages are
// malloc blocks. Pages that the walk did not reach are in usage.Unwalked.
func subtractRubyPages(usage *malloc.Usage, pageBytes int64) {
	walkedBytes := min(pageBytes, usage.UsedResident)
	usage.Used, usage.UsedResident = max(0, usage.Used-walkedBytes), usage.UsedResident-walkedBytes
	usage.Unwalked = max(0, usage.Unwalked-(pageBytes-walkedBytes))
}
