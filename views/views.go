// Package views draws the panes of the UI, one per file. A view is a function of a
// [Frame], a cursor and a canvas. It does no I/O, and draws unknown values as a
// dash.
package views

import (
	"gcview/engine"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap"
	"gcview/views/canvas"
)

// A Frame is a driver status with the totals that several panes use.
type Frame struct {
	engine.Status
	poolTotals []heapmap.PoolTotals
	// stateCounts is the number of slots in each mark state, over all pools.
	stateCounts [snapshot.NumStates]int
}

// Update sets the frame to status, and recomputes the totals if the snapshot
// changed.
func (f *Frame) Update(status engine.Status) {
	if status.Snapshot == f.Snapshot {
		f.Status = status
		return
	}
	poolTotals := make([]heapmap.PoolTotals, len(status.Snapshot.Pools))
	copy(poolTotals, f.poolTotals)
	*f = Frame{Status: status, poolTotals: poolTotals}
	for i, pool := range f.Snapshot.Pools {
		poolTotals[i].Update(pool)
		for state, n := range poolTotals[i].StateCounts {
			f.stateCounts[state] += n
		}
	}
}

const unknownPlaceholder = "–"

// formatOptional formats m with format, or returns unknownPlaceholder if m is
// unknown.
func formatOptional[T int64 | float64](m snapshot.Optional[T], format func(T) string) string {
	return m.FormatOr(format, unknownPlaceholder)
}

func formatOptionalCount(m snapshot.Optional[int64]) string {
	return formatOptional(m, units.FormatCount)
}

func formatOptionalSeconds(m snapshot.Optional[float64]) string {
	return formatOptional(m, units.FormatSeconds)
}

// formatLabelledValue returns name, dimmed, followed by value.
func formatLabelledValue(name, value string) canvas.SpanGroup {
	return canvas.SpanGroup{canvas.Dim.NewSpan(name + " "), canvas.Plain.NewSpan(value)}
}

// describeReason returns "major" and the major_by cause of r, or "minor" and its
// gc_by cause.
func describeReason(r snapshot.Reason) (kind, cause string) {
	if r.IsMajor() {
		return "major", r.MajorBy()
	}
	return "minor", r.GCBy()
}
