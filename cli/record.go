package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"gcview/engine"
	"gcview/engine/cluster"
	"gcview/engine/target"
	"gcview/engine/trace"
	"gcview/engine/units"
	"gcview/views/sanitize"
)

var granularities = map[string]engine.Granularity{"step": engine.GranularityStep, "phase": engine.GranularityPhase, "cycle": engine.GranularityCycle}

func newRecordCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "record -o FILE [TARGET | -- CMD...]",
		Short: "Save a trace without a UI",
		Long: `Save a trace of a pid or a command, to open later with attach, report or tune.
A process is followed until it exits or you interrupt, unless --cycles or
--duration ends it sooner. A command keeps its streams, signals and exit code.

With no target, record the simulator for 100 collections. TARGET may also
be a heap dump, or a trace to downsample with --every.

A trace contains no string values, and no environment but RUBY_GC_*.`,
		Example: `  gcview record -o app.trace --duration 10m 4242
  gcview record -o test.trace -- bundle exec rspec
  gcview record --workers -o traces --duration 10m 4242
  ssh HOST gcview record -o - 4242 | gcview attach -`,
	}
	var flags sourceFlags
	path := cmd.Flags().StringP("output", "o", "", "write the trace to `FILE`, or with - to standard output")
	every := addEnumFlag(cmd, "every", "how often a frame is stored", "phase", "step", "cycle")
	includeWorkers := cmd.Flags().Bool(workersFlag, false, "also record the workers, present and future; -o is then a directory with a trace for each process")
	force := addForceFlag(cmd)
	flags.register(cmd)
	addPausesFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *includeWorkers {
			return recordWorkers(cmd, args, &flags, cluster.RecordOptions{Directory: *path, ReplacesTraces: *force, Granularity: granularities[*every]})
		}
		if err := checkTraceOutput(cmd, args, *path, *force); err != nil {
			return err
		}
		s, err := flags.openSource(cmd, args, selectChildStdout(*path))
		if err != nil {
			return err
		}
		return closeAndWait(s, recordTrace(cmd, s, granularities[*every], *path, *force))
	}
	return cmd
}

func checkTraceOutput(cmd *cobra.Command, args []string, path string, force bool) error {
	positional, _ := splitCommand(cmd, args)
	switch {
	case path == "":
		return usageError{errors.New("missing trace output path: -o FILE, or -o - for standard output")}
	case path == stdioPath && isTerminal(os.Stdout):
		return usageError{errors.New("a trace is binary, and standard output is a terminal; with ssh or kubectl exec, leave out -t")}
	}
	if err := checkExtension(path, "trace"); err != nil {
		return err
	}
	return checkOutputAgainstInputs(positional, path, force)
}

// selectChildStdout returns the standard output for a child process, given gcview's
// output path.
func selectChildStdout(path string) *os.File {
	if isStdout(path) {
		return os.Stderr
	}
	return os.Stdout
}

func recordTrace(cmd *cobra.Command, s *target.Source, granularity engine.Granularity, path string, force bool) error {
	out, err := createOutput(path, force)
	if err != nil {
		return err
	}
	handleBrokenPipe()

	// The reader of the pipe may be a UI that draws on this terminal.
	quiet := isStdout(path)
	if !quiet && s.Program == nil && s.Dump == nil && s.Replay == nil && !s.Limits.IsSet() {
		cmd.PrintErrf("gcview: recording %s until it exits; ctrl+c stops\n", sanitize.EscapeLine(s.Snapshot().Source.Name))
	}
	var span engine.TraceSpan
	err = runWithLimits(cmd.Context(), s, granularity, quiet, func(ctx context.Context, src engine.Source, o trace.Options) (err error) {
		span, err = trace.Record(ctx, out, src, o)
		return err
	})
	printWarnings(cmd, listWarnings(s))
	switch err = errors.Join(err, out.Close()); {
	case errors.Is(err, syscall.EPIPE):
		return fmt.Errorf("recording stopped at GC %d: the reader closed the pipe (broken pipe)", span.LastGC)
	case err != nil:
		return fmt.Errorf("recording stopped at GC %d, and what was written can be read: %w", span.LastGC, err)
	case !quiet:
		cmd.PrintErrf("gcview: saved %s to %s: GC %d to %d, %s\n", units.FormatQuantity(span.FrameCount, "frame"), sanitize.EscapeLine(path),
			span.FirstGC, span.LastGC, units.FormatSeconds(span.DurationSeconds))
	}
	return nil
}
