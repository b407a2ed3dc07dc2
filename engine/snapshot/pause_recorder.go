package snapshot

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// DefaultPauseLimit is the number of pauses that a log retains by default: an hour
// of a busy Rails process, in about 70 MB.
const DefaultPauseLimit = 1_200_000

// maxEvictedSpans bounds the summaries of evicted pauses. At the bound, adjacent
// ones are merged.
const maxEvictedSpans = 4096

// A PauseRecorder builds a series of [PauseLog] values. The zero value is ready to
// use. It is not safe for concurrent use, but its logs are.
type PauseRecorder struct {
	// Limit is the minimum number of recent pauses that a log retains, or 0 for
	// [DefaultPauseLimit]. Memory use is about 60 bytes a pause.
	Limit int

	// log's slices are only appended to or replaced, because published logs share them.
	log       PauseLog
	published *PauseLog
	// isStatsShared is true if a published log references log.sealedStats.
	isStatsShared bool
	lastEnd       time.Duration
	// recent contains the pauses that overlap the largest window that ends at lastEnd.
	recent  []timeRange
	windows [len(PauseWindowSizes)]slidingWindow
}

type timeRange struct{ start, end time.Duration }

// A slidingWindow consists of the last count entries of PauseRecorder.recent, whose
// durations sum to total.
type slidingWindow struct {
	count int
	total time.Duration
}

// Log returns the current log, or nil if no measurement has started. It takes
// constant time, and returns the same pointer until the recorder changes.
func (r *PauseRecorder) Log() *PauseLog {
	if r.published == nil && len(r.log.Intervals) > 0 {
		r.published, r.isStatsShared = new(r.log), true
	}
	return r.published
}

// Count returns the number of pauses that were appended.
func (r *PauseRecorder) Count() int64 { return r.log.Count() }

// StartInterval records that method measures pauses from now on. It ends any open
// interval.
func (r *PauseRecorder) StartInterval(now time.Duration, method PauseMethod) {
	r.EndInterval(now)
	m := r.log.PauseMeasurement
	if len(m.Intervals) == MaxPauseIntervals {
		m.DroppedDuration += m.Intervals[0].End - m.Intervals[0].Start
		m.Intervals = m.Intervals[1:]
	}
	m.Intervals = append(slices.Clip(m.Intervals), PauseInterval{now, OpenEnd, method})
	r.SetMeasurement(m)
}

// EndInterval records that the measurement stopped at now, if it is active.
func (r *PauseRecorder) EndInterval(now time.Duration) {
	if m := r.log.PauseMeasurement; m.IsActive() {
		m.Intervals = slices.Clone(m.Intervals)
		last := &m.Intervals[len(m.Intervals)-1]
		last.End = max(now, last.Start)
		r.SetMeasurement(m)
	}
}

// AddLostRecords adds count to [PauseMeasurement.LostRecordCount].
func (r *PauseRecorder) AddLostRecords(count int64) {
	if count != 0 {
		r.log.LostRecordCount, r.published = r.log.LostRecordCount+count, nil
	}
}

// AddUnlistedTime adds d to [PauseMeasurement.UnlistedTime].
func (r *PauseRecorder) AddUnlistedTime(d time.Duration) {
	if d != 0 {
		r.log.UnlistedTime, r.published = r.log.UnlistedTime+d, nil
	}
}

// SetOverhead sets [PauseMeasurement.Overhead].
func (r *PauseRecorder) SetOverhead(fraction float64) {
	if r.log.Overhead != Known(fraction) {
		r.log.Overhead, r.published = Known(fraction), nil
	}
}

// SetPollingCause sets [PauseMeasurement.PollingCause].
func (r *PauseRecorder) SetPollingCause(cause string) { r.log.PollingCause, r.published = cause, nil }

// SetMeasurement replaces the whole [PauseMeasurement], and retains m.Intervals.
func (r *PauseRecorder) SetMeasurement(m PauseMeasurement) {
	r.log.PauseMeasurement, r.published = m, nil
}

// AppendMeasuredPause is like Append, but first rounds the times of p to microseconds.
// That is below the error of any measurement, and halves the size of a trace.
func (r *PauseRecorder) AppendMeasuredPause(p Pause) {
	offCPUTime := (p.Duration - p.CPUTime).Round(time.Microsecond)
	p.Start, p.Duration = p.Start.Round(time.Microsecond), p.Duration.Round(time.Microsecond)
	if p.CPUTime != UnknownCPUTime {
		p.CPUTime = max(0, p.Duration-offCPUTime)
	}
	r.Append(p)
}

// Append adds p to the log. Pauses never overlap, so a p.Start before the end of the
// previous pause, or before 0, is moved there.
func (r *PauseRecorder) Append(p Pause) {
	p.Start, p.Duration = max(p.Start, r.lastEnd), max(p.Duration, 0)
	p.CPUTime = min(max(p.CPUTime, UnknownCPUTime), p.Duration)
	r.lastEnd, r.published = p.End(), nil
	r.updateLongest(&p)
	r.updateWindows(&p)
	if r.log.tail == nil {
		r.log.tail = make([]Pause, 0, pauseChunkSize)
	}
	if r.log.tail = append(r.log.tail, p); len(r.log.tail) == pauseChunkSize {
		r.sealTail()
	}
}

