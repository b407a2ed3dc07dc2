// Package cli implements gcview's command line. Each command has one file, which
// builds a source from the flags and passes it to the UI or to a report.
package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"gcview/engine/target"
	"gcview/views/sanitize"
)

// The nonzero exit codes.
const (
	exitFailed = 1
	exitUsage  = 2
	// exitLimitExceeded is the result of diff --fail-above.
	exitLimitExceeded = 3
)

// Main runs the command line of this process and returns its exit code.
func Main() int {
	cmd, err := newRootCommand().ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatusError](err); ok {
		return int(status)
	}
	fmt.Fprintln(os.Stderr, "gcview:", sanitize.EscapeLine(err.Error()))
	_, isOptionError := errors.AsType[target.OptionError](err)
	if _, isUsageError := errors.AsType[usageError](err); isUsageError || isOptionError {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

// A usageError reports an invalid command line.
type usageError struct{ error }

// An exitStatusError sets the exit code without a message, as for that of a child process.
type exitStatusError int

func (e exitStatusError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// wrapUsageErrors returns a validator that wraps the errors of check in a
// usageError.
func wrapUsageErrors(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := check(cmd, args); err != nil {
			return usageError{err}
		}
		return nil
	}
}

func newRootCommand() *cobra.Command {
	root := newSimulatorCommand()
	root.Version = readVersion()
	root.Args = wrapUsageErrors(rejectUnknownCommand)
	root.SuggestionsMinimumDistance = 2
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	root.SetUsageFunc(writeUsage)
	root.AddCommand(
		newAttachCommand(), newTopCommand(), newRunCommand(), newRecordCommand(), newReportCommand(),
		newMonitorCommand(), newDumpCommand(), newDiffCommand(), newTuneCommand(), newProfileCommand(), newManCommand(),
	)
	for _, cmd := range root.Commands() {
		// Cobra would append the placeholder after CMD, where flags are passed to CMD.
		cmd.Use = strings.Replace(cmd.Use, " ", flagsPlaceholder+" ", 1)
	}
	return root
}

const flagsPlaceholder = " [flags]"

// rejectUnknownCommand returns an error if args is not empty, with a suggested
// command where possible.
func rejectUnknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var suggestion string
	_, statErr := os.Stat(args[0])
	switch similar := root.SuggestionsFor(args[0]); {
	case root.ArgsLenAtDash() == 0:
		suggestion = "run -- " + strings.Join(args, " ")
	case statErr == nil || target.IsPID(args[0]):
		suggestion = "attach " + args[0]
	case len(similar) > 0:
		suggestion = similar[0]
	default:
		return fmt.Errorf("unknown command %q", args[0])
	}
	return fmt.Errorf("unknown command %q; try gcview %s", args[0], suggestion)
}
