// Package graph represents a Ruby heap as a read-only object graph, and computes
// its totals, retainers and growth.
//
// Objects are numbered densely, so that every analysis runs on flat slices without
// pointers. No traversal is recursive, because a chain can be as long as the heap
// is large. Object 0 is a synthetic root above CRuby's root groups.
package graph

import (
	"cmp"
	"iter"
	"slices"
	"strconv"

	"gcview/engine/snapshot"
)

// An ID is the index of an object in one [Graph].
type ID uint32

// Root is the synthetic node that references every GC root. It is not an object and
// has no size.
const Root ID = 0

// A Graph is a heap at one point in time. Its builder sets every field, and it is
// immutable afterwards.
type Graph struct {
	// Objects is indexed by ID.
	Objects []Object
	// Edges[FirstEdge[id]:FirstEdge[id+1]] are the references of id.
	Edges     []ID
	FirstEdge []uint32
	// EdgeLabels is parallel to Edges, or nil if no reference has a name. Labels holds
	// the text of each label.
	EdgeLabels []Label
	Labels     *LabelTable
	// MissingReferenceCount counts the dropped references to pages without objects.
	MissingReferenceCount int64
	// Roots are the references of [Root], by group.
	Roots []RootGroup
	// Partial is true if the dump has no roots. Unreferenced objects are then used as
	// roots.
	Partial bool

	// Kinds is indexed by [Object.Kind] and Sites by [Object.Site]. Site 0 represents
	// every object whose allocation was not traced.
	Kinds []Kind
	Sites []Site
	// Regions holds the base address of each region that a [CompressedAddress] can
	// refer to.
	Regions []snapshot.Address
	// FreeSlots holds one free slot for each region with a known free slot.
	FreeSlots []FreeSlot
	Origin

	// Pins is nil unless the heap was read from a process or a core file.
	Pins *Pins[ID]

	// Modules holds the name of each named class and module.
	Modules map[ID]string
	// Names holds the constants and variables known to refer to an object.
	Names map[ID]string
	// VMTables holds the names of the VM's own tables.
	VMTables map[ID]string
	// Strings lists the strings whose value is known, by ascending ID.
	Strings []String
	// Previews holds a length-prefixed prefix of each value in Strings. It is nil
	// unless [BuilderOptions.KeepValues] was set.
	Previews []byte
	// TracerBytes is the size of the allocation tracer's table. It is measurement
	// overhead, and is excluded from every object's Bytes.
	TracerBytes int64

	// descriptions is sorted by ID.
	descriptions     []description
	descriptionTexts []string
	// hasKeyedHashes is true if Strings holds [Record.ValueHash] values.
	hasKeyedHashes bool
	// isSingletonClass is populated only if EdgeLabels is not nil.
	isSingletonClass map[ID]bool
	referrerIndex    *reverseIndex
}

// A description is the [Record.Description] of one object.
type description struct {
	id        ID
	textIndex uint32
}

// An Object is one occupied slot.
type Object struct {
	// Bytes is ObjectSpace.memsize_of: the slot plus the external memory that it owns.
	Bytes   int64
	Address CompressedAddress
	Kind    uint32
	Site    uint32
	// Generation is GC.count at allocation, if the object has a Site.
	Generation uint32
	// Length is the entry count of an array or hash, or the byte length of a string.
	Length   uint32
	SlotSize uint16
	Type     snapshot.Type
	Flags    Flags
}

// Flags holds an object's age in its two low bits, and its flags above them.
type Flags uint8

// Masks and bits of Flags.
const (
	AgeMask     Flags = 3
	WBProtected Flags = 1 << (iota + 1)
	Uncollectible
	Frozen
	// TooComplex marks an object that stores its instance variables in a hash
	// table because its class has too many shape variations.
	TooComplex
	// SharesBuffer marks a String or Array that points into the buffer of the
	// shared root that it references.
	SharesBuffer
)

// A CompressedAddress is a 32-bit address: an index into [Graph.Regions], followed
// by an offset in 8-byte words within that region.
type CompressedAddress uint32

// A region has the size of the smallest heap page, so no region spans two pages.
const (
	RegionSize = snapshot.SmallPageSize
	// WordBits is the number of low bits of a CompressedAddress that hold the word
	// offset.
	WordBits = 11
)

// RegionIndex returns the index of the region that contains p.
func (p CompressedAddress) RegionIndex() uint32 { return uint32(p >> WordBits) }

// WordOffset returns the offset of p within its region, in words.
func (p CompressedAddress) WordOffset() uint32 { return uint32(p) & (1<<WordBits - 1) }

// A FreeSlot is a slot that holds no object.
type FreeSlot struct {
	Address CompressedAddress
	Size    int
}

// A RootGroup is one group of GC roots, with its name in CRuby.
type RootGroup struct {
	Name    string
	Objects []ID
	// Labels is parallel to Objects, or nil.
	Labels []Label
}

// MachineRoots is the name of the roots found by scanning the machine stack. They
// depend more on the timing of the dump than on the program.
const MachineRoots = "machine_context"

// sortRoots returns the root groups by priority: global variables first, and
// [MachineRoots] last.
func (g *Graph) sortRoots() []RootGroup {
	priorities := map[string]int{globalRoots: -1, MachineRoots: 1}
	return slices.SortedStableFunc(slices.Values(g.Roots), func(a, b RootGroup) int { return cmp.Compare(priorities[a.Name], priorities[b.Name]) })
}

