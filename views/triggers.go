package views

import (
	"cmp"
	"fmt"
	"slices"

	"gcview/engine/collector"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// A trigger is a counter that starts a collection, or makes the next collection
// major, when it exceeds its limit.
type trigger struct {
	name, description string
	value, limit      snapshot.Optional[int64]
	format            func(int64) string
	// majorFlag is the flag that the trigger sets in NeedMajor.
	majorFlag snapshot.Reason
}

func (t trigger) fractionOfLimit() snapshot.Optional[float64] {
	if !t.value.Known || !t.limit.Known {
		return snapshot.Optional[float64]{}
	}
	// If limit is 0, any positive value counts as 100%.
	return snapshot.Known(float64(t.value.Value) / float64(cmp.Or(t.limit.Value, t.value.Value, 1)))
}

const triggerCount = 5

// CountTriggerRows returns the number of rows that [DrawTriggers] needs, including
// one for the legend on a color terminal.
func CountTriggerRows(c canvas.Canvas) int {
	if c.Palette().Depth == palette.NoColor {
		return triggerCount
	}
	return triggerCount + 1
}

func buildTriggers(f *Frame) [triggerCount]trigger {
	const startSuffix = " At 100% a GC starts."
	majorSuffix := " At 100% the next GC is major."
	if f.Snapshot.Switches&snapshot.SwitchMajorsOff != 0 {
		majorSuffix = " Major GCs are off."
	}
	newTrigger := func(name, description, key string, format func(int64) string, majorFlag snapshot.Reason) trigger {
		return trigger{name, description, f.Snapshot.Stat.Get(key), f.Snapshot.Stat.Get(key + "_limit"), format, majorFlag}
	}
	slots := findFullestPool(f)
	slots.description, slots.format, slots.majorFlag = "Slots in use in the fullest pool."+startSuffix, units.FormatCount, snapshot.MajorByNofree
	return [...]trigger{
		slots,
		newTrigger("malloc", "Bytes from malloc since the last GC."+startSuffix, "malloc_increase_bytes", units.FormatBytes, 0),
		newTrigger("old objects", "Objects that have survived three GCs."+majorSuffix, "old_objects", units.FormatCount, snapshot.MajorByOldgen),
		newTrigger("oldmalloc", "Bytes from malloc since the last major GC."+majorSuffix, "oldmalloc_increase_bytes", units.FormatBytes, snapshot.MajorByOldmalloc),
		newTrigger("shady", "Remembered objects with no write barrier."+majorSuffix, "remembered_wb_unprotected_objects", units.FormatCount, snapshot.MajorByShady),
	}
}

// findFullestPool returns the trigger of the pool with the highest occupancy, which
// starts a collection for all pools. Unswept garbage counts as available.
func findFullestPool(f *Frame) trigger {
	fullest := trigger{name: "slots"}
	for i, pool := range f.Snapshot.Pools {
		slots, available := f.poolTotals[i].SlotCount(), f.poolTotals[i].StateCounts[snapshot.StateFree]
		if f.Snapshot.Phase == snapshot.PhaseSweep {
			available += f.poolTotals[i].UnsweptGarbageCount
		}
		t := trigger{
			name:  fmt.Sprintf("%d B slots", pool.SlotSize),
			value: snapshot.Known(int64(slots - available)),
			limit: snapshot.Known(computePoolCapacity(f.Snapshot, i, int64(slots))),
		}
		if slots > 0 && (!fullest.value.Known || t.fractionOfLimit().Value > fullest.fractionOfLimit().Value) {
			fullest = t
		}
	}
	return fullest
}

// computePoolCapacity returns the number of slots that pool i can grow to before it
// triggers a collection.
func computePoolCapacity(s *snapshot.Snapshot, i int, slots int64) int64 {
	pool := s.Pools[i]
	// If all pools share heap_allocatable_slots, each pool can grow to its initial size
	// without reducing that counter.
	if allocatable := s.Stat.Get("heap_allocatable_slots"); allocatable.Known {
		policy, _ := collector.LookupPolicy(s.Source.Ruby) // An unknown version uses the default values.
		return max(slots, int64(policy.ResolveValues(s.Source.Settings)[policy.InitSlotsVariable(i)])) + allocatable.Value
	}
	allocatable := pool.Stat.Get("heap_allocatable_pages")
	if !allocatable.Known {
		allocatable = s.Stat.Get("heap_allocatable_pages")
	}
	return slots + allocatable.Value*int64(s.PageSize/max(pool.SlotSize, snapshot.BaseSlotSize))
}

// severityLevels maps a trigger's fraction of its limit to the color of its bar.
var severityLevels = []struct {
	minFraction float64
	barColor    palette.Color
}{{0, palette.Green}, {0.7, palette.Orange}, {0.9, palette.Vermilion}}

// DrawTriggers draws each trigger as a percentage of its limit. A larger pane also
// shows values and descriptions.
func DrawTriggers(c canvas.Canvas, f *Frame, title string, focused bool) {
	const expandedRowHeight = 3
	note := "% of limit"
	if f.Snapshot.Switches&snapshot.SwitchMajorsOff != 0 {
		note = "major GCs are off"
	} else if f.Snapshot.NeedMajor.IsMajor() {
		note = "! next is major"
	}
	content, rowHeight := c.DrawPane(title, note, focused), 1
	if content.H >= expandedRowHeight*triggerCount {
		rowHeight = expandedRowHeight
	}
	for i, t := range buildTriggers(f) {
		t.draw(content.SubCanvas(0, i*rowHeight, content.W, rowHeight), f.Snapshot.NeedMajor&t.majorFlag != 0)
	}
	if CountTriggerRows(c) > triggerCount {
		var legend []canvas.SpanGroup
		for _, level := range severityLevels {
			legend = append(legend, newLegendEntry(c, level.barColor, "■", "from "+formatPercentOfLimit(level.minFraction)))
		}
		content.RowsFrom(min(content.H-1, rowHeight*triggerCount)).DrawFlowLayout(2, legend...)
	}
}

func (t trigger) draw(c canvas.Canvas, requested bool) {
	const nameWidth, percentWidth, valuesWidth, minBarWidth = 12, 7, 28, 12
	c.DrawText(0, 0, canvas.Plain, t.name)
	c.DrawText(2, 1, canvas.Dim, t.description)
	end := c.W
	if end >= nameWidth+minBarWidth+percentWidth+valuesWidth {
		end -= valuesWidth
		c.DrawTextRight(0, canvas.Plain, formatOptional(t.value, t.format)+" of "+formatOptional(t.limit, t.format))
	}
	fraction, barColor := t.fractionOfLimit(), palette.Default
	for _, level := range severityLevels {
		if fraction.Known && fraction.Value >= level.minFraction {
			barColor = level.barColor
		}
	}
	if fraction.Known {
		c.DrawBar(nameWidth, 0, end-nameWidth-percentWidth, barColor, fraction.Value)
	}
	c.SubCanvas(0, 0, end-2, 1).DrawTextRight(0, canvas.NewColorStyle(barColor), formatOptional(fraction, formatPercentOfLimit))
	if requested {
		c.SetCell(end-1, 0, canvas.Error, "!")
	}
}

func formatPercentOfLimit(fraction float64) string {
	return fmt.Sprintf("%.0f%%", min(fraction, 9.99)*100)
}

// FormatCompactStats summarizes the mark stack and the triggers in one line, for
// screens too small for their panes.
func FormatCompactStats(f *Frame) string {
	all := buildTriggers(f)
	nearest := slices.MaxFunc(all[:], func(a, b trigger) int { return cmp.Compare(a.fractionOfLimit().Value, b.fractionOfLimit().Value) })
	return fmt.Sprintf("mark stack %s, %s at %s; tab shows more", formatOptionalCount(f.Snapshot.MarkStack.Depth), nearest.name, formatOptional(nearest.fractionOfLimit(), formatPercentOfLimit))
}
