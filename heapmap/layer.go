package heapmap

import (
	"math/bits"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/heapmap/palette"
)

// A Swatch is the color and glyph of a pixel, and its legend entry.
type Swatch struct {
	Name  string
	Color palette.Color
	// Glyph identifies the swatch on terminals with too few colors.
	Glyph string
}

// A Layer visualizes one attribute of every slot.
//
// A pixel that covers many slots shows either a fraction or one sampled slot.
// Showing the most frequent value would hide the few surviving objects that
// fragment a heap, whereas sampling preserves the proportion of every value.
type Layer struct {
	Name string
	// Legend lists the swatches, excluding [UnknownSwatch].
	Legend []*Swatch
	// CountSlots, if not nil, counts the slots that the last swatch of Legend
	// represents.
	CountSlots func(s *snapshot.Snapshot) snapshot.Optional[int64]
	// Prepare, if not nil, must be called before s is painted, and may change Legend and Note. It
	// returns false if s has no data for the layer.
	Prepare func(s *snapshot.Snapshot) bool
	// Note states the age or the coverage of the prepared data, beside the legend.
	Note string
	// Notice, unless empty, says why Prepare returned false.
	Notice string
	// paintSlots returns the swatch for the slots of p in [first, end).
	paintSlots func(p *snapshot.Page, first, end int) *Swatch
	// paintPages returns the swatch for entire pages. Sampling layers use the slot of
	// pages[0] at the relative position fraction.
	paintPages func(pages []*snapshot.Page, fraction float64) *Swatch
	// selectPainter, if not nil, returns the layer whose paintPages paints span.
	selectPainter func(span CellSpan) *Layer
}

// The swatches shared by all layers.
var (
	UnknownSwatch = &Swatch{"unknown", palette.Grey, "?"}
	FreeSwatch    = &Swatch{"free", palette.Empty, "·"}
)

// Layers lists the layers, the mark state first.
var Layers = []*Layer{
	MarkStateLayer, occupancyLayer, ageLayer, objectTypeLayer,
	newBitmapLayer(snapshot.PlaneMark), newBitmapLayer(snapshot.PlaneMarking), newBitmapLayer(snapshot.PlaneUncollectible),
	newBitmapLayer(snapshot.PlaneWBUnprotected), newBitmapLayer(snapshot.PlanePinned), newBitmapLayer(snapshot.PlaneRemembered),
}

// PaintCell returns the two pixels of the cell that represents span. If splitCell
// is false, upper and lower both represent the entire span.
func (l *Layer) PaintCell(s *snapshot.Snapshot, span CellSpan, splitCell bool) (upper, lower *Swatch) {
	pages := s.Pools[span.Pool].Pages[span.Page:][:span.PageCount]
	if span.SlotCount == 0 {
		if l.selectPainter != nil {
			l = l.selectPainter(span)
		}
		if !splitCell {
			upper = l.paintPages(pages, hashToUnitInterval(span.Page))
			return upper, upper
		}
		return l.paintPages(pages[:(len(pages)+1)/2], hashToUnitInterval(2*span.Page)), l.paintPages(pages[len(pages)/2:], hashToUnitInterval(2*span.Page+1))
	}
	first, middle, end := span.Slot, span.Slot+span.SlotCount/2, span.Slot+span.SlotCount
	if !splitCell || span.SlotCount == 1 {
		upper = l.paintSlots(pages[0], first, end)
		return upper, upper
	}
	return l.paintSlots(pages[0], first, middle), l.paintSlots(pages[0], middle, end)
}

// hashToUnitInterval hashes n into [0, 1), so that sample positions have no visible
// pattern and are stable between frames.
func hashToUnitInterval(n int) float64 {
	const goldenRatio = 0x9e3779b9
	x := uint32(n) * goldenRatio
	x = (x ^ x>>15) * goldenRatio
	return float64((x^x>>13)*goldenRatio) / (1 << 32)
}

// countSetBits returns the number of slots of p in [first, end) whose bit is set in
// words.
func countSetBits(p *snapshot.Page, words snapshot.Bitmap, first, end int) int {
	from, to := p.BitIndex(first), min(p.BitIndex(end), 64*len(words))
	n := 0
	for from < to {
		width := min(to-from, 64-from&63)
		n += bits.OnesCount64(words[from>>6] >> (from & 63) << (64 - width))
		from += width
	}
	return n
}

// StateSwatches maps each mark state to its swatch.
var StateSwatches = [snapshot.NumStates]*Swatch{
	snapshot.StateOld:      {"old", palette.Blue, "█"},
	snapshot.StateMarked:   {"marked", palette.Sky, "▓"},
	snapshot.StateGrey:     {"on stack", palette.Yellow, "▒"},
	snapshot.StateUnmarked: {"unmarked", palette.Vermilion, "░"},
	snapshot.StateFree:     FreeSwatch,
	snapshot.StateUnknown:  UnknownSwatch,
}

// greySampleWeight is the sampling weight of an object on the mark stack, in slots.
// Such objects are rare, and they indicate the collector's current position.
const greySampleWeight = 16

