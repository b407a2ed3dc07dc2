package report

import (
	"io"
	"slices"
	"strings"

	"gcview/engine/tune"
	"gcview/views/tuning"
)

// WriteTuningResult writes r as human-readable text.
func WriteTuningResult(w io.Writer, r *tune.Result) error {
	var p document
	p.addHeading(tuning.FormatTitle(r))
	if len(r.Env) > 0 {
		p.addHangingParagraph("already set: ", strings.Join(r.Env.FormatAssignments(), " "))
	}
	cells := [][]string{tuning.ColumnTitles}
	for _, row := range tuning.BuildRows(r) {
		cells = append(cells, row.FormatCells(unknownPlaceholder))
		if ranges := tuning.FormatRanges(row.RunSummary); strings.Join(ranges, "") != "" {
			cells = append(cells, slices.Concat([]string{"", ""}, ranges, []string{"", "", ""}))
		}
	}
	p.addTable("llrrrrrr", cells)
	if table := tuning.BuildMeasuredTable(r, unknownPlaceholder); table != nil {
		p.addHeading("Measured")
		p.addTable("l"+strings.Repeat("r", len(table[0])-1), table)
	}
	if r.Baseline.GCTime == nil && r.Baseline.GCCount > 0 {
		p.addParagraph("GC time is unknown, so gains are relative. Measuring it requires GC.measure_total_time (from Ruby 3.1) or GC::Profiler.enable.")
	}

	for i, c := range r.Candidates {
		p.addHeading(tuning.FormatCandidateHeading(r, i))
		for _, assignment := range c.Env.FormatAssignments() {
			p.addParagraph("%s", assignment)
		}
	}
	if r.Replay != nil && !r.IsValidated && r.RunCount == 0 { // Real runs do not rely on the model.
		p.addHeading(tuning.UnreliableModelMessage)
		for _, warning := range r.ValidationWarnings {
			p.addHangingParagraph("- ", warning)
		}
	}

	p.addHeading("Verdict")
	p.addParagraph("%s", r.Conclusion)
	for _, advice := range r.Advice {
		p.addHangingParagraph("- ", advice)
	}
	if r.Recommended != nil {
		for _, syntax := range [][2]string{{"For a shell", "export "}, {"For a Dockerfile", "ENV "}} {
			p.addHeading(syntax[0])
			for _, assignment := range r.Recommended.FormatAssignments() {
				p.addRows("l", [][]string{{syntax[1] + assignment}}) // Table rows are not wrapped.
			}
		}
	}
	return p.writeText(w)
}
