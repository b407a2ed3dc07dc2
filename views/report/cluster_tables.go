package report

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// addPausesTable adds a row for each process whose pauses were measured.
func (c *Cluster) addPausesTable(p *document) {
	rows := [][]string{{"pid", "count", "total", "p50", "p99", "longest"}}
	var notes []string
	pidsByCaveat := map[string][]string{}
	for _, process := range c.Table.Processes {
		pid := strconv.Itoa(process.PID)
		if process.PauseFailure != "" {
			notes = append(notes, "Not measured in pid "+pid+": "+process.PauseFailure+".")
		}
		if process.Frame == nil || process.Frame.Pauses == nil {
			continue
		}
		s := analysis.SummarizePauses(process.Frame.Pauses, process.Frame.Time)
		row := []string{pid, unknownPlaceholder, units.FormatDuration(s.Total), unknownPlaceholder, unknownPlaceholder, unknownPlaceholder}
		if s.Stats != nil {
			row[1] = units.FormatCount(s.Stats.Count)
		} else {
			row[2] = "about " + row[2]
		}
		if s.Stats != nil && s.Stats.Count > 0 {
			row[3], row[4] = units.FormatDuration(s.Stats.ComputePercentile(50)), units.FormatDuration(s.Stats.ComputePercentile(99))
		}
		if len(s.Longest) > 0 {
			row[5] = units.FormatDuration(s.Longest[0].Duration)
		}
		rows = append(rows, row)
		for _, caveat := range listPauseCaveats(s) {
			pidsByCaveat[caveat] = append(pidsByCaveat[caveat], pid)
		}
	}
	for _, caveat := range slices.Sorted(maps.Keys(pidsByCaveat)) {
		notes = append(notes, "Pid "+strings.Join(pidsByCaveat[caveat], ", ")+": "+caveat)
	}
	if len(rows) > 1 || len(notes) > 0 {
		p.addHeading("Pauses")
	}
	if len(rows) > 1 {
		p.addTable("rrrrrr", rows)
	}
	for _, note := range notes {
		p.addParagraph("%s", note)
	}
}

// addCopyCausesTable adds a column for each worker that was compared with its master.
func (c *Cluster) addCopyCausesTable(p *document) {
	var rows [][]string
	var notes []string
	align := "l"
	for _, process := range c.Table.Processes {
		if process.Frame == nil || process.Frame.Sharing == nil || process.Frame.Sharing.Comparison == nil {
			continue
		}
		pid, comparison := strconv.Itoa(process.PID), process.Frame.Sharing.Comparison
		if comparison.State != snapshot.MasterIdle {
			notes = append(notes, "The causes in pid "+pid+" are unknown, because "+unknownCauseReasons[comparison.State]+".")
			continue
		}
		if comparison.SampledFraction < 1 {
			notes = append(notes, "The causes in pid "+pid+" are estimated from a random "+units.FormatPercent(comparison.SampledFraction)+" of the private pages.")
		}
		parts := listPrivateParts(process.Frame.Sharing)
		if rows == nil {
			rows = [][]string{{"pid"}}
			for _, part := range parts {
				rows = append(rows, []string{part.Name})
			}
		}
		rows[0], align = append(rows[0], pid), align+"r"
		for i, part := range parts {
			rows[1+i] = append(rows[1+i], units.FormatBytes(part.Count))
		}
	}
	if rows == nil && notes == nil {
		return
	}
	p.addHeading("Why the largest workers' memory is private")
	p.addTable(align, rows)
	for _, note := range notes {
		p.addParagraph("%s", note)
	}
}