// MarkStateLayer shows the mark state of each slot.
var MarkStateLayer = &Layer{
	Name: "mark state",
	Legend: []*Swatch{
		StateSwatches[snapshot.StateOld], StateSwatches[snapshot.StateMarked], StateSwatches[snapshot.StateGrey],
		StateSwatches[snapshot.StateUnmarked], FreeSwatch,
	},
	paintSlots: func(p *snapshot.Page, first, end int) *Swatch {
		if p.BitCounts[snapshot.PlaneGrey] > 0 && greySampleWeight*countSetBits(p, p.Planes[snapshot.PlaneGrey], first, end) >= end-first {
			return StateSwatches[snapshot.StateGrey]
		}
		// If the slots were not read, the page's counts may still determine the state.
		switch state := p.State((first + end) / 2); {
		case state == snapshot.StateUnknown && p.StateCounts[snapshot.StateFree] == 0:
			return StateSwatches[snapshot.StateUnmarked]
		case state == snapshot.StateUnknown && p.StateCounts[snapshot.StateUnmarked] == 0:
			return FreeSwatch
		default:
			return StateSwatches[state]
		}
	},
	paintPages: func(pages []*snapshot.Page, fraction float64) *Swatch {
		p := pages[0]
		rank := int(fraction * float64(p.SlotCount))
		if rank < greySampleWeight*int(p.StateCounts[snapshot.StateGrey]) {
			return StateSwatches[snapshot.StateGrey]
		}
		for state, n := range p.StateCounts {
			if rank -= int(n); rank < 0 {
				return StateSwatches[state]
			}
		}
		return UnknownSwatch
	},
}

// newSampledLayer returns a layer that paints each pixel by calling sample on one
// slot.
func newSampledLayer(name string, legend []*Swatch, sample func(p *snapshot.Page, slot int) *Swatch) *Layer {
	return &Layer{
		Name: name, Legend: append(slices.Clip(legend), FreeSwatch),
		paintSlots: func(p *snapshot.Page, first, end int) *Swatch { return sample(p, (first+end)/2) },
		paintPages: func(pages []*snapshot.Page, fraction float64) *Swatch {
			return sample(pages[0], int(fraction*float64(pages[0].SlotCount)))
		},
	}
}

func isFree(p *snapshot.Page, slot int) bool {
	return p.FreeCount == p.SlotCount || p.Planes[snapshot.PlaneUsed] != nil && !p.HasBit(snapshot.PlaneUsed, slot)
}

var ageSwatches = []*Swatch{
	{"age 0", palette.RampColor(4), "░"},
	{"age 1", palette.RampColor(3), "▒"},
	{"age 2", palette.RampColor(2), "▓"},
	{"old", palette.RampColor(0), "█"},
}

var ageLayer = newSampledLayer("age", ageSwatches, func(p *snapshot.Page, slot int) *Swatch {
	if isFree(p, slot) {
		return FreeSwatch
	}
	if age, known := p.Age(slot); known {
		return ageSwatches[age]
	}
	return UnknownSwatch
})

// typeCategories groups the object types into one category per hue. The last
// category is the default.
var typeCategories = []struct {
	swatch *Swatch
	types  []snapshot.Type
}{
	{&Swatch{"string", palette.Sky, "s"}, []snapshot.Type{snapshot.TString, snapshot.TSymbol}},
	{&Swatch{"array", palette.Orange, "a"}, []snapshot.Type{snapshot.TArray}},
	{&Swatch{"hash", palette.Green, "h"}, []snapshot.Type{snapshot.THash}},
	{&Swatch{"object", palette.Blue, "o"}, []snapshot.Type{snapshot.TObject, snapshot.TStruct}},
	{&Swatch{"internal", palette.Purple, "i"}, []snapshot.Type{snapshot.TClass, snapshot.TModule, snapshot.TIclass, snapshot.TImemo}},
	{&Swatch{"zombie", palette.Vermilion, "z"}, []snapshot.Type{snapshot.TZombie}},
	{&Swatch{"misc", palette.Yellow, "m"}, nil},
}

var objectTypeLayer = func() *Layer {
	var legend []*Swatch
	byType := slices.Repeat([]*Swatch{typeCategories[len(typeCategories)-1].swatch}, snapshot.NumTypes)
	byType[snapshot.TNone] = FreeSwatch
	for _, category := range typeCategories {
		legend = append(legend, category.swatch)
		for _, t := range category.types {
			byType[t] = category.swatch
		}
	}
	return newSampledLayer("type", legend, func(p *snapshot.Page, slot int) *Swatch {
		switch {
		case slot < len(p.Types):
			return byType[p.Types[slot]%snapshot.NumTypes]
		case isFree(p, slot):
			return FreeSwatch
		}
		return UnknownSwatch
	})
}()

// A fractionLegend contains a swatch for 0%, one for each quartile, and one for
// 100%.
type fractionLegend []*Swatch

