package report

import (
	"slices"

	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap"
	"gcview/views"
)

// The numbers of classes in the text report. JSON includes all classes.
const histogramRowCount, promotionRowCount = 20, 10

// addClassSections adds the class histogram, unless the object graph supersedes it, and
// the promotions.
func (r *Report) addClassSections(p *document) {
	t := r.Last.Classes
	if t == nil {
		return
	}
	if r.Objects == nil {
		addHistogramSection(p, t)
	}
	classes := snapshot.SelectPromotionRows(t.Rows)
	if len(classes) == 0 {
		return
	}
	table := *t
	if r.Last == r.First { // A single reading cannot observe a promotion.
		table.PromotionStartGC.Known = false
	}
	p.addHeading("Promotions (sampled)")
	var rows [][]string
	addRows := func(nameTitle string, selected []snapshot.ClassRow) {
		rows = append(rows, []string{"promoted", "remembered", "WB-unprotected", nameTitle})
		for i := range min(len(selected), promotionRowCount) {
			cells := views.FormatPromotionRow(&table, &selected[i])
			rows = append(rows, append(cells[1:], cells[0]))
		}
	}
	addRows("class", classes)
	rows = append(rows, nil)
	addRows("type", snapshot.SelectPromotionRows(t.TypeRows))
	p.addTable("rrrl", rows)
	if table.PromotionStartGC.Known {
		p.addParagraph("Promotions since GC %d; those freed before the next reading are missed. The other columns are current.", t.PromotionStartGC.Value)
	}
}

func addHistogramSection(p *document, t *snapshot.ClassTable) {
	p.addHeading("Classes: " + heapmap.DescribeClassCoverage(t))
	total := t.SumRows()
	total.Name = "(all " + units.FormatCount(t.ClassCount) + ")"
	formatChange := func(n int64) string { return units.FormatSigned(n, units.FormatCount) }
	rows := [][]string{{"count", "slot bytes", "change", "class"}}
	for _, row := range append(slices.Clip(t.Rows[:min(len(t.Rows), histogramRowCount)]), total) {
		rows = append(rows, []string{units.FormatCount(row.Count), units.FormatBytes(row.SlotBytes), row.Change.FormatOr(formatChange, unknownPlaceholder), row.Name})
	}
	p.addTable("rrrl", rows)
	p.addParagraph("%s", views.DescribeClassBaseline(t))
}

// buildHistogramObject returns nil if the classes are unknown.
func (r *Report) buildHistogramObject() jsonObject {
	t := r.Last.Classes
	if t == nil {
		return nil
	}
	o := jsonObject{{"read_fraction", t.GetReadFraction()}, {"age", t.Age}, {"class_count", t.ClassCount}}
	if t.BaselineGC.Known && !t.IsChangeEstimated {
		o = append(o, jsonMember{"major_gc", t.BaselineGC.Value})
	}
	if t.BaselineGC.Known {
		o = append(o, jsonMember{"change_estimated", t.IsChangeEstimated})
	}
	var classes []jsonObject
	for _, row := range t.Rows {
		if row.Count > 0 || row.Change.Value != 0 {
			classes = append(classes, jsonObject{{"name", row.Name}, {"count", row.Count}, {"bytes", row.SlotBytes}}.appendIfKnown("change", row.Change))
		}
	}
	return append(o, jsonMember{"classes", classes})
}

// buildPromotionsObject returns nil if the classes are unknown.
func (r *Report) buildPromotionsObject() jsonObject {
	t := r.Last.Classes
	if t == nil {
		return nil
	}
	startGC := t.PromotionStartGC
	startGC.Known = startGC.Known && r.Last != r.First
	buildRows := func(rows []snapshot.ClassRow) (objects []jsonObject) {
		for _, row := range snapshot.SelectPromotionRows(rows) {
			o := jsonObject{{"name", row.Name}}.appendIfKnown("promoted", snapshot.Optional[int64]{Value: row.PromotedCount, Known: startGC.Known})
			objects = append(objects, append(o, jsonMember{"remembered", row.RememberedCount}, jsonMember{"wb_unprotected", row.UnprotectedCount}))
		}
		return objects
	}
	o := jsonObject{{"sampled", true}}.appendIfKnown("since_gc", startGC)
	return append(o, jsonMember{"classes", buildRows(t.Rows)}, jsonMember{"types", buildRows(t.TypeRows)})
}
