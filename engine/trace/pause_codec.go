package trace

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"gcview/engine/snapshot"
)

// The sections of pauses. Unlike other data, a pause is stored once: a key frame
// contains only the pauses since the previous frame.
const (
	tagPauses sectionTag = 18 + iota
	tagPauseMeasurement
)

// The limits on the pauses of a trace.
const (
	maxFramePauses = 2_000_000
	maxPauseTime   = 1 << 58 // nanoseconds; a sum of several does not overflow
)

// The fields of a pause that are stored only if they differ from the previous
// pause's, in the order of their data.
const (
	changedWork = 1 << iota
	changedThread
	changedGC
	changedReason
	changedOffCPUTime
	hasStack
)

// getOffCPUTime returns p.Duration - p.CPUTime, which is 0 for most pauses, or
// UnknownCPUTime.
func getOffCPUTime(p *snapshot.Pause) time.Duration {
	if p.CPUTime == snapshot.UnknownCPUTime {
		return snapshot.UnknownCPUTime
	}
	return p.Duration - p.CPUTime
}

// A pauseEncoder holds the encoding state since the last key frame.
type pauseEncoder struct {
	last snapshot.Pause
	// nextIndex is the index of the pause after last.
	nextIndex int64
	// writtenCount is the Count of the previous frame's log.
	writtenCount int64
	// frameIndexes numbers the stack frames that were written.
	frameIndexes map[string]int
}

// appendPauses encodes the pauses of log that no earlier frame contains.
func (e *pauseEncoder) appendPauses(b []byte, log *snapshot.PauseLog) []byte {
	firstIndex := e.writtenCount
	if e.writtenCount = log.Count(); firstIndex >= log.Count() {
		return b
	}
	firstIndex = max(firstIndex, log.FirstIndex(), log.Count()-maxFramePauses)
	unit := time.Microsecond
	for p := range log.Since(firstIndex) {
		if (p.Start%unit | p.Duration%unit | max(0, p.CPUTime)%unit | e.last.End()%unit) != 0 {
			unit = time.Nanosecond
			break
		}
	}
	b = binary.AppendUvarint(binary.AppendVarint(b, firstIndex-e.nextIndex), uint64(log.Count()-firstIndex))
	b = binary.AppendUvarint(b, uint64(unit))
	for p := range log.Since(firstIndex) {
		b = e.appendPause(b, p, unit)
	}
	e.nextIndex = log.Count()
	return b
}

func (e *pauseEncoder) appendPause(b []byte, p *snapshot.Pause, unit time.Duration) []byte {
	last, changes := e.last, 0
	e.last = *p
	for bit, isChanged := range [...]bool{
		p.Work != last.Work, p.Thread != last.Thread, p.GC != last.GC, p.Reason != last.Reason, getOffCPUTime(p) != getOffCPUTime(&last), p.Stack != nil,
	} {
		changes |= boolToInt(isChanged) << bit
	}
	b = binary.AppendUvarint(b, uint64((p.Start-last.End())/unit))
	b = binary.AppendUvarint(b, uint64(p.Duration/unit)<<1|uint64(boolToInt(changes != 0)))
	if changes != 0 {
		b = appendCount(b, changes)
	}
	if changes&changedWork != 0 {
		b = appendCount(b, int(p.Work))
	}
	if changes&changedThread != 0 {
		b = binary.AppendVarint(b, int64(p.Thread-last.Thread))
	}
	if changes&changedGC != 0 {
		b = binary.AppendVarint(b, p.GC-last.GC)
	}
	if changes&changedReason != 0 {
		b = binary.AppendUvarint(b, uint64(p.Reason))
	}
	if changes&changedOffCPUTime != 0 {
		b = binary.AppendUvarint(b, uint64(getOffCPUTime(p)/unit+1)*uint64(boolToInt(p.CPUTime != snapshot.UnknownCPUTime)))
	}
	if changes&hasStack != 0 {
		b = e.appendStack(b, p.Stack)
	}
	return b
}

// appendStack encodes each frame as its index in the table plus 1, or as 0 and its
// text, which is added to the table. A full table is emptied first.
func (e *pauseEncoder) appendStack(b []byte, stack *snapshot.PauseStack) []byte {
	frames := stack.Frames[:min(len(stack.Frames), snapshot.MaxPauseStackDepth)]
	b = appendCount(b, len(frames))
	for _, frame := range frames {
		if index, ok := e.frameIndexes[frame]; ok {
			b = appendCount(b, index+1)
			continue
		}
		if e.frameIndexes == nil || len(e.frameIndexes) == maxNames {
			e.frameIndexes = map[string]int{}
		}
		e.frameIndexes[frame] = len(e.frameIndexes)
		b = appendString(append(b, 0), frame)
	}
	return b
}

// A pauseDecoder is the inverse of a pauseEncoder.
type pauseDecoder struct {
	last      snapshot.Pause
	nextIndex int64
	frames    []string
}

// readPauses calls visit with each pause of the section in w, and its index.
func (d *pauseDecoder) readPauses(w *wireReader, visit func(index int64, p *snapshot.Pause)) {
	d.nextIndex += w.readVarint()
	count := w.readCount("the number of pauses", maxFramePauses)
	unit := time.Duration(max(1, w.readCount("the time unit of pauses", int(time.Microsecond))))
	for range count {
		if d.readPause(w, unit); w.err != nil {
			return
		}
		visit(d.nextIndex, &d.last)
		d.nextIndex++
	}
}

