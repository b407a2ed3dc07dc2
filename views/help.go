package views

import (
	"fmt"
	"maps"
	"slices"

	"charm.land/bubbles/v2/viewport"
	"charm.land/lipgloss/v2"

	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/units"
	"gcview/keys"
	"gcview/views/canvas"
)

// A Pager displays scrollable text, in as many columns as fit.
type Pager struct {
	viewport viewport.Model
	// columns and columnWidth are the inputs from which the viewport's content was
	// rendered. The content is rendered again only when they change.
	columns     []canvas.TextBlock
	columnWidth int
}

// Height returns the number of visible rows.
func (p *Pager) Height() int { return p.viewport.Height() }

// ScrollBy scrolls down by rowCount rows, or up if rowCount is negative.
func (p *Pager) ScrollBy(rowCount int) { p.viewport.SetYOffset(p.viewport.YOffset() + rowCount) }

// setColumns lays out columns, each columnWidth cells wide, as the viewport's content.
func (p *Pager) setColumns(columns []canvas.TextBlock, columnWidth int) {
	equalBlocks := func(a, b canvas.TextBlock) bool { return slices.EqualFunc(a, b, slices.Equal) }
	if columnWidth == p.columnWidth && slices.EqualFunc(columns, p.columns, equalBlocks) {
		return
	}
	p.columns, p.columnWidth = columns, columnWidth
	var rendered []string
	for _, column := range columns {
		withoutSeparator := column[:len(column)-1]
		rendered = append(rendered, lipgloss.PlaceHorizontal(columnWidth+columnGap, lipgloss.Left, withoutSeparator.RenderStyled()))
	}
	p.viewport.SetContent(lipgloss.JoinHorizontal(lipgloss.Top, rendered...))
}

func newHeading(title string) canvas.TextBlock { return canvas.TextBlock{{canvas.Bold.NewSpan(title)}} }

const columnGap = 2

// drawSections draws sections in columns, appending each to the currently shortest
// column.
func (p *Pager) drawSections(c canvas.Canvas, title string, width int, sections []canvas.TextBlock) {
	columns := make([]canvas.TextBlock, max(1, min(len(sections), (c.W-4+columnGap)/(width+columnGap))))
	for _, s := range sections {
		shortest := &columns[0]
		for i := range columns {
			if len(columns[i]) < len(*shortest) {
				shortest = &columns[i]
			}
		}
		*shortest = append(append(*shortest, s...), nil)
	}
	p.viewport.SetWidth(c.W - 4)
	p.viewport.SetHeight(c.H - 2)
	p.setColumns(columns, width)
	p.ScrollBy(0) // A resize can leave the offset out of range.

	note := "esc closes"
	if p.viewport.TotalLineCount() > p.Height() {
		note = fmt.Sprintf("%d%% down; ↑ ↓ scroll, %s", int(100*p.viewport.ScrollPercent()), note)
	}
	c.Clear()
	c.DrawPane(title, note, true).DrawBlock(canvas.ParseStyled(p.viewport.View()), 0)
}

// DrawHelp draws the key bindings of groups and, unless s is nil, a description of the source.
func (p *Pager) DrawHelp(c canvas.Canvas, groups []keys.Group, s *snapshot.Snapshot) {
	const labelWidth, minColumnWidth = 10, 52
	availableWidth := c.W - 4 + columnGap
	width := availableWidth/max(1, availableWidth/(minColumnWidth+columnGap)) - columnGap
	var sections []canvas.TextBlock
	for _, group := range groups {
		lines := newHeading(group.Title)
		for _, b := range group.Bindings {
			label := b.Help().Key
			for _, line := range canvas.WrapText(b.Description, width-labelWidth) {
				lines = append(lines, canvas.SpanGroup{canvas.Accent.NewSpan(fmt.Sprintf("%-*s", labelWidth, label)), canvas.Plain.NewSpan(line)})
				label = ""
			}
		}
		sections = append(sections, lines)
	}
	if s != nil {
		sections = append(sections, describeSource(s, width))
	}
	p.drawSections(c, "Help", width, sections)
}

func describeSource(s *snapshot.Snapshot, width int) canvas.TextBlock {
	lines := newHeading("This source").AppendParagraph(canvas.Plain, s.Source.Name, width)
	add := func(applies bool, text string) {
		if applies {
			lines = lines.AppendParagraph(canvas.Dim, text, width)
		}
	}
	add(s.Source.Description != "", s.Source.Description)
	add(s.Source.RubyInferred, "Ruby "+s.Source.Ruby+" is inferred from the format; --ruby overrides it.")
	add(s.Source.Simulated, "Times are simulated from fixed costs per unit of work, not measured.")
	add(s.TornFrameCount > 0, "Frames dropped because they changed while being read: "+units.FormatCount(s.TornFrameCount))
	for _, name := range slices.Sorted(maps.Keys(s.Source.Settings)) {
		add(true, name+"="+s.Source.Settings[name])
	}
	return lines
}

// DrawWarnings draws the warnings from reading the input.
func (p *Pager) DrawWarnings(c canvas.Canvas, warnings []task.Warning) {
	var lines canvas.TextBlock
	for _, warning := range warnings {
		lines = lines.AppendParagraph(canvas.Plain, warning.String(), c.W-4)
	}
	p.drawSections(c, "Warnings", c.W-4, []canvas.TextBlock{lines})
}
