package flame

import (
	"image"
	"regexp"
	"slices"
	"strings"
	"sync"

	"gcview/engine/task"
)

// An Explorer is an interactive flame graph in a terminal, with a cursor, zoom and
// search. The root is at the top. The zero value has no graph.
type Explorer struct {
	graph *Graph
	// focus is the zoomed node, drawn at full width. cursor is focus, or an ancestor or
	// descendant of focus.
	focus, cursor node
	// userMoved is set once the user has moved the cursor. Until then SetGraph selects
	// the cursor.
	userMoved bool
	// topDepth is the depth of the first visible row.
	topDepth int

	query string
	// matches are the outermost nodes that match query, from left to right.
	matches       []node
	isNameMatched []bool // indexed by nameIndex

	// area and boxes are the layout of the last Draw, used for clicks and paging.
	area  image.Rectangle
	boxes []box
}

// Graph returns the displayed graph, or nil.
func (e *Explorer) Graph() *Graph { return e.graph }

// SetGraph displays g. If g.Output is unchanged, the zoom and the cursor move to
// the closest nodes of g with the same call path.
func (e *Explorer) SetGraph(g *Graph) {
	e.userMoved = e.userMoved && g.Output == e.graph.Output
	e.graph = g
	e.Search(e.query)
	if e.userMoved {
		e.focus, e.cursor = g.findMatchingNode(e.focus), g.findMatchingNode(e.cursor)
		return
	}
	// A framework's stacks have a common prefix: put the cursor where they diverge.
	e.focus, e.cursor = g.root(), g.root()
	for next, ok := e.cursor.findWidestChild(); ok && g.percentOfRoot(next.width()) > 80; next, ok = next.findWidestChild() {
		e.cursor = next
	}
	e.scrollToCursor()
}

// findMatchingNode returns the deepest node of g whose call path is a prefix of the
// call path of other, a node of another graph.
func (g *Graph) findMatchingNode(other node) node {
	n := g.root()
	for found := true; found && n.depth < other.depth; {
		name := other.graph.names[other.graph.stacks[other.first].nameIndexes[n.depth]]
		found = false
		for child := range n.children() {
			if child.name() == name {
				n, found = child, true
				break
			}
		}
	}
	return n
}

// scrollToCursor scrolls so that two callers are visible above the cursor.
func (e *Explorer) scrollToCursor() { e.topDepth = max(0, e.cursor.depth-2) }

// VisibleRowCount returns the number of visible rows.
func (e *Explorer) VisibleRowCount() int { return e.area.Dy() }

// MoveVertical moves the cursor down through the widest children, or up if rows is negative.
func (e *Explorer) MoveVertical(rows int) {
	e.userMoved = true
	if rows < 0 && e.cursor.depth > 0 {
		e.cursor = e.graph.nodeAt(e.cursor.first, max(0, e.cursor.depth+rows))
	}
	for ; rows > 0; rows-- {
		if e.cursor.depth < e.focus.depth {
			e.cursor = e.graph.nodeAt(e.focus.first, e.cursor.depth+1)
		} else if child, ok := e.cursor.findWidestChild(); ok {
			e.cursor = child
		} else {
			break
		}
	}
}

// MoveHorizontal moves the cursor to the next node at the same depth, to the left
// if direction is negative. It includes nodes that are too narrow to be drawn.
func (e *Explorer) MoveHorizontal(direction int) {
	e.userMoved = true
	next, step := e.cursor.end, 1
	if direction < 0 {
		next, step = e.cursor.first-1, -1
	}
	for ; e.focus.first <= next && next < e.focus.end; next += step {
		if len(e.graph.stacks[next].nameIndexes) >= e.cursor.depth {
			e.cursor = e.graph.nodeAt(next, e.cursor.depth)
			return
		}
	}
}

