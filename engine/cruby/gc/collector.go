// Package gc decodes the state of CRuby's garbage collector: rb_objspace, the heap
// pages with their bitmaps, and the mark stack. The memory may be that of a running
// process, so all data is validated against the collector's invariants.
package gc

import (
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A Collector is the rb_objspace of one interpreter.
type Collector struct {
	proc.AddressSpace
	Layout *layout.Layout
	// Objspace is the address of rb_objspace.
	Objspace proc.Address
}

// ReadStateIn copies rb_objspace from memory, which is the process's address space or
// a copy of it, in one read. The result has no page count, and is never nil.
func (c *Collector) ReadStateIn(memory proc.Memory) (*Sample, error) {
	raw, err := proc.ReadStruct(memory, c.Objspace, c.Layout.Size)
	return &Sample{Layout: c.Layout, Raw: raw}, err
}

// ReadPages returns the collector's state, and each page that is in a pool, in
// address order. The pages have bitmaps but no slot types. If isStopped is true, the
// memory is that of one instant, and every unswept page has [snapshot.PageBeforeSweep].
func (c *Collector) ReadPages(isStopped bool) (*Sample, []*snapshot.Page, error) {
	s, err := c.ReadObjspace()
	if err != nil {
		return nil, nil, err
	}
	if err := s.validateStructure(); err != nil {
		return nil, nil, err
	}
	heap := NewHeapReader(c, nil)
	if err := heap.ReadBitmaps(s); err != nil {
		return nil, nil, err
	}
	if isStopped && isInsideSweep(s) {
		progress, err := heap.readSweepProgress(s)
		if err != nil {
			return nil, nil, err
		}
		for page, isUnswept := range progress.isUnswept {
			if isUnswept {
				page.bitmaps = withBeforeSweepFlag(page.bitmaps)
			}
		}
	}
	return s, slices.Collect(heap.Pages()), nil
}

// State contains the collector's flags and cycle counts.
type State struct {
	Flags layout.Flags
	// GCCount and MajorCount count the cycles that have started.
	GCCount, MajorCount int64
}

// IsMarkingOrStarting reports whether the cycle s.GCCount has yet to finish marking. The
// count is incremented before the mode is set.
func (s State) IsMarkingOrStarting() bool {
	return s.Flags.Mode() == layout.ModeMarking || s.Flags.Mode() == layout.ModeNone && s.Flags&layout.FlagDuringGC != 0
}

// ReadGCState reads the collector's flags and counts in a single read.
func (c *Collector) ReadGCState() (State, error) {
	raw, err := proc.ReadStruct(c, c.Objspace, c.Layout.GCCount+8)
	s := Sample{Layout: c.Layout, Raw: raw}
	return State{Flags: s.Flags(), GCCount: s.GCCount(), MajorCount: s.MajorCount()}, err
}
