package tui

import (
	"context"

	"gcview/engine"
	"gcview/engine/task"
)

// A Target is the source that the UI displays, with its options.
type Target struct {
	// Source is closed when the UI exits.
	Source engine.Source
	// StartPaused opens the source in the paused state.
	StartPaused bool
	// EndMessage is shown when Source has no more frames.
	EndMessage string
	// Screens are appended to the built-in screens.
	Screens []Screen
	// Program is set if gcview started the process. The process is then suspended
	// without confirmation, its output is shown on a screen, and quitting prompts
	// whether to terminate it.
	Program Program
	// ProcessGroup is set for a running process.
	ProcessGroup *ProcessGroup
}

// An Opener opens a target while the UI shows its progress. ctx is cancelled when
// the user cancels or the UI exits.
type Opener func(ctx context.Context, progress task.ProgressFunc) (Target, error)

// A Program is a process that gcview started.
type Program interface {
	// ReadTail returns the last lineCount lines of output, without color sequences.
	ReadTail(lineCount int) []string
	IsRunning() bool
	// Terminate is called after the source is closed, if the user chose to terminate
	// the process.
	Terminate() error
}
