package flame

import (
	_ "embed"
	"html"
	"slices"

	"gcview/engine/profile/options"
	"gcview/views/sanitize"
)

var (
	//go:embed tree.js
	treeScript string
	//go:embed tree.css
	treeStyle string
)

const treeControls = `<nav>
<button id="expand">Expand all</button> <button id="collapse">Collapse all</button>
<input id="search" type="search" placeholder="Search for text, or /a regular expression/" aria-label="Search">
<span id="matched"></span>
</nav>
`

// A treeRow is a node with its indentation in the call tree.
type treeRow struct {
	node
	indent int
}

// writeTree writes g as an HTML page of collapsible rows, widest first. The rows
// form a flat list, because browsers limit element nesting to 512 levels and stacks
// can be deeper.
func writeTree(w writer, g *Graph) {
	o, title := g.Output, "Call tree"
	if o.Reverse {
		title = "Backtrace"
	}
	if o.Title != options.Default().Title {
		title += ": " + html.EscapeString(sanitize.EscapeLine(o.Title))
	}
	w.printf("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>%s</title>\n<style>\n%s</style>\n<h1>%[1]s</h1>\n", title, treeStyle)
	for _, line := range g.caption {
		w.printf("<p>%s</p>\n", html.EscapeString(line))
	}

	rows := appendTreeRows(nil, g.root(), 0, false)
	nodes := make([]node, len(rows))
	for i, row := range rows {
		nodes[i] = row.node
	}
	w.print(`<p id="legend">`)
	for _, entry := range g.listLegend(nodes) {
		w.printf(`<b style="background:%s">%s</b> `, entry.color, entry.label)
	}
	w.printf("</p>\n%s<ul id=\"tree\" role=\"tree\" data-total=\"%d\">\n", treeControls, g.root().width())
	for _, row := range rows {
		w.printf(`<li role="treeitem" aria-level="%d" data-width="%d" style="--indent:%d">[%d] %.2f%% %s `,
			row.depth, row.width(), row.indent, row.depth-1, g.percentOfRoot(row.width()), g.formatWidth(row.width()))
		if !o.Reverse {
			self := row.selfWidth()
			w.printf(`<i>self: %.2f%% %s</i> `, g.percentOfRoot(self), g.formatWidth(self))
		}
		w.printf("<b style=\"background:%s\">%s</b></li>\n", formatFillColor(row.kind(), 0), html.EscapeString(row.name()))
	}
	w.printf("</ul>\n<script>\n%s\n%s</script>\n</html>\n", treeScript, matchScript)
}

// appendTreeRows appends the descendants of parent to rows. A chain of single
// callees is indented only once, so that deep stacks fit the page width.
func appendTreeRows(rows []treeRow, parent node, indent int, inChain bool) []treeRow {
	children := slices.DeleteFunc(slices.Collect(parent.children()), func(n node) bool { return !n.isWideEnough() })
	slices.SortFunc(children, compareByWidth)
	hasOneChild := len(children) == 1
	if parent.depth > 0 && (!hasOneChild || !inChain) {
		indent++
	}
	for _, child := range children {
		rows = appendTreeRows(append(rows, treeRow{child, indent}), child, indent, hasOneChild)
	}
	return rows
}
