package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/target"
	"gcview/engine/task"
	"gcview/tui"
	"gcview/views/objects"
)

func newAttachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach [TARGET]",
		Short: "Open the UI on a running Ruby, a trace, a heap dump or a core file",
		Long: `Open the UI on a pid, a trace, a heap dump, a core file, or - for standard
input. With no target, list the Rubies as gcview top does. Digits alone are a
pid (./123 is a file), and file types are detected from the content. A trace
that is still being written is followed. On a process, the key d takes a heap
dump and compares it with the last.
When standard output is not a terminal, print the text report instead.`,
		Example: `  gcview attach 4242
  gcview attach app.trace
  gcview attach heap.json --ruby 3.3
  ssh HOST gcview record -o - 4242 | gcview attach -`,
		Args: wrapUsageErrors(rejectCommandArgs),
	}
	var flags sourceFlags
	flags.simulator.register(cmd)
	cobra.CheckErr(cmd.Flags().MarkHidden("workload"))
	addUIFlags(cmd)
	addUIMaxPauseFlag(cmd)
	addPausesFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return showAllProcesses(cmd)
		case !supportsEscapes(os.Stdout):
			return printReport(cmd, args, flags)
		}
		t, err := flags.resolveArgs(cmd, args)
		if err != nil {
			return err
		}
		if t.PID != 0 {
			return showUI(cmd, newProcessGroup(cmd, nil).newOpener(t.PID))
		}
		if cmd.Flags().Changed(uiMaxPauseFlag) {
			return usageError{errors.New("--max-pause requires a pid")}
		}
		config, err := flags.simulator.buildConfig()
		if err != nil {
			return err
		}
		return showUI(cmd, newOpener(t, config))
	}
	return cmd
}

func rejectCommandArgs(cmd *cobra.Command, _ []string) error {
	if cmd.ArgsLenAtDash() >= 0 {
		return errors.New("attach takes a TARGET; to start a command, use gcview run -- CMD")
	}
	return nil
}

// showAllProcesses is gcview top without arguments.
func showAllProcesses(cmd *cobra.Command) error {
	if err := checkFlagsForKind(cmd, snapshot.KindProcess); err != nil {
		return err
	}
	return (&topFlags{format: "text", duration: defaultTopDuration}).run(cmd, nil)
}

// newOpener returns a function that opens the file target t for the UI, with the
// screens for a trace or a heap dump. config applies only to heap dumps.
func newOpener(t *target.Target, config sim.Config) tui.Opener {
	return func(ctx context.Context, progress task.ProgressFunc) (tui.Target, error) {
		s, err := t.Open(ctx, target.Options{Simulator: config, KeepValues: true, KeepStructure: true, Follow: true, Progress: progress})
		if err != nil {
			return tui.Target{}, err
		}
		if s.Dump == nil {
			return tui.Target{
				Source: s.Source, Screens: []tui.Screen{newTraceTuneScreen(t.Input)},
				EndMessage: "This is the end of the trace. b goes back, and { to the start.",
			}, nil
		}
		return tui.Target{
			Source: s.Source, StartPaused: true,
			Screens: []tui.Screen{
				tui.NewObjectsScreen(objects.NewHeap(s.Dump.Analysis, s.Dump.Structure), t.Input.Name), newDumpProfileScreen(s.Dump.Dump),
			},
			EndMessage: "No program runs in a dump. G starts a collection, and C a compaction.",
		}, nil
	}
}
