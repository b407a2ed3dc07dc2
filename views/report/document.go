package report

import (
	"bufio"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"gcview/views/sanitize"
)

// wrapWidth is the column at which paragraphs wrap. Tables do not wrap.
const wrapWidth = 80

// A document is the content of a report, which is written as text or as HTML. Its
// strings are untrusted, and each format escapes them.
type document struct{ blocks []block }

// A block is a heading, a paragraph, a table, or markup.
type block struct {
	text      string
	isHeading bool
	// label precedes the text of a paragraph.
	label string
	// hasCommands is true if each command that ends a sentence of text gets its own line.
	hasCommands bool
	// align contains 'l' or 'r' for each column of rows.
	align     string
	rows      [][]string
	hasHeader bool
	// markup writes HTML that text omits. It escapes its own content.
	markup     func(*strings.Builder)
	isTextOnly bool
}

// addHeading starts a section.
func (d *document) addHeading(title string) {
	d.blocks = append(d.blocks, block{text: title, isHeading: true})
}

// addParagraph adds an indented paragraph.
func (d *document) addParagraph(format string, args ...any) {
	d.addHangingParagraph("", fmt.Sprintf(format, args...))
}

// addHangingParagraph adds text prefixed with label, and indents the following
// lines by the width of label.
func (d *document) addHangingParagraph(label, text string) {
	d.blocks = append(d.blocks, block{label: label, text: text})
}

// addAdvice is like addHangingParagraph, but keeps the commands in text ready to paste.
func (d *document) addAdvice(label, text string) {
	d.blocks = append(d.blocks, block{label: label, text: text, hasCommands: true})
}

// addNextStep adds the last section, unless text is "".
func (d *document) addNextStep(text string) {
	if text != "" {
		d.addHeading("Next step")
		d.addAdvice("", text)
	}
}

// addTable adds a header row and the rows below it, in aligned columns. align contains
// 'l' or 'r' for each column.
func (d *document) addTable(align string, rows [][]string) {
	if len(rows) > 0 {
		d.blocks = append(d.blocks, block{align: align, rows: rows, hasHeader: true})
	}
}

// addRows is like addTable, but rows has no header.
func (d *document) addRows(align string, rows [][]string) {
	if len(rows) > 0 {
		d.blocks = append(d.blocks, block{align: align, rows: rows})
	}
}

// addMarkup adds content to the HTML only. write is not called for text.
func (d *document) addMarkup(write func(*strings.Builder)) {
	d.blocks = append(d.blocks, block{markup: write})
}

// addAlternatives adds the blocks of addText to the text, and markup to the HTML.
func (d *document) addAlternatives(addText func(), markup func(*strings.Builder)) {
	start := len(d.blocks)
	addText()
	for i := start; i < len(d.blocks); i++ {
		d.blocks[i].isTextOnly = true
	}
	d.addMarkup(markup)
}

// writeText writes d for a terminal.
func (d *document) writeText(w io.Writer) error {
	out := bufio.NewWriter(w) // Flush returns the first error.
	writeLine := func(line string) { _, _ = out.WriteString(strings.TrimRight(line, " ") + "\n") }
	for i, b := range d.blocks {
		switch {
		case b.markup != nil:
		case b.isHeading:
			if i > 0 {
				writeLine("")
			}
			writeLine(sanitize.EscapeLine(b.text))
		case b.rows != nil:
			writeTextTable(writeLine, b)
		default:
			label := b.label
			for _, line := range b.wrapText(wrapWidth - 2 - len(label)) {
				writeLine("  " + label + line)
				label = strings.Repeat(" ", len(label))
			}
		}
	}
	return out.Flush()
}

// commandPattern matches a command in backticks that ends a sentence.
var commandPattern = regexp.MustCompile(" `([^`]+)`\\.(?: |$)")

// wrapText returns the lines of a paragraph. A command is never wrapped.
func (b *block) wrapText(width int) (lines []string) {
	text := sanitize.EscapeLine(b.text)
	for b.hasCommands {
		match := commandPattern.FindStringSubmatchIndex(text)
		if match == nil {
			break
		}
		lines = append(append(lines, wrapWords(text[:match[0]], width)...), "  "+text[match[2]:match[3]])
		if text = text[match[1]:]; text == "" {
			return lines
		}
	}
	return append(lines, wrapWords(text, width)...)
}

// wrapWords breaks text only at spaces. ansi.Wordwrap also breaks after each hyphen, which
// splits flags and paths.
func wrapWords(text string, width int) []string {
	words := strings.Split(text, " ")
	lines := words[:1:1]
	for _, word := range words[1:] {
		if last := &lines[len(lines)-1]; ansi.StringWidth(*last)+1+ansi.StringWidth(word) <= width {
			*last += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

func writeTextTable(writeLine func(string), table block) {
	widths := make([]int, len(table.align))
	for _, row := range table.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], ansi.StringWidth(sanitize.EscapeLine(cell)))
		}
	}
	for _, row := range table.rows {
		var line strings.Builder
		for i, cell := range row {
			cell = sanitize.EscapeLine(cell)
			if pad := strings.Repeat(" ", widths[i]-ansi.StringWidth(cell)); table.align[i] == 'r' {
				line.WriteString("  " + pad + cell)
			} else {
				line.WriteString("  " + cell + pad)
			}
		}
		writeLine(line.String())
	}
}
