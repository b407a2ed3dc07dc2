package graph

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"
)

const (
	// anyIndexStep replaces every array index in a merged path.
	anyIndexStep = "[*]"
	// maxMergedSteps limits the depth of a [PathTree]. One truncatedStepsLabel step
	// replaces all deeper steps.
	maxMergedSteps      = 48
	truncatedStepsLabel = ".{more steps}"
)

// A PathID identifies one merged path of a [PathTree]. 0 is the empty path.
type PathID uint32

// A PathTree merges the retention paths of objects. Array indexes are wildcards, and a
// sequence of steps that immediately repeats, as in a linked list, is folded into its
// first occurrence. Each object is visited at most once. It is not safe for concurrent use.
type PathTree struct {
	paths *Paths
	nodes []pathNode
	// transitions maps a path and a step to the resulting path, which is an ancestor if
	// the step ends a repetition.
	transitions map[pathTransition]PathID
	// objectPaths is indexed by ID, and is 0 for an object that has not been visited.
	objectPaths []PathID
	// parentLabels holds the label of the last reference of each object's path. It is
	// nil if the graph has no labels.
	parentLabels []Label
	// rootGroups holds the label of the root group of each GC root.
	rootGroups     map[ID]string
	pendingObjects []ID
}

type pathStep struct {
	text string
	// isToCollection prevents the two steps to an element of a nested Array or Hash
	// from being folded.
	isToCollection bool
}

type pathTransition struct {
	parent PathID
	step   pathStep
}

type pathNode struct {
	pathTransition
	depth uint8
	// periods has bit n set if the sequence of n steps that ends at this node repeats.
	periods uint32
}

// NewTree returns an empty tree, to which [PathTree.AddObject] adds the paths in p.
func (p *Paths) NewTree() *PathTree {
	g := p.g
	t := &PathTree{
		paths: p, nodes: make([]pathNode, 1), transitions: map[pathTransition]PathID{},
		objectPaths: make([]PathID, len(g.Objects)), parentLabels: p.listParentLabels(), rootGroups: map[ID]string{},
	}
	for _, group := range slices.Backward(g.sortRoots()) {
		for _, id := range group.Objects {
			t.rootGroups[id] = formatRootGroup(group.Name)
		}
	}
	return t
}

// listParentLabels returns [Graph.FindLabel] from each object's parent, in one pass over
// the references.
func (p *Paths) listParentLabels() []Label {
	g := p.g
	if g.EdgeLabels == nil {
		return nil
	}
	labels := slices.Repeat([]Label{LabelMachineStack}, len(g.Objects))
	for from := range g.All() {
		for i, to := range g.References(from) {
			if label := g.GetLabel(from, i); p.parent[to] == from && label.isPreferredTo(labels[to]) {
				labels[to] = label
			}
		}
	}
	return labels
}

// AddObject returns the merged path of id, which must be reachable.
func (t *PathTree) AddObject(id ID) PathID {
	t.pendingObjects = t.pendingObjects[:0]
	for ancestor := id; ancestor != Root && t.objectPaths[ancestor] == 0; ancestor = t.paths.parent[ancestor] {
		t.pendingObjects = append(t.pendingObjects, ancestor)
	}
	for _, object := range slices.Backward(t.pendingObjects) {
		t.objectPaths[object] = t.extendParentPath(object)
	}
	return t.objectPaths[id]
}

// extendParentPath returns the path of id, whose parent's path must be in
// t.objectPaths. It uses the same rules as [Paths.Describe] to start a path and to
// omit a step.
func (t *PathTree) extendParentPath(id ID) PathID {
	g, from := t.paths.g, t.paths.parent[id]
	hasLabels := t.parentLabels != nil
	switch {
	case g.VMTables[id] != "", hasLabels && g.Kinds[g.Objects[id].Kind].Detail == threadStruct, from == Root && g.lookupName(id) != "":
		return t.appendStep(0, pathStep{text: g.FormatLabel(id)})
	case from == Root:
		return t.appendStep(t.appendStep(0, pathStep{text: t.rootGroups[id]}), pathStep{text: " > " + g.FormatLabel(id)})
	}
	path, step := t.objectPaths[from], pathStep{isToCollection: g.Objects[id].isCollection()}
	switch {
	case hasLabels && t.parentLabels[id] != NoLabel:
		step.text = g.formatMergedLabel(t.parentLabels[id], id)
	case hasLabels && g.isHiddenStep(from, id), g.Class(id) == "(fields)":
		return path
	default:
		step.text = g.formatUnlabelledStep(id)
	}
	return t.appendStep(path, step)
}

