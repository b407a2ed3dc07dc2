package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"gcview/engine/collector"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/target"
	"gcview/engine/tune"
	"gcview/views/report"
	"gcview/views/sanitize"
)

// minRunCount is the minimum number of runs for estimating run-to-run variance.
const minRunCount = 3

type tuneFlags struct {
	assignments      []string
	maxRSS           string
	goal             *string
	skipConfirmation bool
	trial            tune.Trial
}

func newTuneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tune (TRACE | [--load CMD] -- CMD...)",
		Short: "Predict, find and check GC settings",
		Long: `Fit a model to a recording of a real Ruby, and search that version's RUBY_GC_*
variables for the minimum GC time within a memory limit. With --set, predict just
those settings.

Given a command, run it with the most promising settings, and correct the model
after each run. Then run the baseline and the best two settings several times,
interleaved. Only a gain that is larger than the run-to-run variance is
recommended. The command gets no input, and its output goes to standard error.

With --load, the command is a server. Each run starts it, waits until it is
ready, measures the master and all workers during the load, and stops them.`,
		Example: `  gcview tune -- bundle exec rspec
  gcview tune --load 'wrk -d 10s http://127.0.0.1:3000/' --ready http://127.0.0.1:3000/up -- bundle exec puma
  gcview tune --max-rss 512m app.trace
  gcview tune app.trace --set RUBY_GC_HEAP_0_INIT_SLOTS=600000`,
	}
	var f tuneFlags
	flags := cmd.Flags()
	flags.StringArrayVar(&f.assignments, "set", nil, "try `RUBY_GC_NAME=VALUE` in place of a search; may be repeated")
	flags.StringVar(&f.maxRSS, "max-rss", "", "recommend nothing with which a process needs more memory than `SIZE`, such as 512m (default 25% above the baseline)")
	flags.BoolVarP(&f.skipConfirmation, "yes", "y", false, "run the command several times without asking")
	flags.IntVar(&f.trial.RunCount, "runs", 5, "run the baseline and each finalist `N` times")
	flags.DurationVar(&f.trial.Timeout, "timeout", 10*time.Minute, "stop if one run of the command, a server's startup or the load takes longer than this `time`")
	flags.StringVar(&f.trial.LoadCommand, "load", "", "treat the command as a server, and measure it while the shell command `CMD` runs")
	flags.StringVar(&f.trial.ReadyURL, "ready", "", "start the load when `URL` answers with a status below 500 (default when the server is idle)")
	f.goal = addEnumFlag(cmd, "goal", "what to minimize: total GC time, or the p99 pause", string(tune.GoalGCTime), string(tune.GoalPause))
	format := addEnumFlag(cmd, "format", "output format", "text", "json")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := f.runTuning(cmd, args)
		if _, invalid := errors.AsType[tune.InvalidOptionError](err); invalid {
			return usageError{err}
		} else if err != nil {
			return err
		}
		return writeOutput(stdioPath, false, func(w io.Writer) error {
			if *format == "json" {
				return report.WriteJSON(w, result)
			}
			return report.WriteTuningResult(w, result)
		})
	}
	return cmd
}

func (f *tuneFlags) runTuning(cmd *cobra.Command, args []string) (*tune.Result, error) {
	positional, command := splitCommand(cmd, args)
	o, err := f.buildOptions()
	switch {
	case err != nil:
		return nil, err
	case len(positional) == 1 && cmd.ArgsLenAtDash() < 0:
		for _, name := range []string{"runs", "timeout", "load", "ready"} {
			if cmd.Flags().Changed(name) {
				return nil, usageError{fmt.Errorf("--%s is for a command, and a trace is not run", name)}
			}
		}
		return tuneTrace(cmd, positional[0], o)
	case len(positional) > 0 || len(command) == 0:
		return nil, usageError{errors.New("give one trace, or else a command after --")}
	case cmd.Flags().Changed("load") && strings.TrimSpace(f.trial.LoadCommand) == "":
		return nil, usageError{errors.New("--load requires a shell command, and is empty")}
	case cmd.Flags().Changed("ready") && f.trial.LoadCommand == "":
		return nil, usageError{errors.New("--ready is for a server, and requires --load")}
	case cmd.Flags().Changed("ready"):
		if err := tune.ValidateReadyURL(f.trial.ReadyURL); err != nil {
			return nil, usageError{fmt.Errorf("--ready: %w", err)}
		}
	}
	return f.tuneCommand(cmd, command, o)
}

