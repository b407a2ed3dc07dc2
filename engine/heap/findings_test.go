package heap

import (
	"testing"

	"gcview/engine/graph"
)

// The order of a graph's classes depends on goroutine scheduling.
func TestClassesWithEqualCountsAreListedByName(t *testing.T) {
	t.Parallel()
	m := summarizeMatches([]graph.Total{{Name: "Row", Count: 5}, {Name: "Cell", Count: 5}, {Name: "Table", Count: 6}})
	if expected := "Table, Cell, Row"; m.classNames != expected {
		t.Errorf("classNames = %q, expected %q", m.classNames, expected)
	}
}
