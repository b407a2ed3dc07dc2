package trace

import (
	"encoding/binary"
	"slices"

	"gcview/engine/snapshot"
)

const tagSizeClasses sectionTag = 20

// appendSizeClasses appends all of classes to b, or nothing if they equal previous.
func appendSizeClasses(b []byte, previous, classes []snapshot.SizeClass) []byte {
	if slices.Equal(previous, classes) {
		return b
	}
	b = appendCount(b, len(classes))
	for _, class := range classes {
		for _, n := range []int64{class.MinSize, class.MaxSize, class.Count, class.Bytes} {
			b = binary.AppendVarint(b, n)
		}
	}
	return b
}

func readSizeClasses(w *wireReader) (classes []snapshot.SizeClass) {
	for range w.readCount("the number of size classes", snapshot.MaxSizeClasses) {
		classes = append(classes, snapshot.SizeClass{MinSize: w.readVarint(), MaxSize: w.readVarint(), Count: w.readVarint(), Bytes: w.readVarint()})
	}
	return classes
}
