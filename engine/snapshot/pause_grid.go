package snapshot

import (
	"slices"
	"time"
)

// A PauseGrid divides a range of time into columns of equal width. In a cell, Count
// is the number of pauses that start in it (or before the first column), Total the
// pause time inside it, and Max the whole duration of the longest pause that
// overlaps it.
type PauseGrid struct {
	Start, ColumnWidth time.Duration
	// All contains every pause. An evicted pause is only there, and its position is
	// approximate.
	All []PauseTotals
	// Lanes has the pauses of the first [MaxPauseLanes] threads that appear in the
	// range, and OtherThreads those of the remaining ones.
	Lanes        []PauseLane
	OtherThreads []PauseTotals

	// laneCache is a direct-mapped cache of findCells.
	laneCache [256]PauseLane
}

// A PauseLane is the row of a [PauseGrid] for one thread.
type PauseLane struct {
	Thread int32
	Cells  []PauseTotals
}

// MaxPauseLanes is the maximum length of [PauseGrid.Lanes].
const MaxPauseLanes = 64

// Aggregate returns the grid of columnCount columns from start. columnWidth must be
// positive.
func (l *PauseLog) Aggregate(start, columnWidth time.Duration, columnCount int) *PauseGrid {
	g := &PauseGrid{Start: start, ColumnWidth: columnWidth, All: make([]PauseTotals, columnCount), OtherThreads: make([]PauseTotals, columnCount)}
	end := g.End()
	for _, chunk := range l.chunks {
		switch {
		case chunk.end < start || chunk.start >= end:
		case chunk.start >= start && g.getColumn(chunk.start) == g.getColumn(chunk.end):
			column := g.getColumn(chunk.start)
			for _, t := range chunk.threads {
				g.findCells(t.thread)[column].Add(t.totals)
			}
		default:
			g.addPauses(chunk.pauses)
		}
	}
	g.addPauses(l.tail)

	copy(g.All, g.OtherThreads)
	for _, lane := range g.Lanes {
		for column, cell := range lane.Cells {
			g.All[column].Add(cell)
		}
	}
	for _, span := range l.evicted {
		g.addSpan(g.All, span)
	}
	return g
}

// End returns the end of the last column.
func (g *PauseGrid) End() time.Duration { return g.Start + g.ColumnWidth*time.Duration(len(g.All)) }

func (g *PauseGrid) getColumn(t time.Duration) int { return int((t - g.Start) / g.ColumnWidth) }

func (g *PauseGrid) findCells(thread int32) []PauseTotals {
	cached := &g.laneCache[uint8(thread)]
	if cached.Thread != thread || cached.Cells == nil {
		*cached = PauseLane{thread, g.OtherThreads}
		if i := slices.IndexFunc(g.Lanes, func(lane PauseLane) bool { return lane.Thread == thread }); i >= 0 {
			*cached = g.Lanes[i]
		} else if len(g.Lanes) < MaxPauseLanes {
			cached.Cells = make([]PauseTotals, len(g.All))
			g.Lanes = append(g.Lanes, *cached)
		}
	}
	return cached.Cells
}

func (g *PauseGrid) addPauses(pauses []Pause) {
	// The bounds of the previous pause's column save a division for most pauses.
	column, columnEnd, end := 0, g.Start, g.End()
	for i := range pauses {
		p := &pauses[i]
		if p.Start >= end {
			return
		}
		if p.Start >= columnEnd {
			column = g.getColumn(p.Start)
			columnEnd = g.Start + time.Duration(column+1)*g.ColumnWidth
		}
		if p.Start >= g.Start && p.End() <= columnEnd {
			g.findCells(p.Thread)[column].Add(p.GetTotals())
		} else if p.End() > g.Start {
			g.addSpan(g.findCells(p.Thread), pauseSpan{p.Start, p.End(), p.GetTotals()})
		}
	}
}

// addSpan distributes span.totals.Total evenly over the cells that span overlaps.
func (g *PauseGrid) addSpan(cells []PauseTotals, span pauseSpan) {
	density, part := float64(span.totals.Total)/float64(span.end-span.start), span.totals
	for t, end := max(span.start, g.Start), min(span.end, g.End()); t < end; part.Count = 0 {
		column := g.getColumn(t)
		next := min(end, g.Start+time.Duration(column+1)*g.ColumnWidth)
		part.Total = time.Duration(density * float64(next-t))
		cells[column].Add(part)
		t = next
	}
}
