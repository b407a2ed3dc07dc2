package graph

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"

	"gcview/engine/units"
)

// A PathTotal is the count and size of a set of objects.
type PathTotal struct {
	Count int64 `json:"count"`
	// Bytes is the shallow size of the objects.
	Bytes int64 `json:"bytes"`
	// RetainedBytes is the retained size of the objects. Each byte is attributed to the
	// nearest merged object that dominates it, so totals can be summed.
	RetainedBytes int64 `json:"retained"`
}

// Add adds other to t.
func (t *PathTotal) Add(other PathTotal) {
	t.Count += other.Count
	t.Bytes += other.Bytes
	t.RetainedBytes += other.RetainedBytes
}

// A MergedPath is a retention path and the objects at its end.
type MergedPath struct {
	Path string `json:"path"`
	PathTotal
	Objects []ID `json:"-"`
}

// MergedPaths holds the retention paths of a set of objects.
type MergedPaths struct {
	// Paths is sorted by descending RetainedBytes, and Reachable is the sum of Paths.
	Paths                  []MergedPath
	Reachable, Unreachable PathTotal
}

// PathNotation explains the text of a [MergedPath].
const PathNotation = "[*] is any index, […] any key that is not printed, and (steps)+ one or more repetitions."

// MergePaths merges the retention paths of objects, which must be distinct.
func (s Structure) MergePaths(objects []ID) *MergedPaths {
	g, tree, merged := s.Owners.g, s.Owners.NewTree(), &MergedPaths{}
	retainedBytes := s.Dominators.splitRetainedBytes(objects)
	byID := map[PathID]*MergedPath{}
	for i, id := range objects {
		total := PathTotal{1, g.Objects[id].Bytes, retainedBytes[i]}
		if !s.Dominators.IsReachable(id) {
			merged.Unreachable.Add(total)
			continue
		}
		merged.Reachable.Add(total)
		pathID := tree.AddObject(id)
		path := byID[pathID]
		if path == nil {
			path = &MergedPath{}
			byID[pathID] = path
		}
		path.Add(total)
		path.Objects = append(path.Objects, id)
	}

	// Paths that differ only in pathStep.isToCollection have the same text.
	indexes := map[string]int{}
	for pathID, path := range byID {
		path.Path = tree.FormatPath(pathID)
		if i, ok := indexes[path.Path]; ok {
			merged.Paths[i].Add(path.PathTotal)
			merged.Paths[i].Objects = append(merged.Paths[i].Objects, path.Objects...)
		} else {
			indexes[path.Path], merged.Paths = len(merged.Paths), append(merged.Paths, *path)
		}
	}
	slices.SortFunc(merged.Paths, func(a, b MergedPath) int {
		return cmp.Or(cmp.Compare(b.RetainedBytes, a.RetainedBytes), cmp.Compare(b.Count, a.Count), strings.Compare(a.Path, b.Path))
	})
	return merged
}

// splitRetainedBytes returns the retained size of each element of objects, minus
// the retained sizes of the other elements that it dominates.
func (t *DominatorTree) splitRetainedBytes(objects []ID) []int64 {
	// ordinals holds, for each position, the index in objects plus 1.
	ordinals := make([]uint32, len(t.objectIDs))
	for i, id := range objects {
		ordinals[t.positions[id]] = uint32(i + 1)
	}
	bytes := make([]int64, len(objects))
	var ancestors []uint32
	for p := uint32(1); int(p) < len(ordinals); p++ {
		if ordinals[p] == 0 {
			continue
		}
		bytes[ordinals[p]-1] = t.subtreeBytes(p)
		for ; len(ancestors) > 0; ancestors = ancestors[:len(ancestors)-1] {
			if ancestor := ancestors[len(ancestors)-1]; p < ancestor+t.subtreeCounts[ancestor] {
				bytes[ordinals[ancestor]-1] -= t.subtreeBytes(p)
				break
			}
		}
		ancestors = append(ancestors, p)
	}
	return bytes
}

// FormatOverview formats the totals m.Reachable and m.Unreachable.
func (m *MergedPaths) FormatOverview() string {
	text := fmt.Sprintf("%s reachable by %s, retaining %s", units.FormatQuantity(m.Reachable.Count, "instance"),
		units.FormatQuantity(len(m.Paths), "path"), units.FormatBytes(m.Reachable.RetainedBytes))
	if m.Unreachable.Count == 0 {
		return text + "."
	}
	return fmt.Sprintf("%s; %s more (%s) unreachable.", text, units.FormatCount(m.Unreachable.Count), units.FormatBytes(m.Unreachable.Bytes))
}

// SelectInstances returns the objects whose class is named class, excluding
// instances of subclasses. It returns an error if the heap contains no such class.
func (g *Graph) SelectInstances(class string) ([]ID, error) {
	class = strings.TrimPrefix(class, "::")
	names := map[string]bool{}
	for _, kind := range g.Kinds {
		names[kind.Class] = true
	}
	for _, name := range g.Modules {
		names[name] = true
	}
	if names[class] {
		return g.Select(func(id ID, _ *Object) bool { return g.Class(id) == class }), nil
	}
	if similar := findSimilarNames(class, names); len(similar) > 0 {
		return nil, fmt.Errorf("the heap has no class named %q; did you mean %s?", class, strings.Join(similar, ", "))
	}
	return nil, fmt.Errorf("the heap has no class named %q", class)
}

// findSimilarNames returns the names with the smallest edit distance to class,
// ignoring case and namespaces.
func findSimilarNames(class string, names map[string]bool) []string {
	const maxSuggestionCount = 5
	trimNamespace := func(name string) string { return name[strings.LastIndexByte(name, ':')+1:] }
	query := strings.ToLower(trimNamespace(class))
	distances := map[string]int{}
	for name := range names {
		if distance := levenshtein.ComputeDistance(query, strings.ToLower(trimNamespace(name))); distance <= (len(query)+1)/3 {
			distances[name] = distance
		}
	}
	similar := slices.SortedFunc(maps.Keys(distances), func(a, b string) int {
		return cmp.Or(cmp.Compare(distances[a], distances[b]), strings.Compare(a, b))
	})
	return similar[:min(len(similar), maxSuggestionCount)]
}

// ComputeStructure computes the dominator tree and the owner paths in parallel.
func (g *Graph) ComputeStructure() (s Structure) {
	var work sync.WaitGroup
	work.Go(func() { s.Dominators = g.ComputeDominators() })
	s.Owners = g.ComputeOwnerPaths()
	work.Wait()
	return s
}
