package graph

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
)

// An address does not identify an object: freed slots are reused, and compaction
// moves objects, which up to Ruby 3.3 also discards their allocation site. An
// object's position in the graph is more stable. The two heaps are therefore
// traversed in parallel from their names and roots, and the references of each
// matched pair are matched with each other: first by exactCriteria and then, when
// that finds no more matches anywhere, by fallbackCriteria. Unmatched objects are
// new or freed. If both heaps have labels, references must also have the same name.

// A heapIndex holds the matching state of one of the two heaps.
type heapIndex struct {
	*Graph
	// matches holds the ID of each object's match in the other heap, or Root for an
	// unmatched object.
	matches []ID
	// These hashes are comparable across both heaps. A value is the content of a
	// string, or the name of a class or module.
	classHashes, siteHashes, valueHashes []uint64
	// labelHashes is indexed by label.
	labelHashes []uint64
}

var matchSeed = maphash.MakeSeed()

// newHeapIndex returns the index of g for a comparison with other.
func newHeapIndex(g, other *Graph) *heapIndex {
	s := &heapIndex{
		Graph: g, matches: make([]ID, len(g.Objects)), valueHashes: make([]uint64, len(g.Objects)),
		classHashes: make([]uint64, len(g.Kinds)), siteHashes: make([]uint64, len(g.Sites)),
	}
	for i, kind := range g.Kinds {
		s.classHashes[i] = maphash.Comparable(matchSeed, kind)
	}
	for i := 1; i < len(g.Sites); i++ {
		s.siteHashes[i] = maphash.Comparable(matchSeed, g.Sites[i])
	}
	// dump_all omits some values, and each file with keyed hashes uses a different hash
	// key.
	if g.IsDumpAll == other.IsDumpAll && !g.hasKeyedHashes && !other.hasKeyedHashes {
		for _, str := range g.Strings {
			s.valueHashes[str.ID] = str.Hash
		}
	}
	if g.EdgeLabels != nil && other.EdgeLabels != nil {
		for _, text := range g.Labels.texts {
			s.labelHashes = append(s.labelHashes, maphash.String(matchSeed, text))
		}
	}
	if g.IsDumpAll == other.IsDumpAll { // Ruby 2.7's dump_all names singleton classes too.
		for id, name := range g.Modules {
			s.valueHashes[id] = maphash.String(matchSeed, name)
		}
	}
	return s
}

// matchCriteria is the set of attributes that must be equal for two objects of one
// class to match.
type matchCriteria uint8

const (
	sameAddress matchCriteria = 1 << iota
	// sameContent requires the same length and value.
	sameContent
	sameSite
	sameGeneration
	// missingSite requires that the later object has no allocation site.
	missingSite
	// anyLabel disables the requirement that both references have the same name.
	anyLabel
)

// The criteria, in the order in which they are tried.
var (
	exactCriteria = []matchCriteria{
		sameAddress | sameSite | sameGeneration,
		sameContent | sameSite | sameGeneration,
		sameContent | missingSite,
	}
	fallbackCriteria = []matchCriteria{sameSite | sameGeneration, sameSite, missingSite}
	// hashCriteria are tried after fallbackCriteria for the values of a Hash, whose
	// keys may be printed in only one of the heaps.
	hashCriteria = []matchCriteria{
		anyLabel | sameAddress | sameSite | sameGeneration,
		anyLabel | sameContent | sameSite | sameGeneration,
		anyLabel | sameSite,
		anyLabel | missingSite,
	}
)

// A matchKey holds an object's attributes. Attributes that the criteria exclude are
// zero.
type matchKey struct {
	class, address, value, site uint64
	length, generation          uint32
}

func (s *heapIndex) buildKey(id ID, l matchCriteria) matchKey {
	o := &s.Objects[id]
	k := matchKey{class: s.classHashes[o.Kind]}
	if l&sameAddress != 0 {
		k.address = uint64(s.Address(id))
	}
	if l&sameContent != 0 {
		k.length = o.Length
	}
	if l&sameContent != 0 || o.isModule() {
		k.value = s.valueHashes[id]
	}
	if l&sameSite != 0 {
		k.site = s.siteHashes[o.Site]
	}
	if l&sameGeneration != 0 {
		k.generation = o.Generation
	}
	return k
}

// A referenceList holds references. labels is parallel to ids, or nil.
type referenceList struct {
	ids    []ID
	labels []Label
}

func (s *heapIndex) listReferences(id ID) referenceList {
	return referenceList{s.References(id), s.listLabels(id)}
}

func (l referenceList) getLabel(index int) Label {
	if l.labels == nil {
		return NoLabel
	}
	return l.labels[index]
}

func (l referenceList) skipPrefix(count int) referenceList {
	return referenceList{l.ids[count:], l.labels[min(count, len(l.labels)):]}
}

// hashLabel returns the hash of label, or 0 for a wildcard. Every label is a
// wildcard if either heap is unlabelled.
func (s *heapIndex) hashLabel(label Label) uint64 {
	if s.labelHashes == nil || !label.isName() {
		return 0
	}
	return s.labelHashes[label]
}