// formatMergedLabel formats a reference to target. A Proc's location is part of the step,
// because it is often the only source line in a path.
func (g *Graph) formatMergedLabel(label Label, target ID) string {
	text := anyIndexStep
	if _, isIndex := label.Index(); !isIndex {
		text = g.Labels.Format(label)
	}
	if g.isProc(target) && g.GetDescription(target) != "" {
		text += "(" + g.formatInstance(target) + ")"
	}
	return text
}

func (t *PathTree) appendStep(parent PathID, step pathStep) PathID {
	switch depth := t.nodes[parent].depth; {
	case depth > maxMergedSteps:
		return parent
	case depth == maxMergedSteps:
		step = pathStep{text: truncatedStepsLabel}
	}
	transition := pathTransition{parent, step}
	path, ok := t.transitions[transition]
	if !ok {
		if path, ok = t.foldRepetition(transition); !ok {
			path = PathID(len(t.nodes))
			t.nodes = append(t.nodes, pathNode{pathTransition: transition, depth: t.nodes[parent].depth + 1})
		}
		t.transitions[transition] = path
	}
	return path
}

// foldRepetition reports whether next ends the second of two consecutive equal step
// sequences, and returns the path at the end of the first sequence.
func (t *PathTree) foldRepetition(next pathTransition) (PathID, bool) {
	first := next.parent
	for period := uint8(1); 2*period <= t.nodes[next.parent].depth; period, first = period+1, t.nodes[first].parent {
		earlier, later, equalCount := t.nodes[first].pathTransition, next, uint8(0)
		for ; equalCount < period && earlier.step == later.step; equalCount++ {
			earlier, later = t.nodes[earlier.parent].pathTransition, t.nodes[later.parent].pathTransition
		}
		if equalCount == period {
			t.nodes[first].periods |= 1 << period
			return first, true
		}
	}
	return 0, false
}

// GetParent returns path without its last step.
func (t *PathTree) GetParent(path PathID) PathID { return t.nodes[path].parent }

// FormatPath formats a whole path: "Registry.@entries[*](.@next)+". The steps in "(...)+"
// occur one or more times. The result is final once all objects have been added.
func (t *PathTree) FormatPath(path PathID) string {
	return t.formatSuffix(path, int(t.nodes[path].depth))
}

// FormatLastStep formats the last step of path. A subscript alone is ambiguous, so
// it is prefixed with the variable that references the collection: ".@entries[*]".
func (t *PathTree) FormatLastStep(path PathID) string {
	stepCount := 1
	for node := t.nodes[path]; node.depth > 1 && isSubscript(node.step.text); node = t.nodes[node.parent] {
		stepCount++
	}
	return strings.TrimPrefix(t.formatSuffix(path, stepCount), " > ")
}

func isSubscript(step string) bool {
	return strings.HasPrefix(step, "[") || strings.HasPrefix(step, predefinedLabels[LabelHashKey])
}

// formatSuffix formats the last stepCount steps of path, and any earlier steps in
// the same repetition.
func (t *PathTree) formatSuffix(path PathID, stepCount int) string {
	var reversed []string
	var openCounts [maxMergedSteps + 1]int
	for i := 0; i < stepCount; i, path = i+1, t.nodes[path].parent {
		node := &t.nodes[path]
		text := node.step.text
		for periods := node.periods; periods != 0; periods &= periods - 1 {
			period := bits.TrailingZeros32(periods)
			text, stepCount = text+")+", max(stepCount, i+period)
			openCounts[i+period-1]++
		}
		if open := strings.Repeat("(", openCounts[i]); open != "" {
			target, isUnlabelled := strings.CutPrefix(text, " > ")
			if text = open + target; isUnlabelled {
				text = " > " + text
			}
		}
		reversed = append(reversed, text)
	}
	slices.Reverse(reversed)
	return strings.Join(reversed, "")
}

// formatUnlabelledStep formats an unnamed reference as " > " and the label of
// target.
func (g *Graph) formatUnlabelledStep(target ID) string {
	return " > " + cmp.Or(stepLabels[g.Class(target)], g.FormatLabel(target))
}