func newFractionLegend(none, all string) fractionLegend {
	legend := fractionLegend{{none, palette.Empty, "·"}}
	glyphs := strings.Split("▁▃▅▆█", "")
	for step, name := range []string{"to 25%", "50%", "75%", "99%", all} {
		legend = append(legend, &Swatch{name, palette.RampColor(step), glyphs[step]})
	}
	return legend
}

func (l fractionLegend) selectSwatch(n, total int) *Swatch {
	switch {
	case n <= 0:
		return l[0]
	case n >= total:
		return l[len(l)-1]
	}
	return l[ceilDiv(4*n, total)]
}

// aggregatePages returns the swatch for the sum of countSlots over pages, as a
// fraction of their slots.
func (l fractionLegend) aggregatePages(pages []*snapshot.Page, countSlots func(*snapshot.Page) uint16) *Swatch {
	n, total := 0, 0
	for _, p := range pages {
		n, total = n+int(countSlots(p)), total+int(p.SlotCount)
	}
	return l.selectSwatch(n, total)
}

var occupancyLayer = func() *Layer {
	legend := newFractionLegend("free", "full page")
	countUsed := func(p *snapshot.Page) uint16 { return p.SlotCount - p.FreeCount }
	return &Layer{
		Name: "occupancy", Legend: legend,
		paintSlots: func(p *snapshot.Page, first, end int) *Swatch {
			if end-first == 1 && isFree(p, first) {
				return legend[0]
			}
			return legend.selectSwatch(int(countUsed(p)), int(p.SlotCount))
		},
		paintPages: func(pages []*snapshot.Page, _ float64) *Swatch { return legend.aggregatePages(pages, countUsed) },
	}
}()

func newBitmapLayer(plane snapshot.Plane) *Layer {
	legend := newFractionLegend("clear", "set")
	return &Layer{
		Name: plane.String() + " bits", Legend: legend,
		CountSlots: func(s *snapshot.Snapshot) snapshot.Optional[int64] {
			var n int64
			for _, pool := range s.Pools {
				for _, p := range pool.Pages {
					if p.BitCounts[plane] == 0 && p.Planes[plane] == nil {
						return snapshot.Optional[int64]{}
					}
					n += int64(p.BitCounts[plane])
				}
			}
			return snapshot.Known(n)
		},
		paintSlots: func(p *snapshot.Page, first, end int) *Swatch {
			if p.Planes[plane] == nil {
				return UnknownSwatch
			}
			return legend.selectSwatch(countSetBits(p, p.Planes[plane], first, end), end-first)
		},
		paintPages: func(pages []*snapshot.Page, _ float64) *Swatch {
			if pages[0].Planes[plane] == nil {
				return UnknownSwatch
			}
			return legend.aggregatePages(pages, func(p *snapshot.Page) uint16 { return p.BitCounts[plane] })
		},
	}
}

var highlightSwatch = &Swatch{"selected", palette.Highlight, "█"}

// NewHighlightLayer returns a layer that highlights every pixel that covers one of
// slots. slots must be sorted.
func NewHighlightLayer(name string, slots []snapshot.Address) *Layer {
	other := &Swatch{"other objects", palette.Blue, "░"}
	// Most pages contain no address in slots. The blocks set excludes those pages
	// without a binary search.
	blocks := map[snapshot.Address]bool{}
	for rest := slots; len(rest) > 0; {
		block := rest[0] / snapshot.LargePageSize
		blocks[block] = true
		const maxSlotsPerPage = snapshot.LargePageSize / snapshot.BaseSlotSize
		n, _ := slices.BinarySearch(rest[:min(len(rest), maxSlotsPerPage)], (block+1)*snapshot.LargePageSize)
		rest = rest[max(1, n):]
	}
	containsHighlight := func(p *snapshot.Page, first, end int) bool {
		if !blocks[p.Start/snapshot.LargePageSize] {
			return false
		}
		i, _ := slices.BinarySearch(slots, p.Address(first))
		return i < len(slots) && slots[i] < p.Address(end)
	}
	return newSampledLayer(name, []*Swatch{highlightSwatch, other}, func(p *snapshot.Page, slot int) *Swatch {
		if isFree(p, slot) {
			return FreeSwatch
		}
		return other
	}).withHighlight(highlightSwatch, nil, containsHighlight)
}

// withHighlight returns a copy of l that paints a pixel with highlighted if
// containsHighlight is true for any of its slots, so that no object is lost to sampling.
// A pixel that l paints with preserved is unchanged.
func (l *Layer) withHighlight(highlighted, preserved *Swatch, containsHighlight func(p *snapshot.Page, first, end int) bool) *Layer {
	layer := *l
	layer.paintSlots = func(p *snapshot.Page, first, end int) *Swatch {
		if swatch := l.paintSlots(p, first, end); swatch == preserved || !containsHighlight(p, first, end) {
			return swatch
		}
		return highlighted
	}
	layer.paintPages = func(pages []*snapshot.Page, fraction float64) *Swatch {
		swatch := l.paintPages(pages, fraction)
		for i := 0; i < len(pages) && swatch != preserved; i++ {
			if containsHighlight(pages[i], 0, int(pages[i].SlotCount)) {
				return highlighted
			}
		}
		return swatch
	}
	return &layer
}
