package snapshot

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// A ClassID is an index into [ClassTable.Names]. Several IDs may have the same name.
type ClassID uint16

const (
	// NoClass is the ID of a free slot, and of garbage that has not been swept yet.
	NoClass ClassID = iota
	// UnknownClass is the ID of an object whose class is unreadable or beyond MaxClassID.
	UnknownClass
	// MaxClassID is the largest ID.
	MaxClassID = math.MaxUint16
)

// PageClasses contains the classes of the objects on a page when it was last read.
// The slices are nil if they are unknown.
type PageClasses struct {
	// Samples contains one pseudo-random element of each quarter of BySlot. A map of a large
	// heap uses it, because BySlot would cost a cache miss and a TLB miss per pixel.
	Samples [4]ClassID
	BySlot  []ClassID
	// Distinct lists each value of BySlot once, except NoClass.
	Distinct []ClassID
}

// A ClassRow counts the objects of one class or type. Unswept garbage is excluded.
type ClassRow struct {
	// Name is untrusted text.
	Name string
	// SlotBytes excludes the memory that the objects own outside their slots.
	Count, SlotBytes int64
	// RememberedCount includes the uncollectible WB-unprotected objects.
	RememberedCount, UnprotectedCount int64
	// PromotedCount is sampled, and cumulative since [ClassTable.PromotionStartGC].
	PromotedCount int64
	// Change is Count minus the survivors of [ClassTable.BaselineGC].
	Change Optional[int64]
}

// Add adds the counts of other to r.
func (r *ClassRow) Add(other *ClassRow) {
	r.Count += other.Count
	r.SlotBytes += other.SlotBytes
	r.RememberedCount += other.RememberedCount
	r.UnprotectedCount += other.UnprotectedCount
	r.PromotedCount += other.PromotedCount
	r.Change = Optional[int64]{Value: r.Change.Value + other.Change.Value, Known: r.Change.Known && other.Change.Known}
}

// A ClassTable is the class histogram of a heap, with its promotions.
type ClassTable struct {
	// Names is indexed by ClassID. It is nil unless pages have [PageClasses].
	Names []string
	// Rows has one row per class, in the order of [CompareBySlotBytes]; a trace stores
	// only the top rows. TypeRows has one row per [Type], and includes every object.
	Rows, TypeRows []ClassRow
	// ClassCount is the number of rows, including those that a trace omits.
	ClassCount int64
	// ReadPageCount is the number of pages that the rows count, of PageCount.
	ReadPageCount, PageCount int64
	// Age is the number of seconds since the least recently read page was read, or 0 if
	// the heap has not changed since.
	Age float64
	// BaselineGC is the last major collection, if its survivors have been counted.
	// IsChangeEstimated is true if some were counted after a later collection.
	BaselineGC        Optional[int64]
	IsChangeEstimated bool
	// PromotionStartGC is the collection after which promotions are counted, if they are.
	PromotionStartGC Optional[int64]
}

// SumRows returns the totals of all classes.
func (t *ClassTable) SumRows() (total ClassRow) {
	total.Change.Known = t.BaselineGC.Known
	for i := range t.TypeRows {
		total.Add(&t.TypeRows[i])
	}
	return total
}

// GetReadFraction returns the fraction of the heap's pages that the rows count.
func (t *ClassTable) GetReadFraction() float64 {
	return float64(t.ReadPageCount) / float64(max(1, t.PageCount))
}

// CompareBySlotBytes orders rows by descending SlotBytes, and then by name.
func CompareBySlotBytes(a, b ClassRow) int {
	return cmp.Or(cmp.Compare(b.SlotBytes, a.SlotBytes), cmp.Compare(a.Name, b.Name))
}

// ComparePromotions orders rows by descending promoted, remembered and WB-unprotected
// counts.
func ComparePromotions(a, b ClassRow) int {
	return cmp.Or(cmp.Compare(b.PromotedCount, a.PromotedCount), cmp.Compare(b.RememberedCount, a.RememberedCount),
		cmp.Compare(b.UnprotectedCount, a.UnprotectedCount), cmp.Compare(a.Name, b.Name))
}

// SelectPromotionRows returns the rows with promoted, remembered or WB-unprotected
// objects, in the order of [ComparePromotions].
func SelectPromotionRows(rows []ClassRow) (selected []ClassRow) {
	for _, row := range rows {
		if row.PromotedCount > 0 || row.RememberedCount > 0 || row.UnprotectedCount > 0 {
			selected = append(selected, row)
		}
	}
	slices.SortFunc(selected, ComparePromotions)
	return selected
}

// MergeClassRows sums the rows that have the same name, drops those without any count,
// and sorts the result with [CompareBySlotBytes].
func MergeClassRows(rows []ClassRow) (merged []ClassRow) {
	indexByName := map[string]int{}
	for i := range rows {
		row := &rows[i]
		if row.Count == 0 && row.PromotedCount == 0 && row.Change.Value == 0 {
			continue
		}
		if index, ok := indexByName[row.Name]; ok {
			merged[index].Add(row)
		} else {
			indexByName[row.Name], merged = len(merged), append(merged, *row)
		}
	}
	for i := range merged {
		if !merged[i].Change.Known {
			merged[i].Change.Value = 0
		}
	}
	slices.SortFunc(merged, CompareBySlotBytes)
	return merged
}

