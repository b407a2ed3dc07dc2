package report

import (
	"io"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/task"
	"gcview/engine/units"
)

// maxTextPaths is the maximum number of paths in the text of a [ClassPaths].
const maxTextPaths = 20

// ClassPaths is the report on the retention paths of one class's instances.
type ClassPaths struct {
	Class string
	Heap  *heap.Heap
	*graph.MergedPaths
}

// splitPaths returns the first maxCount paths, and the total of the remaining
// paths.
func (c *ClassPaths) splitPaths(maxCount int) (listed []graph.MergedPath, remainder graph.PathTotal) {
	listed = takeFirst(c.Paths, maxCount)
	for _, path := range c.Paths[len(listed):] {
		remainder.Add(path.PathTotal)
	}
	return listed, remainder
}

// WriteText writes the largest paths as a table.
func (c *ClassPaths) WriteText(w io.Writer) error {
	var p document
	p.addHeading("Retention paths of " + c.Class)
	for _, note := range c.Heap.ListCaveats() {
		p.addParagraph("%s", note)
	}
	if c.Reachable.Count+c.Unreachable.Count == 0 {
		p.addParagraph("It has no instances. Those of a subclass are under the subclass's name.")
		return p.writeText(w)
	}
	p.addParagraph("%s", c.FormatOverview())
	listed, remainder := c.splitPaths(maxTextPaths)
	if len(listed) == 0 {
		return p.writeText(w)
	}
	rows := [][]string{{"retained", "objects", "size", "path"}}
	addRow := func(total graph.PathTotal, path string) {
		rows = append(rows, []string{units.FormatBytes(total.RetainedBytes), units.FormatCount(total.Count), units.FormatBytes(total.Bytes), path})
	}
	for _, path := range listed {
		addRow(path.PathTotal, path.Path)
	}
	if remainder.Count > 0 {
		addRow(remainder, "("+units.FormatQuantity(len(c.Paths)-len(listed), "other path")+")")
	}
	p.addTable("rrrl", rows)
	p.addParagraph("%s", graph.PathNotation)
	return p.writeText(w)
}

// WriteJSON writes the largest paths as one JSON object.
func (c *ClassPaths) WriteJSON(w io.Writer) error {
	listed, remainder := c.splitPaths(maxJSONRows)
	unreachable := &c.Unreachable
	if c.Heap.Graph.Partial {
		unreachable = nil
	}
	return WriteJSON(w, struct {
		Class         string             `json:"class"`
		IsApproximate bool               `json:"approximate,omitzero"`
		Problems      []task.Warning     `json:"problems"`
		Reachable     graph.PathTotal    `json:"reachable"`
		Unreachable   *graph.PathTotal   `json:"unreachable,omitzero"`
		PathCount     int                `json:"path_count"`
		Paths         []graph.MergedPath `json:"paths"`
		Remainder     graph.PathTotal    `json:"remainder"`
	}{c.Class, c.Heap.IsApproximate, c.Heap.Warnings, c.Reachable, unreachable, len(c.Paths), listed, remainder})
}
