package graph

import (
	"cmp"
	"maps"
	"slices"

	"gcview/engine/snapshot"
)

// minLargeCollectionSize is the minimum reference count of a large collection.
const minLargeCollectionSize = 100

// maxCoRetainers is the maximum length of [RetainerDetails.SharedWith].
const maxCoRetainers = 5

// A sharedReferenceKey identifies the references from one referrer to the shared
// objects of one group.
type sharedReferenceKey struct {
	group    int
	referrer ID
}

// findCoRetainers sets SharedWith in details, which describes the first
// len(details) groups. If a co-retainer is one of those groups, its SharedBytes and
// SharedCount are also increased.
func (s *partition) findCoRetainers(memberships []membership, details []RetainerDetails) {
	totals := s.sumSharedReferences(memberships, details)
	keys := slices.SortedFunc(maps.Keys(totals), func(a, b sharedReferenceKey) int {
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(totals[b].Bytes, totals[a].Bytes), cmp.Compare(a.referrer, b.referrer))
	})
	owned := slices.Clone(details)
	for i, own := range owned {
		if own.SharedBytes == 0 {
			continue
		}
		names, groups := []string{FormatRetainer(s.groups[i].path, s.groups[i].site)}, []int{i}
		for _, key := range keys {
			const minOverlapDivisor = 4
			total := totals[key]
			if key.group != i || total.Bytes < own.SharedBytes/minOverlapDivisor || len(names) > maxCoRetainers {
				continue
			}
			name, other := FormatRetainer(s.owners.Describe(key.referrer), s.tree.g.FormatSite(key.referrer)), memberships[key.referrer].getGroup()
			if other >= 0 && other < len(details) && details[other].Objects[0] == key.referrer {
				name = FormatRetainer(s.groups[other].path, s.groups[other].site)
				details[other].SharedBytes += min(total.Bytes, own.SharedBytes)
				details[other].SharedCount += min(total.Count, own.SharedCount)
			} else {
				other = -1
			}
			names, groups = append(names, name), append(groups, other)
		}
		for j, group := range groups {
			if group >= 0 {
				details[group].addCoRetainers(slices.Concat(names[:j], names[j+1:]))
			}
		}
	}
}

// addCoRetainers appends to SharedWith the paths that it lacks, up to [maxCoRetainers].
// Two retainers that each own objects shared with the other are found from both sides.
func (d *RetainerDetails) addCoRetainers(paths []string) {
	for _, path := range paths {
		if len(d.SharedWith) < maxCoRetainers && !slices.Contains(d.SharedWith, path) {
			d.SharedWith = append(d.SharedWith, path)
		}
	}
}

// sumSharedReferences returns, for each group and each referrer outside that group,
// the total of the shared subtrees that the referrer references.
func (s *partition) sumSharedReferences(memberships []membership, details []RetainerDetails) map[sharedReferenceKey]Total {
	t, g := s.tree, s.tree.g
	isTarget := g.NewBitmap()
	for id, m := range memberships {
		if m.isShared() && m.getGroup() < len(details) && details[m.getGroup()].SharedBytes > 0 {
			isTarget.Set(id)
		}
	}
	// Each edge packs a referrer in the high 32 bits and a target in the low 32 bits.
	var edges []uint64
	for from := range g.All() {
		referrer := noID
		for _, to := range g.References(from) {
			if !isTarget.Has(int(to)) || memberships[to].getGroup() == memberships[from].getGroup() {
				continue
			}
			if referrer == noID {
				referrer = s.findRepresentativeReferrer(from, memberships)
			}
			if edge := uint64(referrer)<<32 | uint64(to); referrer != Root && (len(edges) == 0 || edges[len(edges)-1] != edge) {
				edges = append(edges, edge)
			}
		}
	}
	slices.Sort(edges)

	totals := map[sharedReferenceKey]Total{}
	for _, edge := range slices.Compact(edges) {
		to := ID(edge)
		key, p := sharedReferenceKey{memberships[to].getGroup(), ID(edge >> 32)}, t.positions[to]
		if t.subtreeBytes(p) > 0 {
			total := totals[key]
			total.add(int64(t.subtreeCounts[p]), t.subtreeBytes(p))
			totals[key] = total
		}
	}
	return totals
}

// findRepresentativeReferrer returns the object that represents from as a
// co-retainer: the first object of its group, or a large collection that contains
// from, or Root if there is neither.
func (s *partition) findRepresentativeReferrer(from ID, memberships []membership) ID {
	const maxWrapperDepth = 4
	g := s.tree.g
	if !s.tree.IsReachable(from) || g.Objects[from].Type == snapshot.TImemo {
		return Root
	}
	representative := Root
	if group := memberships[from].getGroup(); group >= 0 {
		if representative = ID(s.tree.objectIDs[s.groups[group].subtreeRoots[0]]); len(s.groups[group].subtreeRoots) > 1 && !s.groups[group].isRootGroup {
			return representative
		}
	}
	for id, depth := from, 0; id != Root && id != representative && depth < maxWrapperDepth; id, depth = s.owners.parent[id], depth+1 {
		if g.Objects[id].isCollection() && len(g.References(id)) >= minLargeCollectionSize && g.Class(id) != HiddenArrayClass {
			return id
		}
	}
	return representative
}
