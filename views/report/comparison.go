package report

import (
	"cmp"
	"io"
	"math"
	"slices"
	"strings"

	"gcview/engine/analysis"
	"gcview/engine/compare"
	"gcview/engine/profile/stacks"
	"gcview/engine/task"
)

// maxMethodRows is the maximum number of rows in a table of methods.
const maxMethodRows = 20

// A MetricChanges is the part that the diffs of traces, heaps and profiles share.
type MetricChanges struct {
	Metrics []compare.Metric `json:"metrics"`
	Checks  []compare.Check  `json:"limits,omitempty"`
	// Caveats lists the differences between the inputs that limit their comparison.
	Caveats []string `json:"notes,omitempty"`
}

// A Comparison is the diff of two traces or of two profiles.
type Comparison struct {
	MetricChanges
	Warnings []task.Warning `json:"problems"`

	// Runs contains the earlier and the later run of two traces.
	Runs []*analysis.Run `json:"-"`

	// The remaining fields are set for profiles.
	Event    stacks.Event           `json:"event,omitempty"`
	Methods  []compare.MethodChange `json:"methods,omitzero"`
	Profiles *compare.ProfilePair   `json:"-"`
}

// WriteJSON writes the comparison as one object.
func (c *Comparison) WriteJSON(w io.Writer) error { return WriteJSON(w, c) }

// WriteText writes the comparison as human-readable text.
func (c *Comparison) WriteText(w io.Writer) error { return c.buildDocument().writeText(w) }

// WriteHTML writes the content of WriteText as one self-contained page.
func (c *Comparison) WriteHTML(w io.Writer) error { return c.buildDocument().writeHTML(w) }

func (c *Comparison) buildDocument() *document {
	var p document
	p.addHeading(strings.TrimSuffix("Change in "+string(c.Event), " in "))
	p.addTable("lrrrrl", c.buildMetricRows())
	p.addMarkup(c.writeRunPlots)
	if c.Profiles != nil {
		p.addMarkup(c.writeFlameGraph)
		for _, table := range c.buildMethodTables() {
			p.addHeading(table.title)
			if p.addTable("rrrl", table.rows); len(table.rows) == 0 {
				p.addParagraph("None changed by more than the sampling error.")
			}
		}
	}
	if len(c.Caveats) > 0 {
		p.addHeading("Notes")
		for _, caveat := range c.Caveats {
			p.addHangingParagraph("- ", caveat)
		}
	}
	addWarningsSection(&p, c.Warnings)
	c.addChecks(&p)
	p.addNextStep(c.formatNextStep())
	return &p
}

// buildMetricRows returns a header and a row for each metric.
func (m *MetricChanges) buildMetricRows() [][]string {
	rows := [][]string{{"", "before", "after", "change", "", "metric"}}
	for _, metric := range m.Metrics {
		row := []string{metric.Description, "-", "-", "-", metric.FormatRelativeChange(), metric.Name}
		for i, value := range []*float64{metric.Before, metric.After} {
			if value != nil {
				row[1+i] = metric.Unit.Format(*value)
			}
		}
		if metric.IsKnown() {
			row[3] = metric.Unit.FormatChange(*metric.After - *metric.Before)
		}
		rows = append(rows, row)
	}
	return rows
}

func (m *MetricChanges) addChecks(p *document) {
	if len(m.Checks) > 0 {
		p.addHeading("Limits")
	}
	for _, check := range m.Checks {
		p.addHangingParagraph(map[bool]string{true: "FAIL ", false: "ok   "}[check.IsExceeded], check.Message+".")
	}
}

// A methodTable has a header and a row for each significant change, or no rows.
type methodTable struct {
	title string
	rows  [][]string
}

func (c *Comparison) buildMethodTables() []methodTable {
	var selfChanges, totalChanges []compare.MethodChange
	for _, method := range c.Methods {
		if method.IsSignificant {
			selfChanges = append(selfChanges, method)
		}
		if method.IsTotalSignificant {
			totalChanges = append(totalChanges, compare.MethodChange{Name: method.Name, Before: method.TotalBefore, After: method.TotalAfter})
		}
	}
	sortMethodChanges(selfChanges, 1)
	// Every caller of a method that changed has about the same change, and a framework has
	// enough callers to fill the table.
	const minCallerFraction = 0.9
	sortMethodChanges(totalChanges, minCallerFraction)
	return []methodTable{
		{"Methods that changed most, without callees", buildMethodRows(c.Profiles.Unit, selfChanges)},
		{"Methods that changed most, with callees", buildMethodRows(c.Profiles.Unit, totalChanges)},
	}
}

// sortMethodChanges sorts by descending magnitude. Changes of at least tieFraction of the largest
// are equal, and among equal changes the method with the least weight is the most specific.
func sortMethodChanges(changes []compare.MethodChange, tieFraction float64) {
	var limit float64
	for _, change := range changes {
		limit = max(limit, tieFraction*math.Abs(change.After-change.Before))
	}
	slices.SortStableFunc(changes, func(a, b compare.MethodChange) int {
		return cmp.Or(cmp.Compare(min(limit, math.Abs(b.After-b.Before)), min(limit, math.Abs(a.After-a.Before))), cmp.Compare(a.After, b.After))
	})
}

func buildMethodRows(unit compare.Unit, changes []compare.MethodChange) [][]string {
	if len(changes) == 0 {
		return nil
	}
	rows := [][]string{{"before", "after", "change", "method"}}
	for _, change := range takeFirst(changes, maxMethodRows) {
		rows = append(rows, []string{unit.Format(change.Before), unit.Format(change.After), unit.FormatChange(change.After - change.Before), change.Name})
	}
	return rows
}
