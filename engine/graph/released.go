package graph

import (
	"cmp"
	"slices"
)

// A freedTotal is the count and size of a freed object and its freed subtree.
type freedTotal struct{ count, bytes int64 }

// releaseRootGroups appends to Diff.Released each root group or namespace in which
// many small objects were freed, and sets attributedTo to noID for those objects.
func (c *comparison) releaseRootGroups(freedTotals []freedTotal) {
	for _, start := range c.oldOwners.groupPathStarts() {
		freed := slices.DeleteFunc(start.objects, func(a ID) bool {
			return c.before.matches[a] != Root || freedTotals[a].bytes >= minReleasedBytes && !start.isTable
		})
		release := Growth{Path: cmp.Or(start.label, otherModulesLabel)}
		for _, a := range freed {
			release.Count -= freedTotals[a].count
			release.Bytes -= freedTotals[a].bytes
		}
		if release.Bytes <= -minReleasedBytes {
			c.diff.Released = append(c.diff.Released, release)
			for _, a := range freed {
				c.attributedTo[a] = noID
			}
		}
	}
}

// findReleasedSubtrees moves the deepest subtrees that shrank to Diff.Released.
// Neither a decrease in an object's shallow size nor a decrease in a sibling
// subtree offsets the growth of a subtree.
func (c *comparison) findReleasedSubtrees() {
	t := c.tree
	count, bytes := slices.Clone(c.countDeltas), slices.Clone(c.byteDeltas)
	c.isReleased = make([]bool, len(t.objectIDs))
	isIndependent := make([]bool, len(t.objectIDs))
	for p := uint32(len(t.objectIDs)) - 1; p > 0; p-- {
		id := ID(t.objectIDs[p])
		if own := c.getShallowSizeDelta(id); own <= -minReleasedBytes && bytes[p]-own >= minGrowthBytes {
			c.diff.Released = append(c.diff.Released, Growth{id: id, ownerPaths: c.owners, Bytes: own})
			c.isResized[p], c.byteDeltas[p], bytes[p] = true, c.byteDeltas[p]-own, bytes[p]-own
		}
		if c.isReleased[p] = bytes[p] <= -minReleasedBytes; c.isReleased[p] {
			c.diff.Released = append(c.diff.Released, Growth{id: id, ownerPaths: c.owners, Count: count[p], Bytes: bytes[p]})
			continue
		}
		if isIndependent[p] = bytes[p] >= minReleasedBytes && c.isIndependentOfSiblings(id); !isIndependent[p] {
			parent := t.positions[c.owners.parent[id]]
			count[parent] += count[p]
			bytes[parent] += bytes[p]
		}
	}
	for p, id := range t.objectIDs {
		c.isReleased[p] = c.isReleased[p] || !isIndependent[p] && c.isReleased[t.positions[c.owners.parent[id]]]
	}
}

// getShallowSizeDelta returns the change in the shallow size of id, or 0 if id is
// new.
func (c *comparison) getShallowSizeDelta(id ID) int64 {
	a := c.after.matches[id]
	if a == Root {
		return 0
	}
	return c.after.getBytesWithoutStack(id) - c.before.getBytesWithoutStack(a)
}

// isIndependentOfSiblings reports whether growth under id is unrelated to decreases
// in its sibling subtrees. The result is false if one entry replaces another.
func (c *comparison) isIndependentOfSiblings(id ID) bool {
	isSurvivor := func(b ID) bool {
		criteria := sameAddress
		if c.after.Objects[b].Site != 0 {
			criteria = sameSite | sameGeneration
		}
		a := c.after.matches[b]
		return a != Root && c.before.buildKey(a, criteria) == c.after.buildKey(b, criteria)
	}
	parent := c.owners.parent[id]
	o := &c.after.Objects[parent]
	return isSurvivor(parent) && (isSurvivor(id) || !o.isCollection() && o.Kind != c.after.Objects[id].Kind)
}
