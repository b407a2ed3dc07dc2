package graph

import (
	"cmp"
	"math"
	"math/bits"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Grouping assigns every object of a graph to one named group.
type Grouping struct {
	// Names holds the name of each group.
	Names []string
	// byKind or bySite holds the group of each kind or site. If both are nil, group 1
	// starts at firstGeneration, and each group has 1<<generationShift generations.
	byKind, bySite  []uint32
	firstGeneration uint32
	generationShift int
}

// GroupOf returns an object's group.
func (g *Grouping) GroupOf(o *Object) uint32 {
	switch {
	case g.byKind != nil:
		return g.byKind[o.Kind]
	case g.bySite != nil:
		return g.bySite[o.Site]
	case o.Site == 0:
		return 0
	default:
		return 1 + (o.Generation-g.firstGeneration)>>g.generationShift
	}
}

// A Total is the object count and size of one group.
type Total struct {
	Group uint32 `json:"-"`
	Name  string `json:"name"`
	Count int64  `json:"count"`
	Bytes int64  `json:"bytes"`
	// RetainedBytes is the size that freeing the group would release. It is 0 until
	// [DominatorTree.ComputeRetainedBytes] is called.
	RetainedBytes int64 `json:"retained,omitzero"`
}

// GroupByClass groups objects by the name of their class.
func (g *Graph) GroupByClass() Grouping {
	return g.groupByKindName(func(k Kind) string { return k.Class })
}

// GroupByType groups objects by their type in CRuby.
func (g *Graph) GroupByType() Grouping {
	return g.groupByKindName(func(k Kind) string { return k.Type.String() })
}

// GroupBySite groups objects by the line that allocated them.
func (g *Graph) GroupBySite() Grouping { return g.groupBySiteName(Site.String) }

// GroupByGem groups objects by the gem whose code allocated them.
func (g *Graph) GroupByGem() Grouping {
	gems := map[string]string{"": Site{}.String()}
	return g.groupBySiteName(func(s Site) string {
		if _, ok := gems[s.File]; !ok {
			gems[s.File] = parseGemName(s.File)
		}
		return gems[s.File]
	})
}

// maxGenerations limits the number of generation groups. If there are more
// generations, each group covers a range of generations.
const maxGenerations = 1 << 16

// GroupByGeneration groups objects by GC.count at their allocation, oldest first.
func (g *Graph) GroupByGeneration() Grouping {
	first, last := uint32(math.MaxUint32), uint32(0)
	for _, o := range g.All() {
		if o.Site != 0 {
			first, last = min(first, o.Generation), max(last, o.Generation)
		}
	}
	shift := bits.Len32((last - first) / maxGenerations)
	names := []string{Site{}.String()}
	for from := uint64(first); from <= uint64(last); from += 1 << shift {
		name := strconv.FormatUint(from, 10)
		if shift > 0 {
			name += "-" + strconv.FormatUint(from+1<<shift-1, 10)
		}
		names = append(names, name)
	}
	return Grouping{Names: names, firstGeneration: first, generationShift: shift}
}

func (g *Graph) groupByKindName(name func(Kind) string) Grouping {
	names, groups := groupByName(g.Kinds, name)
	return Grouping{Names: names, byKind: groups}
}

func (g *Graph) groupBySiteName(name func(Site) string) Grouping {
	names, groups := groupByName(g.Sites, name)
	return Grouping{Names: names, bySite: groups}
}

// groupByName returns the distinct names of items, and each item's index in names.
func groupByName[T any](items []T, name func(T) string) (names []string, groups []uint32) {
	index := map[string]uint32{}
	groups = make([]uint32, len(items))
	for i, item := range items {
		n := name(item)
		group, ok := index[n]
		if !ok {
			group = uint32(len(names))
			index[n], names = group, append(names, n)
		}
		groups[i] = group
	}
	return names, groups
}

var (
	gemPathPattern    = regexp.MustCompile(`.*/gems/([^/]+-(?:\d[^/]*|[0-9a-f]{12}))/`)
	stdlibPathPattern = regexp.MustCompile(`^<internal:|/ruby/(?:\d+\.\d+\.\d+|vendor_ruby|site_ruby)[^/]*/`)
)

// parseGemName returns the name of the gem that contains file, with its version or
// Git revision.
func parseGemName(file string) string {
	file = strings.ReplaceAll(file, `\`, "/")
	if match := gemPathPattern.FindStringSubmatch(file); match != nil {
		return match[1]
	}
	if stdlibPathPattern.MatchString(file) {
		return "(Ruby)"
	}
	return "(application)"
}

// Aggregate sets the totals of each breakdown, indexed by group.
func (g *Graph) Aggregate(breakdowns ...*Breakdown) {
	for _, b := range breakdowns {
		b.Totals = make([]Total, len(b.Names))
		for group, name := range b.Names {
			b.Totals[group] = Total{Group: uint32(group), Name: name}
		}
	}
	const cachedObjectCount = 512
	for objects := range slices.Chunk(g.Objects[1:], cachedObjectCount) {
		for _, b := range breakdowns {
			grouping, totals := b.Grouping, b.Totals
			for i := range objects {
				totals[grouping.GroupOf(&objects[i])].add(1, objects[i].Bytes)
			}
		}
	}
}

func (t *Total) add(count, bytes int64) {
	t.Count += count
	t.Bytes += bytes
}

// SortTotals removes the empty totals, and sorts the others by descending Bytes.
func SortTotals(totals []Total) []Total {
	totals = slices.DeleteFunc(totals, Total.isEmpty)
	slices.SortFunc(totals, func(a, b Total) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Count, a.Count), strings.Compare(a.Name, b.Name))
	})
	return totals
}

func (t Total) isEmpty() bool { return t.Count == 0 && t.Bytes == 0 }
