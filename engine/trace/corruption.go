package trace

import (
	"cmp"
	"fmt"
	"slices"

	"gcview/engine/task"
	"gcview/engine/units"
)

// maxCorruptRanges is the maximum number of corrupt ranges that are reported
// individually.
const maxCorruptRanges = 100

// A corruptRange is a range of a trace that cannot be decoded.
type corruptRange struct {
	offset int64
	// firstFrame is the number of the first unreadable frame.
	firstFrame int64
	// cause is set if the checksums are valid but the payload is not.
	cause string
	// resumeBlock is the block at which decoding resumes, or nil.
	resumeBlock *blockInfo
}

// A corruptRangeList contains each corrupt range once, regardless of how often it
// is scanned.
type corruptRangeList struct {
	ranges     []corruptRange
	overflowed bool
}

func (ls *corruptRangeList) add(l *corruptRange) {
	i, found := slices.BinarySearchFunc(ls.ranges, l.firstFrame, func(l corruptRange, from int64) int { return cmp.Compare(l.firstFrame, from) })
	switch {
	case found:
		if existing := &ls.ranges[i]; existing.endFrame() < l.endFrame() {
			*existing = *l
		}
	case len(ls.ranges) < maxCorruptRanges:
		ls.ranges = slices.Insert(ls.ranges, i, *l)
	default:
		ls.overflowed = true
	}
}

func (l *corruptRange) endFrame() int64 {
	if l.resumeBlock == nil {
		return -1
	}
	return l.resumeBlock.FirstFrame
}

func (ls *corruptRangeList) buildWarnings() []task.Warning {
	var warnings []task.Warning
	coveredUntil := int64(-1)
	for _, l := range ls.ranges {
		if l.firstFrame >= coveredUntil {
			warnings = append(warnings, task.Warning{Message: l.String()})
			coveredUntil = l.endFrame()
		}
	}
	if ls.overflowed {
		warnings = append(warnings, task.Warning{Message: fmt.Sprintf("the trace is damaged in more than these %d places", maxCorruptRanges)})
	}
	return warnings
}

func (l *corruptRange) String() string {
	text := "the trace is damaged at byte " + units.FormatCount(l.offset)
	if l.cause != "" {
		text += " (" + l.cause + ")"
	}
	switch {
	case l.endFrame() == l.firstFrame:
		return text + ", but no frame is lost"
	case l.resumeBlock == nil:
		return fmt.Sprintf("%s: frames from %s on are lost", text, units.FormatCount(l.firstFrame))
	case l.resumeBlock.Flags&flagEnd != 0:
		return fmt.Sprintf("%s: its last %s, up to GC %d, cannot be read", text, units.FormatQuantity(l.endFrame()-l.firstFrame, "frame"), l.resumeBlock.Cycle)
	}
	return fmt.Sprintf("%s: frames %s to %s are lost, and it goes on at GC %d",
		text, units.FormatCount(l.firstFrame), units.FormatCount(l.endFrame()-1), l.resumeBlock.Cycle)
}
