package graph

import (
	"hash/maphash"
	"math"

	"gcview/engine/snapshot"
)

// A BuilderBatch is the [Batch] of a [Builder]. It compresses addresses and interns
// text, which is most of the work, so that flushing only copies.
type BuilderBatch struct {
	builder    *Builder
	keepValues bool
	addressCompressor
	batchContents

	kindCache, siteCache internCache
	typeDetails          map[string]typeDetail
	descriptions         map[string]uint32
	sites                map[*Site]uint32
	// lastSite is the key of lastSiteIndex in sites.
	lastSite      *Site
	lastSiteIndex uint32
}

// batchContents holds the buffered records. Its IDs are indexes into objects.
type batchContents struct {
	objects []Object
	// edgeEnds[i] is the end offset in edges of the references of objects[i].
	edgeEnds []uint32
	edges    []ID
	// labels is parallel to a prefix of edges that ends at an object boundary.
	labels             []Label
	strings            []String
	previews           []byte
	objectDescriptions []description
	classes            []classRecord
	hasKeyedHash       bool
	// The following fields count the elements that have been flushed.
	objectCount, stringCount, descriptionCount, classCount int
}

// A typeDetail is an interned [Record.Detail].
type typeDetail struct {
	index uint32
	// marksClass is true if an imemo of this type has a strong reference to its class.
	marksClass bool
}

// strongClassImemoTypes lists the imemo types whose class is a strong reference.
// For other types the class is a weak reference, or not an object.
var strongClassImemoTypes = map[string]bool{
	"ment": true, "iseq": true, "cref": true, "env": true, "svar": true, "constcache": true, "fields": true,
}

// valueSeed is shared by all graphs, so that their strings can be compared.
var valueSeed = maphash.MakeSeed()

// maxCachedSites limits the size of BuilderBatch.sites when records do not share
// [Site] pointers.
const maxCachedSites = 1 << 16

// NewBatch implements [Sink].
func (b *Builder) NewBatch() Batch { return b.NewBuilderBatch() }

// NewBuilderBatch is like [Builder.NewBatch], but returns the concrete type, which
// provides [BuilderBatch.FlushUntil].
func (b *Builder) NewBuilderBatch() *BuilderBatch {
	return &BuilderBatch{
		builder: b, keepValues: b.keepValues, addressCompressor: newAddressCompressor(b.tables),
		previews:    []byte{0},
		typeDetails: map[string]typeDetail{}, descriptions: map[string]uint32{}, sites: map[*Site]uint32{},
	}
}

// Add implements [Batch]. r.Address must satisfy [IsValidAddress].
func (b *BuilderBatch) Add(r *Record) { b.AddAtSite(r, b.internSitePointer(r.Site)) }

// AddAtSite is like [BuilderBatch.Add], but ignores r.Site. site is a result of
// [BuilderBatch.InternSite], or 0.
func (b *BuilderBatch) AddAtSite(r *Record, site uint32) {
	address, class, detail := b.compressAddress(r.Address), b.compressAddress(r.Class), b.internDetail(r.Detail)
	b.labels = appendLabels(b.labels, len(b.edges), r.Labels)
	b.edges = b.appendEdges(b.edges, r.References)
	if class != invalidAddress && (r.Type != snapshot.TImemo || detail.marksClass) && r.Type != snapshot.TZombie {
		if b.edges = append(b.edges, ID(class)); len(r.Labels) > 0 {
			b.labels = append(b.labels, NoLabel)
		}
	}

	switch r.Type {
	case snapshot.TString:
		b.addValue(r)
	case snapshot.TClass, snapshot.TModule, snapshot.TIclass:
		b.classes = append(b.classes, classRecord{
			name: r.Name, address: address, superclass: b.compressAddress(r.Superclass),
			isSingleton: r.IsSingleton, isIncludeClass: r.Type == snapshot.TIclass, index: len(b.objects),
		})
	case snapshot.TImemo, snapshot.TZombie:
		class = invalidAddress
	}
	if r.Description != "" {
		b.addDescription(r.Description)
	}

	key := newKindKey(r.Type, detail.index, class)
	b.objects = append(b.objects, Object{})
	// Copying a composite literal would stall on the stores of its narrow fields.
	o := &b.objects[len(b.objects)-1]
	o.Bytes, o.Address, o.Site, o.Generation, o.Length = r.Bytes, address, site, r.Generation, r.Length
	o.SlotSize, o.Type, o.Flags = r.SlotSize, r.Type, r.Flags
	o.Kind = b.kindCache.lookup(uint64(key), func() uint32 { return b.tables.kinds.intern(key) })
	b.edgeEnds = append(b.edgeEnds, uint32(len(b.edges)))
}

