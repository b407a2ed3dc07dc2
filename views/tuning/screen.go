package tuning

import (
	"strings"

	"gcview/engine/tune"
	"gcview/views/canvas"
)

// A Screen is the cursor and scroll state of the Tune screen.
type Screen struct {
	// The rows of ListState are the replay, the recording and the candidates.
	canvas.ListState
	// TopRow is the first visible line of the summary, and Height is the number of
	// visible lines.
	TopRow, Height int
}

// Draw draws r, which must contain only predictions and no measured runs.
func (s *Screen) Draw(c canvas.Canvas, r *tune.Result) {
	rows := BuildRows(r)
	top, bottom := c.SplitY(min(len(rows)+2, c.H/2))
	title := FormatTitle(r)
	for title != "" && canvas.MeasureText(title) > c.W-len("+- Settings -  -+") { // Drop leading clauses, which are the least informative.
		_, title, _ = strings.Cut(title, ", ")
	}
	top.DrawPane("Settings", title, true).DrawTable(buildTable(r, rows), &s.ListState, true)

	// The plot is omitted if the summary does not fit beside it.
	const minPlotWidth, preferredSummaryWidth = 28, 52
	selected := s.Cursor - FindFirstCandidateRow(r)
	left, right := bottom.SplitX(max(bottom.W/2, min(bottom.W-minPlotWidth, preferredSummaryWidth)))
	lines := buildSummary(r, selected, left.W-4)
	showsPlot := len(r.EvaluatedPoints) > 0 && len(lines) <= left.H-2
	if !showsPlot {
		left, lines = bottom, buildSummary(r, selected, bottom.W-4)
	}
	s.Height = left.H - 2
	s.TopRow = max(0, min(s.TopRow, len(lines)-s.Height))
	note := ""
	if len(lines) > s.Height {
		note = "pgup and pgdown show the rest"
	}
	left.DrawPane("Verdict", note, false).DrawBlock(lines, s.TopRow)
	if showsPlot {
		drawPlot(right.DrawPane("GC time by memory", "", false), r, selected)
	}
}

// recommendedMark is appended to the row and the heading of the recommended
// candidate.
const recommendedMark = " ✓"

func buildTable(r *tune.Result, rows []Row) canvas.Table {
	t := canvas.Table{RowCount: len(rows)}
	for i, title := range ColumnTitles {
		t.Columns = append(t.Columns, canvas.Column{Title: title, AlignRight: i >= 2})
	}
	t.BuildRow = func(i int) (spans []canvas.Span) {
		style, row := canvas.Plain, rows[i]
		if first := FindFirstCandidateRow(r); i >= first && r.IsRecommended(r.Candidates[i-first]) {
			style, row.Name = canvas.Success, row.Name+recommendedMark
		}
		for _, cell := range row.FormatCells("–") {
			spans = append(spans, style.NewSpan(cell))
		}
		return spans
	}
	return t
}

// FindFirstCandidateRow returns the row index of the first candidate.
func FindFirstCandidateRow(r *tune.Result) int {
	if r.Replay == nil {
		return 1
	}
	return 2
}

// buildSummary returns the summary of r, with the details of r.Candidates[selected]
// unless selected is negative.
func buildSummary(r *tune.Result, selected, width int) canvas.TextBlock {
	var b canvas.TextBlock
	if r.Replay != nil && !r.IsValidated {
		b = b.AppendParagraph(canvas.Error, UnreliableModelMessage, width)
	} else {
		b = b.AppendParagraph(canvas.Bold, r.Conclusion, width)
	}
	for _, warning := range r.ValidationWarnings {
		b = b.AppendParagraph(canvas.Warning, warning, width)
	}
	if selected >= 0 {
		candidate := r.Candidates[selected]
		style, heading := canvas.Plain, FormatCandidateHeading(r, selected)
		if r.IsRecommended(candidate) {
			style, heading = canvas.Success, heading+recommendedMark
		}
		b = append(b, nil).AppendParagraph(style, heading, width)
		for _, assignment := range candidate.Env.FormatAssignments() {
			b = b.AppendParagraph(canvas.Accent, assignment, width)
		}
		var spans []string
		for i, span := range FormatRanges(candidate.Predicted) {
			if span != "" {
				spans = append(spans, ColumnTitles[i+2]+" "+span)
			}
		}
		if len(spans) > 0 {
			b = b.AppendParagraph(canvas.Dim, "Ranges: "+strings.Join(spans, ", "), width)
		}
	}
	if len(r.Advice) > 0 {
		b = append(b, nil)
	}
	for _, advice := range r.Advice {
		b = b.AppendParagraph(canvas.Plain, advice, width)
	}
	return b
}
