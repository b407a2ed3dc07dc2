package heapmap

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"gcview/engine/snapshot"
)

// newPage returns a full page in which one of every oldStride slots is old.
func newPage(index, slotSize, oldStride int) *snapshot.Page {
	const size = snapshot.SmallPageSize
	p := &snapshot.Page{Start: snapshot.Address((index+1)*size + 40), SlotSize: uint16(slotSize), SlotCount: uint16((size - 40) / slotSize)}
	for plane := range p.Planes {
		p.Planes[plane] = make(snapshot.Bitmap, snapshot.BitmapWordCount(size))
	}
	for slot := range int(p.SlotCount) {
		p.Planes[snapshot.PlaneUsed].Set(p.BitIndex(slot))
		if (slot+index)%oldStride == 0 {
			p.Planes[snapshot.PlaneMark].Set(p.BitIndex(slot))
			p.Planes[snapshot.PlaneUncollectible].Set(p.BitIndex(slot))
		}
	}
	return p.Seal()
}

// newHeap returns a heap with pageCounts[i] pages in pool i.
func newHeap(oldStride int, pageCounts ...int) *snapshot.Snapshot {
	s, index := &snapshot.Snapshot{PageSize: snapshot.SmallPageSize}, 0
	for i, n := range pageCounts {
		pool := snapshot.Pool{SlotSize: snapshot.BaseSlotSize << i}
		for range n {
			pool.Pages = append(pool.Pages, newPage(index, pool.SlotSize, oldStride))
			index++
		}
		s.Pools = append(s.Pools, pool)
	}
	return s
}

func forEachCell(l *Layout, visit func(x, y int, span CellSpan)) {
	for y := range l.RowCount {
		for x := range l.width {
			if span, ok := l.SpanAt(l.RowAt(y), x); ok {
				visit(x, y, span)
			}
		}
	}
}

func TestEverySlotIsInOneCellAtEveryZoom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newHeap(3, rapid.SliceOfN(rapid.IntRange(0, 150), 1, 5).Draw(t, "pages")...)
		width, height := rapid.IntRange(16, 200).Draw(t, "width"), rapid.IntRange(5, 50).Draw(t, "height")
		l := NewLayout(s, rapid.SampledFrom(append([]Zoom{{}}, zoomLevels...)).Draw(t, "zoom"), width, height)
		if l.ShowsEntireHeap() && l.RowCount > height {
			t.Fatalf("the whole heap takes %d rows of %d", l.RowCount, height)
		}

		covered := map[*snapshot.Page]int{}
		forEachCell(&l, func(x, y int, span CellSpan) {
			for i, page := range s.Pools[span.Pool].Pages[span.Page:][:span.PageCount] {
				if covered[page] != span.Slot {
					t.Fatalf("cell %d,%d starts at slot %d, after %d", x, y, span.Slot, covered[page])
				}
				if covered[page] += span.SlotCount; span.SlotCount == 0 {
					covered[page] = int(page.SlotCount)
				}
				for _, slot := range []int{span.Slot, covered[page] - 1} {
					if gotX, gotY := l.LocateCell(SlotIndex{span.Pool, span.Page + i, slot}); gotX != x || gotY != y {
						t.Fatalf("slot %d of %+v is drawn at %d,%d and located at %d,%d", slot, span, x, y, gotX, gotY)
					}
				}
			}
		})
		for _, pool := range s.Pools {
			if i := slices.IndexFunc(pool.Pages, func(p *snapshot.Page) bool { return covered[p] != int(p.SlotCount) }); i >= 0 {
				t.Fatalf("page %d of the %d B pool is not all drawn", i, pool.SlotSize)
			}
		}
	})
}

func TestCountSetBitsMatchesPerSlotCheck(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := newPage(0, 40<<rapid.IntRange(0, 4).Draw(t, "pool"), rapid.IntRange(1, 9).Draw(t, "nth"))
		first := rapid.IntRange(0, int(p.SlotCount)).Draw(t, "first")
		end, expected := rapid.IntRange(first, int(p.SlotCount)).Draw(t, "end"), 0
		for slot := first; slot < end; slot++ {
			if p.HasBit(snapshot.PlaneMark, slot) {
				expected++
			}
		}
		if got := countSetBits(p, p.Planes[snapshot.PlaneMark], first, end); got != expected {
			t.Fatalf("got %d, expected %d", got, expected)
		}
	})
}

func TestSamplingPreservesOldSlotFraction(t *testing.T) {
	for _, pages := range []int{20, 400, 10000} {
		s := newHeap(19, pages)
		l := NewLayout(s, Zoom{}, 150, 30)
		old, all := 0.0, 0.0
		forEachCell(&l, func(_, _ int, span CellSpan) {
			if upper, _ := MarkStateLayer.PaintCell(s, span, true); upper == StateSwatches[snapshot.StateOld] {
				old++
			}
			all++
		})
		if got := old / all; math.Abs(got-1.0/19) > 0.01 {
			t.Errorf("%d pages: %.3f of the cells are old, expected %.3f", pages, got, 1.0/19)
		}
	}
}

