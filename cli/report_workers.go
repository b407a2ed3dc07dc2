package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"gcview/engine/cluster"
	"gcview/engine/group"
	"gcview/views/report"
)

// writeClusterReport reports on a pid or a command with its workers, or on the directory of
// record --workers.
func (f *reportFlags) writeClusterReport(cmd *cobra.Command, args []string) error {
	format := documentFormats[f.format]
	if format == nil {
		return usageError{fmt.Errorf("--format %s applies to one process; several have text, json and html", f.format)}
	}
	writeResult := func(result *cluster.Result, err error) error {
		if err != nil {
			return err
		}
		f.printReportWarnings(cmd, result.Warnings)
		return writeOutput(f.path, f.force, func(w io.Writer) error { return format(&report.Cluster{Result: *result}, w) })
	}
	if isDirectoryTarget(cmd, args) && cluster.IsTraceDirectory(args[0]) {
		if name := findSetFlagExcept(cmd, "format", "output", "force", workersFlag); name != "" {
			return usageError{fmt.Errorf("--%s does not apply to a directory; give one of its traces", name)}
		}
		progress, done := showProgress()
		result, err := cluster.ReadDirectory(cmd.Context(), args[0], progress)
		done()
		return writeResult(result, err)
	}
	t, err := f.resolveWorkersTarget(cmd, args, "format", pausesFlag)
	if err == nil {
		err = f.checkPausesFlag(cmd, t)
	}
	if err != nil {
		return err
	}
	return followWorkers(cmd, args, t, selectChildStdout(f.path), func(ctx context.Context, processes group.Options) error {
		processes.MeasuresPauses = isPausesFlagSet(cmd)
		return writeResult(cluster.Analyse(ctx, processes, f.duration))
	})
}
