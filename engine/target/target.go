// Package target opens a pid, a file, standard input, a command or the simulator
// as a source, and runs it within limits.
//
// A new kind of target needs a case in [Resolve], which identifies it, and one in
// [Target.Open].
package target

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"gcview/engine"
	"gcview/engine/dump"
	"gcview/engine/live"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/subprocess"
	"gcview/engine/task"
	"gcview/engine/trace"
)

// An OptionError reports an option or argument that is invalid for its target.
type OptionError struct{ error }

// A Target identifies what to open.
type Target struct {
	Kind snapshot.SourceKind
	// A process has either a PID, or the Program that gcview started.
	PID     int
	Program *subprocess.Program
	// Input is set for a file or standard input.
	Input *Input
}

// String identifies t in messages.
func (t *Target) String() string {
	switch {
	case t.Input != nil:
		return t.Input.Name
	case t.PID != 0:
		return fmt.Sprintf("pid %d", t.PID)
	}
	return "this " + string(t.Kind)
}

// IsPID reports whether arg consists of digits only.
func IsPID(arg string) bool { return arg != "" && strings.Trim(arg, "0123456789") == "" }

// Resolve returns the target that arg names: a pid if it is all digits, and
// otherwise a file, whose kind is detected from its content.
func Resolve(arg string) (*Target, error) {
	if IsPID(arg) {
		pid, err := strconv.ParseInt(arg, 10, 32)
		if err != nil || pid == 0 {
			return nil, fmt.Errorf("no such process: %s is not a pid (write ./%[1]s for a file)", arg)
		}
		return &Target{Kind: snapshot.KindProcess, PID: int(pid)}, nil
	}
	in, err := OpenInput(arg)
	if err != nil {
		return nil, err
	}
	return &Target{Kind: in.Kind, Input: in}, nil
}

// StartCommand starts command with its standard output redirected to stdout. It
// inherits gcview's other streams, and receives forwarded signals. The caller waits
// for the target's Program.
func StartCommand(command *exec.Cmd, stdout *os.File) (*Target, error) {
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, stdout, os.Stderr
	program, err := subprocess.StartForwarding(command)
	if err != nil {
		return nil, err
	}
	return &Target{Kind: snapshot.KindProcess, Program: program}, nil
}

// Options configures [Target.Open]. Each kind of target ignores the fields that do
// not apply to it.
type Options struct {
	// Simulator configures the simulator, including one that is loaded with a dump.
	Simulator sim.Config
	// KeepValues stores a prefix of each string value of a dump.
	KeepValues bool
	// PrintsAllKeys, with KeepValues, also prints the hash keys that may be sensitive.
	// Unlike values, keys in a path cannot be masked later by the UI.
	PrintsAllKeys bool
	// KeepStructure stores [Objects.Structure].
	KeepStructure bool
	// StatsOnly loads a dump into the simulator without its references. The simulator must
	// then not run, and its pages have no remembered set.
	StatsOnly bool
	// Follow also reads data that is later appended to a trace file.
	Follow bool
	// MaxPause and NoPause apply when the objects of a process are read, as in
	// [extract.Options].
	MaxPause time.Duration
	NoPause  bool
	// Progress is required to read objects.
	Progress task.ProgressFunc
}

// A Source is an open target.
type Source struct {
	engine.Source
	// Target is the target from which the source was opened.
	Target *Target
	// Replay, Dump and Program are set for a trace, a heap dump and a command
	// respectively.
	Replay  *trace.Replay
	Dump    *DumpSource
	Program *subprocess.Program
	// Limits apply to [Source.Run].
	Limits Limits

	// completedGCCount is the number of the last collection observed to complete.
	completedGCCount atomic.Int64
}

// Open opens t. For a process, the source's last snapshot contains the counters at
// exit.
func (t *Target) Open(ctx context.Context, options Options) (_ *Source, err error) {
	s := &Source{Target: t, Program: t.Program}
	switch {
	case t.Program != nil:
		s.Source, err = t.Program.WatchUntilExit(ctx)
	case t.Kind == snapshot.KindProcess:
		s.Source, err = live.AttachUntilExit(ctx, t.PID)
	case t.Kind == snapshot.KindTrace:
		s.Replay, err = t.Input.openTrace(ctx, options.Follow)
		s.Source = s.Replay
	case t.Kind == snapshot.KindDump:
		s.Dump, err = t.openDump(ctx, options)
		s.Source = s.Dump
		if errors.Is(err, dump.ErrNotDump) { // A file of unrecognized kind is parsed as a dump.
			err = fmt.Errorf("%s is not a gcview trace, and %w", t.Input.Name, dump.ErrNotDump)
		}
	default:
		if s.Source, err = sim.New(options.Simulator); err != nil {
			err = OptionError{err}
		}
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}
