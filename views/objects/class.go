package objects

import (
	"slices"

	"gcview/engine/graph"
	"gcview/engine/units"
)

// addRetentionPaths wraps the Open function of each row of classes, so that the
// nested level has a second list: the merged retention paths of the class's
// instances.
func (h *Heap) addRetentionPaths(classes *list) *list {
	buildRow := classes.buildRow
	classes.buildRow = func(i int) Row {
		row := buildRow(i)
		open := row.Open
		row.Open = func(instances []graph.ID) *Level {
			level, merged := open(instances), h.MergePaths(instances)
			summary := append(level.summary(false), merged.FormatOverview())
			level.summary = func(bool) []string { return summary }
			level.lists = append(level.lists,
				newList("Retention paths", "No instance is reachable.", []string{"retained", "objects", "size", "path"}, merged.Paths, h.newMergedPathRow))
			return level
		}
		return row
	}
	return classes
}

func (h *Heap) newMergedPathRow(path graph.MergedPath) Row {
	row := h.newGroupRow(path.Path, func() []graph.ID { return slices.Clone(path.Objects) })
	row.Name, row.note = path.Path, func() string { return graph.PathNotation }
	row.numericCells = []string{units.FormatBytes(path.RetainedBytes), units.FormatCount(path.Count), units.FormatBytes(path.Bytes)}
	return row
}
