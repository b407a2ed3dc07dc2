package flame

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"

	"gcview/engine/compare"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
)

// A differential contains the weights of a [Graph]'s stacks in each of two profiles.
type differential struct {
	unit compare.Unit
	// prefixSums[side][i] is the weight of Graph.stacks[:i] in that profile.
	prefixSums [2][]compare.Estimate
}

// differentialResolution is the total width of a differential graph. Weights are
// scaled to it, because a scaled profile's totals are not integers.
const differentialResolution = 1 << 40

// WriteDifferential writes a differential flame graph as SVG, width pixels wide. A frame's width is the
// sum of its weights in both profiles, so that removed code is visible too.
func WriteDifferential(w io.Writer, pair *compare.ProfilePair, width int) error {
	out := writer{bufio.NewWriterSize(w, 64<<10)}
	g := newDifferentialGraph(pair)
	g.Output.Width = width
	writeSVG(out, g)
	return out.Flush()
}

func newDifferentialGraph(pair *compare.ProfilePair) *Graph {
	merged := &stacks.Profile{Event: pair.Sides[0].Event}
	var estimates [][2]compare.Estimate // indexed like merged.Traces
	var weightSum float64
	for side, p := range pair.Sides {
		offset := stacks.FrameID(len(merged.Frames))
		merged.Frames = append(merged.Frames, p.Frames...)
		for i := range p.Traces {
			frames := slices.Clone(p.Traces[i].Frames)
			for j := range frames {
				frames[j] += offset
			}
			var estimate [2]compare.Estimate
			estimate[side] = pair.EstimateTrace(side, &p.Traces[i])
			weightSum += estimate[side].Value
			merged.Traces, estimates = append(merged.Traces, stacks.Trace{Frames: frames}), append(estimates, estimate)
		}
	}
	for i, e := range estimates {
		merged.Traces[i].Total = int64(math.Ceil((e[0].Value + e[1].Value) / cmp.Or(weightSum, 1) * differentialResolution))
	}

	output := options.Default().Output
	output.Title, output.Counter = "Differential Flame Graph", options.Total
	g := NewGraph(merged, output)
	g.differential = &differential{unit: pair.Unit}
	g.sumDifferential(estimates)
	total := pair.ComputeMetrics()[0]
	g.caption = append([]string{fmt.Sprintf("%s: %s before, %s after. Widths are the sum of both.",
		cmp.Or(string(merged.Event), "count"), total.Unit.Format(*total.Before), total.Unit.Format(*total.After))}, pair.Caveats...)
	return g
}

// sumDifferential sets the prefix sums from the estimates of g.Profile's traces.
func (g *Graph) sumDifferential(estimates [][2]compare.Estimate) {
	d := g.differential
	for side := range d.prefixSums {
		d.prefixSums[side] = make([]compare.Estimate, len(g.stacks)+1)
	}
	unmerged, _ := labelStacks(g.Profile, g.Output)
	for i, s := range unmerged {
		if index, found := slices.BinarySearchFunc(g.stacks, s, compareStacks); found {
			for side, sums := range d.prefixSums {
				sums[index+1].Add(estimates[i][side])
			}
		}
	}
	for _, sums := range d.prefixSums {
		for i := range g.stacks {
			sums[i+1].Add(sums[i])
		}
	}
}

func (d *differential) getWeights(n node) (before, after compare.Estimate) {
	var weights [2]compare.Estimate
	for side, sums := range d.prefixSums {
		weights[side] = compare.Estimate{Value: max(0, sums[n.end].Value-sums[n.first].Value), Variance: max(0, sums[n.end].Variance-sums[n.first].Variance)}
	}
	return weights[0], weights[1]
}

// The colours of a differential graph. Red and blue differ under common colour vision
// deficiencies, and all three are light enough for black text.
var (
	unchangedColor = [3]float64{0xe4, 0xe4, 0xe4}
	increaseColor  = [3]float64{0xff, 0x6b, 0x5a}
	decreaseColor  = [3]float64{0x5a, 0x9c, 0xff}
)

// blendColor returns the hex colour at fraction between unchangedColor and target.
func blendColor(target [3]float64, fraction float64) string {
	var rgb [3]uint8
	for i, from := range unchangedColor {
		rgb[i] = uint8(from + fraction*(target[i]-from))
	}
	return fmt.Sprintf("#%02x%02x%02x", rgb[0], rgb[1], rgb[2])
}

func (d *differential) formatFillColor(n node) string {
	before, after := d.getWeights(n)
	if !d.hasChanged(before, after) {
		return blendColor(unchangedColor, 0)
	}
	const minFraction = 0.2 // A significant change is distinguishable from none.
	fraction := minFraction + (1-minFraction)*math.Abs(after.Value-before.Value)/max(before.Value, after.Value)
	if after.Value > before.Value {
		return blendColor(increaseColor, fraction)
	}
	return blendColor(decreaseColor, fraction)
}

// hasChanged ignores the rounding error of prefix sums.
func (d *differential) hasChanged(before, after compare.Estimate) bool {
	const relativeTolerance = 1e-9
	return compare.IsSignificantChange(before, after) && math.Abs(after.Value-before.Value) > relativeTolerance*max(before.Value, after.Value)
}

func (d *differential) formatStats(n node) string {
	before, after := d.getWeights(n)
	text := d.unit.Format(before.Value) + " before, " + d.unit.Format(after.Value) + " after"
	if !d.hasChanged(before, after) {
		return text + ", no significant change"
	}
	return text + ", " + d.unit.FormatChange(after.Value-before.Value)
}

func (*differential) listLegend() []legendEntry {
	return []legendEntry{
		{blendColor(increaseColor, 1), "increased"}, {blendColor(decreaseColor, 1), "decreased"}, {blendColor(unchangedColor, 0), "within sampling error"},
	}
}