// A Kind describes the objects of one type and class.
type Kind struct {
	Type snapshot.Type
	// Class is the name of the class, with singleton classes skipped. Internal objects
	// are described in parentheses: "(iseq)", "(hidden Array)".
	Class string
	// Detail is the struct of a DATA object, or the imemo_type of an IMEMO.
	Detail string
}

// A Site is the source line that allocated an object.
type Site struct {
	File   string
	Line   int64
	Method string
}

func (s Site) String() string {
	if s == (Site{}) {
		return "(untraced)"
	}
	return s.File + ":" + strconv.FormatInt(s.Line, 10)
}

// A String is the value of a string object.
type String struct {
	Hash uint64
	ID   ID
	// Preview is the value's offset in [Graph.Previews], or 0 if no preview is stored.
	Preview uint32
}

// PreviewBytes is the maximum stored length of a string's value.
const PreviewBytes = 80

// Len returns the number of objects.
func (g *Graph) Len() int { return len(g.Objects) - 1 }

// NewBitmap returns a bitmap with a clear bit for each ID.
func (g *Graph) NewBitmap() snapshot.Bitmap { return make(snapshot.Bitmap, len(g.Objects)/64+1) }

// HasAllocationSites reports whether any object has a site.
func (g *Graph) HasAllocationSites() bool { return len(g.Sites) > 1 }

// All yields every object.
func (g *Graph) All() iter.Seq2[ID, *Object] {
	return func(yield func(ID, *Object) bool) {
		for id := 1; id < len(g.Objects); id++ {
			if !yield(ID(id), &g.Objects[id]) {
				return
			}
		}
	}
}

// References returns the objects that id references, with its class last. The same
// object may occur more than once.
func (g *Graph) References(id ID) []ID { return g.Edges[g.FirstEdge[id]:g.FirstEdge[id+1]] }

// GetLabel returns the label of the reference at index in [Graph.References] of id.
func (g *Graph) GetLabel(id ID, index int) Label {
	if g.EdgeLabels == nil {
		return NoLabel
	}
	return g.EdgeLabels[int(g.FirstEdge[id])+index]
}

// GetDescription returns the source location of a Proc, the name of a Thread, or "".
func (g *Graph) GetDescription(id ID) string {
	i, ok := slices.BinarySearchFunc(g.descriptions, id, func(d description, id ID) int { return cmp.Compare(d.id, id) })
	if !ok {
		return ""
	}
	return g.descriptionTexts[g.descriptions[i].textIndex]
}

// Address returns the address of object id in the dumped process.
func (g *Graph) Address(id ID) snapshot.Address { return g.DecompressAddress(g.Objects[id].Address) }

// DecompressAddress returns the full address that p encodes.
func (g *Graph) DecompressAddress(p CompressedAddress) snapshot.Address {
	return g.Regions[p.RegionIndex()] + snapshot.Address(p.WordOffset())*8
}

// FindByAddress returns the object at an address.
func (g *Graph) FindByAddress(a snapshot.Address) (ID, bool) {
	region := slices.Index(g.Regions, a&^(RegionSize-1))
	if region < 0 || a%8 != 0 {
		return Root, false
	}
	compressed := CompressedAddress(region)<<WordBits | CompressedAddress(a%RegionSize/8)
	for id, o := range g.All() {
		if o.Address == compressed {
			return id, true
		}
	}
	return Root, false
}

// Class returns the name of an object's class.
func (g *Graph) Class(id ID) string { return g.Kinds[g.Objects[id].Kind].Class }

// FormatSite returns the line that allocated an object, or "" if that was not traced.
func (g *Graph) FormatSite(id ID) string {
	if site := g.Objects[id].Site; site != 0 {
		return g.Sites[site].String()
	}
	return ""
}

// FormatLabel returns the most specific label for an object: "Audit::TRAIL", "User"
// for that class, or "#<User>" for an instance of it.
func (g *Graph) FormatLabel(id ID) string {
	if name := g.lookupName(id); name != "" {
		return name
	}
	return g.formatInstance(id)
}

// formatInstance formats the class of id and its description, if any: "#<Proc
// app.rb:12>".
func (g *Graph) formatInstance(id ID) string {
	class := g.Class(id)
	if description := g.GetDescription(id); description != "" {
		return "#<" + class + " " + description + ">"
	}
	if class[0] == '(' {
		return class
	}
	return "#<" + class + ">"
}

func (g *Graph) lookupName(id ID) string { return cmp.Or(g.Modules[id], g.Names[id], g.VMTables[id]) }

// LookupValue returns the first [PreviewBytes] of the string id. It returns false
// if values were not requested, or if the dump contains no value for id.
func (g *Graph) LookupValue(id ID) (string, bool) {
	i, ok := slices.BinarySearchFunc(g.Strings, id, func(s String, id ID) int { return cmp.Compare(s.ID, id) })
	if !ok || g.Strings[i].Preview == 0 {
		return "", false
	}
	preview := g.Previews[g.Strings[i].Preview:]
	return string(preview[1 : 1+preview[0]]), true
}

func (o *Object) isCollection() bool { return o.Type == snapshot.TArray || o.Type == snapshot.THash }

func (o *Object) isModule() bool { return o.Type == snapshot.TClass || o.Type == snapshot.TModule }
