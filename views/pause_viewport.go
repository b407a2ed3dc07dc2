package views

import (
	"image"
	"time"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/snapshot"
)

const (
	minColumnWidth  = 100 * time.Nanosecond
	pauseZoomFactor = 3
)

// A pauseViewport is the visible range of time and the selected pause. Its methods
// require a log and the plotArea of an earlier frame; see [pauseViewport.IsEmpty].
type pauseViewport struct {
	log *snapshot.PauseLog
	// firstTime and endTime are the range of the whole log.
	firstTime, endTime time.Duration
	// plotArea is the bounds of the timeline's columns, and columnCount their number
	// when the timeline was last drawn.
	plotArea    image.Rectangle
	columnCount int

	// start and columnWidth are recomputed for each frame unless isZoomed is true.
	start, columnWidth time.Duration
	isZoomed           bool
	// isFollowing keeps the newest pause visible and selected.
	isFollowing bool
	// selection is nil until the user selects a pause. The longest is selected meanwhile.
	selection *snapshot.Pause
	// nextWindowIndex is the index in WorstWindows that ShowNextWorstWindow shows.
	nextWindowIndex int
}

func (v *pauseViewport) setTimeline(timeline engine.PauseTimeline) {
	if timeline.Log.Count() < v.log.Count() && !timeline.IsPartial { // The log belongs to another heap.
		v.Reset()
	}
	if v.log = timeline.Log; v.log == nil {
		return
	}
	v.firstTime, v.endTime = v.log.Intervals[0].Start, snapshot.ConvertSeconds(timeline.EndTime)
	if v.log.DroppedDuration > 0 {
		v.firstTime = 0
	}
	if count := v.log.Count(); count > 0 {
		v.firstTime, v.endTime = min(v.firstTime, v.log.At(v.log.FirstIndex()).Start), max(v.endTime, v.log.At(count-1).End())
	}
}

// IsEmpty reports whether there is no pause to select.
func (v *pauseViewport) IsEmpty() bool { return v.log.Count() == 0 || v.columnCount == 0 }

// IsMeasuring reports whether the measurement is on.
func (v *pauseViewport) IsMeasuring() bool { return v.log != nil && v.log.IsActive() }

// GetMethod returns the method by which the pauses were measured.
func (v *pauseViewport) GetMethod() snapshot.PauseMethod { return v.log.Method() }

// SelectedPause returns the selected pause, or nil if there is none.
func (v *pauseViewport) SelectedPause() *snapshot.Pause {
	switch {
	case v.log.Count() == 0:
		return nil
	case v.isFollowing:
		return v.log.At(v.log.Count() - 1)
	case v.selection != nil:
		return v.selection
	}
	return &v.log.Longest[0]
}

// findSelectedCycle returns the pauses of the selected pause's collection, if the log
// has all of them so far.
func (v *pauseViewport) findSelectedCycle() (analysis.CyclePauses, bool) {
	cycle, ok := analysis.FindCyclePauses(v.log, v.SelectedPause())
	return cycle, ok && cycle.IsComplete(v.log)
}

// computeFittingWidth returns the smallest round column width at which duration fits,
// so that the columns of a growing log rarely change.
func (v *pauseViewport) computeFittingWidth(duration time.Duration) time.Duration {
	minWidth := duration / time.Duration(max(1, v.columnCount-2))
	for scale := minColumnWidth / 10; ; scale *= 10 {
		for _, factor := range [...]time.Duration{10, 12, 15, 20, 25, 30, 40, 50, 60, 80} {
			if factor*scale >= minWidth {
				return factor * scale
			}
		}
	}
}

func (v *pauseViewport) getColumnStart(column int) time.Duration {
	return v.start + time.Duration(column)*v.columnWidth
}

// updateRange sets start and columnWidth for the current log and columnCount. start is
// a multiple of columnWidth, so that scrolling does not regroup the pauses.
func (v *pauseViewport) updateRange() {
	if wholeWidth := v.computeFittingWidth(v.endTime - v.firstTime); !v.isZoomed || v.columnWidth >= wholeWidth {
		v.start, v.columnWidth, v.isZoomed = v.firstTime, wholeWidth, false
	}
	lastStart := v.endTime - time.Duration(v.columnCount-1)*v.columnWidth
	if v.isFollowing {
		v.start = lastStart
	}
	v.start = max(v.firstTime, min(v.start, lastStart)).Truncate(v.columnWidth)
}

// Reset shows the whole log and selects its longest pause. It reports whether that
// changed anything.
func (v *pauseViewport) Reset() bool {
	isChanged := v.isZoomed || v.isFollowing || v.selection != nil
	v.isZoomed, v.isFollowing, v.selection = false, false, nil
	return isChanged
}

// Follow keeps the newest pause visible and selected.
func (v *pauseViewport) Follow() { v.isFollowing = true }

// pinSelection keeps the selected pause selected when the log grows.
func (v *pauseViewport) pinSelection() { v.selection, v.isFollowing = new(*v.SelectedPause()), false }

