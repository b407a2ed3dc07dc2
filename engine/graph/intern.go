package graph

import (
	"slices"
	"sync"
	"sync/atomic"

	"gcview/engine/snapshot"
)

// An internTable assigns indexes to distinct values for all batches. Each batch
// has its own cache, so the lock is acquired once per value rather than once per
// record.
type internTable[T comparable] struct {
	mu     sync.Mutex
	index  map[T]uint32
	values []T
}

// newInternTable returns a table in which the zero value has index 0.
func newInternTable[T comparable]() *internTable[T] {
	var zero T
	return &internTable[T]{index: map[T]uint32{zero: 0}, values: []T{zero}}
}

func (t *internTable[T]) intern(value T) uint32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, ok := t.index[value]
	if !ok {
		n = uint32(len(t.values))
		t.index[value], t.values = n, append(t.values, value)
	}
	return n
}

// appendValue adds a value that the caller deduplicates by another key.
func (t *internTable[T]) appendValue(value T) uint32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.values = append(t.values, value)
	return uint32(len(t.values) - 1)
}

// An internCache maps non-zero 64-bit keys to table indexes. It is direct-mapped,
// which is several times faster than a map.
type internCache [1 << cacheBits]struct {
	key   uint64
	index uint32
}

const cacheBits = 13

// lookup returns the index of key, and calls find on a cache miss.
func (c *internCache) lookup(key uint64, find func() uint32) uint32 {
	const goldenRatio = 0x9e3779b97f4a7c15
	entry := &c[key*goldenRatio>>(64-cacheBits)]
	if entry.key != key {
		entry.key, entry.index = key, find()
	}
	return entry.index
}

// sharedTables holds the intern tables shared by the batches of one builder.
type sharedTables struct {
	regions *internTable[snapshot.Address]
	sites   *internTable[Site]
	kinds   *internTable[kindKey]
	// keyedSites maps the keys of [BuilderBatch.InternKeyedSite] to indexes of sites.
	keyedSites      map[uint64]uint32
	keyedSitesMutex sync.Mutex
	// typeDetails holds the values of "imemo_type" and "struct".
	typeDetails  *internTable[string]
	descriptions *internTable[string]
	// overflowed is true if the heap has more regions than a compressed address can
	// encode.
	overflowed atomic.Bool
}

// A kindKey is a [Kind] whose class is not resolved yet.
type kindKey uint64

func newKindKey(t snapshot.Type, detail uint32, class CompressedAddress) kindKey {
	return kindKey(class)<<32 | kindKey(detail*snapshot.NumTypes+uint32(t))
}

func (k kindKey) unpack() (t snapshot.Type, detail uint32, class CompressedAddress) {
	return snapshot.Type(uint32(k) % snapshot.NumTypes), uint32(k) / snapshot.NumTypes, CompressedAddress(k >> 32)
}

func newSharedTables() *sharedTables {
	return &sharedTables{
		regions: newInternTable[snapshot.Address](), sites: newInternTable[Site](), keyedSites: map[uint64]uint32{},
		kinds: newInternTable[kindKey](), typeDetails: newInternTable[string](), descriptions: newInternTable[string](),
	}
}

const (
	maxRegions = 1 << (32 - WordBits)
	// invalidAddress is the compressed form of any value that cannot be an object's
	// address.
	invalidAddress CompressedAddress = 0
)

// An addressCompressor converts addresses to [CompressedAddress] values.
type addressCompressor struct {
	tables *sharedTables
	// cache is direct-mapped. Its length is a power of two and grows with the heap,
	// whose regions are mostly contiguous and therefore rarely collide.
	cache []cachedRegion
}

type cachedRegion struct {
	region snapshot.Address
	base   CompressedAddress
}

// maxCachedRegions is the region count of a 16 GiB heap.
const maxCachedRegions = 1 << 20

func newAddressCompressor(shared *sharedTables) addressCompressor {
	return addressCompressor{shared, make([]cachedRegion, 1<<10)}
}

func (p *addressCompressor) compressAddress(a snapshot.Address) CompressedAddress {
	if compressed, ok := p.lookupAddress(a); ok {
		return compressed
	}
	return p.addRegion(a)
}

// lookupAddress returns false if the region of a is not cached, or if a is unaligned.
func (p *addressCompressor) lookupAddress(a snapshot.Address) (CompressedAddress, bool) {
	entry := &p.cache[uint64(a)/RegionSize&uint64(len(p.cache)-1)]
	return entry.base | CompressedAddress(a%RegionSize/8), entry.region == a&^(RegionSize-8)
}

// addRegion caches the region of a, and returns the compressed form of a.
func (p *addressCompressor) addRegion(a snapshot.Address) CompressedAddress {
	if a%8 != 0 {
		return invalidAddress
	}
	region := a &^ (RegionSize - 1)
	n := p.tables.regions.intern(region)
	if n >= maxRegions {
		p.tables.overflowed.Store(true)
		return invalidAddress
	}
	if size := len(p.cache); int(n) > size/4 && size < maxCachedRegions {
		p.cache = make([]cachedRegion, 4*size)
	}
	p.cache[uint64(a)/RegionSize&uint64(len(p.cache)-1)] = cachedRegion{region, CompressedAddress(n) << WordBits}
	compressed, _ := p.lookupAddress(a)
	return compressed
}

// appendEdges appends the compressed form of each address to edges.
func (p *addressCompressor) appendEdges(edges []ID, addresses []snapshot.Address) []ID {
	edges = slices.Grow(edges, len(addresses))
	for _, address := range addresses {
		compressed, ok := p.lookupAddress(address) // Unlike compressAddress, it is inlined.
		if !ok {
			compressed = p.addRegion(address)
		}
		edges = append(edges, ID(compressed))
	}
	return edges
}
