package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"gcview/engine/collector"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/target"
	"gcview/engine/task"
	"gcview/engine/workload"
	"gcview/tui"
)

func newSimulatorCommand() *cobra.Command {
	var flags simulatorFlags
	cmd := &cobra.Command{
		Use:   "gcview",
		Short: "Watch and step CRuby's garbage collector",
		Long: `gcview shows what CRuby's garbage collector is doing, why, and what to change.

With no command it simulates Ruby's allocator and collector on a workload. Step
it by key; ? lists the keys. To diagnose a real program:

  list the Rubies         gcview top
  what grows or is slow   gcview report --duration 60s PID
  memory leak             gcview diff PID --duration 30s
  leak in a C extension   gcview profile -e malloc -d 30 PID
  retainers and GC roots  gcview report PID --objects
  GC pauses, p99 latency  gcview report --pauses --duration 60s PID
  OOM kill                gcview monitor --dir DIR --dump-at-rss 70% PID
  regression in CI        gcview diff BEFORE AFTER --fail-above METRIC=LIMIT`,
		Example: `  gcview --workload leak --ruby 3.1
  gcview --set RUBY_GC_HEAP_0_INIT_SLOTS=100000
  gcview attach 4242
  gcview run -- ruby app.rb`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !supportsEscapes(os.Stdout) {
				return printReport(cmd, nil, sourceFlags{simulator: flags})
			}
			config, err := flags.buildConfig()
			if err != nil {
				return err
			}
			s, err := (&target.Target{Kind: snapshot.KindSimulator}).Open(cmd.Context(), target.Options{Simulator: config})
			if err != nil {
				return err
			}
			return showUI(cmd, func(context.Context, task.ProgressFunc) (tui.Target, error) {
				return tui.Target{Source: s.Source, EndMessage: "The workload has ended."}, nil
			})
		},
	}
	flags.register(cmd)
	addUIFlags(cmd)
	return cmd
}

// simulatorFlags configure the simulator's workload and GC policy.
type simulatorFlags struct {
	// rubyVersion is empty unless --ruby was given.
	workload, rubyVersion string
	seed                  uint64
	assignments           []string
}

func (f *simulatorFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.workload, "workload", workload.Workloads[0].Name, "the simulator's `program`: "+strings.Join(workload.ListNames(), ", "))
	flags.StringVar(&f.rubyVersion, "ruby", "", "the `version` whose GC rules are simulated: "+strings.Join(snapshot.Versions, ", ")+
		", or a release such as 3.4.8 (default "+sim.DefaultRuby+", or a dump's own)")
	flags.Uint64Var(&f.seed, "seed", 1, "the simulator's random `seed`")
	flags.StringArrayVar(&f.assignments, "set", nil, "set a GC variable of the simulator, as `RUBY_GC_NAME=VALUE`; may be repeated")

	registerCompletion := func(flag string, choices cobra.CompletionFunc) { _ = cmd.RegisterFlagCompletionFunc(flag, choices) }
	registerCompletion("workload", cobra.FixedCompletions(workload.ListNames(), cobra.ShellCompDirectiveNoFileComp))
	registerCompletion("ruby", cobra.FixedCompletions(snapshot.Versions, cobra.ShellCompDirectiveNoFileComp))
	registerCompletion("set", func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
		var names []string
		if policy, err := collector.LookupPolicy(cmp.Or(f.rubyVersion, sim.DefaultRuby)); err == nil {
			for _, name := range slices.Sorted(maps.Keys(policy.ResolveValues(nil))) {
				names = append(names, name+"=")
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	})
}

// buildConfig returns the simulator configuration that f specifies. Its errors are
// usage errors.
func (f *simulatorFlags) buildConfig() (sim.Config, error) {
	settings, err := parseSettings(f.assignments)
	return sim.Config{Ruby: f.rubyVersion, Workload: f.workload, Seed: f.seed, Settings: settings}, err
}

// parseSettings parses the NAME=VALUE arguments of --set. The last value of a
// repeated name is used.
func parseSettings(assignments []string) (map[string]string, error) {
	if len(assignments) == 0 {
		return nil, nil
	}
	settings := map[string]string{}
	for _, assignment := range assignments {
		name, value, ok := strings.Cut(assignment, "=")
		if !ok {
			return nil, usageError{fmt.Errorf("--set takes NAME=VALUE, not %q", assignment)}
		}
		settings[name] = value
	}
	return settings, nil
}
