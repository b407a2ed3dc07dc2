package flame

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/units"
	"gcview/views/sanitize"
)

// writeText writes the summary, the top traces by total and the top leaf frames, in
// async-profiler's layout.
func writeText(w writer, p *stacks.Profile, o options.Output) {
	writeSummary(w, p)
	_, total := p.Sum()
	o.Reverse = true // leaf first
	traces, names := foldStacks(p, o)
	for _, s := range selectTopStacks(traces, o.Traces) {
		noun := p.Event.SampleUnit()
		if s.SampleCount != 1 {
			noun += "s"
		}
		w.printf("\n--- %d %s (%.2f%%), %d %s\n", s.TotalValue, unitName(p.Event), computePercent(s.TotalValue, total), s.SampleCount, noun)
		for i, r := range s.nameIndexes {
			w.printf("  [%2d] %s\n", i, names[r])
		}
	}

	if o.Flat == 0 {
		return
	}
	// writeTable sums the traces by their innermost frame that satisfies isRow, or else by
	// their leaf.
	writeTable := func(title string, isRow func(stacks.Kind) bool) {
		rows := make([]foldedStack, len(traces))
		for i, s := range traces {
			index := max(0, slices.IndexFunc(s.frames, func(id stacks.FrameID) bool { return isRow(p.Frames[id].Kind) }))
			rows[i] = foldedStack{nameIndexes: s.nameIndexes[index : index+1], weight: s.weight}
		}
		heading := p.Event.SampleUnit() + "s"
		w.printf("\n%12s  percent  %s  %s\n", unitName(p.Event), heading, title)
		w.printf("  ----------  -------  %s  %s\n", strings.Repeat("-", len(heading)), strings.Repeat("-", len(title)))
		for _, s := range selectTopStacks(mergeStacks(rows), o.Flat) {
			w.printf("%12d  %6.2f%%  %*d  %s\n", s.TotalValue, computePercent(s.TotalValue, total), len(heading), s.SampleCount, names[s.nameIndexes[0]])
		}
	}
	if p.Event == stacks.Malloc { // The leaf is usually a wrapper of malloc.
		writeTable("method", stacks.Kind.IsRubyMethod)
	}
	writeTable("top", func(kind stacks.Kind) bool { return kind != stacks.Class })
	if p.Event == stacks.Alloc {
		writeTable("class", func(kind stacks.Kind) bool { return kind == stacks.Class })
	}
}

func writeSummary(w writer, p *stacks.Profile) {
	row := func(key, value string) {
		w.printf("%-19s : %s\n", sanitize.EscapeLine(key), sanitize.EscapeLine(value))
	}
	samples, total := p.Sum()
	samples += p.DroppedSampleCount()

	w.print("--- Execution profile ---\n")
	row("Total "+p.Event.SampleUnit()+"s", fmt.Sprint(samples))
	for _, dropped := range p.Lost {
		row(dropped.Reason, fmt.Sprintf("%d (%.2f%%)", dropped.Samples, computePercent(dropped.Samples, samples)))
	}
	w.print("\n")
	row("Event", string(p.Event))
	row("Sum", formatTotal(p.Event, total))
	if p.Interval > 0 {
		row("Interval", formatTotal(p.Event, p.Interval))
	}
	if p.Duration > 0 {
		row("Duration", units.FormatSeconds(p.Duration.Seconds()))
	}
	if inGC := sumGCTotal(p); inGC > 0 {
		row("In the collector", fmt.Sprintf("%s (%.2f%%)", formatTotal(p.Event, inGC), computePercent(inGC, total)))
	}
	for _, note := range p.Notes {
		row("Note", note)
	}
	if !p.Event.IsHeapSnapshot() {
		row("Frame buffer usage", fmt.Sprintf("%.1f%%", 100*p.BufferUsage))
	}
}

// selectTopStacks sorts all by total and returns the first n.
func selectTopStacks(all []foldedStack, n int) []foldedStack {
	slices.SortStableFunc(all, func(a, b foldedStack) int {
		return cmp.Or(cmp.Compare(b.TotalValue, a.TotalValue), cmp.Compare(b.SampleCount, a.SampleCount))
	})
	return all[:min(n, len(all))]
}

// writeCollapsed writes "root;...;leaf COUNT" for each stack.
func writeCollapsed(w writer, p *stacks.Profile, o options.Output) {
	folded, names := foldStacks(p, o)
	for r, name := range names {
		// The format has no quoting, so the separator is escaped like a control character.
		names[r] = ";" + strings.ReplaceAll(name, ";", `\x3b`)
	}
	for _, s := range folded {
		w.print(names[s.nameIndexes[0]][1:])
		for _, r := range s.nameIndexes[1:] {
			w.print(names[r])
		}
		w.printf(" %d\n", s.selectCounter(o.UsesTotal(p.Event)))
	}
}
