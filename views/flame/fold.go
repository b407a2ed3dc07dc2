package flame

import (
	"maps"
	"slices"

	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
)

// A nameIndex is an index into the sorted list of distinct names. Frames with the
// same label, such as two lines of one method, have the same index.
type nameIndex int32

// A weight is the sample count and total value of a set of stacks, in the event's
// unit.
type weight struct{ SampleCount, TotalValue int64 }

func (c *weight) add(other weight) {
	c.SampleCount += other.SampleCount
	c.TotalValue += other.TotalValue
}

func (c weight) selectCounter(useTotal bool) int64 {
	if useTotal {
		return c.TotalValue
	}
	return c.SampleCount
}

// A foldedStack aggregates the traces that have the same sequence of labels.
type foldedStack struct {
	nameIndexes []nameIndex
	weight
	// frames are the frames of one of the traces, leaf first.
	frames []stacks.FrameID
}

// foldStacks labels the frames of p and merges the traces with equal labels. The
// stacks are sorted by name, and each starts at its root, or at its leaf if
// o.Reverse is set. names is indexed by nameIndex.
func foldStacks(p *stacks.Profile, o options.Output) (folded []foldedStack, names []string) {
	folded, names = labelStacks(p, o)
	return mergeStacks(folded), names
}

// labelStacks returns one stack for each trace of p, in the same order.
func labelStacks(p *stacks.Profile, o options.Output) (folded []foldedStack, names []string) {
	// Thread labels are numbered after the frame labels.
	labels, threads, size := make([]string, len(p.Frames)), map[stacks.Thread]int{}, 0
	for id, frame := range p.Frames {
		labels[id] = formatLabel(frame, o.Style)
	}
	for _, trace := range p.Traces {
		size += len(trace.Frames) + 1
		if _, known := threads[trace.Thread]; o.Threads && !known && trace.Thread != (stacks.Thread{}) {
			threads[trace.Thread] = len(labels)
			labels = append(labels, formatLabel(trace.Thread.MarkerFrame(), 0))
		}
	}
	indexes, names := indexLabels(labels)

	folded = make([]foldedStack, len(p.Traces))
	all := make([]nameIndex, 0, size)
	for i, trace := range p.Traces {
		start := len(all)
		for _, id := range trace.Frames {
			all = append(all, indexes[id])
		}
		if id, ok := threads[trace.Thread]; ok {
			all = append(all, indexes[id])
		}
		if !o.Reverse {
			slices.Reverse(all[start:])
		}
		folded[i] = foldedStack{all[start:], weight{trace.Samples, trace.Total}, trace.Frames}
	}
	return folded, names
}

// packStacks copies the nameIndexes of the stacks into one array in stack order, so
// that a search reads memory sequentially.
func packStacks(sorted []foldedStack) {
	size := 0
	for _, s := range sorted {
		size += len(s.nameIndexes)
	}
	all := make([]nameIndex, 0, size)
	for i, s := range sorted {
		all = append(all, s.nameIndexes...)
		sorted[i].nameIndexes = all[len(all)-len(s.nameIndexes):]
	}
}

// indexLabels returns the nameIndex of each label, and the sorted distinct labels.
func indexLabels(labels []string) (indexes []nameIndex, names []string) {
	byName := make(map[string]nameIndex, len(labels))
	for _, label := range labels {
		byName[label] = 0
	}
	names = slices.Sorted(maps.Keys(byName))
	for r, name := range names {
		byName[name] = nameIndex(r)
	}
	for _, label := range labels {
		indexes = append(indexes, byName[label])
	}
	return indexes, names
}

func compareStacks(a, b foldedStack) int { return slices.Compare(a.nameIndexes, b.nameIndexes) }

// mergeStacks sorts all by name and sums equal stacks, in place.
func mergeStacks(all []foldedStack) []foldedStack {
	slices.SortFunc(all, compareStacks)
	merged := all[:0]
	for _, s := range all {
		if last := len(merged) - 1; last >= 0 && slices.Equal(merged[last].nameIndexes, s.nameIndexes) {
			merged[last].add(s.weight)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}