func (r *PauseRecorder) updateLongest(p *Pause) {
	longest := r.log.Longest
	if len(longest) == LongestPauseCount {
		if longest = longest[:LongestPauseCount-1]; p.Duration <= r.log.Longest[LongestPauseCount-1].Duration {
			return
		}
	}
	index := sort.Search(len(longest), func(i int) bool { return longest[i].Duration < p.Duration })
	r.log.Longest = slices.Concat(longest[:index], []Pause{*p}, longest[index:])
}

// updateWindows evaluates the windows that end at p.End. That suffices, because any
// window can slide to the end of a pause without losing pause time. Pauses
// under 1 µs are ignored, which bounds recent.
func (r *PauseRecorder) updateWindows(p *Pause) {
	if p.Duration < time.Microsecond {
		return
	}
	r.recent = append(r.recent, timeRange{p.Start, p.End()})
	for i, size := range PauseWindowSizes {
		window, start := &r.windows[i], p.End()-size
		window.count++
		window.total += p.Duration
		oldest := r.recent[len(r.recent)-window.count]
		for oldest.end <= start {
			window.count--
			window.total -= oldest.end - oldest.start
			oldest = r.recent[len(r.recent)-window.count]
		}
		if pauseTime := window.total - max(0, start-oldest.start); pauseTime > r.log.WorstWindows[i].PauseTime {
			r.log.WorstWindows[i] = PauseWindow{p.End(), pauseTime}
		}
	}
	r.recent = r.recent[len(r.recent)-r.windows[len(r.windows)-1].count:]
}

// sealTail turns the full tail into a chunk, and evicts the oldest chunk if the
// others hold Limit pauses.
func (r *PauseRecorder) sealTail() {
	l := &r.log
	if l.sealedStats == nil || r.isStatsShared {
		l.sealedStats, r.isStatsShared = l.ComputeStats(), false
	} else {
		l.sealedStats.addPauses(l.tail)
	}
	l.chunks, l.tail = append(l.chunks, newPauseChunk(limitStacks(l.tail))), nil
	if (len(l.chunks)-1)*pauseChunkSize < cmp.Or(r.Limit, DefaultPauseLimit) {
		return
	}
	if len(l.evicted) == maxEvictedSpans {
		l.evicted = mergeSpans(l.evicted)
	}
	l.evicted, l.chunks = append(l.evicted, l.chunks[0].pauseSpan), l.chunks[1:]
	l.evictedCount += pauseChunkSize
}

// maxChunkStacks bounds the memory of stacks when most pauses have one, as with
// polling. [PauseLog.Longest] retains its stacks regardless.
const maxChunkStacks = 16

// limitStacks returns pauses or, if they have more than maxChunkStacks stacks, a copy
// in which only the longest pauses have one.
func limitStacks(pauses []Pause) []Pause {
	var indexes []int
	for i := range pauses {
		if pauses[i].Stack != nil {
			indexes = append(indexes, i)
		}
	}
	if len(indexes) <= maxChunkStacks {
		return pauses
	}
	pauses = slices.Clone(pauses)
	slices.SortStableFunc(indexes, func(a, b int) int { return cmp.Compare(pauses[b].Duration, pauses[a].Duration) })
	for _, i := range indexes[maxChunkStacks:] {
		pauses[i].Stack = nil
	}
	return pauses
}

func newPauseChunk(pauses []Pause) *pauseChunk {
	chunk := &pauseChunk{pauses: pauses}
	chunk.start, chunk.end = pauses[0].Start, pauses[len(pauses)-1].End()
	for i := range pauses {
		p := &pauses[i]
		index := slices.IndexFunc(chunk.threads, func(t threadTotals) bool { return t.thread == p.Thread })
		if index < 0 {
			index, chunk.threads = len(chunk.threads), append(chunk.threads, threadTotals{thread: p.Thread})
		}
		chunk.threads[index].totals.Add(p.GetTotals())
		chunk.totals.Add(p.GetTotals())
	}
	return chunk
}

// mergeSpans returns about half as many spans or fewer, each limited to an equal
// share of the whole duration, so that the resolution stays uniform.
func mergeSpans(spans []pauseSpan) []pauseSpan {
	maxDuration := (spans[len(spans)-1].end - spans[0].start) / (maxEvictedSpans / 4)
	merged := append(make([]pauseSpan, 0, maxEvictedSpans), spans[0])
	for _, span := range spans[1:] {
		if last := &merged[len(merged)-1]; span.end-last.start <= maxDuration {
			last.end = span.end
			last.totals.Add(span.totals)
		} else {
			merged = append(merged, span)
		}
	}
	return merged
}
