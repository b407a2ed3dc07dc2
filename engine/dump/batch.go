package dump

import (
	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/snapshot"
)

// A batch holds the records parsed from one chunk. Line numbers are relative to the
// chunk.
type batch struct {
	objects *graph.BuilderBatch
	// lines holds the line number of each object.
	lines []int32
	// auxRecords holds the non-object records.
	auxRecords []auxRecord
	lineCount  int32
	features   formatFeatures
}

// An auxRecord is a non-object record.
type auxRecord struct {
	kind auxKind
	line int32
	// precedingObjectCount is the number of objects of the batch before this record.
	precedingObjectCount int
	address              snapshot.Address
	text                 string

	roots    []snapshot.Address
	labels   []graph.Label
	metadata *heap.Metadata
	pins     *graph.Pins[snapshot.Address]
	slotSize int
}

type auxKind uint8

const (
	auxWarning auxKind = iota
	auxMetadata
	auxRoots
	auxShape
	auxFreeSlot
	auxName
	auxPins
)