// selectPause selects p, and scrolls to it unless it is visible.
func (v *pauseViewport) selectPause(p snapshot.Pause) {
	v.selection, v.isFollowing = &p, false
	if p.End() <= v.start || p.Start >= v.getColumnStart(v.columnCount) {
		v.start = p.Start - time.Duration(v.columnCount/2)*v.columnWidth
		v.updateRange()
	}
}

// selectLongestMatch selects the longest matching pause that overlaps the range from
// start to end, if there is one.
func (v *pauseViewport) selectLongestMatch(start, end time.Duration, matches func(*snapshot.Pause) bool) {
	var longest *snapshot.Pause
	compare := func(p *snapshot.Pause) {
		if p.End() > start && p.Start < end && matches(p) && (longest == nil || p.Duration > longest.Duration) {
			longest = p
		}
	}
	for i := range v.log.Longest { // These may have been evicted.
		compare(&v.log.Longest[i])
	}
	for p := range v.log.Since(v.log.Search(start)) {
		if p.Start >= end {
			break
		}
		compare(p)
	}
	if longest != nil {
		v.selectPause(*longest)
	}
}

// SelectAdjacent selects the longest pause that starts in the nearest column to the
// left (direction < 0) or right of the selection. At a high zoom that is the adjacent
// pause.
func (v *pauseViewport) SelectAdjacent(direction int) {
	selected := v.SelectedPause()
	columnStart := selected.Start.Truncate(v.columnWidth)
	boundary := columnStart + v.columnWidth
	if direction < 0 {
		boundary = columnStart
	}
	// index is that of the first pause that starts at or after boundary.
	index := v.log.Search(boundary)
	if index < v.log.Count() && v.log.At(index).Start < boundary {
		index++
	}
	if direction < 0 {
		index--
	}
	if index >= v.log.FirstIndex() && index < v.log.Count() {
		columnStart = v.log.At(index).Start.Truncate(v.columnWidth)
		v.selectLongestMatch(columnStart, columnStart+v.columnWidth, func(p *snapshot.Pause) bool { return p.Start >= columnStart })
	}
}

// SelectFirst selects the oldest pause that is retained.
func (v *pauseViewport) SelectFirst() { v.selectPause(*v.log.At(v.log.FirstIndex())) }

// ScrollPages scrolls by pageCount widths of the timeline, and selects the longest pause
// that is then visible.
func (v *pauseViewport) ScrollPages(pageCount int) {
	v.pinSelection()
	v.start = v.getColumnStart(pageCount * v.columnCount)
	v.updateRange()
	v.selectLongestIn(v.start, v.getColumnStart(v.columnCount))
}

func (v *pauseViewport) selectLongestIn(start, end time.Duration) {
	v.selectLongestMatch(start, end, func(*snapshot.Pause) bool { return true })
}

// Zoom zooms in (direction > 0) or out around the selected pause.
func (v *pauseViewport) Zoom(direction int) {
	if !v.isFollowing {
		v.selectPause(*v.SelectedPause())
	}
	p := v.SelectedPause()
	v.zoomAround(max(v.start, min(p.Start+p.Duration/2, v.getColumnStart(v.columnCount))), direction)
}

// ZoomAt is like Zoom, around the column at point. It reports whether point, in
// terminal coordinates, is on the timeline.
func (v *pauseViewport) ZoomAt(point image.Point, direction int) bool {
	if !point.In(v.plotArea) || v.IsEmpty() {
		return false
	}
	v.pinSelection()
	v.zoomAround(v.getColumnStart(point.X-v.plotArea.Min.X)+v.columnWidth/2, direction)
	return true
}

// zoomAround changes the column width, and keeps anchor in its column.
func (v *pauseViewport) zoomAround(anchor time.Duration, direction int) {
	column := (anchor - v.start) / v.columnWidth
	if direction > 0 {
		v.columnWidth = max(minColumnWidth, v.columnWidth/pauseZoomFactor)
	} else {
		v.columnWidth *= pauseZoomFactor
	}
	v.start, v.isZoomed = anchor-column*v.columnWidth, true
	v.updateRange()
}

// showRange zooms to the range from start to end, with a margin.
func (v *pauseViewport) showRange(start, end time.Duration) {
	v.pinSelection()
	v.columnWidth, v.isZoomed = v.computeFittingWidth((end-start)*11/10), true
	v.start = start + (end-start)/2 - time.Duration(v.columnCount/2)*v.columnWidth
	v.updateRange()
}

// ZoomToCycle zooms to the pauses of the selected pause's collection.
func (v *pauseViewport) ZoomToCycle() {
	p := v.SelectedPause()
	if cycle, ok := analysis.FindCyclePauses(v.log, p); ok {
		v.showRange(cycle.Start, cycle.End)
	} else {
		v.showRange(p.Start, p.End())
	}
}

// ShowNextWorstWindow zooms to each of the worst windows in turn, and returns the size
// of the one that it shows.
func (v *pauseViewport) ShowNextWorstWindow() time.Duration {
	size, end := snapshot.PauseWindowSizes[v.nextWindowIndex], v.log.WorstWindows[v.nextWindowIndex].End
	v.nextWindowIndex = (v.nextWindowIndex + 1) % len(snapshot.PauseWindowSizes)
	v.showRange(end-size, end)
	v.selectLongestIn(end-size, end)
	return size
}
