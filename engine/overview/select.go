package overview

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A Query selects and orders the processes of a table.
type Query struct {
	// Filter is a case-insensitive substring of the pid, release, user, command or status.
	Filter string
	// SortMetric is descending, except for MetricPID. "" is MetricPID.
	SortMetric Metric
	IsReversed bool
}

// A Status says why a process needs attention.
type Status string

// The statuses.
const (
	StatusNormal     Status = ""
	StatusUnreadable Status = "unreadable"
	StatusStale      Status = "stale"
	StatusDiffers    Status = "differs"
	StatusEnded      Status = "ended"
)

// GetStatus returns the most important status of p.
func (p *Process) GetStatus() Status {
	switch {
	case p.Err != nil:
		return StatusUnreadable
	case p.IsStale:
		return StatusStale
	case len(p.Deviations) > 0:
		return StatusDiffers
	case p.HasEnded:
		return StatusEnded
	}
	return StatusNormal
}

func (q *Query) matchesProcess(p *Process) bool {
	return q.Filter == "" || strings.Contains(strings.ToLower(fmt.Sprintln(p.PID, p.Release, p.User, p.Command, p.GetStatus())), strings.ToLower(q.Filter))
}

// computeSortKey returns a key that ascends in the order of q. An unknown value is last.
func (q *Query) computeSortKey(p *Process) float64 {
	metric := cmp.Or(q.SortMetric, MetricPID)
	switch value := p.GetValue(metric); {
	case !value.Known:
		return math.Inf(1)
	case (metric == MetricPID) == q.IsReversed:
		return -value.Value
	default:
		return value.Value
	}
}

// A treeNode is a process with its children in the table.
type treeNode struct {
	process  *Process
	children []*treeNode
	// sortKey is the minimum of the subtree, so that a server ranks as its first process.
	sortKey float64
}

// Select returns the processes that match q. Each is followed by its children, and the
// order of q applies among siblings.
func (t *Table) Select(q Query) *Table {
	var nodes []*treeNode
	nodesByPID := map[int]*treeNode{}
	for i := range t.Processes {
		if p := &t.Processes[i]; q.matchesProcess(p) {
			node := &treeNode{process: p, sortKey: q.computeSortKey(p)}
			nodes, nodesByPID[p.PID] = append(nodes, node), node
		}
	}
	var root treeNode
	// parents detects the cycles that reused pids can form.
	parents := map[*treeNode]*treeNode{}
	for _, node := range nodes {
		parent := nodesByPID[cmp.Or(node.process.MasterPID, node.process.ParentPID)]
		for ancestor := parent; ancestor != nil; ancestor = parents[ancestor] {
			if ancestor == node {
				parent = nil
			}
		}
		parents[node] = parent
		parent = cmp.Or(parent, &root)
		parent.children = append(parent.children, node)
	}
	root.sortChildren(cmp.Or(q.SortMetric, MetricPID) != MetricPID)
	return &Table{Time: t.Time, Processes: root.appendDescendants(make([]Process, 0, len(nodes)), 0)}
}

func (n *treeNode) sortChildren(propagatesKeys bool) {
	for _, child := range n.children {
		if child.sortChildren(propagatesKeys); propagatesKeys {
			n.sortKey = min(n.sortKey, child.sortKey)
		}
	}
	slices.SortFunc(n.children, func(a, b *treeNode) int {
		return cmp.Or(cmp.Compare(a.sortKey, b.sortKey), a.process.PID-b.process.PID, cmp.Compare(a.process.ID, b.process.ID))
	})
}

func (n *treeNode) appendDescendants(processes []Process, depth int) []Process {
	for _, child := range n.children {
		process := *child.process
		process.TreeDepth = depth
		processes = child.appendDescendants(append(processes, process), depth+1)
	}
	return processes
}
