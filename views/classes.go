package views

import (
	"cmp"
	"fmt"
	"slices"

	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap"
	"gcview/views/canvas"
)

// classOrders lists the sort orders of the histogram. Ties keep the order of the table.
var classOrders = []struct {
	columnTitle string
	getKey      func(*snapshot.ClassRow) int64
}{
	{"bytes", func(r *snapshot.ClassRow) int64 { return r.SlotBytes }},
	{"change", func(r *snapshot.ClassRow) int64 { return r.Change.Value }},
	{"count", func(r *snapshot.ClassRow) int64 { return r.Count }},
}

// A ClassList is the cursor of a table of classes.
type ClassList struct {
	canvas.ListState
	// rows contains the rows of the last frame, which were selected for rowsKey.
	rows    []snapshot.ClassRow
	rowsKey classRowsKey
}

// A classRowsKey contains the inputs that determine the rows of a [ClassList].
type classRowsKey struct {
	firstRow   *snapshot.ClassRow
	query      heapmap.ClassQuery
	orderIndex int
}

// GetSelectedName returns the class at the cursor, or "" if the table is empty.
func (l *ClassList) GetSelectedName() string {
	if l.Cursor >= len(l.rows) {
		return ""
	}
	return l.rows[l.Cursor].Name
}

// updateRows sets the rows to those of selectRows that match a substring query, unless
// key is unchanged. The cursor stays on its class unless it is on the first row.
func (l *ClassList) updateRows(key classRowsKey, selectRows func() []snapshot.ClassRow) {
	if key == l.rowsKey {
		return
	}
	rows, query := selectRows(), key.query
	if query.Text != "" && !query.IsExact {
		rows = slices.DeleteFunc(rows, func(r snapshot.ClassRow) bool { return !query.Matches(r.Name) })
	}
	if name := l.GetSelectedName(); l.Cursor > 0 {
		l.Cursor = max(0, slices.IndexFunc(rows, func(r snapshot.ClassRow) bool { return r.Name == name }))
	}
	l.rows, l.rowsKey = rows, key
}

// ClassesView draws the class histogram and the promotions.
type ClassesView struct {
	Layer                 *heapmap.ClassLayer
	Histogram, Promotions ClassList
	// orderIndex is an index into classOrders.
	orderIndex int
}

// SelectNextOrder sorts the histogram by its next column.
func (v *ClassesView) SelectNextOrder() {
	v.orderIndex, v.Histogram.Cursor = (v.orderIndex+1)%len(classOrders), 0
}

// SelectClass moves the histogram's cursor to the class name, and reports whether s has it.
func (v *ClassesView) SelectClass(s *snapshot.Snapshot, name string) bool {
	if s.Classes == nil {
		return false
	}
	i := slices.IndexFunc(s.Classes.Rows, func(r snapshot.ClassRow) bool { return r.Name == name })
	if i >= 0 {
		v.Histogram.rows, v.Histogram.rowsKey, v.Histogram.Cursor = s.Classes.Rows, classRowsKey{}, i
	}
	return i >= 0
}

// DescribeClassBaseline states what the changes of t are relative to.
func DescribeClassBaseline(t *snapshot.ClassTable) string {
	switch {
	case !t.BaselineGC.Known:
		return "change: no major GC counted yet"
	case t.IsChangeEstimated:
		return "change: estimated, since the last major GC"
	default:
		return fmt.Sprintf("change: since major GC %d", t.BaselineGC.Value)
	}
}

const noClassesNotice = "No classes have been read in this frame."

// DrawHistogram draws the count, slot bytes and change of each class.
func (v *ClassesView) DrawHistogram(c canvas.Canvas, s *snapshot.Snapshot, title string, focused bool) {
	t := s.Classes
	if t == nil || len(t.Rows) == 0 {
		v.Histogram = ClassList{}
		c.DrawPane(title, "", focused).DrawNotice(noClassesNotice)
		return
	}
	order := classOrders[v.orderIndex]
	v.Histogram.updateRows(classRowsKey{&t.Rows[0], v.Layer.Query, v.orderIndex}, func() []snapshot.ClassRow {
		return slices.SortedStableFunc(slices.Values(t.Rows), func(a, b snapshot.ClassRow) int { return cmp.Compare(order.getKey(&b), order.getKey(&a)) })
	})
	rows := v.Histogram.rows
	note := units.FormatQuantity(len(rows), "row")
	if int64(len(rows)) < t.ClassCount {
		note += " of " + units.FormatCount(t.ClassCount)
	}
	content := c.DrawPane(title, note, focused)
	footer := []canvas.SpanGroup{{canvas.Dim.NewSpan(heapmap.DescribeClassCoverage(t))}}
	if !s.Source.Traits().IsHeapImage {
		footer = append(footer, canvas.SpanGroup{canvas.Dim.NewSpan(DescribeClassBaseline(t))})
	}
	footerHeight := content.SubCanvas(0, 0, content.W, 0).DrawFlowLayout(3, footer...)
	content.RowsFrom(content.H-footerHeight).DrawFlowLayout(3, footer...)
	if content = content.SubCanvas(0, 0, content.W, content.H-footerHeight); len(rows) == 0 {
		content.DrawNotice("No class matches. esc clears the search.")
		return
	}
	columns := []canvas.Column{{KeepsStyle: true}, {Title: "class", IsFlexible: true}, {Title: "count"}, {Title: "bytes"}, {Title: "change"}}
	for i := 2; i < len(columns); i++ {
		if columns[i].AlignRight = true; columns[i].Title == order.columnTitle {
			columns[i].Title = "↓" + order.columnTitle
		}
	}
	firstColumn := 1 // Without the layer, there are no swatches.
	if v.Layer.Prepare(s) {
		firstColumn = 0
	}
	content.DrawTable(canvas.Table{Columns: columns[firstColumn:], RowCount: len(rows), BuildRow: func(i int) []canvas.Span {
		row, swatch := &rows[i], v.Layer.GetSwatch(rows[i].Name)
		return []canvas.Span{
			newLegendEntry(c, swatch.Color, swatch.Glyph, "")[0], canvas.Plain.NewSpan(row.Name),
			canvas.Plain.NewSpan(units.FormatCount(row.Count)), canvas.Plain.NewSpan(units.FormatBytes(row.SlotBytes)),
			formatDelta(row.Count, snapshot.Optional[int64]{Value: row.Count - row.Change.Value, Known: row.Change.Known}),
		}[firstColumn:]
	}}, &v.Histogram.ListState, focused)
}

