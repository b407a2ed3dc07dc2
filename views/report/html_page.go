package report

import (
	_ "embed"
	"fmt"
	"html"
	"io"
	"strings"

	"gcview/views/sanitize"
)

//go:embed page.css
var pageStyle string

// pageHead has no external reference, and its policy forbids all requests. The empty
// icon prevents the request for favicon.ico. Only the frame of a flame graph has a script.
const pageHead = `<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; frame-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>%s</title>
<style>
%s</style>
<nav>%s</nav>
<main>
`

// escapeHTML returns text as the content of an element or of a quoted attribute.
func escapeHTML(text string) string { return html.EscapeString(sanitize.EscapeLine(text)) }

// writeHTML writes d as a self-contained page, whose title is the first heading.
func (d *document) writeHTML(w io.Writer) error {
	var body, links strings.Builder
	var title string
	for i, b := range d.blocks {
		switch {
		case b.markup != nil:
			b.markup(&body)
		case b.isTextOnly:
		case b.isHeading && title == "":
			title = escapeHTML(b.text)
			fmt.Fprintf(&body, "<h1>%s</h1>\n", title)
		case b.isHeading:
			name, _, _ := strings.Cut(b.text, ":")
			fmt.Fprintf(&links, `<a href="#section-%d">%s</a>`, i, escapeHTML(name))
			fmt.Fprintf(&body, "<h2 id=\"section-%d\">%s</h2>\n", i, escapeHTML(b.text))
		case b.rows != nil:
			writeHTMLTable(&body, b)
		case b.label != "":
			fmt.Fprintf(&body, "<p class=\"item\"><b>%s</b><span>%s</span></p>\n", escapeHTML(strings.TrimSpace(b.label)), formatCodeSpans(b.text))
		case b.text != "":
			fmt.Fprintf(&body, "<p>%s</p>\n", formatCodeSpans(b.text))
		}
	}
	_, err := fmt.Fprintf(w, pageHead+"%s</main>\n</html>\n", "gcview: "+title, pageStyle, links.String(), body.String())
	return err
}

// formatCodeSpans escapes text, and marks the parts between backticks as code.
func formatCodeSpans(text string) string {
	parts := strings.Split(escapeHTML(text), "`")
	if len(parts)%2 == 0 { // A name contains a backtick.
		return escapeHTML(text)
	}
	for i := 1; i < len(parts); i += 2 {
		parts[i] = "<code>" + parts[i] + "</code>"
	}
	return strings.Join(parts, "")
}

func writeHTMLTable(out *strings.Builder, table block) {
	out.WriteString("<table>\n")
	for i, row := range table.rows {
		tag := "td"
		if i == 0 && table.hasHeader {
			tag = "th"
		}
		out.WriteString("<tr>")
		for column, cell := range row {
			fmt.Fprintf(out, `<%s class="%c">%s</%[1]s>`, tag, table.align[column], escapeHTML(cell))
		}
		out.WriteString("</tr>\n")
	}
	out.WriteString("</table>\n")
}
