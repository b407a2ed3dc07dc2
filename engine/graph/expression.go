package graph

import (
	"fmt"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// formatExpression formats path, in a labelled graph, as a Ruby expression:
// "Registry.@entries[:tenant]". An unnamed reference is formatted as " > " followed
// by its target.
func (g *Graph) formatExpression(path []ID) string {
	var start string
	// A thread's name is more informative than the path to the thread.
	switch thread := g.findLastThread(path[:len(path)-1]); {
	case thread >= 0:
		path = path[thread:]
	case g.lookupName(path[0]) == "":
		start = g.FindRootGroupName(path[0]) + " > "
	}
	start += g.FormatLabel(path[0])

	var steps []string
	for i := 1; i < len(path); i++ {
		label := g.FindLabel(path[i-1], path[i])
		switch {
		case label != NoLabel:
			steps = append(steps, g.Labels.Format(label))
		case i == len(path)-1 || !g.isHiddenStep(path[i-1], path[i]):
			steps = append(steps, g.formatUnlabelledStep(path[i]))
		}
	}
	text := start + strings.Join(elideMiddle(mergeRepeatedSteps(steps)), "")
	return text + g.formatLastProc(path, text)
}

// findLastThread returns the index of the last Thread in path, or -1.
func (g *Graph) findLastThread(path []ID) int {
	for i, id := range slices.Backward(path) {
		if g.Kinds[g.Objects[id].Kind].Detail == threadStruct {
			return i
		}
	}
	return -1
}

// isHiddenStep reports whether the object to is only internal storage for the
// variables of the object from.
func (g *Graph) isHiddenStep(from, to ID) bool {
	if variableContainerClasses[g.Class(to)] || g.isFiber(to) && to == g.findFiber(from) {
		return true
	}
	return g.Objects[to].Type == snapshot.TClass && g.isSingletonClass[to]
}

// formatLastProc returns the source location of the last Proc in path, or "" if
// text already contains that location.
func (g *Graph) formatLastProc(path []ID, text string) string {
	for i, id := range slices.Backward(path) {
		if !g.isProc(id) || g.GetDescription(id) == "" {
			continue
		}
		switch instance := g.formatInstance(id); {
		case strings.Contains(text, instance):
			return ""
		case i == len(path)-1:
			return " (" + instance + ")"
		default:
			return " (in " + instance + ")"
		}
	}
	return ""
}

func (g *Graph) isProc(id ID) bool { return g.Kinds[g.Objects[id].Kind].Detail == "proc" }

// mergeRepeatedSteps replaces each run of more than two equal steps, as in a linked
// list, with one step and a count.
func mergeRepeatedSteps(steps []string) (merged []string) {
	for len(steps) > 0 {
		step, count := steps[0], 1
		for count < len(steps) && steps[count] == step {
			count++
		}
		if count > 2 {
			merged = append(merged, fmt.Sprintf("%s(x%s)", step, units.FormatCount(count)))
		} else {
			merged = append(merged, steps[:count]...)
		}
		steps = steps[count:]
	}
	return merged
}

func elideMiddle(steps []string) []string {
	if count := len(steps) - maxPathSteps; count > 1 {
		return slices.Replace(steps, maxPathSteps/2, maxPathSteps/2+count, fmt.Sprintf(".{%s}", units.FormatQuantity(count, "step")))
	}
	return steps
}