// referenceLists holds the references of a matched pair of objects or root groups.
type referenceLists struct {
	before, after referenceList
	// inCollection is true if the references are interchangeable elements of a
	// collection.
	inCollection bool
}

type heapMatcher struct {
	before, after *heapIndex
	// queue holds the later object of each pair whose references are not matched yet.
	// unmatchedLists holds the lists in which some references had no exact match.
	queue          []ID
	unmatchedLists []referenceLists
	sortBuffers    [2][]hashedID
}

type hashedID struct {
	hash    uint64
	id      ID
	isNamed bool
}

// matchHeaps matches the objects of before with the objects of after. pairs holds
// the initial matches.
func matchHeaps(before, after *Graph, pairs []idPair) (*heapIndex, *heapIndex) {
	p := &heapMatcher{before: newHeapIndex(before, after), after: newHeapIndex(after, before)}
	for _, pair := range pairs {
		p.addMatch(pair.before, pair.after)
	}
	p.matchByName(before.Names, after.Names)
	p.matchByName(before.findDefinedModules(), after.findDefinedModules())
	p.matchByName(before.qualifyVMTables(), after.qualifyVMTables())
	for _, isMachineRoot := range []bool{false, true} {
		if isMachineRoot {
			p.pairStackRoots()
		}
		for _, group := range after.Roots {
			i := slices.IndexFunc(before.Roots, func(r RootGroup) bool { return r.Name == group.Name })
			if i >= 0 && isMachineRoot == (group.Name == MachineRoots) {
				p.matchExact(referenceLists{before: referenceList{before.Roots[i].Objects, before.Roots[i].Labels}, after: referenceList{group.Objects, group.Labels}})
			}
		}
		p.propagateMatches()
	}
	return p.before, p.after
}

// pairStackRoots matches by address the objects that a stack references in either
// heap, so that a released object retained by a stale pointer is not reported as
// new.
func (p *heapMatcher) pairStackRoots() {
	p.after.pairStackTargets(p.before, func(b, a ID) { p.addMatch(a, b) })
	if p.before.EdgeLabels != nil {
		p.before.pairStackTargets(p.after, p.addMatch)
	}
}

func (s *heapIndex) pairStackTargets(other *heapIndex, addMatch func(own, other ID)) {
	unmatched := map[matchKey]ID{}
	addTarget := func(id ID) {
		if s.matches[id] == Root {
			unmatched[s.buildKey(id, exactCriteria[0])] = id
		}
	}
	for _, group := range s.Roots {
		if group.Name == MachineRoots {
			for _, id := range group.Objects {
				addTarget(id)
			}
		}
	}
	for edge, label := range s.EdgeLabels {
		if label.isStack() {
			addTarget(s.Edges[edge])
		}
	}
	for id := range other.All() {
		if other.matches[id] != Root {
			continue
		}
		if own, ok := unmatched[other.buildKey(id, exactCriteria[0])]; ok {
			addMatch(own, id)
		}
	}
}

// qualifyVMTables returns a unique name for each of the VM's tables, which Ruby
// replaces with a new object to resize it.
func (g *Graph) qualifyVMTables() map[ID]string {
	names := map[ID]string{}
	for id, name := range g.VMTables {
		names[id] = name + g.Class(id)
	}
	return names
}

// matchByName matches the objects whose name is unique in each heap.
func (p *heapMatcher) matchByName(before, after map[ID]string) {
	indexUniqueNames := func(names map[ID]string) map[string]ID {
		ids := map[string]ID{}
		for id, name := range names {
			if _, taken := ids[name]; taken {
				id = Root
			}
			ids[name] = id
		}
		return ids
	}
	beforeIDs, afterIDs := indexUniqueNames(before), indexUniqueNames(after)
	for _, name := range slices.SortedFunc(maps.Keys(afterIDs), strings.Compare) {
		if a, b := beforeIDs[name], afterIDs[name]; a != Root && b != Root && p.before.Class(a) == p.after.Class(b) {
			p.addMatch(a, b)
		}
	}
}

func (p *heapMatcher) addMatch(a, b ID) {
	if p.before.matches[a] == Root && p.after.matches[b] == Root {
		p.before.matches[a], p.after.matches[b] = b, a
		p.queue = append(p.queue, b)
	}
}

// propagateMatches matches all objects reachable from the existing matches.
func (p *heapMatcher) propagateMatches() {
	for len(p.queue) > 0 || len(p.unmatchedLists) > 0 {
		for ; len(p.queue) > 0; p.queue = p.queue[1:] {
			b := p.queue[0]
			p.matchExact(referenceLists{
				p.before.listReferences(p.after.matches[b]), p.after.listReferences(b), p.after.Objects[b].isCollection(),
			})
			// A thread's variables move to its Fiber object once Ruby allocates the Fiber.
			if fiber := p.after.findFiber(b); fiber != Root && p.after.matches[fiber] == Root {
				p.matchExact(referenceLists{before: p.before.listReferences(p.after.matches[b]), after: p.after.listReferences(fiber)})
			}
		}
		for _, s := range p.unmatchedLists {
			if p.matchByCriteria(s, fallbackCriteria) && s.inCollection && p.after.labelHashes != nil {
				p.matchByCriteria(s, hashCriteria)
			}
		}
		p.unmatchedLists = p.unmatchedLists[:0]
	}
}

