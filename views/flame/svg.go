package flame

import (
	_ "embed"
	"encoding/json/v2"
	"fmt"
	"html"
	"strings"

	"gcview/views/sanitize"

	"github.com/charmbracelet/x/ansi"
)

var (
	//go:embed svg.js
	svgScript string
	//go:embed match.js
	matchScript string
)

// The SVG's dimensions, in pixels.
const (
	margin        = 10
	fontSize      = 12
	lineHeight    = 18
	textInset     = 3
	toolbarHeight = 2*lineHeight + margin
	// glyphAspect is the ratio of a monospace character's width to its font size.
	glyphAspect = 0.61
)

const svgHead = `<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="'DejaVu Sans Mono',Menlo,Consolas,monospace" font-size="%d">
<title>%s</title>
<style>
#frames g, .control { cursor: pointer }
#frames g:hover rect { stroke: #000; stroke-width: .6 }
#frames text { pointer-events: none }
.control { fill: #0550ae; text-decoration: underline }
.caption { fill: #555 }
.hidden { display: none }
.caller { opacity: .5 }
.match rect { fill: #f070f0 }
</style>
<rect width="100%%" height="100%%" fill="#fff"/>
`

// writeSVG writes g as SVG. The image is complete without its script, which adds
// zoom and search. The root is at the bottom, or at the top if g is reversed.
func writeSVG(w writer, g *Graph) {
	o := g.Output
	span := float64(o.Width - 2*margin)
	var boxes []node
	rows := 1
	g.root().walk(func(n node) bool {
		if !n.isWideEnough() {
			return false
		}
		boxes, rows = append(boxes, n), max(rows, n.depth+1)
		return true
	})

	lines := strings.Split(ansi.Wrap(strings.Join(g.caption, "\n"), countColumns(span, fontSize), ""), "\n")
	bar := (len(lines)+1)*lineHeight + margin
	top := bar + toolbarHeight
	bottom := top + rows*o.Height
	title := html.EscapeString(sanitize.EscapeLine(o.Title))

	w.printf(svgHead, o.Width, bottom+lineHeight+margin, fontSize, title)
	text := func(x, y int, attributes, content string) {
		w.printf("<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, attributes, content)
	}
	text(o.Width/2, lineHeight+margin/2, `id="title" text-anchor="middle" font-size="17"`, title)
	for i, line := range lines {
		text(o.Width/2, (i+2)*lineHeight+margin/2, `class="caption" text-anchor="middle"`, html.EscapeString(line))
	}
	var key strings.Builder
	for _, entry := range g.listLegend(boxes) {
		fmt.Fprintf(&key, `<tspan fill="%s">█</tspan> %s&#160; `, entry.color, entry.label)
	}
	text(margin, bottom+lineHeight, `id="legend" class="caption"`, key.String())
	if len(boxes) == 0 {
		text(o.Width/2, top+fontSize, `text-anchor="middle"`, "Nothing to draw")
	}

	writeBoxes(w, g, boxes, func(depth int) int {
		if o.Reverse {
			return top + depth*o.Height
		}
		return top + (rows-1-depth)*o.Height
	})

	// The toolbar is written last, because it overlays the frames when the page
	// scrolls.
	w.printf("<g id=\"bar\"><rect y=\"%d\" width=\"100%%\" height=\"%d\" fill=\"#fff\"/>\n", bar, toolbarHeight)
	text(margin, bar+lineHeight, `id="reset" class="control hidden"`, "Reset zoom")
	text(o.Width/2, bar+lineHeight, `id="matched" text-anchor="middle"`, "")
	text(o.Width-margin, bar+lineHeight, `id="search" class="control" text-anchor="end"`, "Search")
	text(margin, bar+2*lineHeight, `id="details"`, "")
	w.printf("</g>\n<script><![CDATA[\n%s\n%s]]></script>\n</svg>\n", svgScript, matchScript)
}

// writeBoxes writes callers before callees, which the script relies on.
func writeBoxes(w writer, g *Graph, boxes []node, rowTop func(depth int) int) {
	o := g.Output
	span := float64(o.Width - 2*margin)
	scale := span / float64(max(g.root().width(), 1))
	font := min(fontSize, o.Height-2)
	patterns, _ := json.Marshal(removablePatterns) // marshalling a regexp cannot fail
	w.printf(`<g id="frames" font-size="%d" data-left="%d" data-span="%.0f" data-inset="%d" data-glyph="%.2f" data-expendable="%s">`+"\n",
		font, margin, span, textInset, glyphAspect*float64(font), html.EscapeString(string(patterns)))
	for _, n := range boxes {
		x, y, width := margin+float64(n.start())*scale, rowTop(n.depth), float64(n.width())*scale
		w.printf(`<g data-box="%d %d %d"><title>%s</title>`, n.start(), n.width(), n.depth, html.EscapeString(n.name()+" ("+n.formatStats()+")"))
		w.printf(`<rect x="%.2f" y="%d" width="%.2f" height="%d" rx="2" fill="%s"/>`, x, y, width, o.Height-1, n.fillColor())
		w.printf(`<text x="%.2f" y="%d">%s</text></g>`+"\n",
			x+textInset, y+(o.Height+font)/2-2, html.EscapeString(fitLabel(n.name(), countColumns(width-2*textInset, font))))
	}
	w.print("</g>\n")
}

// countColumns returns the number of characters of size font that fit in width
// pixels.
func countColumns(width float64, font int) int { return int(width / (glyphAspect * float64(font))) }

// fitLabel shortens name to maxColumns, or returns "" if maxColumns is less than 3.
func fitLabel(name string, maxColumns int) string {
	if maxColumns < 3 {
		return ""
	}
	return shortenLabel(name, maxColumns)
}
