// Package objects draws the Objects screen: lists of a heap dump's contents, in
// which every row opens a nested level.
package objects

import (
	"image"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"gcview/engine/graph"
	"gcview/engine/units"
	"gcview/views/canvas"
)

// A Level is a set of lists about the entire heap, a group of objects, or one
// object.
type Level struct {
	Title string
	// summary returns the lines shown above the lists.
	summary      func(showValues bool) []string
	lists        []*list
	currentIndex int
	// tabAreas contains the bounds of each list's tab in the last frame.
	tabAreas []image.Rectangle
}

// A list is a table whose rows are built only when they are visible.
type list struct {
	name string
	// description is shown above the rows, unless it is empty.
	description string
	// emptyMessage is shown when there are no rows.
	emptyMessage string
	columns      []canvas.Column
	rowCount     int
	buildRow     func(i int) Row
	// rowName returns buildRow(i).Name, and may be faster.
	rowName func(i int) string

	cursor canvas.ListState
	// filter is the active search, and pendingSearch replaces it on completion. Either
	// may be nil.
	filter, pendingSearch *Search
}

// A Row is one line of a list. Its functions may be slow.
type Row struct {
	// Name is the text of the last column, which the filter searches.
	Name string
	// ListObjects returns the objects that the row represents.
	ListObjects func() []graph.ID
	// Open returns the row's nested level, given the result of ListObjects.
	Open func(objects []graph.ID) *Level

	numericCells []string
	// value is shown after the name only on request.
	value string
	// note returns the description of the row, shown below the list.
	note func() string
}

func (l *Level) currentList() *list { return l.lists[l.currentIndex] }

// Cursor returns the cursor of the current list.
func (l *Level) Cursor() *canvas.ListState { return &l.currentList().cursor }

// SwitchList moves n lists to the right, and wraps around.
func (l *Level) SwitchList(n int) {
	l.currentIndex = (l.currentIndex + n + len(l.lists)) % len(l.lists)
}

// HandleClick switches to the list whose tab contains point, or else moves the
// cursor to point.
func (l *Level) HandleClick(point image.Point) {
	for i, tab := range l.tabAreas {
		if point.In(tab) {
			l.currentIndex = i
			return
		}
	}
	l.Cursor().SelectRowAt(point)
}

func (l *list) len() int {
	if l.filter != nil {
		return len(l.filter.matches)
	}
	return l.rowCount
}

func (l *list) rowAt(i int) Row {
	if l.filter != nil {
		i = l.filter.matches[i]
	}
	return l.buildRow(i)
}

// SelectedRow returns the row under the cursor, or false if the list is empty.
func (l *Level) SelectedRow() (Row, bool) {
	list := l.currentList()
	if list.cursor.Cursor >= list.len() {
		return Row{}, false
	}
	return list.rowAt(list.cursor.Cursor), true
}

const (
	// noteRowCount is the height of the description of the selected row.
	noteRowCount = 2
	// maxSummaryLineRows limits the height of one summary line, so that a long path
	// does not hide the other lines.
	maxSummaryLineRows = 3
)

// Draw draws the last of levels, with the preceding levels as breadcrumbs.
func Draw(c canvas.Canvas, levels []*Level, showValues bool) {
	l := levels[len(levels)-1]
	var summary canvas.TextBlock
	for _, summaryLine := range l.summary(showValues) {
		summary = summary.AppendParagraph(canvas.Plain, canvas.ElideMiddle(summaryLine, maxSummaryLineRows*(c.W-4)*3/4), c.W-4)
	}
	top, bottom := c.SplitY(min(len(summary), c.H/2) + 1)
	top.DrawPane(formatBreadcrumbs(levels, c.W-8), "", false).DrawBlock(summary, 0)

	list := l.currentList()
	note := units.FormatQuantity(list.len(), "row")
	if list.pendingSearch != nil {
		note = "searching " + units.FormatQuantity(list.rowCount, "row")
	} else if list.filter != nil {
		note += " with " + list.filter.text
	}
	title := list.name
	if len(l.lists) > 1 {
		title = "Lists" // The tabs show the list names.
	}
	content := bottom.DrawPane(title, note, true)
	content = content.RowsFrom(l.drawTabs(content))
	if list.description != "" {
		content = content.RowsFrom(content.DrawParagraph(0, canvas.Plain, list.description))
	}
	if list.rowCount == 0 {
		content.DrawNotice(list.emptyMessage)
		return
	}
	content.SubCanvas(0, 0, content.W, content.H-noteRowCount).DrawTable(list.buildTable(showValues), &list.cursor, true)
	if row, ok := l.SelectedRow(); ok {
		// In a tall pane, the note follows the titles and the rows of a short list.
		drawNote(content.SubCanvas(0, min(content.H-noteRowCount, 1+list.len()), content.W, noteRowCount), row, list.cursor.IsElided)
	} else {
		content.DrawNotice("No row matches. esc clears the filter.")
	}
}