func (f *tuneFlags) buildOptions() (o tune.Options, err error) {
	if o.FixedSettings, err = parseSettings(f.assignments); err != nil {
		return o, err
	}
	o.Goal = tune.Goal(*f.goal)
	if f.maxRSS != "" {
		o.MaxRSS, err = tune.ParseMaxRSS(f.maxRSS)
	}
	switch {
	case err != nil:
		return o, usageError{fmt.Errorf("--max-rss: %w", err)}
	case f.trial.RunCount < minRunCount:
		return o, usageError{fmt.Errorf("--runs must be at least %d, to estimate run-to-run variance", minRunCount)}
	case f.trial.Timeout <= 0:
		return o, usageError{errors.New("--timeout must be positive")}
	}
	return o, nil
}

func tuneTrace(cmd *cobra.Command, arg string, o tune.Options) (*tune.Result, error) {
	t, err := target.Resolve(arg)
	switch {
	case err != nil:
		return nil, err
	case t.Kind == snapshot.KindProcess:
		return nil, usageError{fmt.Errorf("tune takes a trace; make one with `gcview record -o FILE %d`, or use the Tune screen of attach", t.PID)}
	case t.Kind != snapshot.KindTrace:
		return nil, errors.Join(fmt.Errorf("%s is not a gcview trace; make one with `gcview record`", t.Input.Name), t.Input.Close())
	}
	recorded, err := readTrace(cmd.Context(), t)
	if err != nil {
		return nil, err
	}
	printWarnings(cmd, recorded.Warnings)
	recording, err := tune.NewRecording(&recorded.Run)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.Input.Name, err)
	}
	progress, done := showProgress()
	defer done()
	o.Progress = progress
	return tune.Predict(cmd.Context(), recording, o)
}

func (f *tuneFlags) tuneCommand(cmd *cobra.Command, command []string, o tune.Options) (*tune.Result, error) {
	if err := proc.CheckPlatform(); err != nil {
		return nil, err
	}
	if err := validateForAnyVersion(o.FixedSettings); err != nil {
		return nil, usageError{err}
	}
	if !f.skipConfirmation {
		if err := confirmRuns(cmd, command, f.trial.LoadCommand, f.trial.MaxRunCount(o)); err != nil {
			return nil, err
		}
	}
	// The command runs in its own session, so gcview must terminate it on a signal.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	progress, done := showProgress()
	defer done()
	o.Progress, f.trial.Command, f.trial.Output = progress, command, os.Stderr
	f.trial.OnRunStart = func(run string) {
		done()
		cmd.PrintErrln("gcview:", run)
	}
	result, err := f.trial.Run(ctx, o)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return result, err
}

// validateForAnyVersion returns an error if no supported Ruby version accepts
// settings. It is called before the command is run.
func validateForAnyVersion(settings tune.Env) (err error) {
	if text, isSet := settings[tune.ArenaMaxVariable]; isSet {
		if count, err := strconv.Atoi(text); err != nil || count < 1 {
			return fmt.Errorf("%s=%s: the value must be a whole number above 0", tune.ArenaMaxVariable, text)
		}
	}
	for _, version := range snapshot.Versions {
		policy, _ := collector.LookupPolicy(version) // Every supported version has a policy.
		if err = policy.ValidateSettings(settings.SelectGCVariables()); err == nil {
			break
		}
	}
	return err
}

// confirmRuns prompts for confirmation, since command may have side effects.
func confirmRuns(cmd *cobra.Command, command []string, loadCommand string, runCount int) error {
	if !isTerminal(os.Stdin) {
		return usageError{fmt.Errorf("tune would run the command up to %d times, and there is no terminal to ask on; pass --yes to agree", runCount)}
	}
	description := "`" + strings.Join(command, " ") + "`"
	if loadCommand != "" {
		description += " and `" + loadCommand + "`"
	}
	cmd.PrintErrf("Run %s up to %d times? [y/N] ", sanitize.EscapeLine(description), runCount)
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // A read error is treated as "no".
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was run")
	}
	return nil
}
