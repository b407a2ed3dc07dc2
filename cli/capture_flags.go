package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"gcview/engine/live"
	"gcview/engine/proc/capture"
	"gcview/engine/target"
	"gcview/engine/task"
)

// captureFlags limit the pause of a process while its memory is copied.
type captureFlags struct {
	maxPause time.Duration
	noPause  bool
}

func (f *captureFlags) register(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&f.maxPause, "max-pause", capture.DefaultMaxPause, "refuse to stop the process for longer than this `time`")
	cmd.Flags().BoolVar(&f.noPause, "no-pause", false, "do not stop the process; the results are approximate")
}

// validate returns a usage error if --max-pause and --no-pause conflict, or if
// either is set while copiesProcess is false. requirement names the required
// arguments in the error message.
func (f *captureFlags) validate(cmd *cobra.Command, copiesProcess bool, requirement string) error {
	if name := findSetFlag(cmd, "max-pause", "no-pause"); name != "" && !copiesProcess {
		return usageError{fmt.Errorf("--%s requires %s", name, requirement)}
	}
	switch {
	case !cmd.Flags().Changed("max-pause"):
	case f.noPause:
		return usageError{errors.New("give --max-pause or --no-pause, not both")}
	case f.maxPause <= 0:
		return usageError{errors.New("--max-pause must be positive; to avoid the pause, use --no-pause")}
	}
	return nil
}

func (f *captureFlags) buildOptions(keepValues bool, progress task.ProgressFunc) target.Options {
	return target.Options{KeepValues: keepValues, PrintsAllKeys: keepValues, MaxPause: f.maxPause, NoPause: f.noPause, Progress: progress}
}

// printWorkersNote lists the workers of pid, if any, on standard error, because a
// master's heap does not contain the workers' objects.
func printWorkersNote(cmd *cobra.Command, pid int) {
	if workers := live.DescribeWorkers(pid); workers != "" {
		cmd.PrintErrf("gcview: warning: %s, whose objects are not in its heap; give gcview a worker's pid, such as %d, the largest\n", workers, live.FindLargestWorker(pid))
	}
}
