package analysis

import (
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

const (
	maxNamedClassCount = 3
	// A class is named if it has at least minNamedFraction of the sampled promotions.
	minNamedFraction = 0.05
)

// describePromotedClasses returns a sentence that names the most promoted classes of the
// run, or "" if none was sampled.
func (r *Run) describePromotedClasses() string {
	if r.Last.Classes == nil {
		return ""
	}
	rows, totalCount := slices.Clone(r.Last.Classes.Rows), r.Last.Classes.SumRows().PromotedCount
	slices.SortFunc(rows, snapshot.ComparePromotions)
	var parts []string
	for _, row := range rows[:min(len(rows), maxNamedClassCount)] {
		if fraction := float64(row.PromotedCount) / float64(max(1, totalCount)); fraction >= minNamedFraction {
			if row.Name == snapshot.UnknownClassName {
				row.Name = "unknown classes"
			}
			parts = append(parts, row.Name+" ("+units.FormatPercent(fraction)+")")
		}
	}
	if parts == nil {
		return ""
	}
	return " The sampled promotions are led by " + strings.Join(parts, ", ") + "."
}
