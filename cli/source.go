package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"gcview/engine"
	"gcview/engine/snapshot"
	"gcview/engine/target"
	"gcview/engine/units"
)

// defaultSimulatorCycles is the number of collections that the simulator runs when
// no limit is given.
const defaultSimulatorCycles = 100

// sourceFlags select the source of record and report, and its run limits.
type sourceFlags struct {
	simulator  simulatorFlags
	cycleLimit int64
	duration   time.Duration
	// keepValues is true if the string values of a dump are stored.
	keepValues    bool
	keepStructure bool
	// statsOnly sets [target.Options.StatsOnly].
	statsOnly bool
}

func (f *sourceFlags) register(cmd *cobra.Command) {
	cmd.Flags().Int64Var(&f.cycleLimit, "cycles", 0, "run until `N` more collections have finished")
	cmd.Flags().DurationVar(&f.duration, "duration", 0, "run for this `time`, such as 30s or 5m")
	f.simulator.register(cmd)
}

// openSource opens the source that args specify: a TARGET, a command after "--", or
// by default the simulator. The command's output is redirected to stdout.
func (f *sourceFlags) openSource(cmd *cobra.Command, args []string, stdout *os.File) (*target.Source, error) {
	t, err := f.resolveArgs(cmd, args)
	if err != nil {
		return nil, err
	}
	return f.openTarget(cmd, args, t, stdout)
}

// openTarget is like openSource, for the target t that resolveArgs returned for
// args.
func (f *sourceFlags) openTarget(cmd *cobra.Command, args []string, t *target.Target, stdout *os.File) (*target.Source, error) {
	config, err := f.simulator.buildConfig()
	if err != nil {
		return nil, err
	}
	var s *target.Source
	if _, command := splitCommand(cmd, args); len(command) > 0 {
		s, err = openCommand(cmd.Context(), exec.Command(command[0], command[1:]...), stdout)
	} else {
		progress, done := showProgress()
		s, err = t.Open(cmd.Context(), target.Options{Simulator: config, KeepValues: f.keepValues, PrintsAllKeys: f.keepValues, KeepStructure: f.keepStructure, StatsOnly: f.statsOnly, Progress: progress})
		done()
	}
	if err != nil {
		return nil, err
	}
	applyPausesFlag(cmd, s)
	s.Limits = target.Limits{CycleCount: snapshot.Optional[int64]{Value: f.cycleLimit, Known: cmd.Flags().Changed("cycles")}, Duration: f.duration}
	if t.Kind == snapshot.KindSimulator && !s.Limits.IsSet() {
		s.Limits.CycleCount = snapshot.Known[int64](defaultSimulatorCycles)
	}
	return s, nil
}

// resolveArgs returns the target that args specify, and rejects flags that do not
// apply to it.
func (f *sourceFlags) resolveArgs(cmd *cobra.Command, args []string) (t *target.Target, err error) {
	positional, command := splitCommand(cmd, args)
	switch {
	case len(positional) > 1:
		return nil, usageError{fmt.Errorf("one target at most, not %d; put -- before a command to run", len(positional))}
	case len(positional) == 1 && len(command) > 0:
		return nil, usageError{errors.New("give a target or a command, not both")}
	case len(command) == 0 && cmd.ArgsLenAtDash() >= 0:
		return nil, usageError{errors.New("a command must follow --")}
	case f.cycleLimit < 0:
		return nil, usageError{errors.New("--cycles cannot be negative")}
	case f.duration <= 0 && cmd.Flags().Changed("duration"):
		return nil, usageError{errors.New("--duration must be positive")}
	case len(command) > 0:
		t = &target.Target{Kind: snapshot.KindProcess}
	case len(positional) == 0:
		t = &target.Target{Kind: snapshot.KindSimulator}
	default:
		if t, err = target.Resolve(positional[0]); err != nil {
			return nil, err
		}
	}
	return t, checkFlagsForKind(cmd, t.Kind)
}

// runWithLimits calls [target.Source.Run], and shows its progress unless quiet is
// set. SIGINT and SIGTERM end the run. If s.Program is not nil, the signals are
// forwarded to it instead, and no progress is shown.
func runWithLimits(ctx context.Context, s *target.Source, granularity engine.Granularity, quiet bool, run target.RunFunc) error {
	if s.Program != nil {
		return s.Run(ctx, granularity, run)
	}
	ctx, stop := cancelOnInterrupt(ctx)
	defer stop()
	if !quiet {
		getProgress := s.TrackProgress()
		defer showStatus(func() string {
			gc, done, total := getProgress()
			return "at GC " + units.FormatCount(gc) + formatProgressPercent(done, total)
		})()
	}
	return s.Run(ctx, granularity, run)
}

// closeAndWait closes s after an operation that returned err. It waits for a child
// process to exit, and propagates its exit code.
func closeAndWait(s *target.Source, err error) error {
	err = errors.Join(err, s.Close())
	if s.Program == nil {
		return err
	}
	return waitForProgram(s.Program, err)
}

// flagSourceKinds lists the flags that apply only to some source kinds.
var flagSourceKinds = []struct {
	flag  string
	kinds []snapshot.SourceKind
}{
	{"workload", []snapshot.SourceKind{snapshot.KindSimulator}},
	{"seed", []snapshot.SourceKind{snapshot.KindSimulator, snapshot.KindDump}},
	{"ruby", []snapshot.SourceKind{snapshot.KindSimulator, snapshot.KindDump}},
	{"set", []snapshot.SourceKind{snapshot.KindSimulator, snapshot.KindDump}},
	{"values", []snapshot.SourceKind{snapshot.KindDump, snapshot.KindProcess}},
	{"cycles", []snapshot.SourceKind{snapshot.KindSimulator, snapshot.KindProcess, snapshot.KindDump}},
	{pausesFlag, []snapshot.SourceKind{snapshot.KindProcess}},
	{"duration", []snapshot.SourceKind{snapshot.KindSimulator, snapshot.KindProcess}},
}

// checkFlagsForKind returns a usage error if a flag is set that does not apply to
// kind.
func checkFlagsForKind(cmd *cobra.Command, kind snapshot.SourceKind) error {
	for _, f := range flagSourceKinds {
		if cmd.Flags().Changed(f.flag) && !slices.Contains(f.kinds, kind) {
			return usageError{fmt.Errorf("--%s does not apply to this %s", f.flag, kind)}
		}
	}
	return nil
}

// splitCommand splits args at "--" into gcview's positional arguments and the child
// command.
func splitCommand(cmd *cobra.Command, args []string) (positional, command []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}
