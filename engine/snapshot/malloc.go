package snapshot

// The values of [Source.Allocator] for the allocators that gcview can read.
const (
	AllocatorGlibc    = "glibc"
	AllocatorJemalloc = "jemalloc"
)

// RSSCategories lists the keys of [Snapshot.Memory] that partition "rss". A key is
// absent if the allocator cannot be read or has no such category.
var RSSCategories = []string{
	"ruby_live", "ruby_free", "malloc_used_resident", "malloc_free_resident", "malloc_metadata", "malloc_unwalked",
	"files", "stacks", "other",
}

// MaxSizeClasses is the maximum length of [Snapshot.MallocSizeClasses].
const MaxSizeClasses = 256

// A SizeClass counts the used malloc blocks whose size in bytes is in
// [MinSize, MaxSize]. A block's size includes the allocator's header and rounding.
type SizeClass struct {
	MinSize, MaxSize int64
	Count, Bytes     int64
}
