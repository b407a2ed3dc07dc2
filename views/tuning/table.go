// Package tuning formats a tuning result: as cells and lines for the text report,
// and as the Tune screen.
package tuning

import (
	"fmt"
	"slices"
	"strings"

	"gcview/engine/tune"
	"gcview/engine/units"
)

// ColumnTitles are the titles of the columns of [Row.FormatCells].
var ColumnTitles = []string{"", "", "GC time", "longest GC", "peak RSS", "GCs", "major", "pages"}

// A Row is the summary of one run.
type Row struct {
	// Name identifies the baseline or candidate. Kind is replayed, recorded, predicted
	// or measured.
	Name, Kind string
	*tune.RunSummary
}

// BuildRows returns the rows of the baseline and then of each candidate, predicted
// before measured.
func BuildRows(r *tune.Result) (rows []Row) {
	add := func(name, kind string, o *tune.RunSummary) {
		if o != nil {
			rows = append(rows, Row{name, kind, o})
		}
	}
	kind := "recorded"
	if r.Baseline.CPUTime != nil {
		kind = "measured"
	}
	add("baseline", "replayed", r.Replay)
	add("baseline", kind, r.Baseline)
	for i, c := range r.Candidates {
		name := fmt.Sprint("candidate ", i+1)
		add(name, "predicted", c.Predicted)
		add(name, "measured", c.Measured)
	}
	return rows
}

// FormatCells returns one cell for each of [ColumnTitles], with placeholder for
// unknown values.
func (r Row) FormatCells(placeholder string) []string {
	return []string{
		r.Name, r.Kind, formatOptional(r.GCTime, units.FormatSeconds, placeholder), formatOptional(r.LongestGC, units.FormatSeconds, placeholder),
		formatOptional(r.RSS, units.FormatBytes, placeholder), units.FormatCount(r.GCCount), units.FormatCount(r.MajorCount), units.FormatCount(r.PeakPages),
	}
}

func formatOptional[T int64 | float64](value *T, format func(T) string, placeholder string) string {
	if value == nil {
		return placeholder
	}
	return format(*value)
}

// BuildMeasuredTable returns the header and the rows of the pauses and the PSS, with only the
// columns that are known for the baseline. It returns nil if there are none.
func BuildMeasuredTable(r *tune.Result, placeholder string) [][]string {
	formatCells := func(o *tune.RunSummary) []string {
		return []string{
			formatOptional(o.PauseP99, units.FormatSeconds, placeholder), formatOptional(o.PauseMax, units.FormatSeconds, placeholder),
			formatOptional(o.PSS, units.FormatBytes, placeholder),
		}
	}
	table := [][]string{{"", "p99 pause", "longest pause", "total PSS"}, append([]string{"baseline"}, formatCells(r.Baseline)...)}
	for i, c := range r.Candidates {
		if c.Measured != nil {
			table = append(table, append([]string{fmt.Sprint("candidate ", i+1)}, formatCells(c.Measured)...))
		}
	}
	for column := len(table[0]) - 1; column > 0; column-- {
		if table[1][column] == placeholder {
			for i, row := range table {
				table[i] = slices.Delete(row, column, column+1)
			}
		}
	}
	if len(table[0]) == 1 {
		return nil
	}
	return table
}

// FormatRanges returns the ranges of the first metrics of [ColumnTitles]: the times and the
// RSS. A range is "" if it is unknown or both bounds format identically.
func FormatRanges(o *tune.RunSummary) []string {
	r := &o.Ranges
	return []string{formatRange(r.GCTime, units.FormatSeconds), formatRange(r.LongestGC, units.FormatSeconds), formatRange(r.RSS, units.FormatBytes)}
}

func formatRange[T int64 | float64](bounds *[2]T, format func(T) string) string {
	if bounds == nil || format(bounds[0]) == format(bounds[1]) {
		return ""
	}
	low, high := format(bounds[0]), format(bounds[1])
	if _, unit, ok := strings.Cut(high, " "); ok {
		low = strings.TrimSuffix(low, " "+unit)
	}
	return low + "-" + high
}

// FormatTitle returns a one-line description of the input and limits of r.
func FormatTitle(r *tune.Result) string {
	text := "Ruby " + r.Ruby
	if r.LastGC >= r.FirstGC {
		text += fmt.Sprintf(", GC %d to %d", r.FirstGC, r.LastGC)
	}
	if len(r.EvaluatedPoints) > 0 {
		text += ", " + units.FormatQuantity(len(r.EvaluatedPoints), "setting") + " searched"
	}
	if r.RunCount > 1 {
		text += ", " + units.FormatQuantity(r.RunCount, "run")
	}
	if r.MaxRSS > 0 {
		text += ", RSS capped at " + units.FormatBytes(r.MaxRSS)
	}
	return text
}

// UnreliableModelMessage precedes the validation warnings of a result.
const UnreliableModelMessage = "The predictions are unreliable for this program."

// FormatCandidateHeading returns the heading of candidate i, with its
// recommendation or rejection reason.
func FormatCandidateHeading(r *tune.Result, i int) string {
	heading := fmt.Sprint("Candidate ", i+1)
	switch c := r.Candidates[i]; {
	case r.IsRecommended(c):
		return heading + ": recommended"
	case c.RejectionReason != "":
		return heading + ": " + c.RejectionReason
	}
	return heading
}
