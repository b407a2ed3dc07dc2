package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"gcview/engine/compare"
	"gcview/engine/target"
)

var diffFormats = []string{"text", "json", "html", "svg"}

type diffFlags struct {
	capture    captureFlags
	duration   time.Duration
	keepValues bool
	normalize  bool
	limits     []string
	format     *string
	path       string
	force      *bool
}

func newDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff (BEFORE AFTER | PID --duration D)",
		Short: "Find a memory leak or a regression: compare two heaps, traces or profiles",
		Long: `Show which retainers grew between two heaps, by how much, and by which objects.
Each side is a pid, a heap dump, a core file, or - for standard input. With
--duration, compare a running process with itself that much later.

Objects are matched by their retaining path, not by address, so reused slots
and compaction do not mislead it. Garbage is not growth, even if no GC has freed
it yet. A process is stopped only while its memory is copied.

Two traces are compared by allocations, GC time, pauses, peak RSS and
promotions. Two profiles (pprof, JFR or collapsed stacks) are compared by method,
or as a differential flame graph. With --fail-above, the exit code is 3 if a
metric increased by more than its limit.`,
		Example: `  gcview diff 4242 --duration 30s
  gcview diff before.json.zst 4242
  gcview diff before.json after.json.gz
  gcview diff main.trace branch.trace --fail-above allocated_objects=1%
  gcview diff before.pb.gz after.pb.gz -o change.svg`,
	}
	var flags diffFlags
	flags.format = addEnumFlag(cmd, "format", "output format; inferred from FILE's extension by default", diffFormats...)
	flags.force = addForceFlag(cmd)
	cmd.Flags().StringVarP(&flags.path, "output", "o", "", "write to `FILE` instead of standard output")
	cmd.Flags().StringArrayVar(&flags.limits, "fail-above", nil, "exit with 3 if the increase exceeds `METRIC=LIMIT`, a percentage or an amount; may be repeated")
	cmd.Flags().BoolVar(&flags.normalize, "normalize", false, "scale the earlier profile to the total of the later one")
	cmd.Flags().DurationVar(&flags.duration, "duration", 0, "compare two dumps of PID this `time` apart, such as 30s or 5m")
	cmd.Flags().BoolVar(&flags.keepValues, "values", false, "show all hash keys, which may be secrets")
	flags.capture.register(cmd)
	cmd.Args, cmd.RunE = wrapUsageErrors(flags.checkArgs), flags.run
	return cmd
}

func (f *diffFlags) checkArgs(cmd *cobra.Command, args []string) error {
	hasDuration, isOnePID := cmd.Flags().Changed("duration"), len(args) == 1 && target.IsPID(args[0])
	switch {
	case hasDuration && !isOnePID:
		return errors.New("--duration takes one pid and no other target")
	case hasDuration && f.duration <= 0:
		return errors.New("--duration must be positive")
	case hasDuration:
	case isOnePID:
		return errors.New("one pid requires --duration, such as --duration 30s")
	case len(args) != 2:
		return errors.New("expected two heaps, traces or profiles, the earlier one first; or one pid and --duration")
	case args[0] == stdioPath && args[1] == stdioPath:
		return errors.New("only one of the inputs can come from standard input")
	}
	return nil
}

func (f *diffFlags) run(cmd *cobra.Command, args []string) error {
	if err := checkOutputAgainstInputs(args, f.path, *f.force); err != nil {
		return err
	}
	// An invalid path fails before a dump is parsed or a process is stopped.
	var targets []*target.Target
	for _, arg := range args {
		t, err := target.Resolve(arg)
		if err != nil {
			return err
		}
		if targets = append(targets, t); t.PID != 0 {
			printWorkersNote(cmd, t.PID)
		}
	}
	before, after := targets[0], targets[len(targets)-1]
	kind := detectDiffKind(before)
	if afterKind := detectDiffKind(after); afterKind != kind {
		if kind == diffHeaps { // An unrecognised file also has this kind.
			before, after, kind = after, before, afterKind
		}
		return fmt.Errorf("%s is a %s, and %s is not; compare two inputs of one kind", before, kind, after)
	}
	if err := f.checkFlags(cmd, kind, before.PID != 0 || after.PID != 0); err != nil {
		return err
	}
	compareTargets := map[diffKind]func(*cobra.Command, *target.Target, *target.Target) (*diffResult, error){
		diffHeaps: f.compareHeaps, diffTraces: f.compareTraces, diffProfiles: f.compareProfiles,
	}[kind]
	result, err := compareTargets(cmd, before, after)
	if err != nil {
		return err
	}
	return f.writeResult(cmd, result)
}

// checkFlags infers the format, and rejects the flags that do not apply to kind.
func (f *diffFlags) checkFlags(cmd *cobra.Command, kind diffKind, hasPID bool) (err error) {
	switch *f.format, err = inferFormat(cmd, *f.format, f.path, diffFormats); {
	case err != nil:
		return err
	case f.keepValues && kind != diffHeaps:
		return usageError{fmt.Errorf("--values does not apply to a %s", kind)}
	case f.normalize && kind != diffProfiles:
		return usageError{fmt.Errorf("--normalize requires two profiles, not a %s", kind)}
	case *f.format == "svg" && kind != diffProfiles:
		return usageError{fmt.Errorf("a differential flame graph requires two profiles, not a %s", kind)}
	}
	return f.capture.validate(cmd, hasPID, "a pid")
}

func (f *diffFlags) parseLimits(metrics []compare.Metric) (limits []compare.Limit, err error) {
	for _, text := range f.limits {
		limit, err := compare.ParseLimit(text, metrics)
		if err != nil {
			return nil, usageError{fmt.Errorf("--fail-above: %w", err)}
		}
		limits = append(limits, limit)
	}
	return limits, nil
}

// writeResult checks the limits and writes the report, also if a limit is exceeded or
// cannot be checked.
func (f *diffFlags) writeResult(cmd *cobra.Command, result *diffResult) error {
	changes, checkErr := result.changes, error(nil)
	for _, limit := range result.limits {
		check, err := limit.Check(changes.Metrics)
		if result.incompleteReason != "" {
			err = fmt.Errorf("cannot check %s: %s", limit.Text, result.incompleteReason)
		}
		if checkErr = cmp.Or(checkErr, err); err == nil {
			changes.Checks = append(changes.Checks, check)
		}
	}
	changes.Metrics = compare.DeleteUnknown(changes.Metrics)
	write := selectOutputWriter(f.keepValues)
	if err := write(f.path, *f.force, func(w io.Writer) error { return result.write(w, *f.format) }); err != nil {
		return err
	}
	for _, check := range changes.Checks {
		if check.IsExceeded {
			cmd.PrintErrln("gcview:", check.Message)
			checkErr = cmp.Or[error](checkErr, exitStatusError(exitLimitExceeded))
		}
	}
	return checkErr
}