func (p *heapMatcher) matchExact(s referenceLists) {
	// Most lists are unchanged, or changed only at the end.
	count := 0
	for ; count < min(len(s.before.ids), len(s.after.ids)); count++ {
		a, b := s.before.ids[count], s.after.ids[count]
		beforeLabel, afterLabel := s.before.getLabel(count), s.after.getLabel(count)
		if beforeLabel.isStack() || afterLabel.isStack() || p.before.hashLabel(beforeLabel) != p.after.hashLabel(afterLabel) ||
			!p.isExactMatch(a, b, s.inCollection) {
			break
		}
		p.addMatch(a, b)
	}
	s.before, s.after = s.before.skipPrefix(count), s.after.skipPrefix(count)
	if p.matchByCriteria(s, exactCriteria) {
		p.unmatchedLists = append(p.unmatchedLists, s)
	}
}

func (p *heapMatcher) isExactMatch(a, b ID, inCollection bool) bool {
	return p.after.matches[b] == a || slices.ContainsFunc(exactCriteria, func(l matchCriteria) bool {
		return p.isApplicable(l, b) && p.before.buildKey(a, l) == p.after.buildKey(b, l) && p.canMatch(a, b, l, inCollection)
	})
}

func (p *heapMatcher) isApplicable(l matchCriteria, b ID) bool {
	return l&missingSite == 0 || p.after.Objects[b].Site == 0
}

// matchByCriteria matches the references in s by each element of criteriaList in
// order, breaking ties by list order. It reports whether unmatched references may
// remain in both lists.
func (p *heapMatcher) matchByCriteria(s referenceLists, criteriaList []matchCriteria) bool {
	for _, l := range criteriaList {
		before, after := p.before.listUnmatchedReferences(p.sortBuffers[0], s.before, l), p.after.listUnmatchedReferences(p.sortBuffers[1], s.after, l)
		p.sortBuffers = [2][]hashedID{before, after}
		if len(before) == 0 || len(after) == 0 {
			return false
		}
		for _, list := range p.sortBuffers {
			slices.SortStableFunc(list, func(x, y hashedID) int { return cmp.Compare(x.hash, y.hash) })
		}
		for len(before) > 0 && len(after) > 0 {
			switch a, b := before[0], after[0]; {
			case a.hash < b.hash || p.before.matches[a.id] != Root:
				before = before[1:]
			case a.hash > b.hash || !p.isApplicable(l, b.id) || !p.canMatch(a.id, b.id, l, s.inCollection || b.isNamed):
				after = after[1:]
			default:
				p.addMatch(a.id, b.id)
				after = after[1:]
			}
		}
	}
	return true
}

// listUnmatchedReferences returns the references that have no match yet, reusing buffer. It
// omits stack words, which are paired by address alone.
func (s *heapIndex) listUnmatchedReferences(buffer []hashedID, list referenceList, l matchCriteria) []hashedID {
	buffer = buffer[:0]
	for i, id := range list.ids {
		if label := list.getLabel(i); s.matches[id] == Root && !label.isStack() {
			var labelHash uint64
			if l&anyLabel == 0 {
				labelHash = s.hashLabel(label)
			}
			buffer = append(buffer, hashedID{maphash.Comparable(matchSeed, s.buildKey(id, l)) ^ labelHash, id, labelHash != 0})
		}
	}
	return buffer
}

// canMatch reports whether a and b may be matched. It prevents a freed cache from
// being matched with a new leak of the same size: unless areInterchangeable is
// true, two large collections must also have the same address, generation or
// sampled element.
func (p *heapMatcher) canMatch(a, b ID, l matchCriteria, areInterchangeable bool) bool {
	before, after := p.before.References(a), p.after.References(b)
	entryCriteria := sameContent
	switch o := &p.after.Objects[b]; {
	case l&sameAddress != 0 || areInterchangeable || !o.isCollection() || min(len(before), len(after)) < minLargeCollectionSize:
		return true
	case o.Site != 0:
		if l&sameGeneration != 0 {
			return true
		}
		// A copy, as from list += [entry], has the same objects as entries.
		entryCriteria = sameContent | sameSite | sameGeneration
	}
	for _, sample := range []ID{before[0], before[len(before)/2]} {
		if slices.ContainsFunc(after, func(id ID) bool {
			return p.after.buildKey(id, entryCriteria) == p.before.buildKey(sample, entryCriteria)
		}) {
			return true
		}
	}
	return false
}
