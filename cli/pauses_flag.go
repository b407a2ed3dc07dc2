package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"gcview/engine"
	"gcview/engine/target"
)

const pausesFlag = "pauses"

// addPausesFlag adds --pauses to a command that can open a process.
func addPausesFlag(cmd *cobra.Command) {
	cmd.Flags().Bool(pausesFlag, false, "measure each GC pause of a process, which slows it by a few percent")
}

func isPausesFlagSet(cmd *cobra.Command) bool {
	isSet, _ := cmd.Flags().GetBool(pausesFlag) // It is false if cmd lacks the flag.
	return isSet
}

// applyPausesFlag starts the pause measurement of source if cmd has --pauses.
func applyPausesFlag(cmd *cobra.Command, source engine.Source) {
	if meter := source.Capabilities().PauseMeter; meter != nil && isPausesFlagSet(cmd) {
		meter.SetPauseMeasurement(true)
	}
}

// checkPausesFlag returns a usage error if a report of t with --pauses would contain no
// pauses.
func (f *reportFlags) checkPausesFlag(cmd *cobra.Command, t *target.Target) error {
	switch {
	case !isPausesFlagSet(cmd):
	case cmd.Flags().Changed("class") || f.format == heapSnapshotFormat:
		return usageError{errors.New("--pauses does not apply to " + f.getObjectsFlag())}
	case t.PID != 0 && f.cycleLimit == 0 && f.duration == 0:
		return usageError{errors.New("--pauses on a pid requires a time to measure: add --duration 30s")}
	}
	return nil
}
