package flame

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"gcview/engine/profile/stacks"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
	"gcview/views/sanitize"
)

// kindColors are the terminal palette colours closest to [fillColors].
var kindColors = [...]palette.Color{
	stacks.Ruby:      palette.Green,
	stacks.CFunc:     palette.Yellow,
	stacks.Native:    palette.Vermilion,
	stacks.Kernel:    palette.Orange,
	stacks.Collector: palette.Blue,
	stacks.Gem:       palette.Orange,
	stacks.File:      palette.Yellow,
	stacks.Site:      palette.Green,
	stacks.Class:     palette.Sky,
	stacks.Marker:    palette.Grey,
	stacks.Root:      palette.Orange,
	stacks.Reference: palette.Green,
}

// The glyphs of a box's first cell, which distinguish boxes without colour.
const (
	edgeGlyph   = "▏"
	cursorGlyph = ">"
	matchGlyph  = "*"
	narrowGlyph = "·"
)

const (
	matchColor = palette.Purple
	// maxCaptionRows limits the caption height, so that the graph occupies most rows at
	// the minimum screen size.
	maxCaptionRows = 4
	// minDetailRows is the minimum height of the details pane, including its borders.
	minDetailRows = 4
)

// A box is a node and its column range.
type box struct {
	node
	left, right int
}

// Draw draws the graph in a pane with the given title, and below it the node
// under the cursor.
func (e *Explorer) Draw(c canvas.Canvas, title string) {
	const padding, frameRows = 4, 2 // border columns; rows of the top border and the legend
	var caption []string
	for _, line := range e.graph.caption {
		caption = append(caption, canvas.WrapText(line, c.W-padding)...)
	}
	y := min(len(caption), maxCaptionRows)
	// The lower pane occupies the rows that a shallow graph does not use. Leaves are
	// usually too narrow for their names, so a reversed graph always lists them in the
	// lower pane.
	details := minDetailRows
	if e.graph.Output.Reverse {
		details = c.H * 2 / 5
	}
	upper, lower := c.SplitY(min(c.H-details, frameRows+y+e.graph.maxDepth+1))
	inside := upper.DrawPane(title, e.formatStatus(), true)
	for row := range y {
		if row == y-1 {
			caption[row] = strings.Join(caption[row:], " ") // so that truncated text ends in an ellipsis
		}
		inside.DrawText(0, row, canvas.Dim, caption[row])
	}
	area := inside.SubCanvas(0, y, inside.W, inside.H-y-1)
	e.area, e.boxes = area.Bounds(), e.boxes[:0]
	if len(e.graph.stacks) == 0 {
		area.DrawNotice("No " + e.graph.Profile.Event.SampleUnit() + "s so far.")
	} else {
		e.drawLegend(inside.RowsFrom(inside.H-1), e.drawBoxes(area))
	}
	e.drawDetails(lower)
}

func (e *Explorer) formatStatus() string {
	var parts []string
	if e.query != "" {
		var matched int64
		for _, n := range e.matches {
			matched += n.width()
		}
		parts = append(parts, fmt.Sprintf("%q matches %.2f%%", e.query, e.graph.percentOfRoot(matched)))
	}
	if e.focus.width() < e.graph.root().width() {
		parts = append(parts, fmt.Sprintf("zoomed to %.2f%%", e.graph.percentOfRoot(e.focus.width())))
	}
	return strings.Join(parts, ", ")
}

// drawBoxes draws the visible boxes and reports whether the graph extends below the
// last row.
func (e *Explorer) drawBoxes(c canvas.Canvas) (more bool) {
	offset, scale := e.focus.start(), float64(c.W)/float64(e.focus.width())
	layoutBox := func(n node) box {
		column := func(at int64) int { return int(math.Round(min(max(float64(at-offset)*scale, 0), float64(c.W)))) }
		return box{n, column(n.start()), column(n.start() + n.width())}
	}
	// Keep only one of the narrow boxes that share a cell.
	add := func(boxes []box, b box) []box {
		if last := len(boxes) - 1; last >= 0 && boxes[last].depth == b.depth && boxes[last].left == b.right {
			return boxes
		}
		return append(boxes, b)
	}
	// Scroll no further than needed to show the cursor and the deepest box.
	var all []box
	deepest := e.cursor.depth
	e.graph.root().walk(func(n node) bool {
		if !n.overlaps(e.focus) {
			return false
		}
		b := layoutBox(n)
		if deepest = max(deepest, n.depth); e.cursor.depth-c.H < n.depth && n.depth < e.cursor.depth+c.H {
			all = add(all, b)
		}
		return b.left < b.right
	})
	e.topDepth = max(0, min(e.topDepth, e.cursor.depth, deepest-c.H+1), e.cursor.depth-c.H+1)

	for _, b := range all {
		switch {
		case b.depth < e.topDepth || b.depth >= e.topDepth+c.H:
		case b.left < b.right:
			e.boxes = append(e.boxes, b)
		default:
			c.SetCell(min(b.left, c.W-1), b.depth-e.topDepth, canvas.Dim, narrowGlyph)
		}
	}
	for _, b := range e.boxes {
		if e.isMatch(b.node) {
			e.drawBox(c, b, newFillStyle(c, matchColor), matchGlyph)
		} else {
			e.drawBox(c, b, newFillStyle(c, kindColors[b.kind()]), edgeGlyph)
		}
	}
	// A match or the cursor is drawn at least one cell wide.
	all = all[:0]
	for _, n := range e.matches {
		if b := layoutBox(n); b.left == b.right && n.overlaps(e.focus) && e.topDepth <= n.depth && n.depth < e.topDepth+c.H {
			all = add(all, b)
		}
	}
	for _, b := range all {
		e.drawBox(c, b, newFillStyle(c, matchColor), matchGlyph)
	}
	e.drawBox(c, layoutBox(e.cursor), canvas.Style{Bold: true, Reverse: c.Palette().HasDistinctColors()}, cursorGlyph)
	return deepest >= e.topDepth+c.H
}

