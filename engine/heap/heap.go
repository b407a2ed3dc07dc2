// Package heap analyses the objects of a Ruby heap, whether they come from a dump
// file, a process or a core file: totals, retainers, findings and the effect of
// compaction.
package heap

import (
	"slices"
	"strings"

	"gcview/engine/graph"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// A Heap is an object graph and the metadata of its source.
type Heap struct {
	Graph *graph.Graph
	// Ruby is the minor version, such as "3.4". It is inferred if Release is "".
	Ruby string
	// Release is the full version, such as "3.4.8", or "" if it is unknown.
	Release string
	// IsApproximate is true if the process ran while its memory was copied.
	IsApproximate bool
	// IsTruncated is true if references point to heap pages that the file lacks.
	IsTruncated bool
	Warnings    []task.Warning
}

// Metadata describes a heap that was read from a process or core file.
type Metadata struct {
	// Release and IsApproximate are copied to the [Heap] fields of the same names.
	Release       string
	IsApproximate bool
	// PageSize is the alignment of a heap page in bytes.
	PageSize int
}

// Build calls builder.Finish, and returns a Heap with the resulting graph and
// metadata.
func Build(builder *graph.Builder, metadata Metadata) (*Heap, error) {
	g, err := builder.Finish(graph.Origin{PageSize: metadata.PageSize})
	if err != nil {
		return nil, err
	}
	parts := strings.SplitN(metadata.Release, ".", 3)
	ruby := strings.Join(parts[:min(len(parts), 2)], ".")
	if !slices.Contains(snapshot.Versions, ruby) { // A newer version of gcview wrote the file.
		ruby = AfterNewestRuby
	}
	return &Heap{Graph: g, Ruby: ruby, Release: metadata.Release, IsApproximate: metadata.IsApproximate}, nil
}
