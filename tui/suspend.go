package tui

import (
	"errors"
	"io"
)

// A suspendCommand is a command that Bubble Tea runs with the terminal released. It
// is also the message sent before the suspension.
type suspendCommand struct{}

var errNoJobControl = errors.New("cannot suspend: no shell with job control is available")

func (suspendCommand) SetStdin(io.Reader)  {}
func (suspendCommand) SetStdout(io.Writer) {}
func (suspendCommand) SetStderr(io.Writer) {}
