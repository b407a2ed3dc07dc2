package report

import (
	"encoding/csv"
	"io"
	"iter"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
)

// A Stream writes a format frame by frame, because a run can have more pauses than a
// log retains.
type Stream interface {
	// Add writes what is new in s. After a write error it does nothing but return it.
	Add(s *snapshot.Snapshot) error
	// Close completes the output. It does not close the underlying writer.
	Close() error
}

// A pauseCursor tracks which pauses of a series of snapshots have been read.
type pauseCursor struct {
	last *snapshot.Snapshot
	// readCount is the number of pauses that were read from the last heap.
	readCount int64
}

// hasRestarted reports whether s belongs to a later heap than the last snapshot.
func (c *pauseCursor) hasRestarted(s *snapshot.Snapshot) bool {
	return c.last != nil && analysis.HasRestarted(c.last, s)
}

// advance iterates over the pauses that are new in s.
func (c *pauseCursor) advance(s *snapshot.Snapshot) iter.Seq[*snapshot.Pause] {
	if c.hasRestarted(s) {
		c.readCount = 0
	}
	pauses := s.Pauses.Since(c.readCount)
	c.last, c.readCount = s, max(c.readCount, s.Pauses.Count())
	return pauses
}

type pauseCSVStream struct {
	pauseCursor
	rows *csv.Writer
	row  []string
}

// NewPauseCSVStream returns a stream of one row per pause, with the JSON keys as column
// names. Unknown values are empty.
func NewPauseCSVStream(w io.Writer) Stream {
	stream := &pauseCSVStream{rows: csv.NewWriter(w)}
	for _, field := range pauseFields {
		stream.row = append(stream.row, field.name)
	}
	_ = stream.rows.Write(stream.row) // Error returns any write error.
	return stream
}

func (c *pauseCSVStream) Add(s *snapshot.Snapshot) error {
	for p := range c.advance(s) {
		for i, field := range pauseFields {
			c.row[i] = field.format(&s.Source.Process, p)
		}
		if err := c.rows.Write(c.row); err != nil {
			return err
		}
	}
	return c.rows.Error()
}

func (c *pauseCSVStream) Close() error {
	c.rows.Flush()
	return c.rows.Error()
}