// SetRows sets Rows, TypeRows and ClassCount from rowsByID, whose types are typesByID.
// It overwrites the names in rowsByID.
func (t *ClassTable) SetRows(rowsByID []ClassRow, typesByID []Type) {
	t.Rows = MergeClassRows(rowsByID)
	for id := range rowsByID {
		rowsByID[id].Name = typesByID[id].String()
	}
	t.TypeRows, t.ClassCount = MergeClassRows(rowsByID), int64(len(t.Rows))
}

// A ClassRegistry assigns an ID to each pair of a class name and a type. Its slices
// are only appended to, so snapshots may share them.
type ClassRegistry struct {
	Names []string
	Types []Type
	ids   map[classKey]ClassID
}

type classKey struct {
	name       string
	objectType Type
}

// maxClassNameLength is the length in bytes at which a registered name is truncated.
const maxClassNameLength = 512

// UnknownClassName is the name of UnknownClass.
const UnknownClassName = "(unknown)"

// NewClassRegistry returns a registry that contains NoClass and UnknownClass.
func NewClassRegistry() *ClassRegistry {
	return &ClassRegistry{Names: []string{"", UnknownClassName}, Types: []Type{TNone, TUnknown}, ids: map[classKey]ClassID{}}
}

// Register returns the ID of name and objectType, or UnknownClass if all IDs are in use.
func (r *ClassRegistry) Register(name string, objectType Type) ClassID {
	if len(name) > maxClassNameLength {
		name = name[:maxClassNameLength] + "…"
	}
	id, ok := r.ids[classKey{name, objectType}]
	if ok {
		return id
	}
	if len(r.Names) > MaxClassID {
		return UnknownClass
	}
	id = ClassID(len(r.Names))
	r.ids[classKey{name, objectType}], r.Names, r.Types = id, append(r.Names, name), append(r.Types, objectType)
	return id
}

// NewRows returns an empty row for each ID.
func (r *ClassRegistry) NewRows() []ClassRow {
	rows := make([]ClassRow, len(r.Names))
	for id, name := range r.Names {
		rows[id].Name = name
	}
	return rows
}

// A ClassTally counts the objects of one class on one page.
type ClassTally struct {
	ID                                       ClassID
	Count, RememberedCount, UnprotectedCount uint16
}

// AddTallies adds the tallies of a page with slots of slotSize bytes to rowsByID.
func AddTallies(rowsByID []ClassRow, tallies []ClassTally, slotSize uint16) {
	for _, tally := range tallies {
		row := &rowsByID[tally.ID]
		row.Count += int64(tally.Count)
		row.SlotBytes += int64(tally.Count) * int64(slotSize)
		row.RememberedCount += int64(tally.RememberedCount)
		row.UnprotectedCount += int64(tally.UnprotectedCount)
	}
}

// A ClassCounter converts the classes of a page's slots to tallies. It is reusable.
type ClassCounter struct {
	// positions contains 1 plus the index of each ID's tally, or 0.
	positions [MaxClassID + 1]uint16
	tallies   []ClassTally
}

// CountPage returns the tallies of p, whose slots have the classes bySlot.
func (c *ClassCounter) CountPage(p *Page, bySlot []ClassID) []ClassTally {
	c.tallies = c.tallies[:0]
	hasFlags := p.BitCounts[PlaneRemembered] > 0 || p.BitCounts[PlaneWBUnprotected] > 0
	for slot, id := range bySlot {
		if id == NoClass {
			continue
		}
		if c.positions[id] == 0 {
			c.tallies = append(c.tallies, ClassTally{ID: id})
			c.positions[id] = uint16(len(c.tallies))
		}
		tally := &c.tallies[c.positions[id]-1]
		if tally.Count++; !hasFlags {
			continue
		}
		isUnprotected := p.HasBit(PlaneWBUnprotected, slot)
		if isUnprotected {
			tally.UnprotectedCount++
		}
		if p.HasBit(PlaneRemembered, slot) || isUnprotected && p.HasBit(PlaneUncollectible, slot) {
			tally.RememberedCount++
		}
	}
	for _, tally := range c.tallies {
		c.positions[tally.ID] = 0
	}
	return slices.Clone(c.tallies)
}

// NewPageClasses returns the classes of the page at start from bySlot and its tallies.
func NewPageClasses(start Address, bySlot []ClassID, tallies []ClassTally) PageClasses {
	classes := PageClasses{BySlot: bySlot, Distinct: make([]ClassID, len(tallies))}
	for i, tally := range tallies {
		classes.Distinct[i] = tally.ID
	}
	// The seed makes the sampled slots differ between pages, but not between readings.
	random := rand.NewPCG(uint64(start), uint64(start))
	for i := 0; i < len(classes.Samples) && len(bySlot) > 0; i++ {
		offset := int(random.Uint64() % uint64(len(bySlot)))
		classes.Samples[i] = bySlot[(i*len(bySlot)+offset)/len(classes.Samples)]
	}
	return classes
}
