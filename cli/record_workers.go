package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"gcview/engine/cluster"
	"gcview/engine/group"
	"gcview/engine/proc"
	"gcview/engine/task"
	"gcview/engine/units"
	"gcview/views/sanitize"
)

// recordWorkers records the pid or command in args with its workers.
func recordWorkers(cmd *cobra.Command, args []string, flags *sourceFlags, options cluster.RecordOptions) error {
	if isStdout(options.Directory) {
		return usageError{errors.New("--workers writes a trace for each process, and requires -o DIR")}
	}
	t, err := flags.resolveWorkersTarget(cmd, args, "every", pausesFlag)
	if err != nil {
		return err
	}
	// An invalid pid must not cause the earlier traces to be replaced.
	if _, isRunning := proc.ReadStat(t.PID); t.PID != 0 && !isRunning {
		return fmt.Errorf("pid %d: %w", t.PID, proc.ErrNoProcess)
	}
	if err := cluster.PrepareDirectory(&options); err != nil {
		return err
	}
	options.Duration, options.MeasuresPauses = flags.duration, isPausesFlagSet(cmd)
	options.Warn = func(warning task.Warning) { printWarnings(cmd, []task.Warning{warning}) }
	if t.PID != 0 && flags.duration == 0 {
		cmd.PrintErrf("gcview: recording pid %d and its workers until they exit; ctrl+c stops\n", t.PID)
	}
	return followWorkers(cmd, args, t, os.Stdout, func(ctx context.Context, processes group.Options) error {
		traceCount, err := cluster.Record(ctx, processes, &options)
		if err == nil {
			cmd.PrintErrf("gcview: saved %s to %s, which gcview report reads\n", units.FormatQuantity(traceCount, "trace"), sanitize.EscapeLine(options.Directory))
		}
		return err
	})
}
