package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"gcview/engine/proc/capture"
	"gcview/engine/task"
	"gcview/engine/trace"
	"gcview/tui"
)

const backgroundFlag = "background"

// reproducibleHistoryBytes is the history size for a source whose run can be
// repeated from its seed. Its heap is small, so a low limit is sufficient.
const reproducibleHistoryBytes = 4 << 20

// addUIFlags adds the flags of a command that can show the UI.
func addUIFlags(cmd *cobra.Command) {
	addEnumFlag(cmd, backgroundFlag, "the terminal's background", string(tui.BackgroundAuto), string(tui.BackgroundDark), string(tui.BackgroundLight))
}

const uiMaxPauseFlag = "max-pause"

// A positiveDuration is the value of a flag that rejects 0 and negative durations.
type positiveDuration time.Duration

func (d *positiveDuration) String() string { return time.Duration(*d).String() }

func (*positiveDuration) Type() string { return "duration" }

func (d *positiveDuration) Set(text string) error {
	duration, err := time.ParseDuration(text)
	if err == nil && duration <= 0 {
		return errors.New("the duration must be positive")
	}
	*d = positiveDuration(duration)
	return err
}

// addUIMaxPauseFlag adds --max-pause to a command whose UI takes dumps.
func addUIMaxPauseFlag(cmd *cobra.Command) {
	cmd.Flags().Var(new(positiveDuration(capture.DefaultMaxPause)), uiMaxPauseFlag, "refuse a heap dump that would pause the process for longer than this `time`")
}

func getUIMaxPause(cmd *cobra.Command) time.Duration {
	return time.Duration(*cmd.Flag(uiMaxPauseFlag).Value.(*positiveDuration))
}

func getBackground(cmd *cobra.Command) tui.Background {
	if flag := cmd.Flag(backgroundFlag); flag != nil {
		return tui.Background(flag.Value.String())
	}
	return tui.BackgroundAuto
}

// showUI runs the UI, with rewindable history, on the target that open returns.
// Standard output must be a terminal.
func showUI(cmd *cobra.Command, open tui.Opener) error {
	return tui.Run(cmd.Context(), withHistory(open), getBackground(cmd))
}

func withHistory(open tui.Opener) tui.Opener {
	return func(ctx context.Context, progress task.ProgressFunc) (tui.Target, error) {
		opened, err := open(ctx, progress)
		if err != nil {
			return opened, err
		}
		historyBytes := trace.DefaultHistoryBytes
		if opened.Source.Snapshot().Source.Traits().IsReproducible {
			historyBytes = reproducibleHistoryBytes
		}
		opened.Source = trace.WithHistory(opened.Source, historyBytes)
		return opened, nil
	}
}
