package compare

import (
	"fmt"
	"slices"
	"strings"

	"gcview/engine/graph"
	"gcview/engine/units"
)

// heapDefinitions uses the names of a heap diff's own totals.
var heapDefinitions = []definition[graph.Total]{
	{"bytes", "Reachable memory", Bytes, func(t graph.Total) optionalFloat { return newKnownCount(t.Bytes) }},
	{"count", "Reachable objects", Count, func(t graph.Total) optionalFloat { return newKnownCount(t.Count) }},
}

// ListHeapMetrics returns the metrics of [ComputeHeapMetrics], without values.
func ListHeapMetrics() []Metric { return listTemplates(heapDefinitions) }

// ComputeHeapMetrics returns the metrics of the two heaps of diff.
func ComputeHeapMetrics(diff *graph.Diff) []Metric {
	return computeMetrics(heapDefinitions, graph.Total{Count: diff.After.Count - diff.Count, Bytes: diff.After.Bytes - diff.Bytes}, diff.After)
}

// A program keeps nearly all of its named classes, also across a reload or a deploy. Two heaps
// are suspect if the later one lacks at least 1/missingModuleDivisor of them, or has over
// maxModuleRatio times as many.
const missingModuleDivisor, maxModuleRatio = 20, 3

// ListHeapCaveats returns a caveat if before and after seem to be heaps of different programs.
func ListHeapCaveats(before, after *graph.Graph) []string {
	beforeNames, afterNames := collectModuleNames(before), collectModuleNames(after)
	var missingNames []string
	for name := range beforeNames {
		if !afterNames[name] {
			missingNames = append(missingNames, name)
		}
	}
	if len(beforeNames) > 0 && len(afterNames) > maxModuleRatio*len(beforeNames) {
		return []string{fmt.Sprintf("The heaps may be of different programs, or the earlier one was still loading its code: they have %s and %s named classes and modules.",
			units.FormatCount(len(beforeNames)), units.FormatCount(len(afterNames)))}
	}
	if len(missingNames) == 0 || len(missingNames)*missingModuleDivisor < len(beforeNames) {
		return nil
	}
	return []string{fmt.Sprintf("The heaps may be of different programs, or in the wrong order: %s of the %s named classes and modules of the earlier heap, such as %s, are not in the later one.",
		units.FormatCount(len(missingNames)), units.FormatCount(len(beforeNames)), slices.Min(missingNames))}
}

// collectModuleNames omits the names that contain the address of an anonymous module.
func collectModuleNames(g *graph.Graph) map[string]bool {
	names := map[string]bool{}
	for _, name := range g.Modules {
		if !strings.Contains(name, "#<") {
			names[name] = true
		}
	}
	return names
}