// convertPauseTime returns count units, and sets an error beyond maxPauseTime.
func convertPauseTime(w *wireReader, count uint64, unit time.Duration) time.Duration {
	if count > maxPauseTime || count > math.MaxUint32 && count > uint64(maxPauseTime/unit) {
		w.setError("a time of %d times %v is out of range", count, unit)
		return 0
	}
	return time.Duration(count) * unit
}

// readPause replaces d.last with the next pause.
func (d *pauseDecoder) readPause(w *wireReader, unit time.Duration) {
	p, offCPUTime := &d.last, getOffCPUTime(&d.last)
	p.Start = p.End() + convertPauseTime(w, w.readUvarint(), unit)
	durationField, changes := w.readUvarint(), uint64(0)
	if p.Duration, p.Stack = convertPauseTime(w, durationField>>1, unit), nil; p.End() > maxPauseTime {
		w.setError("a pause ends at %v, which is out of range", p.End())
	}
	if durationField&1 != 0 {
		changes = w.readUvarint()
	}
	if changes&changedWork != 0 {
		p.Work = snapshot.PauseWork(w.readUvarint())
	}
	if changes&changedThread != 0 {
		p.Thread += int32(w.readVarint())
	}
	if changes&changedGC != 0 {
		p.GC += w.readVarint()
	}
	if changes&changedReason != 0 {
		p.Reason = snapshot.Reason(w.readUvarint())
	}
	if changes&changedOffCPUTime != 0 {
		offCPUTime = max(snapshot.UnknownCPUTime, convertPauseTime(w, w.readUvarint(), unit)-unit)
	}
	if p.CPUTime = max(0, p.Duration-offCPUTime); offCPUTime == snapshot.UnknownCPUTime {
		p.CPUTime = snapshot.UnknownCPUTime
	}
	if changes&hasStack != 0 {
		p.Stack = d.readStack(w)
	}
}

func (d *pauseDecoder) readStack(w *wireReader) *snapshot.PauseStack {
	frames := make([]string, w.readCount("the depth of a stack", snapshot.MaxPauseStackDepth))
	for i := range frames {
		if index := w.readCount("the index of a stack frame", len(d.frames)); index > 0 {
			frames[i] = d.frames[index-1]
			continue
		}
		if len(d.frames) == maxNames {
			d.frames = d.frames[:0]
		}
		frames[i] = w.readString()
		d.frames = append(d.frames, frames[i])
	}
	return &snapshot.PauseStack{Frames: frames}
}

// appendPauseMeasurement encodes the difference between the measurements of last and
// log, either of which may be nil.
func appendPauseMeasurement(b []byte, last, log *snapshot.PauseLog) []byte {
	if log == nil {
		return b
	}
	var before snapshot.PauseMeasurement
	if last != nil {
		before = last.PauseMeasurement
	}
	hasSameIntervals := slices.Equal(before.Intervals, log.Intervals) && before.PollingCause == log.PollingCause
	if hasSameIntervals && before.LostRecordCount == log.LostRecordCount && before.UnlistedTime == log.UnlistedTime &&
		encodeOverhead(before.Overhead) == encodeOverhead(log.Overhead) {
		return b
	}
	for _, n := range [...]int64{log.LostRecordCount, int64(log.UnlistedTime), encodeOverhead(log.Overhead)} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	if hasSameIntervals {
		return append(b, 0)
	}
	b = appendCount(b, len(log.Intervals))
	for _, interval := range log.Intervals {
		length := uint64(0)
		if interval.End != snapshot.OpenEnd {
			length = uint64(interval.End-interval.Start) + 1
		}
		b = appendCount(binary.AppendUvarint(binary.AppendUvarint(b, uint64(max(0, interval.Start))), length), int(interval.Method))
	}
	return appendString(binary.AppendUvarint(b, uint64(log.DroppedDuration)), log.PollingCause)
}

// overheadScale is the stored value of an overhead of 100%.
const overheadScale = 10_000

// encodeOverhead returns the scaled fraction plus 1, or 0 if it is unknown.
func encodeOverhead(fraction snapshot.Optional[float64]) int64 {
	return int64(math.Round(fraction.Value*overheadScale)) + int64(boolToInt(fraction.Known))
}

// readPauseMeasurement applies the section in w to m.
func readPauseMeasurement(w *wireReader, m *snapshot.PauseMeasurement) {
	readTime := func() time.Duration { return convertPauseTime(w, w.readUvarint(), time.Nanosecond) }
	m.LostRecordCount, m.UnlistedTime = int64(w.readUvarint()&math.MaxInt64), readTime()
	m.Overhead = snapshot.Optional[float64]{}
	if overhead := w.readUvarint(); overhead > 0 {
		m.Overhead = snapshot.Known(float64(overhead-1) / overheadScale)
	}
	intervals := make([]snapshot.PauseInterval, w.readCount("the number of measured intervals", snapshot.MaxPauseIntervals))
	if len(intervals) == 0 {
		return
	}
	for i := range intervals {
		intervals[i] = snapshot.PauseInterval{Start: readTime(), End: snapshot.OpenEnd}
		if length := readTime(); length > 0 {
			intervals[i].End = intervals[i].Start + length - 1
		}
		intervals[i].Method = snapshot.PauseMethod(w.readCount("the method of an interval", int(snapshot.NumPauseMethods)-1))
	}
	m.Intervals, m.DroppedDuration, m.PollingCause = intervals, readTime(), w.readString()
}
