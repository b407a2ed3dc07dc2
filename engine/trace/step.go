package trace

import (
	"encoding/binary"
	"slices"

	"gcview/engine/snapshot"
)

const tagStep sectionTag = 22

// appendStepDetails appends d, or nothing if it equals last.
func appendStepDetails(b []byte, last, d *snapshot.StepDetails) []byte {
	if slices.Equal(last.StackTop, d.StackTop) && equalObjectCounts(last.Marked, d.Marked) && equalObjectCounts(last.Freed, d.Freed) {
		return b
	}
	b = appendStepClasses(b, d.StackTop)
	for _, counts := range []snapshot.ObjectCounts{d.Marked, d.Freed} {
		b = appendStepClasses(binary.AppendVarint(binary.AppendVarint(b, counts.Total), counts.ReadCount), counts.Classes)
	}
	return b
}

func equalObjectCounts(a, b snapshot.ObjectCounts) bool {
	return a.Total == b.Total && a.ReadCount == b.ReadCount && slices.Equal(a.Classes, b.Classes)
}

func appendStepClasses(b []byte, classes snapshot.Values) []byte {
	b = appendCount(b, len(classes))
	for _, class := range classes {
		b = binary.AppendVarint(appendString(b, class.Name), class.Count)
	}
	return b
}

func readStepDetails(w *wireReader) snapshot.StepDetails {
	d := snapshot.StepDetails{StackTop: readStepClasses(w, snapshot.MaxStackTopEntries)}
	for _, counts := range []*snapshot.ObjectCounts{&d.Marked, &d.Freed} {
		*counts = snapshot.ObjectCounts{Total: w.readVarint(), ReadCount: w.readVarint(), Classes: readStepClasses(w, snapshot.MaxStepClasses)}
	}
	return d
}

func readStepClasses(w *wireReader, limit int) (classes snapshot.Values) {
	for range w.readCount("the number of classes of a step", limit) {
		classes = append(classes, snapshot.Value{Name: w.readString(), Count: w.readVarint()})
	}
	return classes
}