// newFillStyle returns a style with black or white text on the background color, if
// the terminal supports it.
func newFillStyle(c canvas.Canvas, color palette.Color) canvas.Style {
	if !c.Palette().HasDistinctColors() {
		return canvas.NewReverseStyle(color)
	}
	return canvas.Style{Fg: c.Palette().SelectContrastColor(color), Bg: color}
}

func (e *Explorer) drawBox(c canvas.Canvas, b box, style canvas.Style, glyph string) {
	cells := c.SubCanvas(min(b.left, c.W-1), b.depth-e.topDepth, max(b.right-b.left, 1), 1)
	if cells.H == 0 {
		return
	}
	if cells.Fill(style, " "); glyph == cursorGlyph && !style.Reverse {
		cells.Fill(style, "═")
	}
	edge := style
	if glyph == edgeGlyph && !style.Reverse {
		edge.Fg = palette.Black
	}
	cells.SetCell(0, 0, edge, glyph)
	if cells.W > 2 {
		cells.DrawText(1, 0, style, shortenLabel(b.name(), cells.W-1))
	}
}

func (e *Explorer) drawLegend(c canvas.Canvas, more bool) {
	var scroll []string
	if e.topDepth > 0 {
		scroll = append(scroll, "↑ "+units.FormatQuantity(e.topDepth, "row"))
	}
	if more {
		scroll = append(scroll, "↓ more")
	}
	c = c.SubCanvas(0, 0, c.DrawTextRight(0, canvas.Dim, strings.Join(scroll, "  "))-1, 1)

	var entries []canvas.SpanGroup
	add := func(style canvas.Style, glyph, description string) {
		entries = append(entries, canvas.SpanGroup{style.NewSpan(glyph), canvas.Dim.NewSpan(" " + description)})
	}
	if e.query != "" {
		add(newFillStyle(c, matchColor), matchGlyph, "match")
	}
	if c.Palette().Depth != palette.NoColor {
		var nodes []node
		for _, b := range e.boxes {
			nodes = append(nodes, b.node)
		}
		for _, kind := range listLegendKinds(nodes) {
			add(canvas.NewColorStyle(kindColors[kind]), "█", kind.String())
		}
	}
	add(canvas.Dim, narrowGlyph, "too narrow")
	c.DrawFlowLayout(2, entries...)
}

func (e *Explorer) drawDetails(c canvas.Canvas) {
	g, n := e.graph, e.cursor
	c = c.DrawPane("Frame", fmt.Sprintf("%s, depth %d", n.kind(), n.depth), false)
	c.DrawText(0, 0, canvas.Bold, n.name())
	stats := n.formatStats()
	if !g.Output.Reverse {
		stats += fmt.Sprintf("   self %s, %.2f%%", g.formatWidth(n.selfWidth()), g.percentOfRoot(n.selfWidth()))
	}
	x := c.DrawText(0, 1, canvas.Plain, stats)
	if path := sanitize.EscapeLine(n.frame().Path); !strings.Contains(n.name(), path) {
		c.DrawText(x+3, 1, canvas.Dim, truncatePathLeft(path, c.W-x-3))
	}

	const firstRow, barWidth = 3, 10
	if c.H <= firstRow {
		return
	}
	children := slices.SortedFunc(n.children(), compareByWidth)
	for i, child := range children[:min(len(children), c.H-firstRow)] {
		y, width := firstRow+i, child.width()
		x := c.DrawBar(0, y, barWidth, kindColors[child.kind()], float64(width)/float64(n.width()))
		x = c.DrawText(x, y, canvas.Plain, fmt.Sprintf(" %6.2f%% %10s  ", g.percentOfRoot(width), g.formatWidth(width)))
		c.DrawText(x, y, canvas.Plain, shortenLabel(child.name(), c.W-x))
	}
}
