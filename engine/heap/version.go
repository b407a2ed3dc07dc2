package heap

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gcview/engine/graph"
	"gcview/engine/snapshot"
)

// OldestRuby is the version assumed for a dump with no feature of a later format.
const OldestRuby = "2.7"

// The names of the versions outside [snapshot.Versions].
const (
	beforeOldestRuby = "2.6 or earlier"
	AfterNewestRuby  = "4.1 or later"
)

// versionInfo is the Ruby version inferred from all objects of a dump.
type versionInfo struct {
	// name is for display, and rulesVersion is the nearest of [snapshot.Versions].
	name, rulesVersion string
	// layoutError is set if the collector cannot represent the heap's pages.
	layoutError error
}

// identifyVersion refines [Heap.Ruby] using the dump's objects.
func (h *Heap) identifyVersion() versionInfo {
	v := versionInfo{name: h.Ruby, rulesVersion: h.Ruby}
	newest := snapshot.Versions[len(snapshot.Versions)-1]
	if h.Ruby == AfterNewestRuby {
		v.rulesVersion, v.layoutError = newest, fmt.Errorf("the dump is from Ruby %s, and gcview knows the heap layouts up to %s", h.Ruby, newest)
	} else if h.Ruby == OldestRuby && h.Release == "" {
		v.name = inferLegacyVersion(h.Graph)
	}
	if sizes := listUnknownSlotSizes(h.Graph); len(sizes) > 0 {
		v.layoutError = fmt.Errorf("the dump has slots of %s bytes, which no standard build of Ruby %s to %s has", strings.Join(sizes, ", "), OldestRuby, newest)
		// A debug or 32-bit build of a supported Ruby also has non-standard slot sizes.
		if h.Ruby == newest && h.Release == "" {
			v.name = newest + " or later"
		}
	}
	return v
}

// inferLegacyVersion uses the struct name of Random::DEFAULT, which is in every
// complete dump of these versions and was renamed in 2.7. The format did not
// change.
func inferLegacyVersion(g *graph.Graph) string {
	hasStruct := func(name string) bool {
		return slices.ContainsFunc(g.Kinds, func(kind graph.Kind) bool { return kind.Detail == name })
	}
	switch {
	case g.Partial: // The objects with the features of 3.0 and 3.1 may have been omitted.
		return "3.1 or earlier"
	case hasStruct("random/MT"):
		return OldestRuby
	case hasStruct("random"):
		return beforeOldestRuby
	default:
		return OldestRuby + " or earlier"
	}
}

// listUnknownSlotSizes returns the slot sizes in g that match none of the five size
// pools, in ascending order.
func listUnknownSlotSizes(g *graph.Graph) (unknown []string) {
	var seen [1 << 16]bool
	for _, o := range g.All() {
		seen[o.SlotSize] = true
	}
	for pool := range snapshot.MaxPools {
		seen[snapshot.BaseSlotSize<<pool] = false
	}
	for size := range seen {
		if seen[size] {
			unknown = append(unknown, strconv.Itoa(size))
		}
	}
	return unknown
}