// ZoomToCursor expands the cursor's node to the full width, and reports whether the
// zoom changed.
func (e *Explorer) ZoomToCursor() bool {
	changed := e.focus.width() != e.cursor.width()
	e.focus, e.userMoved = e.cursor, true
	e.scrollToCursor()
	return changed
}

// NavigateBack zooms out to the next wider caller or, if not zoomed, clears the
// search. It reports whether anything changed.
func (e *Explorer) NavigateBack() bool {
	width := e.focus.width()
	for e.focus.depth > 0 && e.focus.width() == width {
		e.focus = e.graph.nodeAt(e.focus.first, e.focus.depth-1)
	}
	if e.focus.width() > width {
		return true
	}
	searched := e.query != ""
	e.Search("")
	return searched
}

// HandleClick moves the cursor to the box at terminal position at, and zooms to it.
func (e *Explorer) HandleClick(at image.Point) {
	at = at.Sub(e.area.Min)
	for _, b := range e.boxes {
		if b.depth-e.topDepth == at.Y && b.left <= at.X && at.X < b.right {
			// The box may belong to a graph that was replaced after the last Draw.
			e.cursor = e.graph.findMatchingNode(b.node)
			e.ZoomToCursor()
		}
	}
}

// Query returns the current search query.
func (e *Explorer) Query() string { return e.query }

// Search marks the names that contain query or, if query has the form /pattern/,
// that match the regular expression. Matching is case-insensitive.
func (e *Explorer) Search(query string) {
	g := e.graph
	e.query, e.matches, e.isNameMatched = query, nil, make([]bool, len(g.names))
	if query == "" {
		return
	}
	matchAllNames(e.isNameMatched, g.names, newMatcher(query))
	if !slices.Contains(e.isNameMatched, true) {
		return
	}
	for i := 0; i < len(g.stacks); {
		// The prefix shared with the previous stack has already been searched.
		shared := int(g.commonPrefixLens[i])
		if at := slices.IndexFunc(g.stacks[i].nameIndexes[shared:], func(r nameIndex) bool { return e.isNameMatched[r] }); at >= 0 {
			match := g.nodeAt(i, shared+at+1)
			e.matches, i = append(e.matches, match), match.end
		} else {
			i++
		}
	}
}

// matchAllNames sets matched[i] to matches(names[i]) in parallel: a regular expression
// takes a microsecond per name, and the search blocks key handling.
func matchAllNames(matched []bool, names []string, matches func(string) bool) {
	var group sync.WaitGroup
	parts := task.Parallelism
	for part := range parts {
		group.Go(func() {
			for r := len(names) * part / parts; r < len(names)*(part+1)/parts; r++ {
				matched[r] = matches(names[r])
			}
		})
	}
	group.Wait()
}

func (e *Explorer) isMatch(n node) bool { return n.depth > 0 && e.isNameMatched[n.nameIndex()] }

// newMatcher is the Go equivalent of the function matcher in match.js.
func newMatcher(query string) func(name string) bool {
	if len(query) > 2 && query[0] == '/' && query[len(query)-1] == '/' {
		if pattern, err := regexp.Compile("(?i)" + query[1:len(query)-1]); err == nil {
			return pattern.MatchString
		}
	}
	query = strings.ToLower(query)
	return func(name string) bool { return strings.Contains(strings.ToLower(name), query) }
}

// SelectNextMatch moves the cursor to the next narrower match, zooming out if
// necessary. It reports whether there is any match.
func (e *Explorer) SelectNextMatch() bool {
	if len(e.matches) == 0 {
		return false
	}
	next := e.matches
	if slices.Contains(next, e.cursor) {
		next = slices.DeleteFunc(slices.Clone(next), func(n node) bool { return compareByWidth(n, e.cursor) <= 0 })
	}
	if len(next) == 0 {
		next = e.matches
	}
	if e.cursor, e.userMoved = slices.MinFunc(next, compareByWidth), true; !e.cursor.overlaps(e.focus) {
		e.focus = e.graph.root()
	}
	e.scrollToCursor()
	return true
}