// drawNote draws the note of row at the bottom of c, with its full name if elided
// is set.
func drawNote(c canvas.Canvas, row Row, elided bool) {
	note := row.note()
	if elided && !strings.HasSuffix(note, row.Name) {
		note = strings.TrimSuffix(row.Name+"; "+note, "; ")
	} else if !elided && note == row.Name {
		return
	}
	if lines := canvas.WrapText(note, c.W); len(lines) <= c.H {
		c.DrawParagraph(c.H-len(lines), canvas.Dim, note)
		return
	}
	for y, line := range strings.Split(ansi.Hardwrap(canvas.ElideMiddle(note, c.W*c.H), c.W, true), "\n") {
		c.DrawText(0, y, canvas.Dim, line)
	}
}

// formatBreadcrumbs joins the titles of as many of the last levels as fit in width.
func formatBreadcrumbs(levels []*Level, width int) string {
	text := canvas.ElideMiddle(levels[len(levels)-1].Title, width)
	for i := len(levels) - 2; i >= 0; i-- {
		longer := levels[i].Title + " / " + text
		if canvas.MeasureText(longer) > width {
			break
		}
		text = longer
	}
	return text
}

// drawTabs draws the list tabs, and returns the number of rows used.
func (l *Level) drawTabs(c canvas.Canvas) int {
	l.tabAreas = l.tabAreas[:0]
	if len(l.lists) == 1 {
		return 0
	}
	x, y := 0, 0
	for i, list := range l.lists {
		style, text := canvas.Plain, " "+list.name+" "
		if i == l.currentIndex {
			style, text = canvas.Accent, "["+list.name+"]"
		}
		width := canvas.MeasureText(text)
		if x+width > c.W {
			x, y = 0, y+1
		}
		l.tabAreas = append(l.tabAreas, c.SubCanvas(x, y, width, 1).Bounds())
		x = c.DrawText(x, y, style, text)
	}
	return y + 1
}

func (l *list) buildTable(showValues bool) canvas.Table {
	return canvas.Table{Columns: l.columns, RowCount: l.len(), BuildRow: func(i int) []canvas.Span {
		row := l.rowAt(i)
		var spans []canvas.Span
		for _, number := range row.numericCells {
			spans = append(spans, canvas.Plain.NewSpan(number))
		}
		if showValues && row.value != "" {
			row.Name += "  " + row.value
		}
		return append(spans, canvas.Plain.NewSpan(row.Name))
	}}
}

// newList returns a list of items. The last element of titles is the title of the
// name column, and the others are the titles of the numeric columns.
func newList[T any](name, emptyMessage string, titles []string, items []T, row func(T) Row) *list {
	l := &list{name: name, emptyMessage: emptyMessage, rowCount: len(items), buildRow: func(i int) Row { return row(items[i]) }}
	l.rowName = func(i int) string { return l.buildRow(i).Name }
	for _, title := range titles {
		l.columns = append(l.columns, canvas.Column{Title: title, MinWidth: 8, AlignRight: true})
	}
	l.columns[len(titles)-1] = canvas.Column{Title: titles[len(titles)-1], MinWidth: 16, IsFlexible: true}
	return l
}
