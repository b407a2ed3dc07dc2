package canvas

import "image"

// A ListState is the cursor and scroll position of a list. Drawing a table updates
// it with the current row count and area.
type ListState struct {
	// Cursor is the index of the selected row.
	Cursor int
	// IsElided is true if the selected row's text was elided in the last frame.
	IsElided         bool
	topRow, rowCount int
	// area is the bounds of the rows in the last frame.
	area image.Rectangle
}

// MoveCursor moves the cursor by n rows, clamped to the list.
func (l *ListState) MoveCursor(n int) { l.Cursor = max(0, min(l.Cursor+n, l.rowCount-1)) }

// VisibleRowCount returns the number of visible rows.
func (l *ListState) VisibleRowCount() int { return max(1, l.area.Dy()) }

// SelectRowAt moves the cursor to the row at point, in terminal coordinates, and
// reports whether point is on a row.
func (l *ListState) SelectRowAt(point image.Point) bool {
	row := l.topRow + point.Y - l.area.Min.Y
	if !point.In(l.area) || row >= l.rowCount {
		return false
	}
	l.Cursor = row
	return true
}

// ScrollToCursor scrolls by the minimum that keeps the cursor visible on c, and
// returns the visible row range [first, end).
func (l *ListState) ScrollToCursor(c Canvas, rowCount int) (first, end int) {
	l.rowCount, l.area = rowCount, c.Bounds()
	l.MoveCursor(0)
	l.topRow = max(0, min(max(l.topRow, l.Cursor-c.H+1), l.Cursor, rowCount-c.H))
	return l.topRow, min(rowCount, l.topRow+c.H)
}

// A Column is one column of a [Table].
type Column struct {
	Title string
	// MinWidth is the minimum width. A column grows to fit the visible rows, unless
	// IsFlexible is set: such a column uses the remaining width, and elides its text.
	MinWidth   int
	IsFlexible bool
	// AlignRight right-aligns the column.
	AlignRight bool
	// KeepsStyle exempts the column from the style of the selected row, which would hide
	// the color of a swatch and invert a sparkline.
	KeepsStyle bool
	// Elide, if not nil, replaces [ElideMiddle] for a flexible column.
	Elide func(text string, width int) string
}

// A Table is a table whose rows are built only when they are visible.
type Table struct {
	// Columns that do not fit are omitted, starting from the last.
	Columns  []Column
	RowCount int
	// BuildRow returns a span for each column.
	BuildRow func(i int) []Span
}

const columnGap = 2

// DrawTable draws t, below a header row if any column has a title. The cursor of
// list is shown if focused is set.
func (c Canvas) DrawTable(t Table, list *ListState, focused bool) {
	titles, body := make([]Span, len(t.Columns)), c
	for i, column := range t.Columns {
		if titles[i] = Dim.NewSpan(column.Title); column.Title != "" {
			body = c.RowsFrom(1)
		}
	}
	first, end := list.ScrollToCursor(body, t.RowCount)
	rows := [][]Span{titles}
	for i := first; i < end; i++ {
		rows = append(rows, t.BuildRow(i))
	}
	widths := t.computeWidths(rows, c.W)

	t.drawRow(c, widths, titles, false)
	for y, row := range rows[1:] {
		isSelected := first+y == list.Cursor
		if elided := t.drawRow(body.RowsFrom(y), widths, row, focused && isSelected); isSelected {
			list.IsElided = elided
		}
	}
}

// computeWidths distributes availableWidth among the columns that fit.
func (t Table) computeWidths(rows [][]Span, availableWidth int) []int {
	var widths []int
	flexibleIndex := -1
	for i, column := range t.Columns {
		width := max(column.MinWidth, MeasureText(column.Title))
		if !column.IsFlexible {
			for _, row := range rows {
				width = max(width, MeasureText(row[i].Text))
			}
		}
		if i > 0 && width > availableWidth {
			break
		}
		if column.IsFlexible {
			flexibleIndex = i
		}
		widths = append(widths, width)
		availableWidth -= width + columnGap
	}
	if flexibleIndex >= 0 {
		widths[flexibleIndex] += availableWidth + columnGap
	}
	return widths
}

func (t Table) drawRow(c Canvas, widths []int, row []Span, selected bool) (elided bool) {
	if selected {
		c.SubCanvas(0, 0, c.W, 1).Fill(Selected, " ")
	}
	x := 0
	for i, width := range widths {
		span, box := row[i], c.SubCanvas(x, 0, width, 1)
		column := &t.Columns[i]
		if selected && !column.KeepsStyle {
			span.Style = Selected
		}
		if column.IsFlexible && MeasureText(span.Text) > width {
			elide := column.Elide
			if elide == nil {
				elide = ElideMiddle
			}
			span.Text, elided = elide(span.Text, width), true
		}
		if column.AlignRight {
			box.DrawTextRight(0, span.Style, span.Text)
		} else {
			box.DrawText(0, 0, span.Style, span.Text)
		}
		x += width + columnGap
	}
	return elided
}
