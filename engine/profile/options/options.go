// Package options parses the profiler's options, which are async-profiler's, from
// flags and from its comma-separated option string. Unlike async-profiler, it
// rejects unknown options and parses 1.5ms as 1.5 ms.
package options

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"gcview/engine/profile/stacks"
)

// Action is a profiler command.
type Action string

// The values of Action.
const (
	Collect Action = "collect"
	Start   Action = "start"
	Resume  Action = "resume"
	Stop    Action = "stop"
	Status  Action = "status"
	Dump    Action = "dump"
	List    Action = "list"
	Version Action = "version"
)

// ListActions lists every action.
func ListActions() []Action {
	return []Action{Collect, Start, Resume, Stop, Status, Dump, List, Version}
}

// Ring is the privilege level, user or kernel, that the cpu event samples.
type Ring uint8

// The values of Ring.
const (
	RingAny Ring = iota
	RingUser
	RingKernel
)

// Format is an output format.
type Format uint8

// The values of Format.
const (
	Text Format = iota + 1
	Collapsed
	FlameGraph
	Tree
	JFR
	Pprof
)

// IsBinary reports whether the format is binary and must not be written to a
// terminal.
func (f Format) IsBinary() bool { return f == JFR || f == Pprof }

// Counter is the metric that determines a graph's widths.
type Counter uint8

// The values of Counter. The zero value selects the event's default: see
// [Output.UsesTotal].
const (
	Samples Counter = iota + 1
	Total
)

// Options contains all profiler options. Start from [Default], apply
// [Options.AddFlags] and [Options.Parse], then call [Options.Resolve].
type Options struct {
	Action Action
	// Duration is the time limit of the collect action, or 0 if unset.
	Duration time.Duration
	// File is a pattern for [Options.ExpandPath], or empty for standard output.
	File string
	// MaxPause limits how long a heap snapshot stops a process; 0 selects the default.
	// With NoPause the process is not stopped.
	MaxPause time.Duration
	NoPause  bool
	Sampling
	Output

	interval string // unparsed, because its unit depends on the event
}

// Sampling contains the options of a sampler.
type Sampling struct {
	// Event is empty if unset; the default depends on the target.
	Event stacks.Event
	// Interval is in the event's unit, and 0 for the event's default.
	Interval int64
	// Depth limits the frames per stack, and FrameBuffer the frames of all stacks.
	Depth, FrameBuffer int
	// SyncWalk stops a thread while its stack is read.
	SyncWalk bool
	Ring     Ring
	// Workers enables sampling of the process's forked workers.
	Workers bool
}

// Output contains the options for writing a profile.
type Output struct {
	Format  Format
	Counter Counter
	// Traces and Flat are the row counts of the two sections of the text output.
	Traces, Flat int
	// Threads separates stacks by thread.
	Threads bool
	Style   stacks.Style
	Title   string
	// Width is the image width and Height the frame height, in pixels. Frames narrower
	// than MinWidth are omitted.
	Width, Height int
	MinWidth      float64
	// Reverse merges stacks from the leaf.
	Reverse bool
}

// UsesTotal reports whether graphs of event e measure totals instead of sample
// counts. If Counter is unset, it is true for events whose samples have different
// weights by design.
func (o Output) UsesTotal(e stacks.Event) bool {
	if o.Counter == 0 {
		return e.IsMeasuredInBytes() || e == stacks.GC
	}
	return o.Counter == Total
}

// defaultRowCount is the default of Traces and Flat when no output option is given.
const defaultRowCount = 200

// Default returns the default options.
func Default() Options {
	return Options{
		Action: Collect,

		Depth: 2048, FrameBuffer: 10_000_000,

		Title: "Flame Graph", Width: 1200, Height: 16, MinWidth: 0.25,
	}
}

// Resolve computes the options that depend on other options, after all are parsed:
// Interval, in the event's unit, and Format, if only the file extension specifies
// it.
func (o *Options) Resolve() error {
	if o.Ring != RingAny && cmp.Or(o.Event, stacks.CPU) != stacks.CPU {
		return fmt.Errorf("alluser and allkernel apply to the cpu event, not to %s", o.Event)
	}
	switch {
	case (o.NoPause || o.MaxPause > 0) && !o.Event.IsHeapSnapshot():
		return errors.New("nopause and maxpause apply to the retained and sites events")
	case o.NoPause && o.MaxPause > 0:
		return errors.New("nopause and maxpause are mutually exclusive")
	case o.Event.IsHeapSnapshot() && o.Workers:
		return fmt.Errorf("the %s event takes one heap snapshot of one process, so workers does not apply", o.Event)
	}
	if o.interval != "" {
		if o.Event == stacks.GC || o.Event.IsHeapSnapshot() {
			return fmt.Errorf("the %s event counts every %s and takes no interval", o.Event, o.Event.SampleUnit())
		}
		var err error
		if o.Interval, err = parseInterval(o.interval, o.Event.IsMeasuredInBytes()); err != nil {
			return fmt.Errorf("interval %q: %w", o.interval, err)
		}
	}
	if o.Format == 0 {
		if o.Format = inferFormat(o.File); o.Format == Text {
			o.Traces, o.Flat = defaultRowCount, defaultRowCount
		}
	}
	return nil
}

func inferFormat(file string) Format {
	file = strings.ToLower(file)
	if strings.HasSuffix(file, ".pb.gz") {
		return Pprof
	}
	switch filepath.Ext(file) {
	case ".svg":
		return FlameGraph
	case ".html":
		return Tree
	case ".jfr":
		return JFR
	case ".collapsed", ".folded":
		return Collapsed
	case ".pprof":
		return Pprof
	default:
		return Text
	}
}

// ExpandPath returns File with %p replaced by pid and %t by now. A % before any
// other character escapes that character.
func (o Options) ExpandPath(pid int, now time.Time) string {
	var path strings.Builder
	for rest := o.File; ; rest = rest[1:] {
		var literal string
		literal, rest, _ = strings.Cut(rest, "%")
		path.WriteString(literal)
		switch {
		case rest == "":
			return path.String()
		case rest[0] == 'p':
			path.WriteString(strconv.Itoa(pid))
		case rest[0] == 't':
			path.WriteString(now.Format("20060102-150405"))
		default:
			path.WriteByte(rest[0])
		}
	}
}
