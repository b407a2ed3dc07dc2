package graph

import (
	"errors"
	"fmt"

	"gcview/engine/snapshot"
)

// Errors of a [Builder].
var (
	ErrDuplicateAddress = errors.New("the record repeats an earlier address")
	ErrTooLarge         = errors.New("the heap has more than a billion objects or two billion references")
	ErrLateRoots        = errors.New("a root group follows the first object")
)

// reservedEdgesPerObject exceeds the mean edge count per object of most heaps.
// Reserved memory is not resident until it is written.
const reservedEdgesPerObject = 4

// BuilderOptions configure a [Builder]. The zero value is valid.
type BuilderOptions struct {
	// ObjectCapacity is an upper estimate of the number of objects, used to preallocate
	// slices.
	ObjectCapacity int
	// KeepValues stores a prefix of each string. Otherwise only a hash is stored.
	KeepValues bool
	// HasUniqueAddresses skips the check for [ErrDuplicateAddress], which defers
	// building the address index (8 bytes per object) until [Builder.Finish].
	HasUniqueAddresses bool
}

// A Builder is a [Sink] that builds a [Graph]. Until [Builder.Finish], each edge
// holds a compressed address instead of an ID.
type Builder struct {
	g               *Graph
	keepValues      bool
	isIndexDeferred bool
	tables          *sharedTables
	compressor      addressCompressor
	index           addressIndex
	classes         []classRecord
	names           []objectName
}

type objectName struct {
	address CompressedAddress
	name    string
}

// NewBuilder returns an empty builder.
func NewBuilder(options BuilderOptions) *Builder {
	capacity := min(max(options.ObjectCapacity, 0), maxObjects)
	g := &Graph{
		Objects:       make([]Object, 1, 1+capacity),
		FirstEdge:     make([]uint32, 2, 2+capacity),
		Edges:         make([]ID, 0, reservedEdgesPerObject*capacity),
		Strings:       make([]String, 0, capacity),
		Labels:        NewLabelTable(),
		referrerIndex: new(reverseIndex),
	}
	if options.KeepValues {
		g.Previews = []byte{0}
	}
	tables := newSharedTables()
	return &Builder{g: g, keepValues: options.KeepValues, isIndexDeferred: options.HasUniqueAddresses, tables: tables, compressor: newAddressCompressor(tables)}
}

// Labels implements [Sink].
func (b *Builder) Labels() *LabelTable { return b.g.Labels }

// Len returns the number of objects flushed so far.
func (b *Builder) Len() int { return b.g.Len() }

// AddRoots implements [Sink].
func (b *Builder) AddRoots(name string, references []snapshot.Address, labels []Label) error {
	if b.Len() > 0 {
		return ErrLateRoots
	}
	group := RootGroup{Name: name, Objects: b.compressor.appendEdges(nil, references)}
	group.Labels = appendLabels(nil, 0, labels)
	b.g.Roots = append(b.g.Roots, group)
	return nil
}

// AddName records a constant or variable that refers to the object at address.
func (b *Builder) AddName(address snapshot.Address, name string) {
	b.names = append(b.names, objectName{b.compressor.compressAddress(address), name})
}

// AddFreeSlot records an empty slot, so that a page without objects is counted.
func (b *Builder) AddFreeSlot(address snapshot.Address, size int) {
	if compressed := b.compressor.compressAddress(address); compressed != invalidAddress {
		b.g.FreeSlots = append(b.g.FreeSlots, FreeSlot{compressed, size})
	}
}

func (b *Builder) buildDeferredIndex() {
	if b.isIndexDeferred {
		for id, o := range b.g.All() {
			b.index.add(o.Address, id)
		}
		b.isIndexDeferred = false
	}
}

// appendLabels appends labels to dst at offset, and fills any gap with [NoLabel].
// Without labels it returns dst unchanged, so unlabelled edges use no memory.
func appendLabels(dst []Label, offset int, labels []Label) []Label {
	if len(labels) == 0 {
		return dst
	}
	return append(padLabels(dst, offset), labels...)
}

func padLabels(labels []Label, length int) []Label {
	return append(labels, make([]Label, length-len(labels))...)
}

// reserveCapacity ensures capacity for n more elements. Growing with append would
// copy a large slice about five times in total, and would touch all of its unused
// capacity.
func reserveCapacity[T any](s []T, n int) []T {
	if len(s)+n <= cap(s) {
		return s
	}
	return append(make([]T, 0, max(4*len(s), len(s)+n)), s...)
}

// An Origin describes the producer of a graph's records.
type Origin struct {
	// PageSize is the alignment of a heap page in bytes.
	PageSize int
	// IsDumpAll is true for the output of ObjectSpace.dump_all, which omits some roots,
	// some references of internal objects, and the values of non-ASCII strings.
	IsDumpAll bool
}

// Finish resolves addresses to IDs and classes to names. The builder must not be
// used afterwards.
func (b *Builder) Finish(origin Origin) (*Graph, error) {
	if b.tables.overflowed.Load() {
		return nil, fmt.Errorf("the heap spans more than %d GiB", maxRegions*RegionSize>>30)
	}
	g := b.g
	g.Origin, g.Regions, g.Sites = origin, b.tables.regions.values, b.tables.sites.values
	g.descriptionTexts = b.tables.descriptions.values
	b.buildDeferredIndex()
	b.resolveEdges()
	b.resolveNames()
	if origin.IsDumpAll {
		inferFinalizerRoots(g)
	}
	linkRoots(g)
	g.nameVMTables()
	g.nameLabelledObjects()
	*b = Builder{} // A caller that keeps the builder must not retain the index.
	return g, nil
}
