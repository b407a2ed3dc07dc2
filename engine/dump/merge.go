package dump

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/units"
)

const (
	// maxWarnings is the maximum number of listed warnings. Further ones are only
	// counted.
	maxWarnings = 100
	// Most dumps have at most one object per bytesPerObject bytes.
	bytesPerObject        = 200
	maxReservedInputBytes = 16 << 30
	// minMissingReferences is the number of references to absent pages that indicates a
	// truncated file. Ruby 2.7 writes a few dangling references even in a complete
	// dump.
	minMissingReferences = 16
)

// A merger passes batches to a builder, and collects the warnings.
type merger struct {
	builder  *graph.Builder
	features formatFeatures
	hasRoots bool
	// metadata is nil unless a [Writer] wrote the file.
	metadata *heap.Metadata

	// lineCount is the total line count of the batches added so far.
	lineCount int64
	// repeatedLine is the line of the last record if its address was a duplicate, or 0.
	repeatedLine int64
	// lastRecordLine and lastWarningLine are the lines of the last object and the last
	// warning.
	lastRecordLine, lastWarningLine int64
	warnings                        []task.Warning
	omittedWarningCount             int64
	// stopped is true if the remaining input is to be ignored.
	stopped atomic.Bool
}

func newMerger(options Options) *merger {
	capacity := int(min(options.Size, maxReservedInputBytes) / bytesPerObject)
	return &merger{builder: graph.NewBuilder(graph.BuilderOptions{ObjectCapacity: capacity, KeepValues: options.KeepValues})}
}

// add merges the records of a batch in line order.
func (m *merger) add(in *batch) {
	m.features |= in.features
	start := 0
	for i := range in.auxRecords {
		record := &in.auxRecords[i]
		m.addObjects(in, start, record.precedingObjectCount)
		if start = record.precedingObjectCount; !m.stopped.Load() {
			m.addAuxRecord(record)
		}
	}
	m.addObjects(in, start, len(in.lines))
	m.lineCount += int64(in.lineCount)
}

// addObjects merges the objects of a batch from index start up to end.
func (m *merger) addObjects(in *batch, start, end int) {
	for start < end && !m.stopped.Load() {
		index, err := in.objects.FlushUntil(end)
		if index > start {
			m.repeatedLine, m.lastRecordLine = 0, m.absoluteLine(in.lines[index-1])
		}
		switch start = index + 1; {
		case err == nil:
		case !errors.Is(err, graph.ErrDuplicateAddress):
			m.stopWithWarning(m.absoluteLine(in.lines[index]), err.Error()+"; the rest was not read")
		case m.repeatedLine == 0:
			m.repeatedLine = m.absoluteLine(in.lines[index])
			m.addWarning(m.repeatedLine, err.Error())
		default: // A second dump without roots is detectable only by its duplicate addresses.
			m.warnings = slices.DeleteFunc(m.warnings, func(p task.Warning) bool { return p.Line == m.repeatedLine })
			m.stopWithWarning(m.repeatedLine, secondDumpMessage)
		}
	}
}

const secondDumpMessage = "a second dump starts here, and was not read"

func (m *merger) addAuxRecord(n *auxRecord) {
	// Roots and shapes precede every object of their dump.
	if (n.kind == auxRoots || n.kind == auxShape || n.kind == auxMetadata) && m.builder.Len() > 0 {
		m.stopWithWarning(m.absoluteLine(n.line), secondDumpMessage)
		return
	}
	switch n.kind {
	case auxWarning:
		m.addWarning(m.absoluteLine(n.line), n.text)
	case auxMetadata:
		m.metadata = n.metadata
	case auxRoots:
		m.hasRoots = m.builder.AddRoots(n.text, n.roots, n.labels) == nil
	case auxFreeSlot:
		m.builder.AddFreeSlot(n.address, n.slotSize)
	case auxPins:
		m.builder.SetPins(n.pins)
	case auxName:
		m.builder.AddName(n.address, n.text)
	}
}

func (m *merger) absoluteLine(inBatch int32) int64 { return m.lineCount + int64(inBatch) + 1 }

func (m *merger) addWarning(line int64, message string) {
	if m.lastWarningLine = line; len(m.warnings) >= maxWarnings {
		m.omittedWarningCount++
		return
	}
	m.warnings = append(m.warnings, task.Warning{Line: line, Message: message})
}

func (m *merger) stopWithWarning(line int64, message string) {
	m.warnings = append(m.warnings, task.Warning{Line: line, Message: message})
	m.stopped.Store(true)
}

// finish builds the heap from the merged records. readErr is the error that ended
// the input.
func (m *merger) finish(readErr error) (*heap.Heap, error) {
	isEmpty := m.builder.Len() == 0
	readFailed := readErr != nil && !errors.Is(readErr, io.EOF) && !m.stopped.Load()
	switch {
	case isEmpty && readFailed:
		return nil, readErr
	case isEmpty && !m.hasRoots && len(m.warnings) > 0:
		return nil, ErrNotDump
	case isEmpty && len(m.warnings) > 0:
		return nil, fmt.Errorf("%w that can be read; line %d: %s", ErrNoObjects, m.warnings[0].Line, m.warnings[0].Message)
	case isEmpty:
		return nil, ErrNoObjects
	case readFailed:
		m.stopWithWarning(m.lineCount, "the input ends prematurely: "+readErr.Error())
	}
	endExplained := m.stopped.Load() || m.lastWarningLine >= m.lastRecordLine
	if m.omittedWarningCount > 0 {
		m.stopWithWarning(0, fmt.Sprintf("and %s", units.FormatQuantity(m.omittedWarningCount, "more problem")))
	}

	h, err := m.buildHeap()
	if err != nil {
		return nil, err
	}
	g := h.Graph
	if h.IsTruncated = g.MissingReferenceCount >= minMissingReferences && !g.Partial; h.IsTruncated && !endExplained {
		m.stopWithWarning(m.lastRecordLine, fmt.Sprintf("%s point to pages that are not in the file, which is probably truncated here",
			units.FormatQuantity(g.MissingReferenceCount, "reference")))
	}
	h.Warnings = m.warnings
	return h, nil
}

func (m *merger) buildHeap() (*heap.Heap, error) {
	if m.metadata != nil {
		return heap.Build(m.builder, *m.metadata)
	}
	origin := graph.Origin{PageSize: snapshot.SmallPageSize, IsDumpAll: true}
	if m.features&hasSlotSize != 0 {
		origin.PageSize = snapshot.LargePageSize
	}
	g, err := m.builder.Finish(origin)
	if err != nil {
		return nil, err
	}
	for _, kind := range g.Kinds {
		m.features |= detailFeatures[kind.Detail]
	}
	return &heap.Heap{Graph: g, Ruby: m.features.inferRubyVersion()}, nil
}
