package graph

import (
	"cmp"
	"fmt"
	"slices"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// A Filling is the growth of a collection within its capacity. ObjectSpace.memsize_of is
// constant until the buffer is reallocated, but the RSS grows as its pages are written.
type Filling struct {
	Path  string `json:"path"`
	Class string `json:"class"`
	// LengthChange is in entries, or in bytes for a String. Bytes is the size of those entries.
	LengthChange int64 `json:"length_change"`
	Bytes        int64 `json:"bytes"`

	id ID
}

// Format describes f in one line.
func (f Filling) Format() string {
	return fmt.Sprintf("%s: +%s, the length of its %s grew by %s", f.Path, units.FormatBytes(f.Bytes), f.Class, units.FormatCount(f.LengthChange))
}

// minFilledBytes is the smallest Filling that is listed.
const minFilledBytes = 64 << 10

// entryBytes is the size of one unit of [Object.Length]. The only T_DATA with a length is a Set.
var entryBytes = [snapshot.NumTypes]int64{snapshot.TString: 1, snapshot.TArray: 8, snapshot.THash: 24, snapshot.TData: 16}

// findFilledCollections sets Diff.Filled. It needs the subtree sizes of findGrowth.
func (c *comparison) findFilledCollections() {
	var filled []Filling
	for id, o := range c.after.All() {
		match, position := c.after.matches[id], c.tree.positions[id]
		if match == Root || position == 0 || o.Bytes < minFilledBytes {
			continue
		}
		change := int64(o.Length) - int64(c.before.Objects[match].Length)
		if o.Type == snapshot.TData && change == int64(o.Length) { // dump_all has no length of a Set.
			continue
		}
		// A collection whose subtree grew is among the retainers.
		if bytes := change * entryBytes[o.Type]; bytes >= minFilledBytes && c.tree.subtreeBytes(position) < minGrowthBytes {
			filled = append(filled, Filling{Class: c.after.Class(id), LengthChange: change, Bytes: bytes, id: id})
		}
	}
	slices.SortStableFunc(filled, func(a, b Filling) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for _, f := range filled[:min(len(filled), MaxRetainers)] {
		f.Path = c.owners.Describe(f.id)
		c.diff.Filled = append(c.diff.Filled, f)
	}
}

// SumFilledBytes returns the total size of d.Filled.
func (d *Diff) SumFilledBytes() (bytes int64) {
	for _, f := range d.Filled {
		bytes += f.Bytes
	}
	return bytes
}
