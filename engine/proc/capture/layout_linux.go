//go:build amd64 || arm64

package capture

import "gcview/engine/proc"

// batchSize is the maximum size of a batch in bytes. Its page count is below
// IOV_MAX.
const batchSize = 1 << 20

// A pageRun is a range of pages with the same state.
type pageRun struct {
	proc.Range
	state proc.PageState
}

// A batch is the unit of work of a copy. Its runs are contiguous in the storage.
type batch struct {
	offset int64
	size   int
	runs   []pageRun
}

// A layout assigns the pages to copy to offsets in the storage, in ascending
// order of address and without gaps.
type layout struct {
	batches     []batch
	size        int64
	sizeByState [proc.PageSwapped + 1]int64
}

func (l *layout) addRun(run pageRun) {
	l.sizeByState[run.state] += int64(run.Size())
	for run.Size() > 0 {
		if l.size%batchSize == 0 {
			l.batches = append(l.batches, batch{offset: l.size})
		}
		last := &l.batches[len(l.batches)-1]
		part := run
		part.End = min(run.End, run.Start.Add(batchSize-last.size))
		last.runs = append(last.runs, part)
		last.size += part.Size()
		l.size += int64(part.Size())
		run.Start = part.End
	}
}

// buildSegments divides data, the filled storage, into maximal segments.
func (l *layout) buildSegments(data []byte) (segments []proc.Segment) {
	var previousEnd proc.Address
	for _, b := range l.batches {
		for _, run := range b.runs {
			if len(segments) == 0 || run.Start != previousEnd {
				segments = append(segments, proc.Segment{Start: run.Start, Data: data[:0]})
			}
			last := &segments[len(segments)-1]
			last.Data = last.Data[:len(last.Data)+run.Size()]
			data, previousEnd = data[run.Size():], run.End
		}
	}
	return segments
}
