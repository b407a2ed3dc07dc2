package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/group"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/trace"
)

// traceNamePattern matches the names that createTraceFile uses. It excludes the segments of
// a flight recorder, which have leading zeros.
var traceNamePattern = regexp.MustCompile(`^([1-9]\d*)(-\d+)?\.trace$`)

func listTraces(directory string) (paths []string, err error) {
	entries, err := os.ReadDir(directory)
	for _, entry := range entries {
		if entry.Type().IsRegular() && traceNamePattern.MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(directory, entry.Name()))
		}
	}
	return paths, err
}

// IsTraceDirectory reports whether directory contains traces of [Record].
func IsTraceDirectory(directory string) bool {
	paths, _ := listTraces(directory) // The caller reports an unreadable directory.
	return len(paths) > 0
}

// ReadDirectory analyses the traces that [Record] wrote to directory. An unreadable trace
// causes a warning.
func ReadDirectory(ctx context.Context, directory string, progress task.ProgressFunc) (*Result, error) {
	paths, err := listTraces(directory)
	if err != nil {
		return nil, err
	}
	builder := &resultBuilder{analyses: map[int64]*Analysis{}}
	var warnings []task.Warning
	var endTime time.Time
	for index, path := range paths {
		progress("reading traces", int64(index), int64(len(paths)))
		run, traceWarnings := readRun(ctx, path)
		for _, warning := range traceWarnings {
			warnings = append(warnings, task.Warning{Message: filepath.Base(path) + ": " + warning.String()})
		}
		if run == nil {
			continue
		}
		m, a := convertToMember(run), analyseRun(run)
		m.ID, m.Command, a.TracePath = int64(index), filepath.Base(path), path // A trace stores no command.
		if m.SampleTime.After(endTime) {
			endTime = m.SampleTime
		}
		builder.addProcess(m, a)
	}
	result := builder.buildResult(endTime)
	if result.Warnings = append(warnings, result.Warnings...); len(result.Table.Processes) == 0 && len(warnings) > 0 {
		return nil, fmt.Errorf("%s: %s", directory, warnings[0].Message)
	}
	return result, ctx.Err()
}

// readRun returns a nil run unless path is a trace of a process.
func readRun(ctx context.Context, path string) (*analysis.Run, []task.Warning) {
	replay, err := trace.Open(path)
	if err != nil {
		return nil, []task.Warning{{Message: err.Error()}}
	}
	defer replay.Close() //nolint:errcheck // The file is read-only.
	var run analysis.Run
	if replay.ScanRecords(ctx, run.Add); run.Last == nil || run.Last.Source.PID == 0 {
		return nil, []task.Warning{{Message: "the trace does not identify a process"}}
	}
	// A result includes the workers, and compares rates rather than totals.
	totalsWarnings := run.Last.ListTotalsWarnings()
	return &run, slices.DeleteFunc(replay.Warnings(), func(w task.Warning) bool { return slices.Contains(totalsWarnings, w.Message) })
}

// convertToMember returns the last state of run, with the first as its history.
func convertToMember(run *analysis.Run) *group.Member {
	source := &run.Last.Source
	newState := func(frame *snapshot.Snapshot) *group.Member {
		m := &group.Member{
			PID: source.PID, Release: source.Release, RSS: frame.Usage.RSS.Value,
			ParentPID: source.MasterPID, StartTime: source.ForkedAt, AttachTime: source.StartedAt, PeakRSS: frame.Usage.PeakRSS.Value,
			PSS: frame.Memory.Get("pss"), Private: frame.Memory.Get("private"), HasEnded: frame.Exit != nil, Frame: new(*frame),
		}
		m.Frame.Pools = nil                                   // The pages are most of a frame's size.
		m.SampleTime, _ = source.ComputeClockTime(frame.Time) // A process has a start time.
		m.SharingTime, _ = source.ComputeClockTime(frame.Time - frame.ComputeMemoryAge().Value)
		return m
	}
	m := newState(run.Last)
	m.History = []group.Point{newState(run.First).GetPoint()}
	return m
}
