package heapmap

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/heapmap/palette"
)

// A ClassQuery selects classes by name. The zero value selects none.
type ClassQuery struct {
	Text string
	// IsExact requires the whole name, instead of a case-insensitive substring.
	IsExact bool
}

// Matches reports whether q selects the class name.
func (q ClassQuery) Matches(name string) bool {
	if q.IsExact || q.Text == "" {
		return name == q.Text && name != ""
	}
	return strings.Contains(strings.ToLower(name), strings.ToLower(q.Text))
}

// classStyles are the colors and glyphs of the largest classes.
var classStyles = [...]Swatch{
	{"", palette.Sky, "a"},
	{"", palette.Orange, "b"},
	{"", palette.Green, "c"},
	{"", palette.Purple, "d"},
	{"", palette.Blue, "e"},
	{"", palette.Yellow, "f"},
	{"", palette.Vermilion, "g"},
}

var (
	// containsClassSwatch is a pixel with a highlighted object in a slot that is not sampled.
	containsClassSwatch = &Swatch{"has some", palette.Blue, "▒"}
	otherClassSwatch    = &Swatch{"other", palette.Border, "░"}
	noClassSwatch       = &Swatch{"free or dead", palette.Empty, "·"}
)

// A ClassLayer shows the classes with the most slot bytes, or highlights those that
// match Query.
type ClassLayer struct {
	Layer
	Query ClassQuery

	// Layer paints as queryLayer only while there is a query, because that visits every page.
	plainLayer, queryLayer *Layer
	// largest has the name of a class in each style that is in use. A class keeps its style
	// while it is among the largest, so that a change of rank does not recolor the map.
	largest     [len(classStyles)]Swatch
	highlighted Swatch
	// swatches is indexed by class ID. It was computed for preparedRows and preparedQuery.
	swatches      []*Swatch
	preparedRows  *snapshot.ClassRow
	preparedQuery ClassQuery
	// pageFilter is nil without a query. It has the bit of each page that then had a match,
	// so that a frame need not load the classes of every page.
	pageFilter snapshot.Bitmap
	// poolFilters has one element per pool, so that a frame need not load every page either.
	poolFilters []poolFilter
}

// A poolFilter is ClassLayer.pageFilter by page index.
type poolFilter struct {
	// pages are those of the last frame, and hasMatch has one element for each.
	pages    []*snapshot.Page
	hasMatch []bool
}

// NewClassLayer returns a layer for one map.
func NewClassLayer() *ClassLayer {
	l := &ClassLayer{largest: classStyles, highlighted: *highlightSwatch}
	l.plainLayer = newSampledLayer("class", nil, l.sampleSlot)
	l.plainLayer.paintPages = l.samplePages
	l.queryLayer = l.plainLayer.withHighlight(containsClassSwatch, &l.highlighted, l.containsMatch)
	l.queryLayer.selectPainter = func(span CellSpan) *Layer {
		if slices.Contains(l.poolFilters[span.Pool].hasMatch[span.Page:][:span.PageCount], true) {
			return l.queryLayer
		}
		return l.plainLayer
	}
	l.Layer = *l.plainLayer
	l.Prepare = l.prepareSwatches
	return l
}

// GetSwatch returns the swatch of the class name in the last frame.
func (l *ClassLayer) GetSwatch(name string) *Swatch {
	if l.Query.Matches(name) {
		return &l.highlighted
	}
	if i := l.findStyle(name); i >= 0 && l.Query.Text == "" && name != "" {
		return &l.largest[i]
	}
	return otherClassSwatch
}

func (l *ClassLayer) findStyle(name string) int {
	return slices.IndexFunc(l.largest[:], func(s Swatch) bool { return s.Name == name })
}

func (l *ClassLayer) prepareSwatches(s *snapshot.Snapshot) bool {
	table := s.Classes
	if table == nil || table.Names == nil || len(table.Rows) == 0 {
		return false
	}
	l.Note = DescribeClassCoverage(table)
	if &table.Rows[0] == l.preparedRows && len(table.Names) == len(l.swatches) && l.Query == l.preparedQuery {
		l.updatePoolFilters(s)
		return true
	}
	l.preparedRows, l.preparedQuery = &table.Rows[0], l.Query
	l.Legend = l.assignStyles(table.Rows[:min(len(table.Rows), len(l.largest))])
	painter := l.plainLayer
	if l.highlighted.Name = l.Query.Text; l.Query.Text != "" {
		l.Legend, painter = []*Swatch{&l.highlighted, containsClassSwatch}, l.queryLayer
	}
	l.paintSlots, l.selectPainter = painter.paintSlots, painter.selectPainter
	l.Legend, l.swatches = append(l.Legend, otherClassSwatch, noClassSwatch), l.swatches[:0]
	for _, name := range table.Names {
		l.swatches = append(l.swatches, l.GetSwatch(name))
	}
	l.swatches[snapshot.NoClass], l.swatches[snapshot.UnknownClass] = noClassSwatch, UnknownSwatch
	l.buildPageFilter(s)
	return true
}

