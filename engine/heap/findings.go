package heap

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gcview/engine/analysis"
	"gcview/engine/graph"
	"gcview/engine/units"
)

// Rule thresholds, in live objects.
const (
	// A minor GC scans about 20,000 objects in a millisecond.
	minUnprotectedObjects = 10_000
	// An object with a too complex shape uses a few hundred bytes more than an object
	// with a regular shape.
	minTooComplexObjects = 1000
	// minClassFraction is the minimum fraction of a rule's matched objects for which a
	// class is listed.
	minClassFraction = 0.10
)

// findProblemClasses applies the rules that require per-object data from a dump.
func findProblemClasses(s *graph.Summary, dominators *graph.DominatorTree) (findings []analysis.Finding) {
	unprotected, tooComplex := make([]graph.Total, len(s.Classes.Names)), make([]graph.Total, len(s.Classes.Names))
	hasFlags := false
	for id, o := range s.All() {
		hasFlags = hasFlags || o.Flags&graph.WBProtected != 0
		add := func(totals []graph.Total) {
			class := s.Classes.GroupOf(o)
			total := &totals[class]
			total.Name, total.Count, total.Bytes = s.Classes.Names[class], total.Count+1, total.Bytes+o.Bytes
		}
		if o.Flags&graph.WBProtected == 0 && dominators.IsReachable(id) {
			add(unprotected)
		}
		if o.Flags&graph.TooComplex != 0 && dominators.IsReachable(id) {
			add(tooComplex)
		}
	}
	if m := summarizeMatches(unprotected); hasFlags && m.count >= minUnprotectedObjects {
		findings = append(findings, analysis.Finding{
			Kind: "shady_objects",
			Message: fmt.Sprintf("%s live objects have no write barrier (WB-unprotected), so they never become old and every "+
				"minor GC marks them again. The main classes: %s. Keep fewer of them alive.", units.FormatCount(m.count), m.classNames),
			Evidence: m.evidence,
		})
	}
	if m := summarizeMatches(tooComplex); m.count >= minTooComplexObjects {
		findings = append(findings, analysis.Finding{
			Kind: "too_complex",
			Message: fmt.Sprintf("%s objects have a \"too complex\" shape, so each stores its instance variables in a hash table, which "+
				"is larger and slower. The main classes: %s. Assign all instance variables in initialize, always in the same order.",
				units.FormatCount(m.count), m.classNames),
			Evidence: m.evidence,
		})
	}
	return findings
}

// matchSummary describes the objects that a rule matched.
type matchSummary struct {
	count                int64
	classNames, evidence string
}

// summarizeMatches lists the class with the most objects, and every other class
// with at least minClassFraction of the matched objects.
func summarizeMatches(byClass []graph.Total) (m matchSummary) {
	for _, class := range byClass {
		m.count += class.Count
	}
	slices.SortFunc(byClass, func(a, b graph.Total) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name)) })
	var names, details []string
	for i, class := range byClass {
		if class.Count == 0 || i > 0 && float64(class.Count) < minClassFraction*float64(m.count) {
			break
		}
		names = append(names, class.Name)
		details = append(details, fmt.Sprintf("%s %s objects of %s each on average", units.FormatCount(class.Count), class.Name, units.FormatBytes(class.Bytes/class.Count)))
	}
	m.classNames, m.evidence = strings.Join(names, ", "), strings.Join(details, "; ")
	return m
}
