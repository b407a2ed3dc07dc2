package heapmap

import (
	"slices"
	"testing"

	"gcview/engine/snapshot"
)

// newClassHeap returns a heap of Common objects, with one Rare object.
func newClassHeap(pageCount int) *snapshot.Snapshot {
	s, registry := newHeap(1, pageCount), snapshot.NewClassRegistry()
	common, rare := registry.Register("Common", snapshot.TObject), registry.Register("App::Rare", snapshot.TObject)
	rows, counter := registry.NewRows(), new(snapshot.ClassCounter)
	for i, page := range s.Pools[0].Pages {
		bySlot := slices.Repeat([]snapshot.ClassID{common}, int(page.SlotCount))
		if i == pageCount/3 {
			bySlot[17] = rare
		}
		tallies := counter.CountPage(page, bySlot)
		page.Classes = snapshot.NewPageClasses(page.Start, bySlot, tallies)
		snapshot.AddTallies(rows, tallies, page.SlotSize)
	}
	s.Classes = &snapshot.ClassTable{Names: registry.Names}
	s.Classes.SetRows(rows, registry.Types)
	return s
}

func TestClassQueryShowsSingleObjectAtEveryZoom(t *testing.T) {
	t.Parallel()
	s, layer := newClassHeap(300), NewClassLayer()
	layer.Query = ClassQuery{Text: "rare"}
	if !layer.Prepare(s) {
		t.Fatal("Prepare returned false")
	}
	for _, zoom := range append([]Zoom{{}}, zoomLevels...) {
		l, cellCount := NewLayout(s, zoom, 40, 6), 0
		forEachCell(&l, func(_, _ int, span CellSpan) {
			if upper, lower := layer.PaintCell(s, span, true); upper != otherClassSwatch || lower != otherClassSwatch {
				cellCount++
			}
		})
		if cellCount != 1 {
			t.Errorf("at %v, %d cells are highlighted, expected 1", l.Scale, cellCount)
		}
	}
}

func TestClassQueryFollowsReplacedPages(t *testing.T) {
	t.Parallel()
	const pageCount = 30
	s, layer := newClassHeap(pageCount), NewClassLayer()
	layer.Query = ClassQuery{Text: "rare"}
	layer.Prepare(s)
	next := *s
	next.Pools = slices.Clone(s.Pools)
	pages := slices.Clone(s.Pools[0].Pages)
	pages[pageCount/3] = new(*pages[pageCount/3])
	next.Pools[0].Pages = pages
	layer.Prepare(&next)
	if swatch, _ := layer.PaintCell(&next, CellSpan{PageCount: pageCount}, false); swatch != containsClassSwatch {
		t.Errorf("the cell has the swatch %v, expected %v", *swatch, *containsClassSwatch)
	}
}

func TestClassKeepsItsColorWhenItsRankChanges(t *testing.T) {
	t.Parallel()
	s, layer := newClassHeap(3), NewClassLayer()
	layer.Prepare(s)
	before := *layer.GetSwatch("Common")
	s.Classes.Rows = []snapshot.ClassRow{{Name: "New"}, s.Classes.Rows[1], s.Classes.Rows[0]}
	layer.Prepare(s)
	if got := *layer.Legend[2]; got != before || layer.Legend[0].Name != "New" || layer.Legend[0].Color == before.Color {
		t.Errorf("the swatches are %v and %v, expected New and %v", *layer.Legend[0], got, before)
	}
	if s.Classes.Names = nil; layer.Prepare(s) {
		t.Error("Prepare returned true for a stored frame")
	}
}
