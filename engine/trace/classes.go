package trace

import (
	"cmp"
	"math"
	"slices"

	"gcview/engine/snapshot"
)

// The sections of [snapshot.ClassTable].
const (
	tagClassSummary sectionTag = 12
	tagClassRows    sectionTag = 13
)

// A classColumn is one numeric field of [snapshot.ClassRow].
type classColumn struct {
	// topRowCount is the number of rows that are stored for their magnitude in this column.
	topRowCount int
	getValue    func(*snapshot.ClassRow) (value int64, isStored bool)
	setValue    func(*snapshot.ClassRow, int64)
}

// newCountColumn returns a column that omits zeros.
func newCountColumn(topRowCount int, getField func(*snapshot.ClassRow) *int64) classColumn {
	return classColumn{
		topRowCount,
		func(r *snapshot.ClassRow) (int64, bool) { return *getField(r), *getField(r) != 0 },
		func(r *snapshot.ClassRow, value int64) { *getField(r) = value },
	}
}

// classColumns is in the order of the section.
var classColumns = [...]classColumn{
	newCountColumn(20, func(r *snapshot.ClassRow) *int64 { return &r.Count }),
	newCountColumn(50, func(r *snapshot.ClassRow) *int64 { return &r.SlotBytes }),
	newCountColumn(20, func(r *snapshot.ClassRow) *int64 { return &r.PromotedCount }),
	newCountColumn(10, func(r *snapshot.ClassRow) *int64 { return &r.RememberedCount }),
	newCountColumn(10, func(r *snapshot.ClassRow) *int64 { return &r.UnprotectedCount }),
	{
		20,
		func(r *snapshot.ClassRow) (int64, bool) { return r.Change.Value, r.Change.Known },
		func(r *snapshot.ClassRow, value int64) { r.Change = snapshot.Known(value) },
	},
}

// A classRowSeries stores successive lists of rows, as one list of values per column.
type classRowSeries [len(classColumns)]valueSeries

// classSeries is the codec state of the class sections.
type classSeries struct {
	summary        valueSeries
	classes, types classRowSeries
	// rows and typeRows are the rows last encoded, or decoded if areRowsBuilt.
	rows, typeRows []snapshot.ClassRow
	areRowsBuilt   bool
}

func (c *classSeries) appendSummary(b []byte, t *snapshot.ClassTable) []byte {
	var values snapshot.Values
	if t != nil {
		values = snapshot.Values{
			{Name: "classes", Count: t.ClassCount},
			{Name: "pages_read", Count: t.ReadPageCount},
			{Name: "pages", Count: t.PageCount},
			{Name: "age_ms", Count: int64(math.Ceil(t.Age * 1000))},
			{Name: "change_estimated", Count: int64(boolToInt(t.IsChangeEstimated))},
		}
		if t.BaselineGC.Known {
			values = append(values, snapshot.Value{Name: "baseline_gc", Count: t.BaselineGC.Value})
		}
		if t.PromotionStartGC.Known {
			values = append(values, snapshot.Value{Name: "promotion_start_gc", Count: t.PromotionStartGC.Value})
		}
	}
	return c.summary.appendDeltaIfChanged(b, values)
}

// appendRows appends nothing if the rows of t are unchanged.
func (c *classSeries) appendRows(b []byte, t *snapshot.ClassTable) []byte {
	if t == nil || areSlicesEqual(t.Rows, c.rows) && areSlicesEqual(t.TypeRows, c.typeRows) {
		return b
	}
	c.rows, c.typeRows = t.Rows, t.TypeRows
	return c.types.appendDelta(c.classes.appendDelta(b, selectTopRows(t.Rows)), selectTopRows(t.TypeRows))
}

// selectTopRows returns the top rows of each column. They are sorted by name, an order
// that rarely changes between frames.
func selectTopRows(rows []snapshot.ClassRow) (selected []*snapshot.ClassRow) {
	type candidate struct {
		row       *snapshot.ClassRow
		magnitude int64
	}
	var candidates []candidate
	for _, column := range classColumns {
		candidates = candidates[:0]
		for i := range rows {
			if value, _ := column.getValue(&rows[i]); value != 0 {
				candidates = append(candidates, candidate{&rows[i], max(value, -value)})
			}
		}
		slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.magnitude, a.magnitude) })
		topRowCount := column.topRowCount
		if len(rows) <= snapshot.NumTypes {
			topRowCount = len(rows)
		}
		for _, c := range candidates[:min(len(candidates), topRowCount)] {
			selected = append(selected, c.row)
		}
	}
	slices.SortFunc(selected, func(a, b *snapshot.ClassRow) int { return cmp.Compare(a.Name, b.Name) })
	return slices.Compact(selected)
}

// maxClassNames is the size at which a column's table of names is emptied. It is far
// below maxNames, because a new name costs a linear search.
const maxClassNames = 512

func (s *classRowSeries) appendDelta(b []byte, rows []*snapshot.ClassRow) []byte {
	for i, column := range classColumns {
		var values snapshot.Values
		for _, row := range rows {
			if value, isStored := column.getValue(row); isStored {
				values = append(values, snapshot.Value{Name: row.Name, Count: value})
			}
		}
		isFull := len(s[i].entries)+len(values) > maxClassNames
		if isFull {
			s[i] = valueSeries{}
		}
		b = s[i].appendDelta(appendCount(b, boolToInt(isFull)), values)
	}
	return b
}

func (c *classSeries) readRows(w *wireReader) {
	c.areRowsBuilt = false
	for _, s := range []*classRowSeries{&c.classes, &c.types} {
		for i := range s {
			if w.readCount("the reset flag of a class column", 1) == 1 {
				s[i] = valueSeries{}
			}
			s[i].readDelta(w)
		}
	}
}

func (s *classRowSeries) buildRows() (rows []snapshot.ClassRow) {
	indexByName := map[string]int{}
	for i, column := range classColumns {
		for _, value := range s[i].currentValues() {
			index, ok := indexByName[value.Name]
			if !ok {
				index, indexByName[value.Name], rows = len(rows), len(rows), append(rows, snapshot.ClassRow{Name: value.Name})
			}
			column.setValue(&rows[index], value.Count)
		}
	}
	slices.SortFunc(rows, snapshot.CompareBySlotBytes)
	return rows
}

// buildTable returns the decoded table, or nil if the frame has none.
func (c *classSeries) buildTable() *snapshot.ClassTable {
	summary := c.summary.currentValues()
	if len(summary) == 0 {
		return nil
	}
	if !c.areRowsBuilt {
		c.rows, c.typeRows, c.areRowsBuilt = c.classes.buildRows(), c.types.buildRows(), true
	}
	return &snapshot.ClassTable{
		Rows: c.rows, TypeRows: c.typeRows, ClassCount: summary.Get("classes").Value,
		ReadPageCount: summary.Get("pages_read").Value, PageCount: summary.Get("pages").Value,
		Age: float64(summary.Get("age_ms").Value) / 1000, IsChangeEstimated: summary.Get("change_estimated").Value != 0,
		BaselineGC: summary.Get("baseline_gc"), PromotionStartGC: summary.Get("promotion_start_gc"),
	}
}