// pageFilterBits is the size of ClassLayer.pageFilter. Pages within 16 GiB have distinct bits.
const pageFilterBits = 1 << 20

func getFilterBit(p *snapshot.Page) int {
	return int(p.Start / snapshot.SmallPageSize % pageFilterBits)
}

func (l *ClassLayer) buildPageFilter(s *snapshot.Snapshot) {
	if l.pageFilter = nil; l.Query.Text == "" {
		return
	}
	l.pageFilter, l.poolFilters = make(snapshot.Bitmap, pageFilterBits/64), nil
	for _, pool := range s.Pools {
		for _, page := range pool.Pages {
			if slices.ContainsFunc(page.Classes.Distinct, l.isMatch) {
				l.pageFilter.Set(getFilterBit(page))
			}
		}
	}
	l.updatePoolFilters(s)
}

// updatePoolFilters tests the pages that were replaced since the last frame.
func (l *ClassLayer) updatePoolFilters(s *snapshot.Snapshot) {
	if l.pageFilter == nil {
		return
	}
	if len(l.poolFilters) != len(s.Pools) {
		l.poolFilters = make([]poolFilter, len(s.Pools))
	}
	for i, pool := range s.Pools {
		filter := &l.poolFilters[i]
		if len(filter.pages) != len(pool.Pages) {
			*filter = poolFilter{hasMatch: make([]bool, len(pool.Pages))}
		}
		for j, page := range pool.Pages {
			if filter.pages == nil || filter.pages[j] != page {
				filter.hasMatch[j] = l.pageFilter.Has(getFilterBit(page))
			}
		}
		filter.pages = pool.Pages
	}
}

func (l *ClassLayer) isMatch(id snapshot.ClassID) bool { return l.swatches[id] == &l.highlighted }

// assignStyles returns a swatch for each of rows.
func (l *ClassLayer) assignStyles(rows []snapshot.ClassRow) (swatches []*Swatch) {
	for i := range l.largest {
		if !slices.ContainsFunc(rows, func(r snapshot.ClassRow) bool { return r.Name == l.largest[i].Name }) {
			l.largest[i].Name = ""
		}
	}
	for _, row := range rows {
		i := l.findStyle(row.Name)
		if i < 0 {
			i = l.findStyle("")
		}
		l.largest[i].Name, swatches = row.Name, append(swatches, &l.largest[i])
	}
	return swatches
}

func (l *ClassLayer) sampleSlot(p *snapshot.Page, slot int) *Swatch {
	switch bySlot := p.Classes.BySlot; {
	case slot < len(bySlot):
		return l.swatches[bySlot[slot]]
	case isFree(p, slot):
		return noClassSwatch
	default:
		return UnknownSwatch
	}
}

func (l *ClassLayer) samplePages(pages []*snapshot.Page, fraction float64) *Swatch {
	p := pages[0]
	if p.Classes.BySlot == nil {
		return l.sampleSlot(p, int(fraction*float64(p.SlotCount)))
	}
	return l.swatches[p.Classes.Samples[int(fraction*float64(len(p.Classes.Samples)))]]
}

func (l *ClassLayer) containsMatch(p *snapshot.Page, first, end int) bool {
	switch {
	case !l.pageFilter.Has(getFilterBit(p)) || p.Classes.BySlot == nil:
		return false
	case end-first == int(p.SlotCount):
		return slices.ContainsFunc(p.Classes.Distinct, l.isMatch)
	default:
		return slices.ContainsFunc(p.Classes.BySlot[first:end], l.isMatch)
	}
}

// DescribeClassCoverage states how much of the heap t counts, and how recently.
func DescribeClassCoverage(t *snapshot.ClassTable) string {
	// Rounding down shows 100% only for the entire heap.
	text := fmt.Sprintf("%d%% of the heap read", int(100*t.GetReadFraction()))
	if t.Age > 0 {
		text += fmt.Sprintf(", within %.0f s", math.Ceil(t.Age))
	}
	return text
}
