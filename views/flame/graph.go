package flame

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/units"
)

// A Graph is an immutable call tree of a profile's stacks.
//
// The tree is implicit, because few of its millions of nodes are wide enough to be
// drawn. The stacks are sorted, so those that contain a given node are contiguous.
type Graph struct {
	// Profile and Output are the arguments of NewGraph.
	Profile *stacks.Profile
	Output  options.Output

	stacks []foldedStack
	// commonPrefixLens[i] is the length of the common prefix of stacks i-1 and i.
	commonPrefixLens []int32
	// prefixSums[i] is the total weight of stacks[:i].
	prefixSums []weight

	names     []string // indexed by nameIndex
	maxDepth  int      // depth of the deepest node
	usesTotal bool
	caption   []string
	// differential is nil unless the graph compares two profiles.
	differential *differential
}

// NewGraph merges the stacks of p.
func NewGraph(p *stacks.Profile, o options.Output) *Graph {
	g := &Graph{Profile: p, Output: o, usesTotal: o.UsesTotal(p.Event), caption: formatCaption(p)}
	g.stacks, g.names = foldStacks(p, o)
	// A stack of zero width can be neither drawn nor selected.
	g.stacks = slices.DeleteFunc(g.stacks, func(s foldedStack) bool { return s.selectCounter(g.usesTotal) == 0 })
	packStacks(g.stacks)
	g.commonPrefixLens, g.prefixSums = make([]int32, len(g.stacks)), make([]weight, len(g.stacks)+1)
	var previous []nameIndex
	for i, s := range g.stacks {
		n := 0
		for n < min(len(previous), len(s.nameIndexes)) && previous[n] == s.nameIndexes[n] {
			n++
		}
		g.commonPrefixLens[i], g.prefixSums[i+1] = int32(n), g.prefixSums[i]
		g.prefixSums[i+1].add(s.weight)
		g.maxDepth, previous = max(g.maxDepth, len(s.nameIndexes)), s.nameIndexes
	}
	return g
}

// A node is one box of a flame graph: stacks[first:end], which have a common prefix
// of length depth.
type node struct {
	graph             *Graph
	first, end, depth int
}

// root returns the node named "all".
func (g *Graph) root() node { return node{g, 0, len(g.stacks), 0} }

// nodeAt returns the node at depth of the stack with the given index.
func (g *Graph) nodeAt(stack, depth int) node {
	first, end, shared := stack, stack+1, g.commonPrefixLens
	for first > 0 && int(shared[first]) >= depth {
		first--
	}
	for end < len(shared) && int(shared[end]) >= depth {
		end++
	}
	return node{g, first, end, depth}
}

// start and width return the offset and width of the node's box, in the graph's
// counter.
func (n node) start() int64 { return n.graph.prefixSums[n.first].selectCounter(n.graph.usesTotal) }

func (n node) width() int64 {
	return n.graph.prefixSums[n.end].selectCounter(n.graph.usesTotal) - n.start()
}

func (n node) sampleCount() int64 {
	return n.graph.prefixSums[n.end].SampleCount - n.graph.prefixSums[n.first].SampleCount
}

// selfWidth returns the part of the width that belongs to no child. A stack that
// ends at n sorts first among n's stacks.
func (n node) selfWidth() int64 {
	if g := n.graph; n.first < n.end && len(g.stacks[n.first].nameIndexes) == n.depth {
		return g.stacks[n.first].selectCounter(g.usesTotal)
	}
	return 0
}

// percentOfRoot returns width as a percentage of the root's width.
func (g *Graph) percentOfRoot(width int64) float64 { return computePercent(width, g.root().width()) }

// nameIndex returns the index of the node's name. It must not be called on the
// root.
func (n node) nameIndex() nameIndex { return n.graph.stacks[n.first].nameIndexes[n.depth-1] }

func (n node) name() string {
	if n.depth == 0 {
		return "all"
	}
	return n.graph.names[n.nameIndex()]
}

// frame returns one of the frames that have the node's name.
func (n node) frame() stacks.Frame {
	if g := n.graph; n.depth > 0 {
		s, i := g.stacks[n.first], n.depth-1
		if !g.Output.Reverse {
			i = len(s.nameIndexes) - n.depth
		}
		if i < len(s.frames) {
			return g.Profile.Frames[s.frames[i]]
		}
	}
	return stacks.Frame{Kind: stacks.Marker} // the root, or a thread
}

func (n node) kind() stacks.Kind { return n.frame().Kind }

// children yields the node's children, sorted by name.
func (n node) children() iter.Seq[node] {
	return func(yield func(node) bool) {
		child := node{end: n.first}
		if n.selfWidth() > 0 {
			child.end++
		}
		for child.end < n.end {
			if child = n.graph.nodeAt(child.end, n.depth+1); !yield(child) {
				return
			}
		}
	}
}

// findWidestChild returns the widest child of n. ok is false if n has no children.
func (n node) findWidestChild() (widest node, ok bool) {
	for child := range n.children() {
		if !ok || compareByWidth(child, widest) < 0 {
			widest, ok = child, true
		}
	}
	return widest, ok
}

// compareByWidth orders nodes by descending width, then from left to right.
func compareByWidth(a, b node) int {
	return cmp.Or(cmp.Compare(b.width(), a.width()), cmp.Compare(a.first, b.first))
}

// overlaps reports whether n is other, or its ancestor or descendant.
func (n node) overlaps(other node) bool { return n.first < other.end && other.first < n.end }

// walk visits n and its descendants in preorder, and skips the children of a node
// for which visit returns false.
func (n node) walk(visit func(node) bool) {
	if visit(n) {
		for child := range n.children() {
			child.walk(visit)
		}
	}
}

// isWideEnough reports whether the node is at least Output.MinWidth pixels wide.
func (n node) isWideEnough() bool {
	g, width := n.graph, float64(n.width())
	return width > 0 && width*float64(g.Output.Width-2*margin) >= g.Output.MinWidth*float64(g.root().width())
}

// formatWidth formats width in the unit of the graph's counter.
func (g *Graph) formatWidth(width int64) string {
	if g.usesTotal {
		return formatTotal(g.Profile.Event, width)
	}
	return units.FormatCount(width)
}

// formatStats returns text such as "1,234 samples, 5.67%", preceded by the total if
// usesTotal is set.
func (n node) formatStats() string {
	g := n.graph
	if g.differential != nil {
		return g.differential.formatStats(n)
	}
	size := units.FormatQuantity(n.sampleCount(), g.Profile.Event.SampleUnit())
	if g.usesTotal {
		size = g.formatWidth(n.width()) + ", " + size
	}
	return fmt.Sprintf("%s, %.2f%%", size, g.percentOfRoot(n.width()))
}
