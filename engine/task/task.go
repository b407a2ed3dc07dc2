// Package task provides primitives for long-running work: progress, warnings,
// parallelism, cancellable sleep and retry with back-off.
package task

import "gcview/engine/units"

// ProgressFunc receives progress updates from a long operation. total is 0 while
// unknown. It may be called frequently and from any goroutine.
type ProgressFunc func(stage string, done, total int64)

// A Warning describes a part of the input that could not be read.
type Warning struct {
	// Line is the 1-based line number, or 0 if the input is not line-oriented.
	Line    int64  `json:"line,omitzero"`
	Message string `json:"message"`
}

func (w Warning) String() string {
	if w.Line > 0 {
		return "line " + units.FormatCount(w.Line) + ": " + w.Message
	}
	return w.Message
}
