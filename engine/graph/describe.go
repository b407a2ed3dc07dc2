package graph

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// maxPathSteps is the number of steps above which the middle of a path is elided.
const maxPathSteps = 10

// maxPathLength is the length in bytes above which a path is abbreviated.
const maxPathLength = 120

// Describe formats the path to id on one line: "Audit.@trail", or "Audit > #<Array>"
// if references have no names.
func (p *Paths) Describe(id ID) string {
	g := p.g
	path := p.PathTo(id)
	if len(path) == 0 {
		return "(garbage) > " + g.FormatLabel(id)
	}
	if i := slices.IndexFunc(path, func(id ID) bool { return g.VMTables[id] != "" }); i > 0 {
		path = path[i:]
	}
	if g.EdgeLabels != nil {
		return g.formatExpression(path)
	}
	var steps []string
	if g.lookupName(path[0]) == "" {
		steps = append(steps, g.FindRootGroupName(path[0]))
	}
	for len(path) > 0 {
		label, length := g.formatStep(path)
		if label != "" {
			steps = append(steps, label)
		}
		path = path[length:]
	}
	return strings.Join(abbreviateSteps(steps), " > ")
}

// formatStep returns the label for the first length objects of path. label is "" if
// those objects are omitted.
func (g *Graph) formatStep(path []ID) (label string, length int) {
	if name := g.lookupName(path[0]); name != "" {
		return name, 1
	}
	class := g.Class(path[0])
	hasClasses := func(classes ...string) bool {
		return len(path) >= len(classes) && slices.EqualFunc(path[:len(classes)], classes, func(id ID, c string) bool { return g.Class(id) == c })
	}
	switch {
	case len(path) > 1 && class == "(fields)": // Ruby 4.0 stores variables in a separate object.
		return "", 1
	case hasClasses("Class", methodEntryClass, "Proc", "(env)"):
		return "(method closure)", 4
	case hasClasses(methodEntryClass, "Proc", "(env)"):
		return "(method closure)", 3
	}

	// Consecutive nodes of a linked list are merged into one step.
	runLength := 1
	for runLength < len(path) && g.Class(path[runLength]) == class {
		runLength++
	}
	label = cmp.Or(stepLabels[class], g.FormatLabel(path[0]))
	switch {
	case g.Objects[path[0]].Type == snapshot.TImemo:
		return label, runLength
	case runLength > 2:
		return fmt.Sprintf("%s x%s", label, units.FormatCount(runLength)), runLength
	default:
		return label, 1
	}
}

// abbreviateSteps shortens a long path by removing the least informative parts
// first: namespaces, then core containers, then the middle steps. The first step,
// and the steps from the last instance of an application class onward, are not
// abbreviated.
func abbreviateSteps(steps []string) []string {
	isContainer := func(step string) bool { return step == "#<Hash>" || step == "#<Array>" }
	last := len(steps) - 1
	for last > 0 && isContainer(steps[last]) {
		last--
	}
	if len(strings.Join(steps, " > ")) > maxPathLength {
		for i := 1; i < last; i++ {
			if _, name, ok := strings.CutLast(steps[i], "::"); ok && strings.HasPrefix(steps[i], "#<") {
				steps[i] = "#<" + name
			}
		}
	}
	if len(steps) > maxPathSteps+1 && last > 1 {
		steps = slices.Concat(steps[:1], slices.DeleteFunc(slices.Clone(steps[1:last]), isContainer), steps[last:])
	}
	if elidedCount := len(steps) - maxPathSteps; elidedCount > 1 {
		steps = slices.Replace(steps, maxPathSteps/2, maxPathSteps/2+elidedCount, fmt.Sprintf("(%s)", units.FormatQuantity(elidedCount, "step")))
	}
	return steps
}