func (b *BuilderBatch) addValue(r *Record) {
	s := String{Hash: r.ValueHash, ID: ID(len(b.objects))}
	switch {
	case r.Value != nil:
		if s.Hash = maphash.Bytes(valueSeed, r.Value); b.keepValues {
			preview := r.Value[:min(len(r.Value), PreviewBytes)]
			s.Preview = uint32(len(b.previews))
			b.previews = append(append(b.previews, byte(len(preview))), preview...)
		}
	case r.ValueHash != 0:
		b.hasKeyedHash = true
	default:
		return
	}
	b.strings = append(b.strings, s)
}

func (b *BuilderBatch) addDescription(text string) {
	index, ok := b.descriptions[text]
	if !ok {
		index = b.tables.descriptions.intern(text)
		b.descriptions[text] = index
	}
	b.objectDescriptions = append(b.objectDescriptions, description{ID(len(b.objects)), index})
}

func (b *BuilderBatch) internDetail(name string) typeDetail {
	if name == "" {
		return typeDetail{}
	}
	detail, ok := b.typeDetails[name]
	if !ok {
		detail = typeDetail{b.tables.typeDetails.intern(name), strongClassImemoTypes[name]}
		b.typeDetails[name] = detail
	}
	return detail
}

// InternSite returns the index of site in [Graph.Sites].
func (b *BuilderBatch) InternSite(site Site) uint32 { return b.tables.sites.intern(site) }

// InternKeyedSite is like [BuilderBatch.InternSite] for the site that the non-zero key
// identifies. Among all batches, decode is called once for each key. Equal sites with
// different keys have different indexes.
func (b *BuilderBatch) InternKeyedSite(key uint64, decode func() Site) uint32 {
	return b.siteCache.lookup(key, func() uint32 {
		b.tables.keyedSitesMutex.Lock()
		defer b.tables.keyedSitesMutex.Unlock()
		index, ok := b.tables.keyedSites[key]
		if !ok {
			if site := decode(); site != (Site{}) {
				index = b.tables.sites.appendValue(site)
			}
			b.tables.keyedSites[key] = index
		}
		return index
	})
}

func (b *BuilderBatch) internSitePointer(site *Site) uint32 {
	if site == nil {
		return 0
	}
	if site != b.lastSite {
		index, ok := b.sites[site]
		if !ok {
			if len(b.sites) == maxCachedSites {
				clear(b.sites)
			}
			index = b.InternSite(*site)
			b.sites[site] = index
		}
		b.lastSite, b.lastSiteIndex = site, index
	}
	return b.lastSiteIndex
}

// Len returns the number of records added since the last [BuilderBatch.Reset].
func (b *BuilderBatch) Len() int { return len(b.objects) }

// Flush implements [Batch].
func (b *BuilderBatch) Flush() error {
	defer b.Reset()
	_, err := b.FlushUntil(b.Len())
	return err
}

// FlushUntil moves the records before index end to the builder, and returns end. If
// the builder rejects a record, it returns that record's index, and a later call
// continues after it.
func (b *BuilderBatch) FlushUntil(end int) (index int, err error) {
	start := b.objectCount
	index, err = b.indexObjects(start, end)
	// firstID is the ID that corresponds to index 0 of the batch, modulo 2³².
	firstID := ID(len(b.builder.g.Objects) - start)
	b.flushObjects(start, index)
	if b.objectCount = index; err != nil {
		b.objectCount++
	}
	b.flushStrings(start, index, firstID)
	for ; b.descriptionCount < len(b.objectDescriptions) && int(b.objectDescriptions[b.descriptionCount].id) < index; b.descriptionCount++ {
		if d := b.objectDescriptions[b.descriptionCount]; int(d.id) >= start {
			b.builder.g.descriptions = append(b.builder.g.descriptions, description{firstID + d.id, d.textIndex})
		}
	}
	for ; b.classCount < len(b.classes) && b.classes[b.classCount].index < index; b.classCount++ {
		if class := b.classes[b.classCount]; class.index >= start {
			b.builder.classes = append(b.builder.classes, class)
		}
	}
	return index, err
}

