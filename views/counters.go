package views

import (
	"fmt"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// CountersView is the table of all counters of a source.
type CountersView struct {
	canvas.ListState
	// Filter selects the counters whose name or group contains this substring.
	Filter string
}

// A counterRow is a counter with its group: the Ruby method or header that defines
// it.
type counterRow struct {
	snapshot.Value
	group string
}

// priorityCounters lists the counters that are sorted first, since a small pane
// shows only a few rows.
var priorityCounters = []string{
	"heap_live_slots", "heap_free_slots", "heap_marked_slots", "old_objects", "heap_allocated_pages",
	"total_freed_objects", "obj_newobj", "obj_promote", "minor_gc_count", "major_gc_count",
}

func (v *CountersView) buildRows(s *snapshot.Snapshot) []counterRow {
	var first, rest []counterRow
	filter := strings.ToLower(v.Filter)
	addGroup := func(group, prefix string, values snapshot.Values) {
		matchesGroup := strings.Contains(strings.ToLower(group), filter)
		for _, value := range values {
			if value.Name = prefix + value.Name; !matchesGroup && !strings.Contains(strings.ToLower(value.Name), filter) {
				continue
			}
			if slices.Contains(priorityCounters, value.Name) {
				first = append(first, counterRow{value, group})
			} else {
				rest = append(rest, counterRow{value, group})
			}
		}
	}
	addGroup("GC.stat", "", s.Stat)
	addGroup("debug counter", "", s.Counters)
	addGroup("profile", "", s.Profile)
	addGroup("sampled", "~", BuildPromotionTypeTables(s.Classes))
	for _, pool := range s.Pools {
		addGroup("GC.stat_heap", fmt.Sprintf("%d B: ", pool.SlotSize), pool.Stat)
	}
	slices.SortFunc(first, func(a, b counterRow) int {
		return slices.Index(priorityCounters, a.Name) - slices.Index(priorityCounters, b.Name)
	})
	return append(first, rest...)
}

// Draw draws the counters with their change since this cycle began.
func (v *CountersView) Draw(c canvas.Canvas, s *snapshot.Snapshot, title string, focused bool) {
	rows := v.buildRows(s)
	note := units.FormatQuantity(len(rows), "row")
	if v.Filter != "" {
		note = "/" + v.Filter + ": " + note
	}
	content := c.DrawPane(title, note, focused)
	if len(rows) == 0 {
		message := "No counter matches. esc clears the filter."
		if v.Filter == "" {
			message = "This frame has no counters."
		}
		content.DrawNotice(message)
		return
	}
	columns := []canvas.Column{{Title: "name", IsFlexible: true}, {Title: "value", AlignRight: true}, {Title: "this GC", AlignRight: true}}
	const minWidthForGroup, nameWidth = 76, 42
	if content.W >= minWidthForGroup {
		columns[0] = canvas.Column{Title: "name", MinWidth: nameWidth}
		columns = append(columns, canvas.Column{Title: "from"})
	}
	content.DrawTable(canvas.Table{Columns: columns, RowCount: len(rows), BuildRow: func(i int) []canvas.Span {
		row := rows[i]
		return []canvas.Span{
			canvas.Plain.NewSpan(row.Name), canvas.Plain.NewSpan(units.FormatCount(row.Count)),
			formatDelta(row.Count, s.ValuesAtCycleStart.Get(row.Name)), canvas.Dim.NewSpan(row.group),
		}
	}}, &v.ListState, focused)
}

func formatDelta(current int64, before snapshot.Optional[int64]) canvas.Span {
	switch n := current - before.Value; {
	case !before.Known:
		return canvas.Dim.NewSpan(unknownPlaceholder)
	case n > 0:
		return canvas.NewColorStyle(palette.Accent).NewSpan(units.FormatSigned(n, units.FormatCount))
	case n < 0:
		return canvas.Warning.NewSpan(units.FormatCount(n))
	}
	return canvas.Dim.NewSpan("0")
}
