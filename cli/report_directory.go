package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"gcview/engine/monitor"
	"gcview/engine/target"
	"gcview/engine/task"
	"gcview/views/report"
)

// isDirectoryTarget reports whether args is one directory. Digits alone are a pid.
func isDirectoryTarget(cmd *cobra.Command, args []string) bool {
	if len(args) != 1 || cmd.ArgsLenAtDash() >= 0 || target.IsPID(args[0]) {
		return false
	}
	info, err := os.Stat(args[0])
	return err == nil && info.IsDir()
}

// writeDirectoryReport reports on the directory of a flight recorder.
func (f *reportFlags) writeDirectoryReport(cmd *cobra.Command, directory string) error {
	write := documentFormats[f.format]
	if write == nil {
		return usageError{fmt.Errorf("--format %s does not apply to a directory; give one of its traces or dumps", f.format)}
	}
	if name := findSetFlagExcept(cmd, "format", "output", "force"); name != "" {
		return usageError{fmt.Errorf("--%s does not apply to a directory; give one of its traces or dumps", name)}
	}
	recording, err := readRecording(cmd.Context(), directory, f.keepStructure)
	if err != nil {
		return err
	}
	return writeOutput(f.path, f.force, func(w io.Writer) error { return write(recording, w) })
}

func readRecording(ctx context.Context, directory string, keepStructure bool) (*report.Recording, error) {
	processes, warnings, err := monitor.ReadDirectory(directory)
	if err != nil {
		return nil, err
	}
	r := &report.Recording{Processes: processes}
	r.Warnings = slices.Concat(warnings, processes[0].ScanRecords(ctx, r.Add))
	if path, _ := processes[0].FindLastDump(); path != "" {
		objects, err := readDumpObjects(ctx, path, keepStructure)
		if err != nil {
			r.Warnings = append(r.Warnings, task.Warning{Message: err.Error()})
		} else {
			r.Objects, r.Warnings = &report.Objects{Analysis: objects.Analysis, Dominators: objects.Structure.Dominators}, append(r.Warnings, objects.Dump.Warnings...)
		}
	}
	return r, ctx.Err()
}

func readDumpObjects(ctx context.Context, path string, keepStructure bool) (*target.Objects, error) {
	t, err := target.Resolve(path)
	if err != nil {
		return nil, err
	}
	defer t.Input.Close() //nolint:errcheck // The file is read-only.
	progress, done := showProgress()
	defer done()
	return t.ReadObjects(ctx, target.Options{KeepStructure: keepStructure, Progress: progress})
}