// getEdgeOffset returns the offset in b.edges of the references of b.objects[index].
func (b *BuilderBatch) getEdgeOffset(index int) int {
	if index == 0 {
		return 0
	}
	return int(b.edgeEnds[index-1])
}

// indexObjects adds b.objects[start:end] to the builder's address index. It returns the
// index of the first object that is rejected, or end.
func (b *BuilderBatch) indexObjects(start, end int) (index int, err error) {
	builder := b.builder
	firstID, edgeLimit := len(builder.g.Objects)-start, int64(math.MaxInt32-len(builder.g.Edges))+int64(b.getEdgeOffset(start))
	for index := start; index < end; index++ {
		switch {
		case firstID+index >= maxObjects || int64(b.edgeEnds[index]) > edgeLimit:
			return index, ErrTooLarge
		case !builder.isIndexDeferred && !builder.index.add(b.objects[index].Address, ID(firstID+index)):
			return index, ErrDuplicateAddress
		}
	}
	return end, nil
}

// flushObjects appends b.objects[start:end], with their edges and labels, to the graph.
func (b *BuilderBatch) flushObjects(start, end int) {
	g, firstEdge, endEdge := b.builder.g, b.getEdgeOffset(start), b.getEdgeOffset(end)
	g.Objects = append(reserveCapacity(g.Objects, end-start), b.objects[start:end]...)
	g.FirstEdge, g.Edges = reserveCapacity(g.FirstEdge, end-start), reserveCapacity(g.Edges, endEdge-firstEdge)
	offsets, shift := g.FirstEdge, uint32(len(g.Edges)-firstEdge)
	for _, edgeEnd := range b.edgeEnds[start:end] {
		offsets = append(offsets, edgeEnd+shift)
	}
	if labelEnd := min(endEdge, len(b.labels)); firstEdge < labelEnd {
		g.EdgeLabels = appendLabels(reserveCapacity(g.EdgeLabels, cap(g.Edges)-len(g.EdgeLabels)), len(g.Edges), b.labels[firstEdge:labelEnd])
	}
	g.FirstEdge, g.Edges = offsets, append(g.Edges, b.edges[firstEdge:endEdge]...)
}

// flushStrings appends the values of b.objects[start:end] to the graph.
func (b *BuilderBatch) flushStrings(start, end int, firstID ID) {
	g := b.builder.g
	g.Strings, g.hasKeyedHashes = reserveCapacity(g.Strings, len(b.strings)-b.stringCount), g.hasKeyedHashes || b.hasKeyedHash
	for ; b.stringCount < len(b.strings) && int(b.strings[b.stringCount].ID) < end; b.stringCount++ {
		s := &b.strings[b.stringCount]
		if int(s.ID) < start { // The builder rejected the object.
			continue
		}
		stored := String{Hash: s.Hash, ID: firstID + s.ID}
		if s.Preview != 0 && len(g.Previews) < math.MaxInt32 {
			stored.Preview = uint32(len(g.Previews))
			preview := b.previews[s.Preview:]
			g.Previews = append(g.Previews, preview[:1+preview[0]]...)
		}
		g.Strings = append(g.Strings, stored)
	}
}

// Reset discards the buffered records, and keeps their memory.
func (b *BuilderBatch) Reset() {
	b.batchContents = batchContents{
		objects: b.objects[:0], edgeEnds: b.edgeEnds[:0], edges: b.edges[:0], labels: b.labels[:0],
		strings: b.strings[:0], previews: b.previews[:1], objectDescriptions: b.objectDescriptions[:0], classes: b.classes[:0],
	}
}