func TestUnreadBitmapsAreUnknown(t *testing.T) {
	s := newHeap(2, 1)
	page := s.Pools[0].Pages[0]
	page.Planes, page.FreeCount = [snapshot.NumPlanes]snapshot.Bitmap{}, 10
	page.Seal()
	for _, layer := range Layers {
		if got, _ := layer.PaintCell(s, CellSpan{PageCount: 1, SlotCount: 1}, true); got != UnknownSwatch && layer != occupancyLayer {
			t.Errorf("%s shows %q", layer.Name, got.Name)
		}
		if layer.CountSlots != nil && layer.CountSlots(s).Known {
			t.Errorf("%s has a count", layer.Name)
		}
	}
}

func TestBitmapLayerCountsSetBits(t *testing.T) {
	s := newHeap(1, 3, 2)
	if got, expected := newBitmapLayer(snapshot.PlaneMark).CountSlots(s), snapshot.Known[int64](3*408+2*204); got != expected {
		t.Errorf("got %+v, expected %+v", got, expected)
	}
}

func TestHighlightedSlotIsVisibleAtEveryZoom(t *testing.T) {
	s := newHeap(2, 900, 300)
	slotIndex := SlotIndex{1, 123, 77}
	highlight := NewHighlightLayer("one", []snapshot.Address{slotIndex.ResolvePage(s).Address(slotIndex.Slot)})
	for _, zoom := range append([]Zoom{{}}, zoomLevels...) {
		l := NewLayout(s, zoom, 60, 10)
		expectedX, expectedY := l.LocateCell(slotIndex)
		forEachCell(&l, func(x, y int, span CellSpan) {
			upper, lower := highlight.PaintCell(s, span, true)
			if got := upper == highlight.Legend[0] || lower == highlight.Legend[0]; got != (x == expectedX && y == expectedY) {
				t.Fatalf("%s: cell %d,%d highlighted = %t; the slot is at %d,%d", zoom, x, y, got, expectedX, expectedY)
			}
		})
	}
}

func TestCursorKeepsSlotAcrossLayoutChanges(t *testing.T) {
	s := newHeap(2, 300, 40)
	slot := SlotIndex{0, 200, 99}.ResolvePage(s).Address(99)
	var v Viewport
	v.Update(s, 70, 12)
	v.SelectAddress(slot)
	check := func(after string) {
		t.Helper()
		if _, y := v.LocateCell(v.CursorIndex); v.Cursor != slot || v.CursorIndex.ResolvePage(v.heap).Address(v.CursorIndex.Slot) != slot || y < v.TopRow || y >= v.TopRow+v.VisibleRowCount() {
			t.Fatalf("after %s the cursor is on %s in row %d, with rows from %d in view", after, v.Cursor, y, v.TopRow)
		}
	}
	for zoom, ok := v.NextZoomIn(); ok; zoom, ok = v.NextZoomIn() {
		v.SetZoom(zoom)
		check(zoom.String())
	}
	v.Update(s, 150, 30)
	check("a resize")

	shrunk := *s
	shrunk.Pools = []snapshot.Pool{{SlotSize: 40, Pages: s.Pools[0].Pages[150:]}}
	v.Refresh(&shrunk)
	check("releasing other pages")

	shrunk = *s
	shrunk.Pools = []snapshot.Pool{{SlotSize: 40, Pages: s.Pools[0].Pages[:10]}}
	if v.Update(&shrunk, 70, 12); v.CursorIndex.Page != 9 {
		t.Errorf("after its page was released the cursor is on page %d, expected the nearest", v.CursorIndex.Page)
	}
}

func TestImageDrawsEachStateInSwatchColor(t *testing.T) {
	img := RenderImage(newHeap(5, 500, 20))
	pixels := map[*Swatch]float64{}
	for _, swatch := range MarkStateLayer.Legend {
		for y := range img.Bounds().Dy() {
			for x := range img.Bounds().Dx() {
				if img.At(x, y) == swatch.Color.RGBA(false) {
					pixels[swatch]++
				}
			}
		}
		if pixels[swatch] == 0 {
			t.Errorf("%s is not in the legend", swatch.Name)
		}
	}
	if got := pixels[StateSwatches[snapshot.StateUnmarked]] / pixels[StateSwatches[snapshot.StateOld]]; math.Abs(got-4) > 0.2 {
		t.Errorf("%.2f unmarked pixels for each old one, expected 4", got)
	}
}
