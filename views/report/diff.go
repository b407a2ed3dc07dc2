package report

import (
	"fmt"
	"io"

	"gcview/engine/graph"
	"gcview/engine/task"
	"gcview/engine/units"
)

// The maximum numbers of classes and allocation sites listed for a retainer in the
// text report.
const (
	maxClassRows = 5
	maxSiteRows  = 3
)

// A Diff is the report of the growth between two heap dumps.
type Diff struct {
	*graph.Diff
	MetricChanges
	// Warnings contains the warnings of both dumps, each with its file name.
	Warnings []task.Warning `json:"problems"`
	// IsApproximate is true if either heap was copied while its process ran.
	IsApproximate bool `json:"approximate,omitzero"`
	// DumpPause is the longest time for which the process was suspended, in seconds. It
	// is nil for a diff of two files.
	DumpPause *float64 `json:"dump_pause,omitzero"`
	// Process is nil unless a process was compared with itself after an interval.
	Process *DiffProcess `json:"-"`
}

// WriteJSON writes the diff as one object.
func (d *Diff) WriteJSON(w io.Writer) error { return WriteJSON(w, d) }

// WriteText writes the diff as human-readable text.
func (d *Diff) WriteText(w io.Writer) error { return d.buildDocument().writeText(w) }

// WriteHTML writes the content of WriteText as one self-contained page.
func (d *Diff) WriteHTML(w io.Writer) error { return d.buildDocument().writeHTML(w) }

func (d *Diff) buildDocument() *document {
	var p document
	p.addHeading("Change")
	p.addParagraph("%s", d.FormatOverview())
	assessment, nextStep := d.assessGrowth()
	if assessment != "" {
		p.addParagraph("%s", assessment)
	}
	for _, caveat := range d.Caveats {
		p.addParagraph("%s", caveat)
	}
	if d.IsApproximate {
		p.addParagraph("The results are approximate: the process ran while its memory was copied.")
	}
	if d.DumpPause != nil && *d.DumpPause > 0 {
		p.addParagraph("The longest pause to copy memory was %s.", units.FormatSeconds(*d.DumpPause))
	}

	p.addHeading("Retainers that grew")
	if len(d.Retainers) == 0 {
		p.addParagraph("None.")
	}
	p.addAlternatives(func() { d.addGrownRetainers(&p) }, d.writeGrowthTree)
	if len(d.Retainers) > 0 {
		p.addParagraph("")
		p.addParagraph("%s", d.FormatCoverage())
	}

	if len(d.Filled) > 0 {
		p.addHeading("Collections that grew within their capacity")
		rows := [][]string{{"size", "length", "class", "path"}}
		for _, f := range d.Filled {
			rows = append(rows, []string{"+" + units.FormatBytes(f.Bytes), "+" + units.FormatCount(f.LengthChange), f.Class, f.Path})
		}
		p.addTable("rrll", rows)
		p.addParagraph("The sizes above do not include this, because Ruby counts a collection's whole capacity.")
	}
	if len(d.Released) > 0 {
		p.addHeading("Retainers that shrank")
		rows := [][]string{{"size", "objects", "path"}}
		for _, g := range d.Released {
			rows = append(rows, []string{units.FormatBytes(g.Bytes), units.FormatSigned(g.Count, units.FormatCount), graph.FormatRetainer(g.Path, g.Site)})
			rows = appendDetailRows(rows, g.FormatLines(true))
		}
		p.addTable("rrl", rows)
	}
	if len(d.Classes) > 0 {
		p.addHeading("Classes that grew")
		addTotalsTable(&p, "class", d.Classes)
	}
	addWarningsSection(&p, d.Warnings)
	d.addChecks(&p)
	p.addNextStep(nextStep)
	return &p
}

func (d *Diff) addGrownRetainers(p *document) {
	for i, retainer := range d.Retainers {
		if i > 0 {
			p.addParagraph("")
		}
		title := [][]string{{fmt.Sprintf("%d. %s", i+1, graph.FormatRetainer(retainer.Path, retainer.Site))}}
		if len(title[0][0]) > wrapWidth && retainer.Site != "" {
			title = [][]string{{fmt.Sprintf("%d. %s", i+1, retainer.Path)}, {"   allocated at " + retainer.Site}}
		}
		p.addRows("l", title)
		rows := [][]string{{" ", "+" + units.FormatBytes(retainer.Bytes), units.FormatSigned(retainer.Count, units.FormatCount), "total"}}
		add := func(prefix string, totals []graph.Total) {
			for _, t := range totals {
				rows = append(rows, []string{" ", "+" + units.FormatBytes(t.Bytes), units.FormatSigned(t.Count, units.FormatCount), prefix + t.Name})
			}
		}
		add("of ", takeFirst(retainer.Classes, maxClassRows))
		add("from ", takeFirst(retainer.Sites, maxSiteRows))
		p.addRows("lrrl", rows)
		for _, line := range retainer.FormatLines(true) {
			p.addRows("ll", [][]string{{" ", line}})
		}
	}
}