// DrawPromotions draws the promoted, remembered and WB-unprotected objects by class and,
// if the pane is large enough, by type.
func (v *ClassesView) DrawPromotions(c canvas.Canvas, s *snapshot.Snapshot, title string, focused bool) {
	const minHeightForTypes = 16
	t, note := s.Classes, ""
	if t == nil || len(t.Rows) == 0 {
		v.Promotions = ClassList{}
		c.DrawPane(title, "", focused).DrawNotice(noClassesNotice)
		return
	}
	if t.PromotionStartGC.Known {
		note = fmt.Sprint("sampled since GC ", t.PromotionStartGC.Value)
	}
	content := c.DrawPane(title, note, focused)
	v.Promotions.updateRows(classRowsKey{firstRow: &t.Rows[0], query: v.Layer.Query}, func() []snapshot.ClassRow { return snapshot.SelectPromotionRows(t.Rows) })
	if len(v.Promotions.rows) == 0 {
		content.DrawNotice("No promoted, remembered or WB-unprotected object matches.")
		return
	}
	if content.H >= minHeightForTypes {
		types := snapshot.SelectPromotionRows(t.TypeRows)
		y := content.H - min(len(types)+1, content.H/3)
		drawPromotionTable(content.RowsFrom(y), t, "type", &ClassList{rows: types}, false)
		content = content.SubCanvas(0, 0, content.W, y-1)
	}
	drawPromotionTable(content, t, "class", &v.Promotions, focused)
}

func drawPromotionTable(c canvas.Canvas, t *snapshot.ClassTable, nameTitle string, list *ClassList, focused bool) {
	const minWidthForFullTitles = 70
	titles := []string{"promoted", "remem.", "shady"}
	if c.W >= minWidthForFullTitles {
		titles = []string{"promoted", "remembered", "WB-unprotected"}
	}
	columns := []canvas.Column{{Title: nameTitle, IsFlexible: true}}
	for _, title := range titles {
		columns = append(columns, canvas.Column{Title: title, AlignRight: true})
	}
	c.DrawTable(canvas.Table{Columns: columns, RowCount: len(list.rows), BuildRow: func(i int) (spans []canvas.Span) {
		for _, cell := range FormatPromotionRow(t, &list.rows[i]) {
			if cell == "0" || cell == unknownPlaceholder {
				spans = append(spans, canvas.Dim.NewSpan(cell))
			} else {
				spans = append(spans, canvas.Plain.NewSpan(cell))
			}
		}
		return spans
	}}, &list.ListState, focused)
}

// FormatPromotionRow returns the name of row, a row of t, and its promoted, remembered and
// WB-unprotected counts.
func FormatPromotionRow(t *snapshot.ClassTable, row *snapshot.ClassRow) []string {
	promoted := snapshot.Optional[int64]{Value: row.PromotedCount, Known: t.PromotionStartGC.Known}
	return []string{row.Name, formatOptionalCount(promoted), units.FormatCount(row.RememberedCount), units.FormatCount(row.UnprotectedCount)}
}

// BuildPromotionTypeTables returns the counts of t by type, named as the RGENGC_PROFILE
// tables of [snapshot.Snapshot.Profile] are.
func BuildPromotionTypeTables(t *snapshot.ClassTable) (values snapshot.Values) {
	if t == nil || !t.PromotionStartGC.Known {
		return nil
	}
	var remembered, unprotected snapshot.Values
	appendCount := func(table *snapshot.Values, name string, count int64) {
		if count > 0 {
			*table = append(*table, snapshot.Value{Name: name, Count: count})
		}
	}
	for _, row := range snapshot.SelectPromotionRows(t.TypeRows) {
		appendCount(&values, "promoted_types."+row.Name, row.PromotedCount)
		appendCount(&remembered, "remembered_types."+row.Name, row.RememberedCount)
		appendCount(&unprotected, "wb_unprotected_types."+row.Name, row.UnprotectedCount)
	}
	return slices.Concat(values, remembered, unprotected)
}
